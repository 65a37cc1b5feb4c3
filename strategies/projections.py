"""Projection of raw embeddings to the features that the linear heads and the query strategies use."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np
from sklearn.utils.extmath import randomized_svd

# Design choice: the embedding size of the small sentence encoders. It bounds the cost of fitting a head.
DEFAULT_DIMENSION_COUNT = 384
# Power iterations of the randomized SVD. Set during development.
SVD_ITERATION_COUNT = 2
# Memory limit: the number of rows of a similarity matrix that are computed at once.
SIMILARITY_BLOCK_SIZE = 256
# Top-k selection first reduces groups of this many columns to their maxima, provided that there are more than
# `MIN_GROUPS_PER_RESULT` groups for each result. Both were set during development, for speed.
COLUMN_GROUP_SIZE = 16
MIN_GROUPS_PER_RESULT = 4


def normalize_rows(vectors: np.ndarray) -> np.ndarray:
    """Return `vectors` as float32, with each row scaled to unit L2 norm. A zero row stays zero."""
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-6), np.float32)


def find_nearest_neighbors(
    queries: np.ndarray, items: np.ndarray, neighbor_count: int, excluded_indices: np.ndarray | None = None
) -> np.ndarray:
    """Return the unordered indices of the `neighbor_count` items that have the largest dot product with each query.

    `excluded_indices` holds each query's own index in `items`. Dropping the nearest result would not be equivalent,
    because a duplicate is as near as the query itself.
    """
    neighbor_indices = np.empty((len(queries), neighbor_count), int)
    for start in range(0, len(queries), SIMILARITY_BLOCK_SIZE):
        block = slice(start, start + SIMILARITY_BLOCK_SIZE)
        similarities = queries[block] @ items.T
        if excluded_indices is not None:
            similarities[np.arange(len(similarities)), excluded_indices[block]] = -np.inf
        neighbor_indices[block] = _find_top_columns(similarities, neighbor_count)
    return neighbor_indices


def _find_top_columns(values: np.ndarray, top_count: int) -> np.ndarray:
    """Return the unordered column indices of the `top_count` largest values in each row.

    Those values lie in the `top_count` column groups with the largest maxima, or in the ungrouped trailing columns,
    so only these columns are partitioned.
    """
    row_count, column_count = values.shape
    group_count = column_count // COLUMN_GROUP_SIZE
    if group_count <= MIN_GROUPS_PER_RESULT * top_count:
        return np.argpartition(values, -top_count, axis=1)[:, -top_count:]
    grouped_column_count = group_count * COLUMN_GROUP_SIZE
    group_maxima = values[:, :grouped_column_count].reshape(row_count, COLUMN_GROUP_SIZE, group_count).max(axis=1)
    top_groups = _find_top_columns(group_maxima, top_count)
    group_columns = (top_groups[..., None] + group_count * np.arange(COLUMN_GROUP_SIZE)).reshape(row_count, -1)
    trailing_columns = np.tile(np.arange(grouped_column_count, column_count), (row_count, 1))
    candidate_columns = np.hstack([group_columns, trailing_columns])
    top_candidates = _find_top_columns(np.take_along_axis(values, candidate_columns, 1), top_count)
    return np.take_along_axis(candidate_columns, top_candidates, 1)


class Projection(Protocol):
    """A mapping from embeddings to a feature space. It is fitted to a pool, and also applies to unseen items."""

    def __call__(self, parts: Sequence[np.ndarray]) -> np.ndarray:
        """Return the (items, dimensions) features. `parts` holds one embedding matrix for each encoder output."""


@dataclass(frozen=True)
class SvdProjection:
    """Centres and normalizes each part, concatenates the parts, and projects them onto their principal components.

    Sentence embeddings share one dominant direction, so all pairs have a high cosine similarity before centring.
    """

    means: tuple[np.ndarray, ...]
    """The pool mean of each normalized part."""
    components: np.ndarray
    """Shape (concatenated dimensions, output dimensions)."""

    @classmethod
    def fit(cls, parts: Sequence[np.ndarray], dimension_count: int = DEFAULT_DIMENSION_COUNT) -> Self:
        """Fit a projection with at most `dimension_count` components to the embeddings of a pool."""
        means = _compute_means(parts)
        concatenated = _center_and_concatenate(parts, means)
        component_count = min(dimension_count, *concatenated.shape)
        _, _, components = randomized_svd(concatenated, component_count, n_iter=SVD_ITERATION_COUNT, random_state=0)
        return cls(means, np.ascontiguousarray(components.T))

    def __call__(self, parts: Sequence[np.ndarray]) -> np.ndarray:
        return np.asarray(_center_and_concatenate(parts, self.means) @ self.components)

    def project_class_names(self, parts: Sequence[np.ndarray]) -> np.ndarray:
        """Project the embeddings of the class names.

        They are centred on their own mean, which removes the offset between short names and pool items.
        """
        return np.asarray(_center_and_concatenate(parts, _compute_means(parts)) @ self.components)


def _compute_means(parts: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
    return tuple(normalize_rows(part).mean(axis=0) for part in parts)


def _center_and_concatenate(parts: Sequence[np.ndarray], means: Sequence[np.ndarray]) -> np.ndarray:
    centered_parts = [normalize_rows(normalize_rows(part) - mean) for part, mean in zip(parts, means, strict=True)]
    return np.asarray(np.hstack(centered_parts) / np.float32(np.sqrt(len(parts))))
