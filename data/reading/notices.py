"""Tell the user what was detected in a source, and what deserves a look."""

from __future__ import annotations

import logging

from cbr.data.errors import Message, Option, Part, joined
from cbr.data.formats.delimited import SHORT
from cbr.data.formats.graphs.read import UNDATED
from cbr.data.formats.xes.traces import UNNAMED, repeated
from cbr.data.infer.attributes import DECIMAL_COMMA
from cbr.data.infer.mapping.clocks import NO_CLOCK
from cbr.data.infer.time_formats import UNITS
from cbr.data.infer.times import NO_ZONE, REPEATED_HOUR, SKIPPED_HOUR
from cbr.data.text import listed, quoted

from .blocks import UNLISTED, UNTIMED
from .resolve import FormatResolver
from .stamps import BACKWARDS, NO_TIME, TOO_EARLY

_WARNINGS = {
    UNTIMED: "left out {count:,} event{s} without a time",
    NO_TIME: "{count:,} cell{s} held no time, but a word like NULL or a date like 1900-01-01",
    NO_CLOCK: "{count:,} date{s} had no clock time, and count as midnight",
    TOO_EARLY: "a later milestone lies before the first in {count:,} row{s}",
    UNNAMED: "named {count:,} unnamed trace{s} by place and first time",
    SHORT: "{count:,} row{s} ended early; the missing cells count as empty",
    BACKWARDS: "the start is after the completion in {count:,} row{s}",
    UNLISTED: "the table of case attributes has no row for the case of {count:,} event{s}",
    UNDATED: "a start is missing in {count:,} graph{s}, so 1 January 2001 stands in; judge such "
    "cases at their last events",
    SKIPPED_HOUR: "{count:,} time{s} fell in an hour that the clocks skipped, so the log may be in "
    "another zone",
}


def _detected(notes: list[str], resolver: FormatResolver) -> Message:
    """Describe what was detected in a source, in one message."""
    parts: list[Part] = list(notes)
    plan = resolver.plan
    parts += plan.notes
    if resolver.roles:
        parts.append(resolver.roles.describe())
    if plan.milestones:
        parts.append(f"a row for each case, with the milestones {listed(list(plan.milestones))}")
    if plan.updated:
        parts.append(f"each row is as of its {quoted(plan.updated)}")
    if resolver.newest_first:
        parts.append("newest first")
    if layout := resolver.layout:
        unit = "spreadsheet days" if layout == "excel" else f"{layout} since 1970"
        parts.append(
            f"times are {unit if layout in UNITS else layout}" + ", as before" * resolver.as_before
        )
    if resolver.remarks[NO_ZONE]:
        parts.append(
            Message("times without a zone are taken as UTC (see ", Option("timezone"), ")")
        )
    commas = [name for name, layout in resolver.converted.items() if layout == DECIMAL_COMMA]
    if commas:
        parts.append(f"decimal commas in {listed(commas)}")
    if dates := [name for name in resolver.converted if name not in commas]:
        parts.append(f"dates in {listed(dates)}")
    return joined("; ", parts)


def report(
    name: str, notes: list[str], resolver: FormatResolver, reported: set[str], live: bool
) -> None:
    """Log what reading a source has detected, and warn about what the user should check.

    `reported` holds the descriptions of earlier sources, which are not repeated.
    """
    log, remarks, detected = logging.getLogger("cbr"), resolver.remarks, _detected(notes, resolver)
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
        (_WARNINGS[NO_TIME], count, f"in {quoted(column)}, ")
        for column, count in resolver.dates_with_gaps()
    ]
    for text, count, where in counted:
        if count:
            log.warning(Message(name, ": ", where, text.format(count=count, s="s" * (count != 1))))
    for caution in (*resolver.plan.warnings, *_cautions(resolver)):
        log.warning(Message(name, ": ", caution))


def _cautions(resolver: FormatResolver) -> list[Part]:
    messages: list[Part] = []
    if duplicates := repeated(resolver.traces):
        messages.append(f"traces of the same name count as one case: {listed(duplicates)}")
    if resolver.doubtful:
        messages.append(
            Message(
                f"kept {listed(resolver.doubtful)} as text, since the dates or numbers there "
                "can be read in two ways (a feature takes 1,234 as thousands; for dates, see ",
                Option("time_format"),
                ")",
            )
        )
    return messages
