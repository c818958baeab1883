"""The rules of a case base: when a case is finished, when it is due, and how time is counted."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from datetime import timedelta
from typing import Any

from cbr.data.errors import InputError, Option
from cbr.data.profiles.profile import PROFILES, Profile, get_ticket_profile
from cbr.data.text import fold_case, quote_text, suggest_name

from .calendars import Calendars
from .clock import Clock
from .conditions import Condition

DEFAULT = "default"  # the SLA of the rules themselves
ALL = "all"
_LISTS = ("from", "to", "pause", "where", "holidays")
_KEYS = (*_LISTS, "deadline", "hours", "timezone", "repeat")
CLASSES = ("none", "minor", "moderate", "severe")
STATES = ("at_risk", "overdue", "no_estimate", "on_track", "dormant", "finished")  # by urgency


@dataclass(frozen=True)
class Sla:
    """A named SLA: a further clock on the same cases, with its own start, stop and deadline.

    A setting that is None is taken from the default SLA.
    """

    name: str
    deadline: str
    begin: tuple[str, ...] = ()  # `from`, as users write it
    to: tuple[str, ...] = ()
    where: tuple[str, ...] = ()
    pause: tuple[str, ...] | None = None
    hours: str | None = None
    holidays: tuple[str, ...] | None = None
    timezone: str | None = None
    repeat: bool = False  # whether each `from` after a `to` starts another cycle

    @staticmethod
    def from_settings(name: str, settings: Any) -> Sla:
        """Check and parse an SLA's table in a settings file."""
        owner = f"the SLA {quote_text(name)}"
        if name.strip().lower() in ("", DEFAULT, ALL):
            raise InputError(f"{owner} needs another name: {DEFAULT!r} and {ALL!r} are taken")
        if not isinstance(settings, Mapping):
            raise InputError(f"{owner} needs a table of settings, as under [sla.response]")
        if unknown := [key for key in settings if key not in _KEYS]:
            raise InputError(
                f"{owner} has no key {quote_text(unknown[0])}{suggest_name(unknown[0], _KEYS)}"
            )
        values: dict[str, Any] = {
            "begin" if key == "from" else key: as_names(value) if key in _LISTS else as_text(value)
            for key, value in settings.items()
            if value is not None
        }
        if not isinstance(repeat := settings.get("repeat") or False, bool):
            raise InputError(f"{owner} takes repeat = true or repeat = false, without quotes")
        if repeat and not (values.get("begin") and values.get("to")):
            raise InputError(f"{owner} repeats, so it needs both from and to")
        values["repeat"] = repeat
        if not values.get("deadline"):
            raise InputError(f'{owner} needs a deadline, like deadline = "4h"')
        for key in values.get("where", ()):
            Condition.parse_all(key, f"{owner}: where")
        return Sla(name, **values)

    def to_dict(self) -> dict[str, Any]:
        """Return the settings that were given, as a settings file spells them."""
        values = {key: getattr(self, "begin" if key == "from" else key) for key in _KEYS}
        return {
            key: list(value) if isinstance(value, tuple) else value
            for key, value in values.items()
            if value or (value is not None and key not in ("from", "to", "where", "repeat"))
        }

    @property
    def conditions(self) -> list[Condition]:
        return [part for text in self.where for part in Condition.parse_all(text, "where")]


def as_names(value: Any) -> tuple[str, ...]:
    """Return one name or several as a tuple, without empty ones."""
    several = isinstance(value, Iterable) and not isinstance(value, str)
    return tuple(filter(None, map(str, filter(None, value) if several else [value])))


def as_text(value: Any) -> str:
    """Return a rule's value as text, whether it is a duration, a list or a number."""
    if isinstance(value, timedelta):
        return f"{value.total_seconds():f}s"
    return ",".join(map(str, value)) if isinstance(value, tuple | list) else str(value)


@contextmanager
def naming_sla_in_errors(sla: Sla | None) -> Iterator[None]:
    """Prefix any `InputError` with the name of the SLA, and spell its options as keys."""
    try:
        yield
    except InputError as error:
        if sla is None:
            raise
        message = error.message.spell(lambda option: option.name)
        raise InputError(f"the SLA {quote_text(sla.name)}: {message}") from None


@dataclass(frozen=True)
class Rules:
    """The rules of the default SLA, with the named SLAs in `sla`.

    `cbr.service.options.RuleKeywords` describes the fields that users set.
    """

    end: tuple[str, ...] = ()
    reopen: tuple[str, ...] = ()
    start: tuple[str, ...] = ()
    quiet_after: str | None = None
    deadline: str | None = None
    bounds: str | None = None
    label: str | None = None
    ignore: tuple[str, ...] = ()
    use: tuple[str, ...] = ()
    hours: str | None = None
    holidays: tuple[str, ...] = ()
    timezone: str | None = None
    pause: tuple[str, ...] = ()
    keep_paused: tuple[str, ...] = ()
    working: tuple[str, ...] = ()
    show: tuple[str, ...] = ()
    ticket_system: str | None = None
    sla: tuple[Sla, ...] = ()
    inferred_end: tuple[str, ...] = ()  # the ends that the logs showed, whatever `end` names
    scope: Sla | None = None  # the named SLA that these are the rules of
    has_default_clock: bool = True  # whether its cases, and their times, are the default SLA's

    def with_changes(self, changes: Mapping[str, Any]) -> Rules:
        """Return a copy with some rules replaced. None keeps a rule, and "" clears it."""
        defaults = {item.name: item.default for item in fields(self)}
        new: dict[str, Any] = {}
        for name, value in changes.items():
            if value is None:
                continue
            if name == "sla":
                if value and not isinstance(value, Mapping):
                    raise InputError("sla needs a table for each SLA, as under [sla.response]")
                new[name] = tuple(
                    Sla.from_settings(*sla_rules) for sla_rules in dict(value).items()
                )
            else:
                new[name] = as_names(value) if defaults[name] == () else as_text(value) or None
        if not new:
            return self
        rules = replace(self, **new)
        for rule in rules.for_slas():
            with naming_sla_in_errors(rule.scope):
                rule._check()
        return rules

    def for_sla(self, name: str | None) -> Rules:
        """Return the rules that apply under one SLA; None is the default SLA."""
        if not name or name == DEFAULT:
            return self
        sla = next((sla for sla in self.sla if sla.name == name), None)
        if sla is None:
            known = [DEFAULT, *(sla.name for sla in self.sla)]
            raise InputError(
                Option("sla"), f" {quote_text(name)} is no SLA{suggest_name(name, known)}"
            )
        overrides = {
            key: getattr(sla, key) for key in ("deadline", "pause", "hours", "holidays", "timezone")
        }
        overrides = {key: value for key, value in overrides.items() if value is not None}
        differs = any(getattr(self, key) != x for key, x in overrides.items() if key != "deadline")
        return replace(
            self,
            **overrides,
            has_default_clock=not (differs or sla.begin or sla.to or self.label),
            label=None,
            ignore=(*self.ignore, *as_names(self.label or "")),
            sla=(),
            scope=sla,
        )

    def for_slas(self, name: str | None = ALL) -> list[Rules]:
        """Return a list with the rules of one SLA, or of every SLA for `all`."""
        if name != ALL:
            return [self.for_sla(name)]
        return [self, *(self.for_sla(sla.name) for sla in self.sla)]

    def for_training(self) -> Rules:
        """Return the rules under which this SLA's model is trained.

        A model learns how long cases take on a clock, whatever their deadline. So SLAs with the
        same clock share one, which is trained on all cases that the clock runs for.
        """
        if not self.scope or self.has_default_clock:
            return replace(self, scope=None) if self.scope else self
        begin, to, repeat = self.scope.begin, self.scope.to, self.scope.repeat
        name = repr((begin, to, repeat, self.pause, self.hours, self.holidays, self.timezone))
        return replace(self, scope=Sla(name, self.scope.deadline, begin, to, repeat=repeat))

    @property
    def repeats(self) -> bool:
        """Whether a case can have several cycles under this SLA."""
        return bool(self.scope and self.scope.repeat)

    @property
    def name(self) -> str:
        return self.scope.name if self.scope else DEFAULT

    def to_dict(self) -> dict[str, Any]:
        """Return the rules that users can give."""
        return {name: value for name, value in self.to_stored().items() if name != "inferred_end"}

    def to_stored(self) -> dict[str, Any]:
        """Return all rules as JSON, which `with_changes` reads."""
        rules = {
            k: list(v) if isinstance(v, tuple) else v
            for k, v in vars(self).items()
            if k not in ("scope", "has_default_clock")
        }
        return rules | {"sla": {sla.name: sla.to_dict() for sla in self.sla}}

    def training_settings(self) -> dict[str, Any]:
        """Return the rules that models and indexes depend on, which excludes deadlines."""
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
        """The time zone in which times are read and shown."""
        return self.given_zone or "UTC"

    @property
    def given_zone(self) -> str | None:
        return self.calendars.usual.timezone

    @property
    def clock(self) -> Clock:
        """The clock of the cases that have no calendar of their own."""
        return self.calendars.usual.clock

    @property
    def has_ends(self) -> bool:
        """Whether any rule can finish a case. If not, open cases cannot be recognised."""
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
        return get_ticket_profile(self.ticket_system) if self.ticket_system else None

    @property
    def quiet_us(self) -> int | None:
        return self.clock.duration_us(self.quiet_after) if self.quiet_after else None

    @property
    def limits(self) -> tuple[float, ...]:
        """The ratios of duration to deadline at which the class of delay changes."""
        return tuple(float(part) for part in (self.bounds or "1,1.25,2").split(","))

    def _check(self) -> None:
        self.calendars.check()
        if self.quiet_after and not self.quiet_us:
            raise InputError(
                Option("quiet_after"), f" takes a duration like 30d, not {self.quiet_after!r}"
            )
        if self.ticket_system and not self.profile:
            known = [name for name, profile in PROFILES.items() if profile.has_tickets]
            advice = suggest_name(self.ticket_system, known)
            raise InputError(
                Option("ticket_system"), f" {quote_text(self.ticket_system)} is not known{advice}"
            )
        if both := {name for name in self.end if fold_case(name) in map(fold_case, self.reopen)}:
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
