"""Merge batches of events into an `EventLog`, with each event once and in order."""

from .events import EventBatch, extend, flag_changed_cases, merge, merge_rows, split_into_buckets
from .snapshots import is_snapshot

__all__ = [
    "EventBatch",
    "extend",
    "flag_changed_cases",
    "is_snapshot",
    "merge",
    "merge_rows",
    "split_into_buckets",
]
