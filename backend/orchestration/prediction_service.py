"""The results that annotators see: the pre-annotations in the queue, and the replies to /predict."""

from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field

from backend.annotation_types.project_learner import ProjectLearner
from backend.annotation_types.project_model import ProjectModel
from backend.domain.answers import Prediction, TaskPrediction
from backend.domain.keys import TaskKey
from backend.domain.tasks import Result, Task
from backend.evaluation.pre_annotations import select_calibrated_result
from backend.orchestration.prediction_history import QueueCalibration
from backend.task_sync.task_index import TaskIndex


@dataclass(frozen=True)
class PreAnnotation:
    """The result to pre-fill, which is empty if no tag's answer is probable enough."""

    result: Result
    margin: float
    """The smallest margin of the tags' predictions."""
    model_predictions: TaskPrediction | None = None
    """The model's uncalibrated predictions, whether or not they are pre-filled."""


@dataclass
class PredictionRequest:
    """A /predict request that waits for its tasks to be embedded."""

    tasks: Sequence[Task]
    deadline: float
    reply: Future[list[PreAnnotation | None]] = field(default_factory=Future)

    def decline(self) -> None:
        """Reply with no prediction for any task."""
        self.reply.set_result([None] * len(self.tasks))


@dataclass(frozen=True)
class ServedModel:
    """The latest or the pinned model, with the state of the project in which it is served."""

    model: ProjectModel
    learner: ProjectLearner
    index: TaskIndex
    holdout_keys: Collection[TaskKey]
    calibration: QueueCalibration = field(default_factory=QueueCalibration)

    @property
    def name(self) -> str:
        """A description for the status, such as `version 3 (pinned), 40 labels, run 1a2b3c4d`."""
        parts = [f"version {self.model.version} (pinned)"] if self.model.version else []
        parts.append(f"{self.model.label_count} labels")
        if run_id := self.model.pipeline.run_id:
            parts.append(f"run {run_id}")
        return ", ".join(parts)

    def predict(self, keys: Collection[TaskKey]) -> dict[TaskKey, TaskPrediction]:
        """Return the predictions for those of `keys` that are embedded, or none if the model has no labels."""
        features = self.learner.features
        embedded_keys = sorted(features.get_embedded_keys(keys)) if self.model.label_count else []
        return self.model.predict(features.store.get_embeddings, embedded_keys)

    def predict_unseen(self, keys: Iterable[TaskKey]) -> dict[TaskKey, TaskPrediction]:
        """Return the predictions for those of `keys` that no part of the model was trained on."""
        return self.predict(set(keys) - self.model.training_keys)

    def must_hide(self, task_id: int, key: TaskKey | None) -> bool:
        """Return whether a task must have no pre-annotation. The duplicates of an answered holdout sample may."""
        return not self.learner.options.suggest or self.is_holdout_sample(task_id, key)

    def is_holdout_sample(self, task_id: int, key: TaskKey | None) -> bool:
        """Return whether the answer to a task measures accuracy, or will."""
        return key in self.holdout_keys and (key not in self.index.labels or task_id in self.index.answered_ids)

    def create_pre_annotations(self, keys: Sequence[TaskKey | None]) -> list[PreAnnotation | None]:
        """Return the pre-annotation for each key, or None if there is no prediction. It ignores `must_hide`."""
        predictions = self.predict({key for key in keys if key is not None})
        return [None if key is None else self._create_pre_annotation(key, predictions.get(key)) for key in keys]

    def _create_pre_annotation(self, key: TaskKey, model_predictions: TaskPrediction | None) -> PreAnnotation | None:
        label = self.index.labels.get(key)
        min_probability, is_queried = self.learner.options.min_probability, key in self.calibration.queried_keys
        result: Result = ()
        margins = []
        for tag_index, tag in enumerate(self.model.tags):
            prediction = model_predictions[tag_index] if model_predictions else None
            if label and label[tag_index] is not None:
                prediction = Prediction.from_duplicate(label[tag_index])
                result += tag.select_pre_annotation(prediction, min_probability)
            elif prediction:
                calibration = self.calibration.get_calibration(tag)
                result += select_calibrated_result(tag, prediction, calibration, is_queried, min_probability)
            if prediction:
                margins.append(prediction.margin)
        if (config := self.learner.config).conditions:
            # A follow-up question is pre-filled only together with the answer that displays it.
            hidden_names = {config.control_tags[index].name for index in config.find_hidden_tags(result)}
            result = tuple(item for item in result if item.from_name not in hidden_names)
        return PreAnnotation(result, min(margins), model_predictions) if margins else None
