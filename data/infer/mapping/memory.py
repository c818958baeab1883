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
# None of these names a file, an address or a secret, as a query or a table of cases can.
KEPT: tuple[str, ...] = (*MAPPING, "timezone", "encoding", "time_format", "time_unit", "separator")
KEPT += ("sheet", "table")
_MOST_HEADERS = 100


@dataclass
class Known:
    """One header."""

    columns: list[str]
    given: dict[str, Any] = field(default_factory=dict)  # options, by their keywords
    milestones: list[str] = field(default_factory=list)  # found unasked; none in a history
    time_format: str | None = None  # the order of day and month that its times showed
    newest_first: bool | None = None
    no_steps: list[str] = field(default_factory=list)  # times whose values showed them to be none
    updated: str | None = None
    statuses: dict[str, str] = field(default_factory=dict)  # the categories of a desk's own ones
    has_changes: bool = False  # a row for each change of a field

    @property
    def steps(self) -> list[str]:
        """The milestones, whether they were found or given."""
        return self.milestones or list(self.given.get("milestone", ()))

    def needed(self) -> set[str]:
        """The keys of the columns without which its mapping cannot serve."""
        names = self.steps[:1]
        for role in MAPPING[:3]:
            value = self.given.get(role, ())
            names += [value] if isinstance(value, str) else value
        return keys(names)


class HeaderMemory:
    """Reading looks headers up here, and notes what it learns. The newest comes first."""

    def __init__(self, data: Iterable[dict[str, Any]] | None = None) -> None:
        self.headers = [Known(**entry) for entry in data or ()]
        self._new: list[Known] = []  # headers that were like none before
        self.products: dict[str, list[str]] = {}  # recognised exports, and their milestones
        self.ticket_system: str | None = None  # whose statuses the steps of a source are

    @property
    def milestones(self) -> list[str]:
        return [name for known in self.headers for name in known.steps]

    def with_newer(self, headers: Sequence[Known]) -> list[dict[str, Any]]:
        """What to store."""
        newer = [keys(known.columns) for known in headers]
        older = [known for known in self.headers if keys(known.columns) not in newer]
        return [asdict(known) for known in [*headers, *older][:_MOST_HEADERS]]

    def new_shapes(self) -> list[Known]:
        """What a live feed has shown of headers whose names do not tell their shape. The options
        of one request are not another's."""
        unusual = (k for k in self._new if not usual_roles(tuple(k.columns), ReadOptions()))
        return [replace(known, given={}, time_format=None, newest_first=None) for known in unusual]

    def note(
        self, names: list[str], given: dict[str, Any], milestones: list[str], akin: Known | None
    ) -> Known:
        """Files of one load that share a header share its entry."""
        if akin and keys(akin.columns) == keys(names):
            known = akin
            known.given, known.milestones = given, milestones
        else:
            known = replace(akin or Known([]), columns=names, given=given, milestones=milestones)
        others = [other for other in self.headers if other is not known]
        self.headers = [known, *others][:_MOST_HEADERS]
        self._new += [] if akin else [known]
        return known

    def knows(self, names: Sequence[str]) -> bool:
        return any(keys(known.columns) == keys(names) for known in self.headers)

    def recall(self, names: Sequence[str]) -> Known | None:
        """This header, or the nearest that has lost or gained columns, but none that was named."""
        now, best, most = keys(names), None, 0.0
        for known in self.headers:
            then = keys(known.columns)
            share = len(now & then) / len(now | then)
            akin = len(now & then) > 1 and (now <= then or then <= now or share >= 0.7)
            if akin and known.needed() <= now and share > most:
                best, most = known, share
        return best

    def spellings(self, names: Sequence[str]) -> dict[str, str]:
        """The names that an earlier header had in another letter case, and how it had them."""
        first = {name.casefold(): name for known in self.headers for name in known.columns}
        return {x: y for x in names if (y := first.get(x.casefold(), x)) not in names}

    def values(self, option: str) -> list[str]:
        """What was given for an option, with any header."""
        return list(dict.fromkeys(k.given[option] for k in self.headers if option in k.given))

    def encoding(self, head: bytes) -> str | None:
        """Return the encoding that was given for a header which these bytes hold."""
        for known in self.headers:
            if encoding := known.given.get("encoding"):
                text = key(head[: 1 << 16].decode(encoding, "replace"))
                if sum(name in text for name in keys(known.columns)) >= 0.7 * len(known.columns):
                    return encoding
        return None


@dataclass(frozen=True)
class InformedOptions(ReadOptions):
    """The options, and what stands in for those that were not given."""

    memory: HeaderMemory = field(default_factory=HeaderMemory)
    usual_zone: str | None = None  # the base's, which `timezone` repeats unless `own_zone`
    own_zone: bool = False
    usual_format: str | None = None  # yields to the evidence of the times themselves
    are_dates_swapped: bool | None = None  # as `time_format` says; it holds for one read only
    due: tuple[str, ...] = ()  # the deadlines; one that names a column makes it no milestone
    # The pipeline sets these by the size of all sources.
    block_bytes: int = 4 << 20
    is_large: bool = False
    uses_processes: bool = False

    def gives(self, option: str) -> bool:
        return self.own_zone if option == "timezone" else getattr(self, option) is not None


def informed(
    options: ReadOptions, memory: HeaderMemory | None = None, zone: str | None = None
) -> InformedOptions:
    if isinstance(options, InformedOptions) and memory is None:
        return options
    given = {one.name: getattr(options, one.name) for one in fields(ReadOptions)}
    given["timezone"] = options.timezone or zone
    if options.time_format in (SWAPPED, AS_WRITTEN):
        given |= {"time_format": None, "are_dates_swapped": options.time_format == SWAPPED}
    own_zone = bool(options.timezone)
    return InformedOptions(
        **given, memory=memory or HeaderMemory(), usual_zone=zone, own_zone=own_zone
    )


def memory_of(options: ReadOptions) -> HeaderMemory:
    return options.memory if isinstance(options, InformedOptions) else HeaderMemory()


def keys(names: Iterable[str]) -> set[str]:
    return {key(name) for name in names}
