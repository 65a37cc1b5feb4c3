"""The typed queries of the state database, which the server and the commands share."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import sqlalchemy as sql
from pydantic import BaseModel, TypeAdapter
from sqlalchemy.dialects.sqlite import insert

from backend.domain.answers import Provenance
from backend.domain.keys import TaskKey
from backend.domain.model_annotations import get_provenance
from backend.domain.project import HoldoutStatus, Project
from backend.domain.status import ModelVersion, ProjectState
from backend.domain.suggestion_log import SuggestionLog
from backend.domain.tasks import Result, Task
from backend.storage.engine import Engine
from backend.storage.schema import (
    holdout_samples,
    model_versions,
    pre_annotations,
    projects,
    served_predictions,
    suggestion_logs,
    tasks,
)

# Below SQLite's limit of 32,766 parameters in a statement.
MAX_IDS_PER_QUERY = 10_000
# The fields of a project that `delete_project_data` keeps: users' choices, and what `detach` needs.
RETAINED_FIELDS = {"id", "state", "reason", "created_at", "original_settings", "extra_params"}

_RESULT_ADAPTER: TypeAdapter[Result] = TypeAdapter(Result)
_HOLDOUT_ADAPTER = TypeAdapter(dict[TaskKey, HoldoutStatus])


class StoredPrediction(NamedTuple):
    """A `backend.evaluation.pre_annotations.ServedPrediction` of one task and tag, with its answer as a result."""

    key: TaskKey
    tag_name: str
    result: Result
    confidence: float
    is_queried: bool
    label_count: int


class StoredTask(NamedTuple):
    """The local copy of a task, with our own and the imported predictions, and its key, if it has been assigned one."""

    task: Task
    key: TaskKey | None


class Database:
    """The projects, tasks, holdout samples and model versions of a data directory."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def list_projects(self) -> list[Project]:
        return self._select_projects(sql.true())

    def get_project(self, project_id: int) -> Project | None:
        return next(iter(self._select_projects(projects.c.id == project_id)), None)

    def add_project(self, project_id: int, created_at: int | None = None) -> None:
        """Add an active project. One that exists keeps its state, even if that is paused or detached."""
        project = Project(id=project_id, state=ProjectState.ACTIVE, created_at=created_at)
        self._execute(insert(projects).values(project.model_dump()).on_conflict_do_nothing())

    def update_project(self, project_id: int, /, if_state: ProjectState | None = None, **fields: object) -> None:
        """Set `fields` of `Project`. With `if_state`, do so only if the project is in that state."""
        condition = projects.c.state == if_state if if_state else sql.true()
        values = {name: value.model_dump() if isinstance(value, BaseModel) else value for name, value in fields.items()}
        self._execute(projects.update().where(projects.c.id == project_id, condition).values(values))

    def delete_project_data(self, project_id: int) -> None:
        """Delete the copy of a project's tasks, and every row and field that was derived from them."""
        defaults = Project(id=project_id, state=ProjectState.DETACHED).model_dump(exclude=RETAINED_FIELDS)
        with self._engine.begin() as connection:
            for table in (tasks, pre_annotations, served_predictions, suggestion_logs, holdout_samples, model_versions):
                connection.execute(table.delete().where(table.c.project_id == project_id))
            connection.execute(projects.update().where(projects.c.id == project_id).values(defaults))

    def list_tasks(self, project_id: int, annotated_first: bool = False) -> Iterator[StoredTask]:
        """Yield the tasks in order of id. With `annotated_first`, those that annotators answered precede the rest."""
        query = tasks.select().where(tasks.c.project_id == project_id).order_by(tasks.c.id)
        answered_ids: set[int] = set()
        with self._engine.begin() as connection:
            if annotated_first:
                for row in connection.execute(query.where(sql.func.json_array_length(tasks.c.annotations) > 0)):
                    if _has_annotator_answer(task := Task.model_validate(row._asdict())):
                        answered_ids.add(task.id)
                        yield StoredTask(task, row.key)
            for row in connection.execute(query):
                if row.id not in answered_ids:
                    yield StoredTask(Task.model_validate(row._asdict()), row.key)

    def get_tasks(self, project_id: int, task_ids: Sequence[int]) -> list[Task]:
        """Return the tasks with `task_ids`, in that order, with only their data."""
        query = sql.select(tasks.c.id, tasks.c.data).where(tasks.c.project_id == project_id)
        task_by_id = {}
        with self._engine.begin() as connection:
            for batch in itertools.batched(task_ids, MAX_IDS_PER_QUERY, strict=False):
                for row in connection.execute(query.where(tasks.c.id.in_(batch))):
                    task_by_id[row.id] = Task(id=row.id, data=row.data)
        return [task_by_id[task_id] for task_id in task_ids]

    def save_tasks(self, project_id: int, stored_tasks: Iterable[StoredTask]) -> None:
        # `model_dump` would copy `data`, and fail on a key with a lone surrogate.
        rows = [
            {"project_id": project_id, "key": key, "data": task.data, **task.model_dump(exclude={"data"})}
            for task, key in stored_tasks
        ]
        self._upsert(tasks, rows)

    def update_task_keys(self, project_id: int, key_by_task_id: Mapping[int, TaskKey | None]) -> None:
        if rows := [{"task_id": task_id, "key": key} for task_id, key in key_by_task_id.items()]:
            self._execute(
                tasks.update().where(tasks.c.project_id == project_id, tasks.c.id == sql.bindparam("task_id")), rows
            )

    def delete_tasks(self, project_id: int, task_ids: Iterable[int]) -> None:
        if rows := [{"deleted_id": task_id} for task_id in task_ids]:
            for column in (tasks.c.id, pre_annotations.c.task_id, suggestion_logs.c.task_id):
                table = column.table
                condition = sql.and_(table.c.project_id == project_id, column == sql.bindparam("deleted_id"))
                self._execute(table.delete().where(condition), rows)

    def save_pre_annotation(self, project_id: int, task_id: int, model_name: str, hidden_result: Result) -> None:
        """Record which model made a task's pre-annotation, and the result if it is hidden from annotators."""
        row = {"project_id": project_id, "task_id": task_id, "model_name": model_name}
        self._upsert(pre_annotations, [{**row, "hidden_result": _RESULT_ADAPTER.dump_python(hidden_result)}])

    def get_hidden_results(self, project_id: int) -> dict[int, Result]:
        """Return the hidden result, which may be empty, of every task that has been queued."""
        with self._engine.begin() as connection:
            rows = connection.execute(pre_annotations.select().where(pre_annotations.c.project_id == project_id))
            return {row.task_id: _RESULT_ADAPTER.validate_python(row.hidden_result) for row in rows}

    def get_suggestion_logs(self, project_id: int) -> dict[int, SuggestionLog]:
        with self._engine.begin() as connection:
            rows = connection.execute(suggestion_logs.select().where(suggestion_logs.c.project_id == project_id))
            return {row.task_id: SuggestionLog.model_validate(row.record) for row in rows}

    def save_suggestion_logs(self, project_id: int, log_by_task_id: Mapping[int, SuggestionLog]) -> None:
        rows = [
            {"project_id": project_id, "task_id": task_id, "record": log.model_dump(exclude_none=True)}
            for task_id, log in log_by_task_id.items()
        ]
        self._upsert(suggestion_logs, rows)

    def list_served_predictions(self, project_id: int) -> list[StoredPrediction]:
        columns = [served_predictions.c[name] for name in StoredPrediction._fields]
        query = sql.select(*columns).where(served_predictions.c.project_id == project_id)
        with self._engine.begin() as connection:
            rows = connection.execute(query).all()
        return [StoredPrediction(*row)._replace(result=_RESULT_ADAPTER.validate_python(row.result)) for row in rows]

    def save_served_predictions(self, project_id: int, predictions: Iterable[StoredPrediction]) -> None:
        rows = [
            {**prediction._asdict(), "project_id": project_id, "result": _RESULT_ADAPTER.dump_python(prediction.result)}
            for prediction in predictions
        ]
        self._upsert(served_predictions, rows)

    def get_holdout_statuses(self, project_id: int) -> dict[TaskKey, HoldoutStatus]:
        query = holdout_samples.select().where(holdout_samples.c.project_id == project_id)
        with self._engine.begin() as connection:
            rows = connection.execute(query.order_by(holdout_samples.c.key))
            return _HOLDOUT_ADAPTER.validate_python({row.key: row.status for row in rows})

    def save_holdout_statuses(self, project_id: int, statuses: Mapping[TaskKey, HoldoutStatus]) -> None:
        rows = [{"project_id": project_id, "key": key, "status": status} for key, status in statuses.items()]
        self._upsert(holdout_samples, rows)

    def list_model_versions(self, project_id: int) -> list[ModelVersion]:
        query = model_versions.select().where(model_versions.c.project_id == project_id)
        with self._engine.begin() as connection:
            rows = connection.execute(query.order_by(model_versions.c.number))
            return [ModelVersion.model_validate(row.record) for row in rows]

    def add_model_version(self, project_id: int, version: ModelVersion) -> None:
        self._upsert(
            model_versions, [{"project_id": project_id, "number": version.number, "record": version.model_dump()}]
        )

    def _select_projects(self, condition: sql.ColumnElement[bool]) -> list[Project]:
        with self._engine.begin() as connection:
            rows = connection.execute(projects.select().where(condition).order_by(projects.c.id))
            return [Project.model_validate(row._asdict()) for row in rows]

    def _upsert(self, table: sql.Table, rows: Sequence[Mapping[str, object]]) -> None:
        if rows:
            self._execute(table.insert().prefix_with("or replace"), rows)

    def _execute(self, statement: sql.Executable, rows: Sequence[Mapping[str, object]] | None = None) -> None:
        with self._engine.begin() as connection:
            connection.execute(statement, rows)


def _has_annotator_answer(task: Task) -> bool:
    return any(not each.was_cancelled and get_provenance(each) is Provenance.ANNOTATOR for each in task.annotations)
