"""Tasks, annotations and predictions, as Label Studio's API returns them.

Label Studio stores any JSON as a result, so a malformed part is replaced by a default and does not fail the task.
"""

from datetime import datetime
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_serializer,
    model_validator,
)
from pydantic_core import PydanticUseDefault

from backend.domain.answers import Provenance

type JsonObject = dict[str, Any]
"""Users' own data, whose schema labelloop does not control."""

type TaskData = JsonObject
"""The fields that the user imported."""


def _validate_or_use_default(value: object, validate: ValidatorFunctionWrapHandler) -> Any:
    try:
        return validate(value)
    except ValidationError:
        raise PydanticUseDefault from None


def _replace_non_object(value: object, validate: ValidatorFunctionWrapHandler) -> Any:
    return validate(value if isinstance(value, dict | ResultItem) else {})


def _parse_timestamp(value: object) -> object:
    return datetime.fromisoformat(value).timestamp() if isinstance(value, str) else value


DefaultIfInvalid = WrapValidator(_validate_or_use_default)

type Timestamp = Annotated[float, BeforeValidator(_parse_timestamp)]
"""Unix seconds on Label Studio's clock. Its API sends ISO 8601."""


class ResultMetadata(BaseModel):
    """The note that the labelling screen displays beside a result item."""

    model_config = ConfigDict(frozen=True)

    text: tuple[str, ...]


class ResultItem(BaseModel):
    """The part of a result that one control tag produced."""

    model_config = ConfigDict(frozen=True)

    from_name: Annotated[str, DefaultIfInvalid] = ""
    to_name: Annotated[str, DefaultIfInvalid] = ""
    type: Annotated[str, DefaultIfInvalid] = ""
    value: Annotated[JsonObject, DefaultIfInvalid] = {}
    score: Annotated[float | None, DefaultIfInvalid] = None
    id: Annotated[str | None, DefaultIfInvalid] = None
    meta: Annotated[ResultMetadata | None, DefaultIfInvalid] = None


type Result = tuple[Annotated[ResultItem, WrapValidator(_replace_non_object)], ...]


class VerbatimItem(ResultItem):
    """An item that is serialized exactly as it was received, with every unknown, null or malformed field."""

    source: JsonObject

    @model_validator(mode="before")
    @classmethod
    def _keep_source(cls, value: object) -> JsonObject:
        source = value.model_dump(exclude_none=True) if isinstance(value, ResultItem) else value
        return {**source, "source": source} if isinstance(source, dict) else {"source": {}}

    @model_serializer
    def _get_source(self) -> JsonObject:
        return self.source

    def get_parsed_fields(self) -> JsonObject:
        """Return the fields that a `ResultItem` with the same source has."""
        return {name: value for name, value in self if name != "source"}


class Annotation(BaseModel):
    """A submitted or skipped answer to a task. `result` is None if it is not a list."""

    model_config = ConfigDict(frozen=True)

    id: Annotated[int, DefaultIfInvalid] = 0
    result: Annotated[Result | None, DefaultIfInvalid] = None
    was_cancelled: Annotated[bool, DefaultIfInvalid] = False
    ground_truth: Annotated[bool, DefaultIfInvalid] = False
    lead_time: Annotated[float | None, DefaultIfInvalid] = None
    """The seconds for which the labelling screen displayed the task."""
    parent_prediction: Annotated[int | None, DefaultIfInvalid] = None
    created_at: Annotated[Timestamp | None, DefaultIfInvalid] = None
    updated_at: Annotated[Timestamp | None, DefaultIfInvalid] = None
    updated_by: Annotated[int | None, DefaultIfInvalid] = 0
    """The id of the user who last saved it. It is None if no user has, and 0 if that is unknown."""
    copy_provenance: Annotated[Provenance | None, DefaultIfInvalid] = None
    """The provenance of the prediction of which this is an untouched copy. The sync sets it."""


class StoredPrediction(BaseModel):
    """A row of Label Studio's predictions table."""

    model_config = ConfigDict(frozen=True)

    id: int
    model_version: str | None = None
    score: Annotated[float | None, DefaultIfInvalid] = None
    result: Annotated[tuple[VerbatimItem, ...], DefaultIfInvalid] = ()
    neighbors: Annotated[tuple[int, ...], DefaultIfInvalid] = ()


class Task(BaseModel):
    """A task with its annotations and predictions."""

    model_config = ConfigDict(frozen=True)

    id: int
    data: Annotated[TaskData, DefaultIfInvalid] = {}
    is_labeled: bool = False
    annotations: tuple[Annotation, ...] = ()
    predictions: tuple[StoredPrediction, ...] = ()
