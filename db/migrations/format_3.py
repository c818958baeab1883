"""Format 3: tombstones, fetched tickets, the sources of cases and lists, and unchecked cases.

It also adds sessions, corrections under named SLAs, and the settings behind the ledger's entries.
A base that has followed several sources goes on sharing their ids.
"""

import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa
from alembic import op

from cbr.data.columns import stable_hash, to_strings

revision = "3"
down_revision = "2"

_POSITION = "monitor:follow:"
_CASE_TABLES = (
    "CREATE INDEX segments_listed ON segments (id, stamp, finished, cases, events, last_us, names)",
    "CREATE TABLE id_index (block INTEGER NOT NULL, entries BLOB NOT NULL, PRIMARY KEY (block))",
    """CREATE TABLE case_rows (segment INTEGER NOT NULL, first_start_us INTEGER NOT NULL,
    last_start_us INTEGER NOT NULL, members TEXT NOT NULL, PRIMARY KEY (segment))""",
    """INSERT INTO case_rows SELECT segment, min(start_us), max(start_us),
    json_group_object(id, json_array(start_us, end_us - start_us, label))
    FROM cases GROUP BY segment""",
    """CREATE TABLE revisions (case_id TEXT NOT NULL, corrected TEXT, note TEXT, barred BOOLEAN,
    noted_by TEXT, bar_reason TEXT, PRIMARY KEY (case_id)) WITHOUT ROWID""",
    """INSERT INTO revisions SELECT id, corrected, note, barred, NULL, NULL FROM cases
    WHERE coalesce(corrected, note, barred) IS NOT NULL""",
)
_CASES_VIEW = """CREATE VIEW cases AS SELECT
    CAST(member.key AS TEXT) AS id,
    CAST(json_extract(member.value, '$[0]') AS INTEGER) AS start_us,
    CAST(json_extract(member.value, '$[0]') + json_extract(member.value, '$[1]') AS INTEGER)
        AS end_us,
    CASE WHEN json_extract(member.value, '$[1]') IS NULL THEN 'open' ELSE 'finished' END AS status,
    json_extract(member.value, '$[2]') AS label,
    segment, corrected, note, barred
FROM case_rows JOIN json_each(members) AS member LEFT JOIN revisions ON case_id = member.key"""


def upgrade() -> None:
    _create_tables()
    _replace_table_of_cases(op.get_bind())
    _record_sources(op.get_bind())
    _extend_ledger()
    # These models lack fields that are now required. New ones are trained on first use.
    op.execute("DELETE FROM settings WHERE key LIKE 'fit:%'")
    # The stored events do not say whether their times had an offset.
    op.execute("INSERT INTO settings VALUES ('unmarked_zones', '[]')")


def _create_tables() -> None:
    op.create_table(
        "tombstones",
        sa.Column("hash", sa.LargeBinary, primary_key=True),
        sa.Column("alias_of", sa.LargeBinary),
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
    op.create_table(
        "fetched",
        sa.Column("server", sa.Integer, primary_key=True),
        sa.Column("ticket_id", sa.Text, primary_key=True),
        sa.Column("case_id", sa.Text, nullable=False),
        sa.Column("query", sa.Integer, nullable=False),
        sa.Column("version_us", sa.Integer),
        sa.Column("last_us", sa.Integer, nullable=False),
        sa.Column("is_open", sa.Boolean, nullable=False),
        sa.Column("digest", sa.Integer, nullable=False),
        sa.Column("staged", sa.LargeBinary),
    )
    op.create_index("fetched_case", "fetched", ["case_id"])
    op.execute("CREATE INDEX fetched_staged ON fetched (server) WHERE staged IS NOT NULL")
    op.execute("""CREATE TABLE corrections (case_id TEXT NOT NULL, sla TEXT NOT NULL,
    cycle_us INTEGER NOT NULL, corrected TEXT NOT NULL, PRIMARY KEY (case_id, sla, cycle_us))
    WITHOUT ROWID""")
    op.execute("""CREATE TABLE sessions (hash BLOB NOT NULL, token_hash BLOB NOT NULL,
    name TEXT NOT NULL, expires_us INTEGER NOT NULL, PRIMARY KEY (hash)) WITHOUT ROWID""")


def _extend_ledger() -> None:
    """Let the ledger tell the cycles of a repeating SLA apart, and record its settings."""
    op.execute(
        "CREATE TABLE rule_sets (id INTEGER NOT NULL, rules TEXT NOT NULL, PRIMARY KEY (id))"
    )
    op.execute("""CREATE TABLE peaks (case_id TEXT NOT NULL, sla TEXT NOT NULL,
    level INTEGER NOT NULL, cycle_us INTEGER NOT NULL, at_us INTEGER NOT NULL,
    p_late FLOAT NOT NULL, rule_set INTEGER, term_us INTEGER,
    PRIMARY KEY (case_id, sla, level, cycle_us)) WITHOUT ROWID""")
    op.rename_table("verdicts", "verdicts_2")
    op.execute("""CREATE TABLE verdicts (case_id TEXT NOT NULL, sla TEXT NOT NULL,
    quarter INTEGER NOT NULL, cycle_us INTEGER NOT NULL, at_us INTEGER NOT NULL,
    p_late FLOAT NOT NULL, finish_us INTEGER, low_us INTEGER, high_us INTEGER, rule_set INTEGER,
    term_us INTEGER, PRIMARY KEY (case_id, sla, quarter, cycle_us)) WITHOUT ROWID""")
    op.execute("""INSERT INTO verdicts SELECT case_id, sla, quarter, 0, at_us, p_late, finish_us,
    low_us, high_us, NULL, NULL FROM verdicts_2""")
    op.drop_table("verdicts_2")
    for table in ("outcomes", "alerts"):
        op.add_column(table, sa.Column("cycle_us", sa.Integer, nullable=False, server_default="0"))
        op.add_column(table, sa.Column("rule_set", sa.Integer))
        op.add_column(table, sa.Column("alert_at", sa.Float))
    op.drop_index("outcomes_case")
    op.create_index("outcomes_case", "outcomes", ["case_id", "sla", "cycle_us"], unique=True)


def _replace_table_of_cases(connection: sa.Connection) -> None:
    """Turn `cases` into a view over JSON, with an index of ids and a table of revisions."""
    for statement in _CASE_TABLES:
        connection.exec_driver_sql(statement)
    cursor, parts = connection.exec_driver_sql("SELECT id, segment FROM cases"), []
    for rows in cursor.partitions(100_000):
        ids, segments = zip(*rows, strict=True)
        parts.append(np.rec.fromarrays([stable_hash(to_strings(ids)), segments], "<u8,<u4"))
    if parts:
        entries = np.concatenate(parts)
        level = next((n for n in range(6) if len(entries) <= 1024 * 8**n), 6)
        entries = entries[np.argsort(entries["f0"])]
        numbers = entries["f0"] >> np.uint64(32) >> np.uint64(32 - 3 * level)
        numbers, starts = np.unique(numbers, return_index=True)
        blocks = (block.tobytes() for block in np.split(entries, starts[1:]))
        values = list(zip((numbers + 8**level).tolist(), blocks, strict=True))
        connection.exec_driver_sql("INSERT INTO id_index VALUES (?, ?)", values)
    op.drop_table("cases")
    connection.exec_driver_sql(_CASES_VIEW)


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
            pairs.update(_read_branches(data))
    if rows := [(case, branch) for case, branch in pairs if branch in followed]:
        connection.exec_driver_sql("INSERT INTO case_sources VALUES (?, ?)", rows)


def _read_branches(segment: bytes) -> set[tuple[str, str]]:
    """Return the pairs of case and branch. A damaged segment is left for `cbr check` to report."""
    try:
        batch = pa.ipc.open_stream(segment).read_next_batch()
        batch.validate(full=True)
        cases = batch["case"].take(pc.list_parent_indices(batch["events"]))
        branches = pc.list_flatten(batch["events"]).field("branch").cast(pa.string())
    except (pa.ArrowException, OSError, KeyError):
        return set()
    return set(zip(cases.to_pylist(), branches.to_pylist(), strict=True))
