"""The order of verdicts. A large table is cut into spans of that order, one for each thread."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cbr.data.columns import Floats, single, strings, to_arrow, to_numpy
from cbr.kernels.ordered import rows_before
from cbr.kernels.threads import in_threads, threads, together

from .rules import STATES

URGENCY = ["state", "p_late", "due", "case"]  # the fields that `urgency` reads
SPAN_ROWS = 32_000
_SAMPLED = 200  # rows for each span
_COMPARED = 1000
_STATES = strings(STATES)


def urgency(table: pa.Table) -> pa.Array:
    """The rows by state; then the likeliest to be late, the soonest due, and the id."""
    keys = table.select(URGENCY[1:]).append_column("state", _ranks(table))
    order = [("state", "ascending"), ("p_late", "descending"), ("due", "ascending")]
    return pc.sort_indices(keys, [*order, ("case", "ascending")])


def by_urgency(table: pa.Table) -> pa.Table:
    """With its words spelled out. A large one comes in chunks."""
    spans = min(len(table) // SPAN_ROWS, 4 * threads(), 256)
    if spans < 2:
        table = spelled(table)
        return table.take(urgency(table)) if len(table) > 1 else table
    columns, span = together(
        partial(in_threads, _joined, [column.chunks for column in table.columns]),
        partial(_spans, table.select(URGENCY[:-1]), spans),
    )
    whole = pa.table(columns, table.column_names)

    def in_order(number: int) -> pa.Table:
        rows = to_arrow(np.flatnonzero(span == number))
        return spelled(whole.take(rows.take(urgency(whole.select(URGENCY).take(rows)))))

    return pa.concat_tables(in_threads(in_order, range(spans)))


def spelled(table: pa.Table) -> pa.Table:
    """Return the table with text in place of dictionary codes."""
    if not len(table):  # Arrow cannot always make a table from no batches
        return table.cast(pa.schema((field.name, _plain(field.type)) for field in table.schema))
    rows = table.to_struct_array()  # so that one call casts all columns
    return pa.Table.from_struct_array(rows.cast(_plain(rows.type)))


@lru_cache(256)
def _plain(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_list(kind):
        return pa.list_(_plain(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct((one.name, _plain(one.type)) for one in kind)
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def _ranks(table: pa.Table | pa.RecordBatch) -> pa.Array:
    state = single(table["state"])
    if pa.types.is_dictionary(state.type):
        return pc.index_in(state.dictionary, value_set=_STATES).take(state.indices)
    return pc.index_in(state, value_set=_STATES)


def _spans(table: pa.Table, count: int) -> NDArray[np.uint8]:
    """For each row its span. Those that only their ids set apart share one."""
    keys = in_threads(_keys, table.to_batches(2 * SPAN_ROWS))
    sample = np.concatenate([some[:: len(table) // (count * _SAMPLED) + 1] for some in keys])
    edges = sample[np.lexsort(sample.T[::-1])[np.arange(1, count) * len(sample) // count]]
    return np.concatenate(in_threads(lambda some: rows_before(some, edges), keys))


def _keys(rows: pa.RecordBatch) -> Floats:
    """They ascend with `urgency`, where nulls come last."""
    p_late, due_us = to_numpy(rows["p_late"], -1.0), to_numpy(rows["due"], np.inf)
    return np.column_stack([to_numpy(_ranks(rows)), -p_late, due_us])


def _joined(chunks: Sequence[pa.Array]) -> pa.Array:
    """The precedents are most of a table, so each of their fields is joined by itself."""
    if pa.types.is_dictionary(chunks[0].type):
        return _joined_codes(chunks)
    if not pa.types.is_list(chunks[0].type):
        return pa.concat_arrays(chunks)
    offsets = np.zeros(sum(map(len, chunks)) + 1, np.int32)
    np.concatenate([np.diff(to_numpy(one.offsets)) for one in chunks], out=offsets[1:])
    fields = zip(*(one.flatten().flatten() for one in chunks), strict=True)
    names = [one.name for one in chunks[0].type.value_type]
    values = pa.StructArray.from_arrays(in_threads(_joined, fields), names)
    return pa.ListArray.from_arrays(to_arrow(np.cumsum(offsets, out=offsets)), values)


def _joined_codes(chunks: Sequence[pa.DictionaryArray]) -> pa.Array:
    """A dictionary may hold the ids of a whole index: too many to unify, or even to compare."""
    if all(_same(one.dictionary, chunks[0].dictionary) for one in chunks):
        codes = pa.concat_arrays([one.indices for one in chunks])
        return pa.DictionaryArray.from_arrays(codes, chunks[0].dictionary, safe=False)
    return pa.concat_arrays(in_threads(pa.DictionaryArray.dictionary_decode, chunks))


def _same(one: pa.Array, other: pa.Array) -> bool:
    if len(one) <= _COMPARED:
        return bool(one.equals(other))
    own, others = ((x.offset, len(x), [b and b.address for b in x.buffers()]) for x in (one, other))
    return own == others
