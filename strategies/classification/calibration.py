"""Stacking of linear heads into calibrated probabilities, fitted on out-of-fold scores."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit, softmax

from strategies.classification.targets import ClassTargets, MultiLabelTargets
from strategies.evaluation.metrics import compute_margin

# All constants in this module were set during development, on the benchmark data sets (docs/benchmarks.md).

# The standard deviation of the normal prior of each class bias.
BIAS_PRIOR_DEVIATION = 0.5
# The prior mean of a multi-label bias is this far below the log-odds of its class.
MULTI_LABEL_BIAS_OFFSET = 0.5
# The assumed fraction of random labels. Without it, one wrong label on a confident item flattens all probabilities.
LABEL_NOISE_RATE = 0.01
# The upper limit of the correction for selection bias in `compute_logit_scales`.
MAX_LOGIT_SCALE = 1.45


def fit_stacking_weights(
    scores: np.ndarray,
    targets: ClassTargets,
    weight_prior_means: np.ndarray,
    weight_prior_deviations: np.ndarray,
    bias_prior_deviation: float = BIAS_PRIOR_DEVIATION,
    bias_prior_means: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the maximum a posteriori weights a >= 0 and biases b of p = softmax(sum_k a_k scores_k + b).

    `scores` has shape (heads, targets, classes), and each row comes from a head that was fitted without that target.
    All priors are normal, and `bias_prior_means` defaults to zero. For `MultiLabelTargets`, one sigmoid for each
    class replaces the softmax.
    """
    head_count = len(scores)
    if bias_prior_means is None:
        bias_prior_means = np.zeros(targets.class_count)
    prior_means = np.concatenate([weight_prior_means, bias_prior_means])
    prior_deviations = np.concatenate([weight_prior_deviations, np.full(targets.class_count, bias_prior_deviation)])
    flat_scores = scores.reshape(head_count, -1)
    compute_loss = _compute_sigmoid_loss if isinstance(targets, MultiLabelTargets) else _compute_softmax_loss

    # The optimizer works on z-scores under the prior, so that all of its variables have the same scale.
    def decode_parameters(z_scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        parameters = (prior_means + prior_deviations * z_scores).astype(np.float32)
        return parameters[:head_count], parameters[head_count:]

    def compute_objective(z_scores: np.ndarray) -> tuple[float, np.ndarray]:
        weights, bias = decode_parameters(z_scores)
        loss, logit_gradient = compute_loss((weights @ flat_scores).reshape(scores.shape[1:]) + bias, targets)
        gradient = np.concatenate([flat_scores @ logit_gradient.ravel(), logit_gradient.sum(axis=0)])
        return z_scores @ z_scores / 2 + loss, z_scores + prior_deviations * gradient

    weight_bounds = [(z_score, None) for z_score in -weight_prior_means / weight_prior_deviations]
    bounds = weight_bounds + [(None, None)] * targets.class_count
    result = minimize(
        compute_objective, np.zeros(len(prior_means)), jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-5
    )
    return decode_parameters(result.x)


def compute_logit_scales(out_of_fold_probabilities: np.ndarray, pool_probabilities: np.ndarray) -> tuple[float, float]:
    """Return two factors that correct the logits for the selection bias of the labels.

    Queries select items on which earlier models were uncertain. Such an item is misclassified more often than its
    current probability implies, so a model that is calibrated on them is underconfident on the rest of the pool.
    The full correction is the mean top-two log-odds of `pool_probabilities` divided by that of
    `out_of_fold_probabilities`, which is 1 for a random sample.

    The first factor is its square root, which applies to queries and pseudo-labels because they select items too.
    The second factor is the remainder, which served predictions receive in addition.
    """
    label_log_odds = _compute_mean_log_odds(out_of_fold_probabilities)
    log_odds_ratio = _compute_mean_log_odds(pool_probabilities) / label_log_odds.clip(1e-6)
    selection_scale, full_scale = np.clip(log_odds_ratio ** np.array([0.5, 1]), 1, MAX_LOGIT_SCALE)
    return float(selection_scale), float(full_scale / selection_scale)


def compute_bias_prior_means(targets: ClassTargets) -> np.ndarray:
    """Return zeros for single-label targets, and else each class's smoothed log-odds less `MULTI_LABEL_BIAS_OFFSET`."""
    if not isinstance(targets, MultiLabelTargets):
        return np.zeros(targets.class_count)
    class_frequencies = (targets.class_counts + 0.5) / (len(targets) + 1)
    return np.asarray(logit(class_frequencies) - MULTI_LABEL_BIAS_OFFSET)


def _compute_mean_log_odds(probabilities: np.ndarray) -> np.ndarray:
    return np.asarray(compute_margin(np.log(probabilities + 1e-20)).mean())


def _compute_softmax_loss(logits: np.ndarray, targets: ClassTargets) -> tuple[float, np.ndarray]:
    """Return the negative log-likelihood under `LABEL_NOISE_RATE`, and its gradient with respect to `logits`."""
    probabilities = softmax(logits, axis=1)
    target_probabilities = probabilities[np.arange(len(targets)), targets.classes].astype(float)
    clean_likelihoods = (1 - LABEL_NOISE_RATE) * target_probabilities
    likelihoods = clean_likelihoods + LABEL_NOISE_RATE / targets.class_count
    clean_posteriors = (clean_likelihoods / likelihoods)[:, None].astype(np.float32)
    return -np.log(likelihoods).sum(), (probabilities - targets.multi_hot) * clean_posteriors


def _compute_sigmoid_loss(logits: np.ndarray, targets: ClassTargets) -> tuple[float, np.ndarray]:
    """Return the binary cross-entropy summed over all classes, and its gradient with respect to `logits`."""
    losses = np.logaddexp(0, logits.astype(float)) - logits * targets.multi_hot
    return losses.sum(), expit(logits) - targets.multi_hot
