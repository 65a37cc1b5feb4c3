"""Exponential backoff between retries."""

from dataclasses import dataclass

# A limit that keeps the power finite after any number of failures.
MAX_EXPONENT = 32


@dataclass(frozen=True)
class Backoff:
    """A delay that starts at `initial_seconds` and is multiplied by `factor` after each further failure."""

    initial_seconds: float
    max_seconds: float
    factor: float = 2

    def compute_delay(self, failure_count: int) -> float:
        """Return the delay in seconds after `failure_count` consecutive failures, which must be at least 1."""
        return min(self.max_seconds, self.initial_seconds * self.factor ** min(failure_count - 1, MAX_EXPONENT))
