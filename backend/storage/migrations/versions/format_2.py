"""Format 2: requested holdout samples are counted separately."""

from alembic import op

revision = "2"
down_revision = "1"


def upgrade() -> None:
    drawn_count = "min(check_requests, (select count(*) from checks where project = projects.id))"
    op.execute(f"update projects set learned = json_set(learned, '$.checks_on_request', {drawn_count})")
