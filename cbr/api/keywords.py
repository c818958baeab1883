"""The keywords that several functions share, typed for editors and checked when called."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import date, timedelta
from functools import wraps
from typing import Any, TypedDict, TypeVar, cast, get_type_hints

from cbr.data.infer.mapping.memory import HeaderMemory, InformedOptions, informed
from cbr.data.options import ReadOptions
from cbr.data.text import nearest_name
from cbr.model.rules import Rules

from .settings_file import Settings, with_settings

Function = TypeVar("Function", bound=Callable[..., Any])
Names = str | Sequence[str] | None
Duration = str | timedelta | None
File = str | os.PathLike[str] | None


class ReadKeywords(TypedDict, total=False):
    """The fields of `ReadOptions`."""

    case: str | None
    activity: str | None
    time: Names
    resource: str | None
    lifecycle: str | None
    start_time: str | None
    timezone: str | None
    encoding: str | None
    time_format: str | None
    time_unit: str | None
    separator: str | None
    sheet: str | None
    table: str | None
    query: str | None
    case_attributes: File
    object_type: str | None
    skip_bad_rows: bool
    rejects: File
    jobs: int | None
    milestone: Names
    missing: str | None


class CourseKeywords(TypedDict, total=False):
    """The rules that say when a case is over, and how its time is counted."""

    end: Names
    reopen: Names
    quiet_after: Duration
    ticket_system: str | None
    hours: str | None
    holidays: str | Sequence[str | date] | None
    timezone: str | None
    config: Settings


class RuleKeywords(CourseKeywords, total=False):
    """The fields of `Rules`."""

    start: Names
    deadline: Duration
    bounds: str | Sequence[float] | None
    label: str | None
    ignore: Names
    use: Names
    pause: Names
    show: Names


class ConfigKeywords(RuleKeywords, total=False):
    sla: Mapping[str, Mapping[str, Any]] | None  # the named SLAs


class LoadKeywords(ReadKeywords, ConfigKeywords, total=False):
    pass


class BacktestKeywords(ReadKeywords, RuleKeywords, total=False):
    pass


class DiscoverKeywords(ReadKeywords, CourseKeywords, total=False):
    pass


def takes(shared: type | None = None) -> Callable[[Function], Function]:
    """List the keywords of `shared` in a function's signature, in place of its `**`, and answer a
    mistyped keyword with the nearest right one."""

    def decorate(function: Function) -> Function:
        signature = inspect.signature(function)
        own = [one for one in signature.parameters.values() if one.kind != one.VAR_KEYWORD]
        own += [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
            for name, kind in (get_type_hints(shared) if shared else {}).items()
            if name not in signature.parameters
        ]
        known = [p.name for p in own if p.kind in (p.KEYWORD_ONLY, p.POSITIONAL_OR_KEYWORD)]

        @wraps(function)
        def checked(*arguments: Any, **keywords: Any) -> Any:
            for name in keywords:
                if name not in known:
                    called = function.__qualname__.removesuffix(".__init__")
                    if called.startswith("Reasoner."):
                        called = f"{type(arguments[0]).__name__}.{function.__name__}"
                    raise TypeError(
                        f"{called}() has no keyword {name!r}{nearest_name(name, known)}"
                    )
            return function(*arguments, **keywords)

        checked.__signature__ = signature.replace(parameters=own)  # type: ignore[attr-defined]
        return cast(Function, checked)

    return decorate


def split_options(
    given: Mapping[str, Any], rules: Rules, memory: HeaderMemory | None = None
) -> tuple[InformedOptions, dict[str, Any]]:
    """How to read logs under these rules, and how the keywords change the rules.

    Logs are read in the rules' zone, unless another is given. That becomes the rules' own if they
    have no zone or calendar yet, or if it comes with new hours: the zone of a later file must not
    move a calendar that is in use.
    """
    reading = {name: value for name, value in given.items() if name in ReadKeywords.__annotations__}
    changes = {name: value for name, value in given.items() if name not in reading}
    zone, has_calendar = reading.get("timezone"), rules.timezone or rules.hours or rules.holidays
    if zone and (changes.get("hours") or "=" in zone or not has_calendar):
        changes["timezone"] = zone
    usual = rules.changed({"timezone": changes.get("timezone")}).given_zone
    if zone and "=" in zone:  # a zone for each site
        reading["timezone"] = usual
    deadlines = (rules.changed(changes).each(), rules.each())
    due = tuple(one.deadline for some in deadlines for one in some if one.deadline)
    return replace(informed(ReadOptions(**reading), memory, usual), due=due), changes


def settled(given: Mapping[str, Any], keywords: type) -> dict[str, Any]:
    """The keywords, with those of their `config` file where they say nothing."""
    found = with_settings(given.get("config"), given, keywords.__annotations__)
    return {name: value for name, value in found.items() if name != "config"}
