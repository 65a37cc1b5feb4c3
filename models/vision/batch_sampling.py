"""Sampling of the items for each training step."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from models.vision.losses import REJECTED

# The fraction of each predicted class whose teacher labels are trained on, set during development.
_CONFIDENT_FRACTION = 0.7


@dataclass(frozen=True)
class Batch:
    """Indices of labelled and of unlabelled items, with the latter's pseudo-labels if the teacher supplies them."""

    labelled_indices: Tensor
    unlabelled_indices: Tensor
    teacher_labels: Tensor | None = None


def shuffle_into_batches(item_count: int, batch_size: int, generator: torch.Generator) -> tuple[Tensor, ...]:
    """Return the index batches of one epoch in random order. The last batch may be smaller."""
    return torch.split(torch.randperm(item_count, generator=generator), batch_size)


def cycle_batches(item_count: int, batch_size: int, generator: torch.Generator) -> Iterator[Tensor]:
    """Yield index batches indefinitely, reshuffling for each epoch."""
    while True:
        yield from shuffle_into_batches(item_count, batch_size, generator)


def sample_tempered_batches(classes: Tensor, step_count: int, batch_size: int, generator: torch.Generator) -> Tensor:
    """Return (step_count, batch_size) indices, sampled with replacement and oversampling rare classes."""
    weights = _compute_tempered_weights(classes)
    indices = torch.multinomial(weights, step_count * batch_size, replacement=True, generator=generator)
    return indices.view(step_count, batch_size)


def sample_tempered_subset(classes: Tensor, max_count: int, generator: torch.Generator) -> Tensor:
    """Return up to `max_count` distinct indices, oversampling rare classes."""
    weights = _compute_tempered_weights(classes)
    return torch.multinomial(weights, int(weights.count_nonzero()), generator=generator)[:max_count]


def select_confident_labels(teacher_probabilities: Tensor) -> Tensor:
    """Map (N, C) probabilities to (N,) labels, which are `REJECTED` outside each class's most confident 70%.

    A rank within the predicted class needs no calibration, and does not exclude a difficult class.
    """
    confidences, predicted_classes = teacher_probabilities.max(dim=1)
    labels = torch.full_like(predicted_classes, REJECTED)
    for class_index in torch.unique(predicted_classes):
        is_member = predicted_classes == class_index
        min_confidence = confidences[is_member].quantile(1 - _CONFIDENT_FRACTION)
        labels[is_member & (confidences >= min_confidence)] = class_index
    return labels


def _compute_tempered_weights(classes: Tensor) -> Tensor:
    """Return item weights whose sum for a class is the square root of its size. `REJECTED` items have weight 0.

    Rare classes are then learned, while the few items of the rarest class do not fill every batch.
    """
    class_sizes = (classes - REJECTED).bincount()[classes - REJECTED]
    return class_sizes.double().rsqrt() * (classes != REJECTED)
