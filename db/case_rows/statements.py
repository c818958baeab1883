"""Store rows of `cases` in bulk: in the order of their ids, and as JSON that SQLite cuts up.

In any other order SQLite takes up to five times as long, and bound values need an object for each.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from sqlalchemy import Connection

from cbr.data.columns import Ints, codes_of, single, strings, text, to_arrow, to_numpy
from cbr.data.rawtext import unpack

from .runs import each_run

_SPECIAL = r'["\\\x00-\x1f]'  # what JSON would have to escape
_INTO = "INSERT OR FAIL INTO cases (id, start_us, segment, end_us, label, status) "
_OR_UPDATE = (
    " ON CONFLICT (id) DO UPDATE SET status = excluded.status, segment = excluded.segment,"
    " start_us = excluded.start_us, end_us = excluded.end_us, label = excluded.label"
)
_DIGITS = 20  # of a number and a space


def insert(connection: Connection, tables: Sequence[pa.Table], known_ids: bool) -> None:
    """Store rows of id, start_us, end_us, label and segment. Each id occurs once, and unless there
    are `known_ids`, none is stored yet."""
    for run in each_run(partial(_prepared, _OR_UPDATE * known_ids), tables):
        for statement, values in run:
            connection.exec_driver_sql(statement, values)


def _prepared(conflict: str, rows: pa.Table) -> list[tuple[str, Any]]:
    special = to_numpy(pc.match_substring_regex(single(rows["id"]), _SPECIAL))
    finished, found = to_numpy(rows["end_us"].is_valid()), list[tuple[str, Any]]()
    for kind in (finished, ~finished):
        if len(some := rows.filter(to_arrow(kind & ~special))):
            select, bound = _from_json(some)
            found.append((_INTO + select + conflict, bound))
    if special.any():
        values = [
            (
                *(row[name] for name in ("id", "start_us", "segment", "end_us", "label")),
                "open" if row["end_us"] is None else "finished",
            )
            for row in rows.filter(to_arrow(special)).to_pylist()
        ]
        found.append((f"{_INTO}VALUES (?, ?, ?, ?, ?, ?){conflict}", values))
    return found


def _from_json(rows: pa.Table) -> tuple[str, tuple[str, ...]]:
    """A query that gives these rows, all open or all finished, and the values to bind."""
    start_us, label = to_numpy(rows["start_us"]), text(rows["label"])
    names, finished = label.dictionary.to_pylist(), not rows["end_us"].null_count
    duration_us = (to_numpy(rows["end_us"]) - start_us) * finished
    (first, *others), (start, duration, segment, code) = _packed(
        [start_us, duration_us, to_numpy(rows["segment"]), codes_of(label)]
    )
    ahead = [pc.ascii_rpad(to_arrow(one).cast(pa.string()), _DIGITS) for one in others]
    opens, between, nothing = strings([',"', '":', ""])
    members = pc.binary_join_element_wise(
        opens, *ahead, single(rows["id"]), between, to_arrow(first).cast(pa.string()), nothing
    )
    fields = [
        f"substr(key, {1 + _DIGITS * len(others)})" if others else "key",
        start,
        segment,
        f"{start} + {duration}" if finished else "NULL",
        f"CASE {code} {' '.join(f'WHEN {i} THEN ?' for i in range(len(names)))} END"
        if names
        else "NULL",
        "'finished'" if finished else "'open'",
    ]
    data = "{" + unpack(members)[1][1:].tobytes().decode() + "}"
    return f"SELECT {', '.join(fields)} FROM json_each(?) WHERE 1", (*names, data)


def _packed(columns: list[NDArray[Any]]) -> tuple[list[Ints], list[str]]:
    """As few numbers for each row as hold these columns, and the SQL that gives each back. The
    first number is a member's value, and any others begin its key. Times in whole seconds mostly
    need one; and to SQLite, cutting text costs as much as storing the row."""
    words, room, found = [np.zeros(len(columns[0]), np.int64)], 1, []
    for column in columns:
        steps = column.astype(np.int64) - (low := int(column.min()))
        unit = int(np.gcd.reduce(steps)) or 1
        if room * (size := int(steps.max()) // unit + 1) >= 2**63:
            words, room = [*words, np.zeros_like(steps)], 1
        words[-1] += steps // unit * room
        place = 1 + _DIGITS * (len(words) - 2)
        word = f"CAST(substr(key, {place}, {_DIGITS}) AS INTEGER)" if words[1:] else "value"
        found.append(f"({word} / {room} % {size} * {unit} + {low})")
        room *= size
    return words, found
