"""Confidence intervals for proportions that are measured on a random sample."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import betaincinv

# The probability in each tail of a two-sided 95% interval.
TAIL_PROBABILITY = 0.025
# Design choice: estimates are reported to a hundredth of a percentage point.
DECIMAL_COUNT = 4


@dataclass(frozen=True)
class ProportionEstimate:
    """A proportion with its 95% confidence interval, from a sample of size `n`. `value` is None if `n` is 0.

    The field names are documented JSON keys.
    """

    value: float | None
    low: float
    high: float
    n: int

    @classmethod
    def from_counts(cls, success_count: int, sample_count: int) -> Self:
        """Estimate `success_count / sample_count`, with the exact Clopper-Pearson interval.

        Narrower intervals have insufficient coverage here, because the remaining items are a finite sample too.
        """
        return cls(
            value=round(success_count / sample_count, DECIMAL_COUNT) if sample_count else None,
            low=_compute_lower_bound(success_count, sample_count),
            high=round(1 - _compute_lower_bound(sample_count - success_count, sample_count), DECIMAL_COUNT),
            n=sample_count,
        )


def _compute_lower_bound(success_count: int, sample_count: int) -> float:
    """Return the Clopper-Pearson lower bound, rounded up to `DECIMAL_COUNT` decimals."""
    if not success_count:
        return 0.0
    lower_bound = betaincinv(success_count, sample_count - success_count + 1, TAIL_PROBABILITY)
    return float(np.ceil(lower_bound * 10**DECIMAL_COUNT) / 10**DECIMAL_COUNT)
