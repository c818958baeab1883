"""Which column is the case, the activity, the time, and so on."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from cbr.data.errors import Advice, InputError, Option, joined
from cbr.data.log import CORE
from cbr.data.options import ReadOptions
from cbr.data.text import key, listed, quoted

# Readers mark a column's name with one of these, where it must not be taken for another.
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
# Ids that are the case only when no other of them is there.
_BUSINESS_IDS = [
    thing + suffix
    for thing in ("order", "ticket", "incident", "claim", "application", "request", "invoice")
    for suffix in ("id", "no", "number", "")
]
_PM4PY = {"case": "caseconceptname", "activity": "conceptname", "time": "timetimestamp"}
_PM4PY |= {"resource": "orgresource", "lifecycle": "lifecycletransition"}

_API_PARTS = re.compile(r"^fields\.|(?<=\w)\.(name|displayName|value|display_value)$")


class Roles(NamedTuple):
    case: str
    activity: str
    time: str
    resource: str | None = None
    lifecycle: str | None = None
    start_time: str | None = None

    def describe(self) -> str:
        named = zip(self._fields, self, strict=True)
        return ", ".join(
            f"{role.replace('_', ' ')} {quoted(bare(name))}" for role, name in named if name
        )


def bare(name: str) -> str:
    """A column's name without its mark."""
    return name.removeprefix(OF_CASE).removeprefix(LITERAL)


@lru_cache(maxsize=64)
def find_roles(names: tuple[str, ...], options: ReadOptions, sparse: bool = False) -> Roles:
    """The columns that the options name, and for the other roles those with the usual names."""
    found = given_roles(names, options, sparse)
    free = {key(name): name for name in reversed(names) if name not in found.values()}
    exported = names[: len(CORE)] == CORE
    for role in CORE:
        if role not in found:
            exact = role if exported and role not in found.values() else None
            found[role] = exact or _usual(role, free, _PM4PY["case"] in map(key, names))
            free.pop(key(found[role] or ""), None)
    if missing := [role for role in CORE[:3] if not found[role]]:
        raise InputError(
            f"found no {' or '.join(missing)} column among {listed(list(names))}; "
            f"name {'it' if len(missing) == 1 else 'them'} with ",
            joined(", ", [Option(role) for role in missing]),
            *[Advice(" (or, with a row for each case, ", Option("milestone"), ")")]
            * (missing != ["case"]),
        )
    if "start_time" not in found and not exported:
        found["start_time"] = _start(found["time"] or "", free)
    return Roles(**found)  # type: ignore[arg-type]


def usual_roles(names: tuple[str, ...], options: ReadOptions) -> Roles | None:
    """`find_roles`, or None where the names do not tell."""
    try:
        return find_roles(names, options)
    except InputError:
        return None


def given_roles(names: Sequence[str], options: ReadOptions, sparse: bool) -> dict[str, str | None]:
    """The roles that the options fill. `sparse` names may lack those that a log can do without."""
    found: dict[str, str | None] = {}
    for role in Roles._fields:
        if (wanted := _wanted(options, role)) is None:
            continue
        found[role] = column_named(wanted, names)
        if not found[role] and (role in CORE[:3] or (is_wanted(wanted) and not sparse)):
            columns = listed([bare(name) for name in names])
            raise InputError(Option(role), f" {quoted(wanted)} is not among the columns {columns}")
    return found


def _wanted(options: ReadOptions, role: str) -> str | None:
    """Of a date and a clock time, the first stands for both."""
    wanted = getattr(options, role)
    return wanted[0] if isinstance(wanted, tuple) else wanted


def is_wanted(option: str | None) -> bool:
    return bool(option) and str(option).lower() != "none"


def column_named(wanted: str, names: Sequence[str]) -> str | None:
    """The column that an option means: the one of that name, or else the only one spelled alike.

    The marks of a case's attribute, `case:` and `(case) `, may be left off. So may what an
    API puts around a field's name, as in `fields.priority.name`.
    """
    marked = (mark + wanted for mark in ("", OF_CASE, "case:", "(case) "))
    for spelling in (*marked, wanted.removeprefix("case:")):
        if spelling in names:
            return spelling
    alike = [name for name in names if key(wanted) in (key(name), key(bare(name)))]
    alike = alike or [name for name in names if key(_API_PARTS.sub("", name)) == key(wanted)]
    return alike[0] if len(alike) == 1 and key(wanted) else None


def usual_role(name: str, roles: Sequence[str]) -> str | None:
    """Which of these roles a column of this name usually has."""
    return next((role for role in roles if key(name) in _NAMES[role]), None)


def case_column(names: Sequence[str], options: ReadOptions) -> str | None:
    """The ids in a table of cases."""
    given = column_named(options.case, names) if options.case else None
    return given or usual_column("case", names)


def usual_column(role: str, names: Sequence[str]) -> str | None:
    return _usual(role, {key(name): name for name in reversed(names)}, False)


def likeness(cells: Sequence[str], options: ReadOptions) -> int:
    """How many of case, activity and time these cells name; 3 for a sure header."""
    keys = set(map(key, cells))
    usual = _NAMES | {"case": _NAMES["case"] + _BUSINESS_IDS}
    wanted = ((_wanted(options, role), usual[role]) for role in CORE[:3])
    return sum(not keys.isdisjoint([key(given)] if given else names) for given, names in wanted)


def _usual(role: str, free: dict[str, str], from_pm4py: bool) -> str | None:
    names = [_PM4PY[role], *_NAMES[role]] if from_pm4py else _NAMES[role]
    found = next((free[name] for name in names if name in free), None)
    if found is None and role == "case":
        ids = [free[name] for name in _BUSINESS_IDS if name in free]
        return ids[0] if len(ids) == 1 else None
    return found


def _start(time: str, free: dict[str, str]) -> str | None:
    """Beside a plain timestamp, a 'start date' is more likely the case's than the activity's."""
    names = _NAMES["start_time"] if key(time) in _ENDS.split() else _NAMES["start_time"][:2]
    return next((free[name] for name in names if name in free), None)
