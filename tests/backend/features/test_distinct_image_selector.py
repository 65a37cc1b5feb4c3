"""The candidate pool of an image project."""

import numpy as np

from backend.features.candidate_pool import DistinctImageSelector
from strategies.candidate_pool import DEFAULT_POOL_SIZE

DISTINCT_COUNT = 300


def test_select_orders_near_duplicates_after_all_distinct_images():
    rng = np.random.default_rng(0)
    duplicated_indices = rng.integers(10, size=3 * DEFAULT_POOL_SIZE)
    source_indices = rng.permutation(np.concatenate([np.arange(DISTINCT_COUNT), duplicated_indices]))
    noise = 0.01 * rng.standard_normal((len(source_indices), 50))
    embeddings = rng.standard_normal((DISTINCT_COUNT, 50))[source_indices] + noise
    keys = DistinctImageSelector().select(iter(range(len(embeddings))), embeddings.__getitem__, DEFAULT_POOL_SIZE)
    assert len(set(keys)) == DEFAULT_POOL_SIZE
    assert sorted(source_indices[keys[:DISTINCT_COUNT]]) == list(range(DISTINCT_COUNT))
