"""Live events: checked as a whole, then made durable in the inbox."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from cbr.data.columns import strings
from cbr.data.errors import InputError
from cbr.data.infer.mapping.memory import HeaderMemory
from cbr.data.infer.roles import column_named
from cbr.data.log import CORE
from cbr.data.merge import Batch, merge
from cbr.db import inbox
from cbr.db.shared import SharedWriter
from cbr.model.cases import Cases, labels
from cbr.model.deadlines import Deadline
from cbr.model.rules import Rules
from cbr.retain.settings import keep_headers, rules_of

BODY_BYTES = 16 << 20
BACKLOG_EVENTS = 100_000


class BacklogError(InputError):
    """Events arrive faster than they are retained."""


class Intake:
    def __init__(self, shared: SharedWriter, arrived: threading.Event) -> None:
        self._shared, self._arrived = shared, arrived
        self.events = 0  # accepted since the start

    def accept(
        self,
        tables: Sequence[pa.Table],
        settings: Mapping[str, Any] | None = None,
        memory: HeaderMemory | None = None,
    ) -> int:
        """Store the tables of one source, and with them any settings and what reading them has
        added to the `memory`. Returns the events."""
        count = sum(table.num_rows for table in tables)
        with self._shared.writing() as writer:
            if inbox.size(writer.connection) >= BACKLOG_EVENTS:
                raise BacklogError(f"{BACKLOG_EVENTS:,} events are waiting; try again shortly")
            _check(tables, rules_of(writer))
            inbox.append(writer.connection, tables)
            keep_headers(writer, memory.new_shapes() if memory else [])
            for key, value in (settings or {}).items():
                writer.remember(key, value)
        self.events += count
        self._arrived.set()
        return count


def _check(tables: Sequence[pa.Table], rules: Rules) -> None:
    """A bad label or due date must stop its batch, and not every later verdict. Any event may
    turn out to be its case's latest, so each is checked as a case of its own."""
    deadlines, first = [Deadline.parse(one, None) for one in rules.each()], 1
    checked = [rules.label, *(one.column for one in deadlines if not one.by_value)]
    for table in tables:
        attributes = table.column_names[len(CORE) :]
        if any(name and column_named(name, attributes) for name in checked):
            rows = strings([str(first + row) for row in range(table.num_rows)])
            log = merge([Batch(0, table.set_column(0, "case", rows))])
            labels(log, rules, "row {}")
            for one, deadline in zip(rules.each(), deadlines, strict=True):
                deadline.stated(Cases.running(log, one))
        first += table.num_rows
