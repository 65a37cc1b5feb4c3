"""A data directory: its database, its locks, its identity and the paths of each project."""

import contextlib
import secrets
import shutil
import time
import zlib
from functools import cached_property
from pathlib import Path

from filelock import FileLock, Timeout

from backend.domain.errors import StorageError
from backend.storage.backup import save_backup
from backend.storage.database import Database
from backend.storage.engine import CorruptDatabaseError, Engine
from backend.storage.project_paths import ProjectPaths, replace_atomically
from backend.storage.sqlite_errors import InaccessibleFileError

# A design choice: the free space below which a round's writes may fail.
MIN_FREE_BYTES = 50 * 10**6


class DataDirectory:
    """The directory that `--data-dir` names. Opening it creates it, or migrates it to the current format.

    A corrupt database does not prevent opening, so that it can be rebuilt. Its queries raise the error.
    """

    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().resolve()
        self.engine = Engine(self.path)
        self.database = Database(self.engine)
        self._heartbeat_file = self.path / "server.heartbeat"
        try:
            # It holds the text of tasks.
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            with contextlib.suppress(CorruptDatabaseError):
                self.engine.migrate()
        except OSError as error:
            raise StorageError(
                f"Cannot use the data directory {self.path} ({error}). Correct that, or choose another --data-dir."
            ) from None

    @cached_property
    def instance_id(self) -> tuple[int, int]:
        """A random number that moves with the directory, and an inode number that differs in a copy of it."""
        file = self.path / "name"
        try:
            with self.engine.migration_lock:
                if not file.exists():
                    with replace_atomically(file) as temporary_path:
                        temporary_path.write_text(secrets.token_hex())
            return zlib.crc32(file.read_bytes()) >> 1, file.stat().st_ino % 2**31
        except OSError as error:
            raise InaccessibleFileError(file, error) from None

    def get_project_paths(self, project_id: int) -> ProjectPaths:
        return ProjectPaths(self.path / "projects" / str(project_id))

    def delete_project_data(self, project_id: int) -> None:
        """Delete the copy of a project's tasks, and everything that was learned from them."""
        shutil.rmtree(self.get_project_paths(project_id).directory, ignore_errors=True)
        self.database.delete_project_data(project_id)
        self.engine.truncate_log()
        # No server may be running to update it, and a rebuild must not restore the deleted rows.
        save_backup(self.engine)

    def get_disk_error(self) -> str | None:
        """Return a message if the disk is almost full. It is computed on demand, because it could not be stored."""
        if (free_bytes := shutil.disk_usage(self.path).free) < MIN_FREE_BYTES:
            return f"The disk of {self.path} has {free_bytes // 10**6} MB left. labelloop resumes when there is space."
        return None

    def get_server_lock(self) -> FileLock:
        """Return the lock of the one process that may write to Label Studio for this directory."""
        return FileLock(self.path / "server.lock", blocking=False)

    def is_server_running(self) -> bool:
        try:
            with self.get_server_lock():
                return False
        except Timeout:
            return True

    def record_heartbeat(self) -> None:
        """Record that the server's supervisor is running."""
        self._heartbeat_file.touch()

    def get_heartbeat_age(self) -> float:
        """Return the seconds since the last heartbeat, or 0 if there has been none."""
        return time.time() - self._heartbeat_file.stat().st_mtime if self._heartbeat_file.exists() else 0

    def clear_heartbeat(self) -> None:
        self._heartbeat_file.unlink(missing_ok=True)
