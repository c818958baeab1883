"""Follow a table or a query by its cursor, a column that grows with each new or changed row.

A row may commit after others with a higher value have been read, so some polls look back. The
position holds `top`, the highest value so far, and `marks`, the highest value at some recent times.
A look-back starts from the mark of `look_back_s` ago, and also reads the rows without a value. The
position's `seen` holds hashes of the rows read since then, so that a restart need not compare them
with the base.
"""

from __future__ import annotations

import time
import zlib
from base64 import b64decode, b64encode
from collections import Counter
from contextlib import suppress
from hashlib import blake2b
from typing import Any

import numpy as np

from cbr.data.columns import Ints
from cbr.data.errors import InputError
from cbr.data.log import EventLog
from cbr.data.merge import EventBatch, merge
from cbr.data.reading.read import read_live
from cbr.data.sources import locate
from cbr.data.sources.cursors import (
    CursorTable,
    Rows,
    allow_for_clock_change,
    decode_cursor,
    encode_cursor,
)
from cbr.data.sources.databases import rows_to_chunk

from .source import Batches, NewEventFilter

PAUSE_FACTOR = 10  # the pause between look-backs, as a multiple of the time that the last one took
CONTEXT_ROWS = 2000  # earlier rows that are read if new ones cannot be interpreted alone
KEPT_HASHES = 10_000  # limited, since the position is written with every batch
_MARKS = 10  # in one look-back period


class DatabaseSource:
    """A `Source` for a table or query at a SQLAlchemy URL."""

    has_open_line = False
    gap: str | None = None

    def __init__(self, url: str, shown: str, cursor: str, look_back_s: float) -> None:
        self._url, self.shown, self._cursor, self._look_back_s = url, shown, cursor, look_back_s
        self._table: CursorTable | None = None
        self._seen: Ints = np.empty(0, np.int64)  # sorted hashes of the rows in the look-back
        self._look_back_at_s = 0.0

    def poll(self, position: Any, event_filter: NewEventFilter) -> Batches:
        options, began_s = event_filter.options, time.time()
        table, self._table = self._table, None  # so that a failed poll opens it again
        table = table or CursorTable(self._url, options, self._cursor)
        identity = zlib.crc32(
            repr((self.shown, options.table, options.query, self._cursor)).encode()
        )
        if not isinstance(position, dict) or position.get("of") != identity:
            position = {
                "of": identity,
                "marks": [[0, encode_cursor(None)]],
                "top": encode_cursor(None),
            }
        marks, top = position["marks"], position["top"]
        kept = np.frombuffer(b64decode(position.get("seen", "")), "<i8")
        self._seen = self._seen if len(self._seen) else np.sort(kept)
        looks_back, spent_s = time.monotonic() >= self._look_back_at_s, 0.0
        start_s, seen = time.monotonic(), [self._seen[:0] if looks_back else self._seen]
        low = decode_cursor(marks[0][1] if looks_back else top)
        for rows in table.pages(allow_for_clock_change(low) if looks_back else low, looks_back):
            seen.append(hashes := _hash_rows(rows))
            if rows[-1][table.place] is not None:
                top = encode_cursor(rows[-1][table.place])
            is_fresh = ~self._has_seen(hashes)
            if fresh := [rows[i] for i in np.flatnonzero(is_fresh)]:
                storing_s, kept = time.monotonic(), np.append(kept, hashes[is_fresh])[-KEPT_HASHES:]
                position = position | {"top": top, "seen": _to_text(kept)}
                yield self._to_log(table, fresh, rows, event_filter), position
                spent_s += time.monotonic() - storing_s
        self._seen = np.unique(np.concatenate(seen))
        if looks_back:
            kept = np.concatenate(seen)[-KEPT_HASHES:]
            self._look_back_at_s = time.monotonic() + PAUSE_FACTOR * (
                time.monotonic() - start_s - spent_s
            )
            # Rows that were uncommitted when this poll began lie above the last expired mark.
            expired = sum(at_s <= began_s - self._look_back_s for at_s, _ in marks)
            marks = marks[max(0, expired - 1) :]
        if top != marks[-1][1] and began_s - marks[-1][0] >= self._look_back_s / _MARKS:
            marks = [*marks, [time.time(), top]]
        if (marks, _to_text(kept)) != (position["marks"], position.get("seen", "")):
            yield EventLog.empty(), position | {"marks": marks, "top": top, "seen": _to_text(kept)}
        self._table = table

    def _has_seen(self, hashes: Ints) -> np.ndarray:
        return self._seen.searchsorted(hashes, "right") > self._seen.searchsorted(hashes)

    def _to_log(
        self, table: CursorTable, fresh: Rows, page: Rows, event_filter: NewEventFilter
    ) -> EventLog:
        """Return the cases with new events. Read earlier rows too if the fresh ones need them."""

        def read(rows: Rows) -> list[EventBatch]:
            source = locate.InputSource(
                self.shown, lambda *_: iter([rows_to_chunk(table.names, rows)])
            )
            return read_live(source, event_filter.options)

        if (log := event_filter.filter_tail(lambda: read(fresh))) is not None:
            return log
        if (first := page[0][table.place]) is not None:
            page = table.before(first, CONTEXT_ROWS) + page
        cases = None
        with suppress(InputError):  # the other rows' cases may have been forgotten since
            cases = merge(read(fresh)).ids
        return event_filter.filter_all(read(page), cases)

    def close(self) -> None:
        pass


def _hash_rows(rows: Rows) -> Ints:
    """Hash each row. Equal rows are numbered, so that their hashes differ."""
    counts, hashes = Counter[str](), []
    for text in map(repr, rows):
        counts[text] += 1
        hashes.append(blake2b(f"{counts[text]} {text}".encode(), digest_size=8).digest())
    return np.frombuffer(b"".join(hashes), "<i8")


def _to_text(hashes: Ints) -> str:
    return b64encode(hashes.astype("<i8").tobytes()).decode()
