import pytest

from backend.orchestration.session_events import WORK_BY_EVENT, Event, PendingWork, Work, get_sync_events
from backend.task_sync.task_index import TaskChange

CONTENT_CHANGE = TaskChange.ANY | TaskChange.CONTENT
ANSWER_CHANGE = TaskChange.ANY | TaskChange.ANSWER
CONTENT_WORK = {Work.SELECT_ENCODERS, Work.PRUNE_CACHES, Work.EMBED}


def list_pending_work(pending):
    return {work for work in Work if work in pending}


def test_every_event_makes_work_due():
    assert {event for event, work in WORK_BY_EVENT.items() if work} == set(Event)


@pytest.mark.parametrize(
    ("changes", "has_more_pages", "expected_work"),
    [
        (TaskChange(0), False, set()),
        (ANSWER_CHANGE, False, {Work.EMBED, Work.RUN_ROUND}),
        (ANSWER_CHANGE, True, {Work.EMBED, Work.RUN_ROUND}),
        (CONTENT_CHANGE, True, CONTENT_WORK),
        (CONTENT_CHANGE, False, CONTENT_WORK | {Work.RUN_ROUND}),
        (TaskChange.READ_COMPLETED, False, {Work.EMBED, Work.RUN_ROUND}),
        (TaskChange.QUEUE_ENTRY_LOST, False, {Work.RUN_ROUND}),
    ],
)
def test_sync_events_make_expected_work_due(changes, has_more_pages, expected_work):
    pending = PendingWork()
    pending.complete(~Work(0))
    for event in get_sync_events(changes, has_more_pages):
        pending.handle(event)
    assert list_pending_work(pending) == expected_work


def test_complete_removes_only_given_work():
    pending = PendingWork()
    pending.handle(Event.USER_REQUEST)
    pending.complete(Work.RUN_ROUND)
    assert list_pending_work(pending) == CONTENT_WORK
