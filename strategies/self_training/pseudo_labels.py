"""The interface of a pseudo-label selector."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from strategies.classification.targets import ClassTargets

# The subsample size in the published code of Schröder and Heyer (arXiv 2406.09206).
MAX_SUBSAMPLE_SIZE = 16_384


@dataclass(frozen=True)
class PseudoLabelSelection:
    """The pseudo-labels to train on, with sample weights."""

    pseudo_targets: ClassTargets
    weights: np.ndarray
    """The sample weight of each pseudo-label."""
    label_weights: np.ndarray | float = 1.0
    """The sample weights of the annotators' labels."""

    def merge_with_labels(self, targets: ClassTargets) -> tuple[ClassTargets, np.ndarray]:
        """Return `targets` followed by the pseudo-labels, and their sample weights normalized to a mean of 1."""
        rows = np.concatenate([targets.rows, self.pseudo_targets.rows])
        classes = np.concatenate([targets.classes, self.pseudo_targets.classes])
        weights = np.concatenate([np.broadcast_to(self.label_weights, len(targets)), self.weights])
        mean_weight = weights.mean() if len(weights) else 1
        return ClassTargets(rows, classes, targets.class_count), weights / mean_weight


@dataclass(frozen=True)
class PseudoLabelInput:
    """The outputs, on the pool, of a teacher model that was fitted to `targets`."""

    probabilities: np.ndarray
    """Shape (items, classes)."""
    features: np.ndarray
    """Shape (items, dimensions)."""
    targets: ClassTargets
    predict_with_dropout: Callable[[np.ndarray, int], np.ndarray]
    """Maps (rows, pass_count) to the (passes, rows, classes) probabilities with dropout enabled."""
    predict_with_verifier: Callable[[np.ndarray], np.ndarray]
    """Maps rows to the probabilities of a second model that was fitted to `targets` alone."""

    def sample_unlabelled_rows(self, rng: np.random.Generator) -> np.ndarray:
        """Return a uniform sample of at most `MAX_SUBSAMPLE_SIZE` unlabelled rows, in ascending order."""
        rows = self.targets.get_unlabelled_rows(len(self.features))
        if len(rows) <= MAX_SUBSAMPLE_SIZE:
            return rows
        return np.sort(rng.choice(rows, MAX_SUBSAMPLE_SIZE, replace=False))

    def create_selection(self, rows: np.ndarray, weights: np.ndarray | float = 1.0) -> PseudoLabelSelection:
        """Return a selection of `rows` with their predicted classes. `weights` are relative to an annotator's label."""
        pseudo_targets = ClassTargets(rows, self.probabilities[rows].argmax(axis=1), self.targets.class_count)
        return PseudoLabelSelection(pseudo_targets, np.broadcast_to(weights, len(rows)).astype(float))


type PseudoLabelSelector = Callable[[PseudoLabelInput, np.random.Generator], PseudoLabelSelection]
"""A function that selects the unlabelled rows to train on, with their classes and sample weights."""
