"""Selection of the unlabelled items that a frozen model may annotate, with a bound on its error rate.

The holdout samples and the unlabelled items are a random split of one population. For any subset that is selected
independently of the true answers, the error count among its holdout samples is therefore hypergeometric, which bounds
the error count among its unlabelled items. The significance level is divided among the confidence thresholds that are
tested (as in Learn then Test, Angelopoulos et al. 2021), and among repeated evaluations.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.stats import binom, hypergeom

from strategies.classification.targets import encode_multi_hot

# The probability that the bound is violated, which gives the documented 95% confidence.
SIGNIFICANCE_LEVEL = 0.05
# The smallest sample that can show at that level that a rate exceeds one half: 0.5^5 < 0.05 < 0.5^4.
MIN_EVIDENCE_COUNT = 5

# The remaining constants are design choices. The validity of the bound does not depend on their values.

# The fractions of the population, most confident first, that are tested.
COVERAGE_LEVELS = (1, 0.97, 0.94, 0.9, 0.85, 0.8, 0.7, 0.6, 0.5, 0.35, 0.2)
# An item is not accepted if its duplicate count exceeds the median by more than this factor.
MAX_DUPLICATE_RATIO = 2
# A predicted class is suspected of containing another class's false negatives if it has this fraction of them.
MIN_CONFUSION_FRACTION = 1 / 3
# If less than this fraction is accepted, the number of additional holdout samples that would reach it is forecast.
TARGET_COVERAGE = 0.5
# The geometric grid of additional sample counts that the forecast searches.
MIN_ADDITIONAL_SAMPLE_COUNT = 10
MAX_ADDITIONAL_SAMPLE_COUNT = 20_000
FORECAST_GRID_SIZE = 150
# The weight of the model's own probabilities in the forecast, as a number of holdout samples.
FORECAST_PRIOR_SAMPLE_COUNT = 10
# The forecast requires an expected `MIN_EXPECTED_CLASS_SAMPLE_COUNT` samples of the class at this frequency quantile.
RARE_CLASS_QUANTILE = 0.2
MIN_EXPECTED_CLASS_SAMPLE_COUNT = 1.5 * MIN_EVIDENCE_COUNT


@dataclass(frozen=True)
class Predictions:
    """A model's predictions for a sequence of items."""

    probabilities: np.ndarray
    """Shape (items, classes)."""
    class_mask: np.ndarray
    """Shape (items, classes): True for each class of the predicted answer."""
    confidence: np.ndarray
    """Shape (items,): the probability that the entire predicted answer is correct."""

    @classmethod
    def from_items(
        cls,
        class_indices: Sequence[Collection[int]],
        class_probabilities: Sequence[Sequence[float]],
        confidence: Sequence[float],
        class_count: int,
    ) -> Self:
        """Create predictions from three sequences that have one entry for each item. They may be empty."""
        return cls(
            probabilities=np.array(class_probabilities, np.float32).reshape(len(class_indices), class_count),
            class_mask=encode_multi_hot(class_indices, class_count),
            confidence=np.array(confidence, np.float32),
        )


@dataclass(frozen=True)
class AcceptanceDecision:
    """The result of `decide_acceptance`."""

    accepted_mask: np.ndarray
    """For each unlabelled item, whether its prediction is accepted."""
    covered_mask: np.ndarray
    """For each holdout sample, whether it meets the confidence and class criteria of the accepted items."""
    withheld_classes: dict[int, int]
    """Maps each class that is not accepted to the class that lacks evidence: itself, or one confused with it."""
    additional_sample_count: int | None
    """The forecast number of further holdout samples for `TARGET_COVERAGE`: 0 if it is reached, None if unreachable."""


def decide_acceptance(
    pool: Predictions,
    holdout: Predictions,
    true_class_indices: Sequence[Collection[int]],
    max_error: float,
    evaluation_number: int,
    duplicate_counts: Sequence[int] | None = None,
) -> AcceptanceDecision:
    """Return the largest tested subset of the non-empty `pool` whose error rate is bounded by `max_error`.

    `true_class_indices` holds the annotators' answer for each item of `holdout`. `evaluation_number` counts, from 1,
    the distinct states on which this decision has been evaluated.

    `duplicate_counts` holds the number of tasks that each pool item represents. The bound holds even if the errors
    are on the items with the highest counts. Items with outlying counts are not accepted, because one annotation
    resolves all of their tasks.
    """
    true_class_mask = encode_multi_hot(true_class_indices, holdout.class_mask.shape[1])
    task_counts = np.ones(len(pool.confidence)) if duplicate_counts is None else np.asarray(duplicate_counts)
    significance = _compute_test_significance(evaluation_number)
    population_confidence = np.concatenate([pool.confidence, holdout.confidence])
    thresholds = np.quantile(population_confidence, 1 - np.array(COVERAGE_LEVELS), method="lower")
    decisions = (
        _evaluate_threshold(pool, holdout, true_class_mask, task_counts, threshold, max_error, significance)
        for threshold in thresholds
    )
    best_decision = max(decisions, key=lambda decision: int(decision.accepted_mask.sum()))
    if best_decision.accepted_mask.mean() >= TARGET_COVERAGE:
        return best_decision
    next_significance = _compute_test_significance(evaluation_number + 1)
    sample_count = _forecast_additional_sample_count(pool, holdout, true_class_mask, max_error, next_significance)
    return replace(best_decision, additional_sample_count=sample_count)


def _compute_test_significance(evaluation_number: int) -> float:
    """Return the significance level of one test. Over all thresholds and evaluations, it sums to the overall level."""
    return SIGNIFICANCE_LEVEL / (evaluation_number * (evaluation_number + 1)) / len(COVERAGE_LEVELS)


def _evaluate_threshold(
    pool: Predictions,
    holdout: Predictions,
    true_class_mask: np.ndarray,
    task_counts: np.ndarray,
    threshold: float,
    max_error: float,
    significance: float,
) -> AcceptanceDecision:
    """Return the decision for one confidence `threshold`. It accepts nothing if the hypergeometric test fails."""
    # The tested subset depends only on the predictions. A bound on its error count also holds for any subset of it.
    confident_class_counts = (holdout.class_mask & (holdout.confidence >= threshold)[:, None]).sum(axis=0)
    undersampled_classes = np.flatnonzero(confident_class_counts < MIN_EVIDENCE_COUNT).tolist()
    tested_pool_mask = _select_confident_items(pool, threshold, undersampled_classes)
    tested_holdout_mask = _select_confident_items(holdout, threshold, undersampled_classes)

    withheld_classes = {class_index: class_index for class_index in undersampled_classes}
    withheld_classes |= _find_unverified_classes(pool, holdout, true_class_mask, tested_holdout_mask)
    accepted_mask = _select_confident_items(pool, threshold, list(withheld_classes))
    accepted_mask &= task_counts <= MAX_DUPLICATE_RATIO * np.median(task_counts)
    covered_mask = _select_confident_items(holdout, threshold, list(withheld_classes))

    sample_size = tested_holdout_mask.sum()
    population_size = tested_pool_mask.sum() + sample_size
    sample_error_count = _get_error_mask(holdout, true_class_mask)[tested_holdout_mask].sum()
    # The null hypothesis is the smallest error count in the population that could violate `max_error`.
    null_error_count = sample_error_count + _count_allowed_errors(task_counts[accepted_mask], max_error) + 1
    if (
        not accepted_mask.any()
        or hypergeom.cdf(sample_error_count, population_size, null_error_count, sample_size) > significance
    ):
        accepted_mask, covered_mask = np.zeros_like(accepted_mask), np.zeros_like(covered_mask)
    return AcceptanceDecision(accepted_mask, covered_mask, withheld_classes, additional_sample_count=0)


def _get_error_mask(holdout: Predictions, true_class_mask: np.ndarray) -> np.ndarray:
    return np.asarray((holdout.class_mask != true_class_mask).any(axis=1))


def _count_allowed_errors(task_counts: np.ndarray, max_error: float) -> int:
    """Return how many items may be incorrect within `max_error`, if they are those with the highest `task_counts`."""
    worst_case_task_errors = np.sort(task_counts)[::-1].cumsum()
    return int(np.sum(worst_case_task_errors <= max_error * task_counts.sum()))


def _select_confident_items(predictions: Predictions, threshold: float, excluded_classes: list[int]) -> np.ndarray:
    """Return the mask of the non-empty predictions that reach `threshold` and contain none of `excluded_classes`."""
    has_class = predictions.class_mask.any(axis=1)
    has_excluded_class = predictions.class_mask[:, excluded_classes].any(axis=1)
    return np.asarray((predictions.confidence >= threshold) & has_class & ~has_excluded_class)


def _find_unverified_classes(
    pool: Predictions, holdout: Predictions, true_class_mask: np.ndarray, tested_mask: np.ndarray
) -> dict[int, int]:
    """Return the classes to withhold, each mapped to the class whose recall or precision is not shown to exceed 0.5.

    A low overall error rate does not exclude a class with low precision, or a rare class with low recall.
    """
    class_count = true_class_mask.shape[1]
    withheld_classes: dict[int, int] = {}
    for class_index in range(class_count):
        is_positive = true_class_mask[:, class_index]
        is_false_negative = tested_mask & is_positive & ~holdout.class_mask[:, class_index]
        if not _is_rate_below_half(is_false_negative.sum(), is_positive.sum()):
            observed_confusion_mask = holdout.class_mask[is_false_negative].any(axis=0)
            confused_classes = np.flatnonzero(_predict_confusion_mask(pool, class_index) | observed_confusion_mask)
            withheld_classes |= dict.fromkeys(confused_classes.tolist(), class_index)
    for class_index in range(class_count):
        is_predicted = tested_mask & holdout.class_mask[:, class_index]
        is_false_positive = is_predicted & ~true_class_mask[:, class_index]
        if not _is_rate_below_half(is_false_positive.sum(), is_predicted.sum()):
            withheld_classes[class_index] = class_index
    return withheld_classes


def _predict_confusion_mask(pool: Predictions, class_index: int) -> np.ndarray:
    """Return the mask of the predicted classes in which the model expects the false negatives of `class_index`."""
    false_negative_probabilities = pool.probabilities[:, class_index] * ~pool.class_mask[:, class_index]
    expected_counts = false_negative_probabilities @ pool.class_mask
    min_count = min(expected_counts.max(), MIN_CONFUSION_FRACTION * expected_counts.sum())
    return np.asarray((expected_counts >= min_count) & (expected_counts > 0))


def _is_rate_below_half(event_count: int, trial_count: int) -> bool:
    """Return whether a one-sided binomial test at `SIGNIFICANCE_LEVEL` shows that the event rate is below 0.5."""
    return bool(binom.cdf(event_count, trial_count, 0.5) <= SIGNIFICANCE_LEVEL)


def _forecast_additional_sample_count(
    pool: Predictions, holdout: Predictions, true_class_mask: np.ndarray, max_error: float, significance: float
) -> int | None:
    """Return the forecast number of further holdout samples for `TARGET_COVERAGE`, or None if it is unreachable.

    The forecast extrapolates the observed rates, with the model's probabilities as a prior.
    """
    sample_count = len(true_class_mask)
    error_mask = _get_error_mask(holdout, true_class_mask)
    grid = np.geomspace(
        sample_count + MIN_ADDITIONAL_SAMPLE_COUNT, sample_count + MAX_ADDITIONAL_SAMPLE_COUNT, FORECAST_GRID_SIZE
    )
    total_counts = np.unique(grid.astype(int))
    is_sufficient = np.zeros(len(total_counts), bool)
    for coverage in COVERAGE_LEVELS:
        if coverage < TARGET_COVERAGE:
            continue
        threshold = np.quantile(pool.confidence, 1 - coverage, method="lower")
        tested_mask = holdout.confidence >= threshold
        predicted_error_rate = 1 - pool.confidence[pool.confidence >= threshold].mean()
        prior_error_rate = min(predicted_error_rate, max_error / 2)
        error_rate = _smooth_rate(error_mask[tested_mask].sum(), tested_mask.sum(), prior_error_rate)
        tested_counts = (total_counts * coverage).astype(int)
        is_sufficient |= binom.cdf(np.ceil(error_rate * tested_counts), tested_counts, max_error) <= significance

    # The rarest classes may stay undersampled, because each withholds only the few classes that it is confused with.
    class_frequencies = _smooth_rate(true_class_mask.sum(axis=0), sample_count, pool.probabilities.mean(axis=0))
    rare_class_frequency = np.quantile(class_frequencies, RARE_CLASS_QUANTILE, method="lower")
    is_sufficient &= total_counts * rare_class_frequency >= MIN_EXPECTED_CLASS_SAMPLE_COUNT
    return int(total_counts[is_sufficient][0] - sample_count) if is_sufficient.any() else None


def _smooth_rate(event_count: np.ndarray, trial_count: int, prior_rate: np.ndarray | float) -> np.ndarray:
    """Return the event rate after adding `FORECAST_PRIOR_SAMPLE_COUNT` pseudo-observations at `prior_rate`."""
    smoothed_event_count = event_count + FORECAST_PRIOR_SAMPLE_COUNT * prior_rate
    return np.asarray(smoothed_event_count / (trial_count + FORECAST_PRIOR_SAMPLE_COUNT))
