"""Tell the user what was detected in a source, and which rows could not be read."""

from __future__ import annotations

import csv
import logging
import os
import re
from functools import partial
from itertools import count
from pathlib import Path
from typing import IO

from cbr.data.columns import to_strings
from cbr.data.errors import Advice, InputError, Message, MessagePart, Option, join_messages
from cbr.data.files import PRIVATE, make_private
from cbr.data.formats.chunks import BadRow
from cbr.data.formats.delimited import SHORT_ROW
from cbr.data.formats.graphs import UNDATED
from cbr.data.formats.xes import UNNAMED_TRACE, find_repeated_traces
from cbr.data.infer.attributes import DECIMAL_COMMA
from cbr.data.infer.cells import guard_formulas
from cbr.data.infer.mapping.clocks import NO_CLOCK
from cbr.data.infer.time_formats import UNITS
from cbr.data.infer.times import NO_ZONE, REPEATED_HOUR, SKIPPED_HOUR
from cbr.data.options import ReadOptions
from cbr.data.text import error_text, quote_all, quote_text, sanitize

from .map_rows import NOT_IN_CASE_TABLE, UNTIMED
from .source_formats import FormatResolver
from .time_columns import BACKWARDS, NO_TIME, TOO_EARLY

_WARNINGS = {
    UNTIMED: "left out {count:,} event{s} without a time",
    NO_TIME: "{count:,} cell{s} held no time, but a word like NULL or a date like 1900-01-01",
    NO_CLOCK: "{count:,} date{s} had no clock time, and count as midnight",
    TOO_EARLY: "a later milestone lies before the first in {count:,} row{s}",
    UNNAMED_TRACE: "named {count:,} unnamed trace{s} by place and first time",
    SHORT_ROW: "{count:,} row{s} ended early; the missing cells count as empty",
    BACKWARDS: "the start is after the completion in {count:,} row{s}",
    NOT_IN_CASE_TABLE: "the table of case attributes has no row for the case of {count:,} event{s}",
    UNDATED: "a start is missing in {count:,} graph{s}, so 1 January 2001 stands in; classify such "
    "cases at their last events",
    SKIPPED_HOUR: "{count:,} time{s} fell in an hour that the clocks skipped, so the log may be in "
    "another zone",
}
_REJECTS_HEADER = "file,line,reason,row\r\n"


def _describe_detected(notes: list[str], resolver: FormatResolver) -> Message:
    """Describe what was detected in a source, in one message."""
    parts: list[MessagePart] = list(notes)
    plan = resolver.plan
    parts += plan.notes
    if resolver.roles:
        parts.append(resolver.roles.describe())
    if plan.milestones:
        parts.append(f"a row for each case, with the milestones {quote_all(list(plan.milestones))}")
    if plan.updated:
        parts.append(f"each row is as of its {quote_text(plan.updated)}")
    if resolver.newest_first:
        parts.append("newest first")
    if layout := resolver.layout:
        unit = "spreadsheet days" if layout == "excel" else f"{layout} since 1970"
        parts.append(
            f"times are {unit if layout in UNITS else layout}"
            + ", as before" * resolver.uses_remembered_layout
        )
    if resolver.remarks[NO_ZONE]:
        parts.append(
            Message("times without a zone are taken as UTC (see ", Option("timezone"), ")")
        )
    commas = [name for name, layout in resolver.converted.items() if layout == DECIMAL_COMMA]
    if commas:
        parts.append(f"decimal commas in {quote_all(commas)}")
    if dates := [name for name in resolver.converted if name not in commas]:
        parts.append(f"dates in {quote_all(dates)}")
    return join_messages("; ", parts)


def report_source(
    name: str, notes: list[str], resolver: FormatResolver, reported: set[str], live: bool
) -> None:
    """Log what reading a source has detected, and warn about what the user should check.

    `reported` holds the descriptions of earlier sources, which are not repeated.
    """
    log = logging.getLogger("cbr")
    remarks = resolver.remarks
    detected = _describe_detected(notes, resolver)
    if str(detected) not in reported:
        reported.add(str(detected))
        log.log(logging.DEBUG if live else logging.INFO, Message(name, ": ", detected))
    if (count := remarks[REPEATED_HOUR]) and not live:
        notice = (
            f"{count:,} time{'s' * (count != 1)} fell in an hour that the clocks repeated; the "
            "first pass counts unless the rows' order or a sorting column shows the second"
        )
        log.info(Message(name, ": ", notice))
    counted = [(text, remarks[remark], "") for remark, text in _WARNINGS.items()]
    counted += [
        (_WARNINGS[NO_TIME], count, f"in {quote_text(column)}, ")
        for column, count in resolver.count_date_gaps()
    ]
    for text, count, where in counted:
        if count:
            log.warning(Message(name, ": ", where, text.format(count=count, s="s" * (count != 1))))
    for caution in (*resolver.plan.warnings, *_list_cautions(resolver)):
        log.warning(Message(name, ": ", caution))


def _list_cautions(resolver: FormatResolver) -> list[MessagePart]:
    messages: list[MessagePart] = []
    if duplicates := find_repeated_traces(resolver.traces):
        messages.append(f"traces of the same name count as one case: {quote_all(duplicates)}")
    if resolver.doubtful:
        messages.append(
            Message(
                f"kept {quote_all(resolver.doubtful)} as text, since the dates or numbers there "
                "can be read in two ways (a feature takes 1,234 as thousands; for dates, see ",
                Option("time_format"),
                ")",
            )
        )
    return messages


class RejectedRows:
    """The handler of bad rows: the first one stops the read, or all go to a rejects file."""

    def __init__(self, options: ReadOptions) -> None:
        self.options = options
        self.count = 0
        self._file: IO[str] | None = None

    def add(self, name: str, unit: str, rows: list[BadRow]) -> None:
        """Write a source's bad rows to the file, or raise an error if skipping is not allowed."""
        if not rows:
            return
        rows = sorted(rows, key=lambda row: row.number)
        if not self.options.skip_bad_rows:
            raise InputError(
                f"{unit} {rows[0].number}: ",
                rows[0].reason,
                Advice("; ", Option("skip_bad_rows"), " sets such rows aside"),
            )
        cells = [
            (sanitize(name), str(row.number), str(row.reason), sanitize(row.content))
            for row in rows
        ]
        columns = [
            guard_formulas(to_strings(column)).to_pylist() for column in zip(*cells, strict=True)
        ]
        try:
            self._file = self._file or self._open(name)
            csv.writer(self._file).writerows(zip(*columns, strict=True))
            self._file.flush()
        except OSError as error:
            raise InputError(
                f"cannot write the bad rows ({error_text(error)}); choose a file with ",
                Option("rejects"),
            ) from None
        self.count += len(rows)

    def close(self) -> None:
        if self._file:
            self._file.close()
            logging.getLogger("cbr").warning(
                "skipped %s; see %s",
                f"{self.count:,} bad row{'s' * (self.count != 1)}",
                sanitize(str(self._file.name)),
            )

    def _open(self, name: str) -> IO[str]:
        """Open the private rejects file. Append to an earlier one, but never to another file."""
        stem = re.sub(r"[^\w-]+", "_", Path(name).name.partition(".")[0])[:100] or "log"
        path = Path(self.options.rejects or f"{stem}.rejects.csv")
        numbers = count(2)
        while not _may_append_rejects(path):
            if self.options.rejects:
                raise InputError(
                    Option("rejects"), f" {path} exists and is no rejects file; choose another"
                )
            path = Path(f"{stem}.rejects-{next(numbers)}.csv")
        if path.is_file():
            make_private(path)
        opener = partial(os.open, mode=PRIVATE)
        file = open(path, "a", encoding="utf-8", newline="", opener=opener)  # noqa: SIM115
        if not file.seekable() or not file.tell():
            file.write(_REJECTS_HEADER)
        return file


def _may_append_rejects(path: Path) -> bool:
    """Return whether a path is free to use, or already holds a rejects file."""
    if not path.is_file():
        return True
    with path.open("rb") as file:
        return file.read(len(_REJECTS_HEADER)) in (b"", _REJECTS_HEADER.encode())
