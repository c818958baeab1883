"""Decide a source's formats from the evidence of all its chunks.

Each worker summarizes which layouts fit its chunk. `FormatResolver` adds the summaries up to one
layout and one name for each column, and to the direction in which the rows are sorted.
"""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cbr.data import limits
from cbr.data.columns import Flags, Ints, encode_text, find_newest_until, max_time, to_codes
from cbr.data.errors import InputError, Option, join_messages
from cbr.data.formats.chunks import check_size, make_unique
from cbr.data.infer.attributes import AS_WRITTEN, DECIMAL_COMMA, NO_COMMA, THOUSANDS
from cbr.data.infer.mapping.headers import OptionsWithMemory
from cbr.data.infer.mapping.plan import MappingPlan
from cbr.data.infer.roles import OF_CASE, Roles, names_column, strip_marker
from cbr.data.infer.swapped_dates import DateStyles, check_not_swapped
from cbr.data.infer.time_formats import ORDERS, UNITS, find_date_order
from cbr.data.infer.times import ParsedTimes
from cbr.data.infer.zones import TimeKind
from cbr.data.log import CORE
from cbr.data.merge.ordering import diff_outside_repeated_hour
from cbr.data.text import quote_all, quote_text

from .map_rows import UNTIMED, ChunkNotes, MappedChunk

_FALLS_PER_STRAY_RISE = 20  # a file that is newest first may have one rise in this many falls
_FIRST_EVENTS = 20_000


class TimeEvidence(NamedTuple):
    """A summary of a chunk's times in one layout.

    Attributes:
        variant: A number that is equal for layouts that read the times alike.
        newest_us: For a ticket list without update times, the newest time that is not in the
            future.
        direction_counts: The rises and falls of the time, if the order of the rows matters.
    """

    variant: int
    span_us: tuple[int, int]
    newest_us: int | None
    direction_counts: Ints | None
    remarks: Counter[str]


class ChunkEvidence(NamedTuple):
    """What one chunk shows about how its source should be read.

    Attributes:
        times: A summary for each layout that fits the times.
        attributes: For each attribute and each layout that fits it, a variant as for the times.
    """

    notes: ChunkNotes
    activities: list[str]
    times: dict[str, TimeEvidence]
    attributes: dict[str, dict[str, int]]

    @staticmethod
    def from_chunk(mapped: MappedChunk, plan: MappingPlan) -> ChunkEvidence:
        if not mapped.core:
            return ChunkEvidence(mapped.notes, [], {}, {})
        activities = mapped.core["activity"].dictionary[: limits.ACTIVITIES + 1].to_pylist()
        parsed_times, variants = list(mapped.times.values()), _number_variants(mapped.times)
        times = {
            variant: _summarize_times(variant, parsed_times[variant], mapped, plan)
            for variant in set(variants.values())
        }
        return ChunkEvidence(
            mapped.notes,
            activities,
            {layout: times[variant] for layout, variant in variants.items()},
            {name: _number_variants(by_layout) for name, by_layout in mapped.attributes.items()},
        )

    @property
    def has_events(self) -> bool:
        return bool(self.activities)


def _number_variants(by_layout: Mapping[str, object]) -> dict[str, int]:
    """Map each layout to the index of the first layout that has the very same column."""
    identities = list(map(id, by_layout.values()))
    return {layout: identities.index(id(column)) for layout, column in by_layout.items()}


def _summarize_times(
    variant: int, reading: ParsedTimes, mapped: MappedChunk, plan: MappingPlan
) -> TimeEvidence:
    time_us, direction_counts = reading.us, None
    if plan.has_direction:
        in_hour = reading.kinds >= TimeKind.REPEATED
        direction_counts = _count_rises_and_falls(
            mapped.core["case"], time_us, in_hour, mapped.rows
        )
    newest_us = find_newest_until(time_us, time.time_ns() // 1000) if plan.is_undated_list else None
    span_us = int(time_us.min()), int(time_us.max())
    return TimeEvidence(variant, span_us, newest_us, direction_counts, reading.remarks)


def _count_rises_and_falls(ids: pa.Array, time_us: Ints, in_hour: Flags, rows: Ints | None) -> Ints:
    """Count how often the time rises and falls from one row to the next.

    Returns three pairs of rises and falls: within cases, overall, and overall including repeated
    hours. `rows` has each event's row, if a row can give two. Such rows may be sorted by either
    time.
    """
    rows = np.arange(len(time_us)) if rows is None else rows
    if len(ids) > _FIRST_EVENTS:  # the first events are usually enough
        first = slice(_FIRST_EVENTS)
        first_counts = _count_rises_and_falls(
            ids[first], time_us[first], in_hour[first], rows[first]
        )
        if _runs_forwards(first_counts):
            return first_counts
    case, counts = to_codes(encode_text(ids)), []
    edges = np.diff(rows, prepend=-1), np.diff(rows, append=-1)
    for edge in edges[: 1 + (not edges[0].all())]:
        positions = np.flatnonzero(edge)
        overall = diff_outside_repeated_hour(time_us[positions], in_hour[positions])
        positions = positions[np.argsort(case[positions], kind="stable")]
        within = diff_outside_repeated_hour(time_us[positions], in_hour[positions])[
            np.diff(case[positions]) == 0
        ]
        counts.append(_count_signs(within) + _count_signs(overall))
    return np.array(min(counts) + (_count_signs(np.diff(time_us)) if in_hour.any() else [0, 0]))


class _SortDirection:
    """The evidence on whether a source is sorted newest first, added up over its chunks.

    Such a source lists events that share a time in reverse.
    """

    def __init__(self) -> None:
        self.is_oldest_first = False
        self._counts = np.zeros(6, np.int64)

    def add(self, counts: Ints) -> None:
        self._counts += counts
        self.is_oldest_first |= _runs_forwards(self._counts)

    def is_newest_first(self, remembered: bool | None) -> bool | None:
        """Return whether the source is sorted newest first, or `remembered` if nothing shows it."""
        if self.is_oldest_first:
            return False
        _, falls_in_cases, rises, falls, rises_with_hour, falls_with_hour = self._counts.tolist()
        # In a repeated hour, one step may go the other way.
        is_falling = not rises and (falls > 1 or rises_with_hour < 2 < falls_with_hour)
        return True if falls_in_cases or (remembered is None and is_falling) else remembered


def _count_signs(differences: Ints) -> list[int]:
    return [int(np.count_nonzero(differences > 0)), int(np.count_nonzero(differences < 0))]


def _runs_forwards(counts: Ints) -> bool:
    return bool(counts[0] * _FALLS_PER_STRAY_RISE > counts[1])


class SourceFormats(NamedTuple):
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

    def restrict_to(self, evidence: ChunkEvidence) -> SourceFormats:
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
        self.direction, self.remarks = _SortDirection(), Counter[str]()
        self.newest_us: int | None = None
        self.edges_us: list[int] = []  # the spans of chunks that the layouts read differently


@dataclass
class _AttributeLayouts:
    """What the chunks so far show about the layouts of the attributes."""

    fitting: dict[str, list[str]] = field(default_factory=dict)  # for each attribute
    differing: set[str] = field(default_factory=set)  # those that some layout would rewrite
    ambiguous_dates: set[str] = field(default_factory=set)


class FormatResolver:
    """The evidence of a source's chunks, added in order, from which its formats are decided."""

    def __init__(self, plan: MappingPlan) -> None:
        self.plan = plan
        self.gaps: Counter[str] = Counter()  # by attribute
        self.uses_remembered_layout = False
        self.roles: Roles | None = None
        self.traces: list[pa.StringArray] = []
        self.remarks: Counter[str] = Counter()
        self.layout: str | None = None  # of the times, where it made a difference
        self.newest_first: bool | None = None
        self.converted: dict[str, str] = {}  # attributes that were rewritten, and by which layout
        self.doubtful: list[str] = []  # attributes left as written for want of evidence
        self._styles: Counter[tuple[str, DateStyles]] = Counter()  # unless an option settles them
        self._time_layouts: list[str] = []
        self._totals: dict[str, _TimeTotals] = defaultdict(_TimeTotals)
        self._example = ""
        self._attributes = _AttributeLayouts()
        self._names: dict[str, str] = {}

    @property
    def options(self) -> OptionsWithMemory:
        return self.plan.options

    def add(self, evidence: ChunkEvidence) -> None:
        """Add the evidence of the next chunk, and rule out the layouts that do not fit it."""
        notes = evidence.notes
        self.remarks.update(notes.remarks)
        self.traces += [notes.traces] if notes.traces else []
        if not evidence.has_events:
            return
        self._check_roles(notes)
        self._narrow_times(evidence)
        self._name_attributes(list(evidence.attributes))
        self.gaps.update(notes.gaps)
        if self.options.are_dates_swapped is None:
            self._styles.update(notes.styles)
        for name, variants in evidence.attributes.items():
            if variants:
                self._attributes.fitting[name] = [
                    layout
                    for layout in self._attributes.fitting.get(name, variants)
                    if layout in variants
                ]
                if any(
                    variants[layout] != variants[AS_WRITTEN]
                    for layout in self._attributes.fitting[name]
                ):
                    self._attributes.differing.add(name)
                if len({variants[layout] for layout in ORDERS if layout in variants}) > 1:
                    self._attributes.ambiguous_dates.add(name)
        self._attributes.differing = {
            name for name in self._attributes.differing if len(self._attributes.fitting[name]) > 1
        }

    def is_settled(self, evidence: ChunkEvidence, formats: SourceFormats) -> bool:
        """Return whether no later chunk can overrule the formats in which this one was read."""
        columns = [[times.variant for times in evidence.times.values()]]
        columns += [list(variants.values()) for variants in evidence.attributes.values()]
        is_forwards = all(
            self._totals[layout].direction.is_oldest_first for layout in self._time_layouts
        )
        return (
            not any(map(any, columns))
            and (is_forwards or not self.plan.has_direction)
            and not (formats.newest_first or self.plan.is_undated_list)
            and formats.names.items() <= self._names.items()
        )

    def decide(self, may_guess: bool = False) -> SourceFormats:
        """Choose among the layouts that fit all chunks.

        Ambiguous times are an error, unless `may_guess` is set.
        """
        if self._example:
            self.layout = self._decide_times(self._time_layouts, may_guess)
        layout = self.layout or self._time_layouts[0]
        for name in sorted(self._attributes.differing):
            self._attributes.fitting[name] = [self._decide_attribute(name)]
            if self._attributes.fitting[name] != [AS_WRITTEN]:
                self.converted[self._names[name]] = self._attributes.fitting[name][0]
        totals, known = self._totals[layout], self.plan.known
        self.remarks.update(totals.remarks)
        self.newest_first = totals.direction.is_newest_first(known.newest_first) if known else None
        attributes = {name: layouts[0] for name, layouts in self._attributes.fitting.items()}
        is_reversed = bool(self.newest_first and self.plan.has_direction)
        return SourceFormats(layout, attributes, self._names, is_reversed, totals.newest_us)

    def finish(self) -> SourceFormats | None:
        """Decide for a whole source and remember the result, unless the source had no events."""
        check_not_swapped(self._styles)
        if not self._time_layouts:
            return None
        formats = self.decide()
        if known := self.plan.known:
            known.newest_first = self.newest_first
            shown = [
                layout for layout in (self.layout, *self.converted.values()) if layout in ORDERS
            ]
            known.time_format = next(iter(shown), known.time_format)
        return formats

    def count_date_gaps(self) -> list[tuple[str, int]]:
        """Return the attributes with dates, and how many of their cells hold no time."""
        dated = (
            name
            for name, layouts in self._attributes.fitting.items()
            if NO_COMMA not in layouts and {*layouts} & {*ORDERS}
        )
        return [(self._names[name], self.gaps[name]) for name in dated if self.gaps[name]]

    def check_complete(self) -> None:
        """Refuse a source in which a required column was absent from every chunk."""
        if not self._time_layouts and self.remarks[UNTIMED]:
            option = Option("milestone" if self.plan.milestones else "time")
            raise InputError("no event has a time; name the column of times with ", option)
        for role, name in zip(Roles._fields, self.roles or (), strict=False):
            if not name and names_column(wanted := getattr(self.options, role)):
                columns = quote_all(list(self._names.values()))
                raise InputError(
                    Option(role), f" {quote_text(wanted)} is not among the attributes {columns}"
                )

    @property
    def _remembered_layout(self) -> str | None:
        """The layout that the base remembers for this header."""
        return self.options.usual_format or (
            self.plan.known.time_format if self.plan.known else None
        )

    def _check_roles(self, notes: ChunkNotes) -> None:
        assert notes.roles
        for role, old, new in zip(
            Roles._fields, self.roles or notes.roles, notes.roles, strict=True
        ):
            if old and new and old != new:
                raise InputError(
                    f"the {role} is in {quote_text(old)} and later in {quote_text(new)}",
                    "; choose with ",
                    Option(role),
                )
        both = zip(self.roles or notes.roles, notes.roles, strict=True)
        self.roles = Roles._make(old or new for old, new in both)

    def _narrow_times(self, evidence: ChunkEvidence) -> None:
        notes, times = evidence.notes, evidence.times
        before = self._time_layouts or list(times)
        self._time_layouts = [layout for layout in before if layout in times]
        if not self._time_layouts:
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
        if differ := len({times[layout].variant for layout in self._time_layouts}) > 1:
            self._example = self._example or notes.example
        if len(self._time_layouts) == 1:
            self.layout = self._time_layouts[0]
        for layout in self._time_layouts:
            totals, (_, span_us, newest_us, direction_counts, remarks) = (
                self._totals[layout],
                times[layout],
            )
            totals.edges_us += span_us if differ else ()
            totals.newest_us = max_time(totals.newest_us, newest_us)
            totals.remarks.update(remarks)
            if direction_counts is not None:
                totals.direction.add(direction_counts)

    def _decide_times(self, layouts: list[str], may_guess: bool) -> str:
        if len(layouts) > 1 and self._remembered_layout in layouts:
            self.uses_remembered_layout = True
            return self._remembered_layout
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
                f"times like {self._example} are ambiguous; give ",
                join_messages(" or ", suggestions),
            )
        return layouts[0]

    def _decide_attribute(self, name: str) -> str:
        layouts = [layout for layout in self._attributes.fitting[name] if layout != AS_WRITTEN]
        if NO_COMMA in layouts:
            return AS_WRITTEN
        if DECIMAL_COMMA in layouts and THOUSANDS not in layouts:
            return DECIMAL_COMMA
        explicit, remembered = self.options.time_format, self._remembered_layout
        for layout in (
            explicit,
            find_date_order(explicit),
            self.layout,
            remembered,
            find_date_order(remembered),
        ):
            if layout in layouts:
                return layout
        orders = [layout for layout in layouts if layout in ORDERS]
        if len(orders) == 1 or (orders and name not in self._attributes.ambiguous_dates):
            return orders[0]
        self.doubtful.append(self._names[name])
        return AS_WRITTEN

    def _name_attributes(self, columns: list[str]) -> None:
        """Name new attributes. If a case's and an event's share a name, the event's keeps it."""
        new = [column for column in columns if column not in self._names]
        taken = {*CORE, *self._names.values()}
        for column in sorted(
            new, key=lambda column: (column.startswith(OF_CASE), strip_marker(column) in CORE)
        ):
            name = strip_marker(self.plan.spellings.get(column, column))
            if name in taken:
                name = make_unique(
                    ("case:" if column.startswith(OF_CASE) else "event:") + name, taken
                )
            self._names[column] = name
            taken.add(name)
        check_size(0, len(self._names))
