"""The Flask application: its blueprints, its authentication and its error replies."""

import hmac
from http import HTTPStatus
from urllib.parse import urlsplit

from flask import Flask, Response, jsonify, request
from pydantic import ValidationError
from werkzeug.datastructures import WWWAuthenticate
from werkzeug.exceptions import Forbidden, HTTPException, Unauthorized

from backend.domain.errors import StorageError, format_validation_error
from backend.domain.loopback import is_loopback
from backend.orchestration.project_manager import ProjectManager
from backend.web.dashboard import create_dashboard_blueprint
from backend.web.ml_backend_routes import create_ml_backend_blueprint
from backend.web.monitoring import create_monitoring_blueprint
from backend.web.request_limits import MAX_REQUEST_BYTES

PUBLIC_ENDPOINTS = ("ml_backend.get_health", "monitoring.get_readiness")
WEBHOOK_ENDPOINT = "ml_backend.handle_webhook"
# A limit on the dashboard's forms, which are parsed without admission control.
MAX_FORM_BYTES = 2**20


def create_app(manager: ProjectManager, password: str | None) -> Flask:
    """Return the application. Without a `password`, it answers browsers only under a loopback name."""
    app = Flask("labelloop", static_folder=None)
    app.register_blueprint(create_monitoring_blueprint(manager))
    app.register_blueprint(create_ml_backend_blueprint(manager))
    app.register_blueprint(create_dashboard_blueprint(manager))

    @app.before_request
    def authorize_request() -> None:
        request.max_content_length = MAX_REQUEST_BYTES if request.blueprint == "ml_backend" else MAX_FORM_BYTES
        if request.endpoint in PUBLIC_ENDPOINTS:
            return
        if password:
            _authenticate(password, manager.context.webhook_key)
        # DNS rebinding would let another site's pages call us. Label Studio may know us by any name, but unlike a
        # browser it sends no Origin header.
        elif not is_loopback(urlsplit(request.url_root).hostname) and (
            request.blueprint != "ml_backend" or request.origin
        ):
            raise Forbidden("Open labelloop at localhost, or set LABELLOOP_PASSWORD.")

    @app.errorhandler(ValidationError)
    def handle_validation_error(error: ValidationError) -> tuple[Response, int]:
        message = f"The request is not as Label Studio sends it. {format_validation_error(error)}"
        return jsonify(error=message), HTTPStatus.BAD_REQUEST

    @app.errorhandler(RecursionError)
    def handle_recursion_error(_: RecursionError) -> tuple[Response, int]:
        return jsonify(error="The request's JSON is nested too deeply."), HTTPStatus.BAD_REQUEST

    @app.errorhandler(StorageError)
    def handle_storage_error(error: StorageError) -> tuple[Response, int]:
        return jsonify(error=str(error)), HTTPStatus.SERVICE_UNAVAILABLE

    @app.errorhandler(HTTPException)
    def handle_http_error(error: HTTPException) -> tuple[Response, int, list[tuple[str, str]]]:
        headers = [(name, value) for name, value in error.get_headers() if name != "Content-Type"]
        return jsonify(error=error.description), error.code or HTTPStatus.INTERNAL_SERVER_ERROR, headers

    return app


def _authenticate(password: str, webhook_key: str | None) -> None:
    authorization = request.authorization
    given_secret, expected_secret = authorization.password if authorization else None, password
    if webhook_key and request.endpoint == WEBHOOK_ENDPOINT and authorization and authorization.token:
        given_secret, expected_secret = authorization.token, webhook_key
    if not hmac.compare_digest((given_secret or "").encode(), expected_secret.encode()):
        raise Unauthorized(
            "Use basic authentication, with any user name and LABELLOOP_PASSWORD.",
            www_authenticate=WWWAuthenticate("basic", {"realm": "labelloop"}),
        )
