"""The rows behind the view `cases`."""

from __future__ import annotations

import json
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from sqlalchemy import Connection

from cbr.data.columns import Ints, matching, strings, to_arrow
from cbr.data.rawtext import Bytes, unpack
from cbr.db import file

_NEEDS_ESCAPING = r'["\\\x00-\x1f]'


class CaseRows(NamedTuple):
    """A row of the table `case_rows`, without its segment's number."""

    first_start_us: int
    last_start_us: int
    members: Bytes  # without the braces


def encode(
    ids: pa.StringArray,
    start_us: Ints,
    end_us: Ints | None,
    labels: pa.DictionaryArray,
    edges: Sequence[int],
) -> list[CaseRows]:
    """Return the rows for each range of cases between consecutive `edges`.

    Either all cases have an end, or none has.
    """
    text = unpack(ids)[1]
    if ((text < ord(" ")) | (text == ord('"')) | (text == ord("\\"))).any():
        special = matching(ids, _NEEDS_ESCAPING)
        cases = ids.filter(to_arrow(special)).to_pylist()
        escaped = [json.dumps(case, ensure_ascii=False)[1:-1] for case in cases]
        ids = pc.replace_with_mask(ids, to_arrow(special), strings(escaped))
    opening, colon, comma, null, closing, nothing = strings([',"', '":[', ",", "null", "]", ""])
    duration = null if end_us is None else to_arrow(end_us - start_us).cast(pa.string())
    endings = strings([f",{json.dumps(label)}]" for label in labels.dictionary.to_pylist()])
    start, ending = to_arrow(start_us).cast(pa.string()), endings.take(labels.indices)
    members = pc.binary_join_element_wise(
        opening, ids, colon, start, comma, duration, ending.fill_null(closing), nothing
    )
    offsets, data = unpack(members)
    return [
        CaseRows(
            int(start_us[first:stop].min()),
            int(start_us[first:stop].max()),
            data[offsets[first] + 1 : offsets[stop]],
        )
        for first, stop in pairwise(edges)
    ]


def insert(connection: Connection, segments: Sequence[int], rows: Sequence[CaseRows]) -> None:
    """Store the rows of these segments."""
    statement = "INSERT INTO case_rows VALUES (?, ?, ?, '{' || CAST(? AS TEXT) || '}')"
    values = [(number, *row) for number, row in zip(segments, rows, strict=True)]
    connection.exec_driver_sql(statement, values)


def read(connection: Connection, segment: int) -> dict[str, list[int | str | None]]:
    """Return the start, duration and label of each case in a segment, by id."""
    rows = file.rows(connection, "SELECT members FROM case_rows WHERE segment = ?", segment)
    try:
        return dict(json.loads(rows[0][0]))
    except (IndexError, TypeError, ValueError):
        raise file.DamagedError(
            f"the rows of segment {segment} of the case base are damaged: restore a backup"
        ) from None


def keep_only(connection: Connection, segment: int, ids: Sequence[str]) -> None:
    """Remove all cases but these from the rows of a segment."""
    members = read(connection, segment)
    kept = {case: members[case] for case in ids if case in members}
    start_us = np.array([row[0] for row in kept.values()], np.int64)
    text = json.dumps(kept, separators=(",", ":"), ensure_ascii=False)
    connection.exec_driver_sql(
        "REPLACE INTO case_rows VALUES (?, ?, ?, ?)",
        (segment, int(start_us.min()), int(start_us.max()), text),
    )


def segments_starting_at(connection: Connection, times_us: Ints) -> set[int]:
    """Return the segments that hold a case which began at one of these times."""
    times_us = np.unique(times_us)
    spans = file.rows(connection, "SELECT segment, first_start_us, last_start_us FROM case_rows")
    likely = [
        segment
        for segment, first_us, last_us in spans
        if times_us.searchsorted(first_us) < times_us.searchsorted(last_us, "right")
    ]
    query = (
        "SELECT DISTINCT segment FROM cases WHERE segment IN (SELECT value FROM json_each(?))"
        " AND start_us IN (SELECT value FROM json_each(?))"
    )
    rows = file.rows(connection, query, json.dumps(likely), json.dumps(times_us.tolist()))
    return {segment for (segment,) in rows}
