"""The lease that keeps two labelloop instances off one project, when they share nothing but Label Studio.

The holder writes its id in the `neighbors` field of one of its predictions, which Label Studio stores and does not
use. Another instance adds a challenge there. A live holder removes the challenge; otherwise the challenger takes
over. An idle project therefore needs no heartbeat, and a restarted instance, which has the same id, does not wait.
"""

import contextlib
from dataclasses import replace
from enum import Enum, auto

from backend.domain.clock import Clock
from backend.label_studio.client import LabelStudioClient
from backend.label_studio.errors import NotFoundError
from backend.label_studio.own_predictions import InstanceId, LeaseRecord, OwnPredictionIndex

# Slightly more than twice the longest interval between a holder's syncs, which is 15 seconds.
CHALLENGE_TIMEOUT_SECONDS = 35


class LeaseStatus(Enum):
    HELD = auto()
    WAITING = auto()
    REFUSED = auto()


class Lease:
    """One instance's side of the protocol."""

    def __init__(
        self, client: LabelStudioClient, instance_id: InstanceId, predictions: OwnPredictionIndex, clock: Clock
    ) -> None:
        self._client = client
        self._instance_id = instance_id
        self._predictions = predictions
        self._clock = clock
        self._challenged_at: float | None = None

    def restart_challenge(self) -> None:
        """Restart the timeout, because the holder cannot answer a challenge while Label Studio is unavailable."""
        self._challenged_at = None

    def acquire(self, synced_at: float) -> LeaseStatus:
        """Take the next step of the protocol. `synced_at` is the monotonic time at which the records were read."""
        record = min(self._predictions.lease_records.values(), default=None)
        if not record:
            for task_id, entry in self._predictions.queue_entries.items():
                self._write_record(LeaseRecord(entry.prediction_ids[0], task_id, self._instance_id))
                break
            return LeaseStatus.HELD
        if record.holder != self._instance_id:
            if self._challenged_at is None:
                if self._write_record(replace(record, is_challenged=True)):
                    self._challenged_at = self._clock.monotonic()
                return LeaseStatus.WAITING
            if not record.is_challenged:
                return LeaseStatus.REFUSED
            if synced_at < self._challenged_at + CHALLENGE_TIMEOUT_SECONDS:
                return LeaseStatus.WAITING
        own_record = replace(record, holder=self._instance_id, is_challenged=False)
        if record != own_record:
            self._write_record(own_record)
        self._challenged_at = None
        return LeaseStatus.HELD

    def _write_record(self, record: LeaseRecord) -> bool:
        """Write `record` if its prediction is still one of labelloop's, and return whether it is."""
        self._predictions.reload([record.task_id])
        entry = self._predictions.queue_entries.get(record.task_id)
        if not entry or record.prediction_id not in entry.prediction_ids:
            return False
        neighbors = [*record.holder, 0] if record.is_challenged else record.holder
        with contextlib.suppress(NotFoundError):
            self._client.update_prediction_neighbors(record.task_id, record.prediction_id, neighbors)
        self._predictions.lease_records[record.task_id] = record
        return True
