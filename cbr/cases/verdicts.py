"""Verdicts, which are the forecasts as users see them, and their order of urgency."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields
from datetime import datetime
from functools import lru_cache, partial
from typing import Any, overload

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cbr.data.columns import Floats, to_arrow, to_numpy, to_python
from cbr.data.markup.notebook import display
from cbr.data.text import format_chance
from cbr.kernels.sorted_search import count_rows_before
from cbr.kernels.threads import count_threads, map_in_threads, run_together
from cbr.sla.rules import DEFAULT

SHOWN = 5
DISPLAYED = 30  # verdicts, in a notebook
RANK = "\0rank"  # the hidden column of `WorkOrder.rank`
URGENCY = [RANK, "due", "case"]  # the columns that `urgency_order` reads
SPAN_ROWS = 32_000
_SAMPLED = 200  # rows for each span
_COMPARED = 1000


@dataclass(frozen=True)
class Precedent:
    """A past case that a verdict rests on.

    Attributes:
        case: Its id.
        similarity: From 0 to 1.
        delay: The class of delay that it had itself.
        vote: The class that it implies for the case at hand.
        duration_s: How long it took, in the SLA's working time.
        note: What people have noted on it with `revise`.
    """

    case: str
    similarity: float
    delay: str | None
    vote: str | None
    duration_s: float
    note: str | None


@dataclass(frozen=True)
class Verdict:
    """The forecast for one case under one SLA.

    Estimates are None for a dormant case, and for one without precedents.

    Attributes:
        state: at_risk, overdue, no_estimate, on_track, dormant or finished.
        delay: The likely class of delay: none, minor, moderate or severe.
        p_late: The chance that the case misses its deadline.
        remaining_s: The median working time left. The next two fields bound its 80% range.
        expected_finish: The same as a time in UTC, again followed by its range.
        precedents: The five nearest past cases.
        paused: Whether the SLA's clock stands.
        work_s: The median working time that someone must still put in. It and the next field are
            None if the history cannot tell working from waiting.
        p_late_if_started: The chance that the case is late even if it is taken up now.
        in_progress: Whether someone is working on it.
        urgent: Whether it is overdue with the top priority, or at risk while in progress.
        shown: The latest values of the columns in `show`.
    """

    case: str
    state: str
    delay: str | None
    p_late: float | None
    remaining_s: float | None
    remaining_low_s: float | None
    remaining_high_s: float | None
    expected_finish: datetime | None
    finish_low: datetime | None
    finish_high: datetime | None
    due: datetime | None
    started: datetime
    last_activity: str
    last_event: datetime
    measure: str
    precedents: tuple[Precedent, ...]
    sla: str = DEFAULT
    paused: bool = False
    work_s: float | None = None
    p_late_if_started: float | None = None
    in_progress: bool = False
    urgent: bool = False
    shown: dict[str, str | None] = field(default_factory=dict, hash=False)

    def to_dict(self) -> dict[str, Any]:
        """Return the fields and the shown columns side by side, as in the JSON output."""
        return {name: getattr(self, name) for name in FIELDS} | self.shown

    def _repr_html_(self) -> str:
        return display(tabulate_verdicts([self]))


FIELDS = tuple(entry.name for entry in fields(Verdict) if entry.name != "shown")


class Verdicts(Sequence[Verdict]):
    """A sequence of `Verdict`, by default in the order to work in, backed by an Arrow table.

    Attributes:
        at: The moment of the forecasts, or None for each case's last event.
        backend: Where the search ran.
        exact: False if a ticket list hides past pauses, so that cases may be less late than stated.
    """

    def __init__(
        self, table: pa.Table, at: datetime | None, backend: str, exact: bool = True
    ) -> None:
        self._table, self.at, self.backend, self.exact = table, at, backend, exact

    def __len__(self) -> int:
        return self._table.num_rows

    @overload
    def __getitem__(self, index: int) -> Verdict: ...
    @overload
    def __getitem__(self, index: slice) -> Verdicts: ...
    def __getitem__(self, index: int | slice) -> Verdict | Verdicts:
        if isinstance(index, slice):
            rows = np.arange(len(self))[index]
            return Verdicts(self._table.take(to_arrow(rows)), self.at, self.backend, self.exact)
        place = range(len(self))[index]
        return next(iter(self[place : place + 1]))

    def __iter__(self) -> Iterator[Verdict]:
        for batch in self._table.to_batches(1000):
            for row in to_python(batch):
                row["precedents"] = tuple(Precedent(**precedent) for precedent in row["precedents"])
                yield Verdict(**{name: row.pop(name) for name in FIELDS}, shown=row)

    def __repr__(self) -> str:
        return f"<Verdicts on {len(self):,} cases at {self.at or 'their last events'}>"

    def _repr_html_(self) -> str:
        urgent = np.flatnonzero(to_numpy(self._table["urgent"]))
        more = f" The first {DISPLAYED} are shown." * (len(self) > DISPLAYED)
        return display(
            f"Verdicts on {len(self):,} cases. Times are UTC.{more}",
            tabulate_verdicts(self[:DISPLAYED]),
            *[f"Urgent cases: {len(urgent):,}."] * bool(len(urgent)),
            tabulate_verdicts([self[row] for row in urgent[:DISPLAYED]]),
        )

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        return self._table.__arrow_c_stream__(requested_schema)

    def to_arrow(self) -> pa.Table:
        """Return the verdicts as an Arrow table, with a row for each."""
        return self._table

    def to_pandas(self) -> Any:
        """Return the verdicts as a pandas DataFrame, with a row for each."""
        return self._table.to_pandas()


def tabulate_verdicts(verdicts: Sequence[Verdict]) -> list[list[Any]]:
    """Return the main fields of some verdicts, after a row of headers."""
    headers = ["case", "sla", *(verdicts[0].shown if verdicts else ()), "state", "delay", "p_late"]
    rows: list[list[Any]] = [[*headers, "work, hours", "due", "expected finish", "precedents"]]
    for verdict in verdicts:
        chance = None if verdict.p_late is None else format_chance(verdict.p_late)
        rows.append([
            verdict.case, verdict.sla, *verdict.shown.values(), describe_state(verdict),
            verdict.delay, chance, verdict.work_s and round(verdict.work_s / 3600, 1),
            verdict.due, verdict.expected_finish, ", ".join(x.case for x in verdict.precedents[:3]),
        ])  # fmt: skip
    return rows


def describe_state(verdict: Verdict) -> str:
    """Return a verdict's state, and whether its case is paused or in progress."""
    if verdict.state == "finished" and verdict.sla != DEFAULT:
        return "stopped"  # a named SLA's clock may stop while its ticket is still open
    return verdict.state + (
        " (paused)" if verdict.paused else " (in progress)" * verdict.in_progress
    )


def is_ordered_by_due(table: pa.Table) -> bool:
    """Return whether any of these verdicts is on an open case whose work is unknown."""
    unknown = table.select(["state", "work_s"]).filter(pc.is_null(table["work_s"]))
    return bool(set(unknown["state"].unique().to_pylist()) - {"finished"})


def urgency_order(table: pa.Table) -> pa.Array:
    """Return the order of the rows: by their rank in the work order, their due time and id."""
    return pc.sort_indices(table.select(URGENCY), [(name, "ascending") for name in URGENCY])


def sort_by_urgency(table: pa.Table) -> pa.Table:
    """Sort verdicts by urgency, and decode their text columns.

    A large table is cut into spans of that order, which threads sort side by side.
    """
    spans = min(len(table) // SPAN_ROWS, 4 * count_threads(), 256)
    if spans < 2:
        table = decode_dictionaries(table)
        return table.take(urgency_order(table)) if len(table) > 1 else table
    columns, span = run_together(
        partial(map_in_threads, _concat_chunks, [column.chunks for column in table.columns]),
        partial(_spans, table.select(URGENCY[:-1]), spans),
    )
    whole = pa.table(columns, table.column_names)

    def in_order(number: int) -> pa.Table:
        rows = to_arrow(np.flatnonzero(span == number))
        return decode_dictionaries(
            whole.take(rows.take(urgency_order(whole.select(URGENCY).take(rows))))
        )

    return pa.concat_tables(map_in_threads(in_order, range(spans)))


def decode_dictionaries(table: pa.Table) -> pa.Table:
    """Return the table with text in place of dictionary codes."""
    if not len(table):  # Arrow cannot always make a table from no batches
        return table.cast(
            pa.schema((field.name, _decoded_type(field.type)) for field in table.schema)
        )
    rows = table.to_struct_array()  # so that one call casts all columns
    return pa.Table.from_struct_array(rows.cast(_decoded_type(rows.type)))


@lru_cache(256)
def _decoded_type(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_list(kind):
        return pa.list_(_decoded_type(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct((field.name, _decoded_type(field.type)) for field in kind)
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def _spans(table: pa.Table, count: int) -> NDArray[np.uint8]:
    """Assign each row to one of `count` consecutive spans of the order of urgency."""
    keys = map_in_threads(_urgency_keys, table.to_batches(2 * SPAN_ROWS))
    sample = np.concatenate(
        [batch_keys[:: len(table) // (count * _SAMPLED) + 1] for batch_keys in keys]
    )
    edges = sample[np.lexsort(sample.T[::-1])[np.arange(1, count) * len(sample) // count]]
    return np.concatenate(
        map_in_threads(lambda batch_keys: count_rows_before(batch_keys, edges), keys)
    )


def _urgency_keys(rows: pa.RecordBatch) -> Floats:
    """Return numeric keys that sort like `urgency_order`, apart from the id."""
    return np.column_stack([to_numpy(rows[RANK]), to_numpy(rows["due"], np.inf)])


def _concat_chunks(chunks: Sequence[pa.Array]) -> pa.Array:
    """Concatenate chunks. Precedents are most of a table, so threads share their fields."""
    if pa.types.is_dictionary(chunks[0].type):
        return _concat_dictionaries(chunks)
    if not pa.types.is_list(chunks[0].type):
        return pa.concat_arrays(chunks)
    offsets = np.zeros(sum(map(len, chunks)) + 1, np.int32)
    np.concatenate([np.diff(to_numpy(chunk.offsets)) for chunk in chunks], out=offsets[1:])
    fields = zip(*(chunk.flatten().flatten() for chunk in chunks), strict=True)
    names = [field.name for field in chunks[0].type.value_type]
    values = pa.StructArray.from_arrays(map_in_threads(_concat_chunks, fields), names)
    return pa.ListArray.from_arrays(to_arrow(np.cumsum(offsets, out=offsets)), values)


def _concat_dictionaries(chunks: Sequence[pa.DictionaryArray]) -> pa.Array:
    """Concatenate dictionary arrays without unifying their dictionaries.

    A dictionary may hold all the ids of an index, which would take too long even to compare.
    """
    if all(_same(chunk.dictionary, chunks[0].dictionary) for chunk in chunks):
        codes = pa.concat_arrays([chunk.indices for chunk in chunks])
        return pa.DictionaryArray.from_arrays(codes, chunks[0].dictionary, safe=False)
    return pa.concat_arrays(map_in_threads(pa.DictionaryArray.dictionary_decode, chunks))


def _same(first: pa.Array, second: pa.Array) -> bool:
    """Return whether two arrays are equal, or if they are large, share their memory."""
    if len(first) <= _COMPARED:
        return bool(first.equals(second))
    first_memory, second_memory = (
        (x.offset, len(x), [b and b.address for b in x.buffers()]) for x in (first, second)
    )
    return first_memory == second_memory
