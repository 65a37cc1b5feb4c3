import numpy as np

from strategies.candidate_pool import DEFAULT_POOL_SIZE, ROTATION_PER_LABEL, compute_pool_size, order_candidates


def test_order_candidates_sorts_small_pool_by_key():
    assert order_candidates(np.array([9, -2, 5]), label_count=7).tolist() == [-2, 5, 9]


def test_order_candidates_rotates_through_large_pool():
    keys = np.random.default_rng(0).permutation(2 * DEFAULT_POOL_SIZE)

    def get_candidates(label_count):
        return set(order_candidates(keys, label_count)[:DEFAULT_POOL_SIZE])

    assert 0 < len(get_candidates(1) - get_candidates(0)) < DEFAULT_POOL_SIZE / 100
    assert get_candidates(0) | get_candidates(DEFAULT_POOL_SIZE // ROTATION_PER_LABEL) == set(keys)


def test_compute_pool_size_grows_with_class_count_up_to_limit():
    assert [compute_pool_size(class_count) for class_count in (2, 30, 50, 2000)] == [5000, 5000, 6500, 10_000]
