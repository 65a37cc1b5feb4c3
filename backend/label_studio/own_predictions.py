"""The index of the predictions that labelloop has written to a project."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from backend.domain.tasks import Result, StoredPrediction
from backend.label_studio.client import LabelStudioClient

QUEUE_VERSION = "labelloop-queue"
PREDICT_VERSION = "labelloop-predict"
OWN_VERSIONS = (QUEUE_VERSION, PREDICT_VERSION)

# A score is a queue position divided by this. Label Studio sorts scores that differ by 1e-9 correctly.
POSITION_COUNT = 10**9

type InstanceId = tuple[int, int]
"""Identifies one labelloop: a number that its data directory holds, and one that differs in a copy of it."""


@dataclass(frozen=True)
class QueueEntry:
    """A task's prediction in the queue. It has several ids only if a write that timed out was committed."""

    prediction_ids: tuple[int, ...]
    queue_position: int
    result: Result


@dataclass(frozen=True, order=True)
class LeaseRecord:
    """The lease, as the `neighbors` field of one prediction holds it. Of several, the oldest prediction's is valid."""

    prediction_id: int
    task_id: int
    holder: InstanceId
    is_challenged: bool = False


def filter_own_predictions(predictions: Iterable[StoredPrediction]) -> tuple[StoredPrediction, ...]:
    """Return those of `predictions` that have one of labelloop's model versions."""
    return tuple(prediction for prediction in predictions if prediction.model_version in OWN_VERSIONS)


class OwnPredictionIndex:
    """Our predictions in one project, by task id."""

    def __init__(self, client: LabelStudioClient, project_id: int) -> None:
        self._client = client
        self._project_id = project_id
        self.queue_entries: dict[int, QueueEntry] = {}
        self.lease_records: dict[int, LeaseRecord] = {}
        self.predict_reply_ids: dict[int, tuple[int, ...]] = {}
        """The replies to /predict that Label Studio has stored and that have a non-empty result."""
        self.predict_reply_results: dict[int, tuple[Result, ...]] = {}
        self.is_stale = False
        """Whether `reload` has found a difference, which suggests that other tasks have changed unnoticed too."""

    def update_task(self, task_id: int, predictions: Sequence[StoredPrediction]) -> None:
        """Replace what is known of a task's predictions."""
        for index in (self.queue_entries, self.lease_records, self.predict_reply_ids, self.predict_reply_results):
            index.pop(task_id, None)
        if not predictions:
            return
        if replies := [p for p in predictions if p.model_version == PREDICT_VERSION and p.result]:
            self.predict_reply_ids[task_id] = tuple(reply.id for reply in replies)
            self.predict_reply_results[task_id] = tuple(reply.result for reply in replies)
        if not (queued := [prediction for prediction in predictions if prediction.model_version == QUEUE_VERSION]):
            return
        position = round(min(prediction.score or 0 for prediction in queued) * POSITION_COUNT)
        self.queue_entries[task_id] = QueueEntry(tuple(p.id for p in queued), position, queued[0].result)
        for prediction in sorted(queued, key=lambda prediction: -prediction.id):
            match prediction.neighbors:
                case (first, second, *challenge):
                    self.lease_records[task_id] = LeaseRecord(prediction.id, task_id, (first, second), bool(challenge))

    def reload(self, task_ids: Sequence[int]) -> None:
        """Read the predictions of `task_ids` again. Call it before any of them is edited.

        Label Studio reuses ids after its database is restored, so a remembered id may be another user's prediction.
        """
        current_predictions = self._client.get_predictions(self._project_id, task_ids)
        for task_id in task_ids:
            previous_entry = self.queue_entries.get(task_id)
            self.update_task(task_id, current_predictions.get(task_id, ()))
            entry = self.queue_entries.get(task_id)
            self.is_stale |= (entry and entry.prediction_ids) != (previous_entry and previous_entry.prediction_ids)

    def count_queue_predictions(self) -> int:
        return sum(len(entry.prediction_ids) for entry in self.queue_entries.values())

    def clear_queue(self) -> None:
        """Record that all predictions of the queue version have been deleted."""
        self.queue_entries.clear()
        self.lease_records.clear()
