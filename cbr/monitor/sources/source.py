"""The `Source` protocol, and the filter that finds the new events in what a source has read."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from cbr.cases.endings import has_finished
from cbr.data.columns import find_positions, from_codes, to_datetime, to_strings
from cbr.data.errors import Advice, InputError, Option, to_flag
from cbr.data.formats.chunks import BadRow
from cbr.data.infer.mapping.headers import OptionsWithMemory
from cbr.data.infer.zones import DAY
from cbr.data.log import EventLog
from cbr.data.merge import EventBatch, extend, flag_changed_cases, is_snapshot, merge
from cbr.data.merge.local_times import has_repeated_hour
from cbr.data.merge.snapshots import TicketListing, is_from_ticket_list
from cbr.data.reading.reports import RejectedRows
from cbr.data.text import quote_text
from cbr.db.snapshot import select_cases
from cbr.db.writer import SharedWriter
from cbr.retain.settings import BRANCH
from cbr.sla.clock import now_us
from cbr.sla.rules import Rules

from .branch_ids import BranchIds
from .intake import find_bad_rows

Batches = Iterator[tuple[EventLog, Any]]
GAP_SHOWN_US = 7 * DAY


class Source(Protocol):
    """Something that the monitor polls for events."""

    shown: str  # its location, without secrets
    has_open_line: bool  # whether it ends in a row that is still being written
    gap: str | None  # a message, if rows were gone before they could be read

    def poll(self, position: Any, event_filter: NewEventFilter) -> Batches:
        """Yield what is new since a position, or since the start if that is None.

        Each batch comes with the position after it, as JSON. The caller commits both before it asks
        for the next.
        """

    def close(self) -> None: ...


@dataclass(frozen=True)
class NewEventFilter:
    """Selects the cases to which a source adds anything, with all their events from that source."""

    shared: SharedWriter
    ids: BranchIds
    rules: Rules
    options: OptionsWithMemory
    retain_us: int | None
    listings: list[TicketListing] = field(default_factory=list)  # read, but not yet compared

    @property
    def branch(self) -> str:
        return self.ids.branch

    def overlaps(self, batches: list[EventBatch]) -> bool:
        """Return whether a log leaves no gap after the stored events.

        It must either repeat some of them, or be a ticket list, which replaces all earlier lists.
        """
        return bool(is_snapshot(merge(batches)).any()) or self._find_new(batches)[1]

    def filter_tail(self, read: Callable[[], list[EventBatch]]) -> EventLog | None:
        """Filter a source's last rows, or return None if they cannot be interpreted alone.

        That is so if any is bad, if their times depend on earlier rows, or if they hold a stored
        event, which may really have happened twice.
        """
        try:
            log, repeats = self._find_new(read())
        except InputError:
            return None
        needs_earlier_rows = repeats or has_repeated_hour(log.events)
        return None if needs_earlier_rows or find_bad_rows([log.to_table()], self.rules) else log

    def note_list(self, batches: list[EventBatch]) -> None:
        """Note which cases a ticket list holds, under the base's ids. Ignore any other log."""
        if any(is_from_ticket_list(batch.table) for batch in batches):
            with self.shared.reading() as snapshot:
                log = self.ids.assign(snapshot, merge(batches))[0]
            listing = TicketListing.concat(
                [TicketListing.from_events(self.branch, batch.table) for batch in batches]
            )
            listed = TicketListing.from_events(self.branch, log.to_table())
            listed = listed._replace(unread=listing.unread, is_cut_off=listing.is_cut_off)
            self.listings[:] = [listed] if len(log) else []

    def filter_all(self, batches: list[EventBatch], ids: pa.StringArray | None = None) -> EventLog:
        """Filter rows that need no earlier ones: for all cases, or for these ids of the source."""
        log = self._find_new(batches, ids)[0]
        if not (bad := find_bad_rows([log.to_table()], self.rules)):
            return log
        cases = {row: log.ids[int(log.case[row])].as_py() for row in bad}
        if not self.options.skip_bad_rows:
            advice = Advice("; ", Option("skip_bad_rows"), " sets such rows aside")
            raise InputError(f"case {quote_text(cases[min(bad)])}: ", bad[min(bad)], advice)
        texts = {row: f"{cases[row]} at {to_datetime(int(log.time_us[row]))}" for row in bad}
        rows = [BadRow(row + 1, reason.spell(to_flag), texts[row]) for row, reason in bad.items()]
        with closing(RejectedRows(self.options)) as rejects:
            rejects.add(self.branch, "event", rows)
        return log.filter(~np.isin(np.arange(len(log.case)), list(bad)))

    def _find_new(
        self, batches: list[EventBatch], ids: pa.StringArray | None = None
    ) -> tuple[EventLog, bool]:
        """Return the cases with new events, and whether the batches repeat any stored event."""
        log = merge(batches) if ids is None else select_cases(merge(batches), ids)
        with self.shared.reading() as snapshot:
            log, is_unclaimed = self.ids.assign(snapshot, log)
            old = snapshot.read_cases(log.ids)
        if not len(log):
            return log, False
        if BRANCH not in log.attributes:
            tag = from_codes(np.zeros(len(log.case), np.int32), to_strings([self.branch]))
            log = replace(log, events=log.events.append_column(BRANCH, tag))
        merged = extend(old, log)
        repeats = not is_snapshot(log).all() and len(merged.case) < len(old.case) + len(log.case)
        is_new = flag_changed_cases(old, merged)[find_positions(log.ids, merged.ids)] | is_unclaimed
        if self.retain_us:  # what retention has erased must not come back
            expired = log.time_us[log.offsets[1:] - 1] < now_us() - self.retain_us
            is_absent = find_positions(log.ids, old.ids) < 0
            is_new &= ~(expired & is_absent & has_finished(log, self.rules, now_us()))
        return log.take(is_new), repeats


def describe_gap(noticed_us: int | None, cause: str) -> str | None:
    """Return the message for rows that were lost unread, or None if none were in the last week."""
    if noticed_us is None or now_us() - noticed_us > GAP_SHOWN_US:
        return None
    return f"rows from before {to_datetime(noticed_us):%Y-%m-%d %H:%M} UTC may be missing: {cause}"
