"""Detection of near-duplicates, such as video frames, which could otherwise dominate the candidate pool."""

import numpy as np

from strategies.projections import SIMILARITY_BLOCK_SIZE, normalize_rows

# The Euclidean distance between unit vectors up to which they are near-duplicates. Set during development to about
# twice the distance by which sensor noise moves a pixel descriptor.
DUPLICATE_RADIUS = 0.07
MIN_DUPLICATE_SIMILARITY = 1 - DUPLICATE_RADIUS**2 / 2
# The output size of the random projection in which vectors are compared. Set during development.
SKETCH_DIMENSION_COUNT = 96


class NearDuplicateFilter:
    """Leader clustering (Hartigan 1975): a vector is an original unless an earlier one is within `DUPLICATE_RADIUS`."""

    def __init__(self) -> None:
        self._original_sketches = np.empty((0, SKETCH_DIMENSION_COUNT), np.float32)

    def add(self, vectors: np.ndarray) -> np.ndarray:
        """Return the mask of the rows of `vectors` that are originals, and retain those for later calls."""
        sketches = _compute_sketches(vectors)
        original_mask = np.zeros(len(vectors), bool)
        for start in range(0, len(vectors), SIMILARITY_BLOCK_SIZE):
            block = sketches[start : start + SIMILARITY_BLOCK_SIZE]
            is_original = (block @ self._original_sketches.T).max(axis=1, initial=0) < MIN_DUPLICATE_SIMILARITY
            is_later_duplicate = np.triu(block @ block.T >= MIN_DUPLICATE_SIMILARITY, 1)
            for row in np.flatnonzero(is_later_duplicate.any(axis=1)):
                if is_original[row]:
                    is_original &= ~is_later_duplicate[row]
            original_mask[start : start + SIMILARITY_BLOCK_SIZE] = is_original
            self._original_sketches = np.vstack([self._original_sketches, block[is_original]])
        return original_mask


def _compute_sketches(vectors: np.ndarray) -> np.ndarray:
    """Return a normalized random projection of `vectors`, which approximately preserves their angles.

    The seed is fixed so that the sketches of different calls are comparable.
    """
    projection = np.random.default_rng(0).standard_normal((vectors.shape[1], SKETCH_DIMENSION_COUNT), np.float32)
    return normalize_rows(vectors @ projection)
