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
