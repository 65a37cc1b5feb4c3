import math

import numpy as np
import pytest
import torch

from models.text.classifiers import sample_pairs
from models.text.losses import TEMPERATURE, compute_contrastive_loss, compute_pair_loss, compute_weighted_cross_entropy
from models.text.optimiser import ScheduledOptimiser


def test_compute_pair_loss_matches_worked_example():
    first, second = torch.tensor([[2.0, 0], [1, 0]]), torch.tensor([[0.8, 0.6], [0.3, math.sqrt(0.91)]])
    loss = compute_pair_loss(first, second, torch.tensor([True, False]), torch.tensor([[1, 0.5], [0.5, 0.5]]))
    assert loss.item() == pytest.approx(0.0375, abs=1e-6)


def test_compute_weighted_cross_entropy_averages_weighted_terms():
    loss = compute_weighted_cross_entropy(
        torch.tensor([[0.5, 0.5], [0.2, 0.8]]).log(), torch.tensor([0, 1]), torch.tensor([3, 0.5])
    )
    assert loss.item() == pytest.approx(-(3 * math.log(0.5) + 0.5 * math.log(0.8)) / 2)


def test_compute_contrastive_loss_is_low_only_for_clustered_classes():
    embeddings = torch.tensor([[1.0, 5], [1, 5], [-1, 5], [-1, 5]])
    assert compute_contrastive_loss(embeddings, torch.tensor([0, 0, 1, 1])).item() == pytest.approx(0, abs=0.05)
    assert compute_contrastive_loss(embeddings, torch.tensor([0, 1, 0, 1])).item() == pytest.approx(
        2 / TEMPERATURE, abs=0.05
    )


@pytest.mark.parametrize("classes", [[0], [0, 1, 2], [1, 1, 1]])
def test_compute_contrastive_loss_has_finite_gradients_without_positives_or_negatives(classes):
    embeddings = torch.eye(len(classes), 4, requires_grad=True)
    compute_contrastive_loss(embeddings, torch.tensor(classes)).backward()
    assert embeddings.grad.isfinite().all()


@pytest.mark.parametrize("classes", [[0, 1], [4, 0, 0, 9, 4, 0, 0]])
def test_sample_pairs_gives_each_item_one_positive_and_one_negative(classes):
    pairs = sample_pairs(np.array(classes), np.random.default_rng(0))
    actual = sorted((index, classes[index] == classes[partner_index]) for index, partner_index in pairs)
    assert actual == [(index, is_same_class) for index in range(len(classes)) for is_same_class in (False, True)]


def test_optimiser_warms_up_and_decays_linearly():
    bias = torch.nn.Parameter(torch.zeros(1))
    optimiser, bias_values = ScheduledOptimiser([bias], 0.1, warmup_step_count=2, step_count=6), [0]
    for _ in range(7):
        optimiser.step([-bias.sum()])
        bias_values.append(bias.item())
    assert np.diff(bias_values) == pytest.approx([0, 0.05, 0.1, 0.075, 0.05, 0.025, 0], abs=1e-5)


def test_optimiser_applies_weight_decay_except_to_biases():
    weight, bias = torch.nn.Parameter(torch.ones(1, 1)), torch.nn.Parameter(torch.ones(1))
    ScheduledOptimiser([weight, bias], 0.1, warmup_step_count=0, step_count=1).step([0 * (weight + bias).sum()])
    assert (weight.item(), bias.item()) == pytest.approx((0.999, 1))
