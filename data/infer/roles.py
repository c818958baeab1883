"""Find the role of each column by its name: the case, the activity, the time, and so on."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from cbr.data.errors import Advice, InputError, Option, join_messages
from cbr.data.log import CORE
from cbr.data.options import ReadOptions
from cbr.data.text import quote_all, quote_text, to_key

# Readers put these before the name of a case's attribute, or of a column that must get no role.
OF_CASE = "\0case:"
LITERAL = "\0literal:"

_ENDS = (
    "completetimestamp completiontimestamp endtimestamp completetime completiontime endtime "
    "enddatetime completedat endedat finishedat finishtime completedate completiondate enddate "
    "complete completed end"
)
_STARTS = "starttimestamp starttime startdatetime startedat begintime startdate started start"
_USUAL = {
    "case": "case caseid caseconceptname casekey casenumber caseno casenr casename traceid trace "
    "processinstanceid procinstid processinstance instanceid fallid fall",
    "activity": "activity activityname conceptname activityen activityde activitylabel eventname "
    "task taskname actname aktivität activityid event action step eventtype",
    "time": f"time timetimestamp timestamp eventtime eventtimestamp datetime zeitstempel {_ENDS} "
    f"eventdate ts date {_STARTS} createdat datum",
    "resource": "resource orgresource resourceid resourcename originator performer user username "
    "userid assignee agent employee worker operator ressource",
    "lifecycle": "lifecycle lifecycletransition transition",
    "start_time": _STARTS,
}
_NAMES = {role: names.split() for role, names in _USUAL.items()}
# One of these is the case id only if the table has none of the others.
_BUSINESS_IDS = [
    thing + suffix
    for thing in ("order", "ticket", "incident", "claim", "application", "request", "invoice")
    for suffix in ("id", "no", "number", "")
]
_PM4PY = {"case": "caseconceptname", "activity": "conceptname", "time": "timetimestamp"}
_PM4PY |= {"resource": "orgresource", "lifecycle": "lifecycletransition"}

_API_PARTS = re.compile(r"^fields\.|(?<=\w)\.(name|displayName|value|display_value)$")


class Roles(NamedTuple):
    """The name of the column that has each role."""

    case: str
    activity: str
    time: str
    resource: str | None = None
    lifecycle: str | None = None
    start_time: str | None = None

    def describe(self) -> str:
        named = zip(self._fields, self, strict=True)
        return ", ".join(
            f"{role.replace('_', ' ')} {quote_text(strip_marker(name))}"
            for role, name in named
            if name
        )


def strip_marker(name: str) -> str:
    """Return a column's name without the prefix `OF_CASE` or `LITERAL`."""
    return name.removeprefix(OF_CASE).removeprefix(LITERAL)


@lru_cache(maxsize=64)
def find_roles(names: tuple[str, ...], options: ReadOptions, sparse: bool = False) -> Roles:
    """Give each role the column that the options name, or else one with a usual name."""
    roles = find_named_roles(names, options, sparse)
    free = {to_key(name): name for name in reversed(names) if name not in roles.values()}
    exported = names[: len(CORE)] == CORE
    for role in CORE:
        if role not in roles:
            exact = role if exported and role not in roles.values() else None
            roles[role] = exact or _find_usual(role, free, _PM4PY["case"] in map(to_key, names))
            free.pop(to_key(roles[role] or ""), None)
    if missing := [role for role in CORE[:3] if not roles[role]]:
        raise InputError(
            f"found no {' or '.join(missing)} column among {quote_all(list(names))}; "
            f"name {'it' if len(missing) == 1 else 'them'} with ",
            join_messages(", ", [Option(role) for role in missing]),
            *[Advice(" (or, with a row for each case, ", Option("milestone"), ")")]
            * (missing != ["case"]),
        )
    if "start_time" not in roles and not exported:
        roles["start_time"] = _find_start_column(roles["time"] or "", free)
    return Roles(**roles)  # type: ignore[arg-type]


def try_find_roles(names: tuple[str, ...], options: ReadOptions) -> Roles | None:
    """Return the result of `find_roles`, or None if the names do not identify the roles."""
    try:
        return find_roles(names, options)
    except InputError:
        return None


def find_named_roles(
    names: Sequence[str], options: ReadOptions, sparse: bool
) -> dict[str, str | None]:
    """Return the roles that the options fill.

    If the rows are `sparse`, the column of an optional role may be absent from `names`.
    """
    roles: dict[str, str | None] = {}
    for role in Roles._fields:
        if (wanted := _get_option(options, role)) is None:
            continue
        roles[role] = match_column(wanted, names)
        if not roles[role] and (role in CORE[:3] or (names_column(wanted) and not sparse)):
            columns = quote_all([strip_marker(name) for name in names])
            raise InputError(
                Option(role), f" {quote_text(wanted)} is not among the columns {columns}"
            )
    return roles


def _get_option(options: ReadOptions, role: str) -> str | None:
    """Return the column that an option names. Of a date and a clock time, return the first."""
    wanted = getattr(options, role)
    return wanted[0] if isinstance(wanted, tuple) else wanted


def names_column(option: str | None) -> bool:
    """Return whether an option names a column, and is not empty or 'none'."""
    return bool(option) and str(option).lower() != "none"


def match_column(wanted: str, names: Sequence[str]) -> str | None:
    """Return the column of this name, or else the only one that is spelled alike.

    The prefixes of a case's attribute, `case:` and `(case) `, may be left off. So may what an API
    puts around a field's name, as in `fields.priority.name`.
    """
    marked = (mark + wanted for mark in ("", OF_CASE, "case:", "(case) "))
    for spelling in (*marked, wanted.removeprefix("case:")):
        if spelling in names:
            return spelling
    alike = [name for name in names if to_key(wanted) in (to_key(name), to_key(strip_marker(name)))]
    alike = alike or [name for name in names if to_key(_API_PARTS.sub("", name)) == to_key(wanted)]
    return alike[0] if len(alike) == 1 and to_key(wanted) else None


def find_usual_role(name: str, roles: Sequence[str]) -> str | None:
    """Return the first of these roles that a column of this name usually has."""
    return next((role for role in roles if to_key(name) in _NAMES[role]), None)


def find_case_column(names: Sequence[str], options: ReadOptions) -> str | None:
    """Return the column of case ids: the one that the options name, or else a usual one."""
    named = match_column(options.case, names) if options.case else None
    return named or find_usual_column("case", names)


def find_usual_column(role: str, names: Sequence[str]) -> str | None:
    """Return the column that has a usual name for this role, if there is one."""
    return _find_usual(role, {to_key(name): name for name in reversed(names)}, False)


def count_role_names(cells: Sequence[str], options: ReadOptions) -> int:
    """Count how many of case, activity and time these cells name. A sure header has all three."""
    keys = set(map(to_key, cells))
    usual = _NAMES | {"case": _NAMES["case"] + _BUSINESS_IDS}
    wanted = ((_get_option(options, role), usual[role]) for role in CORE[:3])
    return sum(
        not keys.isdisjoint([to_key(option)] if option else names) for option, names in wanted
    )


def _find_usual(role: str, free: dict[str, str], from_pm4py: bool) -> str | None:
    names = [_PM4PY[role], *_NAMES[role]] if from_pm4py else _NAMES[role]
    column = next((free[name] for name in names if name in free), None)
    if column is None and role == "case":
        ids = [free[name] for name in _BUSINESS_IDS if name in free]
        return ids[0] if len(ids) == 1 else None
    return column


def _find_start_column(time: str, free: dict[str, str]) -> str | None:
    """Return the column of start times that goes with the column `time`.

    Beside a plain timestamp, a 'start date' is more likely the case's than the activity's.
    """
    names = _NAMES["start_time"] if to_key(time) in _ENDS.split() else _NAMES["start_time"][:2]
    return next((free[name] for name in names if name in free), None)
