"""Revise: what people know better than the log. It takes effect without a new fit or index."""

from __future__ import annotations

from typing import Any

from cbr.data.errors import InputError, Option
from cbr.data.text import quoted
from cbr.db.writer import Writer
from cbr.model.rules import CLASSES

from .live import compact_inbox

MAX_NOTE = 10_000


def revise(
    writer: Writer, case: str, delay: str | None, note: str | None, barred: bool | None
) -> None:
    """None keeps a field, and empty text clears it."""
    if delay not in (None, "", *CLASSES):
        raise InputError(
            Option("delay"), f" is one of {', '.join(CLASSES)}, not {quoted(str(delay))}"
        )
    if note and len(note) > MAX_NOTE:
        raise InputError(f"a note may have at most {MAX_NOTE:,} characters")
    given: dict[str, Any] = {"corrected": delay, "note": note, "barred": barred}
    changes = {name: value or None for name, value in given.items() if value is not None}
    if not changes:
        raise InputError(
            "nothing to revise: give ",
            Option("delay"),
            ", ",
            Option("note"),
            " or ",
            Option("barred"),
        )
    if not writer.revise(case, **changes):
        compact_inbox(writer)  # it may be only in the inbox so far
        if not writer.revise(case, **changes):
            raise InputError(f"there is no case {quoted(case)}")
