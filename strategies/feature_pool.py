"""The feature matrices of a pool of items."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True)
class FeatureSet:
    """The features of every pool item in one feature space."""

    features: np.ndarray
    """Shape (items, dimensions). The matrix is centred, and its rows have approximately unit norm."""
    class_name_features: np.ndarray | None = None
    """Shape (classes, dimensions): the class names in the same space, or None if the encoder cannot embed them."""
    prior_weight: float = 1.0
    """The prior weight of this feature set relative to the others in an ensemble."""

    @cached_property
    def covariance(self) -> np.ndarray:
        """The covariance matrix of `features`, of shape (dimensions, dimensions)."""
        return np.asarray(self.features.T @ self.features / np.float32(len(self.features)))


@dataclass(frozen=True)
class FineTunedFeatureSet:
    """The features from a fine-tuned encoder, which may cover only a subset of the pool."""

    feature_set: FeatureSet
    rows: np.ndarray
    """The pool row of each row of `feature_set`, in ascending order."""
    training_rows: np.ndarray
    """The pool rows whose labels the encoder was trained on. They are excluded from its validation."""


@dataclass(frozen=True)
class FeaturePool:
    """All feature sets of a pool of distinct items. Row i is the same item in every `frozen` feature set."""

    frozen: tuple[FeatureSet, ...]
    fine_tuned: FineTunedFeatureSet | None = None

    def __len__(self) -> int:
        return len(self.frozen[0].features)
