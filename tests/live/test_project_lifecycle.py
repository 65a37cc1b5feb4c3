"""`pause`, `resume` and `detach`, and the preservation of settings and predictions that labelloop does not own."""

import json

from tests.live import internals
from tests.live.label_studio_api import QUEUE_MODEL_VERSION, Project, build_result
from tests.live.processes import Server, run_labelloop
from tests.live.sample_data import LABEL_BY_TEXT, SMALL_ENCODER
from tests.live.utils import wait_until

TEXTS = list(LABEL_BY_TEXT)[:20]


def create_project_with_external_predictions(owner):
    project = Project(owner, TEXTS)
    for task in project.get_tasks()[:5]:
        body = {"task": task["id"], "result": build_result("billing"), "score": 0.3, "model_version": "external"}
        owner.call_api("POST", "/api/predictions/", body)
    project.update_settings(sampling="Uniform sampling", model_version="external")
    return project


def get_settings_and_predictions(project):
    """Return the state that `detach` must restore."""
    settings = project.get_settings()
    predictions = [
        (prediction["id"], prediction["score"], prediction["result"], prediction["updated_at"])
        for task in project.get_tasks()
        for prediction in task["predictions"]
    ]
    return settings["sampling"], settings["model_version"], predictions


def delete_queue_and_wait_for_republishing(project, expected_length):
    project.owner.call_api("DELETE", f"{project.api_path}model-versions/", {"model_version": QUEUE_MODEL_VERSION})
    wait_until(
        lambda: (
            project.get_settings()["model_version"] == QUEUE_MODEL_VERSION
            and len(project.get_queue()) == expected_length
        )
    )


def test_detach_with_a_running_server_persists_across_setup_requests(server, owner):
    project = create_project_with_external_predictions(owner)
    original_state = get_settings_and_predictions(project)
    project.connect_ml_backend(server)
    server.wait_for_queue(project)
    assert project.get_settings()["model_version"] == QUEUE_MODEL_VERSION

    server.run_command("detach", "--project", project.id)
    assert get_settings_and_predictions(project) == original_state
    assert not internals.get_project_directory(server.data_directory, project.id).exists()
    # Label Studio sends /setup to each ML backend that it lists.
    (ml_backend,) = owner.call_api("GET", "/api/ml/", params={"project": project.id})
    assert ml_backend["readable_state"] == "Connected"
    assert server.get_status(project)["state"] == "detached"

    server.run_command("resume", "--project", project.id)
    server.wait_for_queue(project)


def test_detach_with_a_stopped_server_keeps_every_annotation(tmp_path, owner):
    project = create_project_with_external_predictions(owner)
    original_state = get_settings_and_predictions(project)
    with Server(tmp_path, owner.url, owner.token, "--project", project.id, "--encoder", SMALL_ENCODER) as server:
        server.wait_for_queue(project)
        annotation = owner.submit_annotation(owner.get_next_task(project), "returns")
        server.wait_for_status(project, model_labels=1)
        second_server = run_labelloop("serve", "--port", 0, **server.variables)
        assert second_server.returncode == 1
        assert "Another labelloop is using" in second_server.stderr
    assert not json.loads(server.run_command("status", "--json"))["server_running"]

    # A different creation time means that the id now belongs to another project.
    creation_time = internals.get_project_creation_time(server.data_directory, project.id)
    internals.set_project_creation_time(server.data_directory, project.id, creation_time + 1)
    assert "nothing was restored" in run_labelloop("detach", "--project", project.id, **server.variables).stderr
    internals.set_project_creation_time(server.data_directory, project.id, creation_time)

    internals.write_orphaned_job_payload(server.data_directory, project.id, TEXTS)
    server.run_command("detach", "--project", project.id)
    assert not list(internals.get_artifact_directory(server.data_directory).iterdir())
    assert get_settings_and_predictions(project) == original_state
    assert owner.call_api("GET", f"/api/annotations/{annotation['id']}/")["result"] == annotation["result"]


def test_pause_stops_the_sync_until_resume(server, owner):
    paused_project, active_project = Project(owner, TEXTS), Project(owner, TEXTS)
    for project in (paused_project, active_project):
        project.connect_ml_backend(server)
        server.wait_for_queue(project)
    server.run_command("pause", "--project", paused_project.id)
    for project in (paused_project, active_project):
        owner.submit_annotation(owner.get_next_task(project), "returns")
    server.wait_for_status(active_project, model_labels=1)
    assert server.wait_for_status(paused_project, state="paused")["labels"] == 0
    server.run_command("resume", "--project", paused_project.id)
    server.wait_for_status(paused_project, state="active", model_labels=1)


def test_deleted_queue_is_republished_and_a_sampling_change_pauses_the_project(server, owner):
    project = Project(owner, TEXTS)
    project.connect_ml_backend(server)
    server.wait_for_queue(project)
    delete_queue_and_wait_for_republishing(project, expected_length=len(TEXTS))

    project.update_settings(sampling="Uniform sampling")
    assert "changed the project's sampling" in server.wait_for_status(project, state="paused")["reason"]
    assert project.get_settings()["sampling"] == "Uniform sampling"


def test_holdout_sampling_continues_after_the_queue_is_deleted(server, owner):
    project = Project(owner, TEXTS)
    project.connect_ml_backend(server, extra_params={"check_share": 0.2})
    server.wait_for_queue(project)
    owner.annotate_next_tasks(project, 3)
    server.wait_for_status(project, model_labels=3)
    delete_queue_and_wait_for_republishing(project, expected_length=len(TEXTS) - 3)
    owner.annotate_next_tasks(project)
    assert server.wait_for_status(project, model_labels=4)["checks"]["waiting"] == 1


def test_deleted_project_reports_an_error_and_keeps_its_files_until_detach(server, owner):
    project = Project(owner, TEXTS)
    project_directory = internals.get_project_directory(server.data_directory, project.id)
    project.connect_ml_backend(server)
    server.wait_for_queue(project)
    owner.call_api("DELETE", project.api_path)
    server.wait_for_status(project, lambda status: "has no project" in (status["error"] or ""), state="active")
    assert project_directory.exists()

    completed = run_labelloop("detach", "--project", project.id, **server.variables)
    assert completed.returncode == 1
    assert "nothing was restored" in completed.stderr
    assert "deleted" in server.wait_for_status(project, state="detached")["reason"]
    assert not project_directory.exists()
