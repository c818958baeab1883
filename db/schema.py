"""The tables of a case base. Times are UTC microseconds."""

from sqlalchemy import (
    DDL,
    Boolean,
    Column,
    Float,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    column,
    event,
    table,
)

APPLICATION_ID = 0x43425231  # "CBR1", in the file's header
FORMAT = 3  # `PRAGMA user_version`; the Alembic revision of the same number leads to it

metadata = MetaData()

settings = Table(
    "settings",
    metadata,
    Column("key", Text, primary_key=True),
    Column("value", Text, nullable=False),  # JSON
)

segments = Table(
    "segments",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("stamp", Integer, nullable=False),  # random, and new whenever the content changes
    Column("finished", Boolean, nullable=False),
    Column("cases", Integer, nullable=False),
    Column("events", Integer, nullable=False),
    Column("last_us", Integer, nullable=False),
    Column("names", Text, nullable=False),  # JSON: the activities and attributes inside
    Column("checksum", Integer, nullable=False),
    Column("data", LargeBinary, nullable=False),
)
# Segments are listed from this index alone, without reading the pages that hold their data.
Index("segments_listed", *(x for x in segments.c if x.name not in ("checksum", "data")))

# The cases of each segment, which the view `cases` shows. See `segments.py`.
case_rows = Table(
    "case_rows",
    metadata,
    Column("segment", Integer, primary_key=True),
    Column("first_start_us", Integer, nullable=False),
    Column("last_start_us", Integer, nullable=False),
    Column("members", Text, nullable=False),  # JSON
)

# The segment of each case, by the hash of its id. See `id_index.py`.
id_index = Table(
    "id_index",
    metadata,
    Column("block", Integer, primary_key=True),
    Column("entries", LargeBinary, nullable=False),
)

revisions = Table(
    "revisions",
    metadata,
    Column("case_id", Text, primary_key=True),
    Column("corrected", Text),  # under the default SLA
    Column("note", Text),
    Column("barred", Boolean),
    Column("noted_by", Text),
    Column("bar_reason", Text),  # if `cbr maintain` set the bar
    sqlite_with_rowid=False,
)

# The classes that people have corrected under named SLAs.
corrections = Table(
    "corrections",
    metadata,
    Column("case_id", Text, primary_key=True),
    Column("sla", Text, primary_key=True),
    Column("cycle_us", Integer, primary_key=True),  # when the clock started, if its SLA repeats
    Column("corrected", Text, nullable=False),
    sqlite_with_rowid=False,
)

CASES_VIEW = """CREATE VIEW cases AS SELECT
    CAST(member.key AS TEXT) AS id,
    CAST(json_extract(member.value, '$[0]') AS INTEGER) AS start_us,
    CAST(json_extract(member.value, '$[0]') + json_extract(member.value, '$[1]') AS INTEGER)
        AS end_us,
    CASE WHEN json_extract(member.value, '$[1]') IS NULL THEN 'open' ELSE 'finished' END AS status,
    json_extract(member.value, '$[2]') AS label,
    segment, corrected, note, barred
FROM case_rows JOIN json_each(members) AS member LEFT JOIN revisions ON case_id = member.key"""
event.listen(metadata, "after_create", DDL(CASES_VIEW))
cases = table("cases", column("id"), column("segment"))

inbox = Table(
    "inbox",
    metadata,
    Column("id", Integer, primary_key=True),
    # Identical events are duplicates only if they come from different sources.
    Column("source", Integer, nullable=False),
    Column("case_id", Text, nullable=False),
    Column("activity", Text, nullable=False),
    Column("time_us", Integer, nullable=False),
    Column("resource", Text),
    Column("lifecycle", Text),
    Column("attributes", Text),  # JSON
    sqlite_autoincrement=True,
)

# What `forget` leaves of a case. See `case_records.py`.
tombstones = Table(
    "tombstones",
    metadata,
    Column("hash", LargeBinary, primary_key=True),
    Column("alias_of", LargeBinary),  # for another name of a case, the hash of its id
    Column("erasure", Integer, nullable=False),
    Column("erased_us", Integer, nullable=False),
    Column("future_us", Text),  # JSON
    sqlite_with_rowid=False,
)

# The followed sources that have delivered each case, by their branch names.
case_sources = Table(
    "case_sources",
    metadata,
    Column("case_id", Text, primary_key=True),
    Column("source", Text, primary_key=True),
    sqlite_with_rowid=False,
)

# The tickets that ticket lists have shown as open, and whether they have since gone missing.
listed = Table(
    "listed",
    metadata,
    Column("case_id", Text, primary_key=True),
    Column("source", Integer, nullable=False),  # an index into the setting `list_sources`
    Column("missing", Boolean, nullable=False),
    sqlite_with_rowid=False,
)

# The tickets that connectors have read. See `incoming/fetched.py`.
fetched = Table(
    "fetched",
    metadata,
    Column("server", Integer, primary_key=True),
    Column("ticket_id", Text, primary_key=True),
    Column("case_id", Text, nullable=False),
    Column("query", Integer, nullable=False),
    Column("version_us", Integer),
    Column("last_us", Integer, nullable=False),
    Column("is_open", Boolean, nullable=False),
    Column("digest", Integer, nullable=False),
    Column("staged", LargeBinary),
)
Index("fetched_case", fetched.c.case_id)
Index("fetched_staged", fetched.c.server, sqlite_where=fetched.c.staged.is_not(None))

# Cases whose new events reached the segments before a monitor had checked them for breaches.
unchecked = Table(
    "unchecked", metadata, Column("case_id", Text, primary_key=True), sqlite_with_rowid=False
)

# The people who are signed in to the dashboard. No backup has them. See `sessions.py`.
sessions = Table(
    "sessions",
    metadata,
    Column("hash", LargeBinary, primary_key=True),
    Column("token_hash", LargeBinary, nullable=False),
    Column("name", Text, nullable=False),
    Column("expires_us", Integer, nullable=False),
    sqlite_with_rowid=False,
)

# The rest is the monitor's ledger. `at_us` is on the monitor's clock; `raised_us` is real time.
# `rule_set`, `alert_at` and a forecast's `term_us` are unknown for entries from before format 3.

# The rules under which entries were made.
rule_sets = Table(
    "rule_sets",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("rules", Text, nullable=False),  # JSON
)

# The first forecast in each quarter of the time that a case was allowed.
verdicts = Table(
    "verdicts",
    metadata,
    Column("case_id", Text, primary_key=True),
    Column("sla", Text, primary_key=True),
    Column("quarter", Integer, primary_key=True),
    Column("cycle_us", Integer, primary_key=True),  # when the clock started, if its SLA repeats
    Column("at_us", Integer, nullable=False),
    Column("p_late", Float, nullable=False),
    Column("finish_us", Integer),
    Column("low_us", Integer),
    Column("high_us", Integer),
    Column("rule_set", Integer),
    Column("term_us", Integer),
    sqlite_with_rowid=False,
)

# The forecasts with which a case's chance first reached each level, such as 30% or 40%.
peaks = Table(
    "peaks",
    metadata,
    Column("case_id", Text, primary_key=True),
    Column("sla", Text, primary_key=True),
    Column("level", Integer, primary_key=True),
    Column("cycle_us", Integer, primary_key=True),
    Column("at_us", Integer, nullable=False),
    Column("p_late", Float, nullable=False),
    Column("rule_set", Integer),
    Column("term_us", Integer),
    sqlite_with_rowid=False,
)

outcomes = Table(
    "outcomes",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("case_id", Text, nullable=False),
    Column("end_us", Integer, nullable=False),
    Column("late", Boolean),
    Column("sla", Text, nullable=False, server_default="default"),
    Column("cycle_us", Integer, nullable=False, server_default="0"),
    Column("rule_set", Integer),
    Column("alert_at", Float),
)
Index("outcomes_case", outcomes.c.case_id, outcomes.c.sla, outcomes.c.cycle_us, unique=True)

alerts = Table(
    "alerts",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("kind", Text, nullable=False),  # at_risk, overdue, digest or bottleneck
    Column("case_id", Text),
    Column("digest", Integer),  # the id of the digest that replaces this alert
    Column("at_us", Integer, nullable=False),
    Column("due_us", Integer),
    Column("raised_us", Integer, nullable=False),
    Column("acknowledged_us", Integer),
    Column("message", Text, nullable=False),
    Column("detail", Text, nullable=False),  # JSON: the verdict, or a digest's counts
    Column("sla", Text, nullable=False, server_default="default"),
    Column("term_us", Integer),  # the time allowed, or the due date; unknown in format 1
    Column("acknowledged_by", Text),
    Column("cycle_us", Integer, nullable=False, server_default="0"),
    Column("rule_set", Integer),
    Column("alert_at", Float),
    sqlite_autoincrement=True,
)
Index("alerts_case", alerts.c.case_id, alerts.c.sla, alerts.c.kind, alerts.c.term_us, unique=True)
Index("alerts_listed", alerts.c.digest, alerts.c.id, alerts.c.acknowledged_us)

outbox = Table(
    "outbox",
    metadata,
    Column("channel", Text, primary_key=True),
    Column("alert", Integer, primary_key=True),
    Column("attempts", Integer, nullable=False),
    Column("refused", Boolean, nullable=False),
    sqlite_with_rowid=False,
)

# A random number from the last monitor, which no backup has. It shows if the file was replaced.
seal = Table("seal", metadata, Column("number", Integer, primary_key=True))
