"""The subset of the unlabelled items that a round considers, which bounds the cost of a round."""

import numpy as np

# Design choices that limit the duration of a round.
DEFAULT_POOL_SIZE = 5000
MAX_POOL_SIZE = 10_000
# Set on a data set with 77 classes, where `DEFAULT_POOL_SIZE` candidates cost 0.4 points of accuracy.
CANDIDATES_PER_CLASS = 130
# The number of items by which the candidate pool advances with each label. Set during development.
ROTATION_PER_LABEL = 4


def compute_pool_size(class_count: int) -> int:
    """Return the number of candidates in a round, which grows with `class_count` so that each class is represented."""
    return min(MAX_POOL_SIZE, max(DEFAULT_POOL_SIZE, CANDIDATES_PER_CLASS * class_count))


def order_candidates(keys: np.ndarray, label_count: int) -> np.ndarray:
    """Return the unlabelled `keys` in the order in which they enter the candidate pool.

    A round uses the first `compute_pool_size` of them. Keys are hashes, so their sorted order is pseudo-random.
    In a large pool the order rotates with `label_count`, so that every item eventually becomes a candidate.
    """
    sorted_keys = np.sort(keys)
    if len(keys) <= DEFAULT_POOL_SIZE:
        return sorted_keys
    return np.roll(sorted_keys, -ROTATION_PER_LABEL * label_count)
