"""The small tables that record one fact about a case, apart from its events.

- `tombstones`: the forgotten cases. An id is stored only as a hash, with the base's own key.
- `case_sources`: the followed sources that have delivered each case.
- `listed`: the open and the missing tickets that ticket lists have shown, and their source.
- `unchecked`: the cases that changed outside the monitor, which it has yet to check for breaches.
"""

from __future__ import annotations

import json
import secrets
from collections import defaultdict
from collections.abc import Mapping, Sequence
from hashlib import blake2b
from typing import Any, NamedTuple

import pyarrow as pa
from sqlalchemy import Connection, select

from cbr.data.columns import to_strings

from . import file
from .schema import unchecked
from .snapshot import Snapshot
from .writer import Writer

_TOMBSTONE_KEY = "tombstone_key"
ListedRows = Mapping[str, tuple[int, bool]]  # by case: its source, and whether it is missing


class Tombstone(NamedTuple):
    """What remains of a forgotten case, so that its old events are not loaded again."""

    erasure: int  # the number of the erasure that left it, counted from 1
    erased_us: int
    future_us: list[int]  # the times of erased events that were dated after the erasure


class TombstoneTable(NamedTuple):
    """All tombstones of a base, with the key of their hashes."""

    key: str | None
    rows: list[Any]


def has_tombstones(snapshot: Snapshot) -> bool:
    """Return whether the base has ever had a tombstone."""
    return snapshot.get_setting_text(_TOMBSTONE_KEY) is not None


def add_tombstones(
    writer: Writer, tombstones: Mapping[str, Tombstone], aliases: Mapping[str, str]
) -> None:
    """Store a tombstone for each id, and a copy for each other name that an id's case may have."""
    if not has_tombstones(writer):
        writer.set_setting(_TOMBSTONE_KEY, secrets.token_hex(32))
    names = [*tombstones, *aliases]
    digests, rows = dict(zip(names, _hash_ids(writer, names), strict=True)), []
    for name in names:
        erasure, erased_us, future_us = tombstones[case := aliases.get(name, name)]
        future = json.dumps(future_us) if future_us else None
        original = digests[case] if case != name else None
        rows.append((digests[name], original, erasure, erased_us, future))
    writer.connection.exec_driver_sql("REPLACE INTO tombstones VALUES (?, ?, ?, ?, ?)", rows)


def find_tombstones(snapshot: Snapshot, ids: Sequence[str]) -> dict[str, Tombstone]:
    """Return the tombstones of those of these ids that have one."""
    if not has_tombstones(snapshot):
        return {}
    tombstones, batch_size = {}, file.get_max_variables(snapshot.connection)
    for start in range(0, len(ids), batch_size):
        batch = ids[start : start + batch_size]
        cases = dict(zip(_hash_ids(snapshot, batch), batch, strict=True))
        query = f"SELECT * FROM tombstones WHERE hash IN ({','.join('?' * len(cases))})"
        for digest, _, erasure, erased_us, future in file.fetch_rows(
            snapshot.connection, query, *cases
        ):
            tombstones[cases[digest]] = Tombstone(erasure, erased_us, json.loads(future or "[]"))
    return tombstones


def remove_tombstones(writer: Writer, names: Sequence[str]) -> None:
    """Remove the tombstones of the cases that have these names, under all their names."""
    if digests := set(
        _hash_ids(writer, list(find_tombstones(writer, names))) if has_tombstones(writer) else ()
    ):
        rows = file.fetch_rows(
            writer.connection, "SELECT hash, coalesce(alias_of, hash) FROM tombstones"
        )
        cases = {case for digest, case in rows if digest in digests}
        gone = [(digest,) for digest, case in rows if case in cases]
        writer.connection.exec_driver_sql("DELETE FROM tombstones WHERE hash = ?", gone)


def read_tombstones(snapshot: Snapshot) -> TombstoneTable:
    """Return all tombstones, with the key of their hashes."""
    key = snapshot.get_setting(_TOMBSTONE_KEY)
    return TombstoneTable(
        key, file.fetch_rows(snapshot.connection, "SELECT * FROM tombstones") if key else []
    )


def replace_tombstones(writer: Writer, table: TombstoneTable) -> bool:
    """Replace all tombstones by these. Return False instead if they belong to another base."""
    if not table.key or writer.get_setting(_TOMBSTONE_KEY) not in (None, table.key):
        return False
    writer.set_setting(_TOMBSTONE_KEY, table.key)
    writer.connection.exec_driver_sql("DELETE FROM tombstones")
    if table.rows:
        statement = "INSERT INTO tombstones VALUES (?, ?, ?, ?, ?)"
        writer.connection.exec_driver_sql(statement, table.rows)
    return True


def _hash_ids(snapshot: Snapshot, ids: Sequence[str]) -> list[bytes]:
    key = bytes.fromhex(snapshot.get_setting(_TOMBSTONE_KEY))
    return [blake2b(case.encode(), digest_size=16, key=key).digest() for case in ids]


def find_sources(connection: Connection, ids: Sequence[str]) -> dict[str, set[str]]:
    """Return the names of the sources for each of these cases that has any."""
    sources: dict[str, set[str]] = defaultdict(set)
    batch_size = file.get_max_variables(connection)
    for start in range(0, len(ids), batch_size):
        batch = ids[start : start + batch_size]
        marks = ",".join("?" * len(batch))
        query = f"SELECT case_id, source FROM case_sources WHERE case_id IN ({marks})"
        for case, source in file.fetch_rows(connection, query, *batch):
            sources[case].add(source)
    return dict(sources)


def add_source(connection: Connection, source: str, ids: Sequence[str]) -> None:
    """Record that a source has delivered these cases."""
    if ids:
        rows = [(case, source) for case in ids]
        connection.exec_driver_sql("INSERT OR IGNORE INTO case_sources VALUES (?, ?)", rows)


def read_listed(connection: Connection) -> ListedRows:
    """Return the source of each listed ticket, and whether the ticket is missing."""
    rows = file.fetch_rows(connection, "SELECT case_id, source, missing FROM listed")
    return {case: (source, bool(missing)) for case, source, missing in rows}


def update_listed(connection: Connection, old: ListedRows, new: ListedRows) -> None:
    """Change the listed tickets from `old` to `new`, writing only the rows that differ."""
    if gone := [(case,) for case in old if case not in new]:
        connection.exec_driver_sql("DELETE FROM listed WHERE case_id = ?", gone)
    if changed := [(case, *row) for case, row in new.items() if old.get(case) != row]:
        connection.exec_driver_sql("INSERT OR REPLACE INTO listed VALUES (?, ?, ?)", changed)


def add_unchecked(connection: Connection, ids: pa.StringArray) -> None:
    """Record that the monitor has yet to check these cases for breaches."""
    if len(ids):
        rows = [(case,) for case in ids.to_pylist()]
        connection.exec_driver_sql("INSERT OR IGNORE INTO unchecked VALUES (?)", rows)


def pop_unchecked(connection: Connection, limit: int) -> pa.StringArray:
    """Remove and return up to `limit` unchecked ids. Check them in the same transaction."""
    first = select(unchecked.c.case_id).order_by(unchecked.c.case_id).limit(limit)
    ids = connection.scalars(first).all()
    if ids:
        connection.execute(unchecked.delete().where(unchecked.c.case_id <= ids[-1]))
    return to_strings(ids)
