"""The predictions that a project's queued tasks had before they were answered, and the calibration on them."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from backend.annotation_types.project_model import ProjectModel
from backend.domain.answers import Prediction, TaskLabel, TaskPrediction
from backend.domain.control_tag import AnyControlTag
from backend.domain.keys import TaskKey
from backend.evaluation.pre_annotations import ServedPrediction, create_outcome
from backend.storage.database import Database, StoredPrediction
from strategies.evaluation.served_calibration import Calibration, fit_calibration

# A limit on the time of a round. Two parameters need no larger sample.
MAX_OUT_OF_FOLD_COUNT = 1000


@dataclass(frozen=True)
class QueueCalibration:
    """What one round needs to calibrate the predictions for the queue."""

    by_tag_name: Mapping[str, Calibration] = field(default_factory=dict)
    queried_keys: Collection[TaskKey] = ()
    """The tasks that the query strategy has selected. The model errs more on them than on the reserve."""

    def get_calibration(self, tag: AnyControlTag) -> Calibration:
        return self.by_tag_name.get(tag.name, Calibration())


class PredictionHistory:
    """Stores the last prediction that was computed for each queued task and tag while the task had no label."""

    def __init__(self, database: Database, project_id: int, tags: Sequence[AnyControlTag]) -> None:
        self._database = database
        self._project_id = project_id
        self._previous_head_keys: Collection[TaskKey] = ()
        self._predictions: dict[str, dict[TaskKey, ServedPrediction]] = {tag.name: {} for tag in tags}
        tag_by_name = {tag.name: tag for tag in tags}
        for stored in database.list_served_predictions(project_id):
            # The label config may have lost the tag or the class.
            tag = tag_by_name.get(stored.tag_name)
            if tag and (answer := tag.parse_result(stored.result)) is not None:
                prediction = ServedPrediction(answer, stored.confidence, stored.is_queried, stored.label_count)
                self._predictions[tag.name][stored.key] = prediction

    def record_predictions(
        self, model: ProjectModel, predictions: Mapping[TaskKey, TaskPrediction], queried_keys: Collection[TaskKey]
    ) -> None:
        """Store `model`'s `predictions` for tasks that have no label, except those that it was trained on."""
        changed_rows = []
        for key in predictions.keys() - model.training_keys:
            for tag, prediction in zip(model.tags, predictions[key], strict=True):
                if not prediction:
                    continue
                confidence, is_queried, label_count = prediction.confidence, key in queried_keys, model.label_count
                served = ServedPrediction(prediction.answer, confidence, is_queried, label_count)
                if self._predictions[tag.name].get(key) != served:
                    self._predictions[tag.name][key] = served
                    result = tag.format_result(prediction)
                    changed_rows.append(StoredPrediction(key, tag.name, result, confidence, is_queried, label_count))
        self._database.save_served_predictions(self._project_id, changed_rows)

    def calibrate_round(
        self, model: ProjectModel, labels: Mapping[TaskKey, TaskLabel], head_keys: Collection[TaskKey]
    ) -> QueueCalibration:
        """Return the calibration of `model` for a new round, whose query strategy has selected `head_keys`.

        The previous head still counts as queried, because an annotator opens a task from it before this round ends.
        """
        calibrations = {}
        for tag_index, (tag, tag_model) in enumerate(zip(model.tags, model.models, strict=True)):
            served = self._predictions[tag.name]
            unserved_keys = [key for key in labels if key not in served]
            out_of_fold = tag_model.predict_out_of_fold(sorted(unserved_keys)[:MAX_OUT_OF_FOLD_COUNT])
            predictions = [
                *served.items(),
                *_convert_out_of_fold(out_of_fold, min(len(unserved_keys), model.label_count)),
            ]
            outcomes = [
                outcome
                for key, prediction in predictions
                if key in labels and (outcome := create_outcome(tag, prediction, labels[key][tag_index]))
            ]
            calibrations[tag.name] = fit_calibration(outcomes, model.label_count)
        queried_keys = {*self._previous_head_keys, *head_keys}
        self._previous_head_keys = head_keys
        return QueueCalibration(calibrations, queried_keys)


def _convert_out_of_fold(
    predictions: Mapping[TaskKey, Prediction[Hashable]], unserved_count: int
) -> Iterable[tuple[TaskKey, ServedPrediction]]:
    """Yield the out-of-fold `predictions` of labels from outside the queue, which stand in for a served history.

    They are attributed to a model of `unserved_count` labels, so their weight decays as labels arrive from the queue.
    """
    for key, prediction in predictions.items():
        yield key, ServedPrediction(prediction.answer, prediction.confidence, False, unserved_count)
