"""`LocalRunner` and `RqRunner`, with real worker processes and a real Redis."""

import contextlib
import json
import os
import signal
import subprocess
import sys

import psutil
import pytest
import redis

from backend.domain.errors import UserError
from backend.jobs import local_runner, rq_runner
from backend.jobs.local_runner import LocalRunner
from backend.jobs.rq_runner import RqRunner
from tests.backend.process_utils import REPOSITORY_ROOT, is_process_running
from tests.live.utils import wait_until

pytestmark = pytest.mark.integration

TEST_JOB_FUNCTION = "tests.backend.jobs.job_functions.run_job"
LOCAL_SERVER_SCRIPT = f"""
import sys
from backend.jobs import local_runner

local_runner.JOB_FUNCTION = {TEST_JOB_FUNCTION!r}
runner = local_runner.LocalRunner(1)
runner.submit("embed", sys.argv[1])
sys.stdin.read()
runner.close()
"""
SUPERVISOR_SCRIPT = f"""
import sys
from backend.jobs import rq_worker

rq_worker.JOB_FUNCTION = {TEST_JOB_FUNCTION!r}
rq_worker.supervise_workers(sys.argv[1], ["embed"], 1)
"""


def read_worker_state(job_path):
    wait_until(job_path.exists)
    return json.loads(job_path.read_text())


@contextlib.contextmanager
def run_script(script, argument):
    command = [sys.executable, "-c", script, str(argument)]
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=REPOSITORY_ROOT, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture
def runner(monkeypatch):
    monkeypatch.setattr(local_runner, "JOB_FUNCTION", TEST_JOB_FUNCTION)
    monkeypatch.setenv("LABEL_STUDIO_API_KEY", "secret")
    with contextlib.closing(LocalRunner(thread_count=3)) as runner:
        yield runner


@pytest.fixture
def redis_url(tmp_path_factory, monkeypatch):
    monkeypatch.setattr(rq_runner, "JOB_FUNCTION", TEST_JOB_FUNCTION)
    directory = tmp_path_factory.mktemp("redis")
    command = ["redis-server", "--port", "0", "--unixsocket", "socket", "--save", ""]
    with subprocess.Popen(command, cwd=directory, stdout=subprocess.DEVNULL) as process:
        try:
            wait_until((directory / "socket").exists)
            yield f"unix://{directory}/socket"
        finally:
            process.kill()


def test_local_runner_reuses_configured_worker_after_failed_job(runner, tmp_path):
    job_paths = [tmp_path / "first.fail", tmp_path / "second"]
    handles = [runner.submit("embed", str(job_path)) for job_path in job_paths]
    wait_until(lambda: all(handle.is_done() for handle in handles))
    first_state, second_state = map(read_worker_state, job_paths)
    assert first_state == second_state
    assert (first_state["thread_count"], first_state["token"]) == ("3", None)


def test_local_runner_restarts_killed_worker_and_skips_cancelled_job(runner, tmp_path):
    blocked_handle = runner.submit("train", str(tmp_path / "first.block"))
    runner.submit("train", str(tmp_path / "cancelled")).cancel()
    worker_pid = read_worker_state(tmp_path / "first.block")["pid"]
    assert not blocked_handle.is_done()
    os.kill(worker_pid, signal.SIGKILL)
    wait_until(blocked_handle.is_done)
    runner.submit("train", str(tmp_path / "last"))
    assert read_worker_state(tmp_path / "last")["pid"] != worker_pid
    assert not (tmp_path / "cancelled").exists()


@pytest.mark.parametrize("killed_process", [None, "worker", "server"])
def test_local_runner_leaks_no_semaphore_or_process(killed_process, tmp_path):
    job_path = tmp_path / "job.block"
    with run_script(LOCAL_SERVER_SCRIPT, job_path) as server:
        worker_pid = read_worker_state(job_path)["pid"]
        if killed_process:
            os.kill(worker_pid if killed_process == "worker" else server.pid, signal.SIGKILL)
        # The resource tracker inherits standard error, so this also waits for its report of leaked semaphores.
        _, log = server.communicate(timeout=60)
    assert log == ""
    wait_until(lambda: not is_process_running(worker_pid))


def test_supervise_workers_restarts_killed_worker_and_leaks_no_semaphore(redis_url, tmp_path):
    with contextlib.closing(RqRunner(redis_url)) as runner, run_script(SUPERVISOR_SCRIPT, redis_url) as supervisor:
        runner.submit("embed", str(tmp_path / "first.block"))
        worker_pid = read_worker_state(tmp_path / "first.block")["pid"]
        wait_until(lambda: runner.get_worker_status().counts == {"embed": 1, "train": 0})
        assert "No worker is taking train jobs" in runner.get_worker_status().error
        os.kill(worker_pid, signal.SIGKILL)
        wait_until(runner.submit("embed", str(tmp_path / "second")).is_done)
        assert psutil.Process(read_worker_state(tmp_path / "second")["pid"]).ppid() == supervisor.pid
        supervisor.kill()
        _, log = supervisor.communicate(timeout=60)
    assert "leaked" not in log


def test_rq_runner_ignores_workers_of_previous_protocol(redis_url):
    with redis.Redis.from_url(redis_url) as connection, contextlib.closing(RqRunner(redis_url)) as runner:
        now, _ = connection.time()
        connection.zadd("labelloop:workers:embed", {"previous-release": now})
        runner.submit("embed", "job")
        assert runner.get_worker_status().counts == {"embed": 0, "train": 0}
        assert connection.keys("rq:queue:*") == [f"rq:queue:labelloop-v{rq_runner.PROTOCOL_VERSION}-embed".encode()]


def test_rq_job_handle_is_done_after_cancel(redis_url):
    with contextlib.closing(RqRunner(redis_url)) as runner:
        handle = runner.submit("train", "job")
        assert not handle.is_done()
        handle.cancel()
        assert handle.is_done()


def test_rq_runner_reports_unreachable_redis_without_password(tmp_path):
    runner = RqRunner(f"unix://:secret-password@{tmp_path}/missing")
    with pytest.raises(UserError, match="Cannot use Redis") as error_info:
        runner.ping()
    assert "secret-password" not in str(error_info.value)
    assert runner.get_worker_status().error == str(error_info.value)
