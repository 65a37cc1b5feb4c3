"""The training targets of a classifier, and the multi-hot encoding of answers."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np


@dataclass(frozen=True)
class ClassTargets:
    """Single-label targets: pool row `rows[i]` has the class index `classes[i]`, which is below `class_count`."""

    rows: np.ndarray
    classes: np.ndarray
    class_count: int

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, selection: np.ndarray) -> "ClassTargets":
        return ClassTargets(self.rows[selection], self.classes[selection], self.class_count)

    @cached_property
    def class_counts(self) -> np.ndarray:
        """The number of targets that have each class."""
        return np.bincount(self.classes, minlength=self.class_count)

    @cached_property
    def multi_hot(self) -> np.ndarray:
        """A float32 matrix of shape (targets, classes), with 1 for each class of a target."""
        return np.eye(self.class_count, dtype=np.float32).take(self.classes, axis=0)

    @property
    def loss_targets(self) -> np.ndarray:
        """The target argument of a loss function: class indices, or `multi_hot` for multi-label targets."""
        return self.classes

    def get_unlabelled_rows(self, pool_size: int) -> np.ndarray:
        """Return the rows below `pool_size` that have no target, in ascending order."""
        return np.setdiff1d(np.arange(pool_size), self.rows)


@dataclass(frozen=True)
class MultiLabelTargets(ClassTargets):
    """Targets with any number of classes each.

    `classes` holds the rarest class of each target, for methods that require one class, such as stratification.
    """

    class_mask: np.ndarray
    """Shape (targets, classes): True for each class of a target."""

    @classmethod
    def from_class_mask(cls, rows: np.ndarray, class_mask: np.ndarray) -> Self:
        """Create the targets of `rows`, deriving the rarest class of each from `class_mask`."""
        rarest_classes = (class_mask / (1 + class_mask.sum(axis=0))).argmax(axis=1)
        return cls(rows, rarest_classes, class_mask.shape[1], class_mask)

    def __getitem__(self, selection: np.ndarray) -> "MultiLabelTargets":
        rows, classes = self.rows[selection], self.classes[selection]
        return MultiLabelTargets(rows, classes, self.class_count, self.class_mask[selection])

    @cached_property
    def class_counts(self) -> np.ndarray:
        return np.asarray(self.class_mask.sum(axis=0))

    @cached_property
    def multi_hot(self) -> np.ndarray:
        return self.class_mask.astype(np.float32)

    @property
    def loss_targets(self) -> np.ndarray:
        return self.multi_hot


def create_targets(rows: np.ndarray, class_mask: np.ndarray) -> ClassTargets:
    """Return single-label targets if every row of `class_mask` has exactly one class, and else multi-label targets."""
    if (class_mask.sum(axis=1) == 1).all():
        return ClassTargets(rows, class_mask.argmax(axis=1), class_mask.shape[1])
    return MultiLabelTargets.from_class_mask(rows, class_mask)


def encode_multi_hot(answers: Sequence[Collection[int] | None], class_count: int) -> np.ndarray:
    """Return a boolean (answers, classes) mask of the class indices in each answer. None is encoded as no class."""
    class_mask = np.zeros((len(answers), class_count), bool)
    rows = [row for row, answer in enumerate(answers) for _ in answer or ()]
    columns = [class_index for answer in answers for class_index in answer or ()]
    class_mask[rows, columns] = True
    return class_mask


def decode_multi_hot(row: np.ndarray) -> tuple[int, ...]:
    """Return the class indices that are set in one `row` of a class mask, in ascending order."""
    return tuple(np.flatnonzero(row).tolist())
