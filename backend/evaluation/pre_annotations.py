"""The decision whether to pre-fill a predicted answer. The live loop and `simulate` both make it here."""

from collections.abc import Hashable
from dataclasses import dataclass, replace

from backend.domain.answers import Prediction
from backend.domain.control_tag import AnyControlTag
from backend.domain.tasks import Result
from strategies.evaluation.served_calibration import Calibration, Outcome


@dataclass(frozen=True, slots=True)
class ServedPrediction:
    """A model's answer to one control tag, made without the task's label. It need not have been displayed."""

    answer: Hashable
    confidence: float
    """The model's own confidence, before calibration."""
    is_queried: bool
    """Whether the query strategy had selected the task."""
    label_count: int
    """The number of labels of the model."""


def create_outcome(tag: AnyControlTag, prediction: ServedPrediction, expected: Hashable | None) -> Outcome | None:
    """Return the outcome of `prediction`, or None if it has no `expected` answer or selects nothing.

    An empty answer cannot be pre-filled. For a rare class it is nearly always correct, which would hide the errors of
    the answers that can.
    """
    if expected is None or prediction.answer == tag.empty_answer:
        return None
    is_correct = tag.compute_loss(prediction.answer, expected) == 0
    return Outcome(prediction.confidence, prediction.is_queried, prediction.label_count, is_correct)


def select_calibrated_result(
    tag: AnyControlTag,
    prediction: Prediction[Hashable],
    calibration: Calibration,
    is_queried: bool,
    min_probability: float,
) -> Result:
    """Return the result to pre-fill, which is empty if the calibrated probability is below `min_probability`."""
    probability = calibration.compute_probability(prediction.confidence, is_queried)
    return tag.select_pre_annotation(replace(prediction, confidence=probability), min_probability)
