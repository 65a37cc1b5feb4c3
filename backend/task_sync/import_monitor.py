"""The detection of imports, during which labelloop defers its writes to Label Studio.

On SQLite, Label Studio retries an import that meets a locked database without its annotations and predictions, and
reports success. Every write to any project is a chance of such a lock.
"""

from backend.domain.clock import Clock

# A design choice: longer than the usual gap between the requests of a script that imports in batches.
IMPORT_QUIET_SECONDS = 5
# A limit, so that a steady stream of tasks that have nothing to lose does not freeze the queue.
MAX_DEFERRAL_SECONDS = 30


class ImportMonitor:
    """One for each server, because the lock is on Label Studio's whole database."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._quiet_at = float("-inf")
        self._deferral_ends_at = float("-inf")

    @property
    def should_defer_writes(self) -> bool:
        return self._clock.monotonic() < min(self._quiet_at, self._deferral_ends_at)

    def record_new_tasks(self, has_answers: bool) -> None:
        """Record that tasks have just arrived. `has_answers` says whether any has an annotation or a prediction."""
        now = self._clock.monotonic()
        if has_answers or now >= self._quiet_at:
            self._deferral_ends_at = now + MAX_DEFERRAL_SECONDS
        self._quiet_at = now + IMPORT_QUIET_SECONDS
