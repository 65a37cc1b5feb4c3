"""Cross-validation of the linear heads of one feature set."""

import numpy as np

from strategies.classification.linear_heads import (
    LinearHead,
    compute_class_name_weight,
    fit_mixture_head,
    fit_ridge_head,
)
from strategies.classification.targets import ClassTargets, MultiLabelTargets
from strategies.feature_pool import FeatureSet

# Design choice: the conventional number of folds.
FOLD_COUNT = 5


def assign_folds(targets: ClassTargets, rng: np.random.Generator) -> np.ndarray:
    """Return a random fold index for each target, stratified by class."""
    order = np.lexsort((rng.random(len(targets)), targets.classes))
    folds = np.empty(len(targets), int)
    folds[order] = np.arange(len(targets)) % FOLD_COUNT
    return folds


def cross_validate_heads(
    feature_set: FeatureSet, targets: ClassTargets, folds: np.ndarray, use_mixture: bool
) -> tuple[list[LinearHead], np.ndarray]:
    """Return the standardized heads fitted to all `targets`, and their (heads, targets, classes) out-of-fold scores.

    The heads are the mixture head, if `use_mixture` is set, followed by the ridge head. The mixture is refitted in
    each fold, because its pseudo-labels would otherwise leak the validation labels.
    """
    class_name_weight = compute_class_name_weight(feature_set, targets)

    def fit_heads(training_targets: ClassTargets) -> list[LinearHead]:
        ridge_head = fit_ridge_head(feature_set, training_targets, class_name_weight)
        if isinstance(targets, MultiLabelTargets):
            return [ridge_head.standardize_scores_per_class(feature_set)]
        ridge_head = ridge_head.standardize_scores(feature_set)
        if not use_mixture:
            return [ridge_head]
        mixture_head = fit_mixture_head(feature_set, training_targets, class_name_weight, ridge_head)
        return [mixture_head.standardize_scores(feature_set), ridge_head]

    heads = fit_heads(targets)
    scores = np.zeros((len(heads), len(targets), targets.class_count), np.float32)
    for fold in np.unique(folds):
        validation_mask = folds == fold
        validation_features = feature_set.features[targets.rows[validation_mask]]
        scores[:, validation_mask] = [head(validation_features) for head in fit_heads(targets[~validation_mask])]
    return heads, scores
