"""The backup of the state database's small tables.

Tasks can be read from Label Studio again. The settings to restore, the holdout samples and the versions cannot.
"""

import os

from pydantic import BaseModel, ValidationError

from backend.storage.engine import FORMAT_REVISION, Engine
from backend.storage.project_paths import replace_atomically
from backend.storage.raw_rows import RawRow, is_valid_row
from backend.storage.schema import holdout_samples, model_versions, projects

# `synced_at` of a project that has been synced before, and whose tasks must all be read again.
EXPIRED_SYNC_TIME = 0.0


class Backup(BaseModel):
    """The content of the backup file. It holds no text of a task."""

    revision: str = FORMAT_REVISION
    tables: dict[str, list[RawRow]] = {}


def clear_volatile_columns(project_row: RawRow) -> RawRow:
    """Return `project_row` without the values that change constantly, among them the status, which quotes tasks."""
    synced_at = None if project_row["synced_at"] is None else EXPIRED_SYNC_TIME
    cleared_values: RawRow = {"synced_at": synced_at, "thread_error": None, "status": "{}"}
    return {name: cleared_values.get(name, value) for name, value in project_row.items()}


def save_backup(engine: Engine) -> None:
    """Write the backup file, if its content has changed."""
    with engine.begin() as connection:
        tables = {
            table.name: [dict(row) for row in connection.exec_driver_sql(f"select * from {table.name}").mappings()]
            for table in (projects, holdout_samples, model_versions)
        }
        tables[projects.name] = list(map(clear_volatile_columns, tables[projects.name]))
        content = Backup(tables=tables).model_dump_json().encode()
        if engine.backup_path.exists() and engine.backup_path.read_bytes() == content:
            return
        # An invalid row must not replace a valid one.
        if not all(is_valid_row(table_name, row) for table_name, rows in tables.items() for row in rows):
            raise engine.report_corruption()
        with replace_atomically(engine.backup_path) as temporary_path, temporary_path.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())


def load_backup(engine: Engine) -> Backup:
    """Return the backup, which is empty if the file is missing or corrupt."""
    try:
        return Backup.model_validate_json(engine.backup_path.read_bytes())
    except FileNotFoundError, ValidationError:
        return Backup()
