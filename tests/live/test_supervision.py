"""The server keeps working under load, and reports a Label Studio that hangs and a command that cannot succeed."""

import json
import resource
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest

from tests.live import internals
from tests.live.label_studio_api import Project, User
from tests.live.processes import run_labelloop
from tests.live.sample_data import LABEL_BY_TEXT
from tests.live.utils import WAIT_TIMEOUT_SECONDS, wait_until

TEXTS = list(LABEL_BY_TEXT)[:10]
LARGE_REQUEST_BYTES = 50 * 2**20
MEMORY_HEADROOM_BYTES = 10**9
HANG_MESSAGE = "has not answered"


@pytest.fixture
def server(proxied_server, proxy):
    yield proxied_server
    proxy.fault = None
    internals.pause_active_projects(proxied_server.data_directory)


@pytest.fixture(scope="module")
def published_project(proxied_server, owner):
    project = Project(owner, TEXTS)
    internals.attach_project(proxied_server.data_directory, project.id)
    proxied_server.wait_for_queue(project)
    return project


@pytest.fixture
def project(server, published_project):
    """An active project without labels, which the tests share."""
    server.run_command("resume", "--project", published_project.id)
    server.wait_for_queue(published_project, state="active", error=None)
    return published_project


def test_ten_annotators_get_a_task_when_all_tasks_share_three_texts(server, owner, annotators):
    users = [owner, *annotators]
    users += [User.create_account(owner.url, f"duplicates{index}@example.com") for index in range(10 - len(users))]
    project = Project(owner, TEXTS[:3] * 70)
    internals.attach_project(server.data_directory, project.id)
    server.wait_for_queue(project)
    responses = [user.http_client.get(f"{project.api_path}next/") for user in users]
    assert [response.status_code for response in responses] == [200] * 10
    assert len({response.json()["id"] for response in responses}) == 10


@pytest.mark.parametrize("command", ["pause", "checks"])
def test_command_prints_an_error_without_a_traceback_when_writes_fail(server, project, command):
    # The limit applies to every regular file, so it would also truncate Python's bytecode cache.
    variables = server.variables | {"PYTHONDONTWRITEBYTECODE": "1"}
    completed = run_labelloop(command, "--project", project.id, command_prefix=("prlimit", "--fsize=0"), **variables)
    assert "Traceback" not in completed.stderr
    assert completed.stderr.startswith("Error: ")
    assert (completed.returncode, completed.stdout) == (1, "")
    assert server.get_status(project)["state"] == "active"


def test_train_command_fails_for_the_linear_model(server, project):
    completed = run_labelloop("train", "--project", project.id, **server.variables)
    assert completed.returncode == 1
    assert "linear" in completed.stderr
    assert "Traceback" not in completed.stderr


def test_train_route_answers_409_for_the_linear_model(server, project):
    assert httpx.post(f"{server.url}/train", json={"project": project.id}, timeout=60).status_code == 409


def test_concurrent_large_predict_requests_use_bounded_memory(server, project):
    # Short fields take several times their JSON size once parsed: one such request fits the headroom, and four do not.
    task = {"data": {"item": TEXTS[0], **{f"f{index}": f"v{index}" for index in range(60)}}}
    task_count = LARGE_REQUEST_BYTES // len(json.dumps(task))
    body = json.dumps({"project": project.id, "tasks": [task] * task_count}).encode()

    def post_large_request(_):
        headers = {"Content-Type": "application/json"}
        return httpx.post(f"{server.url}/predict", content=body, headers=headers, timeout=WAIT_TIMEOUT_SECONDS)

    # RLIMIT_DATA counts only writable memory, so the address space that malloc reserves for each thread is exempt.
    soft_limit, hard_limit = resource.prlimit(server.process.pid, resource.RLIMIT_DATA)
    memory_limit = psutil.Process(server.process.pid).memory_info().data + MEMORY_HEADROOM_BYTES
    resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (memory_limit, hard_limit))
    try:
        with ThreadPoolExecutor(4) as executor:
            responses = list(executor.map(post_large_request, range(4)))
        small_response = httpx.post(f"{server.url}/predict", json={"project": project.id, "tasks": [task]}, timeout=100)
    finally:
        resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (soft_limit, hard_limit))

    assert "MemoryError" not in server.read_log()
    for response in responses:
        assert response.status_code in (200, 413, 503)
        assert ("results" if response.is_success else "error") in response.json()
    assert small_response.status_code == 200
    assert len(small_response.json()["results"]) == 1


def test_label_studio_that_hangs_is_reported_everywhere_until_it_recovers(server, proxy, project, measure_recovery):
    release_event = threading.Event()

    def hold_request(request, forward):
        release_event.wait()
        return forward(request)

    def get_response(path):
        return httpx.get(f"{server.url}{path}", timeout=WAIT_TIMEOUT_SECONDS)

    def get_error_signals():
        """Return, for each of the server's reports, whether it shows the fault."""
        return {
            "status": HANG_MESSAGE in (server.get_status(project)["error"] or ""),
            "dashboard": HANG_MESSAGE in get_response(f"/projects/{project.id}").text,
            "ready": get_response("/ready").status_code == 503,
            "metrics": f'labelloop_project_error{{project="{project.id}"}} 1' in get_response("/metrics").text,
        }

    proxy.fault = hold_request
    with ThreadPoolExecutor(1) as executor:
        try:
            doctor_future = executor.submit(run_labelloop, "doctor", "--json", **server.variables)
            with measure_recovery():
                wait_until(lambda: all(get_error_signals().values()), get_error_signals)
            assert server.get_status(project)["state"] == "active"
            doctor_result = doctor_future.result()
        finally:
            release_event.set()
    assert doctor_result.returncode == 1
    failed_checks = [check for check in json.loads(doctor_result.stdout)["checks"] if not check["ok"]]
    assert "Label Studio" in json.dumps(failed_checks)

    with measure_recovery():
        wait_until(lambda: not any(get_error_signals().values()), get_error_signals)
    server.run_command("doctor")
