"""Ensemble training: heads are fitted to each feature set, self-trained, and stacked on out-of-fold scores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy.special import expit, softmax

from strategies.classification.calibration import (
    BIAS_PRIOR_DEVIATION,
    compute_bias_prior_means,
    compute_logit_scales,
    fit_stacking_weights,
)
from strategies.classification.cross_validation import assign_folds, cross_validate_heads
from strategies.classification.ensemble import Ensemble
from strategies.classification.linear_heads import LinearHead, compute_class_name_weight, fit_ridge_head
from strategies.classification.targets import ClassTargets, MultiLabelTargets
from strategies.feature_pool import FeaturePool, FineTunedFeatureSet
from strategies.self_training.pseudo_labels import PseudoLabelInput, PseudoLabelSelection, PseudoLabelSelector

type SelfTrainingMethod = Literal["mixture", "none"] | PseudoLabelSelector

# The normal priors of the stacking weights of the (mixture, ridge) heads. Set during development.
WEIGHT_PRIOR_MEANS = (1.5, 0.3)
WEIGHT_PRIOR_DEVIATIONS = (2.0, 1.0)
# Design choice: with a few labels, cross-validation may give every head a weight of 0. This fraction of its prior mean
# then lets the heads choose the class, with almost no confidence.
MIN_WEIGHT_FRACTION = 0.01
# The normal priors of the weight and the biases of the fine-tuned feature set. Set during development.
FINE_TUNED_WEIGHT_PRIOR_MEAN = 0.65
FINE_TUNED_WEIGHT_PRIOR_DEVIATION = 0.25
FINE_TUNED_BIAS_PRIOR_DEVIATION = BIAS_PRIOR_DEVIATION / 2
# Design choice: a fine-tuned feature set with a smaller stacking weight is dropped.
MIN_FINE_TUNED_WEIGHT = 0.01
# Design choice: predictions require a class if more than this fraction of the targets have one.
REQUIRED_CLASS_FRACTION = 0.95
# The dropout rate on the features, for selectors that use Monte Carlo dropout. It is BERT's default rate.
FEATURE_DROPOUT_RATE = 0.1


@dataclass(frozen=True)
class _FrozenStack:
    """The heads of the frozen feature sets, with their cross-validation split and stacking parameters."""

    folds: np.ndarray
    use_mixture: bool
    heads: Sequence[Sequence[LinearHead]]
    """The standardized heads of each feature set."""
    weights: np.ndarray
    """Shape (feature sets, heads per feature set)."""
    bias: np.ndarray
    out_of_fold_logits: np.ndarray
    """Shape (targets, classes)."""

    def merge_heads(self, heads: Sequence[Sequence[LinearHead]]) -> tuple[LinearHead, ...]:
        """Return one head for each feature set: the weighted sum of its `heads`, with an equal part of `bias`."""
        bias = self.bias / len(heads)
        return tuple(
            _sum_weighted_heads(feature_set_heads, weights, bias)
            for feature_set_heads, weights in zip(heads, self.weights, strict=True)
        )


def fit_ensemble(
    pool: FeaturePool, targets: ClassTargets, self_training: SelfTrainingMethod, rng: np.random.Generator
) -> Ensemble:
    """Fit an ensemble to `targets`. With no targets, it predicts the uniform distribution.

    Each feature set contributes a supervised head and a self-trained head. Their weights are fitted on out-of-fold
    scores, so self-training, or an entire feature set, gets a low weight where it does not improve the predictions.
    """
    if not len(targets):
        zeros = np.zeros(targets.class_count, np.float32)
        heads = tuple(LinearHead(np.outer(feature_set.features[0], zeros), zeros) for feature_set in pool.frozen)
        return Ensemble(heads)

    is_multi_label = isinstance(targets, MultiLabelTargets)
    use_mixture = self_training == "mixture" and not is_multi_label
    stack = _fit_frozen_stack(pool, targets, assign_folds(targets, rng), use_mixture)
    requires_class = bool(targets.multi_hot.any(axis=1).mean() > REQUIRED_CLASS_FRACTION)
    ensemble = Ensemble(stack.merge_heads(stack.heads), is_multi_label=is_multi_label, requires_class=requires_class)

    if not isinstance(self_training, str) and not is_multi_label:
        selection = self_training(create_pseudo_label_input(pool, targets, ensemble, rng), rng)
        ensemble = Ensemble(stack.merge_heads(_fit_pseudo_label_heads(pool, targets, selection)))

    frozen_probabilities = ensemble.predict_pool(pool)
    if pool.fine_tuned is not None:
        ensemble = _add_fine_tuned_head(ensemble, stack, frozen_probabilities, pool.fine_tuned, targets)
    if is_multi_label:
        return replace(ensemble, out_of_fold_probabilities=expit(stack.out_of_fold_logits))

    out_of_fold_probabilities = softmax(stack.out_of_fold_logits, axis=1)
    selection_scale, remaining_scale = compute_logit_scales(out_of_fold_probabilities, frozen_probabilities)
    ensemble = replace(ensemble, out_of_fold_probabilities=out_of_fold_probabilities, logit_scale=remaining_scale)
    return ensemble.scale_logits(selection_scale)


def create_pseudo_label_input(
    pool: FeaturePool, targets: ClassTargets, ensemble: Ensemble, rng: np.random.Generator
) -> PseudoLabelInput:
    """Return the input of a pseudo-label selector, with `ensemble` as the teacher.

    Dropout is applied to the frozen features. The verifier is ridge regression on a Bayesian bootstrap of `targets`.
    """

    def predict_with_dropout(rows: np.ndarray, pass_count: int) -> np.ndarray:
        keep_rate = np.float32(1 - FEATURE_DROPOUT_RATE)
        scaled_features = [feature_set.features[rows] / keep_rate for feature_set in pool.frozen]
        pass_probabilities = []
        for _ in range(pass_count):
            masked_features = [
                features * (rng.random(features.shape) >= FEATURE_DROPOUT_RATE) for features in scaled_features
            ]
            pass_probabilities.append(ensemble.predict_probabilities(masked_features))
        return np.stack(pass_probabilities)

    def predict_with_verifier(rows: np.ndarray) -> np.ndarray:
        bootstrap_weights = rng.exponential(size=len(targets))
        scores = []
        for feature_set in pool.frozen:
            head = fit_ridge_head(feature_set, targets, class_name_weight=0, sample_weights=bootstrap_weights)
            scores.append(head(feature_set.features[rows]))
        return np.asarray(softmax(np.sum(scores, axis=0), axis=1))

    features = compute_distance_features(pool, ensemble)
    return PseudoLabelInput(ensemble.predict_pool(pool), features, targets, predict_with_dropout, predict_with_verifier)


def compute_distance_features(pool: FeaturePool, ensemble: Ensemble) -> np.ndarray:
    """Return the features for distance computations: the frozen feature sets, scaled by importance and concatenated."""
    if len(pool.frozen) == 1:
        return pool.frozen[0].features
    importances = np.array(
        [
            head.compute_score_deviation(feature_set) + feature_set.prior_weight
            for head, feature_set in zip(ensemble.frozen_heads, pool.frozen, strict=True)
        ]
    )
    scales = np.sqrt(importances / importances.sum()).astype(np.float32)
    return np.hstack([feature_set.features * scale for feature_set, scale in zip(pool.frozen, scales, strict=True)])


def _fit_frozen_stack(pool: FeaturePool, targets: ClassTargets, folds: np.ndarray, use_mixture: bool) -> _FrozenStack:
    """Cross-validate the heads of every frozen feature set, and fit their stacking weights."""
    results = [cross_validate_heads(feature_set, targets, folds, use_mixture) for feature_set in pool.frozen]
    heads = [feature_set_heads for feature_set_heads, _ in results]
    scores = np.concatenate([feature_set_scores for _, feature_set_scores in results])

    # Without the mixture, the ridge head has the prior mean of both heads together.
    head_prior_means = WEIGHT_PRIOR_MEANS if use_mixture else (sum(WEIGHT_PRIOR_MEANS),)
    head_prior_deviations = WEIGHT_PRIOR_DEVIATIONS if use_mixture else WEIGHT_PRIOR_DEVIATIONS[:1]
    prior_weights = np.array([feature_set.prior_weight for feature_set in pool.frozen])
    weight_prior_means = np.kron(prior_weights / prior_weights.sum(), head_prior_means)
    weights, bias = fit_stacking_weights(
        scores,
        targets,
        weight_prior_means=weight_prior_means,
        weight_prior_deviations=np.kron(prior_weights**0.5, head_prior_deviations),
        bias_prior_means=compute_bias_prior_means(targets),
    )
    weights = np.maximum(weights, MIN_WEIGHT_FRACTION * weight_prior_means, dtype=np.float32)
    out_of_fold_logits = np.tensordot(weights, scores, 1) + bias
    return _FrozenStack(folds, use_mixture, heads, weights.reshape(len(heads), -1), bias, out_of_fold_logits)


def _fit_pseudo_label_heads(
    pool: FeaturePool, targets: ClassTargets, selection: PseudoLabelSelection
) -> list[list[LinearHead]]:
    """Fit one standardized ridge head for each frozen feature set to `targets` and the pseudo-labels."""
    merged_targets, merged_weights = selection.merge_with_labels(targets)
    # A mean label weight of 1 keeps the ridge penalty on the same scale as in the supervised fit.
    sample_weights = merged_weights / merged_weights[: len(targets)].mean()
    heads = []
    for feature_set in pool.frozen:
        class_name_weight = compute_class_name_weight(feature_set, targets)
        head = fit_ridge_head(feature_set, merged_targets, class_name_weight, sample_weights)
        heads.append([head.standardize_scores(feature_set)])
    return heads


def _add_fine_tuned_head(
    ensemble: Ensemble,
    stack: _FrozenStack,
    frozen_probabilities: np.ndarray,
    fine_tuned: FineTunedFeatureSet,
    targets: ClassTargets,
) -> Ensemble:
    """Return `ensemble` with a head on the `fine_tuned` features, or unchanged if that head gets no weight.

    The head is stacked against the frozen out-of-fold logits, on the targets that the encoder was not trained on.
    These are few at first, so the prior has a large effect. Its mean decreases with the disagreement between the head
    and the most confident of the pool's `frozen_probabilities`.
    """
    covered_mask = np.isin(targets.rows, fine_tuned.rows)
    if not covered_mask.any():
        return ensemble
    covered_rows = targets.rows[covered_mask]
    local_targets = replace(targets[covered_mask], rows=np.searchsorted(fine_tuned.rows, covered_rows))
    heads, scores = cross_validate_heads(
        fine_tuned.feature_set, local_targets, stack.folds[covered_mask], stack.use_mixture
    )
    head, out_of_fold_scores = heads[0], scores[0]

    # This affine map puts standardized scores on the scale of the frozen logits.
    score_scale = float(stack.weights.sum())
    score_offset = stack.bias * ensemble.is_multi_label
    pool_logits = score_scale * head(fine_tuned.feature_set.features) + score_offset
    unlabelled_rows = local_targets.get_unlabelled_rows(len(fine_tuned.rows))
    agreement = _compute_agreement(frozen_probabilities[fine_tuned.rows], pool_logits, unlabelled_rows)
    prior_mean = FINE_TUNED_WEIGHT_PRIOR_MEAN * agreement**2

    validation_mask = ~np.isin(covered_rows, fine_tuned.training_rows)
    frozen_logits = stack.out_of_fold_logits[covered_mask][validation_mask]
    fine_tuned_logits = score_scale * out_of_fold_scores[validation_mask] + score_offset
    (frozen_weight, fine_tuned_weight), bias = fit_stacking_weights(
        np.stack([frozen_logits, fine_tuned_logits]),
        local_targets[validation_mask],
        weight_prior_means=np.array([1 - prior_mean, prior_mean]),
        weight_prior_deviations=np.full(2, FINE_TUNED_WEIGHT_PRIOR_DEVIATION),
        bias_prior_deviation=FINE_TUNED_BIAS_PRIOR_DEVIATION,
    )
    if fine_tuned_weight < MIN_FINE_TUNED_WEIGHT:
        return ensemble
    head_bias = bias + fine_tuned_weight * score_offset
    return replace(
        ensemble,
        fine_tuned_head=_sum_weighted_heads([head], [score_scale * fine_tuned_weight], head_bias),
        frozen_weight=float(frozen_weight),
        fine_tuned_share=float(fine_tuned_weight / (fine_tuned_weight + frozen_weight)),
    )


def _compute_agreement(reference_probabilities: np.ndarray, logits: np.ndarray, rows: np.ndarray) -> float:
    """Return Cohen's kappa of two models, clipped at 0, on the half of `rows` with the highest reference confidence."""
    if not len(rows):
        return 1.0
    confidence = reference_probabilities[rows].max(axis=1)
    confident_rows = rows[confidence >= np.median(confidence)]
    identity = np.eye(logits.shape[1])
    reference_one_hot = identity[reference_probabilities[confident_rows].argmax(axis=1)]
    predicted_one_hot = identity[logits[confident_rows].argmax(axis=1)]
    chance_agreement = reference_one_hot.mean(axis=0) @ predicted_one_hot.mean(axis=0)
    disagreement = np.mean(np.any(reference_one_hot != predicted_one_hot, axis=1))
    return float(np.clip(1 - disagreement / max(1 - chance_agreement, 1e-9), 0, 1))


def _sum_weighted_heads(
    heads: Sequence[LinearHead], weights: Sequence[float] | np.ndarray, bias: np.ndarray
) -> LinearHead:
    total = LinearHead(np.zeros_like(heads[0].weights), bias)
    for head, weight in zip(heads, weights, strict=True):
        total += head * weight
    return total
