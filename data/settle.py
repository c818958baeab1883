"""From the drafts of one source to batches, with one layout and one name for each column.

A draft passes at once if every layout still open reads it alike, as with ISO times. Otherwise it
waits, in a temporary file if need be, until later rows have decided.
"""

from __future__ import annotations

import pickle
from collections import Counter
from collections.abc import Iterator
from tempfile import SpooledTemporaryFile

import pyarrow as pa

from .attributes import AS_WRITTEN, DECIMAL_COMMA, NO_COMMA, THOUSANDS
from .drafts import UNTIMED, Draft
from .errors import InputError
from .layouts import ORDERS, UNITS, order_of
from .log import CORE
from .options import ReadOptions
from .roles import OF_CASE, Roles, bare, flag, is_wanted
from .rows import check_size, unused
from .text import listed, quoted

_WAITING_BYTES = 128 << 20


class Settler:
    def __init__(self, options: ReadOptions) -> None:
        self.options = options
        self.roles: Roles | None = None
        self.events = 0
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

    def add(self, draft: Draft) -> Iterator[pa.Table]:
        self.remarks.update(draft.remarks)
        if not draft.core:
            return
        self._check_roles(draft)
        self._narrow_times(draft)
        self._name(list(draft.attributes))
        for name, versions in draft.attributes.items():
            if versions:
                self._open[name] = [x for x in self._open.get(name, versions) if x in versions]
                if any(versions[x] is not versions[AS_WRITTEN] for x in self._open[name]):
                    self._differing.add(name)
                if len({id(versions[x]) for x in ORDERS if x in versions}) > 1:
                    self._two_ways.add(name)
        self._differing = {name for name in self._differing if len(self._open[name]) > 1}
        if self._differing or (self._example and len(self._times or ()) > 1):
            self._waiting = self._waiting or SpooledTemporaryFile(_WAITING_BYTES)  # noqa: SIM115
            pickle.dump(draft, self._waiting, pickle.HIGHEST_PROTOCOL)
            self._count += 1
        else:
            yield from self._release()
            yield self._table(draft)

    def finish(self) -> Iterator[pa.Table]:
        if self._times and self._example:
            self._times = [self._decide_times(self._times)]
            self.layout = self._times[0]
        for name in sorted(self._differing):
            self._open[name] = [self._decide_attribute(name)]
            if self._open[name] != [AS_WRITTEN]:
                self.converted[self._names[name]] = self._open[name][0]
        yield from self._release()

    def check_complete(self) -> None:
        """Refuse a source that lacked a column in all its blocks."""
        if not self.events and self.remarks[UNTIMED]:
            raise InputError("no event has a time; name the column of times with --time")
        for role, name in zip(Roles._fields, self.roles or (), strict=False):
            if not name and is_wanted(wanted := getattr(self.options, role)):
                columns = listed(list(self._names.values()))
                raise InputError(
                    f"{flag(role)} {quoted(wanted)} is not among the attributes {columns}"
                )

    def close(self) -> None:
        if self._waiting:
            self._waiting.close()
        self._waiting, self._count = None, 0

    def _release(self) -> Iterator[pa.Table]:
        if self._waiting:
            self._waiting.seek(0)
            for _ in range(self._count):
                yield self._table(pickle.load(self._waiting))
            self.close()

    def _table(self, draft: Draft) -> pa.Table:
        assert self._times
        reading = draft.times[self._times[0]]
        self.remarks.update(reading.remarks)
        self.events += len(reading.us)
        core = draft.core | {"time": reading.to_arrow()}
        columns = {name: core[name] for name in CORE}
        for name, versions in draft.attributes.items():
            if versions:
                columns[self._names[name]] = versions[self._open[name][0]]
        return pa.table(columns)

    def _check_roles(self, draft: Draft) -> None:
        assert draft.roles
        for role, old, new in zip(
            Roles._fields, self.roles or draft.roles, draft.roles, strict=True
        ):
            if old and new and old != new:
                raise InputError(
                    f"the {role} is in {quoted(old)} and later in {quoted(new)}; "
                    f"choose with {flag(role)}"
                )
        both = zip(self.roles or draft.roles, draft.roles, strict=True)
        self.roles = Roles._make(old or new for old, new in both)

    def _narrow_times(self, draft: Draft) -> None:
        before = self._times or list(draft.times)
        self._times = [layout for layout in before if layout in draft.times]
        if not self._times:
            odd = next((draft.misfits[x] for x in before if x in draft.misfits), draft.example)
            raise InputError(
                f"the time {odd} has another format than those before it; "
                "say which is right with --time-format or --time-unit"
            )
        first = draft.times[self._times[0]]
        if len(before) > 1 or self.events == 0:
            self._note_differences(draft, any(draft.times[x] is not first for x in self._times))

    def _note_differences(self, draft: Draft, differ: bool) -> None:
        assert self._times
        if differ:
            self._example = self._example or draft.example
            for layout in self._times:
                us = draft.times[layout].us
                low, high = self._spans.get(layout, (us[0], us[0]))
                self._spans[layout] = min(low, us.min()), max(high, us.max())
        if len(self._times) == 1:
            self.layout = self._times[0]

    def _decide_times(self, layouts: list[str]) -> str:
        if "year-first" in layouts and len(layouts) > 1:
            # Few write 31.3.10 for 2031. It stays a rival only if it makes the log more compact.
            span = {x: self._spans[x][1] - self._spans[x][0] for x in layouts}
            if span["year-first"] > min(span[x] for x in layouts if x != "year-first"):
                layouts = [x for x in layouts if x != "year-first"]
        if len(layouts) > 1:
            flags = " or ".join(f"--time-{'unit' if x in UNITS else 'format'} {x}" for x in layouts)
            raise InputError(f"times like {self._example} are ambiguous; give {flags}")
        return layouts[0]

    def _decide_attribute(self, name: str) -> str:
        layouts = [layout for layout in self._open[name] if layout != AS_WRITTEN]
        if NO_COMMA in layouts:
            return AS_WRITTEN
        if DECIMAL_COMMA in layouts and THOUSANDS not in layouts:
            return DECIMAL_COMMA
        for layout in (self.options.time_format, order_of(self.options.time_format), self.layout):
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
            name = bare(column)
            if name in taken:
                name = unused(("case:" if column.startswith(OF_CASE) else "event:") + name, taken)
            self._names[column] = name
            taken.add(name)
        check_size(0, len(self._names))
