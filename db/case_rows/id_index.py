"""Find the segments that hold given cases, by the hashes of their ids.

SQLite inserts about a million rows a second, so the index stores its entries in blocks. It has
levels: level `n` spreads its entries over `8 ** n` blocks, by the first bits of their hashes. New
entries go to the lowest level that has room for them and for all that lie below it. So a small load
writes little, and a look-up reads one block of each level.
"""

from __future__ import annotations

import json
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection

from cbr.data.columns import Hashes, Ints, are_among
from cbr.db import file

ENTRY = np.dtype([("hash", "<u8"), ("segment", "<u4")])
Entries = NDArray[np.void]

BLOCK_ENTRIES = 1024  # on average, in a full level
_LEVELS = 7
_MOST_SINGLE_BLOCKS = 10_000  # for more hashes than this, it is quicker to read all blocks


def entries_of(hashes: Hashes, segment: int) -> Entries:
    entries = np.empty(len(hashes), ENTRY)
    entries["hash"], entries["segment"] = hashes, segment
    return entries


def find(connection: Connection, hashes: Hashes) -> Entries:
    """Return the entries with these hashes. Different ids may have the same hash."""
    entries = _joined(_blocks(connection, hashes))
    return entries[are_among(entries["hash"], hashes)]


def holds_exactly(connection: Connection, entries: Entries) -> bool:
    stored = _joined(file.rows(connection, "SELECT block, entries FROM id_index"))
    return np.array_equal(np.unique(_keys(stored)), np.unique(_keys(entries)))


def add(connection: Connection, entries: Entries) -> None:
    if not len(entries):
        return
    for level in range(_LEVELS):
        query = "FROM id_index WHERE block >= ? AND block < ?"
        span = 8**level, 2 * 8**level
        blocks = file.rows(connection, f"SELECT block, entries {query}", *span)
        if blocks:
            connection.exec_driver_sql(f"DELETE {query}", span)
            entries = np.concatenate([entries, _joined(blocks)])
        if len(entries) <= BLOCK_ENTRIES * 8**level:
            break
    numbers = _block_numbers(entries["hash"], level) - 8**level
    # NumPy sorts numbers of up to 16 bits by radix.
    order = np.argsort(numbers.astype(np.min_scalar_type(8**level - 1)), kind="stable")
    _write(connection, entries.take(order), numbers[order] + 8**level)


def remove(connection: Connection, entries: Entries) -> None:
    if not len(entries):
        return
    blocks = _blocks(connection, entries["hash"])
    stored = _joined(blocks)
    numbers = np.repeat(
        [number for number, _ in blocks], [len(data) // ENTRY.itemsize for _, data in blocks]
    )
    is_gone = are_among(_keys(stored), _keys(entries))
    changed = np.unique(numbers[is_gone])
    connection.exec_driver_sql(
        "DELETE FROM id_index WHERE block IN (SELECT value FROM json_each(?))",
        (json.dumps(changed.tolist()),),
    )
    stays = ~is_gone & np.isin(numbers, changed)
    _write(connection, stored[stays], numbers[stays])


def _keys(entries: Entries) -> Hashes:
    """Combine hash and segment in a number, which sorts much faster than the pair."""
    return entries["hash"] + entries["segment"] * np.uint64(0x9E3779B97F4A7C15)


def _block_numbers(hashes: Hashes, level: int) -> Ints:
    """Return the blocks of these hashes. Those of level `n` are numbered from `8 ** n`."""
    return (hashes >> np.uint64(32) >> np.uint64(32 - 3 * level)).astype(np.int64) + 8**level


def _blocks(connection: Connection, hashes: Hashes) -> list[Any]:
    """Return the blocks in which these hashes would lie, each with its number, in order."""
    query = "SELECT block, entries FROM id_index {} ORDER BY block"
    if len(hashes) > _MOST_SINGLE_BLOCKS:
        return file.rows(connection, query.format(""))
    numbers = np.unique([_block_numbers(hashes, level) for level in range(_LEVELS)])
    wanted = "WHERE block IN (SELECT value FROM json_each(?))"
    return file.rows(connection, query.format(wanted), json.dumps(numbers.tolist()))


def _joined(blocks: list[Any]) -> Entries:
    data = b"".join(data for _, data in blocks)
    if len(data) % ENTRY.itemsize:
        raise file.DamagedError("the index of case ids is damaged: restore a backup")
    return np.frombuffer(data, ENTRY)


def _write(connection: Connection, entries: Entries, numbers: Ints) -> None:
    """Insert blocks, given entries in the order of their block numbers."""
    if len(entries):
        starts = np.flatnonzero(np.diff(numbers, prepend=0))
        edges = (np.append(starts, len(entries)) * ENTRY.itemsize).tolist()
        data = entries.view(np.uint8).data
        blocks = [data[start:stop] for start, stop in pairwise(edges)]
        rows = list(zip(numbers[starts].tolist(), blocks, strict=True))
        connection.exec_driver_sql("INSERT INTO id_index VALUES (?, ?)", rows)
