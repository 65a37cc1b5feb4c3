"""`labelloop serve`: the web server, the supervisor of the project threads and the job runner, in one process."""

import contextlib
import secrets
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import structlog
import waitress
from filelock import Timeout
from threadpoolctl import threadpool_limits

from backend.domain.clock import SYSTEM_CLOCK
from backend.domain.errors import UserError
from backend.domain.loopback import is_loopback
from backend.domain.options import Options
from backend.domain.status import ProjectState
from backend.jobs.local_runner import LocalRunner
from backend.jobs.payload import resolve_artifact_root
from backend.jobs.rq_runner import RqRunner
from backend.jobs.runner import JobRunner
from backend.label_studio.client import LabelStudioClient
from backend.label_studio.media_fetcher import MediaFetcher
from backend.orchestration.project_manager import ProjectManager
from backend.orchestration.server_context import ServerContext
from backend.storage.data_directory import DataDirectory
from backend.storage.engine import CorruptDatabaseError
from backend.storage.recovery import rebuild_database
from backend.task_sync.import_monitor import ImportMonitor
from backend.web.app import create_app
from backend.web.request_limits import MAX_REQUEST_BYTES

# Design choices.
WEB_THREAD_COUNT = 16
SUPERVISION_INTERVAL_SECONDS = 0.5
DISCOVERY_INTERVAL_SECONDS = 5
# `labelloop status` holds the lock for an instant, to find out whether a server has it.
LOCK_TIMEOUT_SECONDS = 2

log = structlog.get_logger()


@dataclass(frozen=True)
class ServerSettings:
    """The options of `serve`, other than the learning options."""

    data_path: Path
    project_ids: Sequence[int] = ()
    follows_all_projects: bool = False
    host: str = "127.0.0.1"
    port: int = 9090
    password: str | None = None
    public_url: str | None = None
    redis_url: str | None = None
    artifacts: str | None = None
    worker_thread_count: int | None = None
    image_hosts: Sequence[str] = ()
    image_cache_mb: int = 2000


def run_server(
    client: LabelStudioClient,
    settings: ServerSettings,
    options: Options,
    on_listening: Callable[[str], None] = lambda _: None,
) -> None:
    """Serve until the process is interrupted. `on_listening` is called with the URL once the port is open."""
    if not settings.password and not is_loopback(settings.host):
        raise UserError(
            f"Other machines can reach {settings.host}. Set LABELLOOP_PASSWORD, and give it to Label Studio "
            "as the backend's basic authentication."
        )
    # A round's matrices are small, and the other cores are for Label Studio and the workers.
    threadpool_limits(1)
    directory = DataDirectory(settings.data_path)
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(directory.get_server_lock().acquire(LOCK_TIMEOUT_SECONDS, blocking=True))
        except Timeout:
            message = f"Another labelloop is using {directory.path}. Stop it, or choose another --data-dir."
            raise UserError(message) from None
        directory.clear_heartbeat()
        runner: JobRunner = (
            RqRunner(settings.redis_url) if settings.redis_url else LocalRunner(settings.worker_thread_count)
        )
        stack.callback(runner.close)
        manager = ProjectManager(_create_context(client, directory, runner, settings, options))
        try:
            http_server = waitress.create_server(
                create_app(manager, settings.password),
                host=settings.host,
                port=settings.port,
                threads=WEB_THREAD_COUNT,
                # A body between the two limits gets the application's JSON error, and not waitress's plain one.
                max_request_body_size=2 * MAX_REQUEST_BYTES,
            )
        except (OSError, ValueError) as error:
            address = f"{settings.host}:{settings.port}"
            raise UserError(f"Cannot listen on {address} ({error}). Choose another --host or --port.") from None
        try:
            _attach_projects(directory, settings.project_ids)
        except CorruptDatabaseError:
            rebuild_database(directory)
            _attach_projects(directory, settings.project_ids)
        _repeat_in_background(manager.supervisor.supervise, SUPERVISION_INTERVAL_SECONDS)
        if settings.follows_all_projects:
            _repeat_in_background(_ProjectDiscovery(manager).attach_new_projects, DISCOVERY_INTERVAL_SECONDS)
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        url = f"http://{host}:{getattr(http_server, 'effective_port', settings.port)}"
        log.info("serving", dashboard=url, label_studio=client.url, data=str(directory.path))
        on_listening(url)
        http_server.run()


def _create_context(
    client: LabelStudioClient, directory: DataDirectory, runner: JobRunner, settings: ServerSettings, options: Options
) -> ServerContext:
    return ServerContext(
        client=client,
        media_fetcher=MediaFetcher(client.url, client.transport.get_authorization, settings.image_hosts),
        directory=directory,
        runner=runner,
        artifact_root=resolve_artifact_root(settings.artifacts, directory.path),
        options=options,
        clock=SYSTEM_CLOCK,
        import_monitor=ImportMonitor(SYSTEM_CLOCK),
        media_cache_bytes=settings.image_cache_mb * 10**6,
        webhook_key=secrets.token_hex() if settings.password else None,
        public_url=settings.public_url,
    )


def _attach_projects(directory: DataDirectory, project_ids: Sequence[int]) -> None:
    """Add `project_ids`, and log the projects that will not be followed until they are resumed."""
    for project_id in project_ids:
        directory.database.add_project(project_id)
    for project in directory.database.list_projects():
        if project.state == ProjectState.PAUSED or (
            project.state == ProjectState.DETACHED and project.id in project_ids
        ):
            log.warning(f"project is {project.state}", remedy=f"labelloop resume --project {project.id}")


def _repeat_in_background(action: Callable[[], None], interval_seconds: float) -> None:
    def run_forever() -> None:
        while True:
            action()
            time.sleep(interval_seconds)

    threading.Thread(target=run_forever, name=action.__name__, daemon=True).start()


class _ProjectDiscovery:
    """Implements `--all-projects`. A persistent failure is logged once."""

    def __init__(self, manager: ProjectManager) -> None:
        self._manager = manager
        self._last_error: str | None = None

    def attach_new_projects(self) -> None:
        error_message = None
        try:
            self._manager.attach_learnable_projects()
        except Exception as error:
            error_message = str(error) if isinstance(error, UserError) else type(error).__name__
            if error_message != self._last_error:
                log.error("cannot list Label Studio's projects", cause=error_message)
        self._last_error = error_message
