"""Users' text, made fit to compare and safe to show."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from dataclasses import is_dataclass
from datetime import datetime
from difflib import SequenceMatcher, get_close_matches
from functools import lru_cache
from typing import Any

# Control characters, line separators, marks that reorder text, and halves of characters.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
NO_BREAK = "[\xa0\u2007\u202f]"


def spaced(text: str) -> str:
    """With a space for each no-break space, as cells are read."""
    return re.sub(NO_BREAK, " ", text)


@lru_cache(maxsize=8192)
def key(name: str) -> str:
    """A name without what varies between tools: letter case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


@lru_cache(maxsize=8192)
def words(name: str) -> str:
    """A column's name as lower-case words with a space between them."""
    return re.sub(r"[\W_]+", " ", re.sub(r"([a-z])([A-Z])", r"\1 \2", name)).casefold().strip()


@lru_cache(maxsize=8192)
def folded(value: str) -> str:
    """A step or a value as rules compare it: in lower case, with single spaces."""
    return " ".join(value.casefold().split())


def printable(text: str) -> str:
    r"""The text on one line, with each control character spelled out, like `\x1b`."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def quoted(value: str, width: int = 60) -> str:
    """A value as a message shows it."""
    return f"'{printable(value[:width])}{'...' if len(value) > width else ''}'"


def listed(values: list[str], most: int = 12) -> str:
    """The first few of several values."""
    shown = ", ".join(quoted(value, 40) for value in values[:most])
    return shown + (f" and {len(values) - most:,} more" if len(values) > most else "")


def nearest_name(name: str, known: Iterable[str]) -> str:
    """How a message about an unknown name ends: with the likeliest meant, or the known ones."""
    by_lower = {one.lower(): one for one in known}
    if close := get_close_matches(name.lower(), by_lower, 1):
        return f": did you mean {quoted(by_lower[close[0]])}?"
    return f"; there are {listed(list(by_lower.values()), 40) or 'none'}"


def near_miss(name: str, known: Iterable[str]) -> str | None:
    """Return the known name of which this one looks like a slip. `P3` is no slip of `P2`."""
    wanted = key(name)
    most_edits = 0 if len(wanted) < 4 else 1 if len(wanted) < 6 else 2 if len(wanted) < 15 else 3
    digits = re.findall(r"\d+", wanted)
    alike = (x for x in known if abs(len(key(x)) - len(wanted)) <= most_edits)
    edits = {x: _edits(wanted, key(x)) for x in alike if re.findall(r"\d+", key(x)) == digits}
    nearest = min(sorted(edits), key=edits.__getitem__, default=None)
    return nearest if nearest is not None and edits[nearest] <= most_edits else None


def _edits(first: str, second: str) -> int:
    """Count the letters that must be added, dropped, changed or moved."""
    matcher = SequenceMatcher(None, first, second, autojunk=False)
    return max(len(first), len(second)) - sum(block.size for block in matcher.get_matching_blocks())


def first_line(error: BaseException) -> str:
    """What a library's error says, fit for a message of ours."""
    text = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
    return printable(text.splitlines()[0][:200])


def plain(value: Any) -> Any:
    """What JSON lacks: times as ISO 8601, and dataclasses as objects."""
    if isinstance(value, datetime):
        return value.isoformat().replace("+00:00", "Z")
    if is_dataclass(value):
        return value.to_dict() if hasattr(value, "to_dict") else vars(value)
    raise TypeError(f"{type(value).__name__} has no JSON form")


def to_json(value: Any, indent: int | None = None) -> str:
    return json.dumps(value, default=plain, allow_nan=False, indent=indent)
