"""The training loop for every image method and network."""

from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor

from models.device import create_autocast_context
from models.vision.batch_sampling import (
    Batch,
    cycle_batches,
    sample_tempered_batches,
    select_confident_labels,
    shuffle_into_batches,
)
from models.vision.losses import (
    REJECTED,
    FixedThreshold,
    FlexMatchThreshold,
    compute_consistency_loss,
    compute_pseudo_label_loss,
)
from models.vision.training_config import EpochSchedule, StepSchedule, TrainingConfig

# The fraction of a `StepSchedule` in which the learning rate rises, set during development.
_WARMUP_FRACTION = 0.05


@dataclass(frozen=True)
class TrainingData:
    """uint8 (N, C, H, W) pixels on the CPU, with the teacher's probabilities for the unlabelled images."""

    labelled_pixels: Tensor
    classes: Tensor
    unlabelled_pixels: Tensor
    class_count: int
    teacher_probabilities: Tensor | None = None


class Trainer:
    """Trains, in place, a network that maps pixels to logits."""

    def __init__(
        self, network: torch.nn.Module, data: TrainingData, config: TrainingConfig, generator: torch.Generator
    ) -> None:
        self._network, self._data, self._config, self._generator = network, data, config, generator
        parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        self._device = parameters[0].device
        self._optimiser = config.create_optimiser(parameters)
        objective = self._objective = config.objective
        self._unlabelled_count = 0 if objective.method == "none" else len(data.unlabelled_pixels)
        self._labelled_batches = cycle_batches(len(data.labelled_pixels), config.labelled_batch_size, generator)
        self.threshold = (
            FlexMatchThreshold(objective.confidence_threshold, len(data.unlabelled_pixels), data.class_count)
            if objective.method == "flexmatch"
            else FixedThreshold(objective.confidence_threshold)
        )

    def fit(self) -> None:
        """Run the whole schedule of the config."""
        # Evaluation mode disables dropout and freezes batch statistics, as the batches are small and imbalanced.
        self._network.eval()
        if isinstance(schedule := self._config.schedule, EpochSchedule):
            self._run_epochs(schedule)
        else:
            self._run_steps(schedule)

    def _run_epochs(self, schedule: EpochSchedule) -> None:
        for epoch in range(1, schedule.max_epoch_count + 1):
            is_correct = torch.cat([self._train_batch(batch) for batch in self._sample_epoch_batches()])
            if epoch >= schedule.min_epoch_count and is_correct.float().mean() >= schedule.target_accuracy:
                return

    def _sample_epoch_batches(self) -> Iterable[Batch]:
        config, labelled_count = self._config, len(self._data.labelled_pixels)
        if self._objective.method == "pseudo-label" or not self._unlabelled_count:
            item_count = labelled_count + self._unlabelled_count
            return (
                Batch(indices[indices < labelled_count], indices[indices >= labelled_count] - labelled_count)
                for indices in shuffle_into_batches(item_count, config.labelled_batch_size, self._generator)
            )
        unlabelled_batches = shuffle_into_batches(self._unlabelled_count, config.unlabelled_batch_size, self._generator)
        return (Batch(next(self._labelled_batches), indices) for indices in unlabelled_batches)

    def _run_steps(self, schedule: StepSchedule) -> None:
        peak_learning_rates = [group["lr"] for group in self._optimiser.param_groups]
        for step, batch in enumerate(self._sample_step_batches(schedule)):
            factor = min((step + 1) / (_WARMUP_FRACTION * schedule.step_count), 1 - step / schedule.step_count)
            for group, peak_learning_rate in zip(self._optimiser.param_groups, peak_learning_rates, strict=True):
                group["lr"] = peak_learning_rate * factor
            self._train_batch(batch)

    def _sample_step_batches(self, schedule: StepSchedule) -> Iterator[Batch]:
        config, generator, step_count = self._config, self._generator, schedule.step_count
        teacher_probabilities, batch_size = self._data.teacher_probabilities, config.unlabelled_batch_size
        labelled_batches = sample_tempered_batches(
            self._data.classes, step_count, config.labelled_batch_size, generator
        )
        if not self._unlabelled_count:
            yield from (Batch(indices, indices[:0]) for indices in labelled_batches)
        elif teacher_probabilities is None:
            yield from map(Batch, labelled_batches, cycle_batches(self._unlabelled_count, batch_size, generator))
        else:
            teacher_step_count = round(step_count * schedule.teacher_fraction)
            teacher_labels = select_confident_labels(teacher_probabilities)
            teacher_batches = sample_tempered_batches(teacher_labels, step_count, batch_size, generator)
            predicted_classes = teacher_probabilities.argmax(dim=1)
            pool_batches = sample_tempered_batches(predicted_classes, step_count, batch_size, generator)
            yield from map(
                Batch, labelled_batches[:teacher_step_count], teacher_batches, teacher_labels[teacher_batches]
            )
            yield from map(Batch, labelled_batches[teacher_step_count:], pool_batches[teacher_step_count:])

    def _train_batch(self, batch: Batch) -> Tensor:
        """Run one update, and return whether each labelled item was predicted correctly."""
        objective, device = self._objective, self._device
        labelled_pixels = self._data.labelled_pixels.index_select(0, batch.labelled_indices).to(device)
        unlabelled_pixels = self._data.unlabelled_pixels.index_select(0, batch.unlabelled_indices).to(device)
        classes = self._data.classes[batch.labelled_indices].to(device)
        pseudo_labels = batch.teacher_labels
        if pseudo_labels is None:
            pseudo_labels = self._predict_pseudo_labels(unlabelled_pixels, batch.unlabelled_indices)

        # Rejected items do not contribute to the loss, so they are neither augmented nor differentiated.
        (accepted_indices,) = torch.where(pseudo_labels != REJECTED)
        uses_consistency = objective.method != "pseudo-label"
        augment_unlabelled = objective.strong_augmentation if uses_consistency else objective.weak_augmentation
        inputs = []
        if len(labelled_pixels):
            inputs.append(objective.weak_augmentation(labelled_pixels, self._generator))
        if len(accepted_indices):
            inputs.append(augment_unlabelled(unlabelled_pixels[accepted_indices.to(device)], self._generator))
        if not inputs:
            return classes.bool()

        labelled_logits, accepted_logits = self._compute_logits(torch.cat(inputs)).tensor_split([len(classes)])
        accepted_labels = pseudo_labels[accepted_indices].to(device)
        if uses_consistency:
            loss = compute_consistency_loss(
                labelled_logits,
                classes,
                accepted_logits,
                accepted_labels,
                unlabelled_count=len(unlabelled_pixels),
                weight=objective.unlabelled_weight,
            )
        else:
            loss = compute_pseudo_label_loss(labelled_logits, classes, accepted_logits, accepted_labels)
        self._optimiser.zero_grad()
        torch.autograd.backward(loss)
        self._optimiser.step()
        return labelled_logits.argmax(dim=1) == classes

    @torch.no_grad()
    def _predict_pseudo_labels(self, pixels: Tensor, indices: Tensor) -> Tensor:
        if not len(indices):
            return indices
        logits = self._compute_logits(self._objective.weak_augmentation(pixels, self._generator))
        probabilities = logits.float().softmax(dim=1).cpu()
        pseudo_labels = self.threshold.select_pseudo_labels(probabilities)
        self.threshold.record_predictions(indices, probabilities)
        return pseudo_labels

    def _compute_logits(self, pixels: Tensor) -> Tensor:
        with create_autocast_context(self._device) if self._config.use_mixed_precision else nullcontext():
            logits: Tensor = self._network(pixels)
        return logits
