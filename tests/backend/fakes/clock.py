"""A clock that advances only when a test says so."""

# 2030-01-01, so that no test can depend on the system's time.
START_TIMESTAMP = 1_893_456_000


class ManualClock:
    """Implements `Clock`. `sleep` advances the time and returns at once."""

    def __init__(self):
        self._elapsed_seconds = 0.0

    def monotonic(self):
        return self._elapsed_seconds

    def time(self):
        return START_TIMESTAMP + self._elapsed_seconds

    def advance(self, seconds):
        self._elapsed_seconds += seconds

    sleep = advance
