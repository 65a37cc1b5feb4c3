from collections import Counter

import numpy as np
import pytest

from backend.dataset_io import LABEL_SEPARATOR, Examples
from backend.domain.errors import UserError
from backend.domain.keys import hash_content
from backend.simulation.dataset import apply_hard_pool, compute_task_key, create_dataset

TEST_EXAMPLES = Examples(["test"], ["a"])


def test_compute_task_key_depends_on_whitespace_and_image_shape():
    assert compute_task_key("a  b") == hash_content("a  b") != compute_task_key("a b")
    assert compute_task_key(np.zeros((2, 3), np.uint8)) != compute_task_key(np.zeros((3, 2), np.uint8))


def test_create_dataset_splits_off_stratified_fifth(dataset):
    assert Counter(dataset.test_answers) == {(0,): 10, (1,): 10, (2,): 10}
    assert len(dataset.pool) == 120
    assert dataset.pool.keys().isdisjoint(dataset.test_keys)


def test_create_dataset_groups_duplicates_and_drops_test_and_unlabelled_rows():
    dataset = create_dataset(Examples(["x", "x", "test", "y"], ["a", "b", "a", None]), TEST_EXAMPLES)
    assert dataset.pool == {compute_task_key("x"): [(0,), (1,)]}
    assert not dataset.is_multi_label


def test_create_dataset_parses_multi_label_answers():
    dataset = create_dataset(Examples(["x", "y"], ["a", f"a{LABEL_SEPARATOR}b"]), TEST_EXAMPLES)
    assert dataset.is_multi_label
    assert dataset.tag.class_names == ("a", "b")
    assert dataset.pool[compute_task_key("y")] == [(0, 1)]


@pytest.mark.parametrize(
    ("pool_examples", "test_examples", "expected_message"),
    [
        (Examples(["x", "y"], ["a", "a"]), TEST_EXAMPLES, "at least two classes"),
        (Examples(["x", "y"], ["b", "c"]), TEST_EXAMPLES, "no class in common"),
        (Examples(["x", "y"], ["a", "b"]), Examples(["test"], [None]), "no labelled rows"),
        (Examples(["x", "y"], ["a", "b"]), Examples([np.zeros((2, 2), np.uint8)], ["a"]), "the other images"),
        (Examples(["x", "y"], ["a", "b"]), None, "too few"),
        (Examples(["test", "test"], ["a", "b"]), TEST_EXAMPLES, "in the test set too"),
    ],
)
def test_create_dataset_rejects_unusable_examples(pool_examples, test_examples, expected_message):
    with pytest.raises(UserError, match=expected_message):
        create_dataset(pool_examples, test_examples)


@pytest.mark.parametrize(("noise_rate", "expected_error_count"), [(0, 0), (1, 120)])
def test_sample_annotator_answers_applies_noise_rate(dataset, noise_rate, expected_error_count):
    answers = dataset.sample_annotator_answers(noise_rate, np.random.default_rng(0))
    assert sum(answer not in dataset.pool[key] for key, answer in answers.items()) == expected_error_count


def test_apply_hard_pool_resizes_pool_and_keeps_test_set():
    rng = np.random.default_rng(0)
    images = [rng.integers(256, size=(8, 6 + index % 3), dtype=np.uint8) for index in range(50)]
    dataset = create_dataset(Examples(images, ["a", "b"] * 25), None)
    hard_dataset = apply_hard_pool(dataset, "bci")
    assert sorted(Counter(answers[0] for answers in hard_dataset.pool.values()).values()) == [2, 20]
    assert {hard_dataset.contents[key].shape for key in hard_dataset.pool} == {(8, 7, 3)}
    assert hard_dataset.test_keys == dataset.test_keys
    assert all(hard_dataset.contents[key] is dataset.contents[key] for key in dataset.test_keys)
