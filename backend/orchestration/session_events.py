"""The events of a learning session, and the work that each makes due."""

from collections.abc import Iterator
from enum import Enum, Flag, auto

from backend.task_sync.task_index import TaskChange


class Work(Flag):
    """The steps that a session may have pending. It performs them in this order."""

    SELECT_ENCODERS = auto()
    PRUNE_CACHES = auto()
    EMBED = auto()
    RUN_ROUND = auto()
    REFRESH_PRE_ANNOTATIONS = auto()


class Event(Enum):
    SESSION_STARTED = auto()
    PAGE_READ = auto()
    """One page of a longer read has changed tasks. That alone is no reason for a new order."""
    TASKS_CHANGED = auto()
    CONTENT_CHANGED = auto()
    QUEUE_ENTRY_LOST = auto()
    ENCODER_SELECTION_OUTDATED = auto()
    ENCODERS_SELECTED = auto()
    JOB_FINISHED = auto()
    USER_REQUEST = auto()
    """A user has pinned or unpinned a version, or requested holdout samples."""
    PREDICTION_REQUESTED = auto()
    OMITTED_FILES_CHANGED = auto()
    FETCH_RETRY_DUE = auto()
    ROUND_FINISHED = auto()
    PINNED_MODEL_SERVED = auto()


WORK_BY_EVENT = {
    Event.SESSION_STARTED: Work.SELECT_ENCODERS | Work.PRUNE_CACHES | Work.EMBED | Work.RUN_ROUND,
    Event.PAGE_READ: Work.EMBED,
    Event.TASKS_CHANGED: Work.EMBED | Work.RUN_ROUND,
    Event.CONTENT_CHANGED: Work.SELECT_ENCODERS | Work.PRUNE_CACHES,
    Event.QUEUE_ENTRY_LOST: Work.RUN_ROUND,
    Event.ENCODER_SELECTION_OUTDATED: Work.SELECT_ENCODERS,
    Event.ENCODERS_SELECTED: Work.PRUNE_CACHES | Work.EMBED | Work.RUN_ROUND,
    Event.JOB_FINISHED: Work.PRUNE_CACHES | Work.EMBED | Work.RUN_ROUND,
    Event.USER_REQUEST: Work.RUN_ROUND,
    Event.PREDICTION_REQUESTED: Work.EMBED,
    Event.OMITTED_FILES_CHANGED: Work.PRUNE_CACHES | Work.EMBED | Work.RUN_ROUND,
    Event.FETCH_RETRY_DUE: Work.EMBED,
    Event.ROUND_FINISHED: Work.REFRESH_PRE_ANNOTATIONS,
    Event.PINNED_MODEL_SERVED: Work.EMBED,
}


def get_sync_events(changes: TaskChange, has_more_pages: bool) -> Iterator[Event]:
    """Yield the events for the `changes` that a sync has found."""
    if changes & (TaskChange.ANY | TaskChange.READ_COMPLETED):
        yield Event.PAGE_READ if has_more_pages and TaskChange.ANSWER not in changes else Event.TASKS_CHANGED
    if TaskChange.CONTENT in changes:
        yield Event.CONTENT_CHANGED
    if TaskChange.QUEUE_ENTRY_LOST in changes:
        yield Event.QUEUE_ENTRY_LOST


class PendingWork:
    """The work that events have made due and that has not been completed."""

    def __init__(self) -> None:
        self._work = WORK_BY_EVENT[Event.SESSION_STARTED]

    def __contains__(self, work: Work) -> bool:
        return work in self._work

    def handle(self, event: Event) -> None:
        self._work |= WORK_BY_EVENT[event]

    def complete(self, work: Work) -> None:
        self._work &= ~work
