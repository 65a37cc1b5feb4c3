"""Answers and their provenance. The value of an answer is opaque outside its annotation type."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from enum import StrEnum


class Provenance(StrEnum):
    """Who or what produced an answer. Only an annotator's answer is trained on or used to measure accuracy."""

    ANNOTATOR = "annotator"
    DUPLICATE = "duplicate"
    """Copied from an annotator's answer to a task with the same key."""
    MODEL_BOUNDED = "model_bounded"
    """Written by `accept`, under its error bound."""
    MODEL_UNBOUNDED = "model_unbounded"
    IMPORTED = "imported"
    """Another system's prediction, which was converted into an annotation that no annotator has saved."""


@dataclass(frozen=True, slots=True)
class Vote[AnswerT: Hashable]:
    """One annotation's answer to one control tag."""

    answer: AnswerT
    is_ground_truth: bool = False
    provenance: Provenance = Provenance.ANNOTATOR


@dataclass(frozen=True, slots=True)
class Prediction[AnswerT: Hashable]:
    """An answer that no annotator gave to this task: a model's, or that of a duplicate."""

    answer: AnswerT
    confidence: float
    """The probability that the whole answer is correct."""
    margin: float
    """The distance from the decision boundary, from 0 to 1."""
    class_probabilities: Sequence[float] = ()
    """One probability for each of the tag's classes. It is empty for a duplicate."""
    provenance: Provenance = Provenance.MODEL_UNBOUNDED

    @classmethod
    def from_duplicate(cls, answer: AnswerT) -> Prediction[AnswerT]:
        """Return the prediction for a task whose duplicate an annotator answered with `answer`."""
        return cls(answer, confidence=1.0, margin=1.0, provenance=Provenance.DUPLICATE)


type TaskLabel = tuple[Hashable | None, ...]
"""The annotators' aggregated answer to each control tag of a project, or None where there is none."""

type TaskPrediction = tuple[Prediction[Hashable] | None, ...]
"""The prediction for each control tag of a project, or None where there is none."""
