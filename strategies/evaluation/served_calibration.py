"""Calibration of a model's confidence on the tasks that annotators are served.

A model's confidence is calibrated on the whole pool, but the query strategy selects the tasks on which it errs most.
This module applies Platt scaling to prequential outcomes: each prediction was made before its answer was known.

    logit(probability) = slope * logit(confidence) + intercept + query_offset * is_queried

The parameters have normal priors, so the calibration is defined with no outcomes, and each outcome's weight decays as
the model's training set grows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

# The priors and the decay were set on the demo, TREC and Banking77, and then evaluated on the other text data sets
# (benchmarks/pre_annotations.py).

# In the order slope, intercept, query offset. The means leave the confidence of a task that is not queried unchanged.
PRIOR_MEANS = (1.0, 0.0, -1.0)
PRIOR_DEVIATIONS = (0.3, 0.5, 0.5)
# An outcome's weight is the ratio of the two models' label counts to this power.
DECAY_EXPONENT = 2
# A design choice: this is added to both label counts, so that the first few outcomes do not decay at once.
LABEL_COUNT_OFFSET = 10
# A limit that keeps log-odds finite. It is about the distance from 1 of the highest single-label confidence.
CONFIDENCE_EPSILON = 0.005


class Outcome(NamedTuple):
    """A prediction that was made without its task's answer, compared with that answer."""

    confidence: float
    is_queried: bool
    """Whether the query strategy had selected the task."""
    label_count: int
    """The number of labels of the model that made the prediction."""
    is_correct: bool


@dataclass(frozen=True)
class Calibration:
    """A map from a model's confidence to the probability that its answer to a served task is correct."""

    parameters: tuple[float, ...] = PRIOR_MEANS
    """The slope, the intercept and the query offset."""

    def compute_probability(self, confidence: float, is_queried: bool) -> float:
        (features,) = _create_features(np.array([confidence]), np.array([is_queried]))
        return float(expit(features @ self.parameters))


def fit_calibration(outcomes: Sequence[Outcome], label_count: int) -> Calibration:
    """Return the maximum a posteriori calibration for a model that has `label_count` labels.

    The result is a deterministic function of the arguments, and the order of `outcomes` affects only rounding.
    """
    if not outcomes:
        return Calibration()
    confidences, is_queried, label_counts, is_correct = np.array(outcomes, float).T
    features = _create_features(confidences, is_queried)
    weights = _compute_weights(label_counts, label_count)
    prior_precisions = np.array(PRIOR_DEVIATIONS) ** -2

    def compute_objective(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        logits, prior_errors = features @ parameters, parameters - PRIOR_MEANS
        loss = weights @ (np.logaddexp(0, logits) - is_correct * logits) + prior_precisions @ prior_errors**2 / 2
        return loss, features.T @ (weights * (expit(logits) - is_correct)) + prior_precisions * prior_errors

    result = minimize(compute_objective, np.array(PRIOR_MEANS), jac=True, method="L-BFGS-B")
    return Calibration(tuple(result.x.tolist()))


def _create_features(confidences: np.ndarray, is_queried: np.ndarray) -> np.ndarray:
    """Return a (predictions, 3) matrix with one column for each parameter."""
    log_odds = logit(confidences.clip(CONFIDENCE_EPSILON, 1 - CONFIDENCE_EPSILON))
    return np.column_stack([log_odds, np.ones(len(confidences)), is_queried])


def _compute_weights(label_counts: np.ndarray, current_label_count: int) -> np.ndarray:
    """Return a weight that is 1 at `current_label_count`. Larger counts decay too, because a pinned model is older."""
    ratios = (label_counts + LABEL_COUNT_OFFSET) / (current_label_count + LABEL_COUNT_OFFSET)
    return np.asarray(np.minimum(ratios, 1 / ratios) ** DECAY_EXPONENT)
