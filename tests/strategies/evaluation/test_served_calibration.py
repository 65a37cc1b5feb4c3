"""Properties of the calibration on served tasks, on seeded synthetic outcomes."""

import numpy as np
import pytest
from scipy.special import expit, logit

from strategies.evaluation.served_calibration import Calibration, Outcome, fit_calibration

SEEDS = range(10)
CONFIDENCES = (0.5, 0.7, 0.9, 0.97)


def sample_outcomes(rng, count, logit_offset=0.0, is_queried=True, label_count=100):
    """Return outcomes whose true log-odds exceed those of their confidence by `logit_offset`."""
    confidences = rng.uniform(0.4, 0.99, count)
    is_correct = rng.random(count) < expit(logit(confidences) + logit_offset)
    return [
        Outcome(confidence, is_queried, label_count, correct)
        for confidence, correct in zip(confidences.tolist(), is_correct.tolist(), strict=True)
    ]


def compute_probabilities(calibration, is_queried=True):
    return np.array([calibration.compute_probability(confidence, is_queried) for confidence in CONFIDENCES])


def test_fit_calibration_without_outcomes_lowers_only_queried_confidences():
    calibration = fit_calibration([], 0)
    assert compute_probabilities(calibration, is_queried=False) == pytest.approx(CONFIDENCES)
    assert np.all(compute_probabilities(calibration) < CONFIDENCES)


@pytest.mark.parametrize("seed", SEEDS)
def test_fit_calibration_recovers_separate_probabilities_of_head_and_reserve(seed):
    rng = np.random.default_rng(seed)
    head_offset, reserve_offset = rng.uniform(-2, 1, 2)
    outcomes = sample_outcomes(rng, 3000, head_offset) + sample_outcomes(rng, 3000, reserve_offset, is_queried=False)
    calibration = fit_calibration(outcomes, 100)
    for is_queried, offset in ((True, head_offset), (False, reserve_offset)):
        expected = expit(logit(CONFIDENCES) + offset)
        assert compute_probabilities(calibration, is_queried) == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("seed", SEEDS)
def test_fit_calibration_gives_min_probability_as_precision_for_overconfident_model(seed):
    rng = np.random.default_rng(seed)
    history, pre_filled = [], []
    for label_count in range(0, 2000, 100):
        calibration = fit_calibration(history, label_count)
        batch = sample_outcomes(rng, 100, logit_offset=-1.5, label_count=label_count)
        pre_filled += [each for each in batch if calibration.compute_probability(each.confidence, True) >= 0.8]
        history += batch
    assert len(pre_filled) > 50
    assert np.mean([outcome.is_correct for outcome in pre_filled]) >= 0.8


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("other_label_count", "current_label_count"), [(50, 1000), (1000, 50)])
def test_fit_calibration_discounts_outcomes_of_other_models(seed, other_label_count, current_label_count):
    rng = np.random.default_rng(seed)
    current_outcomes = sample_outcomes(rng, 200, 1, label_count=current_label_count)
    other_outcomes = sample_outcomes(rng, 200, -3, label_count=other_label_count)
    expected = compute_probabilities(fit_calibration(current_outcomes, current_label_count))
    calibration = fit_calibration(other_outcomes + current_outcomes, current_label_count)
    assert compute_probabilities(calibration) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("seed", SEEDS)
def test_fit_calibration_moves_probability_towards_new_outcome(seed):
    rng = np.random.default_rng(seed)
    outcomes, confidence = sample_outcomes(rng, rng.integers(30)), rng.uniform(0.3, 0.95)
    after_error, before, after_success = (
        fit_calibration(outcomes + added, 100).compute_probability(confidence, True)
        for added in ([Outcome(confidence, True, 100, False)], [], [Outcome(confidence, True, 100, True)])
    )
    assert after_error < before < after_success


@pytest.mark.parametrize("seed", SEEDS)
def test_fit_calibration_ignores_order_of_outcomes(seed):
    outcomes = sample_outcomes(np.random.default_rng(seed), 50)
    assert fit_calibration(outcomes[::-1], 100).parameters == pytest.approx(fit_calibration(outcomes, 100).parameters)


@pytest.mark.parametrize("is_correct", [False, True])
@pytest.mark.parametrize("confidence", [0.0, 0.5, 1.0])
def test_fit_calibration_follows_unanimous_outcomes_at_extreme_confidences(confidence, is_correct):
    calibration = fit_calibration([Outcome(confidence, True, 0, is_correct)] * 1000, 0)
    probability = calibration.compute_probability(confidence, True)
    assert 0 < probability < 1
    assert probability == pytest.approx(float(is_correct), abs=0.02)


def test_compute_probability_is_below_one_for_full_confidence():
    assert Calibration().compute_probability(1.0, is_queried=False) < 1
