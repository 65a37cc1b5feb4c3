import pytest
import torch

from models.vision.batch_sampling import sample_tempered_batches, select_confident_labels
from models.vision.fine_tuning import compute_diagnostics
from models.vision.losses import (
    REJECTED,
    FixedThreshold,
    FlexMatchThreshold,
    compute_consistency_loss,
    compute_pseudo_label_loss,
)

WEAK_PROBABILITIES = torch.tensor([[0.96, 0.04], [0.2, 0.8], [0.6, 0.4]])
STRONG_LOGITS = torch.tensor([[0.5, 0.5], [0.75, 0.25], [0.8, 0.2]]).log()
EMPTY_BATCH = (torch.empty(0, 2), torch.empty(0, dtype=torch.long))


def approximate_value(value):
    return pytest.approx(value, abs=1e-4)


def compute_loss(threshold, labelled_batch=EMPTY_BATCH, weight=1):
    labels = threshold.select_pseudo_labels(WEAK_PROBABILITIES)
    is_accepted = labels != REJECTED
    return float(
        compute_consistency_loss(
            *labelled_batch, STRONG_LOGITS[is_accepted], labels[is_accepted], unlabelled_count=3, weight=weight
        )
    )


def test_compute_pseudo_label_loss_averages_over_accepted_items():
    labels = FixedThreshold(0.95).select_pseudo_labels(WEAK_PROBABILITIES[[0, 2]])
    assert labels.tolist() == [0, REJECTED]
    assert float(
        compute_pseudo_label_loss(STRONG_LOGITS[:1], torch.tensor([0]), WEAK_PROBABILITIES[:1].log(), labels[:1])
    ) == approximate_value(0.7340)
    assert compute_pseudo_label_loss(*EMPTY_BATCH, *EMPTY_BATCH) == 0


def test_compute_consistency_loss_averages_over_all_unlabelled_items():
    assert compute_loss(FixedThreshold(0.7)) == approximate_value(0.6931)
    assert compute_loss(FixedThreshold(0.95)) == approximate_value(0.2310)
    assert compute_loss(FixedThreshold(0.7), (STRONG_LOGITS[2:], torch.tensor([0])), weight=10) == approximate_value(
        7.1546
    )


@pytest.mark.parametrize(
    ("assigned_classes", "expected_thresholds", "expected_loss"),
    [([0, 0, 0, 0, 1, 1], [0.95, 0.3167], 0.6931), ([0, 0, 1], [0.1583, 0.0731], 0.7675)],
)
def test_flexmatch_lowers_thresholds_of_less_well_learned_classes(assigned_classes, expected_thresholds, expected_loss):
    threshold = FlexMatchThreshold(0.95, 10, 2)
    threshold.record_predictions(torch.arange(len(assigned_classes)), torch.eye(2)[assigned_classes])
    assert threshold.compute_thresholds(torch.arange(2)).tolist() == approximate_value(expected_thresholds)
    assert compute_loss(threshold) == approximate_value(expected_loss)


def test_flexmatch_keeps_assigned_class_until_overwritten():
    threshold = FlexMatchThreshold(0.95, 3, 2)
    threshold.record_predictions(torch.arange(3), WEAK_PROBABILITIES)
    threshold.record_predictions(torch.tensor([0]), WEAK_PROBABILITIES[1:2])
    assert threshold.assigned_classes.tolist() == [0, REJECTED, REJECTED]
    threshold.record_predictions(torch.tensor([0]), WEAK_PROBABILITIES[:1].flip(1))
    assert threshold.assigned_classes.tolist() == [1, REJECTED, REJECTED]


def test_compute_diagnostics_reports_accepted_share_and_entropy():
    assert compute_diagnostics(torch.tensor([0, 0, 0, 1, REJECTED])) == {
        "accepted_share": 0.8,
        "class_entropy": approximate_value(0.5623),
    }
    assert compute_diagnostics(torch.tensor([REJECTED])) == {"accepted_share": 0, "class_entropy": None}


def test_select_confident_labels_includes_low_confidence_class():
    first_class_probabilities = torch.tensor([0.99, 0.98, 0.97, 0.45, 0.44, 0.43])
    assert select_confident_labels(
        torch.stack([first_class_probabilities, 1 - first_class_probabilities], 1)
    ).tolist() == [0, 0, REJECTED, REJECTED, 1, 1]


def test_sample_tempered_batches_weights_classes_by_square_root_of_size():
    classes = torch.tensor([0] * 81 + [2] + [REJECTED] * 20)
    sampled_classes = classes[sample_tempered_batches(classes, 50, 100, torch.Generator().manual_seed(0))]
    assert REJECTED not in sampled_classes
    assert float((sampled_classes == 2).float().mean()) == pytest.approx(0.1, abs=0.02)
