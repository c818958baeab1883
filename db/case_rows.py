"""Store rows of `cases` in bulk: in the order of their ids, and as JSON that SQLite cuts up.

In any other order SQLite takes up to five times as long, and bound values need an object for each.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from sqlalchemy import Connection

from cbr.data.columns import single, strings, to_arrow, to_numpy
from cbr.data.parallel import in_order
from cbr.data.rawtext import unpack

RUN_ROWS = 100_000
_AHEAD = 8  # runs that are prepared at once, so that SQLite never waits for one
_SAMPLED = 256  # one id in so many helps to choose the edges of the runs
_SPECIAL = r'["\\\x00-\x1f]'  # what JSON would have to escape
_INTO = "INSERT OR FAIL INTO cases (id, start_us, segment, end_us, label, status) "
_OR_UPDATE = (
    " ON CONFLICT (id) DO UPDATE SET status = excluded.status, segment = excluded.segment,"
    " start_us = excluded.start_us, end_us = excluded.end_us, label = excluded.label"
)
# A value holds the start, the segment, the end and the label, in cells of these widths.
_WIDTHS = {"start_us": 20, "segment": 11, "end_us": 20}
_CELL = "substr(CAST(value AS BLOB), {})"  # in text, SQLite would count the characters before it
_FROM_JSON = (
    f"SELECT key, CAST(value AS INTEGER), CAST({_CELL.format('21, 11')} AS INTEGER), {{}} "
    "FROM json_each(?) WHERE 1"
)
_FINISHED = f"CAST({_CELL.format('32, 20')} AS INTEGER), {{}}, 'finished'"
_OPEN = "NULL, {}, 'open'"
_LABEL = f"nullif(CAST({_CELL.format(52)} AS TEXT), '')"


def insert(connection: Connection, tables: Sequence[pa.Table], known_ids: bool) -> None:
    """Store rows of id, start_us, end_us, label and segment. Each id occurs once, and unless there
    are `known_ids`, none is stored yet."""
    if tables := [rows for rows in tables if len(rows)]:
        for run in in_order(partial(_prepared, _OR_UPDATE * known_ids), _ranges(tables), _AHEAD):
            for statement, values in run:
                connection.exec_driver_sql(statement, values)


def by_id(rows: pa.Table) -> pa.Table:
    ids = single(rows["id"])
    return rows if pc.less(ids[1:], ids[:-1]).true_count == 0 else rows.take(pc.sort_indices(ids))


def _ranges(tables: list[pa.Table]) -> Iterator[list[pa.Table]]:
    """For each range of ids in turn, the tables' rows in it. Each table is sorted by id."""
    if sum(map(len, tables)) <= RUN_ROWS:
        yield tables
        return
    columns = [single(rows["id"]) for rows in tables]
    sample = pa.concat_arrays(
        [ids.take(to_arrow(np.arange(0, len(ids), _SAMPLED))) for ids in columns]
    )
    edges = sample.sort().to_pylist()[:: RUN_ROWS // _SAMPLED + 1][1:]
    runs: list[list[pa.Table]] = [[] for _ in range(len(edges) + 1)]
    for rows, ids in zip(tables, columns, strict=True):
        start = 0
        while start < len(ids):
            run = bisect_right(edges, ids[start].as_py())
            stop = (
                len(ids)
                if run == len(edges)
                else bisect_left(ids, edges[run], start, key=lambda one: one.as_py())
            )
            runs[run].append(rows.slice(start, stop - start))
            start = stop
    yield from filter(None, runs)


def _prepared(conflict: str, tables: list[pa.Table]) -> list[tuple[str, Any]]:
    """Statements and their values."""
    rows = by_id(pa.concat_tables(tables).combine_chunks())
    special = to_numpy(pc.match_substring_regex(single(rows["id"]), _SPECIAL))
    finished, statements = to_numpy(rows["end_us"].is_valid()), list[tuple[str, Any]]()
    label = _LABEL if rows["label"].null_count < len(rows) else "NULL"
    for kind, fields in ((finished, _FINISHED), (~finished, _OPEN)):
        if len(some := rows.filter(to_arrow(kind & ~special))):
            select = _FROM_JSON.format(fields.format(label))
            statements.append((_INTO + select + conflict, (_as_json(some),)))
    if special.any():
        values = [
            (
                *(row[name] for name in ("id", *_WIDTHS, "label")),
                "open" if row["end_us"] is None else "finished",
            )
            for row in rows.filter(to_arrow(special)).to_pylist()
        ]
        statements.append((f"{_INTO}VALUES (?, ?, ?, ?, ?, ?){conflict}", values))
    return statements


def _as_json(rows: pa.Table) -> str:
    cells = [
        pc.ascii_rpad(single(rows[name]).cast(pa.string()), width)
        for name, width in _WIDTHS.items()
    ]
    opens, between, closes, nothing = strings([',"', '":"', '"', ""])
    members = pc.binary_join_element_wise(
        opens,
        single(rows["id"]),
        between,
        *cells,
        single(rows["label"]),
        closes,
        nothing,
        null_handling="replace",
    )
    return "{" + unpack(members)[1][1:].tobytes().decode() + "}"
