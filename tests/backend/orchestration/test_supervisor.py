"""The supervision of real project threads, which a test blocks or ends through their requests to Label Studio."""

import queue
import re
import threading

import pytest

from backend.orchestration.project_loop import ProjectLoop
from backend.orchestration.project_manager import ProjectManager
from backend.orchestration.supervisor import (
    DEAD_THREAD_ERROR,
    SLOW_REQUEST_SECONDS,
    STALL_REPORT_SECONDS,
    STALL_RESTART_SECONDS,
    STALLED_THREAD_ERROR,
)
from backend.web.app import create_app
from tests.backend.fakes.label_studio import PROJECT_ID

# It only keeps a failing test from blocking forever.
TIMEOUT_SECONDS = 20


class Breakpoint:
    """One project thread that is blocked until the test resumes it."""

    def __init__(self):
        self.thread = threading.current_thread()
        self._outcomes = queue.SimpleQueue()

    def block(self):
        if exception := self._outcomes.get(timeout=TIMEOUT_SECONDS):
            raise exception

    def resume(self, exception=None):
        self._outcomes.put(exception)

    def join_thread(self):
        self.thread.join(TIMEOUT_SECONDS)
        assert not self.thread.is_alive()


class SupervisedServer:
    """A server whose project threads block before each iteration and, on demand, in each request."""

    def __init__(self, server):
        self.manager = ProjectManager(server.create_context())
        self.blocks_requests = False
        self._server = server
        self._http = create_app(self.manager, password=None).test_client()
        self._new_breakpoints = queue.SimpleQueue()
        self._breakpoints = []
        server.label_studio.intercept = self._intercept_request

    def block_thread(self):
        self._breakpoints.append(breakpoint_ := Breakpoint())
        self._new_breakpoints.put(breakpoint_)
        breakpoint_.block()

    def wait_for_breakpoint(self):
        return self._new_breakpoints.get(timeout=TIMEOUT_SECONDS)

    def supervise_after(self, seconds):
        """Supervise after `seconds`, and return the status's error, having checked that monitoring agrees with it."""
        self._server.clock.advance(seconds)
        self.manager.supervisor.supervise()
        error = self._server.status.error
        assert self._http.get("/ready").json["checks"]["projects"] is (error is None)
        (gauge,) = re.findall(r'^labelloop_project_error\{project="1"} (.+)', self._http.get("/metrics").text, re.M)
        assert float(gauge) == (error is not None)
        return error

    def close(self):
        self.manager.supervisor.stop()
        for breakpoint_ in self._breakpoints:
            breakpoint_.resume()
        for breakpoint_ in self._breakpoints:
            breakpoint_.join_thread()

    def _intercept_request(self, request):
        if self.blocks_requests and threading.current_thread() is not threading.main_thread():
            self.block_thread()


@pytest.fixture
def supervised(server, monkeypatch):
    supervised, run_iteration = SupervisedServer(server), ProjectLoop.run_iteration

    def run_iteration_without_wait(loop):
        supervised.block_thread()
        run_iteration(loop)
        return 0

    monkeypatch.setattr(ProjectLoop, "run_iteration", run_iteration_without_wait)
    yield supervised
    supervised.close()


def test_dead_thread_is_restarted_and_reported_until_it_works(supervised):
    assert supervised.supervise_after(0) is None
    (first := supervised.wait_for_breakpoint()).resume(SystemExit())
    first.join_thread()

    assert supervised.supervise_after(1) == DEAD_THREAD_ERROR
    replacement = supervised.wait_for_breakpoint()
    assert supervised.supervise_after(1) == DEAD_THREAD_ERROR

    replacement.resume()
    supervised.wait_for_breakpoint()
    assert supervised.supervise_after(1) is None


def test_stalled_thread_is_reported_and_restarted_with_doubled_timeout(supervised, label_studio):
    supervisor = supervised.manager.supervisor
    supervised.supervise_after(0)
    stalled, first_thread = supervised.wait_for_breakpoint(), supervisor.get_thread(PROJECT_ID)
    assert supervised.supervise_after(STALL_REPORT_SECONDS) is None
    assert supervised.supervise_after(1) == STALLED_THREAD_ERROR
    assert supervisor.get_thread(PROJECT_ID) is first_thread

    assert supervised.supervise_after(STALL_RESTART_SECONDS) == STALLED_THREAD_ERROR
    replacement, second_thread = supervised.wait_for_breakpoint(), supervisor.get_thread(PROJECT_ID)
    assert replacement.thread is not stalled.thread
    assert supervised.supervise_after(STALL_RESTART_SECONDS + 1) == STALLED_THREAD_ERROR
    assert supervisor.get_thread(PROJECT_ID) is second_thread

    label_studio.requests.clear()
    stalled.resume()
    stalled.join_thread()
    assert label_studio.requests == []

    replacement.resume()
    supervised.wait_for_breakpoint()
    assert supervised.supervise_after(1) is None


def test_slow_request_is_reported_until_it_is_answered(supervised):
    supervised.blocks_requests = True
    supervised.supervise_after(0)
    supervised.wait_for_breakpoint().resume()
    request = supervised.wait_for_breakpoint()
    assert supervised.supervise_after(SLOW_REQUEST_SECONDS) is None
    assert "has not answered a request within 20 s" in supervised.supervise_after(1)

    supervised.blocks_requests = False
    request.resume()
    supervised.wait_for_breakpoint()
    assert supervised.supervise_after(1) is None


def test_thread_cancelled_during_request_makes_no_further_request(supervised, label_studio):
    supervised.blocks_requests = True
    supervised.supervise_after(0)
    supervised.wait_for_breakpoint().resume()
    request = supervised.wait_for_breakpoint()
    label_studio.requests.clear()

    supervised.blocks_requests = False
    supervised.manager.supervisor.stop()
    request.resume()
    request.join_thread()
    assert label_studio.requests == []


def test_detached_project_gets_no_thread(supervised, server):
    server.database.update_project(PROJECT_ID, state="detached")
    supervised.manager.supervisor.supervise()
    assert supervised.manager.supervisor.get_thread(PROJECT_ID) is None
    assert supervised.manager.supervisor.is_healthy
