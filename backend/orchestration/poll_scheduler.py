"""The schedule of a project's requests to Label Studio.

There are three kinds. A poll reads the project's summary, which is cheap and changes with most answers. A sync reads
the changed tasks, after a changed summary or a webhook. A settings check reads the settings and counts, and syncs too.
"""

import math
from enum import Enum, auto
from typing import NamedTuple

from backend.domain.clock import Clock
from backend.label_studio.schemas import ProjectSummary


class PollIntervals(NamedTuple):
    max_idle_seconds: float
    poll_seconds: float
    settings_check_seconds: float


# Design choices, which trade latency for load on Label Studio. docs/speed.md has the measurements.
INTERVALS_BY_IDLE_TIME = (PollIntervals(120, 0.25, 5), PollIntervals(1800, 3, 15), PollIntervals(math.inf, 5, 15))
# For this long after a webhook, polling only replaces lost webhooks, and is slower.
WEBHOOK_ACTIVE_SECONDS = 60
WEBHOOK_POLL_SECONDS = 1.0
# A submit is followed by the request for the next task. A sync would delay that request, and could not affect it.
SYNC_DELAY_SECONDS = 0.2


class PollAction(Enum):
    CHECK_SETTINGS = auto()
    SYNC = auto()
    POLL = auto()


class PollScheduler:
    """Decides which request is due. The web server's threads may call the `record_` and `request_` methods."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._due_at = {PollAction.CHECK_SETTINGS: -math.inf, PollAction.SYNC: math.inf, PollAction.POLL: -math.inf}
        self._last_activity_at = clock.monotonic()
        self._webhook_active_until = -math.inf
        self._summary: ProjectSummary | None = None

    @property
    def is_sync_scheduled(self) -> bool:
        return self._due_at[PollAction.SYNC] < math.inf

    def get_seconds_until_due(self) -> float:
        return max(0, min(self._due_at.values()) - self._clock.monotonic())

    def pop_due_action(self) -> PollAction | None:
        """Return the most comprehensive action that is due, and schedule its next occurrence."""
        now = self._clock.monotonic()
        action = next((action for action in PollAction if now >= self._due_at[action]), None)
        intervals = next(
            each for each in INTERVALS_BY_IDLE_TIME if now - self._last_activity_at < each.max_idle_seconds
        )
        match action:
            case PollAction.CHECK_SETTINGS:
                self._due_at[action] = now + intervals.settings_check_seconds
            case PollAction.SYNC:
                self._due_at[action] = math.inf
            case PollAction.POLL:
                min_interval = WEBHOOK_POLL_SECONDS if now < self._webhook_active_until else 0
                self._due_at[action] = now + max(intervals.poll_seconds, min_interval)
        return action

    def request_settings_check(self) -> None:
        self._due_at[PollAction.CHECK_SETTINGS] = -math.inf

    def record_webhook(self, settings_changed: bool) -> None:
        now = self._clock.monotonic()
        self._webhook_active_until = now + WEBHOOK_ACTIVE_SECONDS
        self._due_at[PollAction.POLL] = now + WEBHOOK_POLL_SECONDS
        if settings_changed:
            self.request_settings_check()
        else:
            self._schedule_sync()

    def record_summary(self, summary: ProjectSummary) -> None:
        if summary != self._summary:
            self._summary = summary
            self._schedule_sync()

    def record_activity(self) -> None:
        """Record that a sync has found a change, which selects the shortest intervals."""
        self._last_activity_at = self._clock.monotonic()

    def _schedule_sync(self) -> None:
        self._due_at[PollAction.SYNC] = min(self._due_at[PollAction.SYNC], self._clock.monotonic() + SYNC_DELAY_SECONDS)
