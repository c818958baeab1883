"""Find a table's header, and remember its mapping so that the next such file needs no options."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from cbr.data.infer.roles import count_role_names, try_find_roles
from cbr.data.infer.swapped_dates import AS_WRITTEN, SWAPPED
from cbr.data.options import ReadOptions
from cbr.data.text import to_key

MAPPING_OPTIONS = ("case", "activity", "time", "resource", "lifecycle", "start_time", "milestone")
# Options that may hold a path, an address or a secret, like `query`, are never remembered.
REMEMBERED_OPTIONS: tuple[str, ...] = (
    *MAPPING_OPTIONS,
    "timezone",
    "encoding",
    "time_format",
    "time_unit",
    "separator",
)
HEADER_SEARCH_ROWS = 50  # rows
_SURE_SCORE = 3
_VALUE = re.compile(r"^[\W\d]*$|\d[-/.:]\w+[-/.]\d|\d:\d\d")  # empty, a number or a time

Separator = TypeVar("Separator")
Cells = Sequence[str | None]
REMEMBERED_OPTIONS += ("sheet", "table")
_MAX_HEADERS = 100


@dataclass
class KnownHeader:
    """What a base remembers about the files with one header. The field names are stored."""

    columns: list[str]
    given: dict[str, Any] = field(default_factory=dict)  # options, by their keywords
    milestones: list[str] = field(default_factory=list)  # detected ones; none in a history
    time_format: str | None = None  # the order of day and month that its times showed
    newest_first: bool | None = None
    no_steps: list[str] = field(default_factory=list)  # time columns ruled out as milestones
    updated: str | None = None
    statuses: dict[str, str] = field(default_factory=dict)  # the categories of custom statuses
    has_changes: bool = False  # a row for each change of a field

    @property
    def steps(self) -> list[str]:
        """The milestones, whether they were found or given."""
        return self.milestones or list(self.given.get("milestone", ()))

    def get_required_keys(self) -> set[str]:
        """Return the keys of the columns without which this mapping cannot be used."""
        names = self.steps[:1]
        for role in MAPPING_OPTIONS[:3]:
            value = self.given.get(role, ())
            names += [value] if isinstance(value, str) else value
        return to_keys(names)


class HeaderMemory:
    """The headers that a base has read, newest first, and what the current read has recognised."""

    def __init__(self, data: Iterable[dict[str, Any]] | None = None) -> None:
        self.headers = [KnownHeader(**entry) for entry in data or ()]
        self._new: list[KnownHeader] = []  # headers that resembled no known one
        self.products: dict[str, list[str]] = {}  # recognised exports, and their milestones
        self.ticket_system: str | None = None  # set if the steps are that system's statuses

    @property
    def milestones(self) -> list[str]:
        return [name for known in self.headers for name in known.steps]

    def with_newer(self, headers: Sequence[KnownHeader]) -> list[dict[str, Any]]:
        """Return the data to store: `headers`, then the known ones that they do not replace."""
        newer = [to_keys(known.columns) for known in headers]
        older = [known for known in self.headers if to_keys(known.columns) not in newer]
        return [asdict(known) for known in [*headers, *older][:_MAX_HEADERS]]

    def get_new_headers(self) -> list[KnownHeader]:
        """Return the new headers of a live feed whose names alone do not show their mapping.

        Their options are removed, because the options of one request do not apply to another.
        """
        unusual = (
            known for known in self._new if not try_find_roles(tuple(known.columns), ReadOptions())
        )
        return [replace(known, given={}, time_format=None, newest_first=None) for known in unusual]

    def note(
        self,
        names: list[str],
        options: dict[str, Any],
        milestones: list[str],
        similar: KnownHeader | None,
    ) -> KnownHeader:
        """Remember a header and its options, starting from the entry of a `similar` header.

        Files of one load that share a header share its entry.
        """
        if similar and to_keys(similar.columns) == to_keys(names):
            known = similar
            known.given, known.milestones = options, milestones
        else:
            known = replace(
                similar or KnownHeader([]), columns=names, given=options, milestones=milestones
            )
        others = [other for other in self.headers if other is not known]
        self.headers = [known, *others][:_MAX_HEADERS]
        self._new += [] if similar else [known]
        return known

    def changes_resource(self, earlier: HeaderMemory) -> bool:
        """Return whether any header was given another resource column before."""
        return any(
            (old := earlier.recall(known.columns))
            and old.given.get("resource") != known.given.get("resource")
            for known in self.headers
        )

    def knows(self, names: Sequence[str]) -> bool:
        """Return whether exactly this header was read before."""
        return any(to_keys(known.columns) == to_keys(names) for known in self.headers)

    def recall(self, names: Sequence[str]) -> KnownHeader | None:
        """Return the entry of this header, or else of the most similar one.

        Columns may have been added or removed since, except for those that the mapping needs.
        """
        new_keys, best, best_share = to_keys(names), None, 0.0
        for known in self.headers:
            old_keys = to_keys(known.columns)
            share = len(new_keys & old_keys) / len(new_keys | old_keys)
            is_similar = len(new_keys & old_keys) > 1 and (
                new_keys <= old_keys or old_keys <= new_keys or share >= 0.7
            )
            if is_similar and known.get_required_keys() <= new_keys and share > best_share:
                best, best_share = known, share
        return best

    def spellings(self, names: Sequence[str]) -> dict[str, str]:
        """Map the names that an earlier header had in another letter case to that spelling."""
        first = {name.casefold(): name for known in self.headers for name in known.columns}
        return {
            name: spelling
            for name in names
            if (spelling := first.get(name.casefold(), name)) not in names
        }

    def values(self, option: str) -> list[str]:
        """Return the values that were given for an option, with any header."""
        return list(
            dict.fromkeys(known.given[option] for known in self.headers if option in known.given)
        )

    def encoding(self, head: bytes) -> str | None:
        """Return the encoding that was given for a header that occurs in these bytes."""
        for known in self.headers:
            if encoding := known.given.get("encoding"):
                text = to_key(head[: 1 << 16].decode(encoding, "replace"))
                if sum(name in text for name in to_keys(known.columns)) >= 0.7 * len(known.columns):
                    return encoding
        return None


@dataclass(frozen=True)
class OptionsWithMemory(ReadOptions):
    """Read options, together with what the base remembers and what the pipeline chooses."""

    memory: HeaderMemory = field(default_factory=HeaderMemory)
    base_zone: str | None = None  # also in `timezone`, unless the user gave another zone
    has_own_zone: bool = False
    usual_format: str | None = None  # remembered, so the times themselves may overrule it
    are_dates_swapped: bool | None = None  # set through `time_format`, for this read only
    due: tuple[str, ...] = ()  # the deadlines; a column that one names is not a milestone
    # The pipeline sets these by the size of all sources.
    chunk_bytes: int = 4 << 20
    is_large: bool = False
    uses_processes: bool = False

    def is_set(self, option: str) -> bool:
        """Return whether the user gave this option for the current read."""
        return self.has_own_zone if option == "timezone" else getattr(self, option) is not None


def with_memory(
    options: ReadOptions, memory: HeaderMemory | None = None, zone: str | None = None
) -> OptionsWithMemory:
    """Attach a base's memory and zone to options. Without a new memory, an existing one stays."""
    if isinstance(options, OptionsWithMemory) and memory is None:
        return options
    values = {option.name: getattr(options, option.name) for option in fields(ReadOptions)}
    values["timezone"] = options.timezone or zone
    if options.time_format in (SWAPPED, AS_WRITTEN):
        values |= {"time_format": None, "are_dates_swapped": options.time_format == SWAPPED}
    own_zone = bool(options.timezone)
    return OptionsWithMemory(
        **values, memory=memory or HeaderMemory(), base_zone=zone, has_own_zone=own_zone
    )


def get_memory(options: ReadOptions) -> HeaderMemory:
    """Return the memory that is attached to the options, or an empty one."""
    return options.memory if isinstance(options, OptionsWithMemory) else HeaderMemory()


def to_keys(names: Iterable[str]) -> set[str]:
    """Return the set of the normalized names."""
    return {to_key(name) for name in names}


class HeaderRow(NamedTuple):
    """The row that is likeliest to be a table's header.

    Attributes:
        place: Its index among the rows.
        score: How surely its names are those of a log.
        fit: The share of the rows that are as wide, or 0 if most have a single cell.
        words: The number of its cells that are words, and not numbers or times.
    """

    place: int
    score: int
    fit: float
    words: int


def find_header(rows: Iterable[Cells], options: ReadOptions) -> HeaderRow | None:
    """Find the header among the first rows, or return None if there are no rows.

    It is the first row with known names. Failing that, it is the first with the most words, since
    any row of data has a time where the header has a word.
    """
    top: list[tuple[int, int, int]] = []
    for place, cells in enumerate(islice(rows, HEADER_SEARCH_ROWS)):
        filled = [cell for cell in cells if cell]
        word_count = sum(not _VALUE.search(cell) for cell in filled)
        score = (
            _SURE_SCORE + 1
            if get_memory(options).knows(filled)
            else count_role_names(filled, options)
        )
        if score >= _SURE_SCORE:
            return HeaderRow(place, score, 1, word_count)
        top.append(
            (score if score > 1 and word_count == len(filled) else 0, word_count, len(cells))
        )
    if not top:
        return None
    place = max(range(len(top)), key=lambda row: top[row][:2])
    score, word_count, width = top[place]
    widths = [row[2] for row in top]
    is_table = width > 1 and widths.count(1) <= max(map(widths.count, set(widths) - {1}))
    return HeaderRow(place, score, is_table * widths.count(width) / len(top), word_count)


def choose_separator(
    rows_by_separator: Mapping[Separator, Iterable[Cells]], options: ReadOptions
) -> tuple[Separator, HeaderRow] | None:
    """Return the separator that splits a text into the best table, and that table's header."""
    headers = {}
    for separator, rows in rows_by_separator.items():
        if header := find_header(rows, options):
            if header.score >= _SURE_SCORE:
                return separator, header
            headers[separator] = header
    return max(headers.items(), key=lambda item: (item[1].fit > 0, *item[1][1:]), default=None)
