"""Revise: what people know better than the log. It takes effect without a new fit or index."""

from __future__ import annotations

from typing import Any

from .data.errors import InputError
from .data.text import quoted
from .db.writer import Writer
from .retain import fold
from .rules import CLASSES

MAX_NOTE = 10_000


def revise(
    writer: Writer, case: str, delay: str | None, note: str | None, barred: bool | None
) -> None:
    """None keeps a field, and empty text clears it."""
    if delay not in (None, "", *CLASSES):
        raise InputError(f"--delay is one of {', '.join(CLASSES)}, not {quoted(str(delay))}")
    if note and len(note) > MAX_NOTE:
        raise InputError(f"a note may have at most {MAX_NOTE:,} characters")
    given: dict[str, Any] = {"corrected": delay, "note": note, "barred": barred}
    changes = {name: value or None for name, value in given.items() if value is not None}
    if not changes:
        raise InputError("nothing to revise: give --delay, --note, --bar or --unbar")
    if not writer.revise(case, **changes):
        fold(writer)  # it may be only in the inbox so far
        if not writer.revise(case, **changes):
            raise InputError(f"there is no case {quoted(case)}")
