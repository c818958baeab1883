"""What a base remembers of each header that it has read, so that the next file needs no options."""

from __future__ import annotations

import codecs
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from cbr.data.infer.roles import key
from cbr.data.options import ReadOptions

MAPPING = ("case", "activity", "time", "resource", "lifecycle", "start_time", "milestone")
# None of these names a file, an address or a secret, as a query or a table of cases can.
KEPT = (*MAPPING, "timezone", "encoding", "time_format", "time_unit", "separator", "sheet")
_MOST_HEADERS = 100


@dataclass
class Known:
    """One header."""

    columns: list[str]
    given: dict[str, Any] = field(default_factory=dict)  # options, by their keywords
    milestones: list[str] = field(default_factory=list)  # found unasked; none in a history
    time_format: str | None = None  # the order of day and month that its times showed
    newest_first: bool = False

    def named(self) -> set[str]:
        """The keys of the columns that the options name."""
        values = (self.given.get(role) or [] for role in MAPPING)
        names = (name for v in values for name in ([v] if isinstance(v, str) else v))
        return set(map(key, names)) & keys(self.columns)


class HeaderMemory:
    """Reading looks headers up here, and notes what it learns. The newest comes first."""

    def __init__(self, data: Iterable[dict[str, Any]] | None = None) -> None:
        self.headers = [Known(**entry) for entry in data or ()]
        self.learned: list[Known] = []
        self.products: set[str] = set()  # whose exports were recognised

    def to_data(self) -> list[dict[str, Any]]:
        return [asdict(known) for known in self.headers]

    def note(self, new: Known) -> None:
        others = [known for known in self.headers if keys(known.columns) != keys(new.columns)]
        self.headers = [new, *others][:_MOST_HEADERS]
        self.learned.append(new)

    def knows(self, names: Sequence[str]) -> bool:
        return any(keys(known.columns) == keys(names) for known in self.headers)

    def recall(self, names: Sequence[str]) -> Known | None:
        """This header, or the nearest that has lost or gained columns, but none that was named."""
        now, best, most = keys(names), None, 0.0
        for known in self.headers:
            then = keys(known.columns)
            share = len(now & then) / len(now | then)
            needed = known.named() - set(map(key, known.given.get("milestone", [])[1:]))
            akin = len(now & then) > 1 and (now <= then or then <= now or share >= 0.7)
            if akin and needed <= now and share > most:
                best, most = known, share
        return best

    def values(self, option: str) -> list[str]:
        """What was given for an option, with any header."""
        return list(dict.fromkeys(k.given[option] for k in self.headers if option in k.given))

    def encoding(self, head: bytes) -> str | None:
        """That of a header which these bytes hold, unless they are plainly UTF-8."""
        with suppress(UnicodeDecodeError):
            if not codecs.getincrementaldecoder("utf-8")().decode(head).isascii():
                return None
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
    usual_zone: str | None = None  # the base's
    usual_format: str | None = None  # yields to the evidence of the times themselves


def informed(
    options: ReadOptions, memory: HeaderMemory | None = None, zone: str | None = None
) -> InformedOptions:
    if isinstance(options, InformedOptions) and memory is None:
        return options
    given = {one.name: getattr(options, one.name) for one in fields(ReadOptions)}
    return InformedOptions(**given, memory=memory or HeaderMemory(), usual_zone=zone)


def memory_of(options: ReadOptions) -> HeaderMemory:
    return options.memory if isinstance(options, InformedOptions) else HeaderMemory()


def keys(names: Iterable[str]) -> set[str]:
    return {key(name) for name in names}
