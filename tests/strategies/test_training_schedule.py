import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from strategies.training_schedule import select_validation_mask, should_start_fine_tuning


@pytest.mark.parametrize(
    ("label_count", "previous_label_count", "expected"),
    [(29, 0, False), (30, 0, True), (44, 30, False), (45, 30, True), (40, 100, False)],
)
def test_should_start_fine_tuning_requires_minimum_count_and_growth(label_count, previous_label_count, expected):
    assert should_start_fine_tuning(label_count, previous_label_count) == expected


@settings(derandomize=True, max_examples=30, deadline=None, database=None)
@given(st.lists(st.integers(0, 3), max_size=60))
def test_select_validation_mask_selects_fifth_of_each_class_in_any_order(class_indices):
    rng = np.random.default_rng(0)
    classes, keys, order = (
        np.array(class_indices, int),
        rng.integers(2**62, size=len(class_indices)),
        rng.permutation(len(class_indices)),
    )
    validation_mask = select_validation_mask(keys, classes)
    assert np.array_equal(select_validation_mask(keys[order], classes[order]), validation_mask[order])
    for class_index in set(class_indices):
        assert abs(validation_mask[classes == class_index].sum() - class_indices.count(class_index) / 5) < 1
        assert not validation_mask[classes == class_index].all()
