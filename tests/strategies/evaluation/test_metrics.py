import numpy as np
import pytest

from strategies.evaluation.metrics import (
    compute_area_under_curve,
    compute_calibration_error,
    compute_entropy,
    compute_margin,
)

PROBABILITIES = np.array([(0.49, 0.48, 0.03), (0.44, 0.28, 0.28), (0.42, 0.38, 0.2), (0, 1, 0)])


def test_compute_margin_matches_worked_example():
    assert compute_margin(PROBABILITIES) == pytest.approx([0.01, 0.16, 0.04, 1])


def test_compute_entropy_matches_worked_example():
    assert compute_entropy(PROBABILITIES) == pytest.approx([0.8070, 1.0741, 1.0539, 0], abs=1e-4)


@pytest.mark.parametrize(
    ("label_counts", "scores", "expected_area"),
    [([30, 40, 50], [0.5, 0.7, 0.8], 0.675), ([0, 10, 40], [0, 1, 1], 0.875), ([30], [0.6], 0.6)],
)
def test_compute_area_under_curve_normalizes_by_label_range(label_counts, scores, expected_area):
    assert compute_area_under_curve(np.array(label_counts), np.array(scores)) == pytest.approx(expected_area)


def test_compute_calibration_error_does_not_cancel_across_bins():
    probabilities = np.array([(0.75, 0.25)] * 4 + [(1, 0)] * 4)
    assert compute_calibration_error(probabilities.max(axis=1), np.arange(8) != 3) == pytest.approx(0)
    assert compute_calibration_error(probabilities.max(axis=1), np.arange(8) != 7) == pytest.approx(0.25)
