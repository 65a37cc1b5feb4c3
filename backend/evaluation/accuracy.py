"""The accuracy of predicted answers. The status, exports and `simulate` all report it through these functions."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

from backend.domain.answers import TaskLabel, TaskPrediction
from backend.domain.control_tag import AnyControlTag, ControlTag
from backend.domain.keys import TaskKey
from backend.domain.status import Accuracy, ClassAccuracy, Proportion, TagAccuracy
from strategies.evaluation.confidence_intervals import ProportionEstimate


def estimate_proportion(success_count: int, sample_size: int) -> Proportion:
    """Return `success_count / sample_size` with its exact 95% interval."""
    estimate = ProportionEstimate.from_counts(success_count, sample_size)
    return Proportion(value=estimate.value, low=estimate.low, high=estimate.high, sample_size=estimate.n)


@dataclass(frozen=True)
class TagEvaluation:
    """The comparison of predicted with expected answers to one control tag. The counters are by class index."""

    is_correct: list[bool]
    true_positive_counts: Counter[int]
    predicted_counts: Counter[int]
    expected_counts: Counter[int]

    @property
    def accuracy(self) -> Proportion:
        return estimate_proportion(sum(self.is_correct), len(self.is_correct))

    @property
    def macro_f1(self) -> float:
        """The mean F1 of the classes that occur in an expected answer."""
        scores = [
            2 * self.true_positive_counts[index] / (self.predicted_counts[index] + expected_count)
            for index, expected_count in self.expected_counts.items()
        ]
        return sum(scores) / max(1, len(scores))

    @property
    def micro_f1(self) -> float:
        total_count = self.predicted_counts.total() + self.expected_counts.total()
        return 2 * self.true_positive_counts.total() / max(1, total_count)


def evaluate_answers[AnswerT: Hashable](
    tag: ControlTag[AnswerT], predicted_answers: Sequence[AnswerT | None], expected_answers: Sequence[AnswerT]
) -> TagEvaluation:
    """Compare two sequences of answers. A missing prediction is incorrect."""
    evaluation = TagEvaluation([], Counter(), Counter(), Counter())
    for predicted, expected in zip(predicted_answers, expected_answers, strict=True):
        predicted_classes = set() if predicted is None else set(tag.get_class_indices(predicted))
        expected_classes = set(tag.get_class_indices(expected))
        evaluation.is_correct.append(predicted is not None and tag.compute_loss(predicted, expected) == 0)
        evaluation.true_positive_counts.update(predicted_classes & expected_classes)
        evaluation.predicted_counts.update(predicted_classes)
        evaluation.expected_counts.update(expected_classes)
    return evaluation


def evaluate_predictions(
    tags: Sequence[AnyControlTag], predictions: Mapping[TaskKey, TaskPrediction], labels: Mapping[TaskKey, TaskLabel]
) -> Accuracy:
    """Return the accuracy on the keys of `predictions`: overall, by tag and by class."""
    incorrect_keys: set[TaskKey] = set()
    tag_accuracies = []
    for tag_index, tag in enumerate(tags):
        keys = [key for key in predictions if labels[key][tag_index] is not None]
        tag_predictions = (predictions[key][tag_index] for key in keys)
        predicted_answers = [prediction.answer if prediction else None for prediction in tag_predictions]
        evaluation = evaluate_answers(tag, predicted_answers, [labels[key][tag_index] for key in keys])
        incorrect_keys.update(
            key for key, is_correct in zip(keys, evaluation.is_correct, strict=True) if not is_correct
        )
        classes = tuple(
            ClassAccuracy(
                name=name,
                recall=estimate_proportion(evaluation.true_positive_counts[index], evaluation.expected_counts[index]),
                precision=estimate_proportion(
                    evaluation.true_positive_counts[index], evaluation.predicted_counts[index]
                ),
            )
            for index, name in enumerate(tag.class_names)
        )
        tag_accuracies.append(TagAccuracy(**dict(evaluation.accuracy), tag=tag.name, classes=classes))
    overall = estimate_proportion(len(predictions) - len(incorrect_keys), len(predictions))
    return Accuracy(**dict(overall), tags=tuple(tag_accuracies))
