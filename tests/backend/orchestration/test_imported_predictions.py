"""Imported predictions and the label config's defaults are served together with our suggestions."""

import copy

import httpx
import pytest

from backend.domain.tasks import Task
from backend.label_studio.own_predictions import PREDICT_VERSION, QUEUE_VERSION
from backend.label_studio.queue_publisher import HEAD_SIZE, RESERVE_SIZE
from backend.orchestration.prediction_service import PredictionRequest
from backend.services.project_actions import request_holdout_samples
from tests.backend.fakes.label_studio import PROJECT_ID, create_error_response
from tests.backend.fakes.sample_data import create_label_config, create_result, create_task_data

IMPORTED_VERSION = "tagger"
BOX = {
    "id": "box",
    "from_name": "objects",
    "to_name": "image",
    "type": "rectanglelabels",
    "value": {"x": 1.5, "rectanglelabels": ["Car"]},
    "original_width": 640,
    "readonly": True,
    "parentID": None,
    "score": "high",
    "source": "$image",
    "meta": {"lead_time": 3},
}
RELATION = {"type": "relation", "from_id": "box", "to_id": 7, "direction": "right", "labels": []}
REGION_CHOICE = {"id": "box", "from_name": "colour", "to_name": "image", "type": "choices", "value": {"choices": ["a"]}}
REGIONS = [BOX, RELATION, REGION_CHOICE]
USABLE_TAG = '<Choices name="usable" toName="text"><Choice value="yes" selected="true"/><Choice value="no"/></Choices>'
WAITING_IDS = range(11, 21)


def import_project(label_studio, result, task_count=20, label_count=10):
    """Import tasks that each have a served prediction with `result`, and annotate the first `label_count`."""
    for task_id in label_studio.import_tasks(create_task_data(task_count)):
        label_studio.add_prediction(task_id, IMPORTED_VERSION, copy.deepcopy(result))
        if task_id <= label_count:
            label_studio.annotate(task_id)
    label_studio.project["model_version"] = IMPORTED_VERSION


def get_choices(result):
    return {item["from_name"]: item["value"]["choices"] for item in result if item["type"] == "choices"}


def get_imported_row(label_studio, task_id):
    return next(row for row in label_studio.list_predictions(IMPORTED_VERSION) if row["task"] == task_id)


def test_imported_items_are_copied_verbatim_and_their_rows_are_unchanged(server, label_studio):
    import_project(label_studio, REGIONS)
    label_studio.add_prediction(11, "not served", [{**BOX, "id": "other"}])
    original_rows = copy.deepcopy(label_studio.list_predictions(IMPORTED_VERSION))
    server.start()

    for task_id in WAITING_IDS:
        suggestion, *copied_items = label_studio.get_pre_annotation(task_id)
        assert (suggestion["value"]["choices"], copied_items) == ([label_studio.get_true_class(task_id)], REGIONS)
    assert label_studio.list_predictions(IMPORTED_VERSION) == original_rows

    label_studio.requests.clear()
    server.start()
    server.run_for(25, step_seconds=1)
    assert [write for write in label_studio.writes if "result" in (write.body or {})] == []


def test_imported_answer_is_kept_only_without_suggestion_and_outside_holdout(server, label_studio):
    import_project(label_studio, [*create_result("billing"), BOX])
    request_holdout_samples(server.directory, PROJECT_ID, 2)
    server.start()
    sample_ids = set(server.get_holdout_statuses())
    other_ids = set(WAITING_IDS) - sample_ids
    for task_id in other_ids:
        suggestion, box = label_studio.get_pre_annotation(task_id)
        assert (suggestion["value"]["choices"], box) == ([label_studio.get_true_class(task_id)], BOX)

    server.start(suggest=False)
    assert [label_studio.get_pre_annotation(task_id) for task_id in sample_ids] == [[BOX]] * 2
    assert [label_studio.get_pre_annotation(task_id) for task_id in other_ids] == [[*create_result("billing"), BOX]] * 8


def test_edits_and_deletions_of_imported_predictions_are_copied(server, label_studio):
    import_project(label_studio, [BOX])
    server.start()
    edited_box = {**BOX, "original_width": 320}
    get_imported_row(label_studio, 11)["result"] = [edited_box]
    label_studio.edit_task(11)
    server.check_settings()
    assert label_studio.get_pre_annotation(11)[1:] == [edited_box]

    server.run_for(10, step_seconds=1)
    label_studio.delete_model_version(IMPORTED_VERSION)
    server.check_settings()
    assert [label_studio.get_pre_annotation(task_id)[1:] for task_id in WAITING_IDS] == [[]] * 10


def test_bulk_imported_prediction_is_copied_although_its_task_is_not_updated(server, label_studio):
    import_project(label_studio, [BOX])
    server.start()
    server.run_for(10, step_seconds=1)
    server.check_settings()
    label_studio.add_prediction(12, IMPORTED_VERSION, [RELATION])
    server.check_settings()
    assert label_studio.get_pre_annotation(12)[1:] == [RELATION]


def test_project_without_version_adopts_that_of_imported_tasks(trained_server, label_studio):
    label_studio.add_prediction(11, "never served", [BOX])
    (task_id,) = label_studio.import_tasks([{"text": "billing text"}])
    label_studio.add_prediction(task_id, IMPORTED_VERSION, [BOX])
    trained_server.run_for(10)
    trained_server.start()
    assert label_studio.get_pre_annotation(task_id)[1:] == [BOX]
    assert label_studio.get_pre_annotation(11)[1:] == []


@pytest.mark.parametrize(("backend_version", "expected_items"), [(IMPORTED_VERSION, [BOX]), (PREDICT_VERSION, [])])
def test_backend_title_stands_for_its_version(server, label_studio, backend_version, expected_items):
    import_project(label_studio, [BOX])
    label_studio.project["model_version"] = "Backend"
    backend = {"id": 1, "title": "Backend", "url": "http://backend", "state": "CO", "model_version": backend_version}
    label_studio.intercept = lambda request: httpx.Response(200, json=[backend]) if request.path == "/api/ml/" else None
    server.start()
    assert label_studio.get_pre_annotation(11)[1:] == expected_items


def test_tasks_beyond_reserve_get_a_prediction_for_their_imported_items(server, label_studio):
    task_count = HEAD_SIZE + RESERVE_SIZE + 25
    import_project(label_studio, [BOX], task_count)
    server.start()
    server.run_for(2)
    rows = label_studio.list_predictions(QUEUE_VERSION)
    assert sorted(row["task"] for row in rows if BOX in row["result"]) == list(range(11, task_count + 1))


def test_defaults_stay_wherever_nothing_is_suggested(server, label_studio):
    label_studio.project["label_config"] = create_label_config(displayed_tags=USABLE_TAG)
    label_studio.import_tasks(create_task_data(12))
    server.start()
    assert [get_choices(row["result"]) for row in label_studio.list_predictions()] == [{"usable": ["yes"]}] * 12

    for task_id in range(1, 11):
        label_studio.annotate(task_id)
    server.run_for()
    assert get_choices(label_studio.get_pre_annotation(11)) == {"topic": ["billing"], "usable": ["yes"]}


def test_predict_replies_hold_imported_items_and_defaults(server, label_studio, clock):
    label_studio.project["label_config"] = create_label_config(displayed_tags=USABLE_TAG)
    import_project(label_studio, [BOX])
    label_studio.add_prediction(12, PREDICT_VERSION, create_result("shipping"))
    server.start()
    request = PredictionRequest([Task(id=11, data=label_studio.tables.tasks[11]["data"])], clock.monotonic() + 15)
    server.loop.enqueue_request(request)
    server.run_for(0.5)
    (reply,) = request.reply.result(timeout=0)
    assert [item.from_name for item in reply.result] == ["topic", "objects", "usable"]

    server.start(suggest=False)
    (stored_reply,) = label_studio.list_predictions(PREDICT_VERSION)
    assert [item["from_name"] for item in stored_reply["result"]] == ["objects", "usable"]


def test_queue_is_published_without_imported_items_that_validation_rejects(server, label_studio):
    def reject_boxes(request):
        result = request.body.get("result", ()) if isinstance(request.body, dict) else ()
        return create_error_response(400, "Validation error") if BOX in result else None

    import_project(label_studio, [BOX])
    label_studio.intercept = reject_boxes
    server.start()

    assert (server.status.error, sorted(label_studio.get_queue())) == (None, list(WAITING_IDS))
