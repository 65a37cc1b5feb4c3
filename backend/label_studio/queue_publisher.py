"""Publishing of the queue to Label Studio, as predictions.

Under uncertainty sampling, Label Studio serves the unfinished task whose prediction has the lowest score. labelloop
keeps one model version with one prediction for each task, and edits it in place, because deleting a prediction fails
the submit of any annotator who has its task open. A score is a queue position, in one of three ranges:

    0 ... each new head, below the previous one <- 0.5 -> the reserve ... 0.9 -> the tail ... 1
"""

import contextlib
from collections.abc import Collection, Iterable, Sequence
from typing import Protocol

import structlog

from backend.domain.pre_annotations import is_default, is_suggestion
from backend.domain.tasks import Result
from backend.label_studio.client import LabelStudioClient
from backend.label_studio.errors import NotFoundError, RejectedError
from backend.label_studio.own_predictions import POSITION_COUNT, QUEUE_VERSION, OwnPredictionIndex, QueueEntry

# A design choice: the number of tasks that each round moves to the front, at one request each.
HEAD_SIZE = 10
# When every queued task is locked, Label Studio reports "no tasks" and does not fall back to the others. This is
# therefore a limit on the number of simultaneous annotators.
RESERVE_SIZE = 100

RESERVE_START = POSITION_COUNT // 2
TAIL_START = POSITION_COUNT * 9 // 10

log = structlog.get_logger()


class PreAnnotationSource(Protocol):
    """Supplies the results that the publisher writes."""

    def get_pre_annotations(self, task_ids: Sequence[int]) -> Sequence[Result]:
        """Return the result to display for each task."""

    def get_result_without_suggestions(self, task_id: int) -> Result:
        """Return what a task displays if our suggestions are hidden."""

    def record_publication(self, task_id: int) -> None:
        """Record that a result from the latest call of `get_pre_annotations` has been written."""


class QueuePublisher:
    """Writes queue positions and pre-annotations, and keeps `predictions` consistent with what it writes."""

    def __init__(
        self, client: LabelStudioClient, project_id: int, predictions: OwnPredictionIndex, source: PreAnnotationSource
    ) -> None:
        self._client = client
        self._project_id = project_id
        self._predictions = predictions
        self._entries = predictions.queue_entries
        self._source = source

    def get_queue(self, waiting_ids: Collection[int]) -> list[int]:
        """Return those of `waiting_ids` that are queued, in the published order."""
        queued_ids = (task_id for task_id in self._entries if task_id in waiting_ids)
        return sorted(queued_ids, key=lambda task_id: self._entries[task_id].queue_position)

    def publish_head(self, head: Sequence[int], waiting_ids: Collection[int]) -> None:
        """Put the tasks of `head` at the front. The first is written first, so that it is served soonest."""
        queue = self.get_queue(waiting_ids)
        # A suffix of `head` that already leads the queue needs no write.
        moved_count = next(count for count in range(len(head) + 1) if list(head[count:]) == queue[: len(head) - count])
        lowest_position = min([RESERVE_START, *self._get_positions()])
        self._move_tasks(head[:moved_count], max(0, lowest_position - moved_count))

    def extend_reserve(self, task_ids: Sequence[int]) -> None:
        """Append tasks to the reserve."""
        positions = (position for position in self._get_positions() if position < TAIL_START)
        self._move_tasks(task_ids, max([RESERVE_START, *positions]) + 1)

    def move_to_tail(self, task_ids: Iterable[int]) -> None:
        """Append tasks to the tail, unless they are in it already."""
        entries = self._entries
        moved_ids = [id_ for id_ in task_ids if id_ not in entries or entries[id_].queue_position < TAIL_START]
        self._move_tasks(moved_ids, max([TAIL_START, *self._get_positions()]) + 1)

    def refresh_pre_annotations(self, task_ids: Sequence[int], max_write_count: int) -> bool:
        """Rewrite up to `max_write_count` outdated pre-annotations, and return whether none is left."""
        outdated = [
            (task_id, self._entries[task_id].queue_position, result)
            for task_id, result in zip(task_ids, self._source.get_pre_annotations(task_ids), strict=True)
            if _get_values(self._entries[task_id].result) != _get_values(result)
        ]
        self._write_entries(outdated[:max_write_count])
        return len(outdated) <= max_write_count

    def clear_pre_annotations(self, task_ids: Sequence[int]) -> None:
        """Remove the suggestions from the stored replies to /predict of `task_ids`, and refresh their queue entries."""
        reply_ids, reply_results = self._predictions.predict_reply_ids, self._predictions.predict_reply_results
        outdated_ids = list(filter(self._has_outdated_reply, task_ids))
        self._predictions.reload(outdated_ids)
        for task_id in outdated_ids:
            result = self._source.get_result_without_suggestions(task_id)
            for prediction_id in reply_ids.pop(task_id, ()):
                with contextlib.suppress(NotFoundError):
                    self._client.update_prediction(task_id, prediction_id, result)
            reply_results.pop(task_id, None)
        self.refresh_pre_annotations([task_id for task_id in task_ids if task_id in self._entries], len(task_ids))

    def _has_outdated_reply(self, task_id: int) -> bool:
        return any(
            _get_values(result) != _get_values(self._source.get_result_without_suggestions(task_id))
            for result in self._predictions.predict_reply_results.get(task_id, ())
        )

    def _get_positions(self) -> Iterable[int]:
        return (entry.queue_position for entry in self._entries.values())

    def _move_tasks(self, task_ids: Sequence[int], first_position: int) -> None:
        positions = range(first_position, first_position + len(task_ids))
        self._write_entries(list(zip(task_ids, positions, self._source.get_pre_annotations(task_ids), strict=True)))

    def _write_entries(self, writes: Sequence[tuple[int, int, Result]]) -> None:
        """Write each task id's queue position and result, after verifying that the edited predictions are ours."""
        unverified_ids = [task_id for task_id, _, _ in writes if task_id in self._entries]
        for task_id, position, result in writes:
            # Verification is deferred to the first edit, so that a new first task does not wait for it.
            if task_id in unverified_ids:
                self._predictions.reload(unverified_ids)
                unverified_ids = []
            score = position / POSITION_COUNT
            prediction_ids = self._write_entry(task_id, result, score)
            if prediction_ids:
                self._entries[task_id] = QueueEntry(prediction_ids, position, result)
                self._source.record_publication(task_id)

    def _write_entry(self, task_id: int, result: Result, score: float) -> tuple[int, ...]:
        """Write the task's prediction. If Label Studio's validation rejects it, omit its imported items."""
        try:
            return self._update_entry(task_id, result, score) or self._create_entry(task_id, result, score)
        except RejectedError:
            own_items = tuple(item for item in result if is_suggestion(item) or is_default(item))
            if own_items == result:
                raise
            log.warning("imported prediction rejected", task=task_id)
            return self._write_entry(task_id, own_items, score)

    def _update_entry(self, task_id: int, result: Result, score: float) -> tuple[int, ...]:
        """Edit the task's predictions and return their ids, or return no ids if it has none."""
        prediction_ids = self._entries[task_id].prediction_ids if task_id in self._entries else ()
        try:
            for prediction_id in prediction_ids:
                self._client.update_prediction(task_id, prediction_id, result, score)
        except NotFoundError:
            del self._entries[task_id]
            return ()
        return prediction_ids

    def _create_entry(self, task_id: int, result: Result, score: float) -> tuple[int, ...]:
        """Create a prediction and return its id, or return no ids if the task has been deleted."""
        try:
            return (self._client.create_prediction(task_id, QUEUE_VERSION, result, score),)
        except RejectedError:
            if self._client.get_predictions(self._project_id, [task_id]):
                raise
            return ()


def _get_values(result: Result) -> list[object]:
    """Return the items of `result` as they are written, without the scores."""
    return [item.model_dump(exclude_none=True) | {"score": None} for item in result]
