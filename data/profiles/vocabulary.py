"""What the names of statuses and columns mean in any system, from `words.toml`."""

from __future__ import annotations

import math
import re
import tomllib
from collections.abc import Iterable, Sequence
from enum import IntEnum
from functools import cache, lru_cache
from importlib.resources import files

from cbr.data.text import to_key, to_words

_WORDS = tomllib.loads((files(__package__) / "words.toml").read_text(encoding="utf-8"))
COLUMNS: dict[str, list[str]] = _WORDS["columns"]
CHANGES: dict[str, list[str]] = _WORDS["changes"]


class Category(IntEnum):
    """What a status says about its ticket. From `RESOLVED` on, the ticket is finished."""

    UNKNOWN = 0
    UPDATE = 1  # no status at all: only values changed
    NEUTRAL = 2
    OPEN = 3
    RESOLVED = 4
    DONE = 5
    CLOSED = 6
    DISCARDED = 7


class MilestoneStage(IntEnum):
    """Where a milestone lies in the life of a case."""

    OPENING = 0
    MIDDLE = 1
    RESOLVING = 2
    CLOSING = 3


_STATUS_CATEGORIES = {
    to_key(name): Category[
        {"reopened": "open", "comment": "neutral"}.get(category, category).upper()
    ]
    for category, names in _WORDS["statuses"].items()
    for name in names
}
_PRIORITY_RANKS = {
    to_key(name): int(rank) for rank, names in _WORDS["priorities"].items() for name in names
}
_FILLERS = set(_WORDS["milestones"]["fillers"])
_COMMENTS = {to_key(name) for name in _WORDS["statuses"]["comment"]}
_REOPENED = {to_key(name) for name in _WORDS["statuses"]["reopened"]}


@cache
def _compile_pattern(kind: str) -> re.Pattern[str]:
    return re.compile("|".join(_WORDS["patterns"][kind]))


def is_named(kind: str, name: str) -> bool:
    """Return whether a name matches one of the patterns of that kind in `words.toml`."""
    return bool(_compile_pattern(kind).search(to_words(name)))


def find_first_column(wanted: Iterable[str], names: Sequence[str]) -> str | None:
    """Return the column that matches the earliest of the wanted names, if any does."""
    by_key = {to_key(name): name for name in reversed(names)}
    return next((by_key[to_key(name)] for name in wanted if to_key(name) in by_key), None)


def find_status_column(names: Sequence[str]) -> str | None:
    return find_first_column(COLUMNS["status"], names)


@lru_cache(maxsize=8192)
def classify_status(status: str) -> Category:
    """Classify a status by its name. `6 - Resolved` and `Closed (duplicate)` are understood too."""
    if category := _STATUS_CATEGORIES.get(to_key(status)):
        return category
    parts = [_STATUS_CATEGORIES.get(to_key(part)) for part in re.split(r"[-\u2013:(/]", status)]
    parts = parts[1:] if re.match(r"\d+\W", status) else parts
    by_word = [_STATUS_CATEGORIES.get(word) for word in to_words(status).split()]
    leading = Category.CLOSED if by_word[:1] == [Category.CLOSED] else next(iter(parts), None)
    if leading and leading >= Category.RESOLVED:
        return Category.DISCARDED if Category.DISCARDED in (*parts, *by_word) else leading
    return Category.OPEN if is_named("open_status", status) else Category.UNKNOWN


def is_usual_status(name: str) -> bool:
    """Return whether this is exactly one of the statuses that the vocabulary lists."""
    return to_key(name) in _STATUS_CATEGORIES


def rank_priority(name: str) -> float:
    """Return a priority's rank, where 1 or less is the top, or infinity if its name is unknown."""
    if number := re.search(r"\d+", name):
        return float(number[0])
    return _PRIORITY_RANKS.get(to_key(name), math.inf)


def is_comment(name: str) -> bool:
    return to_key(name) in _COMMENTS


def is_reopening(name: str) -> bool:
    return to_key(name) in _REOPENED


@lru_cache(maxsize=8192)
def find_stage(milestone: str) -> MilestoneStage | None:
    """Return the latest stage that a milestone's name suggests, or None if it is unknown."""
    stages = (
        stage for stage in MilestoneStage if is_named(f"{stage.name.lower()}_step", milestone)
    )
    return max(stages, default=None)


@lru_cache(maxsize=8192)
def classify_milestone(milestone: str) -> Category:
    """Classify a milestone: `Resolved at` finishes a case, but `Review completed` does not."""
    core_name = " ".join(word for word in to_words(milestone).split() if word not in _FILLERS)
    if is_usual_status(core_name) and classify_status(core_name) >= Category.RESOLVED:
        return classify_status(core_name)
    stage = find_stage(milestone)
    if " " in core_name or stage is None or stage < MilestoneStage.RESOLVING:
        return Category.NEUTRAL
    return Category.RESOLVED if stage == MilestoneStage.RESOLVING else Category.CLOSED


def is_closing(milestone: str) -> bool:
    """Return whether reaching this milestone finishes a case."""
    return classify_milestone(milestone) >= Category.RESOLVED


def parse_category(mark: str) -> Category:
    """Parse a value of the reserved column `CATEGORY`."""
    return Category.__members__.get(mark.upper(), Category.UNKNOWN)


def is_related(name: str) -> bool:
    """Return whether a column describes another object, as `milestone.closed_at` does."""
    related = _compile_pattern("related").pattern
    if any(re.fullmatch(related, to_words(owner)) for owner in name.split(".")[:-1]):
        return True
    return bool(re.match(f"({related}) (creat|start|end|releas|join|regist)", to_words(name)))
