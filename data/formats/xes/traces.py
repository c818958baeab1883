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
    """Count the traces by `<t`, since no other tag of XES begins with that letter.

    `bytes.count` would slow reading by a tenth.
    """
    view, gap, step = np.frombuffer(data, np.uint8), len(prefix) + 1, 1 << 17
    parts = (view[i : i + step + gap] for i in range(0, len(view), step))
    return sum(
        int(np.count_nonzero((part[:-gap] == ord("<")) & (part[gap:] == ord("t"))))
        for part in parts
    )


def with_names(rows: RawTable, trace: pa.ChunkedArray, earlier: int) -> RawTable:
    """Record the names of a chunk's traces, and make one up for each that has none.

    Such a name has the trace's position and its first time. The position alone would not do,
    because other files have a first trace too.
    """
    assert rows.roles
    table, numbers = rows.table, to_numpy(trace)
    opens = (np.diff(numbers, prepend=-1) != 0) & (numbers >= 0)

    def get_first_values(name: str) -> pa.StringArray:
        if name not in table.column_names:
            return pa.nulls(int(opens.sum()), pa.string())
        return plain_text(table[name].filter(to_arrow(opens)))

    rows.traces = names = get_first_values(rows.roles.case)
    if names.null_count:
        rows.remarks[UNNAMED] = names.null_count
        positions = to_arrow(numbers[opens].astype(np.int64) + earlier + 1).cast(pa.string())
        word, space = strings(["trace", " "])
        times = get_first_values(rows.roles.time)
        default_names = pc.binary_join_element_wise(
            word, positions, times, space, null_handling="skip"
        )
        codes = np.where(numbers >= 0, np.cumsum(opens) - 1, -1)
        others = table.select([name for name in table.column_names if name != rows.roles.case])
        ids = from_codes(codes, pc.coalesce(names, default_names))
        rows.table = others.append_column(rows.roles.case, ids)
    return rows


def repeated(traces: Sequence[pa.StringArray]) -> list[str]:
    """Return the trace names that occur more than once."""
    if not traces:
        return []
    counts = pc.value_counts(pa.concat_arrays(traces).drop_null())
    return list(counts.field(0).filter(to_arrow(to_numpy(counts.field(1)) > 1)).to_pylist())
