import pytest

from strategies.evaluation.confidence_intervals import ProportionEstimate
from strategies.evaluation.stopping import get_stopping_advice


@pytest.mark.parametrize(
    ("success_count", "sample_count", "change_rates", "unseen_class_count", "expected_stop", "expected_reason"),
    [
        (199, 200, [], 0, True, "target is reached"),
        (10, 10, [], 0, False, "more checks"),
        (8, 10, [0.2, 0.01, 0.01, 0.0], 0, True, "settled"),
        (8, 10, [0.01, 0.01, 0.1], 0, False, "still learning"),
        (200, 200, [0, 0, 0], 1, False, "no label yet"),
    ],
)
def test_get_stopping_advice_returns_decision_and_reason(
    success_count, sample_count, change_rates, unseen_class_count, expected_stop, expected_reason
):
    advice = get_stopping_advice(
        ProportionEstimate.from_counts(success_count, sample_count),
        0.95,
        change_rates,
        unseen_class_count,
        label_count=200,
    )
    assert (advice.stop, expected_reason in advice.reason) == (expected_stop, True)
