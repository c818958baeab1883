"""The profile of a system whose exports we know. Each file in `systems/` describes one."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from importlib.resources import files

from cbr.data.text import to_key

from .vocabulary import COLUMNS, Category, find_first_column

OTHER = "other"


@dataclass(frozen=True, eq=False)
class Profile:
    """A ticket system's column names and status codes.

    Attributes:
        recognised_by: Alternative signatures. An export matches a signature if it has a column from
            each of its lists.
        columns: For each role, the names that the column may have, the likeliest first.
        has_tickets: Whether the steps are the statuses of tickets.
        discarded_when: For some columns, the words that say that the work was not done.
        labels: The names of open statuses, by their codes.
        codes: For each of the system's tables, what its status codes mean.
    """

    name: str
    recognised_by: list[list[list[str]]]
    columns: dict[str, list[str]]
    has_tickets: bool = True
    discarded_when: dict[str, list[str]] = field(default_factory=dict)
    labels: dict[str, list[str]] = field(default_factory=dict)
    codes: list[dict[str, list[str]]] = field(default_factory=list)

    def find_column(self, role: str, names: Sequence[str]) -> str | None:
        """Return the column that has this role, if there is one."""
        return find_first_column(self.columns.get(role, ()), names)

    def find_created_column(self, names: Sequence[str]) -> str | None:
        """Return the column that holds the ticket's creation time, if there is one."""
        return find_first_column([*COLUMNS["created"], *self.columns.get("created", ())], names)

    def synonyms(self, status: str) -> list[str]:
        """Return the code of a status's label, or the labels of its code."""
        codes = [
            code for code, names in self.labels.items() if to_key(status) in map(to_key, names)
        ]
        return codes or self.labels.get(status, [])

    def find_table_number(self, table_or_id: str) -> int:
        """Return the index in `codes` for a table's name or a ticket's prefix, or -1."""
        for number, table in enumerate(self.codes):
            if to_key(table_or_id) in map(to_key, table["tables"] + table["prefixes"]):
                return number
        return -1

    def classify_code(self, table_number: int, status: str) -> Category:
        """Classify a status code. Anything but a whole number is `UNKNOWN`."""
        if not re.fullmatch(r"-?\d+", status):
            return Category.UNKNOWN
        table = self.codes[table_number]
        finished = (
            category for category in Category if status in table.get(category.name.lower(), ())
        )
        return next(finished, Category.OPEN)


def _read_profiles() -> dict[str, Profile]:
    paths = (files(__package__) / "systems").iterdir()
    profiles = [Profile(**tomllib.loads(path.read_text(encoding="utf-8"))) for path in paths]
    profiles.sort(key=lambda profile: (profile.name == OTHER, profile.name))
    return {profile.name: profile for profile in profiles}


PROFILES = _read_profiles()


def recognise_profile(names: Sequence[str]) -> Profile | None:
    """Return the profile of the system that exports these columns, if there is one.

    If several match, the one that knows most of the columns wins.
    """
    keys = set(map(to_key, names))
    matches = [
        profile
        for profile in PROFILES.values()
        if any(
            all(not keys.isdisjoint(map(to_key, choices)) for choices in signature)
            for signature in profile.recognised_by
        )
    ]

    def count_known_columns(profile: Profile) -> int:
        known = [name for names in profile.columns.values() for name in names]
        known += [
            name for signature in profile.recognised_by for names in signature for name in names
        ]
        return 0 if profile.name == OTHER else len(keys.intersection(map(to_key, known)))

    return max(matches, key=count_known_columns, default=None)


@lru_cache(maxsize=64)
def get_ticket_profile(name: str) -> Profile | None:
    """Return the profile of the ticket system with this name, in any letter case."""
    systems = (profile for profile in PROFILES.values() if profile.has_tickets)
    return next((profile for profile in systems if to_key(profile.name) == to_key(name)), None)
