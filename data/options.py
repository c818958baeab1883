"""How to read logs. `cbr.service.options.ReadKeywords` describes each option."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from .errors import InputError, Option


@dataclass(frozen=True)
class ReadOptions:
    """The options for reading logs. Whatever is not given is detected."""

    case: str | None = None
    activity: str | None = None
    time: str | Sequence[str] | None = None
    resource: str | None = None
    lifecycle: str | None = None
    start_time: str | None = None
    timezone: str | None = None
    encoding: str | None = None
    time_format: str | None = None
    time_unit: str | None = None
    separator: str | None = None
    sheet: str | None = None
    table: str | None = None
    query: str | None = None
    case_attributes: str | None = None
    object_type: str | None = None
    skip_bad_rows: bool = False
    rejects: str | None = None
    jobs: int | None = None
    milestone: str | Sequence[str] | None = None
    missing: str | None = None

    def __post_init__(self) -> None:
        """Check the options, and make `time` a name or a pair and `milestone` a tuple."""
        times, milestones = _to_names(self.time), _to_names(self.milestone)
        if self.missing not in (None, "closed", "keep"):
            raise InputError(Option("missing"), f" is closed or keep, not {self.missing!r}")
        if len(times) > 2:
            raise InputError(Option("time"), " names one column, or a date and a clock time")
        object.__setattr__(self, "time", times[0] if len(times) == 1 else times or None)
        object.__setattr__(self, "milestone", milestones or None)


def _to_names(value: str | Sequence[str] | None) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else tuple(dict.fromkeys(value or ()))
