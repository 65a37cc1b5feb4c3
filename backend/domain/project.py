"""The stored state of an attached project."""

from enum import StrEnum

from pydantic import BaseModel, ConfigDict

from backend.domain.encoders import EncoderSpec
from backend.domain.fields import InputField
from backend.domain.keys import TaskKey
from backend.domain.options import ModelName, Options, PresetName
from backend.domain.status import FineTuningReport, LoopStatus, ProjectState


class StoredModel(BaseModel):
    """An immutable record whose field names are part of the data directory's format."""

    model_config = ConfigDict(frozen=True)


class HoldoutStatus(StrEnum):
    """The state of a task key that has been drawn as a holdout sample."""

    ACTIVE = "active"
    """It measures accuracy, and is not trained on."""
    CONSUMED = "consumed"
    """The query strategy has selected it, so it is a training label."""
    RETIRED = "retired"
    """`accept` has annotated the tasks that it represented."""


class ProjectSettings(StoredModel):
    """The two settings of a Label Studio project that labelloop changes. None leaves a setting unchanged."""

    sampling: str | None = None
    model_version: str | None = None


class EncoderSelectionInputs(StoredModel):
    """The settings on which the selection of encoders depends."""

    input_fields: tuple[InputField, ...]
    has_other_modality: bool = False
    encoder: str | None
    weights_fingerprint: str
    preset: PresetName
    model: ModelName


class EncoderSelection(StoredModel):
    """The frozen encoders of a project, with the inputs and the sample of tasks for which they were selected."""

    inputs: EncoderSelectionInputs
    sample_keys: tuple[TaskKey, ...]
    encoders: tuple[EncoderSpec, ...]


class FineTuningRun(StoredModel):
    """The latest completed fine-tuning run of a project."""

    encoder: EncoderSpec
    training_keys: tuple[TaskKey, ...]
    tag_name: str
    class_names: tuple[str, ...]
    options: Options
    report: FineTuningReport
    request_count: int
    """The project's `fine_tuning_request_count` when the run started."""
    run_count: int


class Project(StoredModel):
    """One row of the `projects` table."""

    id: int
    state: ProjectState
    reason: str | None = None
    """Why it is paused or detached."""
    created_at: int | None = None
    """Its creation time in Label Studio, which distinguishes it from another project with the same id."""
    original_settings: ProjectSettings | None = None
    """The values that `detach` restores."""
    imported_version: str = ""
    """The model version of the other predictions that the stored tasks hold, and that ours contain copies of."""
    claim_prediction_id: int | None = None
    """One of our predictions. It is set while our settings are applied, so any other value is a user's change.

    If that prediction has been deleted, Label Studio itself may have cleared the model version.
    """
    extra_params: str | None = None
    """The ML backend's extra parameters, as JSON."""
    value_mappings: dict[str, dict[str, str]] = {}
    tag_first_seen_times: dict[str, float] = {}
    """For each control tag's name, the time since which it is known to have been in the label config."""
    synced_at: float | None = None
    """The time on Label Studio's clock up to which all changes have been read."""
    missing_since: float | None = None
    """The time since which Label Studio has answered 404 for it."""
    fine_tuning_request_count: int = 0
    holdout_request_count: int = 0
    """The total number of holdout samples that users have requested, in addition to `check_share`."""
    fulfilled_holdout_request_count: int = 0
    pinned_version: int | None = None
    evaluation_hashes: tuple[str, ...] = ()
    """A hash of each state of the model and the holdout sample that `accept` has evaluated."""
    encoder_selection: EncoderSelection | None = None
    fine_tuning_run: FineTuningRun | None = None
    status: LoopStatus = LoopStatus()
    thread_error: str | None = None
    """The supervisor's report that the project's thread has died or is blocked."""
