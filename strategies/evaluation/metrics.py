"""Metrics of predicted probabilities and of learning curves."""

import numpy as np
from scipy.special import entr

# Design choice: the conventional number of bins for the expected calibration error.
DEFAULT_BIN_COUNT = 10


def compute_margin(probabilities: np.ndarray) -> np.ndarray:
    """Return the largest value minus the second largest, along the last axis. A lower margin is more uncertain."""
    partitioned = np.partition(probabilities, -2, axis=-1)
    return np.asarray(partitioned[..., -1] - partitioned[..., -2])


def get_top_class_mask(probabilities: np.ndarray) -> np.ndarray:
    """Return an (items, classes) mask that is True for the most probable class of each item."""
    return np.asarray(np.arange(probabilities.shape[1]) == probabilities.argmax(axis=1)[:, None])


def compute_entropy(probabilities: np.ndarray) -> np.ndarray:
    """Return the entropy in nats, along the last axis."""
    return np.asarray(entr(probabilities).sum(axis=-1))


def compute_area_under_curve(label_counts: np.ndarray, scores: np.ndarray) -> float:
    """Return the trapezoidal area under a learning curve, divided by the range of `label_counts`.

    For a curve with a single point, the result is that point's score.
    """
    if len(label_counts) <= 1:
        return float(scores[0])
    return float(np.trapezoid(scores, label_counts) / np.ptp(label_counts))


def compute_calibration_error(
    confidence: np.ndarray, is_correct: np.ndarray, bin_count: int = DEFAULT_BIN_COUNT
) -> float:
    """Return the expected calibration error over `bin_count` bins of equal width (Guo et al. 2017)."""
    bin_indices = (confidence * bin_count).astype(int).clip(max=bin_count - 1)
    overconfidence_per_bin = np.bincount(bin_indices, confidence - is_correct)
    return float(np.abs(overconfidence_per_bin).sum() / len(is_correct))
