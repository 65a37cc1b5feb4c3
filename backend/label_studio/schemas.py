"""The replies of Label Studio's REST API, other than tasks. Fields that labelloop does not use are ignored."""

from datetime import datetime

from pydantic import BaseModel, ConfigDict

from backend.domain.tasks import Task, Timestamp


class ApiModel(BaseModel):
    model_config = ConfigDict(frozen=True)


class Identified(ApiModel):
    id: int


class ProjectListing(Identified):
    """A project as the list of projects returns it."""

    title: str | None = None
    label_config: str | None = None
    description: str | None = None
    task_number: int | None = None
    total_annotations_number: int | None = None


class ProjectListPage(ApiModel):
    results: list[ProjectListing]
    next: str | None = None


class RemoteProject(Identified):
    """The settings and the task count of a project."""

    title: str | None
    created_at: datetime
    label_config: str | None
    sampling: str | None
    model_version: str | None
    show_collab_predictions: bool
    maximum_annotations: int
    task_number: int | None = None

    @property
    def creation_timestamp(self) -> int:
        """The creation time in whole Unix seconds, as Label Studio sends it to an ML backend."""
        return int(self.created_at.timestamp())


class ProjectSummary(ApiModel):
    """Counters that change with most annotations and imports, and cost the same to read for any project size."""

    all_data_columns: dict[str, int] | None = None
    created_labels: dict[str, dict[str, int]] | None = None
    created_annotations: dict[str, int] | None = None


class TaskListPage(ApiModel):
    tasks: list[Task]
    total: int


class WrittenPrediction(Identified):
    updated_at: Timestamp | None = None


class User(ApiModel):
    email: str


class AccessToken(ApiModel):
    access: str


class Version(ApiModel):
    release: str


class MlBackend(Identified):
    title: str | None = None
    url: str
    state: str
    model_version: str | None = None


class Webhook(Identified):
    url: str
    headers: dict[str, str]
    actions: list[str]


class ViewData(ApiModel):
    title: object = None


class DataManagerView(Identified):
    data: ViewData | None = None


class ErrorReply(ApiModel):
    """The body of a reply with status 400."""

    detail: object = None
    validation_errors: dict[str, object] = {}
