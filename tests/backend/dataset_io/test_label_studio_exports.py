import csv
import json

import pytest

from backend.dataset_io import LABEL_SEPARATOR, read_examples
from backend.domain.errors import UserError


def create_annotation(*choices, tag_name="kind", **flags):
    return {"result": [{"from_name": tag_name, "type": "choices", "value": {"choices": list(choices)}}], **flags}


def write_json_export(directory, *tasks):
    (path := directory / "export.json").write_text(json.dumps(tasks))
    return path


def create_task(*annotations, **data):
    return {"data": data or {"text": "a"}, "annotations": annotations, "predictions": [create_annotation("predicted")]}


@pytest.mark.parametrize(
    ("annotations", "expected_label"),
    [
        ([], None),
        ([{"result": []}], None),
        ([create_annotation("x", was_cancelled=True, ground_truth=True), create_annotation("y")], "y"),
        ([create_annotation("x"), create_annotation("y"), create_annotation("y")], "y"),
        ([create_annotation("x"), create_annotation("y")], None),
        ([create_annotation("x", ground_truth=True), create_annotation("y"), create_annotation("y")], "x"),
    ],
    ids=["prediction only", "empty", "cancelled ground truth", "majority", "tie", "ground truth"],
)
def test_json_export_uses_ground_truth_or_else_majority_vote(tmp_path, annotations, expected_label):
    assert read_examples(
        write_json_export(tmp_path, create_task(*annotations), create_task(create_annotation("z")))
    ).labels == [expected_label, "z"]


def test_json_export_prefers_annotations_to_imported_label(tmp_path):
    path = write_json_export(tmp_path, create_task(create_annotation("new"), text="a", label="old"))
    assert read_examples(path).labels == ["new"]
    assert read_examples(path, label_column="label").labels == ["old"]


def test_json_export_distinguishes_field_from_tag_of_same_name(tmp_path):
    path = write_json_export(tmp_path, create_task(create_annotation("new"), text="a", kind="old"))
    assert read_examples(path).labels == ["new"]
    assert read_examples(path, label_column="data.kind").labels == ["old"]


def test_json_export_with_two_control_tags_requires_label_column(tmp_path):
    path = write_json_export(tmp_path, create_task(create_annotation("x"), create_annotation("y", tag_name="label")))
    with pytest.raises(UserError, match="any of 'kind', 'label'"):
        read_examples(path)
    assert read_examples(path, label_column="kind").labels == ["x"]


def test_json_export_joins_multiple_choices_into_one_label(tmp_path):
    assert read_examples(write_json_export(tmp_path, create_task(create_annotation("y", "x")))).labels == [
        f"x{LABEL_SEPARATOR}y"
    ]


def test_json_export_detects_undefined_key_as_text_column(tmp_path):
    assert read_examples(
        write_json_export(tmp_path, create_task(create_annotation("x"), **{"$undefined$": "a"}))
    ).items == ["a"]


@pytest.fixture(params=["json", "csv", "tsv"])
def write_flat_export(request, tmp_path):
    """Writes (task id, text, answer) rows as JSON-MIN, CSV or TSV. An answer of None is an unannotated task."""

    def write_rows(rows, **data):
        records = [
            {"id": task_id, "text": text, **data, "lead_time": 1.5, "created_at": "2025-01-01T00:00:00Z"}
            | (
                {"kind": answer, "annotator": 1, "annotation_id": annotation_id}
                if answer
                else {"annotator": "", "annotation_id": None}
            )
            for annotation_id, (task_id, text, answer) in enumerate(rows, 1)
        ]
        path = tmp_path / f"export.{request.param}"
        with path.open("w", newline="") as file:
            if request.param == "json":
                json.dump(records, file)
            else:
                delimiter = "," if request.param == "csv" else "\t"
                writer = csv.DictWriter(file, sorted(records[0]), quoting=csv.QUOTE_NONNUMERIC, delimiter=delimiter)
                writer.writeheader()
                writer.writerows(records)
        return path

    return write_rows


def test_flat_export_aggregates_rows_of_one_task(write_flat_export):
    rows = [(1, "a", "x"), (1, "a", "y"), (1, "a", "y"), (2, "b", "x"), (2, "b", "y"), (3, "a", "x"), (4, "c", None)]
    examples = read_examples(write_flat_export(rows))
    assert (examples.items, examples.labels) == (["a", "b", "a", "c"], ["y", None, "x", None])


def test_flat_export_identifies_imported_fields_by_unannotated_task(write_flat_export):
    assert read_examples(write_flat_export([(1, "a", "x"), (2, "b", None)], category="old")).labels == ["x", None]


def test_flat_export_does_not_select_imported_field_by_default_name(write_flat_export):
    path = write_flat_export([(1, "a", "x")], category="old")
    with pytest.raises(UserError, match=r"any of 'category', 'kind'.*--label-column"):
        read_examples(path)
    assert read_examples(path, label_column="kind").labels == ["x"]


def test_flat_export_ignores_blank_column(write_flat_export):
    assert read_examples(write_flat_export([(1, "a", "x")], note="")).labels == ["x"]


def test_flat_export_joins_multiple_choices_into_one_label(write_flat_export):
    assert read_examples(write_flat_export([(1, "a", '{"choices": ["x", "y"]}')])).labels == [f"x{LABEL_SEPARATOR}y"]
