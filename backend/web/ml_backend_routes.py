"""The routes of Label Studio's ML backend protocol."""

import json
from http import HTTPStatus
from typing import Annotated

from flask import Blueprint, Response, jsonify
from pydantic import BaseModel, BeforeValidator, Field, field_validator

from backend.domain.errors import StorageError, UserError
from backend.domain.tasks import JsonObject, Task
from backend.label_studio.own_predictions import PREDICT_VERSION
from backend.orchestration.prediction_service import PreAnnotation
from backend.orchestration.project_manager import ProjectManager
from backend.services.project_actions import request_fine_tuning
from backend.web.request_limits import RequestAdmission

# Limits on one /predict request.
MAX_TASK_COUNT = 100_000
MAX_TASK_TEXT_LENGTH = 5_000_000


def _extract_project_id(project: object) -> object:
    """Return the id of a project, which Label Studio sends as "id.created" in some calls and as an object in others."""
    if isinstance(project, dict):
        return project.get("id")
    return project.partition(".")[0] if isinstance(project, str) else project


type ProjectId = Annotated[int, BeforeValidator(_extract_project_id), Field(gt=0, lt=2**63)]


class SetupRequest(BaseModel):
    project: str = Field(pattern=r"^[1-9][0-9]{0,17}(\.[0-9]{1,12})?$", coerce_numbers_to_str=True)
    extra_params: JsonObject | str | None = None


class TrainRequest(BaseModel):
    project: ProjectId


class RequestedTask(BaseModel):
    id: int = Field(default=0, ge=0, lt=2**63)
    data: JsonObject

    @field_validator("data")
    @classmethod
    def _validate_text_length(cls, data: JsonObject) -> JsonObject:
        if _measure_text_length(data) > MAX_TASK_TEXT_LENGTH:
            raise ValueError(f"its text is longer than the limit of {MAX_TASK_TEXT_LENGTH:,} characters")
        return data


class PredictRequest(BaseModel):
    project: ProjectId
    tasks: list[RequestedTask] = Field(max_length=MAX_TASK_COUNT, fail_fast=True)


class WebhookEvent(BaseModel):
    action: str = ""
    project: ProjectId | None = None


def create_ml_backend_blueprint(manager: ProjectManager) -> Blueprint:
    """Return the routes. None takes a URL or a token from its request: only the configured Label Studio is called."""
    blueprint, admission = Blueprint("ml_backend", __name__), RequestAdmission()

    def start_fine_tuning(project_id: int) -> tuple[Response, int]:
        try:
            request_fine_tuning(manager.context.directory, project_id)
        except StorageError:
            raise
        except UserError as error:
            return jsonify(error=str(error)), HTTPStatus.CONFLICT
        manager.wake(project_id)
        return jsonify(status="queued"), HTTPStatus.OK

    # /probe has no /setup, so `doctor` can make Label Studio call us without connecting a backend.
    @blueprint.get("/health")
    @blueprint.get("/probe/health")
    def get_health() -> Response:
        return jsonify(status="UP", model_class="labelloop")

    @blueprint.post("/setup")
    def handle_setup() -> Response:
        with admission.parse_body(SetupRequest) as body:
            project_id, _, created_at = body.project.partition(".")
            extra_params = body.extra_params or None
            extra_params_json = json.dumps(extra_params) if isinstance(extra_params, dict) else extra_params
            manager.handle_setup(int(project_id), int(created_at) if created_at else None, extra_params_json)
        return jsonify(model_version=PREDICT_VERSION)

    @blueprint.post("/predict")
    def handle_predict() -> Response:
        with admission.parse_body(PredictRequest) as body:
            pre_annotations = manager.predict(body.project, [Task(id=task.id, data=task.data) for task in body.tasks])
        return jsonify(results=list(map(_format_predictions, pre_annotations)))

    @blueprint.post("/webhook")
    def handle_webhook() -> Response:
        """Wake the project's thread, which reads the change itself. This runs inside an annotator's submit."""
        with admission.parse_body(WebhookEvent) as event:
            if event.project and event.action == "START_TRAINING":
                start_fine_tuning(event.project)
            elif event.project:
                manager.handle_webhook(event.project, settings_changed=not event.action.startswith("ANNOTATION"))
        return jsonify(status="ok")

    @blueprint.post("/train")
    def handle_train() -> tuple[Response, int]:
        with admission.parse_body(TrainRequest) as body:
            return start_fine_tuning(body.project)

    @blueprint.route("/versions", methods=["GET", "POST"])
    def list_versions() -> Response:
        return jsonify(versions=[PREDICT_VERSION])

    return blueprint


def _format_predictions(pre_annotation: PreAnnotation | None) -> list[object]:
    """Return a task's list of predictions. Label Studio stores nothing for an empty list."""
    if not pre_annotation:
        return []
    result = [item.model_dump(exclude_none=True) for item in pre_annotation.result]
    return [{"result": result, "score": pre_annotation.margin, "model_version": PREDICT_VERSION}]


def _measure_text_length(value: object) -> int:
    """Return the total length of the strings in a JSON value. An image in a data URI has a limit of its own."""
    match value:
        case str():
            return 0 if value.startswith("data:image/") else len(value)
        case dict():
            return sum(map(_measure_text_length, value.values()))
        case list():
            return sum(map(_measure_text_length, value))
    return 0
