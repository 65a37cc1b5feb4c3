"""The cache of embeddings, by encoder output and field key."""

import contextlib
import sqlite3
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence, Set
from pathlib import Path

import numpy as np

from backend.domain.errors import CorruptFileError
from backend.domain.keys import FieldKey
from backend.storage.sqlite_errors import (
    BUSY_TIMEOUT_SECONDS,
    SQLITE_FILE_SUFFIXES,
    InaccessibleFileError,
    get_result_code,
    indicates_corruption,
)

STORED_DTYPE = np.dtype(np.float16)
# The `view` column holds the name of an encoder output. A null `crc` is not checked.
SCHEMA = """
pragma auto_vacuum = full;
pragma journal_mode = wal;
pragma synchronous = normal;
pragma journal_size_limit = 40000000;
create table if not exists vectors (view text, key integer, vector blob, crc integer, primary key (view, key));
create table if not exists encoder_commits (cache_name text primary key, commit_hash text);
select crc from vectors limit 0;
"""


class EmbeddingCache:
    """One SQLite file, for one thread at a time. All of it can be recomputed, so a corrupt file is deleted."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            self._open()
        except CorruptFileError:
            self._open()

    def get_keys(self, output_name: str) -> Set[FieldKey]:
        """Return a live view of the keys that have an embedding under `output_name`."""
        return self._keys_by_output[output_name]

    def get_embeddings(self, output_name: str, keys: Sequence[FieldKey]) -> np.ndarray:
        """Return one float32 row for each key, which is NaN for a missing key. An empty output has one column."""
        with self._transaction():
            first_row = self._connection.execute("select length(vector) from vectors where view = ?", [output_name])
            (byte_count,) = first_row.fetchone() or [STORED_DTYPE.itemsize]
            dimension_count = byte_count // STORED_DTYPE.itemsize
            missing_row = np.full(dimension_count, np.nan, STORED_DTYPE).tobytes(), None
            query, blobs = "select vector, crc from vectors where view = ? and key = ?", []
            for key in keys:
                row = self._connection.execute(query, [output_name, key]).fetchone()
                if not row and self._must_exist(output_name, key):
                    raise sqlite3.DatabaseError
                blob, checksum = row or missing_row
                if not isinstance(blob, bytes) or len(blob) != byte_count or checksum not in (None, zlib.crc32(blob)):
                    raise sqlite3.DatabaseError
                blobs.append(blob)
        return np.frombuffer(b"".join(blobs), STORED_DTYPE).reshape(len(keys), dimension_count).astype(np.float32)

    def add_embeddings(self, output_name: str, keys: Sequence[FieldKey], embeddings: np.ndarray) -> None:
        blobs = (row.tobytes() for row in embeddings.astype(STORED_DTYPE))
        rows = [(output_name, key, blob, zlib.crc32(blob)) for key, blob in zip(keys, blobs, strict=True)]
        with self._transaction():
            self._connection.executemany("insert or replace into vectors values (?, ?, ?, ?)", rows)
        self._keys_by_output[output_name].update(keys)

    def get_commit(self, cache_name: str) -> str | None:
        """Return the Hugging Face commit of the encoder whose embeddings are cached under `cache_name`."""
        return self._commits.get(cache_name)

    def record_commit(self, cache_name: str, commit: str) -> None:
        """Record the commit of an encoder, unless one is recorded already."""
        if cache_name not in self._commits:
            with self._transaction():
                self._connection.execute("insert or ignore into encoder_commits values (?, ?)", [cache_name, commit])
            self._commits[cache_name] = commit

    def retain(self, output_names: Collection[str], keys: Set[FieldKey]) -> None:
        """Delete every embedding except those of `keys` under `output_names`."""
        for output_name, cached_keys in self._keys_by_output.items():
            self._delete(output_name, cached_keys - keys if output_name in output_names else set(cached_keys))

    def delete_output(self, output_name: str) -> None:
        self._delete(output_name, set(self._keys_by_output[output_name]))

    def close(self) -> None:
        self._connection.close()

    def _open(self) -> None:
        try:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._connection = sqlite3.connect(self._path, timeout=BUSY_TIMEOUT_SECONDS, check_same_thread=False)
        except (OSError, sqlite3.DatabaseError) as error:
            raise InaccessibleFileError(self._path, error) from None
        self._keys_by_output: dict[str, set[FieldKey]] = defaultdict(set)
        with self._transaction():
            self._connection.executescript(SCHEMA)
            self._data_version_at_open = self._read_data_version()
            for output_name, key in self._connection.execute("select view, key from vectors"):
                self._keys_by_output[output_name].add(key)
            self._commits: dict[str, str] = dict(self._connection.execute("select * from encoder_commits"))

    def _must_exist(self, output_name: str, key: FieldKey) -> bool:
        """Return whether `key` is known to be stored, and no other connection can have deleted it."""
        return key in self._keys_by_output[output_name] and self._read_data_version() == self._data_version_at_open

    def _read_data_version(self) -> int:
        """Return a number that changes whenever another connection commits."""
        return int(self._connection.execute("pragma data_version").fetchone()[0])

    def _delete(self, output_name: str, keys: set[FieldKey]) -> None:
        with self._transaction():
            rows = [(output_name, key) for key in keys]
            self._connection.executemany("delete from vectors where view = ? and key = ?", rows)
        self._keys_by_output[output_name] -= keys

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[None]:
        try:
            with self._connection:
                yield
        except sqlite3.ProgrammingError:
            raise
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            # One changed byte in the header makes a file read-only. In a read-only directory, the deletion fails.
            if not indicates_corruption(error) and get_result_code(error) != sqlite3.SQLITE_READONLY:
                raise InaccessibleFileError(self._path, error) from None
            self.close()
            try:
                for suffix in SQLITE_FILE_SUFFIXES:
                    Path(f"{self._path}{suffix}").unlink(missing_ok=True)
            except OSError as deletion_error:
                raise InaccessibleFileError(self._path, deletion_error) from None
            raise CorruptFileError(self._path) from None
