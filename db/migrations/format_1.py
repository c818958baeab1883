"""Format 1, from an empty database."""

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "settings",
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("value", sa.Text, nullable=False),
    )
    op.create_table(
        "cases",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("start_us", sa.Integer, nullable=False),
        sa.Column("end_us", sa.Integer),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("label", sa.Text),
        sa.Column("segment", sa.Integer, nullable=False),
        sa.Column("corrected", sa.Text),
        sa.Column("note", sa.Text),
        sa.Column("barred", sa.Boolean),
        sqlite_with_rowid=False,
    )
    revised = sa.text("corrected IS NOT NULL OR note IS NOT NULL OR barred IS NOT NULL")
    op.create_index("cases_revised", "cases", ["id"], sqlite_where=revised)
    op.create_table(
        "segments",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("stamp", sa.Integer, nullable=False),
        sa.Column("finished", sa.Boolean, nullable=False),
        sa.Column("cases", sa.Integer, nullable=False),
        sa.Column("events", sa.Integer, nullable=False),
        sa.Column("last_us", sa.Integer, nullable=False),
        sa.Column("names", sa.Text, nullable=False),
        sa.Column("checksum", sa.Integer, nullable=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "inbox",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("source", sa.Integer, nullable=False),
        sa.Column("case_id", sa.Text, nullable=False),
        sa.Column("activity", sa.Text, nullable=False),
        sa.Column("time_us", sa.Integer, nullable=False),
        sa.Column("resource", sa.Text),
        sa.Column("lifecycle", sa.Text),
        sa.Column("attributes", sa.Text),
        sqlite_autoincrement=True,
    )
    _create_monitor_tables()


def _create_monitor_tables() -> None:
    op.create_table(
        "verdicts",
        sa.Column("case_id", sa.Text, primary_key=True),
        sa.Column("quarter", sa.Integer, primary_key=True),
        sa.Column("at_us", sa.Integer, nullable=False),
        sa.Column("p_late", sa.Float, nullable=False),
        sa.Column("finish_us", sa.Integer),
        sa.Column("low_us", sa.Integer),
        sa.Column("high_us", sa.Integer),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "outcomes",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("case_id", sa.Text, nullable=False),
        sa.Column("end_us", sa.Integer, nullable=False),
        sa.Column("late", sa.Boolean),
    )
    op.create_index("outcomes_case", "outcomes", ["case_id"], unique=True)
    op.create_table(
        "alerts",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("case_id", sa.Text),
        sa.Column("digest", sa.Integer),
        sa.Column("at_us", sa.Integer, nullable=False),
        sa.Column("due_us", sa.Integer),
        sa.Column("raised_us", sa.Integer, nullable=False),
        sa.Column("acknowledged_us", sa.Integer),
        sa.Column("message", sa.Text, nullable=False),
        sa.Column("detail", sa.Text, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_index("alerts_case", "alerts", ["case_id", "kind"], unique=True)
    op.create_index("alerts_listed", "alerts", ["digest", "id", "acknowledged_us"])
    op.create_table(
        "outbox",
        sa.Column("alert", sa.Integer, primary_key=True),
        sa.Column("attempts", sa.Integer, nullable=False),
    )
