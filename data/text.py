"""Normalize users' text for comparison, and make it safe to show in messages."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from dataclasses import is_dataclass
from datetime import date, datetime
from difflib import SequenceMatcher, get_close_matches
from functools import lru_cache
from typing import Any

# Control characters, line separators, marks that reorder text, and halves of characters.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
NO_BREAK = "[\xa0\u2007\u202f]"


def replace_no_break_spaces(text: str) -> str:
    """Replace each no-break space with a space, as is done when cells are read."""
    return re.sub(NO_BREAK, " ", text)


@lru_cache(maxsize=8192)
def to_key(name: str) -> str:
    """Normalize a name by removing what varies between tools: case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


@lru_cache(maxsize=8192)
def to_words(name: str) -> str:
    """Convert a column's name to lower-case words with single spaces between them."""
    return re.sub(r"[\W_]+", " ", re.sub(r"([a-z])([A-Z])", r"\1 \2", name)).casefold().strip()


@lru_cache(maxsize=8192)
def fold_case(value: str) -> str:
    """Normalize a step or a value as rules compare it: in lower case, with single spaces."""
    return " ".join(value.casefold().split())


def sanitize(text: str) -> str:
    r"""The text on one line, with each control character spelled out, like `\x1b`."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def quote_text(value: str, width: int = 60) -> str:
    """Return a value in quotes for a message, sanitized and cut to `width` characters."""
    return f"'{sanitize(value[:width])}{'...' if len(value) > width else ''}'"


def quote_all(values: list[str], most: int = 12) -> str:
    """Return the first few values in quotes for a message, and the number of the others."""
    shown = ", ".join(quote_text(value, 40) for value in values[:most])
    return shown + (f" and {len(values) - most:,} more" if len(values) > most else "")


def suggest_name(name: str, known: Iterable[str]) -> str:
    """Return the end of a message about an unknown name: the closest known one, or all."""
    by_lower = {known_name.lower(): known_name for known_name in known}
    if close := get_close_matches(name.lower(), by_lower, 1):
        return f": did you mean {quote_text(by_lower[close[0]])}?"
    return f"; there are {quote_all(list(by_lower.values()), 40) or 'none'}"


def find_near_miss(name: str, known: Iterable[str]) -> str | None:
    """Return the known name of which `name` looks like a typo, if there is one.

    Names with different digits do not count, so `P3` is not a typo of `P2`.
    """
    wanted = to_key(name)
    max_edits = 0 if len(wanted) < 4 else 1 if len(wanted) < 6 else 2 if len(wanted) < 15 else 3
    digits = re.findall(r"\d+", wanted)
    similar = (other for other in known if abs(len(to_key(other)) - len(wanted)) <= max_edits)
    edits = {
        other: _count_edits(wanted, to_key(other))
        for other in similar
        if re.findall(r"\d+", to_key(other)) == digits
    }
    nearest = min(sorted(edits), key=edits.__getitem__, default=None)
    return nearest if nearest is not None and edits[nearest] <= max_edits else None


def _count_edits(first: str, second: str) -> int:
    """Count the letters that must be added, dropped, changed or moved."""
    matcher = SequenceMatcher(None, first, second, autojunk=False)
    return max(len(first), len(second)) - sum(block.size for block in matcher.get_matching_blocks())


def error_text(error: BaseException) -> str:
    """Return the first line of a library's error, for use in a message of ours."""
    text = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
    return sanitize(text.splitlines()[0][:200])


def to_jsonable(value: Any) -> Any:
    """Convert what `json` cannot write: times to ISO 8601, and dataclasses to objects."""
    if isinstance(value, datetime):
        return value.isoformat().replace("+00:00", "Z")
    if isinstance(value, date):
        return value.isoformat()
    if is_dataclass(value):
        return value.to_dict() if hasattr(value, "to_dict") else vars(value)
    raise TypeError(f"{type(value).__name__} has no JSON form")


def to_json(value: Any, indent: int | None = None) -> str:
    """Serialize a value that may contain times and dataclasses. NaN is an error."""
    return json.dumps(value, default=to_jsonable, allow_nan=False, indent=indent)


def format_chance(chance: float) -> str:
    """Format a chance. Only a certainty is shown as 0% or 100%."""
    return ">99%" if 0.99 < chance < 1 else "<1%" if 0 < chance < 0.01 else f"{chance:.0%}"
