"""Find the segments that hold given cases, by the hashes of their ids.

SQLite inserts about a million rows a second, so the index stores its entries in blocks. It has
levels: level `n` spreads its entries over `8 ** n` blocks, by the first bits of their hashes. New
entries go to the lowest level that has room for them, and take the full levels below it along. So
a small load writes little, and a look-up reads one block of each level.
"""

from __future__ import annotations

import json
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection

from cbr.data.columns import Hashes, Ints, is_in_hashes
from cbr.data.log import to_offsets

from . import file

ENTRY = np.dtype([("hash", "<u8"), ("segment", "<u4")])
Entries = NDArray[np.void]

BLOCK_ENTRIES = 1024  # on average, in a full level
_LEVELS = 7
_MAX_SINGLE_BLOCKS = 10_000  # for more hashes than this, it is quicker to read all blocks


def make_entries(hashes: Hashes, segment: int) -> Entries:
    """Return the entries that point from these hashes to a segment."""
    entries = np.empty(len(hashes), ENTRY)
    entries["hash"], entries["segment"] = hashes, segment
    return entries


def find(connection: Connection, hashes: Hashes) -> Entries:
    """Return the entries with these hashes. Different ids may have the same hash."""
    entries = _join_blocks(_read_blocks(connection, hashes))
    return entries[is_in_hashes(entries["hash"], hashes)]


def find_segments_up_to(connection: Connection, limit: int) -> set[int]:
    """Return the segments that hold a case whose hash is at most `limit`."""
    query = "SELECT block, entries FROM id_index WHERE block BETWEEN ? AND ?"
    spans = ((8**level, 8**level + (limit >> 64 - 3 * level)) for level in range(_LEVELS))
    entries = _join_blocks(
        [block for span in spans for block in file.fetch_rows(connection, query, *span)]
    )
    return set(np.unique(entries["segment"][entries["hash"] <= limit]).tolist())


def has_exactly(connection: Connection, entries: Entries) -> bool:
    """Return whether the index holds these entries and no others."""
    stored = _join_blocks(file.fetch_rows(connection, "SELECT block, entries FROM id_index"))
    return np.array_equal(np.unique(_make_keys(stored)), np.unique(_make_keys(entries)))


def add(connection: Connection, entries: Entries) -> None:
    """Store entries in the lowest level that has room for them."""
    if not len(entries):
        return
    for level in range(_LEVELS):
        query, span = "FROM id_index WHERE block >= ? AND block < ?", (8**level, 2 * 8**level)
        size = file.fetch_rows(connection, f"SELECT total(length(entries)) {query}", *span)[0][0]
        count = size // ENTRY.itemsize
        has_room = count + len(entries) <= BLOCK_ENTRIES * 8**level or level == _LEVELS - 1
        if count and (has_room or count > 2 * len(entries)):
            blocks = file.fetch_rows(connection, f"SELECT block, entries {query}", *span)
            connection.exec_driver_sql(f"DELETE {query}", span)
            entries = np.concatenate([entries, _join_blocks(blocks)])
        if has_room:
            break
    # NumPy sorts numbers of up to 16 bits by radix.
    numbers = _compute_prefixes(entries["hash"], level).astype(np.min_scalar_type(8**level - 1))
    rows = entries.view(np.uint32).reshape(-1, 3).take(np.argsort(numbers, kind="stable"), axis=0)
    counts = np.bincount(numbers)
    _write(connection, rows, np.flatnonzero(counts) + 8**level, counts[counts > 0])


def remove(connection: Connection, entries: Entries) -> None:
    """Delete these entries, rewriting only the blocks that held them."""
    if not len(entries):
        return
    blocks = _read_blocks(connection, entries["hash"])
    stored = _join_blocks(blocks)
    numbers = np.repeat(
        [number for number, _ in blocks], [len(data) // ENTRY.itemsize for _, data in blocks]
    )
    is_gone = np.isin(stored["segment"], np.unique(entries["segment"]))
    is_gone[is_gone] = is_in_hashes(_make_keys(stored[is_gone]), _make_keys(entries))
    changed = np.unique(numbers[is_gone])
    connection.exec_driver_sql(
        "DELETE FROM id_index WHERE block IN (SELECT value FROM json_each(?))",
        (json.dumps(changed.tolist()),),
    )
    stays = ~is_gone & np.isin(numbers, changed)
    _write(connection, stored[stays], *np.unique(numbers[stays], return_counts=True))


def _make_keys(entries: Entries) -> Hashes:
    """Combine hash and segment in a number, which sorts much faster than the pair."""
    return entries["hash"] + entries["segment"] * np.uint64(0x9E3779B97F4A7C15)


def _compute_prefixes(hashes: Hashes, level: int) -> Hashes:
    """Return the blocks of these hashes within a level, whose first block is `8 ** level`."""
    return hashes >> np.uint64(64 - 3 * level) if level else np.zeros_like(hashes)


def _read_blocks(connection: Connection, hashes: Hashes) -> list[Any]:
    """Return the blocks in which these hashes would lie, each with its number, in order."""
    query = "SELECT block, entries FROM id_index {} ORDER BY block"
    if len(hashes) > _MAX_SINGLE_BLOCKS:
        return file.fetch_rows(connection, query.format(""))
    numbers = np.unique([_compute_prefixes(hashes, level) + 8**level for level in range(_LEVELS)])
    wanted = "WHERE block IN (SELECT value FROM json_each(?))"
    return file.fetch_rows(connection, query.format(wanted), json.dumps(numbers.tolist()))


def _join_blocks(blocks: list[Any]) -> Entries:
    """Return the entries of these blocks as one array."""
    data = b"".join(data for _, data in blocks)
    if len(data) % ENTRY.itemsize:
        raise file.DamagedError("the index of case ids is damaged: restore a backup")
    return np.frombuffer(data, ENTRY)


def _write(connection: Connection, entries: NDArray[Any], numbers: Ints, counts: Ints) -> None:
    """Insert blocks with these numbers, each with that many of the entries."""
    if len(entries):
        data = entries.reshape(-1).view(np.uint8).data
        edges = (to_offsets(counts) * ENTRY.itemsize).tolist()
        blocks = [data[start:stop] for start, stop in pairwise(edges)]
        rows = list(zip(numbers.tolist(), blocks, strict=True))
        connection.exec_driver_sql("INSERT INTO id_index VALUES (?, ?)", rows)
