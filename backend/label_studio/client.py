"""The typed calls that labelloop makes to Label Studio's REST API."""

import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

import httpx

from backend.domain.project import ProjectSettings
from backend.domain.tasks import Annotation, Result, StoredPrediction, Task
from backend.label_studio.errors import NotFoundError
from backend.label_studio.schemas import (
    MlBackend,
    ProjectListing,
    ProjectListPage,
    ProjectSummary,
    RemoteProject,
    TaskListPage,
    User,
    Version,
    WrittenPrediction,
)
from backend.label_studio.transport import Transport, parse_response

# Measured on SQLite: a page of this size takes under a second, and larger ones block annotators.
TASK_PAGE_SIZE = 1000
PROJECT_PAGE_SIZE = 100
# A limit that keeps the URL under the 4 kB that common servers and proxies accept.
MAX_TASK_IDS_PER_REQUEST = 200
# A limit for requests that only test the connection.
PROBE_TIMEOUT = httpx.Timeout(5)

# The list also filters the fields of the annotations.
TASK_FIELDS = (
    "id,data,is_labeled,predictions,annotations,"
    "result,was_cancelled,ground_truth,lead_time,parent_prediction,created_at,updated_at,updated_by"
)
# Each count that is not omitted costs Label Studio a scan of the project.
PROJECT_FIELDS = ",".join(RemoteProject.model_fields)


@dataclass(frozen=True)
class TaskPage:
    """One page of tasks, in ascending order of id."""

    tasks: list[Task]
    has_more: bool
    requested_at: float
    """The time of the request, in Unix seconds on Label Studio's clock."""

    @property
    def last_id(self) -> int:
        return self.tasks[-1].id if self.tasks else 0


def create_filter(column: str, operator: str, value_type: str, value: str | int) -> dict[str, str | int]:
    """Return one condition of a Data Manager query."""
    return {"filter": f"filter:tasks:{column}", "operator": operator, "type": value_type, "value": value}


class LabelStudioClient:
    """A thread-safe client. Every reply is validated."""

    def __init__(self, transport: Transport) -> None:
        self.transport = transport
        self.url = transport.url
        self._clock_offset_seconds = 0.0

    def estimate_server_time(self) -> float:
        """Return the Unix time on Label Studio's clock, from its offset at the latest write of a prediction."""
        return self.transport.clock.time() + self._clock_offset_seconds

    def get_version(self) -> str:
        """Return Label Studio's release number, which needs no token."""
        response = self.transport.send("GET", "/api/version/", timeout=PROBE_TIMEOUT, authenticate=False)
        return parse_response(self.transport.check_response(response), Version).release

    def get_current_user(self) -> User:
        """Return the owner of the token, without a retry and with a short timeout."""
        return parse_response(self.transport.request("GET", "/api/current-user/whoami", timeout=PROBE_TIMEOUT), User)

    def get_project(self, project_id: int) -> RemoteProject:
        try:
            response = self.transport.get(f"/api/projects/{project_id}/", {"include": PROJECT_FIELDS})
        except NotFoundError:
            raise NotFoundError(
                f"Label Studio at {self.url} has no project {project_id} for this token. Check "
                "LABEL_STUDIO_URL, and the id in the address of the project's page."
            ) from None
        return parse_response(response, RemoteProject)

    def list_projects(self, fields: str = "id,title,label_config") -> Iterator[ProjectListing]:
        for page_number in itertools.count(1):
            parameters: dict[str, str | int] = {"include": fields, "page_size": PROJECT_PAGE_SIZE, "page": page_number}
            page = parse_response(self.transport.get("/api/projects/", parameters), ProjectListPage)
            yield from page.results
            if not page.next:
                return

    def get_project_summary(self, project_id: int) -> ProjectSummary:
        return parse_response(self.transport.get(f"/api/projects/{project_id}/summary/"), ProjectSummary)

    def update_project_settings(self, project_id: int, settings: ProjectSettings) -> ProjectSettings:
        """Apply `settings`, and return the values that the project has afterwards."""
        body = settings.model_dump(exclude_none=True)
        return parse_response(
            self.transport.request("PATCH", f"/api/projects/{project_id}/", body=body), ProjectSettings
        )

    def count_predictions_by_version(self, project_id: int) -> dict[str, int]:
        return parse_response(self.transport.get(f"/api/projects/{project_id}/model-versions/"), dict[str, int])

    def list_ml_backends(self, project_id: int) -> list[MlBackend]:
        """Return the project's ML backends. This makes Label Studio call each of them."""
        return parse_response(self.transport.get("/api/ml/", {"project": project_id}), list[MlBackend])

    def get_task_page(self, project_id: int, updated_since: float | None, after_id: int) -> TaskPage:
        """Return the first tasks with an id above `after_id` that changed after the Unix time `updated_since`.

        Pagination by id, unlike pagination by page number, misses nothing when tasks are added or deleted meanwhile.
        """
        filters = [create_filter("id", "greater", "Number", after_id)]
        if updated_since is not None:
            timestamp = f"{datetime.fromtimestamp(updated_since, UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
            filters.append(create_filter("updated_at", "greater", "Datetime", timestamp))
        return self._query_tasks(project_id, {"filters": {"conjunction": "and", "items": filters}})

    def list_tasks(self, project_id: int) -> Iterator[Task]:
        after_id = 0
        while True:
            page = self.get_task_page(project_id, None, after_id)
            yield from page.tasks
            if not page.has_more:
                return
            after_id = page.last_id

    def get_predictions(self, project_id: int, task_ids: Sequence[int]) -> dict[int, tuple[StoredPrediction, ...]]:
        """Return the current predictions of each of `task_ids` that exists in the project."""
        predictions: dict[int, tuple[StoredPrediction, ...]] = {}
        for batch in itertools.batched(task_ids, MAX_TASK_IDS_PER_REQUEST, strict=False):
            query = {"selectedItems": {"all": False, "included": batch}}
            page = self._query_tasks(project_id, query, fields="id,predictions")
            predictions |= {task.id: task.predictions for task in page.tasks}
        return predictions

    def get_task_without_draft(self, project_id: int, task_id: int) -> Task | None:
        """Return a task, or None if it does not exist or any user has a draft of it.

        A task's `drafts` field lists only those of the token's owner, whereas the filter covers all users.
        """
        filters = [
            create_filter("id", "equal", "Number", task_id),
            create_filter("draft_exists", "equal", "Boolean", False),
        ]
        page = self._query_tasks(project_id, {"filters": {"conjunction": "and", "items": filters}})
        return next(iter(page.tasks), None)

    def get_prediction(self, prediction_id: int) -> StoredPrediction | None:
        try:
            return parse_response(self.transport.get(f"/api/predictions/{prediction_id}/"), StoredPrediction)
        except NotFoundError:
            return None

    def create_prediction(self, task_id: int, model_version: str, result: Result, score: float) -> int:
        """Create a prediction and return its id. It is never retried: after a lost reply, that would add a second."""
        body = {"task": task_id, "model_version": model_version, "result": _dump_result(result), "score": score}
        return self._parse_written_prediction(self.transport.request("POST", "/api/predictions/", body=body)).id

    def update_prediction(self, task_id: int, prediction_id: int, result: Result, score: float | None = None) -> None:
        """Replace the result of a prediction, and its score unless `score` is None."""
        # Label Studio's prediction validation finds the label config through `task`.
        body = {"task": task_id, "result": _dump_result(result)} | ({} if score is None else {"score": score})
        self._parse_written_prediction(self._request_prediction("PATCH", task_id, prediction_id, body))

    def update_prediction_neighbors(self, task_id: int, prediction_id: int, neighbors: Sequence[int]) -> None:
        self._request_prediction("PATCH", task_id, prediction_id, {"neighbors": neighbors})

    def delete_prediction(self, task_id: int, prediction_id: int) -> None:
        self._request_prediction("DELETE", task_id, prediction_id)

    def create_annotation(self, task_id: int, result: Result) -> None:
        self.transport.request("POST", f"/api/tasks/{task_id}/annotations/", body={"result": _dump_result(result)})

    def get_annotation(self, annotation_id: int) -> Annotation:
        return parse_response(self.transport.get(f"/api/annotations/{annotation_id}/"), Annotation)

    def delete_annotation(self, annotation_id: int) -> None:
        self.transport.request("DELETE", f"/api/annotations/{annotation_id}/")

    def _request_prediction(self, method: str, task_id: int, prediction_id: int, body: object = None) -> httpx.Response:
        # With the `task` filter, Label Studio answers 404 if the id belongs to a prediction of another task.
        return self.transport.request(method, f"/api/predictions/{prediction_id}/", {"task": task_id}, body)

    def _parse_written_prediction(self, response: httpx.Response) -> WrittenPrediction:
        prediction = parse_response(response, WrittenPrediction)
        if prediction.updated_at is not None:
            self._clock_offset_seconds = prediction.updated_at - self.transport.clock.time()
        return prediction

    def _query_tasks(self, project_id: int, query: Mapping[str, object], fields: str = TASK_FIELDS) -> TaskPage:
        """Return the first page of a Data Manager query. Unlike the route for one task, it calls no ML backend."""
        clock = self.transport.clock
        started_at = clock.monotonic()
        response = self.transport.get(
            "/api/tasks/",
            {
                "project": project_id,
                "page_size": TASK_PAGE_SIZE,
                "resolve_uri": "false",
                # Without this, a project that retrieves predictions on listing calls our /predict.
                "review": "true",
                "query": json.dumps({**query, "ordering": ["tasks:id"]}, separators=(",", ":")),
                "fields": "all",
                "include": fields,
            },
        )
        page = parse_response(response, TaskListPage)
        date_header = response.headers.get("date")
        replied_at = parsedate_to_datetime(date_header).timestamp() if date_header else clock.time()
        # A slow reply can omit what was written while it was being produced.
        requested_at = replied_at - (clock.monotonic() - started_at)
        return TaskPage(page.tasks, 0 < len(page.tasks) < page.total, requested_at)


def _dump_result(result: Result) -> list[object]:
    return [item.model_dump(exclude_none=True) for item in result]
