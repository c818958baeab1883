"""The rules of a case base: when a case is finished, when it is due, and how time is counted."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

from cbr.data.errors import InputError, Option
from cbr.data.profiles.profile import PROFILES, Profile, ticket_system
from cbr.data.text import folded, nearest_name, quoted

from .calendars import Calendars
from .clock import Clock
from .slas import ALL, DEFAULT, Sla, about, as_names, as_text

CLASSES = ("none", "minor", "moderate", "severe")
STATES = ("at_risk", "overdue", "no_estimate", "on_track", "dormant", "finished")  # by urgency


def _rule(default: Any, text: str) -> Any:
    return field(default=default, metadata={"help": text})


@dataclass(frozen=True)
class Rules:
    """Each field with a help is a flag of `cbr load` and `cbr config`, and a keyword of their
    Python twins. They are the default SLA; `under` gives the rules of a named one."""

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
    use: tuple[str, ...] = _rule((), "A column that is a feature even if it looks like hindsight.")
    hours: str | None = _rule(
        None,
        "Count only working hours, like 'Mon-Fri 09:00-17:00'; "
        "or by value, like 'priority: P1=24/7, *=Mon-Fri 9-17'.",
    )
    holidays: tuple[str, ...] = _rule((), "Days off: a country (DE), a region (DE-BY) or a date.")
    timezone: str | None = _rule(None, "The zone of local times, like Europe/Berlin. Default: UTC.")
    pause: tuple[str, ...] = _rule((), "A step, or COLUMN=VALUE, that stops the clock. Repeatable.")
    show: tuple[str, ...] = _rule((), "A column to put beside each verdict. Repeat for several.")
    ticket_system: str | None = _rule(
        None, "The system whose statuses the steps are, like Jira or other. Default: recognised."
    )
    sla: tuple[Sla, ...] = ()
    inferred_end: tuple[str, ...] = ()  # the ends that the logs showed, whatever `end` names
    scope: Sla | None = None  # the named SLA that these are the rules of

    def changed(self, changes: Mapping[str, Any]) -> Rules:
        """These rules with some replaced. None keeps a rule, and empty text clears it."""
        defaults = {one.name: one.default for one in fields(self)}
        new: dict[str, Any] = {}
        for name, value in changes.items():
            if value is None:
                continue
            if name == "sla":
                if value and not isinstance(value, Mapping):
                    raise InputError("sla needs a table for each SLA, as under [sla.response]")
                new[name] = tuple(Sla.of(*one) for one in dict(value).items())
            else:
                new[name] = as_names(value) if defaults[name] == () else as_text(value) or None
        if not new:
            return self
        rules = replace(self, **new)
        for one in rules.each():
            with about(one.scope):
                one._check()
        return rules

    def under(self, name: str | None) -> Rules:
        """The rules of one SLA."""
        if not name or name == DEFAULT:
            return self
        sla = next((one for one in self.sla if one.name == name), None)
        if sla is None:
            known = [DEFAULT, *(one.name for one in self.sla)]
            raise InputError(Option("sla"), f" {quoted(name)} is no SLA{nearest_name(name, known)}")
        own = {
            one: getattr(sla, one) for one in ("deadline", "pause", "hours", "holidays", "timezone")
        }
        own = {one: value for one, value in own.items() if value is not None}
        return replace(
            self,
            **own,
            label=None,
            ignore=(*self.ignore, *as_names(self.label or "")),
            sla=(),
            scope=sla,
        )

    def each(self, name: str | None = ALL) -> list[Rules]:
        """The rules of one SLA, or of `all`."""
        if name != ALL:
            return [self.under(name)]
        return [self, *(self.under(one.name) for one in self.sla)]

    @property
    def name(self) -> str:
        return self.scope.name if self.scope else DEFAULT

    def to_dict(self) -> dict[str, Any]:
        """Return the rules that users can give."""
        return {name: value for name, value in self.to_stored().items() if name != "inferred_end"}

    def to_stored(self) -> dict[str, Any]:
        """Return all rules as JSON, which `changed` reads."""
        rules = {
            k: list(v) if isinstance(v, tuple) else v for k, v in vars(self).items() if k != "scope"
        }
        return rules | {"sla": {sla.name: sla.to_dict() for sla in self.sla}}

    def shaping(self) -> dict[str, Any]:
        """The rules that fits and indexes depend on. One index answers any deadline."""
        return (
            self.to_stored()
            | dict.fromkeys(("deadline", "bounds", "show"))
            | {"sla": self.scope and self.scope.to_dict() | {"deadline": None}}
        )

    @property
    def calendars(self) -> Calendars:
        return Calendars.parse(self.timezone, self.hours, self.holidays)

    @property
    def zone(self) -> str:
        """In which times are read and shown."""
        return self.given_zone or "UTC"

    @property
    def given_zone(self) -> str | None:
        return self.calendars.usual.timezone

    @property
    def clock(self) -> Clock:
        """Of the cases that have no calendar of their own."""
        return self.calendars.usual.clock

    @property
    def has_ends(self) -> bool:
        """Without a way to end, no case can be told to be open."""
        return bool(self.end or self.quiet_after or (self.profile and self.ends_are_inferred))

    @property
    def ends_are_inferred(self) -> bool:
        """Whether `end` is what the logs showed, so that nobody has named other ends."""
        return self.end == self.inferred_end

    @property
    def named_ends(self) -> tuple[str, ...]:
        return () if self.ends_are_inferred else self.end

    @property
    def profile(self) -> Profile | None:
        """The ticket system's profile, if the steps are the statuses of tickets."""
        return ticket_system(self.ticket_system) if self.ticket_system else None

    @property
    def quiet_us(self) -> int | None:
        return self.clock.duration_us(self.quiet_after) if self.quiet_after else None

    @property
    def limits(self) -> tuple[float, ...]:
        return tuple(float(part) for part in (self.bounds or "1,1.25,2").split(","))

    def _check(self) -> None:
        self.calendars.check()
        if self.quiet_after and not self.quiet_us:
            raise InputError(
                Option("quiet_after"), f" takes a duration like 30d, not {self.quiet_after!r}"
            )
        if self.ticket_system and not self.profile:
            known = [name for name, profile in PROFILES.items() if profile.has_tickets]
            advice = nearest_name(self.ticket_system, known)
            raise InputError(
                Option("ticket_system"), f" {quoted(self.ticket_system)} is not known{advice}"
            )
        if both := {name for name in self.end if folded(name) in map(folded, self.reopen)}:
            raise InputError(
                f"{min(both)!r} cannot be both an ",
                Option("end"),
                " and a ",
                Option("reopen", "activity"),
            )
        if both := set(self.use) & set(self.ignore):
            raise InputError(
                f"{min(both)!r} cannot be in both ", Option("use"), " and ", Option("ignore")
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
