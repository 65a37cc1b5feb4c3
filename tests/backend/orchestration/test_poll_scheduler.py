from collections import Counter

import pytest

from backend.label_studio.schemas import ProjectSummary
from backend.orchestration.poll_scheduler import SYNC_DELAY_SECONDS, WEBHOOK_ACTIVE_SECONDS, PollAction, PollScheduler


@pytest.fixture
def scheduler(clock):
    """A scheduler whose initial actions have been taken."""
    scheduler = PollScheduler(clock)
    assert pop_due_actions(scheduler) == [PollAction.CHECK_SETTINGS, PollAction.POLL]
    return scheduler


def pop_due_actions(scheduler):
    return list(iter(scheduler.pop_due_action, None))


def count_actions(scheduler, clock, seconds):
    """Return how often each action is due in the next `seconds`."""
    counts = Counter()
    for _ in range(seconds * 4):
        clock.advance(0.25)
        counts.update(pop_due_actions(scheduler))
    return counts


@pytest.mark.parametrize(("idle_seconds", "poll_count", "check_count"), [(0, 120, 6), (120, 10, 2), (1800, 6, 2)])
def test_intervals_grow_with_idle_time(scheduler, clock, idle_seconds, poll_count, check_count):
    clock.advance(idle_seconds)
    assert count_actions(scheduler, clock, 30) == {PollAction.POLL: poll_count, PollAction.CHECK_SETTINGS: check_count}


def test_record_activity_restores_shortest_intervals(scheduler, clock):
    clock.advance(3600)
    scheduler.record_activity()
    assert count_actions(scheduler, clock, 10)[PollAction.POLL] == 40


def test_record_summary_schedules_one_delayed_sync_for_changed_summary(scheduler, clock):
    scheduler.record_summary(ProjectSummary(created_annotations={"topic": 1}))
    assert (scheduler.pop_due_action(), scheduler.get_seconds_until_due()) == (None, SYNC_DELAY_SECONDS)
    clock.advance(SYNC_DELAY_SECONDS)
    assert pop_due_actions(scheduler) == [PollAction.SYNC]

    scheduler.record_summary(ProjectSummary(created_annotations={"topic": 1}))
    assert not scheduler.is_sync_scheduled


def test_record_webhook_does_not_postpone_scheduled_sync(scheduler, clock):
    for _ in range(2):
        scheduler.record_webhook(settings_changed=False)
        clock.advance(SYNC_DELAY_SECONDS / 2)
    assert pop_due_actions(scheduler) == [PollAction.SYNC]


def test_record_webhook_makes_settings_check_due_at_once(scheduler):
    scheduler.record_webhook(settings_changed=True)
    assert pop_due_actions(scheduler) == [PollAction.CHECK_SETTINGS]


def test_record_webhook_slows_polling_temporarily(scheduler, clock):
    scheduler.record_webhook(settings_changed=False)
    assert count_actions(scheduler, clock, WEBHOOK_ACTIVE_SECONDS)[PollAction.POLL] == WEBHOOK_ACTIVE_SECONDS
    assert count_actions(scheduler, clock, 10)[PollAction.POLL] == 40
