"""Format 3: typed project columns, standard names, and a stored key for each task.

Each task keeps its content key as its task key, so holdout samples and saved models stay valid.
"""

import ast
import contextlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import sqlalchemy as sql
from alembic import context, op
from safetensors import SafetensorError, safe_open
from sqlalchemy import JSON, Column, Float, Integer, String

from backend.domain.fields import InputField
from backend.domain.label_config import hash_tag_classes
from backend.domain.tasks import Task
from backend.storage.migrations import legacy_keys, model_format_1
from backend.storage.migrations.model_format_1 import Record

revision = "3"
down_revision = "2"

RENAMED_TABLES = {"suggestions": "pre_annotations", "checks": "holdout_samples", "versions": "model_versions"}
RENAMED_COLUMNS = {
    "projects": {
        "created": "created_at",
        "original": "original_settings",
        "claimed": "claim_prediction_id",
        "overrides": "extra_params",
        "train_requests": "fine_tuning_request_count",
        "check_requests": "holdout_request_count",
        "pinned": "pinned_version",
        "looks": "evaluation_hashes",
    },
    "tasks": {"project": "project_id", "finished": "is_labeled"},
    "pre_annotations": {"project": "project_id", "task": "task_id", "model": "model_name", "hidden": "hidden_result"},
    "holdout_samples": {"project": "project_id", "use": "status"},
    "model_versions": {"project": "project_id", "facts": "record"},
}
# The keys that each section of the status requires.
STATUS_SECTION_KEYS = {
    "connection": ("title", "url", "pre_labelling"),
    "progress": (
        "tasks", "distinct", "embedded", "labels", "labelled_by_model", "waiting", "classes", "queue", "encoders",
        "deep", "unreadable", "unreadable_tasks", "rounds", "model", "model_labels",
    ),
    "quality": ("accuracy", "agreement", "doubtful", "versions", "advice", "checks"),
}  # fmt: skip
OPTIONAL_CONNECTION_KEYS = ("workers", "notes")
# What a value of the wrong shape raises. The server recomputes or retrains whatever is dropped for that reason.
MALFORMED_VALUE_ERRORS = (LookupError, TypeError, ValueError, AttributeError, SyntaxError)


def upgrade() -> None:
    for old_name, new_name in RENAMED_TABLES.items():
        op.rename_table(old_name, new_name)
    for table_name, renamed_columns in RENAMED_COLUMNS.items():
        for old_name, new_name in renamed_columns.items():
            op.execute(f'alter table {table_name} rename column "{old_name}" to {new_name}')
    op.add_column("tasks", Column("key", Integer))
    new_columns: list[Column[Any]] = [
        Column("value_mappings", JSON, nullable=False, server_default="{}"),
        Column("tag_first_seen_times", JSON, nullable=False, server_default="{}"),
        Column("missing_since", Float),
        Column("fulfilled_holdout_request_count", Integer, nullable=False, server_default="0"),
        Column("encoder_selection", JSON),
        Column("fine_tuning_run", JSON),
        Column("thread_error", String),
        Column("imported_version", String, nullable=False, server_default=""),
    ]
    for column in new_columns:
        op.add_column("projects", column)
    op.create_table(
        "suggestion_logs",
        Column("project_id", Integer, sql.ForeignKey("projects.id"), primary_key=True),
        Column("task_id", Integer, primary_key=True, autoincrement=False),
        Column("record", JSON, nullable=False),
    )
    op.create_table(
        "served_predictions",
        Column("project_id", Integer, sql.ForeignKey("projects.id"), primary_key=True),
        Column("key", Integer, primary_key=True, autoincrement=False),
        Column("tag_name", String, primary_key=True),
        Column("result", JSON, nullable=False),
        Column("confidence", Float, nullable=False),
        Column("is_queried", sql.Boolean, nullable=False),
        Column("label_count", Integer, nullable=False),
    )
    op.execute("update holdout_samples set status = 'active' where status = 'held'")
    op.execute("update holdout_samples set status = 'consumed' where status = 'spent'")

    connection = op.get_bind()
    for row in connection.execute(sql.text("select id, extra_params, learned, status from projects")).all():
        project_directory = Path(context.config.attributes["data_directory"], "projects", str(row.id))
        learned, extra_params = _load_object(row.learned), json.loads(str(row.extra_params or "null"))
        selection = _try_upgrade(_upgrade_encoder_selection, learned.get("choice"))
        json_values = {
            "extra_params": json.dumps(extra_params) if isinstance(extra_params, dict) else extra_params,
            "encoder_selection": selection,
            "fine_tuning_run": _try_upgrade(_upgrade_fine_tuning_run, learned.get("run")),
            "status": _upgrade_status(_load_object(row.status)),
            "fulfilled_holdout_request_count": learned.get("checks_on_request", 0),
        }
        for name, value in json_values.items():
            parameters = {"value": None if value is None else json.dumps(value), "id": row.id}
            connection.execute(sql.text(f"update projects set {name} = :value where id = :id"), parameters)
        if selection:
            fields = [InputField(**field) for field in selection["inputs"]["input_fields"]]
            _assign_task_keys(connection, row.id, fields, project_directory / "vectors.sqlite")
        _upgrade_config_hashes(connection, row.id, project_directory)
    op.execute("alter table projects drop column learned")


def _load_object(column_value: object) -> Record:
    value = json.loads(str(column_value))
    return value if isinstance(value, dict) else {}


def _try_upgrade(upgrade_record: Callable[[Record], Record], record: Record | None) -> Record | None:
    try:
        return upgrade_record(record) if record else None
    except MALFORMED_VALUE_ERRORS:
        return None


def _upgrade_encoder_selection(choice: Record) -> Record:
    """Convert a selection whose inputs are stored as the `repr` of a tuple."""
    match ast.parse(choice["basis"], mode="eval").body:
        case ast.Tuple(elts=[ast.Tuple(elts=sources), *literals]):
            encoder, fingerprint, preset, model = map(ast.literal_eval, literals)
            input_fields = [
                model_format_1.upgrade_input_field({str(k.arg): ast.literal_eval(k.value) for k in source.keywords})
                for source in sources
                if isinstance(source, ast.Call)
            ]
        case _:
            raise ValueError("`basis` is not a tuple.")
    return {
        "inputs": {
            "input_fields": input_fields,
            "encoder": encoder,
            "weights_fingerprint": fingerprint,
            "preset": preset,
            "model": model,
        },
        "sample_keys": choice["sample"],
        "encoders": [model_format_1.upgrade_encoder(encoder) for encoder in choice["encoders"]],
    }


def _upgrade_fine_tuning_run(run: Record) -> Record:
    tag_name, *class_names = run["question"]
    return {
        "encoder": model_format_1.upgrade_encoder(run["encoder"]),
        "training_keys": run["trained_on"],
        "tag_name": tag_name,
        "class_names": class_names,
        "options": run["recipe"],
        "report": run["report"],
        "request_count": run["requests"],
        "run_count": run["runs"],
    }


def _upgrade_status(status: Record) -> Record:
    """Split a flat status into sections, and omit the incomplete ones."""
    sections = {
        name: {key: status[key] for key in keys}
        for name, keys in STATUS_SECTION_KEYS.items()
        if status.keys() >= set(keys)
    }
    if "connection" in sections:
        sections["connection"] |= {key: status[key] for key in OPTIONAL_CONNECTION_KEYS if key in status}
    return {"error": status.get("error"), **sections}


def _assign_task_keys(connection: sql.Connection, project_id: int, fields: list[InputField], cache_path: Path) -> None:
    project = {"project_id": project_id}
    stored_keys = legacy_keys.read_cached_keys(cache_path)
    stored_keys.update(
        connection.scalars(sql.text("select key from holdout_samples where project_id = :project_id"), project)
    )
    key_pairs = {}
    for row in connection.execute(
        sql.text("select id, data from tasks where project_id = :project_id order by id"), project
    ):
        if pair := legacy_keys.compute_legacy_keys(Task(id=row.id, data=_load_object(row.data)), fields, stored_keys):
            key_pairs[row.id] = pair
    if key_pairs:
        connection.execute(
            sql.text("update tasks set key = :key where project_id = :project_id and id = :id"),
            [{**project, "id": task_id, "key": content_key} for task_id, (content_key, _) in key_pairs.items()],
        )
    legacy_keys.upgrade_embedding_cache(cache_path, key_pairs.values())


def _upgrade_config_hashes(connection: sql.Connection, project_id: int, project_directory: Path) -> None:
    """Give the versions that have the latest version's label config its new hash, so that they stay comparable."""
    project = {"project_id": project_id}
    latest = connection.execute(
        sql.text("select number, record from model_versions where project_id = :project_id order by number desc"),
        project,
    ).first()
    if not latest:
        return
    path = project_directory / "versions" / f"{latest.number}.safetensors"
    with contextlib.suppress(OSError, SafetensorError, *MALFORMED_VALUE_ERRORS), safe_open(path, "numpy") as file:
        form = json.loads(file.metadata()[model_format_1.HEADER_KEY])["fields"]["form"]["fields"]
        new_hash = hash_tag_classes({q["fields"]["from_name"]: q["fields"]["names"] for q in form["questions"]})
        connection.execute(
            sql.text(
                "update model_versions set record = json_set(record, '$.form', :new_hash) "
                "where project_id = :project_id and json_extract(record, '$.form') = :old_hash"
            ),
            {**project, "new_hash": new_hash, "old_hash": json.loads(latest.record)["form"]},
        )
