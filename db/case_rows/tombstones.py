"""Tombstones of forgotten cases. An id is stored only as a hash with the base's own key."""

from __future__ import annotations

import json
import secrets
from collections.abc import Mapping, Sequence
from hashlib import blake2b
from typing import Any, NamedTuple

from cbr.db import file
from cbr.db.snapshot import Snapshot
from cbr.db.writer import Writer

_KEY = "tombstone_key"


class Tombstone(NamedTuple):
    """What remains of a forgotten case, so that its old events are not loaded again."""

    erasure: int  # the number of the erasure that left it, counted from 1
    erased_us: int
    future_us: list[int]  # the times of erased events that were dated after the erasure


class TombstoneTable(NamedTuple):
    """All tombstones of a base, with the key of their hashes."""

    key: str | None
    rows: list[Any]


def exist(snapshot: Snapshot) -> bool:
    """Return whether the base has ever had a tombstone."""
    return snapshot.setting_text(_KEY) is not None


def add(writer: Writer, tombstones: Mapping[str, Tombstone], aliases: Mapping[str, str]) -> None:
    """Store a tombstone for each id, and a copy for each other name that an id's case may have."""
    if not exist(writer):
        writer.remember(_KEY, secrets.token_hex(32))
    names = [*tombstones, *aliases]
    digests, rows = dict(zip(names, _hashes(writer, names), strict=True)), []
    for name in names:
        erasure, erased_us, future_us = tombstones[case := aliases.get(name, name)]
        future = json.dumps(future_us) if future_us else None
        original = digests[case] if case != name else None
        rows.append((digests[name], original, erasure, erased_us, future))
    writer.connection.exec_driver_sql("REPLACE INTO tombstones VALUES (?, ?, ?, ?, ?)", rows)


def find(snapshot: Snapshot, ids: Sequence[str]) -> dict[str, Tombstone]:
    """Return the tombstones of those of these ids that have one."""
    if not exist(snapshot):
        return {}
    tombstones, batch_size = {}, file.most_variables(snapshot.connection)
    for start in range(0, len(ids), batch_size):
        batch = ids[start : start + batch_size]
        cases = dict(zip(_hashes(snapshot, batch), batch, strict=True))
        query = f"SELECT * FROM tombstones WHERE hash IN ({','.join('?' * len(cases))})"
        for digest, _, erasure, erased_us, future in file.rows(snapshot.connection, query, *cases):
            tombstones[cases[digest]] = Tombstone(erasure, erased_us, json.loads(future or "[]"))
    return tombstones


def remove(writer: Writer, names: Sequence[str]) -> None:
    """Remove the tombstones of the cases that have these names, under all their names."""
    if digests := set(_hashes(writer, list(find(writer, names))) if exist(writer) else ()):
        rows = file.rows(writer.connection, "SELECT hash, coalesce(alias_of, hash) FROM tombstones")
        cases = {case for digest, case in rows if digest in digests}
        gone = [(digest,) for digest, case in rows if case in cases]
        writer.connection.exec_driver_sql("DELETE FROM tombstones WHERE hash = ?", gone)


def read_all(snapshot: Snapshot) -> TombstoneTable:
    """Return all tombstones, with the key of their hashes."""
    key = snapshot.setting(_KEY)
    return TombstoneTable(
        key, file.rows(snapshot.connection, "SELECT * FROM tombstones") if key else []
    )


def replace_all(writer: Writer, table: TombstoneTable) -> bool:
    """Replace all tombstones by these. Return False instead if they belong to another base."""
    if not table.key or writer.setting(_KEY) not in (None, table.key):
        return False
    writer.remember(_KEY, table.key)
    writer.connection.exec_driver_sql("DELETE FROM tombstones")
    if table.rows:
        statement = "INSERT INTO tombstones VALUES (?, ?, ?, ?, ?)"
        writer.connection.exec_driver_sql(statement, table.rows)
    return True


def _hashes(snapshot: Snapshot, ids: Sequence[str]) -> list[bytes]:
    key = bytes.fromhex(snapshot.setting(_KEY))
    return [blake2b(case.encode(), digest_size=16, key=key).digest() for case in ids]
