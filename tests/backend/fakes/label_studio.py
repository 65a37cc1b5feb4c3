"""An in-memory Label Studio 1.23 with one project: its database, its REST API and the actions of its users."""

import copy
import json
import re
from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email.utils import formatdate
from typing import NamedTuple

import httpx

from backend.label_studio.client import LabelStudioClient
from backend.label_studio.own_predictions import QUEUE_VERSION
from backend.label_studio.transport import Transport
from tests.backend.fakes.sample_data import create_label_config, create_result, get_true_class

URL = "http://label-studio"
PROJECT_ID = 1
SEQUENTIAL_SAMPLING = "Sequential sampling"
UNCERTAINTY_SAMPLING = "Uncertainty sampling"


class Request(NamedTuple):
    method: str
    path: str
    parameters: dict
    body: dict | None


@dataclass
class Tables:
    """Everything that a backup holds, including the counters from which ids are assigned."""

    project: dict
    tasks: dict = field(default_factory=dict)
    annotations: dict = field(default_factory=dict)
    predictions: dict = field(default_factory=dict)
    views: dict = field(default_factory=dict)
    last_ids: Counter = field(default_factory=Counter)


def create_error_response(status, detail="Not found.", **fields):
    return httpx.Response(status, json={"detail": detail, **fields})


def _create_validation_error(field_name, message):
    return create_error_response(400, "Validation error", validation_errors={field_name: [message]})


class FakeLabelStudio:
    """Serves requests from `tables`. It validates predictions, as Label Studio does with its feature flag on."""

    def __init__(self, clock):
        self.clock = clock
        self.tables = Tables(
            project={
                "id": PROJECT_ID,
                "title": "Messages",
                "created_at": "2029-01-01T00:00:00Z",
                "label_config": create_label_config(),
                "sampling": SEQUENTIAL_SAMPLING,
                "model_version": "",
                "show_collab_predictions": True,
                "maximum_annotations": 1,
            }
        )
        self.requests = []
        self.intercept = lambda request: None
        """Called before each request. A response that it returns replaces Label Studio's."""
        self.max_page_size = 1000
        self.accepts_uncertainty_sampling = True

    @property
    def project(self):
        return self.tables.project

    @property
    def writes(self):
        return [request for request in self.requests if request.method != "GET"]

    def create_client(self):
        return LabelStudioClient(Transport(URL, "legacy-token", self.clock, httpx.MockTransport(self._handle_request)))

    def import_tasks(self, task_data):
        """Add a task for each item, and return their ids."""
        rows = ({"data": data, "updated_at": self.clock.time(), "has_draft": False} for data in task_data)
        return [self._insert("tasks", row) for row in rows]

    def edit_task(self, task_id, **fields):
        self.tables.tasks[task_id].update(fields, updated_at=self.clock.time())

    def delete_task(self, task_id):
        del self.tables.tasks[task_id]
        for table in (self.tables.annotations, self.tables.predictions):
            for row_id in [row["id"] for row in table.values() if row["task"] == task_id]:
                del table[row_id]

    def get_true_class(self, task_id):
        return get_true_class(self.tables.tasks[task_id]["data"]["text"])

    def annotate(self, task_id, class_name=None, **fields):
        """Submit an annotator's answer, which by default is the true class, and return its id."""
        result = create_result(class_name or self.get_true_class(task_id))
        return self._insert_annotation(task_id, {"result": result, "lead_time": 2.5, **fields})

    def list_annotations(self, task_id):
        return [row for row in self.tables.annotations.values() if row["task"] == task_id]

    def add_prediction(self, task_id, model_version, result=(), score=0.5):
        """Add a prediction as a bulk import does, which leaves `updated_at` as it is, and return its id."""
        row = {"task": task_id, "model_version": model_version, "result": list(result), "score": score}
        return self._insert("predictions", {**row, "neighbors": None})

    def list_predictions(self, model_version=QUEUE_VERSION):
        return [row for row in self.tables.predictions.values() if row["model_version"] == model_version]

    def get_pre_annotation(self, task_id):
        (result,) = (row["result"] for row in self.list_predictions() if row["task"] == task_id)
        return result

    def delete_model_version(self, model_version):
        for row in self.list_predictions(model_version):
            del self.tables.predictions[row["id"]]
        if self.project["model_version"] == model_version:
            self.project["model_version"] = None

    def get_queue(self):
        """Return the ids of the tasks without an annotation that have a queue prediction, by ascending score."""
        annotated_ids = {row["task"] for row in self.tables.annotations.values()}
        rows = sorted(self.list_predictions(), key=lambda row: row["score"])
        return [task_id for task_id in dict.fromkeys(row["task"] for row in rows) if task_id not in annotated_ids]

    def create_backup(self):
        return copy.deepcopy(self.tables)

    def restore_backup(self, backup):
        self.tables = copy.deepcopy(backup)

    def _insert(self, table_name, row):
        self.tables.last_ids[table_name] += 1
        row_id = self.tables.last_ids[table_name]
        getattr(self.tables, table_name)[row_id] = {**row, "id": row_id}
        return row_id

    def _insert_annotation(self, task_id, fields):
        self.edit_task(task_id)
        defaults = {"task": task_id, "was_cancelled": False, "ground_truth": False, "lead_time": None}
        return self._insert("annotations", defaults | fields)

    def _handle_request(self, http_request):
        body = json.loads(http_request.content) if http_request.content else None
        request = Request(http_request.method, http_request.url.path, dict(http_request.url.params), body)
        self.requests.append(request)
        response = self.intercept(request) or self._route(request)
        response.headers["date"] = formatdate(self.clock.time(), usegmt=True)
        return response

    def _route(self, request):
        row_ids = list(map(int, re.findall(r"\d+", request.path)))
        handlers = {
            "GET /api/current-user/whoami": lambda _: {"email": "lead@example.com"},
            "GET /api/projects/ID/": self._get_project,
            "PATCH /api/projects/ID/": self._update_project,
            "GET /api/projects/ID/summary/": self._get_summary,
            "GET /api/projects/ID/model-versions/": self._count_model_versions,
            "GET /api/tasks/": self._query_tasks,
            "POST /api/tasks/ID/annotations/": self._create_annotation,
            "GET /api/annotations/ID/": lambda _, row_id: self.tables.annotations.get(row_id),
            "DELETE /api/annotations/ID/": lambda _, row_id: self._delete_row(self.tables.annotations, row_id),
            "POST /api/predictions/": self._create_prediction,
            "GET /api/predictions/ID/": self._find_prediction,
            "PATCH /api/predictions/ID/": self._update_prediction,
            "DELETE /api/predictions/ID/": self._delete_prediction,
            "GET /api/dm/views/": lambda _: list(self.tables.views.values()),
            "POST /api/dm/views/": lambda request: {"id": self._insert("views", request.body)},
            "DELETE /api/dm/views/ID/": lambda _, row_id: self.tables.views.pop(row_id) and httpx.Response(204),
        }
        reply = handlers[f"{request.method} {re.sub(r'\d+', 'ID', request.path)}"](request, *row_ids)
        if reply is None:
            return create_error_response(404)
        return reply if isinstance(reply, httpx.Response) else httpx.Response(200, json=reply)

    def _get_project(self, _, project_id):
        return {**self.project, "task_number": len(self.tables.tasks)} if project_id == PROJECT_ID else None

    def _update_project(self, request, _):
        if request.body.get("sampling") == UNCERTAINTY_SAMPLING and not self.accepts_uncertainty_sampling:
            return _create_validation_error("sampling", "It is not a valid choice.")
        if (model_version := request.body.get("model_version")) and not self.list_predictions(model_version):
            return _create_validation_error("model_version", "Model version doesn't exist")
        self.project.update(request.body)
        return self.project

    def _get_summary(self, *_):
        return {
            "all_data_columns": {"text": len(self.tables.tasks)},
            "created_annotations": {"topic|text|choices": len(self.tables.annotations)},
        }

    def _count_model_versions(self, *_):
        return Counter(row["model_version"] for row in self.tables.predictions.values())

    def _query_tasks(self, request):
        query = json.loads(request.parameters["query"])
        tasks = list(self.tables.tasks.values())
        if "selectedItems" in query:
            tasks = [task for task in tasks if task["id"] in query["selectedItems"]["included"]]
        for condition in query.get("filters", {}).get("items", ()):
            tasks = list(filter(_create_task_filter(condition), tasks))
        page_size = min(self.max_page_size, int(request.parameters["page_size"]))
        page = {task["id"]: {**task, "annotations": [], "predictions": []} for task in tasks[:page_size]}
        for table_name in ("annotations", "predictions"):
            for row in getattr(self.tables, table_name).values():
                if row["task"] in page:
                    page[row["task"]][table_name].append(row)
        for task in page.values():
            task["is_labeled"] = any(not row["was_cancelled"] for row in task["annotations"])
        included_names = request.parameters["include"].split(",")
        rows = [{name: task[name] for name in included_names if name in task} for task in page.values()]
        return {"tasks": rows, "total": len(tasks)}

    def _create_annotation(self, request, task_id):
        return {"id": self._insert_annotation(task_id, request.body)} if task_id in self.tables.tasks else None

    def _create_prediction(self, request):
        if request.body["task"] not in self.tables.tasks:
            return _create_validation_error("task", "Invalid pk - object does not exist.")
        self.edit_task(request.body["task"])
        return {"id": self._insert("predictions", {"neighbors": None, **request.body})}

    def _find_prediction(self, request, prediction_id):
        row = self.tables.predictions.get(prediction_id)
        return row if row and int(request.parameters.get("task", row["task"])) == row["task"] else None

    def _update_prediction(self, request, prediction_id):
        if not (row := self._find_prediction(request, prediction_id)):
            return None
        if "result" in request.body and "task" not in request.body:
            return _create_validation_error("non_field_errors", "Project is required for prediction validation")
        row.update(request.body)
        self.edit_task(row["task"])
        return row

    def _delete_prediction(self, request, prediction_id):
        row = self._find_prediction(request, prediction_id)
        return row and self._delete_row(self.tables.predictions, prediction_id)

    def _delete_row(self, table, row_id):
        if not (row := table.pop(row_id, None)):
            return None
        self.edit_task(row["task"])
        return httpx.Response(204)


def _create_task_filter(condition):
    value = condition["value"]
    match condition["filter"].removeprefix("filter:tasks:"), condition["operator"]:
        case "id", "greater":
            return lambda task: task["id"] > value
        case "id", "equal":
            return lambda task: task["id"] == value
        case "draft_exists", "equal":
            return lambda task: task["has_draft"] == value
        case "updated_at", "greater":
            timestamp = datetime.fromisoformat(value).astimezone(UTC).timestamp()
            return lambda task: task["updated_at"] > timestamp
    raise ValueError(f"The filter {condition} is not implemented.")
