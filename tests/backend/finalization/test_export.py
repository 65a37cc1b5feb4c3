import csv
import json
import zipfile

import pytest

from backend.domain.errors import UserError
from backend.domain.model_annotations import sign_result
from backend.domain.tasks import ResultItem
from backend.finalization.label_export import format_cell
from backend.label_studio.own_predictions import QUEUE_VERSION
from backend.services.finalization import export_project, export_project_archive, predict_files
from backend.services.project_actions import map_orphaned_value, request_fine_tuning
from tests.backend.fakes.label_studio import PROJECT_ID, create_error_response
from tests.backend.fakes.sample_data import create_label_config, create_result, create_task_data


def export_answers(server, output_directory):
    """Export the project, and return the label, the source and the provenance of each task id."""
    export_project(server.finalization_context, PROJECT_ID, output_directory)
    records = map(json.loads, (output_directory / "labels.jsonl").read_text().splitlines())
    return {record["task"]: (record["label"], record["source"], record["provenance"]) for record in records}


def test_export_gives_provenance_of_each_answer(trained_server, label_studio, tmp_path):
    duplicate_id, new_id, empty_id = label_studio.import_tasks([*create_task_data(1), {"text": "shipping text"}, {}])
    trained_server.client.create_annotation(11, sign_result([ResultItem(**create_result("billing")[0])]))
    label_studio.annotate(2, "billing")
    label_studio.annotate(13, "shipping", was_cancelled=True)
    label_studio.requests.clear()

    answers = export_answers(trained_server, tmp_path / "export")

    assert answers[1] == ("billing", "person", "annotator")
    assert answers[duplicate_id] == ("billing", "duplicate", "duplicate")
    assert answers[11] == ("billing", "model", "model_bounded")
    assert answers[12] == answers[new_id] == ("shipping", "model", "model_unbounded")
    assert answers[13] == ("billing", "model", "model_unbounded")
    assert answers[2] == answers[empty_id] == (None, None, None)
    with (tmp_path / "export/labels.csv").open(encoding="utf-8-sig") as file:
        csv_provenances = {int(row["task"]): row["provenance"] or None for row in csv.DictReader(file)}
    assert csv_provenances == {task_id: provenance for task_id, (_, _, provenance) in answers.items()}
    assert label_studio.writes == []


def test_export_gives_empty_answer_no_label(trained_server, label_studio, tmp_path):
    (duplicate_id,) = label_studio.import_tasks(create_task_data(1))
    for task_id in (11, duplicate_id):
        label_studio.annotate(task_id, result=[])
    answers = export_answers(trained_server, tmp_path / "export")
    assert answers[11] == answers[duplicate_id] == (None, "person", "annotator")


def test_export_does_not_attribute_converted_predictions_to_a_person(server, label_studio, tmp_path):
    for task_id in label_studio.import_tasks(create_task_data(14))[:10]:
        label_studio.annotate(task_id)
    for task_id in (11, 12, 13):
        label_studio.add_prediction(task_id, "tagger", create_result("shipping"))
    label_studio.project["model_version"] = "tagger"

    def convert_prediction(task_id, model_version, updated_by=None):
        (row,) = (row for row in label_studio.list_predictions(model_version) if row["task"] == task_id)
        fields = {"parent_prediction": row["id"], "lead_time": None, "updated_by": updated_by}
        label_studio.annotate(task_id, result=row["result"], **fields)

    server.start(suggest=False)
    convert_prediction(11, "tagger")
    convert_prediction(12, "tagger", updated_by=1)
    convert_prediction(13, QUEUE_VERSION)
    server.start(suggest=True)
    convert_prediction(14, QUEUE_VERSION)
    server.check_settings()

    answers = export_answers(server, tmp_path / "export")
    assert answers[11] == answers[13] == ("shipping", "imported", "imported")
    assert answers[12] == ("shipping", "person", "annotator")
    assert answers[14] == ("shipping", "model", "model_unbounded")
    assert server.status.progress.label_count == 11


def test_export_keeps_orphaned_values_until_they_are_mapped(trained_server, label_studio, tmp_path):
    label_studio.project["label_config"] = create_label_config(["payments", "shipping"])
    with pytest.raises(UserError, match="label config has changed"):
        export_answers(trained_server, tmp_path / "outdated")

    trained_server.check_settings()
    answers = export_answers(trained_server, tmp_path / "orphaned")
    assert [answers[task_id] for task_id in range(1, 11, 2)] == [("billing", "person", "annotator")] * 5

    map_orphaned_value(trained_server.directory, PROJECT_ID, "billing", "payments")
    assert export_answers(trained_server, tmp_path / "mapped")[1] == ("payments", "person", "annotator")


def test_exported_models_predict_without_server(trained_server, tmp_path):
    trained_server.start(model="auto")
    request_fine_tuning(trained_server.directory, PROJECT_ID)
    trained_server.run_for(0.75)
    export_answers(trained_server, tmp_path / "export")
    (input_path := tmp_path / "texts.csv").write_text("text\nbilling question\nshipping question\n")

    predictions = predict_files(tmp_path / "export/model", [input_path], ["text"], trained_server.worker)
    assert [(item.source["text"], prediction.label) for item, prediction in predictions] == [
        ("billing question", "billing"),
        ("shipping question", "shipping"),
    ]
    assert {path.name for path in (tmp_path / "export/fine-tuned").iterdir()} == {"README.md", "config.json"}


def test_failed_export_keeps_previous_archive(trained_server, label_studio):
    export_project_archive(trained_server.finalization_context, PROJECT_ID)
    label_studio.intercept = lambda request: create_error_response(503) if request.path == "/api/tasks/" else None
    with pytest.raises(UserError, match="503"):
        export_project_archive(trained_server.finalization_context, PROJECT_ID)

    with zipfile.ZipFile(trained_server.paths.export_archive) as archive:
        assert {"labels.csv", "labels.jsonl", "model/model.safetensors"} <= set(archive.namelist())
    assert list(trained_server.paths.directory.glob("scratch-*")) == []


def test_export_refuses_directory_with_files_and_project_without_model(server, tmp_path):
    with pytest.raises(UserError, match="not an empty directory"):
        export_answers(server, tmp_path)
    with pytest.raises(UserError, match="has no model yet"):
        export_answers(server, tmp_path / "export")
    assert not (tmp_path / "export").exists()


@pytest.mark.parametrize(
    ("value", "expected_cell"),
    [("=1+1", "'=1+1"), (" @name", "' @name"), ("\ttext", "'\ttext"), ("a=b", "a=b"), (["é"], '["é"]'), (-1, -1)],
)
def test_format_cell_escapes_formulas(value, expected_cell):
    assert format_cell(value) == expected_cell


def test_untouched_copy_of_a_deleted_suggestion_is_not_an_annotators_answer(trained_server, label_studio, tmp_path):
    task_id = next(filter(label_studio.get_pre_annotation, label_studio.get_queue()))
    label_studio.annotate(task_id, result=label_studio.get_pre_annotation(task_id), updated_by=None, lead_time=None)

    assert export_answers(trained_server, tmp_path / "export")[task_id][1:] == ("model", "model_unbounded")
