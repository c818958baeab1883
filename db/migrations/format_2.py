"""Format 2: the monitor's ledger has rows for each SLA, deadline and channel.

The rows of format 1 are assigned to the default SLA and to the webhook.
"""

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
    for table in ("outcomes", "alerts"):
        op.add_column(table, sa.Column("sla", sa.Text, nullable=False, server_default="default"))
        op.drop_index(f"{table}_case")
    op.add_column("alerts", sa.Column("term_us", sa.Integer))
    op.add_column("alerts", sa.Column("acknowledged_by", sa.Text))
    op.create_index("outcomes_case", "outcomes", ["case_id", "sla"], unique=True)
    op.create_index("alerts_case", "alerts", ["case_id", "sla", "kind", "term_us"], unique=True)
    op.rename_table("outbox", "outbox_1")
    op.create_table(
        "outbox",
        sa.Column("channel", sa.Text, primary_key=True),
        sa.Column("alert", sa.Integer, primary_key=True),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("refused", sa.Boolean, nullable=False),
        sqlite_with_rowid=False,
    )
    op.execute("INSERT INTO outbox SELECT 'webhook', alert, attempts, 0 FROM outbox_1")
    op.drop_table("outbox_1")
    op.create_table("seal", sa.Column("number", sa.Integer, primary_key=True))
