"""Print the result of `cbr check --against-source`."""

from __future__ import annotations

from datetime import datetime

from cbr.data.infer.zones import get_zone
from cbr.data.text import quote_text
from cbr.service.source_check import SourceCheck

from .output import print_line, print_table


def print_source_check(result: SourceCheck, zone: str) -> None:
    """Print the tickets on which the clocks disagree, and what could not be compared."""

    def describe(late: bool, running: bool, due: datetime | None, elapsed_s: float | None) -> str:
        if running:
            when = f", due {due.astimezone(get_zone(zone)):%Y-%m-%d %H:%M}" if due else ""
            return f"{'overdue' if late else 'running'}{when}"
        took = "" if elapsed_s is None else f" after {elapsed_s / 3600:.2f}h"
        return f"{'breached' if late else 'met'}{took}"

    rows = [
        (
            row.case,
            row.sla,
            describe(row.late, row.running, row.due, row.elapsed_s),
            row.source_sla,
            describe(row.source_late, row.source_running, row.source_due, row.source_elapsed_s),
        )
        for row in result.disagreements
    ]
    agreed = result.compared - len(rows)
    if rows:
        print_table(["case", "SLA", "by cbr", "their SLA", "by the ticket system"], rows)
        print_line()
    print_line(f"The ticket system agrees on {agreed:,} of {result.compared:,} SLA clocks.")
    if rows:
        print_line(
            f"Times are {zone}. Check the deadlines, hours, holidays and pauses with cbr config."
        )
    for name, count in result.unmatched.items():
        print_line(
            f"Not compared: {quote_text(name)} on {count:,} tickets. Add an SLA of that name."
        )
    if result.outdated:
        print_line(
            f"Not compared: {result.outdated:,} tickets that have changed since the last load."
        )
