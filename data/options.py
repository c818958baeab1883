"""How to read logs. Each field is a flag of the command line and a keyword of the API."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from .errors import InputError, Option


def _option(help_text: str, default: bool | None = None) -> Any:
    return field(default=default, metadata={"help": help_text})


@dataclass(frozen=True)
class ReadOptions:
    """The options for reading logs. Whatever is not given is detected."""

    case: str | None = _option("The column of case ids.")
    activity: str | None = _option("The column of activities.")
    time: str | Sequence[str] | None = _option(
        "The column of event times, or of completion times. Give it twice for a date and a clock."
    )
    resource: str | None = _option("The column of resources, or 'none'.")
    lifecycle: str | None = _option("The column of lifecycle transitions, or 'none'.")
    start_time: str | None = _option(
        "The column of start times, or 'none'. Each row then gives two events."
    )
    timezone: str | None = _option("The zone of times that name none, like Europe/Berlin. (UTC)")
    encoding: str | None = _option("The encoding of text files, like cp1252. (UTF-8)")
    time_format: str | None = _option(
        "day-first, month-first, year-first, or a pattern like '%d/%m/%Y %H:%M'. "
        "For dates that a spreadsheet converted in part: swapped or as-written."
    )
    time_unit: str | None = _option(
        "For times that are numbers: s, ms, us or ns since 1970, or excel for spreadsheet days."
    )
    separator: str | None = _option("The character between the cells of a CSV file, or 'tab'.")
    sheet: str | None = _option("The sheet of a workbook.")
    table: str | None = _option("The table of a database.")
    query: str | None = _option("The SQL query that gives a database's events.")
    case_attributes: str | None = _option("A file with a row of attributes for each case.")
    object_type: str | None = _option("The type of object that is the case in an OCEL 2 log.")
    skip_bad_rows: bool = _option("Write bad rows to a rejects file and go on.", False)
    rejects: str | None = _option("Where skipped rows go. (LOG.rejects.csv in the current folder)")
    jobs: int | None = _option("How many cores to read with. (All)")
    milestone: str | Sequence[str] | None = _option(
        "With a row for each case: a column of times that is a step. Repeat for each."
    )
    missing: str | None = _option(
        "For open tickets that a newer list lacks: closed if they have finished, or keep."
    )

    def __post_init__(self) -> None:
        """Check the options, and make `time` a name or a pair and `milestone` a tuple."""
        times, milestones = _names(self.time), _names(self.milestone)
        if self.missing not in (None, "closed", "keep"):
            raise InputError(Option("missing"), f" is closed or keep, not {self.missing!r}")
        if len(times) > 2:
            raise InputError(Option("time"), " names one column, or a date and a clock time")
        object.__setattr__(self, "time", times[0] if len(times) == 1 else times or None)
        object.__setattr__(self, "milestone", milestones or None)


def _names(value: str | Sequence[str] | None) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else tuple(dict.fromkeys(value or ()))
