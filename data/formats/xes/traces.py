"""The names of an XML log's traces: one for each that has none, and those that repeat."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbr.data.columns import from_codes, strings, to_arrow, to_numpy
from cbr.data.formats.raw import RawTable
from cbr.data.infer.cells import plain_text

TRACE = "\0trace"  # a column: the number of an event's trace in its block, or -1
UNNAMED = "unnamed"


def count_traces(data: bytes, prefix: bytes) -> int:
    """No other tag of XES begins with a t. `bytes.count` would slow reading by a tenth."""
    view, gap, step = np.frombuffer(data, np.uint8), len(prefix) + 1, 1 << 17
    parts = (view[i : i + step + gap] for i in range(0, len(view), step))
    return sum(int(np.count_nonzero((x[:-gap] == ord("<")) & (x[gap:] == ord("t")))) for x in parts)


def with_names(rows: RawTable, trace: pa.ChunkedArray, earlier: int) -> RawTable:
    """A trace's place alone would not do for a name: other files have a first trace too."""
    assert rows.roles
    table, numbers = rows.table, to_numpy(trace)
    opens = (np.diff(numbers, prepend=-1) != 0) & (numbers >= 0)

    def at_first(name: str) -> pa.StringArray:
        if name not in table.column_names:
            return pa.nulls(int(opens.sum()), pa.string())
        return plain_text(table[name].filter(to_arrow(opens)))

    rows.traces = names = at_first(rows.roles.case)
    if names.null_count:
        rows.remarks[UNNAMED] = names.null_count
        places = to_arrow(numbers[opens].astype(np.int64) + earlier + 1).cast(pa.string())
        word, space = strings(["trace", " "])
        times = at_first(rows.roles.time)
        made = pc.binary_join_element_wise(word, places, times, space, null_handling="skip")
        codes = np.where(numbers >= 0, np.cumsum(opens) - 1, -1)
        others = table.select([x for x in table.column_names if x != rows.roles.case])
        ids = from_codes(codes, pc.coalesce(names, made))
        rows.table = others.append_column(rows.roles.case, ids)
    return rows


def repeated(traces: Sequence[pa.StringArray]) -> list[str]:
    if not traces:
        return []
    counts = pc.value_counts(pa.concat_arrays(traces).drop_null())
    return list(counts.field(0).filter(to_arrow(to_numpy(counts.field(1)) > 1)).to_pylist())
