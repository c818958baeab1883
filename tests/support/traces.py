"""Logs written as strings of letters."""

from datetime import UTC, datetime, timedelta

import pyarrow as pa

MONDAY = datetime(2024, 1, 1, tzinfo=UTC)


def table(traces, **of_case):
    """Case i begins on day i, and its events are an hour apart."""
    rows = [
        {"case": f"c{i:05}", "activity": step, "time": MONDAY + timedelta(i, hours=j)}
        | {name: values[i] for name, values in of_case.items()}
        for i, trace in enumerate(traces)
        for j, step in enumerate(trace)
    ]
    return pa.Table.from_pylist(rows)


def counted(pairs):
    return {(row["from"], row["to"]): row["count"] for row in pairs.to_pylist()}
