"""The number of holdout samples that a live round draws, and their storage."""

from collections.abc import Iterable, Set

from backend.domain.keys import TaskKey
from backend.domain.project import Project
from backend.evaluation.holdout import HoldoutSampler
from backend.label_studio.queue_publisher import HEAD_SIZE
from backend.storage.database import Database


class HoldoutScheduler:
    """The holdout samples of a project during one round. They are read anew, because `accept` changes them too."""

    def __init__(self, database: Database, project: Project) -> None:
        self._database = database
        self._project = project
        self._stored_statuses = database.get_holdout_statuses(project.id)
        self.sampler = HoldoutSampler(project.created_at or 0, self._stored_statuses)
        self.open_request_count = project.holdout_request_count - project.fulfilled_holdout_request_count
        """How many of the samples that users have requested are still to be drawn."""

    def count_new_samples(
        self, fraction: float, unlabelled_keys: Set[TaskKey], answered_queue_keys: Iterable[TaskKey]
    ) -> int:
        """Return how many samples to draw after the answers to `answered_queue_keys`, up to one head of the queue."""
        statuses = self.sampler.statuses
        answer_count = sum(key not in statuses for key in answered_queue_keys)
        due_count = self.sampler.count_due_samples(
            fraction, answer_count, self._project.fulfilled_holdout_request_count
        )
        pending_count = sum(key in unlabelled_keys for key in statuses)
        return max(0, min(self.open_request_count + due_count, HEAD_SIZE - pending_count))

    def save(self) -> None:
        """Store the sampler's changes. Call it before publishing, so that no crash turns a sample into a label."""
        statuses, project = self.sampler.statuses, self._project
        self._database.save_holdout_statuses(project.id, dict(statuses.items() - self._stored_statuses.items()))
        if fulfilled_count := min(self.open_request_count, len(statuses) - len(self._stored_statuses)):
            self.open_request_count -= fulfilled_count
            total_count = project.fulfilled_holdout_request_count + fulfilled_count
            self._database.update_project(project.id, fulfilled_holdout_request_count=total_count)
