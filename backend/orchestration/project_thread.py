"""The thread that runs a project's loop, and the detection of a thread that is dead or blocked."""

import contextlib
import threading
from collections.abc import Iterator
from dataclasses import replace

import structlog

from backend.label_studio.client import LabelStudioClient
from backend.orchestration.project_loop import ProjectLoop
from backend.orchestration.server_context import ServerContext

log = structlog.get_logger()


class _ThreadCancelled(BaseException):
    """Unwinds a cancelled thread. It is no `Exception`, so that the loop's error handling does not catch it."""


class ProjectThread:
    """Runs a `ProjectLoop`, and records when it last made progress: an iteration, or a request to Label Studio."""

    def __init__(self, project_id: int, context: ServerContext) -> None:
        self._project_id = project_id
        self._clock = context.clock
        client = LabelStudioClient(context.client.transport.with_observer(self._observe_request))
        self.loop = ProjectLoop(project_id, replace(context, client=client))
        self.has_completed_iteration = False
        self.is_in_request = False
        self._last_progress_at = self._clock.monotonic()
        self._wake_event = threading.Event()
        self._is_cancelled = False
        self._thread = threading.Thread(target=self._run, name=f"project-{project_id}", daemon=True)

    @property
    def is_alive(self) -> bool:
        return self._thread.is_alive()

    def get_blocked_seconds(self) -> float:
        """Return the time since the thread last made progress."""
        return self._clock.monotonic() - self._last_progress_at

    def start(self) -> None:
        self._thread.start()

    def wake(self) -> None:
        """End the wait between two iterations."""
        self._wake_event.set()

    def cancel(self) -> None:
        """Make the thread end at its next request or iteration. Python cannot interrupt a blocked thread."""
        self._is_cancelled = True
        self.wake()

    def _run(self) -> None:
        structlog.contextvars.bind_contextvars(project=self._project_id)
        try:
            while not self._is_cancelled:
                self._wake_event.clear()
                wait_seconds = self.loop.run_iteration()
                self.has_completed_iteration, self._last_progress_at = True, self._clock.monotonic()
                self._wake_event.wait(wait_seconds)
        except _ThreadCancelled:
            pass
        except BaseException:
            log.exception("project thread died")
        finally:
            with contextlib.suppress(Exception):
                self.loop.close_session()

    @contextlib.contextmanager
    def _observe_request(self) -> Iterator[None]:
        """Record a request as progress, and keep a cancelled thread from writing beside its replacement."""
        if self._is_cancelled:
            raise _ThreadCancelled
        self._last_progress_at, self.is_in_request = self._clock.monotonic(), True
        try:
            yield
        finally:
            self._last_progress_at, self.is_in_request = self._clock.monotonic(), False
        if self._is_cancelled:
            raise _ThreadCancelled
