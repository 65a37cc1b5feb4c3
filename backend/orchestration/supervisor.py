"""The supervision of the project threads and of the state database."""

from collections.abc import Callable
from dataclasses import dataclass

import structlog

from backend.domain.errors import UserError
from backend.domain.project import Project
from backend.domain.status import ProjectState
from backend.orchestration.project_thread import ProjectThread
from backend.orchestration.server_context import ServerContext
from backend.storage.recovery import rebuild_database, write_backup

# With polls at most 5 seconds apart, a Label Studio that hangs is reported within 30 seconds.
SLOW_REQUEST_SECONDS = 20
# Design choices: far above the time of a round. The second doubles with each consecutive restart, so that a step that
# really is that long, such as loading millions of tasks, completes eventually.
STALL_REPORT_SECONDS = 30
STALL_RESTART_SECONDS = 120
BACKUP_INTERVAL_SECONDS = 5

DEAD_THREAD_ERROR = "The project's thread ended unexpectedly, and is being restarted. The log has the traceback."
STALLED_THREAD_ERROR = "The project's thread has stopped making progress. labelloop restarts it if that continues."

log = structlog.get_logger()


@dataclass
class _SupervisedThread:
    thread: ProjectThread
    restart_count: int = 0
    """The number of restarts since an iteration last completed."""
    restart_cause: str | None = None
    error: str | None = None


class Supervisor:
    """Keeps one working thread for each attached project. The server calls `supervise` every second."""

    def __init__(
        self, context: ServerContext, create_thread: Callable[[int, ServerContext], ProjectThread] = ProjectThread
    ) -> None:
        self._context = context
        self._create_thread = create_thread
        self._threads: dict[int, _SupervisedThread] = {}
        self._next_backup_at = float("-inf")
        self._error: str | None = None

    @property
    def is_healthy(self) -> bool:
        """Whether the database is usable and every project's thread works."""
        threads = list(self._threads.values())
        return not self._error and not any(each.error or each.thread.loop.has_internal_error for each in threads)

    def get_thread(self, project_id: int) -> ProjectThread | None:
        supervised = self._threads.get(project_id)
        return supervised.thread if supervised else None

    def supervise(self) -> None:
        """Rebuild a corrupt database, start or restart threads, and store their errors. It raises no `Exception`."""
        try:
            self._supervise()
        except Exception as error:
            message = str(error) if isinstance(error, UserError) else type(error).__name__
            if message != self._error:
                log.error("supervision failed", cause=message, exc_info=not isinstance(error, UserError))
            self._error = message
        else:
            self._error = None

    def stop(self) -> None:
        """Cancel every project's thread."""
        for supervised in self._threads.values():
            supervised.thread.cancel()
        self._threads = {}

    def _supervise(self) -> None:
        directory = self._context.directory
        if directory.engine.corruption_marker.exists():
            self.stop()
            rebuild_database(directory)
            log.warning("state database was corrupt, and has been rebuilt")
        projects = directory.database.list_projects()
        for project in projects:
            if project.id in self._threads:
                self._check_thread(project.id, self._threads[project.id])
            elif project.state != ProjectState.DETACHED:
                self._threads[project.id] = _SupervisedThread(self._start_thread(project.id))
        for project in projects:
            self._save_thread_error(project)
        directory.record_heartbeat()
        if (now := self._context.clock.monotonic()) >= self._next_backup_at:
            self._next_backup_at = now + BACKUP_INTERVAL_SECONDS
            write_backup(directory)

    def _start_thread(self, project_id: int) -> ProjectThread:
        thread = self._create_thread(project_id, self._context)
        thread.start()
        return thread

    def _check_thread(self, project_id: int, supervised: _SupervisedThread) -> None:
        thread = supervised.thread
        blocked_seconds = thread.get_blocked_seconds()
        if thread.has_completed_iteration:
            supervised.restart_count, supervised.restart_cause = 0, None
        if not thread.is_alive:
            self._restart(project_id, supervised, DEAD_THREAD_ERROR)
        elif blocked_seconds > STALL_RESTART_SECONDS * 2**supervised.restart_count:
            self._restart(project_id, supervised, STALLED_THREAD_ERROR)
        elif thread.is_in_request and blocked_seconds > SLOW_REQUEST_SECONDS:
            supervised.error = self._context.client.transport.format_timeout_error(SLOW_REQUEST_SECONDS)
        else:
            supervised.error = (
                STALLED_THREAD_ERROR if blocked_seconds > STALL_REPORT_SECONDS else supervised.restart_cause
            )

    def _restart(self, project_id: int, supervised: _SupervisedThread, cause: str) -> None:
        log.error("project thread restarted", project=project_id, cause=cause)
        supervised.thread.cancel()
        supervised.restart_cause = supervised.error = cause
        supervised.restart_count += cause == STALLED_THREAD_ERROR
        supervised.thread = self._start_thread(project_id)

    def _save_thread_error(self, project: Project) -> None:
        error = self._threads[project.id].error if project.id in self._threads else None
        if error != project.thread_error:
            self._context.database.update_project(project.id, thread_error=error)
