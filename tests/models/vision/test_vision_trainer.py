from dataclasses import replace

import pytest
import torch

from models.vision.trainer import Trainer, TrainingData
from models.vision.training_config import (
    EpochSchedule,
    StepSchedule,
    create_reference_config,
    create_reference_objective,
)


class RecordingNetwork(torch.nn.Module):
    """Predicts class 0 with high confidence, and records the size of each training batch."""

    def __init__(self):
        super().__init__()
        self.logits = torch.nn.Parameter(torch.tensor([9.0, 0.0]))
        self.batch_sizes = []

    def forward(self, pixels):
        if torch.is_grad_enabled():
            self.batch_sizes.append(len(pixels))
        return self.logits.expand(len(pixels), 2)


def fit_network(method, label=0, teacher_probabilities=None, **config_overrides):
    pixels = torch.zeros(70 + 330, 1, 4, 4, dtype=torch.uint8)
    data = TrainingData(pixels[:70], torch.full((70,), label), pixels[70:], 2, teacher_probabilities)
    config = replace(create_reference_config(create_reference_objective(method)), **config_overrides)
    network = RecordingNetwork()
    trainer = Trainer(network, data, config, torch.Generator().manual_seed(0))
    trainer.fit()
    return network, trainer


@pytest.mark.parametrize(
    ("method", "epoch_batch_sizes"),
    [("none", [64, 6]), ("pseudo-label", [64] * 6 + [16]), ("fixmatch", [64 + 320, 6 + 10])],
)
def test_fit_runs_twelve_reference_epochs_at_target_accuracy(method, epoch_batch_sizes):
    assert fit_network(method)[0].batch_sizes == epoch_batch_sizes * 12


def test_fit_runs_fifty_epochs_below_target_accuracy():
    assert len(fit_network("none", label=1)[0].batch_sizes) == 2 * 50


def test_fit_raises_flexmatch_threshold_of_assigned_class():
    _, trainer = fit_network("flexmatch", schedule=EpochSchedule(2, 2))
    assert trainer.threshold.compute_thresholds(torch.arange(2)).tolist() == pytest.approx([0.95, 0])


def test_fit_uses_teacher_labels_during_teacher_fraction():
    probabilities = torch.tensor([[0.4, 0.6]]).expand(330, 2)
    with_teacher, without_teacher = (
        fit_network("fixmatch", teacher_probabilities=probabilities, schedule=StepSchedule(4, teacher_fraction))[0]
        for teacher_fraction in (1, 0)
    )
    assert with_teacher.logits[1] > 0 > without_teacher.logits[1]
    assert len(with_teacher.batch_sizes) == len(without_teacher.batch_sizes) == 4
