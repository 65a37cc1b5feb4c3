"""Holdout samples, model versions, the dashboard, `accept` and `export`."""

import csv
import io
import json
import zipfile

import httpx
import pytest
from playwright.sync_api import expect

from tests.live.label_studio_api import Project, build_label_config, build_result, get_choice
from tests.live.processes import run_labelloop
from tests.live.sample_data import LABEL_BY_TEXT

# A class name that needs escaping both in a spreadsheet and in HTML.
UNSAFE_CLASS_NAME = '=cmd|<img src=x onerror="document.title=1">'
CLASS_NAME_BY_LABEL = {"billing": "billing", "account access": UNSAFE_CLASS_NAME}
# Each message appears with three prefixes, which makes the pool large enough for 50 holdout samples.
TRUE_LABEL_BY_TEXT = {
    prefix + text: CLASS_NAME_BY_LABEL[label]
    for text, label in LABEL_BY_TEXT.items()
    if label in CLASS_NAME_BY_LABEL
    for prefix in ("", "<script>document.title=2</script> ", "+Hello. ")
}
LABEL_CONFIG = build_label_config(
    [name.replace("<", "&lt;").replace('"', "&quot;") for name in CLASS_NAME_BY_LABEL.values()]
)


def get_other_class_name(class_name):
    return next(name for name in CLASS_NAME_BY_LABEL.values() if name != class_name)


def annotate_and_wait_for_rounds(server, project, count):
    """Annotate the next `count` tasks, waiting for a round after each. Return the tasks as they were displayed."""
    displayed_tasks = []
    for _ in range(count):
        label_count = server.get_status(project)["labels"]
        displayed_tasks += project.owner.annotate_next_tasks(project, 1, TRUE_LABEL_BY_TEXT)
        server.wait_for_status(project, model_labels=label_count + 1)
    return displayed_tasks


def request_prediction(server, project, task):
    response = httpx.post(f"{server.url}/predict", json={"project": project.id, "tasks": [task]}, timeout=100)
    return response.json()["results"][0]


def create_connected_project(server, owner, label_count, texts=TRUE_LABEL_BY_TEXT, **extra_params):
    project = Project(owner, texts, LABEL_CONFIG)
    owner.annotate_tasks(project.get_tasks()[:label_count], TRUE_LABEL_BY_TEXT)
    project.connect_ml_backend(server, extra_params=extra_params)
    server.wait_for_queue(project, model_labels=label_count)
    return project


def count_annotated_tasks(project):
    return sum(bool(task["annotations"]) for task in project.get_tasks())


def test_every_tenth_task_is_a_holdout_sample_without_a_pre_annotation_on_any_route(server, owner):
    texts = list(TRUE_LABEL_BY_TEXT)[::3][:50]
    project = create_connected_project(server, owner, 12, texts, model="linear", min_probability=0)
    select_all = {"selectedItems": {"all": True, "excluded": []}}
    action = {"id": "retrieve_tasks_predictions", "project": project.id}
    owner.call_api("POST", "/api/dm/actions", select_all, params=action)
    assert all(get_choice(task["predictions"][0]) for task in annotate_and_wait_for_rounds(server, project, 9))

    holdout_task = owner.get_next_task(project)
    stored_predictions = next(task for task in project.get_tasks() if task["id"] == holdout_task["id"])["predictions"]
    stored_predictions.sort(key=lambda prediction: prediction["model_version"])
    assert [(prediction["model_version"], prediction["result"]) for prediction in stored_predictions] == [
        ("labelloop-predict", []),
        ("labelloop-queue", []),
    ]
    assert request_prediction(server, project, holdout_task) == []
    annotate_and_wait_for_rounds(server, project, 1)
    assert request_prediction(server, project, holdout_task) == []
    assert get_choice(owner.get_next_task(project)["predictions"][0])
    agreement = server.get_status(project)["agreement"]
    assert (agreement["with_suggestion"]["n"], agreement["without_suggestion"]["n"]) == (9, 1)


def test_suggest_false_orders_the_queue_without_pre_annotations(server, owner):
    project = create_connected_project(server, owner, 12, list(TRUE_LABEL_BY_TEXT)[:30], suggest=False)
    assert len(project.get_queue()) == 18
    assert not any(task["queue_prediction"]["result"] for task in project.get_queue())
    assert request_prediction(server, project, project.get_queue()[0]) == []


def test_project_goes_from_labels_through_accept_to_export(server, owner, page, tmp_path):
    project = create_connected_project(server, owner, 40)
    server.wait_for_status(project, lambda status: ", run " in status["model"] and status["versions"][-1]["run"])

    def run_json_command(*arguments):
        return json.loads(server.run_command(*arguments, "--project", project.id, "--json"))

    early_plan = run_json_command("accept", "--max-error", 0.2, "--write")
    assert (early_plan["accepted"], early_plan["written"], early_plan["more_checks"] != 0) == (0, 0, True)

    # An incorrect label is reported as a label issue, and the dashboard escapes task text and class names.
    mislabelled_task = next(task for task in project.get_tasks()[:40] if task["data"]["item"].startswith("<script>"))
    mislabelled_id, mislabelled_text = mislabelled_task["id"], mislabelled_task["data"]["item"]
    original_annotation = mislabelled_task["annotations"][0]
    annotation_path = f"/api/annotations/{original_annotation['id']}/"
    incorrect_label = get_other_class_name(TRUE_LABEL_BY_TEXT[mislabelled_text])
    owner.call_api("PATCH", annotation_path, {"result": build_result(incorrect_label)})
    server.wait_for_status(project, lambda status: [row["task"] for row in status["doubtful"][:1]] == [mislabelled_id])
    page.goto(server.url)
    page.locator(f'a[href="projects/{project.id}"]').click()
    expect(page.get_by_text(mislabelled_text[:60])).to_be_visible()
    expect(page.get_by_role("cell", name=UNSAFE_CLASS_NAME).first).to_be_visible()
    expect(page.get_by_role("link", name=str(mislabelled_id))).to_have_attribute(
        "href", f"{owner.url}/projects/{project.id}/data?task={mislabelled_id}"
    )
    assert (page.title(), page.locator("img, script").count()) == ("Test · labelloop", 0)
    owner.call_api("PATCH", annotation_path, {"result": original_annotation["result"]})

    # Pinning freezes the model while a batch of holdout samples evaluates it.
    page.get_by_role("button", name="Pin").first.click()
    (pinned_version,) = (version for version in run_json_command("versions")["versions"] if version["pinned"])
    page.get_by_role("button", name="50 more checks").click()
    expect(page.get_by_role("status")).to_contain_text("next 50 tasks")
    # The dashboard reloads itself periodically, and a reload could discard a later click.
    page.goto("about:blank")
    server.wait_for_status(project, lambda status: status["checks"]["waiting"] == 50)
    assert not any(task["predictions"][0]["result"] for task in annotate_and_wait_for_rounds(server, project, 50))
    status = server.wait_for_status(project, lambda status: status["accuracy"]["n"] > 35)
    assert status["model"].startswith(f"version {pinned_version['version']} (pinned), 40 labels")
    assert status["accuracy"]["low"] < status["accuracy"]["value"] <= status["accuracy"]["high"]
    assert status["accuracy"]["value"] > 0.85
    assert "settled" not in status["advice"]["reason"]

    plan = run_json_command("accept", "--max-error", 0.3)
    assert plan["accepted"] > plan["unlabelled"] / 2
    assert count_annotated_tasks(project) == 90
    written_count = run_json_command("accept", "--max-error", 0.3, "--write")["written"]
    server.wait_for_status(project, labelled_by_model=written_count, labels=90)
    auto_annotated_tasks = [
        task
        for task in project.get_tasks()
        if "labelloop" in json.dumps([annotation["result"] for annotation in task["annotations"]])
    ]
    assert len(auto_annotated_tasks) == written_count
    error_count = sum(
        get_choice(task["annotations"][0]) != TRUE_LABEL_BY_TEXT[task["data"]["item"]] for task in auto_annotated_tasks
    )
    assert error_count <= 0.3 * written_count

    # An automatic annotation that an annotator edits or confirms becomes the annotator's, and --undo keeps it.
    edited, confirmed = (task["annotations"][0] for task in auto_annotated_tasks[:2])
    edited["result"][0]["value"]["choices"] = [get_other_class_name(get_choice(edited))]
    owner.call_api("PATCH", f"/api/annotations/{edited['id']}/", {"result": edited["result"]})
    owner.call_api("PATCH", f"/api/annotations/{confirmed['id']}/", {"result": confirmed["result"], "lead_time": 2.5})
    server.wait_for_status(project, labelled_by_model=written_count - 2, labels=92)
    assert run_json_command("accept", "--undo") == {"undone": written_count - 2}
    assert count_annotated_tasks(project) == 92

    page.goto(f"{server.url}/projects/{project.id}")
    page.get_by_role("button", name="Export").click()
    download_link = page.get_by_role("link", name="Download the export")
    expect(download_link.or_(page.get_by_role("alert"))).to_be_visible(timeout=400_000)
    assert page.get_by_role("alert").all_text_contents() == []
    with page.expect_download() as download:
        download_link.click()
    zipfile.ZipFile(download.value.path()).extractall(tmp_path)
    assert_export_is_valid(tmp_path)
    rejected_export = run_labelloop("export", "--project", project.id, "--output", tmp_path, **server.variables)
    assert "not an empty directory" in rejected_export.stderr

    server.run_command("unpin", "--project", project.id)
    server.wait_for_status(project, lambda status: "pinned" not in status["model"], error=None)


def assert_export_is_valid(export_directory):
    from setfit import SetFitModel

    records = [json.loads(line) for line in (export_directory / "labels.jsonl").read_text().splitlines()]
    assert (len(records), sum(record["source"] == "person" for record in records)) == (len(TRUE_LABEL_BY_TEXT), 92)
    csv_rows = list(csv.DictReader(io.StringIO((export_directory / "labels.csv").read_text("utf-8-sig"))))
    assert {row["label"] for row in csv_rows} == {"billing", f"'{UNSAFE_CLASS_NAME}"}
    assert not any(cell.startswith(("=", "+")) for row in csv_rows for cell in row.values())

    model_records = [record for record in records if record["source"] == "model"][:40]
    texts = [record["data"]["item"] for record in model_records]
    (export_directory / "texts.json").write_text(json.dumps(texts))
    completed = run_labelloop("predict", export_directory / "model", export_directory / "texts.json")
    predictions = [json.loads(line) for line in completed.stdout.splitlines()]
    assert [prediction["label"] for prediction in predictions] == [record["label"] for record in model_records]
    assert [prediction["probability"] for prediction in predictions] == pytest.approx(
        [record["probability"] for record in model_records], abs=0.02
    )
    assert "labelloop predict" in (export_directory / "model" / "README.md").read_text()

    setfit_labels = SetFitModel.from_pretrained(str(export_directory / "fine-tuned")).predict(texts)
    assert sum(label == TRUE_LABEL_BY_TEXT[text] for label, text in zip(setfit_labels, texts, strict=True)) > 32
    assert "Accuracy: " in (export_directory / "fine-tuned" / "README.md").read_text()
