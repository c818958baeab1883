"""A printed time names its year wherever the reader could take it for another."""

from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pytest


def load_cases(base, start, lengths, **rules):
    """Load finished cases of these lengths, and the case `open`, which begins at `start`."""
    long_ago = datetime(2010, 1, 1, tzinfo=UTC)
    events = [("open", "begin", start)]
    for number, length in enumerate(lengths):
        events += [(f"c{number}", "begin", long_ago), (f"c{number}", "end", long_ago + length)]
    columns = dict(zip(("case", "activity", "time"), zip(*events, strict=True), strict=True))
    base.load(pa.table(columns), end="end", **rules)


@pytest.mark.parametrize(
    ("start", "shortest", "longest", "zone", "printed"),
    [
        ("2024-03-01T00:00Z", 10, 20, "UTC", "Mar 11 to Mar 21"),
        ("2024-03-01T00:00Z", 10, 11, "UTC", "Mar 11 00:00 to Mar 12 00:00"),
        ("2024-03-01T00:00Z", 10, 740, "UTC", "2024-03-11 to 2026-03-11"),
        ("2024-03-01T00:00Z", 375, 385, "UTC", "2025-03-11 to 2025-03-21"),
        ("2024-12-29T20:00Z", 1, 2, "UTC", "Dec 30 20:00 to Dec 31 20:00"),
        ("2024-12-29T20:00Z", 1, 2, "Asia/Tokyo", "2024-12-31 05:00 to 2025-01-01 05:00"),
    ],
)
def test_a_range_outside_the_year_of_the_moment_has_its_years(
    base, run, start, shortest, longest, zone, printed
):
    lengths = [timedelta(shortest), timedelta(longest)] * 6
    load_cases(base, datetime.fromisoformat(start), lengths, timezone=zone)
    for flags in ([], ["--explain", "open"], ["--at", "last-event"]):
        assert printed in run("classify", base.path, *flags).out
