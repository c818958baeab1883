"""What a base remembers of each header that it has read, so that the next file needs no options."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

from cbr.data.infer.roles import usual_roles
from cbr.data.infer.swapped_dates import AS_WRITTEN, SWAPPED
from cbr.data.options import ReadOptions
from cbr.data.text import key

MAPPING = ("case", "activity", "time", "resource", "lifecycle", "start_time", "milestone")
# Options that may hold a path, an address or a secret, like `query`, are never remembered.
KEPT: tuple[str, ...] = (*MAPPING, "timezone", "encoding", "time_format", "time_unit", "separator")
KEPT += ("sheet", "table")
_MOST_HEADERS = 100


@dataclass
class Known:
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

    def needed(self) -> set[str]:
        """Return the keys of the columns without which this mapping cannot be used."""
        names = self.steps[:1]
        for role in MAPPING[:3]:
            value = self.given.get(role, ())
            names += [value] if isinstance(value, str) else value
        return keys(names)


class HeaderMemory:
    """The headers that a base has read, newest first, and what the current read has recognised."""

    def __init__(self, data: Iterable[dict[str, Any]] | None = None) -> None:
        self.headers = [Known(**entry) for entry in data or ()]
        self._new: list[Known] = []  # headers that resembled no known one
        self.products: dict[str, list[str]] = {}  # recognised exports, and their milestones
        self.ticket_system: str | None = None  # set if the steps are that system's statuses

    @property
    def milestones(self) -> list[str]:
        return [name for known in self.headers for name in known.steps]

    def with_newer(self, headers: Sequence[Known]) -> list[dict[str, Any]]:
        """Return the data to store: `headers`, then the known ones that they do not replace."""
        newer = [keys(known.columns) for known in headers]
        older = [known for known in self.headers if keys(known.columns) not in newer]
        return [asdict(known) for known in [*headers, *older][:_MOST_HEADERS]]

    def new_shapes(self) -> list[Known]:
        """Return the new headers of a live feed whose names alone do not show their mapping.

        Their options are removed, because the options of one request do not apply to another.
        """
        unusual = (
            known for known in self._new if not usual_roles(tuple(known.columns), ReadOptions())
        )
        return [replace(known, given={}, time_format=None, newest_first=None) for known in unusual]

    def note(
        self,
        names: list[str],
        options: dict[str, Any],
        milestones: list[str],
        similar: Known | None,
    ) -> Known:
        """Remember a header and its options, starting from the entry of a `similar` header.

        Files of one load that share a header share its entry.
        """
        if similar and keys(similar.columns) == keys(names):
            known = similar
            known.given, known.milestones = options, milestones
        else:
            known = replace(
                similar or Known([]), columns=names, given=options, milestones=milestones
            )
        others = [other for other in self.headers if other is not known]
        self.headers = [known, *others][:_MOST_HEADERS]
        self._new += [] if similar else [known]
        return known

    def knows(self, names: Sequence[str]) -> bool:
        """Return whether exactly this header was read before."""
        return any(keys(known.columns) == keys(names) for known in self.headers)

    def recall(self, names: Sequence[str]) -> Known | None:
        """Return the entry of this header, or else of the most similar one.

        Columns may have been added or removed since, except for those that the mapping needs.
        """
        new_keys, best, best_share = keys(names), None, 0.0
        for known in self.headers:
            old_keys = keys(known.columns)
            share = len(new_keys & old_keys) / len(new_keys | old_keys)
            is_similar = len(new_keys & old_keys) > 1 and (
                new_keys <= old_keys or old_keys <= new_keys or share >= 0.7
            )
            if is_similar and known.needed() <= new_keys and share > best_share:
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
                text = key(head[: 1 << 16].decode(encoding, "replace"))
                if sum(name in text for name in keys(known.columns)) >= 0.7 * len(known.columns):
                    return encoding
        return None


@dataclass(frozen=True)
class InformedOptions(ReadOptions):
    """Read options, together with what the base remembers and what the pipeline chooses."""

    memory: HeaderMemory = field(default_factory=HeaderMemory)
    usual_zone: str | None = None  # also in `timezone`, unless the user gave another zone
    own_zone: bool = False
    usual_format: str | None = None  # remembered, so the times themselves may overrule it
    are_dates_swapped: bool | None = None  # set through `time_format`, for this read only
    due: tuple[str, ...] = ()  # the deadlines; a column that one names is not a milestone
    # The pipeline sets these by the size of all sources.
    block_bytes: int = 4 << 20
    is_large: bool = False
    uses_processes: bool = False

    def gives(self, option: str) -> bool:
        """Return whether the user gave this option for the current read."""
        return self.own_zone if option == "timezone" else getattr(self, option) is not None


def informed(
    options: ReadOptions, memory: HeaderMemory | None = None, zone: str | None = None
) -> InformedOptions:
    """Attach a base's memory and zone to options. Without a new memory, an existing one stays."""
    if isinstance(options, InformedOptions) and memory is None:
        return options
    values = {option.name: getattr(options, option.name) for option in fields(ReadOptions)}
    values["timezone"] = options.timezone or zone
    if options.time_format in (SWAPPED, AS_WRITTEN):
        values |= {"time_format": None, "are_dates_swapped": options.time_format == SWAPPED}
    own_zone = bool(options.timezone)
    return InformedOptions(
        **values, memory=memory or HeaderMemory(), usual_zone=zone, own_zone=own_zone
    )


def memory_of(options: ReadOptions) -> HeaderMemory:
    """Return the memory that is attached to the options, or an empty one."""
    return options.memory if isinstance(options, InformedOptions) else HeaderMemory()


def keys(names: Iterable[str]) -> set[str]:
    """Return the set of the normalized names."""
    return {key(name) for name in names}
