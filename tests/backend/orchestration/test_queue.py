"""The queue that the project loop publishes."""

from backend.domain.project import ProjectSettings
from backend.domain.tasks import Task
from backend.label_studio.own_predictions import QUEUE_VERSION
from backend.label_studio.queue_publisher import HEAD_SIZE, RESERVE_SIZE
from backend.orchestration.prediction_service import PredictionRequest
from backend.task_sync.import_monitor import IMPORT_QUIET_SECONDS, MAX_DEFERRAL_SECONDS
from tests.backend.fakes.label_studio import SEQUENTIAL_SAMPLING, UNCERTAINTY_SAMPLING
from tests.backend.fakes.sample_data import create_task_data, get_selected_classes


def test_first_round_publishes_queue_and_claims_settings(server, label_studio):
    label_studio.import_tasks(create_task_data(105))
    server.start()

    assert len(label_studio.get_queue()) == len(label_studio.list_predictions()) >= RESERVE_SIZE
    assert not any(row["result"] for row in label_studio.list_predictions())
    assert label_studio.project["sampling"] == UNCERTAINTY_SAMPLING
    assert label_studio.project["model_version"] == QUEUE_VERSION
    assert server.project.original_settings == ProjectSettings(sampling=SEQUENTIAL_SAMPLING, model_version="")
    status = server.status
    assert status.error is None
    assert (status.progress.task_count, status.progress.embedded_count) == (105, 105)
    assert status.progress.queue_length == len(label_studio.get_queue())


def test_first_queue_of_labelled_project_is_not_filled_before_tasks_are_embedded(trained_server, label_studio):
    rewritten_ids = {
        write.body["task"] for write in label_studio.writes if write.method == "PATCH" and "score" in write.body
    }
    assert len(rewritten_ids) <= HEAD_SIZE


def test_empty_project_is_claimed_only_after_tasks_arrive(server, label_studio):
    server.start()
    assert (label_studio.writes, server.status.error) == ([], None)

    label_studio.import_tasks(create_task_data(5))
    server.run_for(IMPORT_QUIET_SECONDS + 2, step_seconds=0.5)
    assert len(label_studio.get_queue()) == 5
    assert label_studio.project["model_version"] == QUEUE_VERSION


def test_project_without_content_reports_missing_field(server, label_studio):
    label_studio.import_tasks([{"body": "billing message"}])
    server.start()
    assert "No task has a value under $text" in server.status.error


def test_new_label_moves_at_most_one_head_and_deletes_nothing(server, label_studio):
    label_studio.import_tasks(create_task_data(30))
    server.start(min_probability=1)
    round_count = server.status.progress.round_count
    previous_scores = {row["id"]: row["score"] for row in label_studio.list_predictions()}
    label_studio.requests.clear()

    server.answer_queue(1)

    assert (server.status.progress.round_count, server.status.progress.learned_label_count) == (round_count + 1, 1)
    moved_rows = [row for row in label_studio.list_predictions() if row["score"] != previous_scores[row["id"]]]
    assert 0 < len(moved_rows) <= HEAD_SIZE
    assert all(row["score"] < min(previous_scores.values()) for row in moved_rows)
    assert [write.method for write in label_studio.writes] == ["PATCH"] * len(moved_rows)
    assert [write.body["task"] for write in label_studio.writes] == label_studio.get_queue()[: len(moved_rows)]


def test_idle_project_causes_no_write_round_or_job(trained_server, label_studio):
    round_count, job_count = trained_server.status.progress.round_count, len(trained_server.worker.requests)
    label_studio.requests.clear()
    trained_server.run_for(30, step_seconds=2)

    assert label_studio.writes == []
    assert (trained_server.status.progress.round_count, len(trained_server.worker.requests)) == (round_count, job_count)


def test_restart_keeps_queue_without_write_or_job(trained_server, label_studio):
    trained_server.check_settings()
    queue = label_studio.get_queue()
    label_studio.requests.clear()
    trained_server.worker.requests.clear()
    trained_server.start()

    assert (label_studio.get_queue(), label_studio.writes, trained_server.worker.requests) == (queue, [], [])
    assert trained_server.status.progress.round_count == 1


def test_pre_annotations_hold_predicted_class(trained_server, label_studio):
    queue = label_studio.get_queue()
    assert len(queue) == 20
    for task_id in queue:
        assert get_selected_classes(label_studio.get_pre_annotation(task_id)) == [label_studio.get_true_class(task_id)]


def test_disabling_suggest_clears_pre_annotations(trained_server, label_studio):
    trained_server.start(suggest=False)
    assert [label_studio.get_pre_annotation(task_id) for task_id in label_studio.get_queue()] == [[]] * 20


def test_ten_annotators_get_tasks_from_three_distinct_texts(server, label_studio):
    label_studio.import_tasks(create_task_data(3) * 70)
    server.start()

    # Label Studio serves each annotator the first queued task that no other has locked.
    served_ids = label_studio.get_queue()[:10]
    assert len(served_ids) == 10
    assert len({label_studio.tables.tasks[task_id]["data"]["text"] for task_id in served_ids[:3]}) == 3
    assert (server.status.progress.task_count, server.status.progress.distinct_count) == (210, 3)


def test_duplicates_of_answered_task_move_to_tail_with_its_answer(server, label_studio):
    label_studio.import_tasks(create_task_data(8) * 2)
    server.start()
    answered_id = label_studio.get_queue()[0]
    duplicate_id = answered_id + 8
    label_studio.annotate(answered_id, "shipping")
    server.run_for()

    queue = label_studio.get_queue()
    assert len({label_studio.tables.tasks[task_id]["data"]["text"] for task_id in queue[:7]}) == 7
    assert duplicate_id in queue[7:]
    assert get_selected_classes(label_studio.get_pre_annotation(duplicate_id)) == ["shipping"]


def test_deleted_queue_is_published_and_claimed_again(trained_server, label_studio):
    label_studio.delete_model_version(QUEUE_VERSION)
    trained_server.check_settings()

    assert len(label_studio.get_queue()) == 20
    assert (label_studio.project["model_version"], trained_server.status.state) == (QUEUE_VERSION, "active")


def test_writes_are_deferred_until_import_ends(trained_server, label_studio):
    label_studio.requests.clear()
    for batch_index in range(2):
        for task_id in label_studio.import_tasks(create_task_data(1, first_number=100 + batch_index)):
            label_studio.annotate(task_id)
        trained_server.run_for(4, step_seconds=1)
    (new_id,) = label_studio.import_tasks(create_task_data(1, first_number=200))
    trained_server.run_for()
    assert label_studio.writes == []

    trained_server.run_for(IMPORT_QUIET_SECONDS + 1, step_seconds=1)
    assert new_id in label_studio.get_queue()


def test_deferral_ends_during_long_import_without_answers(trained_server, label_studio, clock):
    label_studio.requests.clear()
    started_at = clock.monotonic()
    for batch_index in range(MAX_DEFERRAL_SECONDS):
        label_studio.import_tasks(create_task_data(1, first_number=100 + batch_index))
        trained_server.run_for(3, step_seconds=1)
        if label_studio.writes:
            break
    assert MAX_DEFERRAL_SECONDS <= clock.monotonic() - started_at <= MAX_DEFERRAL_SECONDS + 6


def test_prediction_request_for_unknown_task_is_embedded_and_answered(trained_server, clock):
    tasks = [Task(id=900, data={"text": "shipping message 900"}), Task(id=901, data={})]
    trained_server.loop.enqueue_request(request := PredictionRequest(tasks, clock.monotonic() + 15))
    trained_server.run_for()

    pre_annotation, missing = request.reply.result(timeout=0)
    assert ([item.value for item in pre_annotation.result], missing) == ([{"choices": ["shipping"]}], None)


def test_prediction_request_gets_no_prediction_at_deadline(trained_server, clock):
    trained_server.worker.paused_queues.add("embed")
    request = PredictionRequest([Task(id=900, data={"text": "shipping message 900"})], clock.monotonic() + 2)
    trained_server.loop.enqueue_request(request)
    trained_server.run_for(1)
    assert not request.reply.done()

    trained_server.run_for(2, step_seconds=1)
    assert request.reply.result(timeout=0) == [None]
