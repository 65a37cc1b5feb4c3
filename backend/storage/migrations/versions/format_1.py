"""Format 1: projects with their tasks, suggestions, checks and versions."""

from alembic import op
from sqlalchemy import JSON, Boolean, Column, Float, ForeignKey, Integer, String

revision = "1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "projects",
        Column("id", Integer, primary_key=True, autoincrement=False),
        Column("state", String, nullable=False),
        Column("reason", String),
        Column("created", Integer),
        Column("original", JSON),
        Column("claimed", Integer),
        Column("overrides", JSON),
        Column("synced_at", Float),
        Column("train_requests", Integer, nullable=False),
        Column("check_requests", Integer, nullable=False),
        Column("pinned", Integer),
        Column("looks", JSON, nullable=False),
        Column("learned", JSON, nullable=False),
        Column("status", JSON, nullable=False),
    )
    op.create_table(
        "tasks",
        Column("project", Integer, ForeignKey("projects.id"), primary_key=True),
        Column("id", Integer, primary_key=True, autoincrement=False),
        Column("data", JSON, nullable=False),
        Column("annotations", JSON, nullable=False),
        Column("finished", Boolean, nullable=False),
        Column("predictions", JSON, nullable=False),
    )
    op.create_table(
        "suggestions",
        Column("project", Integer, ForeignKey("projects.id"), primary_key=True),
        Column("task", Integer, primary_key=True, autoincrement=False),
        Column("model", String, nullable=False),
        Column("hidden", JSON, nullable=False),
    )
    op.create_table(
        "checks",
        Column("project", Integer, ForeignKey("projects.id"), primary_key=True),
        Column("key", Integer, primary_key=True, autoincrement=False),
        Column("use", String, nullable=False),
    )
    op.create_table(
        "versions",
        Column("project", Integer, ForeignKey("projects.id"), primary_key=True),
        Column("number", Integer, primary_key=True, autoincrement=False),
        Column("facts", JSON, nullable=False),
    )
