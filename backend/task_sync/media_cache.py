"""The cache of a project's files: images, or texts that tasks give by URL."""

from collections.abc import Callable, Collection, Set
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from cachetools import LRUCache

from backend.domain.backoff import Backoff
from backend.domain.clock import Clock
from backend.domain.errors import UserError
from backend.domain.keys import FieldKey
from backend.label_studio.image_decoding import MediaError

# Design choices: few enough requests not to slow Label Studio, and rare retries of a file that is gone for good.
FETCH_THREAD_COUNT = 4
FETCH_BACKOFF = Backoff(initial_seconds=10, max_seconds=3600, factor=3)

type FetchMedia = Callable[[], np.ndarray]
"""Downloads and decodes one file. Raises `MediaError` or `UserError`."""


@dataclass(frozen=True)
class FetchFailure:
    task_id: int
    cause: str
    failure_count: int
    retry_at: float


class _FileSizes(LRUCache[FieldKey, int]):
    """The size of each cached file. Removing or evicting an entry deletes the file."""

    def __init__(self, directory: Path, max_bytes: int) -> None:
        super().__init__(max_bytes, getsizeof=int)
        self._directory = directory

    def get_path(self, key: FieldKey) -> Path:
        return self._directory / f"{key}.npy"

    def __delitem__(self, key: FieldKey) -> None:
        super().__delitem__(key)
        self.get_path(key).unlink(missing_ok=True)


class MediaCache:
    """Decoded files on disk, up to `max_bytes`. One thread uses it; only downloads run on others."""

    def __init__(self, directory: Path, max_bytes: int, clock: Clock) -> None:
        self._directory = directory
        self._clock = clock
        self._executor = ThreadPoolExecutor(FETCH_THREAD_COUNT)
        self._pending: dict[FieldKey, tuple[int, Future[np.ndarray]]] = {}
        self.failures: dict[FieldKey, FetchFailure] = {}
        self._sizes = _FileSizes(directory, max_bytes)
        for file in sorted(directory.glob("*.npy"), key=lambda file: file.stat().st_mtime):
            self._sizes[FieldKey(int(file.stem))] = file.stat().st_size

    @property
    def pending_keys(self) -> Set[FieldKey]:
        return self._pending.keys()

    @property
    def has_due_retries(self) -> bool:
        return not all(map(self.is_in_backoff, self.failures))

    def is_in_backoff(self, key: FieldKey) -> bool:
        """Return whether the download of `key` failed and is not yet due for a retry."""
        return key in self.failures and self._clock.monotonic() < self.failures[key].retry_at

    def needs_fetch(self, key: FieldKey) -> bool:
        return key not in self._sizes and key not in self._pending and not self.is_in_backoff(key)

    def start_fetch(self, key: FieldKey, task_id: int, fetch_media: FetchMedia) -> None:
        """Download a file in the background, unless it is cached, pending or in backoff."""
        if self.needs_fetch(key):
            self._pending[key] = task_id, self._executor.submit(fetch_media)

    def collect_fetches(self, block: bool = False) -> None:
        """Store the results of the finished downloads. With `block`, first wait for all of them."""
        if block:
            wait([future for _, future in self._pending.values()])
        for key in [key for key, (_, future) in self._pending.items() if future.done()]:
            task_id, future = self._pending.pop(key)
            try:
                self._save(key, future.result())
                self.failures.pop(key, None)
            except (MediaError, UserError) as error:
                failure_count = self.failures[key].failure_count + 1 if key in self.failures else 1
                retry_at = self._clock.monotonic() + FETCH_BACKOFF.compute_delay(failure_count)
                self.failures[key] = FetchFailure(task_id, str(error), failure_count, retry_at)

    def load(self, key: FieldKey) -> np.ndarray | None:
        """Return a cached file, or None if it is not cached. A corrupt one is removed."""
        if self._sizes.get(key) is None:
            return None
        try:
            return np.asarray(np.load(self._sizes.get_path(key)))
        except OSError, ValueError, EOFError:
            del self._sizes[key]
            return None

    def retain(self, keys: Collection[FieldKey]) -> None:
        """Delete every file and failure except those of `keys`."""
        for key in [key for key in self._sizes if key not in keys]:
            del self._sizes[key]
        self.failures = {key: failure for key, failure in self.failures.items() if key in keys}

    def close(self) -> None:
        self._executor.shutdown(wait=False, cancel_futures=True)

    def _save(self, key: FieldKey, array: np.ndarray) -> None:
        self._directory.mkdir(parents=True, exist_ok=True)
        np.save(path := self._sizes.get_path(key), array)
        self._sizes[key] = path.stat().st_size
