"""Exponential backoff."""

import pytest

from backend.domain.backoff import Backoff


@pytest.mark.parametrize(("factor", "expected_delays"), [(2, [2, 4, 8, 16, 30]), (3, [2, 6, 18, 30, 30])])
def test_compute_delay_grows_by_factor_up_to_max_seconds(factor, expected_delays):
    backoff = Backoff(initial_seconds=2, max_seconds=30, factor=factor)
    assert [backoff.compute_delay(failure_count) for failure_count in range(1, 6)] == expected_delays


def test_compute_delay_does_not_overflow():
    assert Backoff(initial_seconds=0.5, max_seconds=30, factor=2.0).compute_delay(10**6) == 30
