"""The rules of a case base: when a case is finished, when it is due, and how time is counted."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from datetime import timedelta
from typing import Any

from cbr.data.errors import InputError, Option
from cbr.data.infer.zones import zone_named

from .clock import Clock, clock_for

CLASSES = ("none", "minor", "moderate", "severe")
STATES = ("at_risk", "overdue", "on_track", "dormant", "finished")  # in the order of urgency


def _rule(default: Any, text: str) -> Any:
    return field(default=default, metadata={"help": text})


@dataclass(frozen=True)
class Rules:
    """Each field is a flag of `cbr load` and `cbr config`, and a keyword of their Python twins."""

    end: tuple[str, ...] = _rule((), "An activity that finishes a case. Repeat for several.")
    reopen: tuple[str, ...] = _rule((), "An activity that opens a finished case again.")
    start: tuple[str, ...] = _rule((), "Only cases that begin with this activity are precedents.")
    quiet_after: str | None = _rule(None, "A case idle for this long, like 30d, has finished.")
    deadline: str | None = _rule(
        None,
        "A duration like 5d; a column of due dates or durations; "
        "or durations by value, like 'priority: high=1d, low=5d, *=3d'.",
    )
    bounds: str | None = _rule(
        None, "Duration over deadline where the delay classes change. Default: 1,1.25,2."
    )
    label: str | None = _rule(None, "A column of none, minor, moderate or severe.")
    ignore: tuple[str, ...] = _rule((), "A column that must not serve as a feature.")
    hours: str | None = _rule(None, "Count only working hours, like 'Mon-Fri 09:00-17:00'.")
    holidays: tuple[str, ...] = _rule((), "Days off: a country (DE), a region (DE-BY) or a date.")
    timezone: str | None = _rule(None, "The zone of local times, like Europe/Berlin. Default: UTC.")

    def changed(self, changes: Mapping[str, Any]) -> Rules:
        """These rules with some replaced. None keeps a rule, and empty text clears it."""
        defaults = {one.name: one.default for one in fields(self)}
        new: dict[str, Any] = {}
        for name, value in changes.items():
            if value is None:
                continue
            if defaults[name] == ():
                new[name] = tuple(
                    map(str, filter(None, [value] if isinstance(value, str) else value))
                )
            elif isinstance(value, timedelta):
                new[name] = f"{value.total_seconds():f}s"
            elif isinstance(value, tuple | list):
                new[name] = ",".join(map(str, value))
            else:
                new[name] = str(value) or None
        rules = replace(self, **new)
        rules._check()
        return rules

    def to_dict(self) -> dict[str, Any]:
        return {k: list(v) if isinstance(v, tuple) else v for k, v in asdict(self).items()}

    def shaping(self) -> dict[str, Any]:
        """The rules that fits and indexes depend on. One index answers any deadline."""
        return self.to_dict() | {"deadline": None, "bounds": None}

    @property
    def zone(self) -> str:
        return self.timezone or "UTC"

    @property
    def clock(self) -> Clock:
        return clock_for(self.zone, self.hours, self.holidays)

    @property
    def has_ends(self) -> bool:
        """Without a way to end, no case can be told to be open."""
        return bool(self.end or self.quiet_after)

    @property
    def quiet_us(self) -> int | None:
        return self.clock.duration_us(self.quiet_after) if self.quiet_after else None

    @property
    def limits(self) -> tuple[float, ...]:
        return tuple(float(part) for part in (self.bounds or "1,1.25,2").split(","))

    def _check(self) -> None:
        zone_named(self.zone)
        if self.clock and self.quiet_after and not self.quiet_us:
            raise InputError(
                Option("quiet_after"), f" takes a duration like 30d, not {self.quiet_after!r}"
            )
        if both := set(self.end) & set(self.reopen):
            raise InputError(
                f"{min(both)!r} cannot be both an ",
                Option("end"),
                " and a ",
                Option("reopen", "activity"),
            )
        try:
            first, second, third = self.limits
            if not 1 <= first < second < third < float("inf"):
                raise ValueError
        except ValueError:
            raise InputError(
                Option("bounds"),
                f" takes three rising numbers from 1, like 1,1.25,2, not {self.bounds!r}",
            ) from None
