"""Embedding jobs and fine-tuning runs in a live project."""

import pytest

from backend.annotation_types.project_model import ProjectModel
from backend.jobs.job_controller import MAX_FAILURE_COUNT
from backend.services.project_actions import request_fine_tuning
from strategies.training_schedule import MIN_LABEL_COUNT
from tests.backend.fakes.label_studio import PROJECT_ID
from tests.backend.fakes.sample_data import CLASS_NAMES, create_label_config, create_task_data


@pytest.fixture
def fine_tuning_server(server, label_studio):
    """A running server with fine-tuning enabled, and too few labels for a scheduled run."""
    for task_id in label_studio.import_tasks(create_task_data(12))[:6]:
        label_studio.annotate(task_id)
    server.start(model="auto")
    return server


def run_requested_fine_tuning(server):
    request_fine_tuning(server.directory, PROJECT_ID)
    server.run_for(1)


def test_each_text_is_embedded_once_with_labelled_texts_first(server, label_studio):
    label_studio.project["label_config"] = create_label_config(displayed_tags='<Header value="$title"/>')
    task_data = create_task_data(4)
    label_studio.import_tasks({**data, "title": title} for title in "ab" for data in task_data)
    label_studio.annotate(3)
    server.start()

    first_request, second_request = server.worker.embedding_requests
    assert first_request.contents == [*CLASS_NAMES, task_data[2]["text"]]
    assert sorted(second_request.contents) == sorted(task_data[index]["text"] for index in (0, 1, 3))
    assert server.status.progress.embedded_count == 8


def test_encoder_commit_is_recorded_and_sent_with_later_jobs(fine_tuning_server, label_studio):
    worker = fine_tuning_server.worker
    assert worker.embedding_requests[0].encoders[0].commit is None
    worker.upstream_commit = "commit-2"
    worker.requests.clear()

    label_studio.import_tasks(create_task_data(1, first_number=100))
    fine_tuning_server.run_for(8, step_seconds=2)
    fine_tuning_server.start()
    run_requested_fine_tuning(fine_tuning_server)

    assert {encoder.commit for request in worker.embedding_requests for encoder in request.encoders} == {"commit-1"}
    assert [request.encoder.commit for request in worker.fine_tuning_requests] == ["commit-1"]
    assert ProjectModel.load(fine_tuning_server.paths.latest_model).pipeline.encoders[0].commit == "commit-1"


def test_failed_embedding_job_is_reported_and_retried(server, label_studio):
    label_studio.import_tasks(create_task_data(4))
    server.worker.error_by_queue["embed"] = "The encoder is missing."
    server.start()
    assert "The last embed job failed. The encoder is missing." in server.status.error

    server.worker.error_by_queue.clear()
    server.run_for(4, step_seconds=0.5)
    assert (server.status.error, len(label_studio.get_queue())) == (None, 4)


def test_fine_tuning_starts_at_minimum_label_count_and_after_growth(server, label_studio):
    task_ids = label_studio.import_tasks(create_task_data(46))
    for task_id in task_ids[: MIN_LABEL_COUNT - 1]:
        label_studio.annotate(task_id)
    server.start(model="auto")
    run_counts = [server.status.progress.fine_tuning.run_count]
    for answer_count in (1, 14, 1):
        server.answer_queue(answer_count)
        run_counts.append(server.status.progress.fine_tuning.run_count)

    assert run_counts == [0, 1, 1, 2]
    assert server.status.progress.fine_tuning.last_run.label_count == 45


def test_rounds_continue_during_fine_tuning(fine_tuning_server):
    fine_tuning_server.worker.paused_queues.add("train")
    run_requested_fine_tuning(fine_tuning_server)
    fine_tuning_server.answer_queue(1)

    progress = fine_tuning_server.status.progress
    assert (progress.fine_tuning.is_running, progress.learned_label_count) == (True, 7)


def test_run_is_restored_after_restart_unless_weights_are_corrupt(fine_tuning_server):
    run_requested_fine_tuning(fine_tuning_server)
    last_run = fine_tuning_server.status.progress.fine_tuning.last_run
    fine_tuning_server.start()
    assert fine_tuning_server.status.progress.fine_tuning.last_run == last_run
    assert len(fine_tuning_server.worker.fine_tuning_requests) == 1

    fine_tuning_server.paths.get_weights_path(last_run.run_id).write_bytes(b"truncated")
    fine_tuning_server.start()
    assert (fine_tuning_server.status.error, fine_tuning_server.status.progress.fine_tuning.last_run) == (None, None)


def test_failed_fine_tuning_is_retried_up_to_limit_and_again_on_request(fine_tuning_server):
    worker = fine_tuning_server.worker
    worker.error_by_queue["train"] = "It ran out of memory."
    run_requested_fine_tuning(fine_tuning_server)
    fine_tuning_server.run_for(300, step_seconds=30)
    assert len(worker.fine_tuning_requests) == MAX_FAILURE_COUNT
    assert f"It ran out of memory. It has failed {MAX_FAILURE_COUNT} times" in fine_tuning_server.status.error

    worker.error_by_queue.clear()
    run_requested_fine_tuning(fine_tuning_server)
    assert (fine_tuning_server.status.error, fine_tuning_server.status.progress.fine_tuning.run_count) == (None, 1)
