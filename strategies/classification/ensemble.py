"""The fitted classifier: a calibrated ensemble with one linear head for each feature set."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import expit, softmax

from strategies.classification.calibration import LABEL_NOISE_RATE
from strategies.classification.linear_heads import LinearHead
from strategies.evaluation.metrics import get_top_class_mask
from strategies.feature_pool import FeaturePool


@dataclass(frozen=True)
class Ensemble:
    """A classifier whose logits are the sum of the scores of `frozen_heads`.

    For an item that has fine-tuned features, the logits are `frozen_weight` times that sum plus the scores of
    `fine_tuned_head`.
    """

    frozen_heads: tuple[LinearHead, ...]
    fine_tuned_head: LinearHead | None = None
    frozen_weight: float = 1.0
    fine_tuned_share: float = 0.0
    """The fraction of the total stacking weight on the fine-tuned feature set. It is 0 if that set is unused."""
    is_multi_label: bool = False
    """Whether an item may have any number of classes, each with an independent probability."""
    requires_class: bool = True
    """Whether every prediction must contain at least one class."""
    out_of_fold_probabilities: np.ndarray | None = None
    """For each training target, the probabilities from frozen heads that were fitted without its fold."""
    logit_scale: float = 1.0
    """The factor that `run_round` applies to the logits after the query, to calibrate them on the pool."""

    def predict_probabilities(
        self, frozen_features: Sequence[np.ndarray], fine_tuned_features: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the (items, classes) probabilities, given one matrix in `frozen_features` for each frozen head.

        A row of `fine_tuned_features` is NaN if the item has no fine-tuned features.
        """
        frozen_scores = [head(features) for head, features in zip(self.frozen_heads, frozen_features, strict=True)]
        logits = np.sum(frozen_scores, axis=0)
        if self.fine_tuned_head is not None and fine_tuned_features is not None:
            covered_mask = ~np.isnan(fine_tuned_features[:, 0])
            fine_tuned_scores = self.fine_tuned_head(fine_tuned_features[covered_mask])
            logits[covered_mask] = self.frozen_weight * logits[covered_mask] + fine_tuned_scores
        if self.is_multi_label:
            return np.asarray(expit(logits), np.float32)
        noise_probability = LABEL_NOISE_RATE / logits.shape[1]
        return np.asarray((1 - LABEL_NOISE_RATE) * softmax(logits, axis=1) + noise_probability, np.float32)

    def predict_pool(self, pool: FeaturePool) -> np.ndarray:
        """Return the (items, classes) probabilities of every item in `pool`."""
        fine_tuned_features = None
        if pool.fine_tuned is not None:
            covered_features = pool.fine_tuned.feature_set.features
            fine_tuned_features = np.full((len(pool), covered_features.shape[1]), np.nan, np.float32)
            fine_tuned_features[pool.fine_tuned.rows] = covered_features
        return self.predict_probabilities([feature_set.features for feature_set in pool.frozen], fine_tuned_features)

    def predict_class_mask(self, probabilities: np.ndarray) -> np.ndarray:
        """Return an (items, classes) mask that is True for each class of an item's most probable answer."""
        return np.asarray((probabilities > 0.5) | (get_top_class_mask(probabilities) & self.requires_class))

    def compute_confidence(self, probabilities: np.ndarray) -> np.ndarray:
        """Return, for each item, the probability that its entire row of `predict_class_mask` is correct."""
        if not self.is_multi_label:
            return np.asarray(probabilities.max(axis=1))
        class_mask = self.predict_class_mask(probabilities)
        joint_probability = np.where(class_mask, probabilities, 1 - probabilities).prod(axis=1)
        empty_answer_probability = (1 - probabilities).prod(axis=1)
        valid_answer_probability = 1 - self.requires_class * empty_answer_probability
        return np.asarray(joint_probability / valid_answer_probability.clip(1e-6))

    def scale_logits(self, factor: float) -> Self:
        """Return a copy in which every head is multiplied by `factor`."""
        frozen_heads = tuple(head * factor for head in self.frozen_heads)
        fine_tuned_head = None if self.fine_tuned_head is None else self.fine_tuned_head * factor
        return replace(self, frozen_heads=frozen_heads, fine_tuned_head=fine_tuned_head)
