"""From the drafts of one source to batches, with one layout and one name for each column.

A draft passes at once if every layout still open reads it alike, as with ISO times. Otherwise it
waits, in a temporary file if need be, until later rows have decided.
"""

from __future__ import annotations

import pickle
import time
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from tempfile import SpooledTemporaryFile

import numpy as np
import pyarrow as pa

from cbr.data.columns import Ints, by_value, latest, newest_until, to_arrow
from cbr.data.errors import InputError, Option, joined
from cbr.data.formats.raw import check_size, unused
from cbr.data.infer.attributes import AS_WRITTEN, DECIMAL_COMMA, NO_COMMA, THOUSANDS
from cbr.data.infer.mapping.memory import InformedOptions
from cbr.data.infer.mapping.plan import Plan
from cbr.data.infer.roles import OF_CASE, Roles, bare, is_wanted
from cbr.data.infer.swapped_dates import DateStyles, check_not_swapped
from cbr.data.infer.time_formats import ORDERS, UNITS, order_of
from cbr.data.infer.zones import EARLIEST, TimeKind
from cbr.data.log import CORE, LOCAL, SNAPSHOT, UPDATE
from cbr.data.merge.snapshots import ROW_BEGINS, Versions, row_beginnings
from cbr.data.text import listed, quoted

from .blocks import UNTIMED, ParsedBlock
from .direction import Direction
from .file_order import FileOrder
from .local_marks import local_marks

_WAITING_BYTES = 128 << 20


class FormatResolver:
    def __init__(self, plan: Plan, source: str) -> None:
        self.plan, self.source = plan, source
        self.direction = Direction()
        self.gaps: Counter[str] = Counter()  # by attribute
        self.styles: Counter[tuple[str, DateStyles]] = Counter()  # unless an option settles them
        self.as_before = False  # whether the layout is the one that the base remembers
        self.roles: Roles | None = None
        self.events = 0
        self.traces: list[pa.StringArray] = []
        self.remarks: Counter[str] = Counter()
        self.layout: str | None = None  # of the times, where it made a difference
        self.converted: dict[str, str] = {}  # attributes that were rewritten, and by which layout
        self.doubtful: list[str] = []  # attributes left as written for want of evidence
        self._times: list[str] | None = None
        self._spans: dict[str, tuple[int, int]] = {}
        self._example = ""
        self._open: dict[str, list[str]] = {}
        self._differing: set[str] = set()
        self._two_ways: set[str] = set()
        self._names: dict[str, str] = {}
        self._waiting: SpooledTemporaryFile[bytes] | None = None
        self._count = 0
        self._newest_us: dict[str, int] = {}  # of a list without update times, by layout

    @property
    def options(self) -> InformedOptions:
        return self.plan.options

    @cached_property
    def _file_order(self) -> FileOrder:
        return FileOrder(self.options.timezone)

    def add(self, block: ParsedBlock) -> Iterator[pa.Table]:
        self.remarks.update(block.remarks)
        self.traces += [block.traces] if block.traces else []
        if not block.core:
            return
        self._check_roles(block)
        self._narrow_times(block)
        self._name(list(block.attributes))
        self.gaps.update(block.gaps)
        if self.options.are_dates_swapped is None:
            self.styles.update(block.styles)
        for name, versions in block.attributes.items():
            if versions:
                self._open[name] = [x for x in self._open.get(name, versions) if x in versions]
                if any(versions[x] is not versions[AS_WRITTEN] for x in self._open[name]):
                    self._differing.add(name)
                if len({id(versions[x]) for x in ORDERS if x in versions}) > 1:
                    self._two_ways.add(name)
        self._differing = {name for name in self._differing if len(self._open[name]) > 1}
        if undated := bool(self.plan.milestones and not self.plan.updated):
            self._note_newest(block)
        if undated or self._differing or (self._example and len(self._times or ()) > 1):
            self._waiting = self._waiting or SpooledTemporaryFile(_WAITING_BYTES)  # noqa: SIM115
            pickle.dump(block, self._waiting, pickle.HIGHEST_PROTOCOL)
            self._count += 1
        else:
            yield from self._release()
            yield from self._tables(block)

    def finish(self) -> Iterator[pa.Table]:
        check_not_swapped(self.styles)
        if self._times and self._example:
            self._times = [self._decide_times(self._times)]
            self.layout = self._times[0]
        for name in sorted(self._differing):
            self._open[name] = [self._decide_attribute(name)]
            if self._open[name] != [AS_WRITTEN]:
                self.converted[self._names[name]] = self._open[name][0]
        yield from self._release()
        if known := self.plan.known:
            yield from map(self._file_order.settle, self.direction.finish(known.newest_first))
            known.newest_first = self.direction.newest_first
            shown = [x for x in (self.layout, *self.converted.values()) if x in ORDERS]
            known.time_format = next(iter(shown), known.time_format)

    def dates_with_gaps(self) -> list[tuple[str, int]]:
        """Attributes that hold dates, and how many events have a word or a placeholder there."""
        dated = (
            x for x, ways in self._open.items() if NO_COMMA not in ways and {*ways} & {*ORDERS}
        )
        return [(self._names[name], self.gaps[name]) for name in dated if self.gaps[name]]

    def check_complete(self) -> None:
        """Refuse a source that lacked a column in all its blocks."""
        if not self.events and self.remarks[UNTIMED]:
            option = Option("milestone" if self.plan.milestones else "time")
            raise InputError("no event has a time; name the column of times with ", option)
        for role, name in zip(Roles._fields, self.roles or (), strict=False):
            if not name and is_wanted(wanted := getattr(self.options, role)):
                columns = listed(list(self._names.values()))
                raise InputError(
                    Option(role), f" {quoted(wanted)} is not among the attributes {columns}"
                )

    def close(self) -> None:
        self.direction.close()
        self._close_waiting()

    def _close_waiting(self) -> None:
        if self._waiting:
            self._waiting.close()
        self._waiting, self._count = None, 0

    def _release(self) -> Iterator[pa.Table]:
        if self._waiting:
            self._waiting.seek(0)
            for _ in range(self._count):
                yield from self._tables(pickle.load(self._waiting))
            self._close_waiting()

    def _tables(self, block: ParsedBlock) -> Iterator[pa.Table]:
        assert self._times
        reading = block.times[self._times[0]]
        self.remarks.update(reading.remarks)
        core, reserved = block.core | {"time": reading.to_arrow()}, {}
        kinds = reading.kinds
        if block.is_update is not None:
            assert block.rows is not None
            core["time"] = core["time"].filter(to_arrow(~block.is_update))
            kinds = np.minimum(kinds[~block.is_update], np.int8(TimeKind.LOCAL))
            listed_us = self._newest_us.get(self._times[0])
            reserved = _marks(reading.us, block, listed_us)
        columns = {name: core[name] for name in CORE}
        for name, versions in block.attributes.items():
            if versions:
                columns[self._names[name]] = versions[self._open[name][0]]
        local = {self._names[name]: flags for name, flags in block.local_attributes.items()}
        if marks := local_marks(kinds, local, self.source, self.options):
            columns[LOCAL] = marks
        table, known = pa.table(columns | reserved), self.plan.known
        self.events += table.num_rows
        # The order of a trace, and of our own exports, is that of the events.
        if known and not reserved and tuple(known.columns[: len(CORE)]) != CORE:
            yield from map(self._file_order.settle, self.direction.add(table, block.rows))
        else:
            yield self._file_order.settle(table)

    def _note_newest(self, block: ParsedBlock) -> None:
        """Rows that name no update are taken to be as of the newest time in their list."""
        for layout, reading in block.times.items():
            newest_us = newest_until(reading.us, time.time_ns() // 1000)
            if (newest_us := latest(newest_us, self._newest_us.get(layout))) is not None:
                self._newest_us[layout] = newest_us

    @property
    def _usual(self) -> str | None:
        return self.options.usual_format or (
            self.plan.known.time_format if self.plan.known else None
        )

    def _check_roles(self, block: ParsedBlock) -> None:
        assert block.roles
        for role, old, new in zip(
            Roles._fields, self.roles or block.roles, block.roles, strict=True
        ):
            if old and new and old != new:
                raise InputError(
                    f"the {role} is in {quoted(old)} and later in {quoted(new)}; choose with ",
                    Option(role),
                )
        both = zip(self.roles or block.roles, block.roles, strict=True)
        self.roles = Roles._make(old or new for old, new in both)

    def _narrow_times(self, block: ParsedBlock) -> None:
        before = self._times or list(block.times)
        self._times = [layout for layout in before if layout in block.times]
        if not self._times:
            odd = next((block.misfits[x] for x in before if x in block.misfits), block.example)
            raise InputError(
                f"the time {odd} has another format than those before it; say which is right with ",
                Option("time_format"),
                " or ",
                Option("time_unit"),
            )
        first = block.times[self._times[0]]
        if len(before) > 1 or self.events == 0:
            self._note_differences(block, any(block.times[x] is not first for x in self._times))

    def _note_differences(self, block: ParsedBlock, differ: bool) -> None:
        assert self._times
        if differ:
            self._example = self._example or block.example
            for layout in self._times:
                us = block.times[layout].us
                low, high = self._spans.get(layout, (us[0], us[0]))
                self._spans[layout] = min(low, us.min()), max(high, us.max())
        if len(self._times) == 1:
            self.layout = self._times[0]

    def _decide_times(self, layouts: list[str]) -> str:
        if len(layouts) > 1 and self._usual in layouts:
            self.as_before = True
            return self._usual
        if "year-first" in layouts and len(layouts) > 1:
            # Few write 31.3.10 for 2031. It stays a rival only if it makes the log more compact.
            span = {x: self._spans[x][1] - self._spans[x][0] for x in layouts}
            if span["year-first"] > min(span[x] for x in layouts if x != "year-first"):
                layouts = [x for x in layouts if x != "year-first"]
        if len(layouts) > 1:
            ways = [Option("time_unit" if x in UNITS else "time_format", x) for x in layouts]
            raise InputError(
                f"times like {self._example} are ambiguous; give ", joined(" or ", ways)
            )
        return layouts[0]

    def _decide_attribute(self, name: str) -> str:
        layouts = [layout for layout in self._open[name] if layout != AS_WRITTEN]
        if NO_COMMA in layouts:
            return AS_WRITTEN
        if DECIMAL_COMMA in layouts and THOUSANDS not in layouts:
            return DECIMAL_COMMA
        given, usual = self.options.time_format, self._usual
        for layout in (given, order_of(given), self.layout, usual, order_of(usual)):
            if layout in layouts:
                return layout
        orders = [layout for layout in layouts if layout in ORDERS]
        if len(orders) == 1 or (orders and name not in self._two_ways):
            return orders[0]
        self.doubtful.append(self._names[name])
        return AS_WRITTEN

    def _name(self, columns: list[str]) -> None:
        """Name new attributes. A case's attribute yields its bare name to an event's."""
        new = [column for column in columns if column not in self._names]
        taken = {*CORE, *self._names.values()}
        for column in sorted(new, key=lambda c: (c.startswith(OF_CASE), bare(c) in CORE)):
            name = bare(self.plan.spellings.get(column, column))
            if name in taken:
                name = unused(("case:" if column.startswith(OF_CASE) else "event:") + name, taken)
            self._names[column] = name
            taken.add(name)
        check_size(0, len(self._names))


def _marks(time_us: Ints, block: ParsedBlock, listed_us: int | None) -> dict[str, pa.Array]:
    """Say for each event of a list from which row it comes, and as of when that row is."""
    rows, is_update = block.rows, block.is_update
    assert rows is not None and is_update is not None
    version_us = np.full(rows[-1] + 1, EARLIEST if listed_us is None else listed_us)
    np.maximum.at(version_us, rows, time_us)
    dated = np.zeros(len(version_us), np.bool_)
    version_us[rows[is_update]], dated[rows[is_update]] = time_us[is_update], True
    rows = rows[~is_update]
    is_change = by_value(block.core["activity"], UPDATE.__eq__, False)
    versions = Versions(version_us[rows], dated[rows], is_change)
    return {SNAPSHOT: versions.to_column(), ROW_BEGINS: row_beginnings(rows)}
