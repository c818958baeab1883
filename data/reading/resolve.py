"""Add up the evidence of a source's blocks to one layout and one name for each column."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import NamedTuple

import pyarrow as pa

from cbr.data.columns import latest
from cbr.data.errors import InputError, Option, joined
from cbr.data.formats.raw import check_size, unused
from cbr.data.infer.attributes import AS_WRITTEN, DECIMAL_COMMA, NO_COMMA, THOUSANDS
from cbr.data.infer.mapping.memory import InformedOptions
from cbr.data.infer.mapping.plan import Plan
from cbr.data.infer.roles import OF_CASE, Roles, bare, is_wanted
from cbr.data.infer.swapped_dates import DateStyles, check_not_swapped
from cbr.data.infer.time_formats import ORDERS, UNITS, order_of
from cbr.data.log import CORE
from cbr.data.text import listed, quoted

from .blocks import UNTIMED, BlockNotes
from .direction import Direction
from .evidence import Evidence


class Formats(NamedTuple):
    """The formats in which a source is read.

    Attributes:
        time: The layout of its times.
        attributes: The layout of each attribute.
        names: The name under which each attribute is stored.
        listed_us: For a ticket list without update times, its newest time.
    """

    time: str
    attributes: dict[str, str]
    names: dict[str, str]
    newest_first: bool
    listed_us: int | None

    def of_block(self, evidence: Evidence) -> Formats:
        """Reduce the formats to a form that is equal for all formats that read a chunk alike."""
        filled = {name: variants for name, variants in evidence.attributes.items() if variants}
        return self._replace(
            time=list(evidence.times)[evidence.times[self.time].variant],
            attributes={
                name: list(filled[name])[filled[name][self.attributes[name]]] for name in filled
            },
            names={name: self.names[name] for name in filled},
        )


class _TimeTotals:
    """A summary of the times of all chunks so far, in one layout."""

    def __init__(self) -> None:
        self.direction, self.remarks = Direction(), Counter[str]()
        self.newest_us: int | None = None
        self.edges_us: list[int] = []  # the spans of chunks that the layouts read differently


class FormatResolver:
    """The evidence of a source's chunks, added in order, from which its formats are decided."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.gaps: Counter[str] = Counter()  # by attribute
        self.as_before = False
        self.roles: Roles | None = None
        self.traces: list[pa.StringArray] = []
        self.remarks: Counter[str] = Counter()
        self.layout: str | None = None  # of the times, where it made a difference
        self.newest_first: bool | None = None
        self.converted: dict[str, str] = {}  # attributes that were rewritten, and by which layout
        self.doubtful: list[str] = []  # attributes left as written for want of evidence
        self._styles: Counter[tuple[str, DateStyles]] = Counter()  # unless an option settles them
        self._times: list[str] = []
        self._totals: dict[str, _TimeTotals] = defaultdict(_TimeTotals)
        self._example = ""
        self._open: dict[str, list[str]] = {}
        self._differing: set[str] = set()  # attributes that some layout would rewrite
        self._two_ways: set[str] = set()
        self._names: dict[str, str] = {}

    @property
    def options(self) -> InformedOptions:
        return self.plan.options

    def add(self, evidence: Evidence) -> None:
        """Add the evidence of the next chunk, and rule out the layouts that do not fit it."""
        notes = evidence.notes
        self.remarks.update(notes.remarks)
        self.traces += [notes.traces] if notes.traces else []
        if not evidence.has_events:
            return
        self._check_roles(notes)
        self._narrow_times(evidence)
        self._name(list(evidence.attributes))
        self.gaps.update(notes.gaps)
        if self.options.are_dates_swapped is None:
            self._styles.update(notes.styles)
        for name, variants in evidence.attributes.items():
            if variants:
                self._open[name] = [
                    layout for layout in self._open.get(name, variants) if layout in variants
                ]
                if any(variants[layout] != variants[AS_WRITTEN] for layout in self._open[name]):
                    self._differing.add(name)
                if len({variants[layout] for layout in ORDERS if layout in variants}) > 1:
                    self._two_ways.add(name)
        self._differing = {name for name in self._differing if len(self._open[name]) > 1}

    def is_settled(self, evidence: Evidence, formats: Formats) -> bool:
        """Return whether no later chunk can overrule the formats in which this one was read."""
        columns = [[times.variant for times in evidence.times.values()]]
        columns += [list(variants.values()) for variants in evidence.attributes.values()]
        is_forwards = all(self._totals[layout].direction.is_oldest_first for layout in self._times)
        return (
            not any(map(any, columns))
            and (is_forwards or not self.plan.has_direction)
            and not (formats.newest_first or self.plan.is_undated_list)
            and formats.names.items() <= self._names.items()
        )

    def decide(self, may_guess: bool = False) -> Formats:
        """Choose among the layouts that fit all chunks.

        Ambiguous times are an error, unless `may_guess` is set.
        """
        if self._example:
            self.layout = self._decide_times(self._times, may_guess)
        layout = self.layout or self._times[0]
        for name in sorted(self._differing):
            self._open[name] = [self._decide_attribute(name)]
            if self._open[name] != [AS_WRITTEN]:
                self.converted[self._names[name]] = self._open[name][0]
        totals, known = self._totals[layout], self.plan.known
        self.remarks.update(totals.remarks)
        self.newest_first = totals.direction.is_newest_first(known.newest_first) if known else None
        attributes = {name: layouts[0] for name, layouts in self._open.items()}
        is_reversed = bool(self.newest_first and self.plan.has_direction)
        return Formats(layout, attributes, self._names, is_reversed, totals.newest_us)

    def finish(self) -> Formats | None:
        """Decide for a whole source and remember the result, unless the source had no events."""
        check_not_swapped(self._styles)
        if not self._times:
            return None
        formats = self.decide()
        if known := self.plan.known:
            known.newest_first = self.newest_first
            shown = [
                layout for layout in (self.layout, *self.converted.values()) if layout in ORDERS
            ]
            known.time_format = next(iter(shown), known.time_format)
        return formats

    def dates_with_gaps(self) -> list[tuple[str, int]]:
        """Return the attributes with dates, and how many of their cells hold no time."""
        dated = (
            name
            for name, layouts in self._open.items()
            if NO_COMMA not in layouts and {*layouts} & {*ORDERS}
        )
        return [(self._names[name], self.gaps[name]) for name in dated if self.gaps[name]]

    def check_complete(self) -> None:
        """Refuse a source in which a required column was absent from every chunk."""
        if not self._times and self.remarks[UNTIMED]:
            option = Option("milestone" if self.plan.milestones else "time")
            raise InputError("no event has a time; name the column of times with ", option)
        for role, name in zip(Roles._fields, self.roles or (), strict=False):
            if not name and is_wanted(wanted := getattr(self.options, role)):
                columns = listed(list(self._names.values()))
                raise InputError(
                    Option(role), f" {quoted(wanted)} is not among the attributes {columns}"
                )

    @property
    def _usual(self) -> str | None:
        """The layout that the base remembers for this header."""
        return self.options.usual_format or (
            self.plan.known.time_format if self.plan.known else None
        )

    def _check_roles(self, notes: BlockNotes) -> None:
        assert notes.roles
        for role, old, new in zip(
            Roles._fields, self.roles or notes.roles, notes.roles, strict=True
        ):
            if old and new and old != new:
                raise InputError(
                    f"the {role} is in {quoted(old)} and later in {quoted(new)}",
                    "; choose with ",
                    Option(role),
                )
        both = zip(self.roles or notes.roles, notes.roles, strict=True)
        self.roles = Roles._make(old or new for old, new in both)

    def _narrow_times(self, evidence: Evidence) -> None:
        notes, times = evidence.notes, evidence.times
        before = self._times or list(times)
        self._times = [layout for layout in before if layout in times]
        if not self._times:
            time = next(
                (notes.misfits[layout] for layout in before if layout in notes.misfits),
                notes.example,
            )
            raise InputError(
                f"the time {time} has another format than those before it; "
                "say which is right with ",
                Option("time_format"),
                " or ",
                Option("time_unit"),
            )
        if differ := len({times[layout].variant for layout in self._times}) > 1:
            self._example = self._example or notes.example
        if len(self._times) == 1:
            self.layout = self._times[0]
        for layout in self._times:
            totals, (_, span_us, newest_us, direction_counts, remarks) = (
                self._totals[layout],
                times[layout],
            )
            totals.edges_us += span_us if differ else ()
            totals.newest_us = latest(totals.newest_us, newest_us)
            totals.remarks.update(remarks)
            if direction_counts is not None:
                totals.direction.add(direction_counts)

    def _decide_times(self, layouts: list[str], may_guess: bool) -> str:
        if len(layouts) > 1 and self._usual in layouts:
            self.as_before = True
            return self._usual
        if "year-first" in layouts and len(layouts) > 1:
            # Few write 31.3.10 for 2031, so year-first stays only if it gives the shortest span.
            span = {
                layout: max(self._totals[layout].edges_us) - min(self._totals[layout].edges_us)
                for layout in layouts
            }
            if span["year-first"] > min(
                span[layout] for layout in layouts if layout != "year-first"
            ):
                layouts = [layout for layout in layouts if layout != "year-first"]
        if len(layouts) > 1 and not may_guess:
            suggestions = [
                Option("time_unit" if layout in UNITS else "time_format", layout)
                for layout in layouts
            ]
            raise InputError(
                f"times like {self._example} are ambiguous; give ", joined(" or ", suggestions)
            )
        return layouts[0]

    def _decide_attribute(self, name: str) -> str:
        layouts = [layout for layout in self._open[name] if layout != AS_WRITTEN]
        if NO_COMMA in layouts:
            return AS_WRITTEN
        if DECIMAL_COMMA in layouts and THOUSANDS not in layouts:
            return DECIMAL_COMMA
        explicit, remembered = self.options.time_format, self._usual
        for layout in (explicit, order_of(explicit), self.layout, remembered, order_of(remembered)):
            if layout in layouts:
                return layout
        orders = [layout for layout in layouts if layout in ORDERS]
        if len(orders) == 1 or (orders and name not in self._two_ways):
            return orders[0]
        self.doubtful.append(self._names[name])
        return AS_WRITTEN

    def _name(self, columns: list[str]) -> None:
        """Name new attributes. If a case's and an event's share a name, the event's keeps it."""
        new = [column for column in columns if column not in self._names]
        taken = {*CORE, *self._names.values()}
        for column in sorted(
            new, key=lambda column: (column.startswith(OF_CASE), bare(column) in CORE)
        ):
            name = bare(self.plan.spellings.get(column, column))
            if name in taken:
                name = unused(("case:" if column.startswith(OF_CASE) else "event:") + name, taken)
            self._names[column] = name
            taken.add(name)
        check_size(0, len(self._names))
