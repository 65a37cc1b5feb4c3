"""The connection to the state database: configuration, migration, and the translation of errors."""

import contextlib
import json
import sqlite3
from collections.abc import Iterator
from pathlib import Path

import sqlalchemy as sql
from filelock import FileLock
from pydantic import ValidationError
from sqlalchemy.pool import ConnectionPoolEntry

from backend.domain.errors import StorageError, UserError
from backend.storage.schema import metadata
from backend.storage.sqlite_errors import BUSY_TIMEOUT_SECONDS, InaccessibleFileError, indicates_corruption

FORMAT_REVISION = "3"
DATABASE_FILENAME = "state.sqlite"
BACKUP_FILENAME = "state.backup.json"
CONNECTION_PRAGMAS = (
    "journal_mode = wal",
    "synchronous = normal",
    # The text of a deleted task must not remain in a free page.
    "secure_delete = on",
    # In bytes: about SQLite's default checkpoint threshold of 1,000 pages.
    "journal_size_limit = 4000000",
)
# Alembic's own table, which is not part of `schema.metadata`.
alembic_version = sql.Table("alembic_version", sql.MetaData(), sql.Column("version_num", sql.String, primary_key=True))


class CorruptDatabaseError(StorageError):
    """The state database is corrupt."""

    def __init__(self, path: Path) -> None:
        super().__init__(
            f"{path} is corrupt. `labelloop serve` rebuilds it from its readable rows, its backup and Label Studio: "
            "start the server, or wait a few seconds if it is running."
        )


class Engine:
    """The state database of one data directory. Several threads and processes may use it at once."""

    def __init__(self, directory: Path) -> None:
        self.path = directory / DATABASE_FILENAME
        self.backup_path = directory / BACKUP_FILENAME
        self.corruption_marker = directory / "state.corrupt"
        """A file that any process creates when it meets corruption, and that tells the server to rebuild."""
        self.migration_lock = FileLock(directory / "migrate.lock")
        """Held while the file is opened, migrated or replaced."""
        self._engine = sql.create_engine(sql.URL.create("sqlite", database=str(self.path)), hide_parameters=True)
        sql.event.listen(self._engine, "do_connect", self._open_connection)
        sql.event.listen(self._engine, "checkout", self._reject_stale_connection)

    @contextlib.contextmanager
    def begin(self) -> Iterator[sql.Connection]:
        """Open a transaction. A failure of the file, or an invalid row that is read in it, raises `StorageError`.

        Once corruption has been found, every transaction fails until the rebuild, which could lose its writes.
        """
        try:
            if self.corruption_marker.exists():
                raise CorruptDatabaseError(self.path)
            with self._engine.begin() as connection:
                yield connection
        except sql.exc.IntegrityError, sql.exc.ProgrammingError:
            raise
        except (sql.exc.DatabaseError, OSError) as error:
            cause = error.orig if isinstance(error, sql.exc.DatabaseError) else error
            if indicates_corruption(cause):
                raise self.report_corruption() from None
            raise InaccessibleFileError(self.path, cause) from None
        except json.JSONDecodeError, UnicodeDecodeError, ValidationError:
            raise self.report_corruption() from None

    def migrate(self, revision: str = FORMAT_REVISION, data_directory: Path | None = None) -> None:
        """Create the database, or upgrade it to `revision`.

        `data_directory` holds the files of its projects, and is by default the directory of the database.
        """
        data_directory = data_directory or self.path.parent
        with self.migration_lock, self.begin() as connection:
            stored_revision = self._read_revision(connection)
            if stored_revision == revision:
                return
            if int(stored_revision or revision) > int(FORMAT_REVISION):
                raise UserError(f"A newer labelloop wrote {data_directory}. Upgrade this one.")
            # The driver opens no transaction for DDL, and a migration must be atomic.
            connection.exec_driver_sql("begin immediate")
            if stored_revision is None and revision == FORMAT_REVISION:
                _create_tables(connection)
            else:
                _run_migrations(connection, revision, data_directory)

    def truncate_log(self) -> None:
        """Empty the write-ahead log, which may hold deleted rows. While another connection reads, it does nothing."""
        with self.begin() as connection:
            connection.exec_driver_sql("pragma busy_timeout = 0")
            try:
                connection.exec_driver_sql("pragma wal_checkpoint(truncate)").close()
            finally:
                connection.exec_driver_sql(f"pragma busy_timeout = {BUSY_TIMEOUT_SECONDS * 1000}")

    def close_connections(self) -> None:
        """Close the idle connections. The next transaction opens the file again."""
        self._engine.dispose()

    def report_corruption(self) -> CorruptDatabaseError:
        """Create `corruption_marker`, and return the error to raise."""
        with contextlib.suppress(OSError):
            self.corruption_marker.touch()
        return CorruptDatabaseError(self.path)

    def _read_revision(self, connection: sql.Connection) -> str | None:
        """Return the stored format revision, or None for a new database."""
        if not sql.inspect(connection).get_table_names():
            if self.backup_path.exists():
                # The file has been truncated or deleted.
                raise self.report_corruption()
            return None
        revision = str(connection.scalar(alembic_version.select()))
        if not is_valid_revision(revision):
            raise self.report_corruption()
        return revision

    def _open_connection(self, _dialect: object, entry: ConnectionPoolEntry, *_: object) -> sqlite3.Connection:
        # Without the lock, the connection could pair a file that is being replaced with its successor's log.
        with self.migration_lock:
            connection = sqlite3.connect(self.path, timeout=BUSY_TIMEOUT_SECONDS, check_same_thread=False)
            try:
                for pragma in CONNECTION_PRAGMAS:
                    connection.execute(f"pragma {pragma}")
                entry.info["inode"] = self._get_inode()
            except BaseException:
                connection.close()
                raise
        return connection

    def _reject_stale_connection(self, _connection: object, entry: ConnectionPoolEntry, _proxy: object) -> None:
        """Make the pool reconnect if another process has replaced the file."""
        if entry.info["inode"] != self._get_inode():
            raise sql.exc.DisconnectionError

    def _get_inode(self) -> int | None:
        try:
            return self.path.stat().st_ino
        except FileNotFoundError:
            return None


def is_valid_revision(revision: str) -> bool:
    """Return whether some release, which may be a later one, could have written `revision`."""
    return revision.isascii() and revision.isdecimal() and not revision.startswith("0")


def _create_tables(connection: sql.Connection) -> None:
    """Create the current format directly, which avoids the time to import Alembic and replay the migrations."""
    metadata.create_all(connection)
    alembic_version.create(connection)
    connection.execute(alembic_version.insert().values(version_num=FORMAT_REVISION))


def _run_migrations(connection: sql.Connection, revision: str, data_directory: Path) -> None:
    from alembic import command, config

    settings = config.Config(attributes={"connection": connection, "data_directory": data_directory})
    settings.set_main_option("script_location", str(Path(__file__).parent / "migrations").replace("%", "%%"))
    command.upgrade(settings, revision)
