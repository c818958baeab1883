"""Format 3: tombstones, the sources of cases and of lists, and the cases to check for breaches.

A base that has followed several sources goes on sharing their ids.
"""

import json

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa
from alembic import op

revision = "3"
down_revision = "2"

_POSITION = "monitor:follow:"


def upgrade() -> None:
    _create_tables()
    _record_sources(op.get_bind())
    # These fits lack fields that are now required. New ones are learned on first use.
    op.execute("DELETE FROM settings WHERE key LIKE 'fit:%'")
    # The stored events do not say whether their times had an offset.
    op.execute("INSERT INTO settings VALUES ('unmarked_zones', '[]')")


def _create_tables() -> None:
    op.create_table(
        "tombstones",
        sa.Column("hash", sa.LargeBinary, primary_key=True),
        sa.Column("erasure", sa.Integer, nullable=False),
        sa.Column("erased_us", sa.Integer, nullable=False),
        sa.Column("future_us", sa.Text),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "case_sources",
        sa.Column("case_id", sa.Text, primary_key=True),
        sa.Column("source", sa.Text, primary_key=True),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "listed",
        sa.Column("case_id", sa.Text, primary_key=True),
        sa.Column("source", sa.Integer, nullable=False),
        sa.Column("missing", sa.Boolean, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "unchecked", sa.Column("case_id", sa.Text, primary_key=True), sqlite_with_rowid=False
    )


def _record_sources(connection: sa.Connection) -> None:
    """Fill `case_sources` from the attribute `branch`, which followed events were given."""
    keys = connection.exec_driver_sql("SELECT key FROM settings").scalars()
    followed = {key.removeprefix(_POSITION) for key in keys if key.startswith(_POSITION)}
    if not followed:
        return
    if len(followed) > 1:
        op.execute("""INSERT INTO settings VALUES ('branch_ids', '"shared"')""")
    in_inbox = "SELECT case_id, json_extract(attributes, '$.branch') FROM inbox"
    pairs = {(case, branch) for case, branch in connection.exec_driver_sql(in_inbox)}
    for names, data in connection.exec_driver_sql("SELECT names, data FROM segments"):
        if "branch" in json.loads(names)["attributes"]:
            pairs.update(_branches_in(data))
    if rows := [(case, branch) for case, branch in pairs if branch in followed]:
        connection.exec_driver_sql("INSERT INTO case_sources VALUES (?, ?)", rows)


def _branches_in(segment: bytes) -> set[tuple[str, str]]:
    """Return the pairs of case and branch. A damaged segment is left for `cbr check` to report."""
    try:
        batch = pa.ipc.open_stream(segment).read_next_batch()
        batch.validate(full=True)
        cases = batch["case"].take(pc.list_parent_indices(batch["events"]))
        branches = pc.list_flatten(batch["events"]).field("branch").cast(pa.string())
    except (pa.ArrowException, OSError, KeyError):
        return set()
    return set(zip(cases.to_pylist(), branches.to_pylist(), strict=True))
