import numpy as np
import pytest
from scipy.special import softmax

from strategies.evaluation.metrics import get_top_class_mask
from strategies.evaluation.risk_control import Predictions, decide_acceptance


def evaluate_acceptance(
    probabilities, true_classes, holdout_count, max_error=0.05, evaluation_number=1, duplicate_counts=None
):
    """Return the decision in which the first `holdout_count` items are the holdout samples."""
    holdout, pool = (
        Predictions(part, get_top_class_mask(part), part.max(axis=1))
        for part in np.split(probabilities, [holdout_count])
    )
    true_class_indices = true_classes[:holdout_count, None].tolist()
    return decide_acceptance(pool, holdout, true_class_indices, max_error, evaluation_number, duplicate_counts)


def sample_predictions(rng, true_class_logit, class_frequencies=(0.4, 0.3, 0.3), row_count=2000):
    true_classes = rng.choice(len(class_frequencies), row_count, p=class_frequencies)
    noise = rng.standard_normal((row_count, len(class_frequencies)))
    logits = true_class_logit * np.eye(len(class_frequencies))[true_classes] + noise
    return softmax(logits, axis=1), true_classes


@pytest.mark.integration
def test_decide_acceptance_bounds_error_across_repeated_evaluations():
    rng, violations = np.random.default_rng(0), []
    for _ in range(60):
        probabilities, true_classes = sample_predictions(rng, 9)
        true_classes = np.where(rng.random(len(true_classes)) < 0.056, (true_classes + 1) % 3, true_classes)
        error_mask = probabilities.argmax(axis=1) != true_classes
        is_violated = False
        for evaluation_number, holdout_count in enumerate((150, 300, 600), 1):
            decision = evaluate_acceptance(
                probabilities, true_classes, holdout_count, evaluation_number=evaluation_number
            )
            accepted_errors = error_mask[holdout_count:][decision.accepted_mask]
            is_violated |= accepted_errors.sum() > 0.05 * len(accepted_errors)
        violations.append(is_violated)
    assert np.mean(violations) <= 0.05


def test_decide_acceptance_accepts_majority_after_forecast_sample_count():
    probabilities, true_classes = sample_predictions(np.random.default_rng(0), 4.5)
    for holdout_count in (0, 20):
        initial_decision = evaluate_acceptance(probabilities, true_classes, holdout_count)
        assert not initial_decision.accepted_mask.any()
        total_count = holdout_count + round(1.3 * initial_decision.additional_sample_count)
        decision = evaluate_acceptance(probabilities, true_classes, total_count, evaluation_number=2)
        assert decision.accepted_mask.mean() > 0.5


def test_decide_acceptance_rejects_items_with_outlying_duplicate_counts():
    duplicate_counts = np.where(np.arange(1600) < 10, 600, 1)
    accepted_mask = evaluate_acceptance(
        *sample_predictions(np.random.default_rng(0), 9), 400, duplicate_counts=duplicate_counts
    ).accepted_mask
    assert (accepted_mask[:10].any(), accepted_mask[10:].mean() > 0.9) == (False, True)


def test_decide_acceptance_forecasts_no_sample_count_for_inaccurate_model():
    decision = evaluate_acceptance(*sample_predictions(np.random.default_rng(0), 0.5), 400)
    assert (decision.accepted_mask.any(), decision.additional_sample_count) == (False, None)


@pytest.mark.parametrize("holdout_count", [200, 1500])
def test_decide_acceptance_rejects_model_that_never_predicts_rare_class(holdout_count):
    rng = np.random.default_rng(0)
    true_classes, negative_probabilities = (rng.random(5000) < 0.01) * 1, rng.uniform(0.97, 0.999, 5000)
    decision = evaluate_acceptance(
        np.column_stack([negative_probabilities, 1 - negative_probabilities]), true_classes, holdout_count
    )
    assert (decision.accepted_mask.any(), decision.withheld_classes[0]) == (False, 1)


def test_decide_acceptance_withholds_only_low_precision_class():
    rng = np.random.default_rng(0)
    probabilities, true_classes = sample_predictions(rng, 9, (0.49, 0.49, 0.02), 4000)
    true_classes = np.where((true_classes == 2) & (rng.random(len(true_classes)) < 0.7), 0, true_classes)
    decision = evaluate_acceptance(probabilities, true_classes, 1500)
    assert 2 in decision.withheld_classes
    assert decision.accepted_mask.mean() > 0.9
    assert not decision.accepted_mask[probabilities[1500:].argmax(axis=1) == 2].any()


def test_from_items_builds_class_matrices():
    predictions = Predictions.from_items([{0, 2}, ()], [(0.75, 0, 1), (0.25, 0, 0)], [0.75, 0.5], class_count=3)
    assert predictions.class_mask.tolist() == [[True, False, True], [False, False, False]]
    assert predictions.probabilities.tolist() == [[0.75, 0, 1], [0.25, 0, 0]]
    assert predictions.confidence.tolist() == [0.75, 0.5]


def test_from_items_supports_zero_items():
    predictions = Predictions.from_items([], [], [], class_count=3)
    assert predictions.probabilities.shape == predictions.class_mask.shape == (0, 3)
    assert predictions.confidence.shape == (0,)
