"""No fault makes labelloop lose or overwrite annotations, drafts, other models' predictions or its own state."""

import io
import json
import re
import threading
import zipfile
from collections import Counter

import httpx
import pytest

from tests.live import internals
from tests.live.attached_project import TEXTS, create_attached_project, get_class_counts, remove_relative_time
from tests.live.label_studio_api import Project, build_label_config, build_result
from tests.live.processes import run_labelloop
from tests.live.sample_data import LABEL_BY_TEXT
from tests.live.utils import wait_until

TWO_TAG_CONFIG_TEMPLATE = """
<View>
  <Text name="item" value="$item"/>
  <Choices name="label" toName="item"><Choice value="{}"/><Choice value="delivery"/></Choices>
  <Choices name="flags" toName="item" choice="multiple"><Choice value="{}"/><Choice value="polite"/></Choices>
</View>
"""


@pytest.fixture
def server(proxied_server, proxy):
    yield proxied_server
    proxy.fault = None
    internals.pause_active_projects(proxied_server.data_directory)


def test_renamed_class_is_exported_as_annotated_until_map_class_maps_it(server, owner, tmp_path):
    project = Project(owner, TEXTS, TWO_TAG_CONFIG_TEMPLATE.format("billing", "urgent"))
    annotated_tasks = project.get_tasks()[:12]
    answers = [("billing", ["polite", "urgent"])] * 5 + [("delivery", ["urgent"])] * 3 + [("delivery", ["polite"])] * 4
    for task, (label, flags) in zip(annotated_tasks, answers, strict=True):
        flags_item = {"from_name": "flags", "to_name": "item", "type": "choices", "value": {"choices": flags}}
        owner.submit_annotation(task, label, result=[*build_result(label), flags_item])
    internals.attach_project(server.data_directory, project.id)
    server.wait_for_queue(project, model_labels=12)

    def get_annotations():
        return [remove_relative_time(item) for task in project.get_tasks() for item in task["annotations"]]

    def assert_export_contains_answers(directory_name, class_by_value):
        arguments = ("export", "--project", project.id, "--output", tmp_path / directory_name)
        # The command refuses to run until the server has saved a model for the new label config.
        wait_until(lambda: "config has changed" not in run_labelloop(*arguments, **server.variables).stderr)
        lines = (tmp_path / directory_name / "labels.jsonl").read_text().splitlines()
        records = {(record["task"], record["tag"]): record for record in map(json.loads, lines)}
        for task, (label, flags) in zip(annotated_tasks, answers, strict=True):
            label_record, flags_record = records[task["id"], "label"], records[task["id"], "flags"]
            assert (label_record["label"], label_record["source"]) == (class_by_value.get(label, label), "person")
            expected_flags = sorted(class_by_value.get(flag, flag) for flag in flags)
            assert (sorted(flags_record["label"]), flags_record["source"]) == (expected_flags, "person")

    original_annotations = get_annotations()
    project.update_settings(label_config=TWO_TAG_CONFIG_TEMPLATE.format("payments", "critical"))
    server.wait_for_status(project, lambda status: "payments" in [row["name"] for row in status.get("classes", [])])
    assert_export_contains_answers("orphaned", class_by_value={})
    status = server.wait_for_status(project, lambda status: status.get("orphaned_values"))
    assert sorted(status["orphaned_values"], key=lambda row: row["tag"]) == [
        {"tag": "flags", "value": "urgent", "annotations": 8},
        {"tag": "label", "value": "billing", "annotations": 5},
    ]
    # Other projects of the shared server have a class named "billing", but none has "urgent".
    assert "urgent" in server.run_command("status")

    map_arguments = ("map-class", "--project", project.id)
    rejected = run_labelloop(*map_arguments, "--value", "billing", "--class", "unknown-class", **server.variables)
    assert rejected.returncode == 1
    assert "unknown-class" in rejected.stderr
    assert "Traceback" not in rejected.stderr
    class_by_value = {"billing": "payments", "urgent": "critical"}
    for value, class_name in class_by_value.items():
        server.run_command(*map_arguments, "--value", value, "--class", class_name)
    expected_counts = Counter(payments=5, delivery=7, critical=8, polite=9)
    server.wait_for_status(project, lambda status: get_class_counts(status) == expected_counts, orphaned_values=[])
    assert_export_contains_answers("mapped", class_by_value)
    assert get_annotations() == original_annotations


def test_json_404_from_a_proxy_keeps_holdout_samples_and_versions(server, owner, proxy, measure_recovery):
    project = create_attached_project(server, owner, label_count=12)
    server.run_command("checks", "--project", project.id, "--count", 3)
    status = server.wait_for_status(project, lambda status: status["versions"] and status["checks"]["waiting"] == 3)
    original_save_times = [version["saved_at"] for version in status["versions"]]
    original_holdout_ids = wait_until(lambda: internals.get_holdout_task_ids(server.data_directory, project.id))
    rejected_paths = []

    def reject_project_requests(request, forward):
        if not request.url.path.startswith(project.api_path):
            return forward(request)
        rejected_paths.append(request.url.path)
        return httpx.Response(404, json={"detail": "Not found."})

    proxy.fault = reject_project_requests
    status = server.wait_for_status(
        project, lambda status: status["state"] != "active" or rejected_paths.count(project.api_path) >= 3
    )
    assert status["state"] == "active"
    server.wait_for_status(project, lambda status: "has no project" in (status["error"] or ""), state="active")

    proxy.fault = None
    with measure_recovery():
        server.wait_for_consistency(project)
    assert internals.get_holdout_task_ids(server.data_directory, project.id) == original_holdout_ids
    versions = json.loads(server.run_command("versions", "--project", project.id, "--json"))["versions"]
    assert [version["saved_at"] for version in versions] == original_save_times


def test_accept_skips_tasks_with_a_draft_of_any_user(server, owner, annotators):
    class_names = ["account access", "billing"]
    texts = [text for text, label in LABEL_BY_TEXT.items() if label in class_names]
    project = create_attached_project(server, owner, 20, texts, build_label_config(class_names))
    holdout_count, task_by_id = 40, {task["id"]: task for task in project.get_tasks()}
    server.run_command("checks", "--project", project.id, "--count", holdout_count)
    annotated_holdout_ids = set()
    while len(annotated_holdout_ids) < holdout_count:
        pending_ids = wait_until(
            lambda: internals.get_holdout_task_ids(server.data_directory, project.id) - annotated_holdout_ids
        )
        owner.annotate_tasks(task_by_id[task_id] for task_id in pending_ids)
        annotated_holdout_ids.update(pending_ids)
    server.wait_for_consistency(project)
    server.run_command("pause", "--project", project.id)

    unannotated_ids = [task["id"] for task in project.get_tasks() if not task["annotations"]]
    draft_ids_by_user = {"owner": unannotated_ids[0::3], "annotator": unannotated_ids[1::3]}
    for user, task_ids in zip((owner, annotators[0]), draft_ids_by_user.values(), strict=True):
        for task_id in task_ids:
            user.call_api("POST", f"/api/tasks/{task_id}/drafts", {"result": build_result("billing")})
    report = json.loads(server.run_command("accept", "--project", project.id, "--max-error", 0.45, "--write", "--json"))

    written_ids = {task["id"] for task in project.get_tasks() if task["annotations"]}.intersection(unannotated_ids)
    overwritten_ids_by_user = {name: written_ids.intersection(ids) for name, ids in draft_ids_by_user.items()}
    assert overwritten_ids_by_user == {"owner": set(), "annotator": set()}
    assert report["written"] == len(written_ids) > 0


def test_failed_dashboard_export_keeps_the_previous_archive(server, owner, proxy):
    project = create_attached_project(server, owner, label_count=12)
    page_url, drop_event = f"{server.url}/projects/{project.id}", threading.Event()

    def start_export():
        form_token = re.search(r'name="token" value="([^"]+)"', httpx.get(page_url, timeout=60).text)[1]
        assert httpx.post(f"{page_url}/export", data={"token": form_token}, timeout=60).is_redirect

    def is_export_running():
        return "Exporting" in httpx.get(page_url, timeout=60).text

    def drop_connection_on_event(request, forward):
        drop_event.wait()

    start_export()
    wait_until(lambda: not is_export_running())
    original_archive = httpx.get(f"{page_url}/export.zip", timeout=60).raise_for_status().content
    assert "labels.csv" in zipfile.ZipFile(io.BytesIO(original_archive)).namelist()

    # Requests fail only after the export is seen to run, so that the second wait cannot end before it starts.
    proxy.fault = drop_connection_on_event
    try:
        start_export()
        wait_until(is_export_running)
    finally:
        drop_event.set()
    wait_until(lambda: not is_export_running())
    response = httpx.get(f"{page_url}/export.zip", timeout=60)
    assert response.status_code == 200
    assert response.content == original_archive
    assert f"{project.id}/export.zip" in httpx.get(page_url, timeout=60).text


def test_rejected_prediction_shows_the_validation_reason_without_task_text(server, owner, proxy):
    reason, task_text = "Prediction does not match the label config", "My card number is 4111-0000"

    quoted_task = {"data": {"item": task_text}}

    def reject_prediction_writes(request, forward):
        if request.method == "GET" or not request.url.path.startswith("/api/predictions"):
            return forward(request)
        # This is the format of `BaseTaskSerializerBulk.format_error` in Label Studio.
        message = f"Error at item 0: {reason} :: {quoted_task}"
        body = {"status_code": 400, "detail": "Validation error", "validation_errors": {"non_field_errors": [message]}}
        return httpx.Response(400, json=body)

    proxy.fault = reject_prediction_writes
    project = Project(owner, [task_text, *TEXTS[:5]])
    internals.attach_project(server.data_directory, project.id)
    status = server.wait_for_status(project, lambda status: "400" in (status.get("error") or ""))
    assert reason in status["error"]
    assert "card number" not in json.dumps(status) + server.read_log()
