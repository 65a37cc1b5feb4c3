"""Table rows as SQLite stores them, and their validation. Backups and rebuilds copy rows in this form."""

import json
from collections.abc import Callable, Mapping

from pydantic import TypeAdapter
from sqlalchemy import JSON

from backend.domain.project import HoldoutStatus, Project
from backend.domain.status import ModelVersion
from backend.domain.suggestion_log import SuggestionLog
from backend.domain.tasks import Result, Task
from backend.storage.schema import (
    holdout_samples,
    metadata,
    model_versions,
    pre_annotations,
    projects,
    suggestion_logs,
    tasks,
)

type RawRow = dict[str, str | int | float | None]
"""A table row, with JSON columns as text."""

_RESULT_ADAPTER: TypeAdapter[Result] = TypeAdapter(Result)
# For each table, the validation that `Database` applies when it reads a row.
_VALIDATORS: dict[str, Callable[[Mapping[str, object]], object]] = {
    projects.name: Project.model_validate,
    tasks.name: Task.model_validate,
    pre_annotations.name: lambda row: _RESULT_ADAPTER.validate_python(row["hidden_result"]),
    suggestion_logs.name: lambda row: SuggestionLog.model_validate(row["record"]),
    holdout_samples.name: lambda row: HoldoutStatus(str(row["status"])),
    model_versions.name: lambda row: ModelVersion.model_validate(row["record"]),
}


def is_valid_row(table_name: str, row: RawRow) -> bool:
    """Return whether `Database` could read `row` from a table of the current format."""
    values: dict[str, object] = {}
    try:
        for column in metadata.tables[table_name].columns:
            value = values[column.name] = row[column.name]
            if isinstance(column.type, JSON) and value is not None:
                values[column.name] = json.loads(str(value))
            elif column.type.python_type is int and not isinstance(value, int | None):
                return False
        _VALIDATORS[table_name](values)
    except KeyError, ValueError:
        return False
    return True
