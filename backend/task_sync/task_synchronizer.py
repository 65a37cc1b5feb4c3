"""The synchronization of the local copy of a project with Label Studio."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from backend.domain.answers import Provenance
from backend.domain.clock import Clock
from backend.domain.keys import TaskKey
from backend.domain.label_config import LabelConfig
from backend.domain.model_annotations import get_provenance
from backend.domain.project import Project
from backend.domain.tasks import Task
from backend.label_studio.client import LabelStudioClient, TaskPage
from backend.label_studio.imported_predictions import ImportedPredictionIndex, mark_prediction_copies
from backend.label_studio.own_predictions import OWN_VERSIONS, OwnPredictionIndex
from backend.storage.database import Database, StoredTask
from backend.task_sync.import_monitor import ImportMonitor
from backend.task_sync.suggestion_tracker import SuggestionTracker
from backend.task_sync.task_index import TaskChange
from backend.task_sync.task_indexer import TaskIndexer
from backend.task_sync.task_keys import TaskKeyRegistry

# Label Studio's Date header has whole seconds, and it sets `updated_at` before it commits.
SYNC_OVERLAP_SECONDS = 4
# Design choices. A full read finds changes that leave `updated_at` as it is, in at most this share of the time.
MIN_FULL_READ_INTERVAL_SECONDS = 600
MAX_FULL_READ_TIME_FRACTION = 0.003


@dataclass
class _PagedRead:
    """A read that advances one page at a time between rounds, so that no label waits for it."""

    updated_since: float | None
    """None for a full read."""
    started_at: float
    after_id: int = 0
    expects_new_data: bool = True
    """False if it is expected to find only deletions."""
    seen_ids: set[int] = field(default_factory=set)


class TaskSynchronizer:
    """Keeps the database, `index` and `predictions` up to date, and collects the changes for `pop_changes`."""

    def __init__(
        self,
        client: LabelStudioClient,
        database: Database,
        project: Project,
        config: LabelConfig,
        clock: Clock,
        import_monitor: ImportMonitor | None = None,
        key_registry: TaskKeyRegistry | None = None,
    ) -> None:
        self._client = client
        self._database = database
        self._project_id = project.id
        self._clock = clock
        self._import_monitor = import_monitor
        self._synced_at = project.synced_at or None
        self._paged_read = None if project.synced_at else _PagedRead(None, clock.monotonic())
        self._next_full_read_at = clock.monotonic() + MIN_FULL_READ_INTERVAL_SECONDS
        self._indexer = TaskIndexer(config, self.list_stored_tasks, project.tag_first_seen_times)
        self.config = config
        self.key_registry = key_registry or TaskKeyRegistry(config)
        self.index = self._indexer.index
        self.predictions = OwnPredictionIndex(client, project.id)
        self.imported = ImportedPredictionIndex(project.imported_version)
        self._reconciled_imported_count: int | None = None
        self.suggestions = SuggestionTracker(database, project.id, config.control_tags)
        self.has_read_all_tasks = not self._paged_read
        self.consecutive_unqueued_count = 0
        """How many of the latest answers in a row were to tasks that are not in our queue."""
        self._changes = self._load_stored_tasks()

    @property
    def has_more_pages(self) -> bool:
        """Whether `read_next_page` has work to do."""
        return self._paged_read is not None

    @property
    def is_up_to_date(self) -> bool:
        """Whether no task or label is known to be unread."""
        return not (self._paged_read and self._paged_read.expects_new_data)

    def pop_changes(self) -> TaskChange:
        """Return the changes since the previous call."""
        changes, self._changes = self._changes, TaskChange(0)
        return changes

    def list_stored_tasks(self) -> Iterator[StoredTask]:
        return self._database.list_tasks(self._project_id)

    def get_tasks(self, keys: Sequence[TaskKey]) -> list[Task]:
        """Return one task for each of `keys`, with only its data."""
        return self._database.get_tasks(self._project_id, [self.index.task_ids_by_key[key][0] for key in keys])

    def sync(self) -> bool:
        """Read the first page of what has changed since the previous call, and return whether the index changed."""
        earlier_changes = self.pop_changes()
        try:
            self._synced_at = self.read_next_page().requested_at if self._synced_at is None else self._read_updates()
            if not self._paged_read:
                self._database.update_project(self._project_id, synced_at=self._synced_at)
            return TaskChange.ANY in self._changes
        finally:
            self._changes |= earlier_changes

    def read_next_page(self) -> TaskPage:
        """Advance the paged read. At the end of a full read, delete the tasks that it has not seen."""
        read = self._paged_read
        assert read
        page = self._client.get_task_page(self._project_id, read.updated_since, read.after_id)
        self._save_tasks(page.tasks)
        read.after_id = page.last_id
        if not page.has_more:
            if read.updated_since is None:
                self._delete_tasks(self.index.entries.keys() - read.seen_ids)
                now = self._clock.monotonic()
                proportional_interval = (now - read.started_at) / MAX_FULL_READ_TIME_FRACTION
                self._next_full_read_at = now + max(MIN_FULL_READ_INTERVAL_SECONDS, proportional_interval)
            self._paged_read, self.has_read_all_tasks = None, True
            self._database.update_project(self._project_id, synced_at=self._synced_at)
            self._changes |= TaskChange.READ_COMPLETED
        return page

    def reconcile(self, task_count: int, queue_prediction_count: int) -> None:
        """Start a full read if Label Studio's counts differ from ours, as they do after a deletion or a restore."""
        local_counts = len(self.index.entries), self.predictions.count_queue_predictions()
        is_inconsistent = local_counts != (task_count, queue_prediction_count) or self.predictions.is_stale
        now = self._clock.monotonic()
        if not self._paged_read and (is_inconsistent or now > self._next_full_read_at):
            self._paged_read = _PagedRead(None, now, expects_new_data=task_count > len(self.index.entries))
            self.predictions.is_stale = False
        if not queue_prediction_count and self.predictions.queue_entries:
            self.predictions.clear_queue()
            self._changes |= TaskChange.QUEUE_ENTRY_LOST

    def reconcile_imported(self, prediction_count: int) -> None:
        """Start a full read if the imported version's `prediction_count` is new and differs from ours.

        A bulk import of predictions and the deletion of a version leave the tasks' `updated_at` as it is.
        """
        if self._paged_read:
            return
        if prediction_count not in (self._reconciled_imported_count, self.imported.count_predictions()):
            self._start_full_read()
        self._reconciled_imported_count = prediction_count

    def set_imported_version(self, model_version: str) -> None:
        """Keep the predictions of `model_version` from now on. If that is a change, read all tasks again."""
        if model_version != self.imported.model_version:
            self._database.update_project(self._project_id, imported_version=model_version)
            self.imported.model_version = model_version
            self._start_full_read()

    def _start_full_read(self) -> None:
        self._paged_read = _PagedRead(None, self._clock.monotonic(), expects_new_data=not self.is_up_to_date)

    def _load_stored_tasks(self) -> TaskChange:
        changed_keys: dict[int, TaskKey] = {}

        def register_stored_tasks() -> Iterator[StoredTask]:
            # If the tasks of one key are no longer duplicates, the key must stay with the one that has the label.
            for task, stored_key in self._database.list_tasks(self._project_id, annotated_first=True):
                if (key := self.key_registry.register(task, stored_key)) != stored_key:
                    changed_keys[task.id] = key
                self.predictions.update_task(task.id, task.predictions)
                self.imported.update_task(task)
                yield StoredTask(task, key)
            self._database.update_task_keys(self._project_id, changed_keys)

        return self._indexer.add_tasks(register_stored_tasks())

    def _read_updates(self) -> float:
        """Read one page of recent updates, leave the rest to a paged read, and return the time of the request."""
        assert self._synced_at is not None
        updated_since = self._synced_at - SYNC_OVERLAP_SECONDS
        page = self._client.get_task_page(self._project_id, updated_since, after_id=0)
        new_tasks = [task for task in page.tasks if task.id not in self.index.entries]
        if new_tasks and self.has_read_all_tasks and self._import_monitor:
            self._import_monitor.record_new_tasks(any(task.annotations or task.predictions for task in new_tasks))
        if self.has_read_all_tasks and not self.imported.model_version:
            # Label Studio gives a project without a model version that of the last prediction in an import of tasks.
            versions = [each.model_version for task in new_tasks for each in task.predictions]
            self.set_imported_version(next((v for v in reversed(versions) if v and v not in OWN_VERSIONS), ""))
        self._save_tasks(page.tasks)
        if page.has_more:
            read = self._paged_read = self._paged_read or _PagedRead(
                updated_since, self._clock.monotonic(), page.last_id
            )
            read.after_id, read.expects_new_data = min(read.after_id, page.last_id), True
        return page.requested_at

    def _save_tasks(self, tasks: Sequence[Task]) -> None:
        stored_tasks = [StoredTask(self._prepare_task(task), self.key_registry.register(task)) for task in tasks]
        self.suggestions.record_outcomes(stored.task for stored in stored_tasks)
        self._database.save_tasks(self._project_id, stored_tasks)
        queue_entries = self.predictions.queue_entries
        for task, _ in stored_tasks:
            was_queued = task.id in queue_entries
            if task.id in self.index.waiting_ids and Provenance.ANNOTATOR in map(get_provenance, task.annotations):
                self.consecutive_unqueued_count = 0 if was_queued else self.consecutive_unqueued_count + 1
            self.predictions.update_task(task.id, task.predictions)
            self.imported.update_task(task)
            if was_queued and task.id not in queue_entries:
                self._changes |= TaskChange.QUEUE_ENTRY_LOST
        self._changes |= self._indexer.add_tasks(stored_tasks)
        if self._paged_read:
            self._paged_read.seen_ids.update(task.id for task in tasks)

    def _delete_tasks(self, task_ids: set[int]) -> None:
        if not task_ids:
            return
        self._database.delete_tasks(self._project_id, task_ids)
        self._changes |= TaskChange.DELETION | self.index.update((task_id, None) for task_id in sorted(task_ids))
        for task_id in task_ids:
            self.predictions.update_task(task_id, ())
            self.imported.remove_task(task_id)
            self.suggestions.remove_task(task_id)

    def _prepare_task(self, task: Task) -> Task:
        """Return `task` as it is stored: with its copies of predictions marked, and without unserved predictions."""
        if not task.predictions:
            return task
        kept_versions = (*OWN_VERSIONS, self.imported.model_version)
        predictions = tuple(each for each in task.predictions if each.model_version in kept_versions)
        return task.model_copy(update={"annotations": mark_prediction_copies(task), "predictions": predictions})
