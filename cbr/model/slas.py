"""Named SLAs: further clocks on the same cases, each with a start, a stop and a deadline."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from cbr.data.errors import InputError
from cbr.data.text import nearest_name, quoted

from .conditions import Condition

DEFAULT = "default"  # the SLA of the rules themselves
ALL = "all"
_LISTS = ("from", "to", "pause", "where", "holidays")
_KEYS = (*_LISTS, "deadline", "hours", "timezone")


@dataclass(frozen=True)
class Sla:
    """A setting that is None is the default SLA's."""

    name: str
    deadline: str
    begin: tuple[str, ...] = ()  # `from`, as users write it
    to: tuple[str, ...] = ()
    where: tuple[str, ...] = ()
    pause: tuple[str, ...] | None = None
    hours: str | None = None
    holidays: tuple[str, ...] | None = None
    timezone: str | None = None

    @staticmethod
    def of(name: str, settings: Any) -> Sla:
        owner = f"the SLA {quoted(name)}"
        if name.strip().lower() in ("", DEFAULT, ALL):
            raise InputError(f"{owner} needs another name: {DEFAULT!r} and {ALL!r} are taken")
        if not isinstance(settings, Mapping):
            raise InputError(f"{owner} needs a table of settings, as under [sla.response]")
        if unknown := [one for one in settings if one not in _KEYS]:
            raise InputError(
                f"{owner} has no key {quoted(unknown[0])}{nearest_name(unknown[0], _KEYS)}"
            )
        given: dict[str, Any] = {
            "begin" if one == "from" else one: as_names(value) if one in _LISTS else as_text(value)
            for one, value in settings.items()
            if value is not None
        }
        if not given.get("deadline"):
            raise InputError(f'{owner} needs a deadline, like deadline = "4h"')
        for one in given.get("where", ()):
            Condition.parse(one, f"{owner}: where")
        return Sla(name, **given)

    def to_dict(self) -> dict[str, Any]:
        own = {one: getattr(self, "begin" if one == "from" else one) for one in _KEYS}
        return {
            one: list(value) if isinstance(value, tuple) else value
            for one, value in own.items()
            if value or (value is not None and one not in ("from", "to", "where"))
        }

    @property
    def conditions(self) -> list[Condition]:
        return [Condition.parse(one, "where") for one in self.where]


def as_names(value: Any) -> tuple[str, ...]:
    """One name, or several."""
    several = isinstance(value, Iterable) and not isinstance(value, str)
    return tuple(filter(None, map(str, filter(None, value) if several else [value])))


def as_text(value: Any) -> str:
    if isinstance(value, timedelta):
        return f"{value.total_seconds():f}s"
    return ",".join(map(str, value)) if isinstance(value, tuple | list) else str(value)


@contextmanager
def about(sla: Sla | None) -> Iterator[None]:
    """Put a named SLA before the message of an error. Its settings are keys of a table."""
    try:
        yield
    except InputError as error:
        if sla is None:
            raise
        said = error.message.spelled(lambda option: option.name)
        raise InputError(f"the SLA {quoted(sla.name)}: {said}") from None
