"""After each fault no label is lost, no submit has failed, and the server becomes consistent without intervention."""

import contextlib
import json
import random
import resource
import shutil
import threading
import time

import httpx
import psutil
import pytest

from tests.live import internals
from tests.live.label_studio_api import PASSWORD, Project
from tests.live.processes import Server, find_worker_processes, run_labelloop
from tests.live.proxy import FaultProxy, replace_json_body
from tests.live.sample_data import LABEL_BY_TEXT, LINEAR_MODEL_OPTIONS
from tests.live.utils import wait_until

TEXTS = list(LABEL_BY_TEXT)[:130]
BASIC_AUTH_FIELDS = {"auth_method": "BASIC_AUTH", "basic_auth_user": "anyone", "basic_auth_pass": PASSWORD}


@pytest.fixture(scope="module")
def proxied_server(tmp_path_factory, owner, proxy):
    """A password-protected server that reaches Label Studio through `proxy`."""
    base_directory = tmp_path_factory.mktemp("faults")
    with Server(base_directory, proxy.url, owner.token, *LINEAR_MODEL_OPTIONS, LABELLOOP_PASSWORD=PASSWORD) as server:
        yield server


@pytest.fixture
def server(proxied_server, proxy):
    yield proxied_server
    proxy.fault = None
    internals.pause_active_projects(proxied_server.data_directory)


def create_attached_project(server, owner, texts=TEXTS):
    project = Project(owner, texts)
    internals.attach_project(server.data_directory, project.id)
    server.wait_for_queue(project)
    return project


def sum_metric_samples(server, prefix):
    lines = httpx.get(f"{server.url}/metrics", auth=("anyone", PASSWORD)).text.splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith(prefix))


def list_open_files(server, directory):
    open_files = psutil.Process(server.process.pid).open_files()
    return [file for file in open_files if file.path.startswith(f"{directory}/")]


def drop_connection(request, forward):
    return None


def test_server_recovers_from_label_studio_outage_errors_latency_and_lost_responses(
    server, owner, proxy, measure_recovery
):
    project = create_attached_project(server, owner)
    delayed_requests, unacknowledged_writes = [], []

    def delay_request(request, forward):
        time.sleep(1)
        delayed_requests.append(request)
        return forward(request)

    def lose_two_write_responses(request, forward):
        response = forward(request)
        if request.method == "GET" or len(unacknowledged_writes) == 2:
            return response
        unacknowledged_writes.append(request)
        return httpx.Response(500)

    for fault, expected_error in (
        (drop_connection, "Cannot reach Label Studio"),
        (lambda *_: httpx.Response(500), "answered 500"),
    ):
        proxy.fault = fault
        owner.annotate_next_tasks(project, 2)
        server.wait_for_status(project, lambda status, expected=expected_error: expected in (status["error"] or ""))
    assert sum_metric_samples(server, f'labelloop_project_error{{project="{project.id}"}}') == 1
    wait_until(lambda: httpx.get(f"{server.url}/ready", timeout=60).json()["checks"]["label_studio"] is False)
    proxy.fault = delay_request
    owner.annotate_next_tasks(project)
    wait_until(lambda: len(delayed_requests) > 3)
    proxy.fault = lose_two_write_responses
    with measure_recovery():
        wait_until(lambda: len(unacknowledged_writes) == 2)
        server.wait_for_consistency(project)
    wait_until(lambda: httpx.get(f"{server.url}/ready", timeout=60).status_code == 200)


def test_server_recovers_from_sigkill_during_publishing_and_sigkill_of_a_worker(
    server, owner, annotators, proxy, measure_recovery
):
    project = create_attached_project(server, owner)
    locked_task = annotators[0].get_next_task(project)
    write_requests = []

    def kill_server_after_third_write(request, forward):
        response = forward(request)
        if request.method != "GET":
            write_requests.append(request)
            if len(write_requests) == 3:
                server.process.kill()
        return response

    child_processes = psutil.Process(server.process.pid).children()
    proxy.fault = kill_server_after_third_write
    while server.process.poll() is None:
        owner.annotate_next_tasks(project)
        time.sleep(1)
    wait_until(lambda: not any(child.is_running() and child.status() != "zombie" for child in child_processes))
    annotators[0].submit_annotation(locked_task, LABEL_BY_TEXT[locked_task["data"]["item"]])
    project.import_items(list(LABEL_BY_TEXT)[130:140])
    with measure_recovery():
        server.kill_and_restart()
        wait_until(lambda: find_worker_processes(server.process))[0].kill()
        server.wait_for_status(project, distinct=140)
        server.wait_for_consistency(project)
    assert not server.get_status(project)["notes"]


def test_server_recovers_from_corrupt_files_and_failing_writes(server, owner, measure_recovery):
    project = create_attached_project(server, owner, TEXTS[:40])
    owner.annotate_next_tasks(project, 3)
    server.wait_for_consistency(project)
    server.run_command("pause", "--project", project.id)
    cache_path = internals.get_embedding_cache_path(server.data_directory, project.id)
    # SQLite removes the write-ahead log when the last connection closes.
    wait_until(lambda: not cache_path.with_name(f"{cache_path.name}-wal").exists())
    internals.get_latest_model_path(server.data_directory, project.id).write_bytes(b"corrupt")
    with cache_path.open("r+b") as cache_file:
        cache_file.seek(-3000, 2)
        cache_file.write(b"\xff" * 2000)
    owner.annotate_next_tasks(project)
    with measure_recovery():
        server.run_command("resume", "--project", project.id)
        server.wait_for_consistency(project)

    project_directory = internals.get_project_directory(server.data_directory, project.id)
    soft_limit, hard_limit = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (0, hard_limit))
    try:
        owner.annotate_next_tasks(project, 3)
        wait_until(lambda: not list_open_files(server, project_directory))
        assert server.get_status(project)["labels"] == 4
    finally:
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (soft_limit, hard_limit))
    with measure_recovery():
        server.wait_for_consistency(project)


def test_webhooks_get_a_secret_and_may_be_dropped_duplicated_reordered_or_incorrect(server, owner, measure_recovery):
    project, rng, status_codes = Project(owner, TEXTS), random.Random(0), []
    unrelated_webhook = owner.call_api("POST", "/api/webhooks/", {"project": project.id, "url": f"{owner.url}/webhook"})

    def deliver_webhooks_unreliably(request, forward):
        if request.url.path != "/webhook":
            return forward(request)
        incorrect_body = json.loads(request.content) | {"annotation": {"id": 10**6, "result": []}, "task": {"id": 1}}

        def deliver_webhook():
            status_codes.append(forward(replace_json_body(request, incorrect_body)).status_code)

        for _ in range(rng.choice([0, 0, 1, 2])):
            threading.Timer(rng.random(), deliver_webhook).start()
        return httpx.Response(200)

    def has_webhook_with_headers():
        webhooks = owner.call_api("GET", "/api/webhooks/", params={"project": project.id})
        return any(webhook["headers"] for webhook in webhooks)

    with FaultProxy(server.url) as webhook_proxy:
        project.connect_ml_backend(webhook_proxy, **BASIC_AUTH_FIELDS)
        server.wait_for_queue(project)
        wait_until(has_webhook_with_headers)
        assert owner.call_api("GET", f"/api/webhooks/{unrelated_webhook['id']}/")["headers"] == {}
        owner.call_api("DELETE", f"/api/webhooks/{unrelated_webhook['id']}/")
        webhook_proxy.fault = deliver_webhooks_unreliably
        first_task, second_task, *_ = owner.annotate_next_tasks(project, 16)
        owner.call_api("DELETE", f"/api/tasks/{first_task['id']}/")
        (annotation,) = owner.call_api("GET", f"/api/tasks/{second_task['id']}/annotations/")
        owner.call_api("DELETE", f"/api/annotations/{annotation['id']}/")
        with measure_recovery():
            server.wait_for_consistency(project)
    assert set(status_codes) == {200}
    request_count = sum_metric_samples(server, 'labelloop_request_seconds_count{route="/webhook",status="200"')
    assert request_count >= len(status_codes) - 2
    assert not any(secret in server.read_log() for secret in (owner.token, PASSWORD))
    assert all(json.loads(line)["level"] for line in server.read_log().splitlines() if line.endswith("}"))


def test_lease_rejects_a_second_server_and_a_copy_of_the_first(server, owner, tmp_path):
    project = create_attached_project(server, owner, TEXTS[:20])

    def get_queue_ids():
        return [(task["id"], task["queue_prediction"]["id"]) for task in project.get_queue()]

    original_queue_ids = get_queue_ids()
    shutil.copytree(server.data_directory, tmp_path / "copy" / "data")
    (tmp_path / "other").mkdir()
    with contextlib.ExitStack() as stack:
        for name in ("copy", "other"):
            second_server = stack.enter_context(
                Server(tmp_path / name, owner.url, owner.token, "--project", project.id, *LINEAR_MODEL_OPTIONS)
            )
            assert "Another labelloop is following" in second_server.wait_for_status(project, state="paused")["reason"]
            completed = run_labelloop("detach", "--project", project.id, **second_server.variables)
            is_copy = name == "copy"
            assert ("nothing was restored" in completed.stderr) == is_copy
            assert completed.returncode == int(is_copy)
    assert get_queue_ids() == original_queue_ids
    owner.annotate_next_tasks(project)
    server.wait_for_consistency(project)


@pytest.mark.parametrize("failure_mode", ["rejected", "ignored"])
def test_data_manager_view_keeps_the_queue_order_without_uncertainty_sampling(server, owner, proxy, failure_mode):
    def reject_uncertainty_sampling(request, forward):
        return httpx.Response(400, json={}) if b"Uncertainty" in request.content else forward(request)

    if failure_mode == "rejected":
        proxy.fault = reject_uncertainty_sampling
        project = Project(owner, TEXTS)
        internals.attach_project(server.data_directory, project.id)
    else:
        project = create_attached_project(server, owner, list(LABEL_BY_TEXT))
        # The server is disconnected during these submits, so that no round queues one of the tasks.
        proxy.fault = drop_connection
        server.wait_for_status(project, lambda status: status["error"])
        unqueued_tasks = [task for task in project.get_tasks() if not task["predictions"]]
        owner.annotate_tasks(unqueued_tasks[:12])
        proxy.fault = None
    (note,) = server.wait_for_status(project, lambda status: status.get("notes"), state="active")["notes"]
    assert "uncertainty sampling" in note
    assert note in server.run_command("status")
    (view,) = owner.call_api("GET", "/api/dm/views/", params={"project": project.id})
    server.wait_for_status(project, lambda status: status["model_labels"] == status["labels"])
    view_tasks = owner.call_api("GET", "/api/tasks/", params={"view": view["id"], "page_size": 1000})["tasks"]
    assert [task["id"] for task in view_tasks] == [task["id"] for task in project.get_queue()]
