"""The dashboard: the status as HTML pages, with forms that call the services."""

import hmac
import secrets
from http import HTTPStatus

from flask import Blueprint, Response, abort, redirect, render_template, request, send_file
from werkzeug.wrappers import Response as BaseResponse

from backend.domain.errors import UserError
from backend.domain.status import ProjectStatus, ServerStatus
from backend.orchestration.project_manager import ProjectManager
from backend.services import project_actions
from backend.services.status_report import get_status
from backend.web.export_runner import ExportRunner
from backend.web.learning_curve import create_learning_curve

CONTENT_SECURITY_POLICY = (
    "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
)


def create_dashboard_blueprint(manager: ProjectManager) -> Blueprint:
    blueprint = Blueprint(
        "dashboard", __name__, template_folder="templates", static_folder="static", static_url_path="/static"
    )
    directory, exports, csrf_token = manager.context.directory, ExportRunner(manager.context), secrets.token_urlsafe()
    notice_by_project: dict[int, str] = {}

    @blueprint.before_request
    def verify_csrf_token() -> None:
        if request.method != "POST":
            return
        if not hmac.compare_digest(request.form.get("token", "").encode(), csrf_token.encode()):
            message = "This page is out of date, or the request came from another site. Reload the dashboard."
            abort(HTTPStatus.FORBIDDEN, message)

    @blueprint.after_request
    def add_security_headers(response: Response) -> Response:
        response.headers.update(
            {"Content-Security-Policy": CONTENT_SECURITY_POLICY, "X-Content-Type-Options": "nosniff"}
        )
        return response

    @blueprint.get("/")
    def show_index() -> str:
        status = get_status(directory)
        return render_template("index.html", projects=status.projects, server_notes=status.notes)

    @blueprint.get("/projects/<int:project_id>")
    def show_project(project_id: int) -> str:
        status = get_status(directory)
        project = _find_project(status, project_id)
        return render_template(
            "project.html",
            project=project,
            server_notes=status.notes,
            curve=create_learning_curve(project.quality.versions if project.quality else ()),
            export=exports.get_state(project_id),
            notice=notice_by_project.pop(project_id, None),
            csrf_token=csrf_token,
        )

    @blueprint.get("/projects/<int:project_id>/export.zip")
    def download_export(project_id: int) -> Response:
        _find_project(get_status(directory), project_id)
        if not exports.get_state(project_id).has_archive:
            abort(HTTPStatus.NOT_FOUND)
        archive_path = directory.get_project_paths(project_id).export_archive
        return send_file(archive_path, as_attachment=True, download_name=f"project-{project_id}.zip")

    @blueprint.post("/projects/<int:project_id>/<any(train, checks, pin, export, map):action>")
    def handle_action(project_id: int, action: str) -> BaseResponse:
        _find_project(get_status(directory), project_id)
        form, number = request.form, request.form.get("number", type=int)
        actions = {
            "train": lambda: project_actions.request_fine_tuning(directory, project_id),
            "checks": lambda: project_actions.request_holdout_samples(directory, project_id, number or 0),
            "pin": lambda: project_actions.pin_version(directory, project_id, number),
            "export": lambda: exports.start(project_id),
            "map": lambda: project_actions.map_orphaned_value(
                directory, project_id, form["value"], form["class"], form["tag"]
            ),
        }
        try:
            notice_by_project[project_id] = actions[action]()
        except UserError as error:
            notice_by_project[project_id] = str(error)
        manager.wake(project_id)
        return redirect(f"../{project_id}", HTTPStatus.SEE_OTHER)

    return blueprint


def _find_project(status: ServerStatus, project_id: int) -> ProjectStatus:
    return next((each for each in status.projects if each.id == project_id), None) or abort(HTTPStatus.NOT_FOUND)
