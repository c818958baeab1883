"""Small exports of a ticket system, written as rows whose times are hours."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pandas as pd

START = datetime(2024, 3, 4, tzinfo=UTC)
LIST = ["Issue key", "Status", "Team", "Created", "Updated", "Resolved"]
HISTORY = ["Issue key", "Status", "Updated"]


def hour(hours):
    return START + timedelta(hours=hours)


def export(header, *rows):
    """Return a table of text. Each number in a row is a time."""

    def cell(value):
        return f"{hour(value):%Y-%m-%d %H:%M}" if isinstance(value, int | float) else value

    return pd.DataFrame([list(map(cell, row)) for row in rows], columns=header)


def history(header=HISTORY, **steps):
    """Return a history in which each ticket takes one of its steps in each hour."""
    rows = [(key, step, i) for key, some in steps.items() for i, step in enumerate(some.split(","))]
    return export(header, *rows)


def finished(count=20):
    """Return the rows of a list for tickets that each took one to four hours, a while ago."""
    times = [(-100 - i, -99 - i + i % 4) for i in range(count)]
    return [(f"P-{i}", "Done", "red", start, end, end) for i, (start, end) in enumerate(times)]


def ends(base):
    """Return the hour at which each case ended, or None, as the table `cases` has it."""
    with closing(sqlite3.connect(base.path)) as connection:
        rows = connection.execute("SELECT id, end_us FROM cases WHERE id NOT LIKE 'P-%'").fetchall()
    return {case: end and (end / 1e6 - START.timestamp()) / 3600 for case, end in rows}


def precedents(base):
    """Return the cases that can serve as precedents."""
    from cbr.cases.cases import Cases
    from cbr.sla.clock import FOREVER

    def read(store):
        logs = store.snapshot.iter_cases(store.snapshot.list_segments())
        cases = (Cases.at(log, store.rules, FOREVER).precedents() for log in logs)
        return {case for some in cases for case in some.log.ids.to_pylist()}

    return base._read(read)
