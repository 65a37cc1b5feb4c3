"""The tables of the state database. Any change needs a migration."""

from sqlalchemy import JSON, Boolean, Column, Float, ForeignKey, Integer, MetaData, String, Table

metadata = MetaData()

# The columns are the fields of `backend.domain.project.Project`.
projects = Table(
    "projects",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("state", String, nullable=False),
    Column("reason", String),
    Column("created_at", Integer),
    Column("original_settings", JSON(none_as_null=True)),
    Column("claim_prediction_id", Integer),
    Column("extra_params", JSON(none_as_null=True)),
    Column("value_mappings", JSON, nullable=False),
    Column("synced_at", Float),
    Column("missing_since", Float),
    Column("fine_tuning_request_count", Integer, nullable=False),
    Column("holdout_request_count", Integer, nullable=False),
    Column("fulfilled_holdout_request_count", Integer, nullable=False),
    Column("pinned_version", Integer),
    Column("evaluation_hashes", JSON, nullable=False),
    Column("encoder_selection", JSON(none_as_null=True)),
    Column("fine_tuning_run", JSON(none_as_null=True)),
    Column("status", JSON, nullable=False),
    Column("thread_error", String),
    Column("tag_first_seen_times", JSON, nullable=False),
    Column("imported_version", String, nullable=False),
)

tasks = Table(
    "tasks",
    metadata,
    Column("project_id", ForeignKey("projects.id"), primary_key=True),
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("data", JSON, nullable=False),
    Column("annotations", JSON, nullable=False),
    Column("is_labeled", Boolean, nullable=False),
    Column("predictions", JSON, nullable=False),
    Column("key", Integer),
)

pre_annotations = Table(
    "pre_annotations",
    metadata,
    Column("project_id", ForeignKey("projects.id"), primary_key=True),
    Column("task_id", Integer, primary_key=True, autoincrement=False),
    Column("model_name", String, nullable=False),
    Column("hidden_result", JSON, nullable=False),
)

suggestion_logs = Table(
    "suggestion_logs",
    metadata,
    Column("project_id", ForeignKey("projects.id"), primary_key=True),
    Column("task_id", Integer, primary_key=True, autoincrement=False),
    Column("record", JSON, nullable=False),
)

# The columns are the fields of `backend.storage.database.StoredPrediction`.
served_predictions = Table(
    "served_predictions",
    metadata,
    Column("project_id", ForeignKey("projects.id"), primary_key=True),
    Column("key", Integer, primary_key=True, autoincrement=False),
    Column("tag_name", String, primary_key=True),
    Column("result", JSON, nullable=False),
    Column("confidence", Float, nullable=False),
    Column("is_queried", Boolean, nullable=False),
    Column("label_count", Integer, nullable=False),
)

holdout_samples = Table(
    "holdout_samples",
    metadata,
    Column("project_id", ForeignKey("projects.id"), primary_key=True),
    Column("key", Integer, primary_key=True, autoincrement=False),
    Column("status", String, nullable=False),
)

model_versions = Table(
    "model_versions",
    metadata,
    Column("project_id", ForeignKey("projects.id"), primary_key=True),
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("record", JSON, nullable=False),
)
