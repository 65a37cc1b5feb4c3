"""The distinction between a corrupt SQLite file and a failure of its environment."""

import sqlite3
from pathlib import Path

from backend.domain.errors import StorageError

# The primary result codes that say nothing about the content of the file.
ENVIRONMENT_ERROR_CODES = (
    sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_NOMEM, sqlite3.SQLITE_PROTOCOL, sqlite3.SQLITE_PERM, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_TOOBIG,
    sqlite3.SQLITE_INTERRUPT,
)  # fmt: skip
SQLITE_FILE_SUFFIXES = ("", "-wal", "-shm")
# A limit on the wait for another process's write transaction.
BUSY_TIMEOUT_SECONDS = 30


class InaccessibleFileError(StorageError):
    """A file cannot be used for a reason other than its content, such as a full disk."""

    def __init__(self, path: Path, cause: BaseException | None) -> None:
        super().__init__(f"Cannot use {path} ({cause}). Check the free space and the permissions of its directory.")


def get_result_code(error: BaseException | None) -> int:
    """Return the primary SQLite result code of `error`, or 0 if it has none."""
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


def indicates_corruption(error: BaseException | None) -> bool:
    """Return whether `error`, which a statement raised, is caused by the content of the database file."""
    is_unrelated = isinstance(error, sqlite3.ProgrammingError | OSError)
    return not is_unrelated and get_result_code(error) not in ENVIRONMENT_ERROR_CODES
