"""The pool and the test set of a simulation."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice

import numpy as np
from PIL import Image

from backend.annotation_types.classification.control_tag import ClassificationTag
from backend.dataset_io import Examples, split_label, unify_labels
from backend.domain.contents import Content, Modality
from backend.domain.control_tag import AnyControlTag
from backend.domain.encoders import EncoderSpec
from backend.domain.errors import UserError
from backend.domain.fields import InputField, read_input_contents
from backend.domain.keys import FieldKey, TaskKey, compute_field_key, hash_content, hash_displayed_values
from backend.domain.label_config import LabelConfig, list_inputs
from backend.domain.options import HardPoolName, Options
from backend.features.encoders import SELECTION_SAMPLE_SIZE, select_encoders
from backend.simulation.pool_perturbations import perturb_pool

# Design choices: without a test file, one task in `MIN_TEST_STRIDE` is a test task, up to `MAX_TEST_SIZE`.
MIN_TEST_STRIDE = 5
MAX_TEST_SIZE = 2000
# A design choice: a column with more classes than this, and one for every two rows, is probably not the label column.
MAX_UNQUESTIONED_CLASS_COUNT = 20
# All trials use the same hard pool.
HARD_POOL_SEED = 0

FIELD_NAME = "content"
TAG_NAME = "label"

type Item = Content | tuple[str, ...]
"""An image, a text, or the texts of several columns."""


@dataclass(frozen=True)
class Dataset:
    """Tasks with their true answers to one control tag."""

    tag: AnyControlTag
    contents: Mapping[TaskKey, Content]
    """The content of each task's primary input."""
    pool: Mapping[TaskKey, Sequence[Hashable]]
    """The answer of each duplicate of a task, in ascending order of key."""
    test_keys: Sequence[TaskKey]
    test_answers: Sequence[Hashable]
    distinct_answers: Sequence[Hashable]
    """The answers that occur in the data set. An annotator's error is another one of them."""
    texts_by_input: Mapping[TaskKey, tuple[str, ...]] = field(default_factory=dict)
    """With several text columns, the text of each of a task's inputs."""

    @cached_property
    def config(self) -> LabelConfig:
        column_count = len(next(iter(self.texts_by_input.values()))) - 1 if self.texts_by_input else 1
        return create_label_config(self.tag, self.modality, column_count)

    @cached_property
    def modality(self) -> Modality:
        return "text" if isinstance(next(iter(self.contents.values())), str) else "image"

    @property
    def is_multi_label(self) -> bool:
        return any(len(self.tag.get_class_indices(answer)) != 1 for answer in self.distinct_answers)

    def get_field_key(self, key: TaskKey, input_index: int) -> FieldKey:
        """Return the key of an input's content. With a single input, it equals the task's key."""
        return compute_field_key(self.texts_by_input[key][input_index]) if self.texts_by_input else FieldKey(key)

    def load_contents(self, keys: Iterable[TaskKey], input_index: int = 0) -> dict[TaskKey, Content]:
        if input_index:
            return {key: text for key in keys if (text := self.texts_by_input[key][input_index])}
        return {key: self.contents[key] for key in keys}

    def select_encoders(self, options: Options) -> tuple[EncoderSpec, ...]:
        """Return the frozen encoders that a live project with this pool would use."""
        sample = [self.contents[key] for key in islice(self.pool, SELECTION_SAMPLE_SIZE)]
        return select_encoders(self.modality, lambda: sample, options)

    def sample_annotator_answers(self, noise_rate: float, rng: np.random.Generator) -> dict[TaskKey, Hashable]:
        """Return each pool task's answer: that of a random duplicate or, with probability `noise_rate`, another."""
        index_by_answer = {answer: index for index, answer in enumerate(self.distinct_answers)}
        duplicate_indices = rng.integers([len(answers) for answers in self.pool.values()])
        true_indices = np.array(
            [index_by_answer[answers[i]] for answers, i in zip(self.pool.values(), duplicate_indices, strict=True)]
        )
        is_incorrect = rng.random(len(self.pool)) < noise_rate
        offsets = is_incorrect * rng.integers(1, len(self.distinct_answers), len(self.pool))
        answer_indices = (true_indices + offsets) % len(self.distinct_answers)
        return {key: self.distinct_answers[index] for key, index in zip(self.pool, answer_indices, strict=True)}


def compute_task_key(item: Item) -> TaskKey:
    """Return the hash of exact texts, or of an image's shape and pixels."""
    if isinstance(item, np.ndarray):
        return TaskKey(hash_content(str(item.shape).encode() + item.tobytes()))
    return TaskKey(hash_displayed_values([item] if isinstance(item, str) else item))


def create_classification_tag(class_names: Sequence[str], is_multi_label: bool = False) -> ClassificationTag:
    """Return a Choices tag, whose answers are tuples of indices into `class_names`."""
    values = tuple((name,) for name in class_names)
    return ClassificationTag("choices", TAG_NAME, FIELD_NAME, is_multi_label, values, tuple(class_names))


def create_label_config(tag: AnyControlTag, modality: Modality, field_count: int = 1) -> LabelConfig:
    """Return the config of a project that displays `field_count` fields of `modality`, and asks `tag` about all."""
    fields = _create_fields(modality, field_count)
    paths, extra_fields = tuple(each.path for each in fields), fields if field_count > 1 else ()
    return LabelConfig(fields, (tag,), paths, extra_fields=extra_fields, target_fields=(fields,))


def create_dataset(pool_examples: Examples, test_examples: Examples | None) -> Dataset:
    """Return a data set of the examples that have a label. Without `test_examples`, split a test set off the pool."""
    pool_rows = _filter_labelled(pool_examples)
    test_rows = _filter_labelled(test_examples) if test_examples else []
    if test_examples and not test_rows:
        raise UserError("The test file has no labelled rows.")
    items = [item for item, _ in pool_rows + test_rows]
    if len(set(map(type, items))) > 1:
        raise UserError("One of the pool and the test file holds texts, and the other images.")
    labels = unify_labels([label for _, label in pool_rows + test_rows])
    class_names = sorted({name for label in labels for name in split_label(label)})
    pool_size = len(pool_rows)
    _validate_labels(labels[:pool_size], labels[pool_size:], len(class_names))

    keys = list(map(compute_task_key, items))
    item_by_key = dict(zip(keys, items, strict=True))
    texts_by_input = {key: _read_inputs(item) for key, item in item_by_key.items() if isinstance(item, tuple)}
    keyed_labels = list(zip(keys, labels, strict=True))
    pool_labels = _group_by_key(keyed_labels[:pool_size])
    test_labels = keyed_labels[pool_size:] or _select_test_labels(pool_labels)
    for key, _ in test_labels:
        # A duplicate of a test task in the pool would reward memorization.
        pool_labels.pop(key, None)
    if not pool_labels:
        raise UserError("Every item of the pool is in the test set too. Omit --test to split a test set off the pool.")

    index_by_name = {name: index for index, name in enumerate(class_names)}
    answer_by_label = {
        label: tuple(sorted(index_by_name[name] for name in split_label(label))) for label in sorted(set(labels))
    }
    return Dataset(
        tag=create_classification_tag(class_names, any(len(split_label(label)) != 1 for label in answer_by_label)),
        contents={
            key: texts_by_input[key][0] if isinstance(item, tuple) else item for key, item in item_by_key.items()
        },
        texts_by_input=texts_by_input,
        pool={key: [answer_by_label[label] for label in key_labels] for key, key_labels in pool_labels.items()},
        test_keys=[key for key, _ in test_labels],
        test_answers=[answer_by_label[label] for _, label in test_labels],
        distinct_answers=list(answer_by_label.values()),
    )


def apply_hard_pool(dataset: Dataset, kind: HardPoolName) -> Dataset:
    """Return `dataset` with the same test set, and with its pool perturbed as `perturb_pool` describes."""
    if dataset.modality != "image":
        raise UserError("--hard-pool is for images, and the pool holds texts.")
    images = [np.asarray(dataset.contents[key]) for key, answers in dataset.pool.items() for _ in answers]
    answer_indices = [dataset.distinct_answers.index(answer) for answers in dataset.pool.values() for answer in answers]
    hard_images, hard_answer_indices = perturb_pool(
        _stack_at_median_size(images), np.array(answer_indices), kind, np.random.default_rng(HARD_POOL_SEED)
    )
    keys = list(map(compute_task_key, hard_images))
    hard_answers = [dataset.distinct_answers[index] for index in hard_answer_indices]
    return replace(
        dataset,
        contents=dataset.load_contents(dataset.test_keys) | dict(zip(keys, hard_images, strict=True)),
        pool=_group_by_key(zip(keys, hard_answers, strict=True)),
    )


def _create_fields(modality: Modality, field_count: int) -> tuple[InputField, ...]:
    return tuple(InputField(modality, f"{FIELD_NAME}{index or ''}") for index in range(field_count))


def _read_inputs(column_texts: tuple[str, ...]) -> tuple[str, ...]:
    """Return the text of each input, as a live project reads it from a task with these fields."""
    fields = _create_fields("text", len(column_texts))
    data = {each.path: text for each, text in zip(fields, column_texts, strict=True)}
    return read_input_contents(list_inputs(fields, fields), data)


def _filter_labelled(examples: Examples) -> list[tuple[Item, str]]:
    items: Sequence[Item] = examples.items
    return [(item, label) for item, label in zip(items, examples.labels, strict=True) if label is not None]


def _validate_labels(pool_labels: Sequence[str], test_labels: Sequence[str], class_count: int) -> None:
    if (distinct_count := len(set(pool_labels))) < 2:
        raise UserError(f"The pool needs at least two classes, and has {distinct_count}. Check --label-column.")
    if class_count > max(MAX_UNQUESTIONED_CLASS_COUNT, len(pool_labels) / 2):
        raise UserError(f"The pool has {class_count} classes in {len(pool_labels)} rows. Check --label-column.")
    if test_labels and set(pool_labels).isdisjoint(test_labels):
        raise UserError("The pool and the test file have no class in common. Check that their class names match.")


def _group_by_key[ValueT](pairs: Iterable[tuple[TaskKey, ValueT]]) -> dict[TaskKey, list[ValueT]]:
    """Return the values of each key, in ascending order of key."""
    values_by_key = defaultdict(list)
    for key, value in pairs:
        values_by_key[key].append(value)
    return dict(sorted(values_by_key.items()))


def _select_test_labels(pool_labels: Mapping[TaskKey, Sequence[str]]) -> list[tuple[TaskKey, str]]:
    """Return a stratified systematic sample. Keys are hashes, so it does not depend on the order of the file."""
    stride = max(MIN_TEST_STRIDE, math.ceil(len(pool_labels) / MAX_TEST_SIZE))
    if len(pool_labels) < 2 * stride:
        raise UserError(f"{len(pool_labels)} distinct items are too few to split off a test set. Specify --test.")
    keys_by_label = sorted((min(labels), key) for key, labels in pool_labels.items())
    return [(key, label) for label, key in keys_by_label[stride // 2 :: stride]]


def _stack_at_median_size(images: Sequence[np.ndarray]) -> np.ndarray:
    """Return `images` as one array. If their shapes differ, they become RGB images of the median size."""
    if len({image.shape for image in images}) > 1:
        height, width = np.median([image.shape[:2] for image in images], axis=0).astype(int).tolist()
        images = [np.asarray(Image.fromarray(image).convert("RGB").resize((width, height))) for image in images]
    return np.stack(images)
