"""Pseudo-label selection for multi-label classification."""

import numpy as np

from strategies.classification.targets import ClassTargets, MultiLabelTargets
from strategies.self_training.pseudo_labels import PseudoLabelSelection

# The minimum probability of a pseudo-label, and the fraction of a class's expected positives that is selected.
# Both were set during development.
MIN_PROBABILITY = 0.3
SELECTED_FRACTION = 0.5


def select_class_aware(probabilities: np.ndarray, targets: ClassTargets) -> PseudoLabelSelection:
    """Select pseudo-labels with one threshold for each class, after class-aware pseudo-labelling (Xie et al. 2023).

    Each class is assigned to its most probable unlabelled items, up to `SELECTED_FRACTION` of its expected positives,
    because a shared threshold would select none for rare classes. An item's weight is the inverse square root of the
    pseudo-label count of its rarest class.
    """
    rows = targets.get_unlabelled_rows(len(probabilities))
    unlabelled_probabilities = probabilities[rows]
    ranks_in_class = (-unlabelled_probabilities).argsort(axis=0).argsort(axis=0)
    class_quotas = SELECTED_FRACTION * unlabelled_probabilities.sum(axis=0)
    class_mask = (ranks_in_class < class_quotas) & (unlabelled_probabilities >= MIN_PROBABILITY)
    selected_mask = class_mask.any(axis=1)
    pseudo_targets = MultiLabelTargets.from_class_mask(rows[selected_mask], class_mask[selected_mask])
    return PseudoLabelSelection(pseudo_targets, pseudo_targets.class_counts[pseudo_targets.classes] ** -0.5)
