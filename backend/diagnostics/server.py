"""The checks of the data directory, and of the errors that a running server reports."""

from pathlib import Path

from backend.diagnostics.report import Report
from backend.domain.errors import UserError
from backend.domain.status import ProjectState, ProjectStatus
from backend.services.status_report import get_status
from backend.storage.data_directory import DataDirectory


def check_server(report: Report, data_path: Path, project_ids: list[int]) -> list[ProjectStatus]:
    """Check the database and the threads of `project_ids`, or of all projects, and return the attached projects."""
    attached_projects: list[ProjectStatus] = []
    is_server_running = False

    def read_status() -> str:
        nonlocal is_server_running
        status = get_status(DataDirectory(data_path))
        is_server_running = status.is_server_running
        attached_projects.extend(project for project in status.projects if project.state != ProjectState.DETACHED)
        server_state = "running" if is_server_running else "not running"
        return f"{len(attached_projects)} attached, and the server is {server_state}"

    if report.run_check("Projects", read_status) and is_server_running:
        for project in attached_projects:
            if project.id in project_ids or not project_ids:
                report.run_check(f"Project {project.id}, server", _check_project_error, project)
    return attached_projects


def _check_project_error(project: ProjectStatus) -> str:
    if project.error:
        raise UserError(project.error)
    return f"it is {project.state}, with no error"
