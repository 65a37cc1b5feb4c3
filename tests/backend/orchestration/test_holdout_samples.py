"""Holdout samples in a live project."""

import pytest

from backend.annotation_types.project_model import ProjectModel
from backend.domain.project import HoldoutStatus
from backend.domain.tasks import Task
from backend.label_studio.own_predictions import PREDICT_VERSION
from backend.label_studio.queue_publisher import HEAD_SIZE
from backend.orchestration.holdout_scheduler import HoldoutScheduler
from backend.orchestration.prediction_service import PredictionRequest
from backend.services.project_actions import request_holdout_samples
from tests.backend.fakes.label_studio import PROJECT_ID, create_error_response
from tests.backend.fakes.sample_data import create_label_config, create_result, create_task_data


@pytest.fixture
def sample_ids(trained_server):
    """The task ids of four requested holdout samples, which have not been answered."""
    request_holdout_samples(trained_server.directory, PROJECT_ID, 4)
    trained_server.run_for()
    return set(trained_server.get_holdout_statuses())


def test_requested_samples_lead_queue_without_pre_annotation(sample_ids, trained_server, label_studio):
    queue = label_studio.get_queue()
    assert set(queue[:4]) == sample_ids
    assert [bool(label_studio.get_pre_annotation(task_id)) for task_id in queue] == [False] * 4 + [True] * 16
    assert trained_server.status.quality.holdout.pending_count == 4


def test_large_request_is_drawn_one_head_at_a_time(trained_server):
    request_holdout_samples(trained_server.directory, PROJECT_ID, HEAD_SIZE + 3)
    trained_server.run_for()
    assert len(trained_server.get_holdout_statuses()) == HEAD_SIZE
    assert trained_server.status.quality.holdout.pending_count == HEAD_SIZE + 3

    trained_server.answer_queue(HEAD_SIZE)
    assert len(trained_server.get_holdout_statuses()) == HEAD_SIZE + 3


def test_check_share_counts_only_answers_to_queued_tasks(trained_server):
    trained_server.start(check_share=0.25)
    assert trained_server.get_holdout_statuses() == {}

    trained_server.answer_queue(6)
    assert len(trained_server.get_holdout_statuses()) == 2


def test_answered_samples_measure_accuracy_and_are_not_trained_on(sample_ids, trained_server):
    trained_server.answer_queue(4)

    statuses, task_keys = trained_server.get_holdout_statuses(), trained_server.get_task_keys()
    active_keys = {task_keys[task_id] for task_id in sample_ids if statuses[task_id] is HoldoutStatus.ACTIVE}
    quality = trained_server.status.quality
    assert (quality.accuracy.value, quality.accuracy.sample_size) == (1, len(active_keys))
    assert active_keys.isdisjoint(ProjectModel.load(trained_server.paths.latest_model).training_keys)
    assert (quality.agreement.hidden.sample_size, quality.agreement.displayed.sample_size) == (4, 0)


def test_samples_are_stored_before_first_write(trained_server, label_studio):
    label_studio.intercept = lambda request: create_error_response(500) if request.method != "GET" else None
    request_holdout_samples(trained_server.directory, PROJECT_ID, 4)
    trained_server.run_for(0.5)
    sample_ids = set(trained_server.get_holdout_statuses())
    assert len(sample_ids) == 4
    assert "500" in trained_server.status.error

    label_studio.intercept = lambda request: None
    trained_server.start()
    assert set(trained_server.get_holdout_statuses()) == set(label_studio.get_queue()[:4]) == sample_ids


def test_stored_predict_replies_of_samples_are_cleared(server, label_studio):
    task_ids = label_studio.import_tasks(create_task_data(8))
    for task_id in task_ids:
        label_studio.add_prediction(task_id, PREDICT_VERSION, create_result("billing"))
    request_holdout_samples(server.directory, PROJECT_ID, 3)
    server.start()

    cleared_ids = {row["task"] for row in label_studio.list_predictions(PREDICT_VERSION) if not row["result"]}
    assert cleared_ids == set(server.get_holdout_statuses())
    assert len(cleared_ids) == 3


def test_prediction_request_for_sample_gets_no_prediction(sample_ids, trained_server, label_studio, clock):
    task_ids = [min(sample_ids), label_studio.get_queue()[-1]]
    tasks = [Task(id=task_id, data=label_studio.tables.tasks[task_id]["data"]) for task_id in task_ids]
    trained_server.loop.enqueue_request(request := PredictionRequest(tasks, clock.monotonic() + 15))
    trained_server.run_for(0.5)
    assert [reply is None for reply in request.reply.result(timeout=0)] == [True, False]


def test_keys_and_samples_survive_config_edit_and_restart(sample_ids, trained_server, label_studio):
    task_keys = trained_server.get_task_keys()
    trained_server.worker.requests.clear()
    label_studio.project["label_config"] = create_label_config(displayed_tags='<Header value="$title"/>')

    for apply_change in (trained_server.check_settings, trained_server.start):
        apply_change()
        assert trained_server.get_task_keys() == task_keys
        assert set(trained_server.get_holdout_statuses()) == set(label_studio.get_queue()[:4]) == sample_ids
    assert trained_server.worker.requests == []


def test_holdout_scheduler_fulfils_request_after_fraction_is_lowered_and_across_restarts(server):
    unlabelled_keys, answered_queue_keys = set(range(1000, 2000)), range(270)

    def draw_and_answer_samples(fraction):
        scheduler = HoldoutScheduler(server.database, server.project)
        count = scheduler.count_new_samples(fraction, unlabelled_keys, answered_queue_keys)
        unlabelled_keys.difference_update(scheduler.sampler.draw_samples(unlabelled_keys, count))
        scheduler.save()
        return len(scheduler.sampler.statuses), scheduler.open_request_count

    assert [draw_and_answer_samples(0.1) for _ in range(4)] == [(10, 0), (20, 0), (30, 0), (30, 0)]
    server.database.update_project(PROJECT_ID, holdout_request_count=15)
    assert [draw_and_answer_samples(0.01) for _ in range(3)] == [(40, 5), (45, 0), (45, 0)]
    assert draw_and_answer_samples(0.1) == (45, 0)
