"""The changes that a plan can be asked about: other staff, other arrivals, and a target."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import numpy as np

from cbr.data.errors import InputError, Option
from cbr.data.text import fold_case, quote_text, suggest_name
from cbr.sla.rules import as_names

from .staffing import Staffing

EACH_TEAM = "*"
NO_TEAM_NAME = "(none)"
MOST_PEOPLE = 1000  # to add to a team
MOST_ARRIVALS = 10  # times the usual ones
_NUMBER = r"\d+(?:[.,]\d+)?"


@dataclass(frozen=True)
class WhatIf:
    """The parsed `staff`, `arrivals` and `target`.

    Attributes:
        staff: Each team's name as it was given, with the people to add or take away.
        factor: The arrivals, as a multiple of those that are expected.
        target: The share of cases that each team should meet.
    """

    staff: list[tuple[str, int]] = field(default_factory=list)
    factor: float = 1.0
    target: float | None = None

    @staticmethod
    def parse(keywords: Mapping[str, Any]) -> WhatIf:
        staff, arrivals, target = map(keywords.get, ("staff", "arrivals", "target"))
        if isinstance(staff, Mapping):
            staff = [
                f"{team}={change:+}" if isinstance(change, Integral) else f"{team}={change}"
                for team, change in staff.items()
            ]
        return WhatIf(
            list(map(_parse_staff, as_names(staff or ()))),
            1.0 if arrivals in (None, "") else _parse_factor(arrivals),
            None if target in (None, "") else _parse_target(target),
        )

    @property
    def option_needing_people(self) -> str | None:
        """The name of a given option that only a simulation can answer."""
        return "staff" if self.staff else "target" if self.target else None

    def find_changes(self, teams: list[str | None], staffing: Staffing) -> dict[int, int]:
        """Return the change of people for each team's number, and refuse what cannot be done."""
        numbers = {fold_case(name or NO_TEAM_NAME): team for team, name in enumerate(teams)}
        limited, changes = np.flatnonzero(staffing.is_limited).tolist(), dict[int, int]()
        for name, change in self.staff:
            if name != EACH_TEAM and fold_case(name) not in numbers:
                advice = suggest_name(name, [teams[team] or NO_TEAM_NAME for team in limited])
                raise InputError(Option("staff"), f" {quote_text(name)} is no team{advice}")
            for team in limited if name == EACH_TEAM else [numbers[fold_case(name)]]:
                changes[team] = changes.get(team, 0) + change
        for team, change in changes.items():
            name, people = quote_text(teams[team] or NO_TEAM_NAME), len(staffing.list_members(team))
            if team not in limited:
                reason = "the log does not show that its cases wait for its people"
                raise InputError(Option("staff"), f" cannot be estimated for {name}: {reason}")
            if not -people <= change <= MOST_PEOPLE:
                limits = f"-{people} to +{MOST_PEOPLE:,}"
                raise InputError(Option("staff"), f" can change {name} by {limits} people")
        return changes


def _parse_staff(text: str) -> tuple[str, int]:
    """Parse a text like `Network=+1`. Without a team, the change is for `EACH_TEAM`."""
    team, _, change = text.replace("\N{MINUS SIGN}", "-").rpartition("=")
    if not re.fullmatch(r"[-+]\d{1,9}|0", change := change.replace(" ", "")):
        advice = "takes a team and a change with its sign, like 'Network=+1' or 'Network=-1'"
        raise InputError(Option("staff"), f" {advice}, not {quote_text(text)}")
    return text[: len(team)].strip() or EACH_TEAM, int(change)


def _parse_factor(arrivals: Any) -> float:
    text = str(arrivals).replace("\N{MINUS SIGN}", "-").replace(" ", "")
    if not re.fullmatch(f"[-+]{_NUMBER}%|0%?", text):
        advice = "takes a change with its sign, like +20% or -10%"
        raise InputError(Option("arrivals"), f" {advice}, not {quote_text(str(arrivals))}")
    factor = 1 + float(text.rstrip("%").replace(",", ".")) / 100
    if not 0 <= factor <= MOST_ARRIVALS:
        raise InputError(Option("arrivals"), f" must be from -100% to +{MOST_ARRIVALS - 1:.0%}")
    return factor


def _parse_target(target: Any) -> float:
    text, share = str(target).replace(" ", ""), 0.0
    if re.fullmatch(f"{_NUMBER}%?", text):
        share = float(text.rstrip("%").replace(",", "."))
        share /= 100 if text.endswith("%") or share > 1 else 1
    if not 0 < share <= 1:
        raise InputError(
            Option("target"), f" takes a share like 95%, not {quote_text(str(target))}"
        )
    return share
