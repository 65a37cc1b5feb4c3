"""The detaching of a project, by the server if one is running and by the caller otherwise."""

import contextlib
from collections.abc import Callable

from filelock import Timeout

from backend.domain.clock import SYSTEM_CLOCK, Clock
from backend.domain.errors import UserError
from backend.domain.project import Project
from backend.domain.status import ProjectState
from backend.jobs.payload import clear_project_artifacts
from backend.label_studio.client import LabelStudioClient
from backend.orchestration import attachment
from backend.services.project_actions import get_attached_project
from backend.storage.data_directory import DataDirectory
from backend.storage.engine import CorruptDatabaseError
from backend.storage.recovery import rebuild_database

# A design choice: a server that has failed for this long to detach a project is left to retry by itself.
DETACH_TIMEOUT_SECONDS = 30
POLL_INTERVAL_SECONDS = 0.2


def detach_project(
    directory: DataDirectory,
    project_id: int,
    create_client: Callable[[], LabelStudioClient],
    artifact_root: str,
    clock: Clock = SYSTEM_CLOCK,
) -> str:
    """Detach a project, and wait until that is done. Raises `UserError` if its settings could not be restored."""
    deadline = clock.monotonic() + DETACH_TIMEOUT_SECONDS
    is_requested = False
    while True:
        try:
            project = get_attached_project(directory, project_id)
            if not is_requested:
                _request_detachment(directory, project, create_client)
                is_requested = True
                continue
            if project.state != ProjectState.DETACHING:
                break
            with contextlib.suppress(Timeout), directory.get_server_lock():
                clear_project_artifacts(artifact_root, project_id)
                attachment.detach_project(create_client(), directory, project)
                continue
            if (error := project.thread_error or project.status.error) and clock.monotonic() > deadline:
                raise UserError(f"{error} The server will detach the project once it can.")
        except CorruptDatabaseError:
            if clock.monotonic() > deadline:
                raise
            # A running server rebuilds the database itself. The rebuilt one may lack the request.
            with contextlib.suppress(Timeout), directory.get_server_lock():
                rebuild_database(directory)
            directory.engine.close_connections()
            is_requested = False
        clock.sleep(POLL_INTERVAL_SECONDS)
    if project.original_settings:
        raise UserError(f"labelloop no longer follows project {project_id}. {project.reason}")
    return f"Project {project_id} is detached. `labelloop resume --project {project_id}` attaches it again."


def _request_detachment(
    directory: DataDirectory, project: Project, create_client: Callable[[], LabelStudioClient]
) -> None:
    if project.state == ProjectState.DETACHED and not project.original_settings:
        return
    if not directory.is_server_running():
        # A missing setting must fail before anything has changed.
        create_client()
    directory.database.update_project(
        project.id, state=ProjectState.DETACHING, reason="Someone ran `labelloop detach`."
    )
