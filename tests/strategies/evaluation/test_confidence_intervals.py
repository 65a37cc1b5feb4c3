import numpy as np
import pytest
from scipy.stats import binom, binomtest

from strategies.evaluation.confidence_intervals import ProportionEstimate


@pytest.mark.parametrize("sample_count", [1, 5, 13, 40, 200])
def test_from_counts_has_nominal_coverage_within_exact_interval(sample_count):
    estimates = [
        ProportionEstimate.from_counts(success_count, sample_count) for success_count in range(sample_count + 1)
    ]
    for success_count, estimate in enumerate(estimates):
        exact_interval = binomtest(success_count, sample_count).proportion_ci()
        assert (
            exact_interval.low - 1e-4 <= estimate.low <= estimate.value <= estimate.high <= exact_interval.high + 1e-4
        )
    coverage_probabilities = [
        sum(
            binom.pmf(success_count, sample_count, proportion)
            for success_count, estimate in enumerate(estimates)
            if estimate.low <= proportion <= estimate.high
        )
        for proportion in np.linspace(0.5, 0.995, 30)
    ]
    assert np.mean(coverage_probabilities) > 0.94
    assert min(coverage_probabilities) > 0.9
