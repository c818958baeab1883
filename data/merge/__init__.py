"""Merge batches of events into an `EventLog`, with each event once and in order."""

from .events import Batch, differs, extend, merge, merge_rows, scatter
from .snapshots import is_snapshot

__all__ = ["Batch", "differs", "extend", "is_snapshot", "merge", "merge_rows", "scatter"]
