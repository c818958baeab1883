"""A stretch of a source that was gone before it could be read, as the health reports it."""

from __future__ import annotations

from cbr.data.columns import to_datetime
from cbr.data.infer.zones import DAY
from cbr.sla.clock import now_us

SHOWN_US = 7 * DAY


def describe_gap(noticed_us: int | None, cause: str) -> str | None:
    """Return the message for rows that were lost unread, or None if none were in the last week."""
    if noticed_us is None or now_us() - noticed_us > SHOWN_US:
        return None
    return f"rows from before {to_datetime(noticed_us):%Y-%m-%d %H:%M} UTC may be missing: {cause}"
