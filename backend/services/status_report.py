"""The status of a data directory and of its projects."""

from backend.domain.project import Project
from backend.domain.status import ProjectState, ProjectStatus, ServerStatus
from backend.storage.data_directory import DataDirectory
from backend.storage.recovery import list_corrupt_files

# The supervisor records a heartbeat every second, and a database write may block it for 30.
MAX_HEARTBEAT_AGE_SECONDS = 45


def get_status(directory: DataDirectory) -> ServerStatus:
    """Return what `labelloop status` and the dashboard display."""
    is_server_running = directory.is_server_running()
    server_error = directory.get_disk_error()
    if is_server_running and directory.get_heartbeat_age() > MAX_HEARTBEAT_AGE_SECONDS:
        server_error = server_error or "The server is not supervising its projects. Check its log, and restart it."
    return ServerStatus(
        is_server_running=is_server_running,
        data_directory=str(directory.path),
        notes=tuple(
            f"The state database was corrupt, and has been rebuilt. The corrupt file holds the text of tasks: delete "
            f"{path} once the projects look right."
            for path in list_corrupt_files(directory)
        ),
        projects=tuple(_get_project_status(project, server_error) for project in directory.database.list_projects()),
    )


def _get_project_status(project: Project, server_error: str | None) -> ProjectStatus:
    is_detached = project.state == ProjectState.DETACHED
    return ProjectStatus(
        id=project.id,
        state=project.state,
        reason=project.reason,
        pinned_version=project.pinned_version,
        error=server_error or (None if is_detached else project.thread_error or project.status.error),
        connection=project.status.connection,
        progress=project.status.progress,
        quality=project.status.quality,
    )
