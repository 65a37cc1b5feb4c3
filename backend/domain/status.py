"""The status that the server reports, and that the command line, the dashboard and the metrics display.

Each alias is the key in the output of `status --json`.
"""

from enum import StrEnum
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, SerializerFunctionWrapHandler, model_serializer


class StatusModel(BaseModel):
    """An immutable record that is serialized under its aliases."""

    model_config = ConfigDict(frozen=True, validate_by_name=True, serialize_by_alias=True)


class ProjectState(StrEnum):
    ACTIVE = "active"
    PAUSED = "paused"
    DETACHING = "detaching"
    DETACHED = "detached"


class Proportion(StatusModel):
    """An estimated proportion with its 95% confidence interval. `value` is None for an empty sample."""

    value: float | None
    low: float
    high: float
    sample_size: Annotated[int, Field(alias="n")]

    def format_interval(self) -> str:
        """Return the estimate as text, such as `90.0% (55.5% to 99.7%, of 10)`."""
        if not self.sample_size:
            return "not measured yet"
        return f"{self.value:.1%} ({self.low:.1%} to {self.high:.1%}, of {self.sample_size:,})"


class ClassAccuracy(StatusModel):
    name: str
    recall: Proportion
    precision: Proportion


class TagAccuracy(Proportion):
    """The accuracy of the answers to one control tag."""

    tag: str
    classes: tuple[ClassAccuracy, ...]


class Accuracy(Proportion):
    """The proportion of tasks whose every answer is correct."""

    tags: Annotated[tuple[TagAccuracy, ...], Field(alias="questions")]


class Agreement(StatusModel):
    """How often an annotator's first answer was the prediction, when it was displayed and when it was hidden."""

    displayed: Annotated[Proportion, Field(alias="with_suggestion")]
    hidden: Annotated[Proportion, Field(alias="without_suggestion")]


class ClassCount(StatusModel):
    tag: str
    name: str
    label_count: Annotated[int, Field(alias="labels")]


class OrphanedValue(StatusModel):
    """A value that annotations hold and the label config lacks."""

    tag: str
    value: str
    annotation_count: Annotated[int, Field(alias="annotations")]


class EmptyAnswer(StatusModel):
    """A single-choice tag that every annotator of a task left empty."""

    task_id: Annotated[int, Field(alias="task")]
    tag: str


class LabelIssueStatus(StatusModel):
    """A label that the model disagrees with."""

    task_id: Annotated[int, Field(alias="task")]
    tag: str
    given_classes: Annotated[list[str], Field(alias="given")]
    predicted_classes: Annotated[list[str], Field(alias="likelier")]
    score: Annotated[float, Field(alias="doubt")]
    excerpt: str


class ModelVersion(StatusModel):
    """The figures of a model at the time when it was saved as a version."""

    number: Annotated[int, Field(alias="version")]
    saved_at: str
    label_count: Annotated[int, Field(alias="labels")]
    training_label_count: Annotated[int, Field(alias="trained_on")]
    pool_size: Annotated[int, Field(alias="pool")]
    config_hash: Annotated[str, Field(alias="form")]
    run_id: Annotated[str | None, Field(alias="run")]
    accuracy: Proportion
    change_rate: Annotated[float | None, Field(alias="changed")]
    """The fraction of a fixed sample on which it differs from the previous version."""
    has_file: Annotated[bool, Field(alias="kept")] = True


class Advice(StatusModel):
    should_stop: Annotated[bool, Field(alias="stop")]
    reason: str


class HoldoutCounts(StatusModel):
    answered_count: Annotated[int, Field(alias="answered")]
    pending_count: Annotated[int, Field(alias="waiting")]


class TrainingReport(StatusModel):
    """What a worker reports about a fine-tuning job."""

    model: str
    self_training: str
    device: str
    step_count: Annotated[int | None, Field(alias="steps")] = None
    pseudo_label_count: Annotated[int | None, Field(alias="pseudo_labels")] = None
    accepted_share: float | None = None
    """For images, the fraction of pseudo-labels that pass the confidence threshold."""
    class_entropy: float | None = None
    """The entropy of the classes of those pseudo-labels, in nats."""


class FineTuningReport(TrainingReport):
    run_id: Annotated[str, Field(alias="run")]
    label_count: Annotated[int, Field(alias="labels")]


class FineTuningStatus(StatusModel):
    is_enabled: Annotated[bool, Field(alias="enabled")] = True
    is_running: Annotated[bool, Field(alias="running")]
    is_requested: Annotated[bool, Field(alias="requested")]
    run_count: Annotated[int, Field(alias="runs")]
    last_run: Annotated[FineTuningReport | None, Field(alias="last")]
    model_share: Annotated[float, Field(alias="share")]
    """The weight of the fine-tuned embeddings in the model, as a fraction of the total."""

    def format_summary(self) -> str:
        """Return one or two sentences on the latest run and on the next."""
        activity = "A run is in progress." if self.is_running else "A requested run is waiting." * self.is_requested
        if not (run := self.last_run):
            return activity or ("No run yet." if self.is_enabled else "It is disabled, because the model is `linear`.")
        details = [f"{run.model} with {run.self_training}, at {run.label_count:,} labels, on {run.device}"]
        if run.accepted_share is not None:
            entropy = f"a class entropy of {run.class_entropy or 0:.2f} nats"
            details.append(f"{run.accepted_share:.0%} of the pseudo-labels accepted, with {entropy}")
        details.append(f"{self.model_share:.0%} of the model")
        return f"Run {self.run_count}: {'; '.join(details)}. {activity}".strip()


class UnreadableTask(StatusModel):
    task_id: Annotated[int, Field(alias="task")]
    cause: str


class ConnectionStatus(StatusModel):
    """The part of the status that is known once Label Studio has returned the project."""

    title: str | None
    url: str
    is_pre_labelling_enabled: Annotated[bool, Field(alias="pre_labelling")]
    worker_counts: Annotated[dict[str, int], Field(alias="workers")] = {}
    notes: tuple[str, ...] = ()


class ProgressStatus(StatusModel):
    """The part of the status that is known once the tasks have been read."""

    task_count: Annotated[int, Field(alias="tasks")]
    distinct_count: Annotated[int, Field(alias="distinct")]
    embedded_count: Annotated[int, Field(alias="embedded")]
    label_count: Annotated[int, Field(alias="labels")]
    model_annotated_count: Annotated[int, Field(alias="labelled_by_model")]
    waiting_count: Annotated[int, Field(alias="waiting")]
    class_counts: Annotated[tuple[ClassCount, ...], Field(alias="classes")]
    orphaned_values: tuple[OrphanedValue, ...] = ()
    empty_answer_task_count: Annotated[int, Field(alias="tasks_with_empty_answers")] = 0
    empty_answers: tuple[EmptyAnswer, ...] = ()
    queue_length: Annotated[int, Field(alias="queue")]
    encoder_names: Annotated[tuple[str, ...], Field(alias="encoders")]
    fine_tuning: Annotated[FineTuningStatus, Field(alias="deep")]
    unreadable_count: Annotated[int, Field(alias="unreadable")]
    unreadable_tasks: tuple[UnreadableTask, ...]
    round_count: Annotated[int, Field(alias="rounds")]
    model_name: Annotated[str | None, Field(alias="model")]
    learned_label_count: Annotated[int, Field(alias="model_labels")]


class QualityStatus(StatusModel):
    """The part of the status that is known once a round has run."""

    accuracy: Accuracy
    agreement: Agreement
    label_issues: Annotated[tuple[LabelIssueStatus, ...], Field(alias="doubtful")]
    versions: tuple[ModelVersion, ...]
    advice: Advice
    holdout: Annotated[HoldoutCounts, Field(alias="checks")]


class LoopStatus(StatusModel):
    """What a project's thread last reported. It is stored, so that commands can read it."""

    error: str | None = None
    connection: ConnectionStatus | None = None
    progress: ProgressStatus | None = None
    quality: QualityStatus | None = None


class ProjectStatus(LoopStatus):
    """A project's state, with what its thread last reported."""

    id: int
    state: ProjectState
    reason: str | None
    """Why it is paused or detached."""
    pinned_version: Annotated[int | None, Field(alias="pinned")]

    @model_serializer(mode="wrap")
    def _flatten_sections(self, serialize: SerializerFunctionWrapHandler) -> dict[str, object]:
        """Serialize the keys of each known section beside the project's own."""
        fields: dict[str, object] = serialize(self)
        sections = [fields.pop(name) for name in ("connection", "progress", "quality")]
        for section in sections:
            if isinstance(section, dict):
                fields |= section
        return fields


class ServerStatus(StatusModel):
    """The status of a data directory."""

    is_server_running: Annotated[bool, Field(alias="server_running")]
    data_directory: Annotated[str, Field(alias="data_dir")]
    notes: tuple[str, ...]
    projects: tuple[ProjectStatus, ...]
