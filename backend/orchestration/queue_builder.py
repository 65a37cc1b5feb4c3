"""The conversion of a ranking of task keys into a queue of tasks that never runs out."""

from collections.abc import Sequence

from backend.domain.keys import TaskKey
from backend.label_studio.own_predictions import OwnPredictionIndex
from backend.label_studio.queue_publisher import HEAD_SIZE, RESERVE_SIZE, TAIL_START, QueuePublisher
from backend.task_sync.task_index import TaskIndex


class QueueBuilder:
    """Keeps each unlabelled key once in the head and the reserve. Duplicates only fill the tail."""

    def __init__(self, index: TaskIndex, predictions: OwnPredictionIndex, publisher: QueuePublisher) -> None:
        self._index = index
        self._entries = predictions.queue_entries
        self._publisher = publisher

    def get_ranking_size(self) -> int:
        """Return how many keys the next round should rank."""
        return HEAD_SIZE if len(self._get_ranked_ids()) >= RESERVE_SIZE else HEAD_SIZE + RESERVE_SIZE

    def publish(self, ranking: Sequence[TaskKey]) -> None:
        """Publish the head of `ranking`, and refill the reserve and the tail."""
        waiting_ids, publisher = self._index.waiting_ids, self._publisher
        task_ids = list(map(self._select_task, ranking))
        publisher.publish_head(task_ids[:HEAD_SIZE], waiting_ids)
        publisher.move_to_tail(filter(self._is_uninformative, publisher.get_queue(waiting_ids)))
        ranked_ids = self._get_ranked_ids()
        unranked_ids = [task_id for task_id in task_ids if task_id not in ranked_ids]
        publisher.extend_reserve(unranked_ids[: max(0, RESERVE_SIZE - len(ranked_ids))])
        self._fill_tail(set(ranking))

    def _fill_tail(self, ranked_keys: set[TaskKey]) -> None:
        """Queue further tasks up to `RESERVE_SIZE`, so that every annotator gets one even if few are distinct."""
        index = self._index
        queue_length = len(self._publisher.get_queue(index.waiting_ids))
        if queue_length >= RESERVE_SIZE:
            return
        filler_ids: list[int] = []
        unranked_ids: list[int] = []
        for task_id in sorted(index.waiting_ids - self._entries.keys()):
            is_filler = self._is_uninformative(task_id) or index.entries[task_id].key in ranked_keys
            (filler_ids if is_filler else unranked_ids).append(task_id)
        # Other tasks may still be ranked once they are embedded, so they only keep the queue from being empty.
        filler_ids += unranked_ids[: max(0, HEAD_SIZE - queue_length - len(filler_ids))]
        self._publisher.move_to_tail(filler_ids[: RESERVE_SIZE - queue_length])

    def _select_task(self, key: TaskKey) -> int:
        """Return the waiting task of `key` that is earliest in the queue, or else the one with the lowest id."""
        waiting_ids = [task_id for task_id in self._index.task_ids_by_key[key] if task_id in self._index.waiting_ids]
        if queued_ids := [task_id for task_id in waiting_ids if task_id in self._entries]:
            return min(queued_ids, key=lambda task_id: self._entries[task_id].queue_position)
        return min(waiting_ids)

    def _is_uninformative(self, task_id: int) -> bool:
        """Return whether the task has no content, or is a duplicate of one that has been answered or skipped."""
        return self._index.entries[task_id].key not in self._index.unlabelled_keys

    def _get_ranked_ids(self) -> set[int]:
        return {
            task_id
            for task_id, entry in self._entries.items()
            if entry.queue_position < TAIL_START and task_id in self._index.waiting_ids
        }
