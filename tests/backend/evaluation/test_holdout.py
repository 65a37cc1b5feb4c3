"""The drawing, counting and consumption of holdout samples."""

import numpy as np
import pytest

from backend.domain.project import HoldoutStatus
from backend.evaluation.holdout import HoldoutSampler

KEYS = np.random.default_rng(0).integers(2**63, size=3000).tolist()


def test_draw_samples_is_uniform_over_key_order():
    sorted_keys = sorted(KEYS)
    ranks = [sorted_keys.index(key) for seed in range(20) for key in HoldoutSampler(seed).draw_samples(KEYS, 30)]
    assert np.histogram(ranks, 4, (0, len(KEYS)))[0].min() > 110


def test_draw_samples_depends_on_seed_and_not_on_input_order():
    drawn_keys = HoldoutSampler(seed=1).draw_samples(KEYS, 5)
    assert HoldoutSampler(seed=1).draw_samples(KEYS[::-1], 5) == drawn_keys
    assert HoldoutSampler(seed=2).draw_samples(KEYS, 5) != drawn_keys


def test_draw_samples_never_repeats_key():
    sampler = HoldoutSampler(seed=0)
    batches = [sampler.draw_samples(KEYS[:5], 3) for _ in range(3)]
    assert list(map(len, batches)) == [3, 2, 0]
    assert sampler.statuses == dict.fromkeys(KEYS[:5], HoldoutStatus.ACTIVE)


@pytest.mark.parametrize(("answer_count", "expected_count"), [(8, 0), (9, 1), (17, 1), (18, 2)])
def test_count_due_samples_applies_holdout_fraction(answer_count, expected_count):
    assert HoldoutSampler(seed=0).count_due_samples(fraction=0.1, answer_count=answer_count) == expected_count


@pytest.mark.parametrize(("requested_count", "expected_count"), [(0, 0), (1, 1)])
def test_count_due_samples_excludes_requested_samples(requested_count, expected_count):
    sampler = HoldoutSampler(seed=0, statuses={1: HoldoutStatus.CONSUMED})
    assert sampler.count_due_samples(fraction=0.1, answer_count=9, requested_count=requested_count) == expected_count


@pytest.mark.parametrize(("label_count", "batch_size", "expected_count"), [(0, 10, 0), (10, 10, 1), (100, 5, 5)])
def test_count_batch_samples_applies_fraction_up_to_batch_size(label_count, batch_size, expected_count):
    sampler = HoldoutSampler(seed=0, statuses={1: HoldoutStatus.ACTIVE})
    assert sampler.count_batch_samples(0.1, label_count, batch_size) == expected_count


def test_split_labels_trains_on_sample_only_after_it_is_consumed():
    sampler = HoldoutSampler(seed=0, statuses=dict.fromkeys([1, 2], HoldoutStatus.ACTIVE))
    labels = {1: "a", 2: "b", 3: "c"}
    assert sampler.split_labels(labels) == ({3: "c"}, {1, 2})
    assert sampler.consume_selected([1, 8, 2, 9], answered_keys={1, 2}, selected_count=1) == [8, 9]
    assert sampler.split_labels(labels) == ({1: "a", 3: "c"}, {2})


def test_split_labels_neither_trains_on_nor_measures_retired_sample():
    assert HoldoutSampler(seed=0, statuses={1: HoldoutStatus.RETIRED}).split_labels({1: "a"}) == ({}, set())


def test_select_unbiased_discounts_samples_until_imported_tasks_are_drawn():
    sampler, initial_keys = HoldoutSampler(seed=0), KEYS[:1000]
    initial_samples = sampler.draw_samples(initial_keys, 100)
    assert sorted(sampler.select_unbiased(initial_samples, initial_keys)) == sorted(initial_samples)
    assert len(sampler.select_unbiased(initial_samples, KEYS)) < 10
    unbiased_samples = sampler.select_unbiased(initial_samples + sampler.draw_samples(KEYS, 60), KEYS)
    assert 0.2 < np.isin(unbiased_samples, initial_keys).mean() < 0.5
