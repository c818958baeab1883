"""JSON values as text, with numbers as they were written."""

from __future__ import annotations

import json
from typing import Any

from cbr.data import limits


class Number(str):
    """A JSON number, kept as the text with which it was written."""

    __slots__ = ()


def as_json(value: Any, depth: int = 0) -> str:
    """Serialize a parsed JSON value, with its numbers exactly as they were written."""
    if depth > limits.NESTING:
        raise RecursionError
    if isinstance(value, list):
        return f"[{', '.join(as_json(item, depth + 1) for item in value)}]"
    if isinstance(value, dict):
        pairs = (f"{as_json(name)}: {as_json(item, depth + 1)}" for name, item in value.items())
        return f"{{{', '.join(pairs)}}}"
    return value if isinstance(value, Number) else json.dumps(value, ensure_ascii=False)
