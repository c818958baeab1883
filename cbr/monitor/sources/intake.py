"""Check each batch of live events as a whole, and store it in the inbox."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from cbr.cases.cases import Cases, is_label
from cbr.cases.deadlines import Deadline
from cbr.data import limits
from cbr.data.columns import encode_text, is_in, to_codes, to_strings
from cbr.data.errors import InputError, Message, Option
from cbr.data.infer.mapping.headers import HeaderMemory
from cbr.data.infer.roles import match_column
from cbr.data.log import CORE, RESERVED
from cbr.data.merge import EventBatch, extend, merge
from cbr.data.merge.local_times import collect_marks, reread_in_zones
from cbr.data.merge.snapshots import ROW_BEGINS
from cbr.data.text import quote_all, quote_text
from cbr.db.incoming import inbox
from cbr.db.snapshot import Snapshot
from cbr.db.writer import SharedWriter, Writer
from cbr.retain.forget import tables_without_erased
from cbr.retain.live import adopt_ticket_system, align_zones
from cbr.retain.settings import keep_headers, read_rules
from cbr.sla.rules import CLASSES, Rules

BODY_BYTES = 16 << 20
BACKLOG_EVENTS = 100_000


class BacklogError(InputError):
    """Events arrive faster than they are retained."""


class Intake:
    """Stores live events in the inbox, and sets `arrived` after each batch."""

    def __init__(self, shared: SharedWriter, arrived: threading.Event) -> None:
        self._shared, self._arrived = shared, arrived
        self.events = 0  # accepted since the start
        self._columns: set[str] = set()  # those that the base is known to have

    def accept(
        self,
        tables: Sequence[pa.Table],
        settings: Mapping[str, Any] | None = None,
        memory: HeaderMemory | None = None,
        claim: Callable[[Writer, list[str]], None] | None = None,
        conclude: Callable[[Writer], None] | None = None,
    ) -> int:
        """Store one source's tables, and return the number of events that no tombstone blocks.

        The same transaction stores the `settings`, and the headers that are new in `memory`. It
        calls `claim` with the case ids before it stores the events, and `conclude` afterwards.
        Either may raise an error to refuse them.
        """
        rows, names = inbox.to_rows(tables), {n for table in tables for n in table.column_names}
        with self._shared.writing() as writer:
            if inbox.count_rows(writer.connection) >= BACKLOG_EVENTS:
                raise BacklogError(f"{BACKLOG_EVENTS:,} events are waiting; try again shortly")
            for row, reason in find_bad_rows(tables, read_rules(writer)).items():
                raise InputError(f"row {row + 1}: ", reason)
            columns = self._with_columns(Snapshot(writer.connection), names)
            aligned = _to_stored_zones(Writer(writer.connection), tables)
            kept = tables_without_erased(writer, aligned)
            count = sum(table.num_rows for table in kept)
            if count < len(rows) or aligned is not tables:
                rows = inbox.to_rows(kept)
            if claim:
                claim(writer, list({row[0] for row in rows}))
            inbox.append_rows(writer.connection, rows)
            keep_headers(writer, memory.get_new_headers() if memory else [])
            if memory and memory.ticket_system and not read_rules(writer).profile:
                adopt_ticket_system(writer, memory)
            if conclude:
                conclude(writer)
            for key, value in (settings or {}).items():
                writer.set_setting(key, value)
            self._columns = columns
        self.note_stored(count)
        return count

    def note_stored(self, events: int) -> None:
        """Count events that have been stored, and wake the engine."""
        self.events += events
        self._arrived.set()

    def count_known(self, tables: Sequence[pa.Table]) -> int:
        """Count how many of these events the base already has."""
        new = merge([EventBatch(0, table) for table in tables])
        with self._shared.reading() as snapshot:
            old = snapshot.read_cases(new.ids)
        return max(0, len(old.case) + len(new.case) - len(extend(old, new).case))

    def _with_columns(self, snapshot: Snapshot, names: set[str]) -> set[str]:
        """Return the base's columns with these added.

        Refuse more than an export could be loaded with.
        """
        if (names := names - {ROW_BEGINS}) <= self._columns:
            return self._columns
        stored = {*CORE, *RESERVED, *snapshot.list_names("attributes")}
        known = stored | self._columns
        if not self._columns or len(known | names) > limits.COLUMNS:  # the inbox is slower to ask
            known = {*stored, *snapshot.pending.attributes}
        if names - known and len(known | names) > limits.COLUMNS:
            raise InputError(
                f"with {quote_all(sorted(names - known), 3)} the base would have over "
                f"{limits.COLUMNS:,} columns, which is the limit: send ids as values, not as keys"
            )
        return known | names


def _to_stored_zones(writer: Writer, tables: Sequence[pa.Table]) -> Sequence[pa.Table]:
    """Bring new events and the stored ones that they repeat into one zone."""
    if not (marks := {mark for table in tables for mark in collect_marks(table)}):
        return tables
    logs = map(merge, [[EventBatch(0, table) for table in tables]])  # merged only if it is needed
    corrections = align_zones(writer, marks, logs, is_live=True)
    if not corrections.zones:
        return tables
    return [reread_in_zones(table, corrections) for table in tables]


def find_bad_rows(tables: Sequence[pa.Table], rules: Rules) -> dict[int, Message]:
    """Return the reason for each row with a bad label or due date, in the order of the rows.

    Any event may turn out to be its case's latest, so each is checked as a case of its own.
    """
    reasons: dict[int, Message] = {}
    first = 0
    for table in tables:
        for row, reason in chain(_find_bad_dues(table, rules), _find_bad_labels(table, rules)):
            reasons[first + row] = reason
        first += table.num_rows
    return dict(sorted(reasons.items()))


def _find_bad_dues(table: pa.Table, rules: Rules) -> Iterator[tuple[int, Message]]:
    for sla in rules.for_slas():
        deadline = Deadline.parse(sla, None)
        if not deadline.reads_dues(table.column_names[len(CORE) :]):
            continue
        rows = to_strings(list(map(str, range(table.num_rows))))
        cases = Cases.running(merge([EventBatch(0, table.set_column(0, "case", rows))]), sla)
        reasons = {int(row): Message(why) for row, why in deadline.find_unreadable(cases).items()}
        if reasons:
            try:  # this raises an error with advice, which is worth showing for the first row
                deadline.stated(cases.take(is_in(cases.log.ids, to_strings([str(min(reasons))]))))
            except InputError as error:
                reasons[min(reasons)] = error.message
        yield from reasons.items()


def _find_bad_labels(table: pa.Table, rules: Rules) -> Iterator[tuple[int, Message]]:
    if name := rules.label and match_column(rules.label, table.column_names[len(CORE) :]):
        column = encode_text(table[name])
        values, codes = column.dictionary.to_pylist(), to_codes(column)
        bad = np.array([*(not is_label(value) for value in values), False])
        for row in np.flatnonzero(bad[codes]).tolist():
            problem = f" column {name!r} may hold only {', '.join(CLASSES)}, not "
            yield row, Message("the ", Option("label"), problem, quote_text(values[codes[row]]))
