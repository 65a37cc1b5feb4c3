"""The selection of the unlabelled tasks that a round considers."""

from collections.abc import Callable, Collection, Iterator
from itertools import chain, islice

import numpy as np

from backend.domain.keys import TaskKey
from strategies.candidate_pool import DEFAULT_POOL_SIZE, order_candidates
from strategies.near_duplicates import NearDuplicateFilter

# A limit on the images that one round scans for distinct ones.
MAX_SCANNED_COUNT = 20 * DEFAULT_POOL_SIZE
BATCH_SIZE = 1000

type GetPixelEmbeddings = Callable[[list[TaskKey]], np.ndarray]


def iterate_candidates(unlabelled_keys: Collection[TaskKey], label_count: int) -> Iterator[TaskKey]:
    """Yield `unlabelled_keys` in the order in which they enter the candidate pool."""
    keys = order_candidates(np.fromiter(unlabelled_keys, np.int64, len(unlabelled_keys)), label_count)
    return chain.from_iterable(keys[start : start + BATCH_SIZE].tolist() for start in range(0, len(keys), BATCH_SIZE))


class DistinctImageSelector:
    """Fills the candidate pool with distinct images, and only then with their near-duplicates."""

    def __init__(self) -> None:
        self._filter = NearDuplicateFilter()
        self._is_distinct: dict[TaskKey, bool] = {}

    def select(self, keys: Iterator[TaskKey], get_pixel_embeddings: GetPixelEmbeddings, size: int) -> list[TaskKey]:
        """Return up to `size` of `keys`. `get_pixel_embeddings` is called only as needed, once for each key."""
        distinct_keys: list[TaskKey] = []
        near_duplicate_keys: list[TaskKey] = []
        for _ in range(MAX_SCANNED_COUNT // BATCH_SIZE):
            batch = list(islice(keys, BATCH_SIZE))
            if new_keys := [key for key in batch if key not in self._is_distinct]:
                distinct_mask = self._filter.add(get_pixel_embeddings(new_keys))
                self._is_distinct.update(zip(new_keys, distinct_mask.tolist(), strict=True))
            for key in batch:
                (distinct_keys if self._is_distinct[key] else near_duplicate_keys).append(key)
            if len(distinct_keys) >= size:
                break
        # Sorting keeps the selected near-duplicates almost the same from round to round.
        return (distinct_keys + sorted(near_duplicate_keys))[:size]
