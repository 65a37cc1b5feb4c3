"""The stopping criterion, which advises whether more labels will improve the model."""

from collections.abc import Sequence
from dataclasses import dataclass

from strategies.evaluation.confidence_intervals import ProportionEstimate

# Predictions are stable once this many consecutive versions each change at most `MAX_STABLE_CHANGE_RATE` of them.
# Both were set during development.
STABLE_VERSION_COUNT = 3
MAX_STABLE_CHANGE_RATE = 0.02
# A class without labels prevents stopping until there are `UNSEEN_CLASS_BASE_LABEL_COUNT` labels plus
# `LABELS_PER_UNSEEN_CLASS` for each such class. After that it is assumed not to occur. Both are design choices.
UNSEEN_CLASS_BASE_LABEL_COUNT = 300
LABELS_PER_UNSEEN_CLASS = 30


@dataclass(frozen=True)
class StoppingAdvice:
    """Whether to stop labelling, with an explanation for the user."""

    stop: bool
    reason: str


def get_stopping_advice(
    accuracy: ProportionEstimate,
    target_accuracy: float,
    change_rates: Sequence[float],
    unseen_class_count: int,
    label_count: int,
) -> StoppingAdvice:
    """Advise stopping at `target_accuracy`, or once predictions are stable (Bloodgood and Vijay-Shanker 2009).

    `change_rates` holds, for each model version, the fraction of a fixed sample on which its predictions differ from
    those of the previous version.
    """
    required_label_count = UNSEEN_CLASS_BASE_LABEL_COUNT + LABELS_PER_UNSEEN_CLASS * unseen_class_count
    if unseen_class_count and label_count < required_label_count:
        verb = "has" if unseen_class_count == 1 else "have"
        return StoppingAdvice(False, f"Go on: {unseen_class_count} of the classes {verb} no label yet.")
    if accuracy.low >= target_accuracy:
        detail = f"accuracy is at least {accuracy.low:.1%}, with {target_accuracy:.0%} asked for"
        return StoppingAdvice(True, f"The target is reached: {detail}.")
    recent_rates = change_rates[-STABLE_VERSION_COUNT:]
    if len(recent_rates) == STABLE_VERSION_COUNT and max(recent_rates) <= MAX_STABLE_CHANGE_RATE:
        detail = f"each of the last {STABLE_VERSION_COUNT} versions changed at most {max(recent_rates):.1%} of them"
        return StoppingAdvice(True, f"Predictions have settled: {detail}. More labels will add little.")
    if accuracy.value is not None and accuracy.value >= target_accuracy:
        detail = f"{accuracy.n} cannot show that {target_accuracy:.0%} is reached"
        return StoppingAdvice(False, f"Go on, or ask for more checks: {detail}.")
    detail = f" The last version changed {recent_rates[-1]:.1%} of the predictions." if recent_rates else ""
    return StoppingAdvice(False, f"Go on: the model is still learning.{detail}")
