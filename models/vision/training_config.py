"""Image training settings: the reference ones of Gilhuber et al. 2023 (arXiv 2308.08224), and the defaults.

The values in the `create_reference_*` functions come from that paper and its published code. The other values
were set during development, and no tuning run is recorded for them.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import torch

from models.vision import augmentation
from models.vision.preprocessing import InputShape

METHODS = ("none", "pseudo-label", "fixmatch", "flexmatch")
_CONSISTENCY_METHODS = ("fixmatch", "flexmatch")

# Step counts that limit the duration of a run. LeNet's are for grayscale images of `_LENET_BASE_AREA` pixels.
_LENET_BASE_AREA = 28**2
_LENET_SUPERVISED_STEP_COUNT = 700
_LENET_SEMI_SUPERVISED_STEP_COUNT = 2200
_LENET_SMALL_POOL_STEP_COUNT = 200
_BACKBONE_ACCELERATOR_STEP_COUNT = 400
# The product of step count and image area on a CPU: 27 steps at 154 by 154 pixels.
_BACKBONE_CPU_PIXEL_BUDGET = 27 * 154**2


@dataclass(frozen=True)
class Objective:
    """The semi-supervised method with its loss settings and augmentations."""

    method: str
    confidence_threshold: float
    unlabelled_weight: float
    weak_augmentation: augmentation.Augmentation
    strong_augmentation: augmentation.Augmentation


@dataclass(frozen=True)
class EpochSchedule:
    """Epochs at a constant learning rate, until training accuracy reaches `target_accuracy`, as in the paper."""

    min_epoch_count: int = 12
    max_epoch_count: int = 50
    target_accuracy: float = 0.99


@dataclass(frozen=True)
class StepSchedule:
    """A fixed number of steps with linear warm-up and decay."""

    step_count: int
    teacher_fraction: float
    """The initial fraction of the steps, in which the teacher supplies the pseudo-labels if there is one."""


@dataclass(frozen=True)
class TrainingConfig:
    """All settings of a training run."""

    objective: Objective
    schedule: EpochSchedule | StepSchedule
    create_optimiser: Callable[[Iterable[torch.nn.Parameter]], torch.optim.Optimizer]
    labelled_batch_size: int
    unlabelled_batch_size: int
    use_mixed_precision: bool = False

    def scale_batch_sizes(self, unlabelled_batch_size: int) -> Self:
        """Return a copy with `unlabelled_batch_size`, and the labelled batch size scaled by the same factor."""
        labelled_batch_size = max(1, self.labelled_batch_size * unlabelled_batch_size // self.unlabelled_batch_size)
        return replace(self, labelled_batch_size=labelled_batch_size, unlabelled_batch_size=unlabelled_batch_size)


def create_reference_objective(method: str) -> Objective:
    """Return the objective of the paper's published code, with the weak augmentation that FixMatch defines."""
    is_consistency_method = method in _CONSISTENCY_METHODS
    return Objective(
        method,
        confidence_threshold=0.7 if method == "fixmatch" else 0.95,
        unlabelled_weight=10,
        weak_augmentation=augmentation.apply_affine_jitter if is_consistency_method else augmentation.apply_identity,
        strong_augmentation=augmentation.apply_rand_augment,
    )


def create_default_objective(method: str) -> Objective:
    """Return an objective with FixMatch's original loss weight and geometric augmentations."""
    return Objective(
        method,
        confidence_threshold=0.9,
        unlabelled_weight=1,
        weak_augmentation=augmentation.apply_affine_jitter,
        strong_augmentation=augmentation.apply_geometric_distortion,
    )


def create_reference_config(objective: Objective) -> TrainingConfig:
    """Return the paper's settings for LeNet."""
    if objective.method in _CONSISTENCY_METHODS:
        create_sgd = partial(torch.optim.SGD, lr=1e-3, momentum=0.9, weight_decay=1e-4)
        return TrainingConfig(objective, EpochSchedule(), create_sgd, labelled_batch_size=64, unlabelled_batch_size=320)
    create_adam = partial(torch.optim.Adam, lr=1e-3)
    return TrainingConfig(objective, EpochSchedule(), create_adam, labelled_batch_size=64, unlabelled_batch_size=64)


def create_lenet_config(objective: Objective, input_shape: InputShape, pool_size: int) -> TrainingConfig:
    """Return the default settings for LeNet. Larger images and small pools get fewer steps."""
    relative_step_cost = input_shape.area / _LENET_BASE_AREA * (1 + (input_shape.channels - 1) / 4)
    base_step_count = _LENET_SUPERVISED_STEP_COUNT if objective.method == "none" else _LENET_SEMI_SUPERVISED_STEP_COUNT
    step_count = min(round(base_step_count / relative_step_cost), max(_LENET_SMALL_POOL_STEP_COUNT, 2 * pool_size))
    return TrainingConfig(
        objective,
        StepSchedule(step_count, teacher_fraction=0.3),
        partial(torch.optim.AdamW, lr=8e-3, weight_decay=0.05, fused=True),
        labelled_batch_size=32,
        unlabelled_batch_size=96,
    )


def create_backbone_config(
    objective: Objective, input_shape: InputShape, pool_size: int, device: torch.device
) -> TrainingConfig:
    """Return the settings for a pretrained backbone. Those for a CPU assume that only its top blocks are trained."""
    if device.type == "cpu":
        step_count = min(math.ceil(_BACKBONE_CPU_PIXEL_BUDGET / input_shape.area), pool_size)
        return TrainingConfig(
            objective,
            StepSchedule(step_count, teacher_fraction=0.7),
            partial(torch.optim.AdamW, lr=2e-5, weight_decay=0.05),
            labelled_batch_size=6,
            unlabelled_batch_size=12,
            use_mixed_precision=True,
        )
    return TrainingConfig(
        objective,
        StepSchedule(min(_BACKBONE_ACCELERATOR_STEP_COUNT, pool_size), teacher_fraction=0.5),
        partial(torch.optim.AdamW, lr=1e-5, weight_decay=0.05),
        labelled_batch_size=16,
        unlabelled_batch_size=64,
        use_mixed_precision=True,
    )
