"""Check new rules and exports against what a base holds: a slip would change verdicts unseen."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from itertools import product
from typing import Any

import numpy as np

from cbr.data.columns import among, trimmed
from cbr.data.errors import InputError, Message, Option, Part
from cbr.data.infer.mapping.milestones import DROPPED
from cbr.data.infer.roles import column_named, key
from cbr.data.log import SNAPSHOT, EventLog
from cbr.data.text import listed, nearest_name, quoted, spaced

from .calendars import OTHERS
from .conditions import Condition, column_of, known_column
from .deadlines import Deadline
from .rules import Rules
from .slas import about


def check_names(
    rules: Rules,
    given: Mapping[str, Any],
    activities: list[str],
    columns: list[str],
    finished: bool,
) -> None:
    """Check the rules just `given` against the names there are. Labels need `finished` cases."""
    for name in ("end", "reopen", "start"):
        named = getattr(rules, name) if given.get(name) else ()
        if warning := _unknown_activities(name, named, activities):
            logging.getLogger("cbr").warning(warning)
    if given.get("deadline"):
        due = Deadline.parse(rules, None).column or ""
        if column_named(due, activities) and not column_named(due, columns):
            raise InputError(
                f"{quoted(due)} was read as a step: load a new base with ", Option("deadline", due)
            )
        Deadline.parse(rules, None).check(columns)
    wanted = [(r, name) for r in ("ignore", "use") if given.get(r) for name in getattr(rules, r)]
    if rules.label and given.get("label") and finished:
        wanted.append(("label", rules.label))
    for rule, name in wanted:
        if not column_named(name, ["resource", *columns]):
            raise InputError(
                Option(rule), f" {name!r} is no column; there are {listed(columns) or 'none'}"
            )


def _unknown_activities(rule: str, named: tuple[str, ...], known: list[str]) -> Message | None:
    """A warning, since an activity may be yet to come; an error where it looks like a slip."""
    unknown = [name for name in named if name not in known and spaced(name) not in known]
    if not unknown or not known:
        return None
    lower = {name.lower(): name for name in known}
    close = get_close_matches(unknown[0].lower(), lower, 1, 0.8)
    if close and len(unknown) == len(named) and rule != "reopen":
        raise InputError(
            Option(rule), f" {unknown[0]!r} never occurs: did you mean {lower[close[0]]!r}?"
        )
    return Message(
        Option(rule), f" {listed(unknown)} never occurs; the activities are {listed(sorted(known))}"
    )


def check_slas(rules: Rules, old: Rules, activities: list[str], columns: list[str]) -> None:
    """Refuse a pause, a calendar, a shown column or a named SLA that is new, and that names what
    the log lacks. A slip there would pass for a clock that never stops."""
    for name in set(rules.show) - set(old.show):
        known_column(Option("show"), name, columns)
    for one in rules.each():
        if one.scope in old.sla:
            continue
        with about(one.scope):
            for pause in set(one.pause) - set(old.pause):
                if "=" in pause[1:] and pause not in activities:
                    known_column(Option("pause"), Condition.parse(pause, "pause").column, columns)
                else:
                    _known_step(Option("pause"), pause, activities)
            for name in set(one.calendars.columns) - set(old.calendars.columns):
                known_column("the calendar's", name, columns)
            if sla := one.scope:
                for rule, step in [*product(["from"], sla.begin), *product(["to"], sla.to)]:
                    _known_step(rule, step, activities)
                for condition in sla.conditions:
                    known_column("where", condition.column, columns)
                Deadline.parse(one, None).check(columns)


def _known_step(option: Part, name: str, activities: list[str]) -> None:
    if name not in activities and spaced(name) not in activities:
        raise InputError(
            option, f" {quoted(name)} is no step of the log{nearest_name(name, activities)}"
        )


def check_values(rules: Rules, old: Rules, logs: Iterable[EventLog]) -> None:
    """Warn of new values of pauses, calendars and SLAs that no event has yet."""
    unseen = {one: set[str]() for one in sorted(_conditions(rules) - _conditions(old))}
    for log in logs if unseen else ():
        for one, values in list(unseen.items()):
            if column := column_of(one.column, log.attributes):
                if one._replace(negated=False).holds(log.column(column)).any():
                    del unseen[one]
                elif len(values) < 1000:
                    values.update(trimmed(log.column(column)).dictionary[:1000].to_pylist())
        if not unseen:
            break
    for one, values in unseen.items():
        if values:
            logging.getLogger("cbr").warning(one.unmet("event", values))


def _conditions(rules: Rules) -> set[Condition]:
    found = set()
    for one in rules.each():
        found |= {Condition.parse(pause, "pause") for pause in one.pause if "=" in pause[1:]}
        found |= set(one.scope.conditions if one.scope else ())
        for column, settings in one.calendars.parts:
            found |= {Condition(column, value) for value in settings if column and value != OTHERS}
    return found


def check_milestones(old: EventLog, merged: EventLog, milestones: set[str]) -> None:
    """An empty cell takes a milestone back. A table without its column may or may not mean to."""
    if not milestones:
        return
    had, has = (_listed_steps(log) for log in (old, merged.take(among(merged.ids, old.ids))))
    for name, count in had.items():
        if name not in milestones and has.get(name, 0) < count and not DROPPED.fullmatch(key(name)):
            raise InputError(
                f"stored cases would lose the step {quoted(name)}, since this export has no such "
                "column: export that too, or name the milestones with ",
                Option("milestone"),
            )


def _listed_steps(log: EventLog) -> dict[str, int]:
    counts = np.bincount(log.codes("activity")[log.codes(SNAPSHOT) >= 0]).tolist()
    return dict(zip(log.names("activity").to_pylist(), counts, strict=False))
