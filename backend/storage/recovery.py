"""The rebuilding of a corrupt state database from its readable rows and its backup."""

import contextlib
import json
import shutil
import sqlite3
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path

from pydantic import ValidationError

from backend.domain.project import Project
from backend.domain.status import ProjectState
from backend.storage.backup import EXPIRED_SYNC_TIME, Backup, clear_volatile_columns, load_backup, save_backup
from backend.storage.data_directory import DataDirectory
from backend.storage.engine import DATABASE_FILENAME, FORMAT_REVISION, Engine, alembic_version, is_valid_revision
from backend.storage.raw_rows import RawRow, is_valid_row
from backend.storage.salvage import SalvageReader
from backend.storage.schema import metadata, projects
from backend.storage.sqlite_errors import SQLITE_FILE_SUFFIXES, InaccessibleFileError

CORRUPT_FILE_PREFIX = f"{DATABASE_FILENAME}.corrupt-"
# The first columns of `projects` in every format. SQLite stores them in a row's own page, and not in overflow pages.
LEADING_PROJECT_FIELDS = ("id", "state", "reason", "created_at", "original_settings", "claim_prediction_id")


def write_backup(directory: DataDirectory) -> None:
    """Copy the tables that cannot be rebuilt to the backup file, unless the database is known to be corrupt."""
    if not directory.engine.corruption_marker.exists():
        save_backup(directory.engine)


def list_corrupt_files(directory: DataDirectory) -> list[Path]:
    """Return the directories in which `rebuild_database` has kept a corrupt database and its write-ahead log."""
    return sorted(directory.path.glob(f"{CORRUPT_FILE_PREFIX}*Z"))


def rebuild_database(directory: DataDirectory) -> None:
    """Replace a corrupt database by one with its readable rows and the backup's. The caller holds the server lock.

    The new file is complete before it replaces the corrupt one, so a failure changes nothing and can be retried.
    Each project is read from Label Studio again on its next sync.
    """
    engine, staging_directory = directory.engine, directory.path / "state.rebuild"
    try:
        with engine.migration_lock:
            engine.corruption_marker.touch()
            engine.close_connections()
            shutil.rmtree(staging_directory, ignore_errors=True)
            staging_directory.mkdir()
            new_engine = Engine(staging_directory)
            try:
                _fill_database(new_engine, directory)
                new_engine.close_connections()
                _move_corrupt_files(engine.path)
                new_engine.path.replace(engine.path)
            finally:
                new_engine.close_connections()
                shutil.rmtree(staging_directory, ignore_errors=True)
            engine.corruption_marker.unlink()
    except (OSError, sqlite3.DatabaseError) as error:
        raise InaccessibleFileError(engine.path, error) from None


def _fill_database(new_engine: Engine, directory: DataDirectory) -> None:
    backup = load_backup(directory.engine)
    with contextlib.closing(SalvageReader(directory.engine.path)) as reader:
        revision = _detect_revision(reader, backup)
        new_engine.migrate(revision, directory.path)
        with contextlib.closing(sqlite3.connect(new_engine.path)) as connection, connection:
            _copy_tables(reader, backup.tables if backup.revision == revision else {}, connection, revision)
        if revision != FORMAT_REVISION:
            new_engine.migrate(data_directory=directory.path)
            _delete_invalid_rows(new_engine)
        _add_lost_projects(new_engine, reader, directory.path)


def _detect_revision(reader: SalvageReader, backup: Backup) -> str:
    for row in reader.read_rows(alembic_version.name):
        if is_valid_revision(revision := str(row.get("version_num"))):
            return revision
    # Formats 1 and 2 have the same tables, and no backup.
    return "2" if "learned" in reader.list_column_names(projects.name) else backup.revision


def _copy_tables(
    reader: SalvageReader, backup_tables: dict[str, list[RawRow]], connection: sqlite3.Connection, revision: str
) -> None:
    """Copy the readable rows. The backup is older, so it only completes the tables that have lost a row."""
    query = "select name from sqlite_schema where type = 'table' and name != ?"
    for (table_name,) in connection.execute(query, [alembic_version.name]).fetchall():
        rows = _read_project_rows(reader) if table_name == projects.name else reader.read_rows(table_name)
        rejected_count = _insert_rows(connection, table_name, rows, revision)
        if rejected_count or table_name in reader.incomplete_tables:
            _insert_rows(connection, table_name, backup_tables.get(table_name, []), revision)


def _read_project_rows(reader: SalvageReader) -> Iterable[RawRow]:
    """Return the projects without reading their status, which occupies most of their pages."""
    column_names = reader.list_column_names(projects.name)
    if "synced_at" not in column_names:
        reader.incomplete_tables.add(projects.name)
        return ()
    expressions = ["null as status" if name == "status" else f'"{name}"' for name in column_names]
    return map(clear_volatile_columns, reader.read_rows(projects.name, expressions))


def _insert_rows(connection: sqlite3.Connection, table_name: str, rows: Iterable[RawRow], revision: str) -> int:
    """Insert the valid ones of `rows` whose primary key is unused, and return the number of invalid ones."""
    column_types = dict(connection.execute("select name, type from pragma_table_info(?)", [table_name]))
    json_column_names = [name for name, column_type in column_types.items() if column_type == "JSON"]
    placeholders = ", ".join(f":{name}" for name in column_types)
    statement = f"insert into {table_name} values ({placeholders}) on conflict do nothing"
    rejected_count = 0
    for row in rows:
        is_current_format = revision == FORMAT_REVISION
        if not (is_valid_row(table_name, row) if is_current_format else _has_valid_json(row, json_column_names)):
            rejected_count += 1
            continue
        try:
            connection.execute(statement, row)
        except sqlite3.IntegrityError, sqlite3.ProgrammingError, UnicodeError:
            rejected_count += 1
    return rejected_count


def _has_valid_json(row: RawRow, column_names: Iterable[str]) -> bool:
    try:
        for name in column_names:
            json.loads("null" if row[name] is None else str(row[name]))
    except KeyError, ValueError:
        return False
    return True


def _delete_invalid_rows(engine: Engine) -> None:
    """Delete the migrated rows that would be reported as corruption again."""
    with engine.begin() as connection:
        for table_name in metadata.tables:
            rows = connection.exec_driver_sql(f"select rowid as row_id, * from {table_name}").mappings()
            for row_id in [row["row_id"] for row in rows if not is_valid_row(table_name, dict(row))]:
                connection.exec_driver_sql(f"delete from {table_name} where rowid = ?", (row_id,))


def _add_lost_projects(engine: Engine, reader: SalvageReader, data_directory: Path) -> None:
    """Add each missing project of which the leading columns are readable, or of which files exist."""
    candidates: list[Project] = []
    leading_columns = [f'"{name}"' for name in reader.list_column_names(projects.name)[: len(LEADING_PROJECT_FIELDS)]]
    for row in reader.read_rows(projects.name, leading_columns) if leading_columns else ():
        fields: dict[str, object] = dict(zip(LEADING_PROJECT_FIELDS, row.values(), strict=False))
        with contextlib.suppress(ValidationError, json.JSONDecodeError):
            fields["original_settings"] = json.loads(str(fields.get("original_settings") or "null"))
            fields["synced_at"] = None if fields.get("state") == ProjectState.DETACHED else EXPIRED_SYNC_TIME
            candidates.append(Project.model_validate(fields))
    for path in data_directory.glob("projects/*"):
        if path.name.isdecimal():
            candidates.append(Project(id=int(path.name), state=ProjectState.ACTIVE))
    with engine.begin() as connection:
        for project in candidates:
            with contextlib.suppress(UnicodeError):
                connection.execute(projects.insert().prefix_with("or ignore").values(project.model_dump()))


def _move_corrupt_files(database_path: Path) -> None:
    destination = database_path.with_name(f"{CORRUPT_FILE_PREFIX}{datetime.now(UTC):%Y%m%dT%H%M%S%fZ}")
    destination.mkdir()
    # The database itself moves last, so that an interruption leaves no log for its successor to apply.
    for suffix in reversed(SQLITE_FILE_SUFFIXES):
        with contextlib.suppress(FileNotFoundError):
            Path(f"{database_path}{suffix}").rename(destination / f"{database_path.name}{suffix}")
