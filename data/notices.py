"""Tell the user what was detected in a source, and what deserves a look."""

from __future__ import annotations

import logging

from .attributes import DECIMAL_COMMA
from .delimited import SHORT
from .drafts import BACKWARDS, UNLISTED, UNTIMED
from .layouts import UNITS
from .settle import Settler
from .streams import GUESSED
from .text import listed, printable
from .times import CLOCK_CHANGE, MIXED, NO_ZONE

_WARNINGS = {
    UNTIMED: "left out {count:,} event{s} without a time",
    SHORT: "{count:,} row{s} ended early; the missing cells count as empty",
    BACKWARDS: "the start is after the completion in {count:,} row{s}",
    MIXED: "some times begin with the year and some do not; if a spreadsheet converted only "
    "a part of them, it may have swapped day and month",
    UNLISTED: "--case-attributes has no row for the case of {count:,} event{s}",
    CLOCK_CHANGE: "{count:,} time{s} fell in an hour that the clocks repeated or skipped, "
    "and took the offset from before the change",
}


def detected(notes: list[str], settler: Settler) -> str:
    parts = [note for note in notes if note != GUESSED]
    if settler.roles:
        parts.append(settler.roles.describe())
    if layout := settler.layout:
        unit = "spreadsheet days" if layout == "excel" else f"{layout} since 1970"
        parts.append(f"times are {unit if layout in UNITS else layout}")
    if settler.remarks[NO_ZONE]:
        parts.append("times without a zone are taken as UTC (see --timezone)")
    commas = [name for name, layout in settler.converted.items() if layout == DECIMAL_COMMA]
    if commas:
        parts.append(f"decimal commas in {listed(commas)}")
    if dates := [name for name in settler.converted if name not in commas]:
        parts.append(f"dates in {listed(dates)}")
    return "; ".join(parts)


def warn(name: str, notes: list[str], settler: Settler) -> None:
    messages = [
        message.format(count=count, s="s" * (count != 1))
        for remark, message in _WARNINGS.items()
        if (count := settler.remarks[remark])
    ]
    if GUESSED in notes:
        messages.append("not UTF-8, so read as cp1252; if names look wrong, give --encoding")
    if settler.doubtful:
        messages.append(
            f"kept {listed(settler.doubtful)} as text, since the dates or numbers there can be "
            "read in two ways (for dates, see --time-format)"
        )
    for message in messages:
        logging.getLogger("cbr").warning("%s: %s", printable(name), message)
