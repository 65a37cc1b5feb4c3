"""The pre-annotations that a simulated annotator is served."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass

from backend.domain.control_tag import AnyControlTag
from backend.domain.keys import TaskKey
from backend.domain.options import Options
from backend.evaluation.pre_annotations import ServedPrediction, create_outcome, select_calibrated_result
from backend.simulation.interfaces import StepResult
from strategies.evaluation.served_calibration import Outcome, fit_calibration


@dataclass(frozen=True)
class PreAnnotationCounts:
    """How many served tasks had a pre-filled answer, and how many of those answers were correct."""

    pre_filled_count: int = 0
    correct_count: int = 0


class ServedTaskRecorder:
    """Pre-fills the tasks of one trial by the live loop's rule, and counts the results."""

    def __init__(
        self,
        tag: AnyControlTag,
        options: Options,
        given_answers: Mapping[TaskKey, Hashable],
        true_answers: Mapping[TaskKey, Hashable],
    ) -> None:
        """The calibration sees only the annotator's `given_answers`. The counts use `true_answers`."""
        self._tag = tag
        self._options = options
        self._given_answers = given_answers
        self._true_answers = true_answers
        self._outcomes: list[Outcome] = []
        self._pre_filled_correctness: list[bool] = []

    def get_counts(self) -> PreAnnotationCounts:
        return PreAnnotationCounts(len(self._pre_filled_correctness), sum(self._pre_filled_correctness))

    def serve_batch(self, step: StepResult, label_count: int) -> None:
        """Serve the tasks that `step` selected at `label_count` labels. Their answers affect only later batches."""
        tag, options = self._tag, self._options
        calibration = fit_calibration(self._outcomes, label_count)
        for key, prediction in step.selected_predictions.items():
            if not prediction:
                continue
            is_queried = key not in step.holdout_keys
            result = select_calibrated_result(tag, prediction, calibration, is_queried, options.min_probability)
            # A holdout sample is never pre-filled, but its outcome is used.
            if result and is_queried and options.suggest:
                loss = tag.compute_loss(tag.parse_result(result), self._true_answers[key])
                self._pre_filled_correctness.append(loss == 0)
            served = ServedPrediction(prediction.answer, prediction.confidence, is_queried, label_count)
            if outcome := create_outcome(tag, served, self._given_answers[key]):
                self._outcomes.append(outcome)
