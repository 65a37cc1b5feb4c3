"""Every export format of one project gives the same examples."""

import csv
import json
from itertools import count

import pytest

from backend.dataset_io import NO_CLASS_LABEL, read_examples, split_label
from backend.domain.errors import UserError
from backend.domain.model_annotations import sign_result
from backend.domain.tasks import ResultItem

SPAN = {"from_name": "entity", "value": {"start": 0, "end": 4, "labels": ["PER"]}}
SKIP = None


def create_item(tag_name="kind", **value):
    return {"from_name": tag_name, "value": value}


def create_result(*choices):
    return [create_item(choices=list(choices))]


def flatten_values(values):
    """Does what `prettify_result` does in label_studio_sdk.converter."""
    if "choices" not in values[0]:
        return values
    cells = [value["choices"][0] if len(value["choices"]) == 1 else value for value in values]
    return cells[0] if len(cells) == 1 else cells


def flatten_task(task, is_csv):
    """Yields the rows that label_studio_sdk.converter writes for a task."""
    for annotation in task["annotations"] or [{"id": None, "result": [], "lead_time": None}]:
        if annotation.get("was_cancelled"):
            continue
        values_by_tag = {}
        for item in annotation["result"]:
            values_by_tag.setdefault(item["from_name"], []).append(item["value"])
        data = {f"_data_{key}" if is_csv and key == "kind" else key: value for key, value in task["data"].items()}
        answers = {tag_name: flatten_values(values) for tag_name, values in values_by_tag.items()}
        metadata = {"annotator": 1, "annotation_id": annotation["id"], "lead_time": annotation["lead_time"]}
        yield data | {"id": task["id"]} | answers | metadata


def write_export(path, tasks):
    if path.name == "full.json":
        path.write_text(json.dumps(tasks))
        return
    rows = [row for task in tasks for row in flatten_task(task, is_csv=path.suffix != ".json")]
    if path.suffix == ".json":
        path.write_text(json.dumps(rows))
        return
    with path.open("w", newline="") as file:
        column_names = sorted({name for row in rows for name in row})
        delimiter = "," if path.suffix == ".csv" else "\t"
        writer = csv.DictWriter(file, column_names, quoting=csv.QUOTE_NONNUMERIC, delimiter=delimiter)
        writer.writeheader()
        for row in rows:
            writer.writerow({key: json.dumps(v) if isinstance(v, list | dict) else v for key, v in row.items()})


@pytest.fixture(params=["full.json", "min.json", "export.csv", "export.tsv"])
def export_project(request, tmp_path):
    """Writes a project, given each task's list of results, and returns the path of its export."""

    def write_project(results_by_task, **data):
        annotation_ids = count(1)
        tasks = [
            {
                "id": task_id,
                "data": {"text": f"text {task_id}", **data},
                "annotations": [
                    {
                        "id": next(annotation_ids),
                        "result": result or [],
                        "was_cancelled": result is SKIP,
                        "lead_time": 2,
                    }
                    for result in results
                ],
            }
            for task_id, results in enumerate(results_by_task, 1)
        ]
        write_export(path := tmp_path / request.param, tasks)
        return path

    return write_project


X, Y, XY = create_result("x"), create_result("y"), create_result("x", "y")
PROJECTS = {
    "majority and tie": ([[X, Y, Y], [X, Y], []], ["y", None, None]),
    "empty single-choice answer": ([[[]], [[], [], X]], [None, "x"]),
    "multi-label tie": ([[XY, X], [X, Y], [X, []]], ["x", None, None]),
    "no class": (
        [[[]], [XY], [[], [], X], [create_result()]],
        [NO_CLASS_LABEL, "x\0y", NO_CLASS_LABEL, NO_CLASS_LABEL],
    ),
    "literal class names": ([[create_result(name)] for name in ("1.0", "[a]", "1.0, [a]")], ["1.0", "[a]", "1.0, [a]"]),
    "taxonomy": (
        [[[create_item(taxonomy=[["a", "b"]])]], [[create_item(taxonomy=[["a", "b"], ["c"]])]], [[]]],
        ["a / b", "a / b\0c", NO_CLASS_LABEL],
    ),
    "rating": ([[[create_item(rating=4)]], [[create_item(rating=4)], [create_item(rating=2)]]], ["4", None]),
    "pairwise": ([[[create_item(selected="left")]], [[create_item(selected="right")]]], ["left", "right"]),
    "spans and choices": ([[[SPAN, *X]], [[SPAN, SPAN, *Y]], []], ["x", "y", None]),
}


@pytest.mark.parametrize("project_name", PROJECTS)
def test_read_examples_returns_same_labels_for_each_format(export_project, project_name):
    results_by_task, expected_labels = PROJECTS[project_name]
    examples = read_examples(export_project(results_by_task))
    assert examples.items == [f"text {task_id}" for task_id in range(1, len(results_by_task) + 1)]
    assert examples.labels == expected_labels


def test_read_examples_omits_task_that_was_only_skipped(export_project):
    examples = read_examples(export_project([[SKIP], [SKIP, X]]))
    assert (examples.items, examples.labels) == (["text 2"], ["x"])


def test_read_examples_reads_omitted_tag_as_no_class_only_after_its_first_use(export_project):
    other_result = [create_item("other", choices=["z"])]
    path = export_project([[other_result], [XY], [other_result]])
    assert read_examples(path, label_column="kind").labels == [None, "x\0y", NO_CLASS_LABEL]


def test_read_examples_prefers_tag_to_data_field_of_same_name(export_project):
    assert read_examples(export_project([[X], [X, Y], []], kind="old")).labels == ["x", None, None]


def test_read_examples_resolves_nested_paths_in_export(export_project):
    path = export_project([[X]], doc={"body": "a"}, chat=[{"text": "b"}])
    assert read_examples(path, ["chat[0].text", "doc.body"], "kind").items == [("b", "a")]


@pytest.mark.parametrize(
    "result",
    [
        [SPAN],
        [create_item(x=1, y=2, width=3, height=4, rectanglelabels=["cat"])],
        [create_item(start=start, end=start + 1, choices=["x"]) for start in (0, 2)],
    ],
    ids=["spans", "boxes", "choices of regions"],
)
def test_read_examples_rejects_export_of_regions(export_project, result):
    path = export_project([[result]])
    for label_column in (None, result[0]["from_name"]):
        with pytest.raises(UserError, match="spans, boxes"):
            read_examples(path, label_column=label_column)
    assert read_examples(path, require_labels=False).labels == [None]


def test_read_examples_does_not_read_data_field_of_span_export_as_label(export_project):
    with pytest.raises(UserError, match="'entity' are spans"):
        read_examples(export_project([[[SPAN]], [[SPAN]]], category="news"))


def test_read_examples_ignores_ambiguous_tags_when_labels_are_optional(export_project):
    path = export_project([[[*X, create_item("other", choices=["z"])]]])
    assert read_examples(path, require_labels=False).labels == [None]


def test_json_export_ignores_task_without_text_and_warns(tmp_path, caplog):
    tasks = [{"data": {"text": text}, "annotations": [{"result": X}]} for text in ("", "a")]
    write_export(path := tmp_path / "full.json", tasks)
    assert read_examples(path).items == ["a"]
    assert "Ignoring 1 of 2 tasks" in caplog.text


def test_json_export_ignores_annotation_written_by_accept(tmp_path):
    signed_result = [item.model_dump() for item in sign_result((ResultItem(**X[0]),))]
    annotations = [{"result": signed_result}, {"result": signed_result, "lead_time": 2}]
    tasks = [{"data": {"text": "a"}, "annotations": [annotation]} for annotation in annotations]
    write_export(path := tmp_path / "full.json", tasks)
    assert read_examples(path).labels == [None, "x"]


def test_flat_export_warns_about_annotations_without_lead_time(tmp_path, caplog):
    (path := tmp_path / "export.csv").write_text(
        "annotation_id,annotator,id,kind,lead_time,text\n1,1,1,x,2.5,a\n2,1,2,y,,b\n"
    )
    assert read_examples(path).labels == ["x", "y"]
    assert "1 annotations have no lead_time" in caplog.text


@pytest.mark.parametrize(
    "label",
    [
        [[0, 4, "PER"]],
        [{"start": 0, "end": 4, "label": "PER", "verified": True}],
        [0, 4, "PER"],
        [0.1, 0.2, 0.5, 0.6],
        ["B-PER", "O"],
        [1, 0, 0],
    ],
    ids=str,
)
@pytest.mark.parametrize("format_cell", [list, json.dumps, repr])
def test_read_examples_rejects_regions_in_label_column(tmp_path, label, format_cell):
    (path := tmp_path / "a.jsonl").write_text(json.dumps({"text": "a", "label": format_cell(label)}) + "\n{}")
    with pytest.raises(UserError, match="Line 1 has spans, boxes or token tags"):
        read_examples(path)


@pytest.mark.parametrize(("label", "expected_names"), [(NO_CLASS_LABEL, []), ("x", ["x"]), ("x\0y", ["x", "y"])])
def test_split_label_returns_class_names(label, expected_names):
    assert split_label(label) == expected_names
