"""The loading of the texts and images that jobs work on, by task key."""

from collections.abc import Iterable, Sequence, Set
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from backend.domain.clock import Clock
from backend.domain.contents import Content
from backend.domain.fields import InputField
from backend.domain.keys import EMPTY_FIELD_KEY, FieldKey, TaskKey, compute_field_key
from backend.domain.tasks import Task
from backend.features.embedding_store import UNKNOWN_FIELD_KEY
from backend.label_studio.media_fetcher import MediaFetcher
from backend.task_sync.media_cache import MediaCache
from backend.task_sync.media_decoding import decode_media
from backend.task_sync.task_synchronizer import TaskSynchronizer

# A limit on the downloads that one step retries.
MAX_RETRY_COUNT = 100


class _ContentSource(NamedTuple):
    task_id: int
    contents: tuple[str, ...]
    """The text or the URL of each input."""


class ContentLoader:
    """Loads the contents of a project's tasks, and of the tasks that /predict is being asked about."""

    def __init__(
        self,
        synchronizer: TaskSynchronizer,
        fetcher: MediaFetcher,
        cache_directory: Path,
        max_cache_bytes: int,
        clock: Clock,
    ) -> None:
        self._synchronizer = synchronizer
        self._config = config = synchronizer.config
        self._field_keys = synchronizer.index.field_keys
        self._requested_sources: dict[TaskKey, _ContentSource] = {}
        self._requested_field_keys: dict[TaskKey, tuple[FieldKey, ...]] = {}
        self._fetcher = fetcher
        self._url_fields = {index: fields[0] for index, fields in enumerate(config.inputs) if fields[0].is_url}
        target_fields = set(chain(config.input_fields, *config.target_fields))
        self._optional_indices = {index for index, field in self._url_fields.items() if field not in target_fields}
        """The files that no tag points at. A task is learned without one that cannot be fetched."""
        self.media = MediaCache(cache_directory, max_cache_bytes, clock)

    @property
    def requested_keys(self) -> Set[TaskKey]:
        return self._requested_sources.keys()

    def clear_requested_tasks(self) -> None:
        self._requested_sources, self._requested_field_keys = {}, {}

    def add_requested_task(self, task: Task) -> TaskKey | None:
        """Make a task of a /predict request loadable, and return its key, or None if it has no content."""
        contents = self._config.read_contents(task.data)
        if not contents[0]:
            return None
        key = self._synchronizer.key_registry.look_up(task)
        self._requested_sources[key] = _ContentSource(task.id, contents)
        self._requested_field_keys[key] = tuple(map(compute_field_key, contents))
        return key

    def get_field_key(self, key: TaskKey, input_index: int) -> FieldKey:
        field_keys = self._field_keys.get(key) or self._requested_field_keys.get(key)
        if not field_keys:
            return UNKNOWN_FIELD_KEY
        is_omitted = input_index in self._optional_indices and field_keys[input_index] in self.media.failures
        return EMPTY_FIELD_KEY if is_omitted else field_keys[input_index]

    def collect_fetches(self) -> bool:
        """Store finished downloads, retry optional files, and return whether the omitted files have changed."""
        previous_failure_count = len(self.media.failures)
        self.media.collect_fetches()
        if not self._optional_indices:
            return False
        entries = self._synchronizer.index.entries
        due_ids = (each.task_id for key, each in self.media.failures.items() if self.media.needs_fetch(key))
        due_keys = [key for task_id in due_ids if task_id in entries and (key := entries[task_id].key) is not None]
        self._start_fetches(due_keys[:MAX_RETRY_COUNT])
        return len(self.media.failures) != previous_failure_count

    def get_used_field_keys(self) -> set[FieldKey]:
        return set(chain.from_iterable(chain(self._field_keys.values(), self._requested_field_keys.values())))

    def is_in_backoff(self, key: TaskKey) -> bool:
        """Return whether a file of `key` could not be fetched, and is not yet due for a retry."""
        return bool(self.media.failures) and any(map(self.media.is_in_backoff, self._list_file_keys(key)))

    def filter_unreadable(self, keys: Iterable[TaskKey]) -> set[TaskKey]:
        """Return those of `keys` that have a file that could not be fetched."""
        failed_keys = self.media.failures.keys()
        return {key for key in keys if not failed_keys.isdisjoint(self._list_file_keys(key))} if failed_keys else set()

    def load_contents(self, keys: Sequence[TaskKey], input_index: int = 0) -> dict[TaskKey, Content]:
        """Implement `LoadContents`. Missing files are fetched for a later call."""
        if not (field := self._url_fields.get(input_index)):
            return {
                key: text for key, source in self._read_sources(keys).items() if (text := source.contents[input_index])
            }
        self.prefetch(keys)
        contents: dict[TaskKey, Content] = {}
        for key in keys:
            if (array := self.media.load(self.get_field_key(key, input_index))) is not None:
                contents[key] = array if field.modality == "image" else array.tobytes().decode()
        return contents

    def prefetch(self, keys: Sequence[TaskKey]) -> bool:
        """Start fetching the missing files of `keys`, and return whether no first attempt is still pending."""
        if not self._url_fields:
            return True
        self._start_fetches([key for key in keys if any(map(self.media.needs_fetch, self._list_file_keys(key)))])
        file_keys = set(chain.from_iterable(map(self._list_file_keys, keys)))
        return self.media.pending_keys.isdisjoint(file_keys - self.media.failures.keys())

    def _start_fetches(self, keys: Sequence[TaskKey]) -> None:
        for task_id, contents in self._read_sources(keys).values():
            for input_index, field in self._url_fields.items():
                if url := contents[input_index]:
                    self.media.start_fetch(
                        compute_field_key(url), task_id, partial(self._fetch_media, field, task_id, url)
                    )

    def _fetch_media(self, field: InputField, task_id: int, url: str) -> np.ndarray:
        return decode_media(field, self._fetcher.fetch(task_id, url))

    def _list_file_keys(self, key: TaskKey) -> list[FieldKey]:
        field_keys = (self.get_field_key(key, input_index) for input_index in self._url_fields)
        return [field_key for field_key in field_keys if field_key != EMPTY_FIELD_KEY]

    def _read_sources(self, keys: Sequence[TaskKey]) -> dict[TaskKey, _ContentSource]:
        stored_keys = [key for key in keys if key in self._field_keys]
        sources = self._requested_sources | {
            key: _ContentSource(task.id, self._config.read_contents(task.data))
            for key, task in zip(stored_keys, self._synchronizer.get_tasks(stored_keys), strict=True)
        }
        return {key: sources[key] for key in keys if key in sources}
