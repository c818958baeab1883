"""Format 2: the monitor's ledger has rows for each SLA. Those of format 1 are the default's."""

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.rename_table("verdicts", "verdicts_1")
    op.create_table(
        "verdicts",
        sa.Column("case_id", sa.Text, primary_key=True),
        sa.Column("sla", sa.Text, primary_key=True),
        sa.Column("quarter", sa.Integer, primary_key=True),
        sa.Column("at_us", sa.Integer, nullable=False),
        sa.Column("p_late", sa.Float, nullable=False),
        sa.Column("finish_us", sa.Integer),
        sa.Column("low_us", sa.Integer),
        sa.Column("high_us", sa.Integer),
        sqlite_with_rowid=False,
    )
    op.execute(
        "INSERT INTO verdicts SELECT case_id, 'default', quarter, at_us, p_late, finish_us, low_us,"
        " high_us FROM verdicts_1"
    )
    op.drop_table("verdicts_1")
    for table, key in (("outcomes", []), ("alerts", ["kind"])):
        op.add_column(table, sa.Column("sla", sa.Text, nullable=False, server_default="default"))
        op.drop_index(f"{table}_case")
        op.create_index(f"{table}_case", table, ["case_id", "sla", *key], unique=True)
