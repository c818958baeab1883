"""Raise an alert when a queue backs up or a step slows, and again only after it has cleared."""

from __future__ import annotations

import time
from collections.abc import Sequence

from cbr.data.infer.zones import DAY
from cbr.data.log import EventLog
from cbr.db import ledger
from cbr.db.shared import SharedWriter
from cbr.measures.features.bottlenecks import BEFORE_US, LATELY_US, bottlenecks
from cbr.measures.features.queues import team_columns
from cbr.model.cases import Cases
from cbr.retain.store import SqlitePrecedents

from .alerts import bottleneck_row
from .channels.routes import Route, enqueue

EVERY_US = DAY // 24  # of the monitor's clock
REST = 30  # between looks, as a multiple of the time that the last one took
CHANGE = 0.1  # of the open or the finished cases, which calls for a look before the hour
_SEEN = "monitor:bottlenecks"


class BottleneckWatch:
    def __init__(self, shared: SharedWriter, routes: Sequence[Route]) -> None:
        self._shared, self._routes = shared, routes
        self._next_us, self._rest_until_s = -(2**62), 0.0
        self._sizes, self._refits = (0, 0), 0

    def notice(self, sizes: tuple[int, int], refits: int) -> None:
        """The open and the finished cases. Once a base has filled, the last look says nothing."""
        pairs = zip(sizes, self._sizes, strict=True)
        if refits != self._refits or any(abs(now - then) > CHANGE * then for now, then in pairs):
            self._sizes, self._refits, self._next_us = sizes, refits, -(2**62)

    def is_due(self, at_us: int) -> bool:
        return at_us >= self._next_us and time.monotonic() >= self._rest_until_s

    def look(self, source: SqlitePrecedents) -> int:
        """Gives the newest alert."""
        start_s, at_us, rules = time.monotonic(), source.at_us, source.rules
        cases = Cases.concat([source.open, source.finished_since(at_us - BEFORE_US)], rules)
        found = {
            repr((column, one.group, one.step)): (column, one)
            for column in (None, *team_columns(cases.log.attributes))
            for one in bottlenecks(cases, column, at_us)
        }
        newest, seen = 0, source.snapshot.setting(_SEEN) or {}
        seen = {key: seen_us for key, seen_us in seen.items() if at_us - seen_us < LATELY_US}
        rows = [bottleneck_row(rules, at_us, *found[key]) for key in found if key not in seen]
        if found:
            with self._shared.writing() as writer:
                new = ledger.add_alerts(writer.connection, rows)
                enqueue(writer.connection, self._routes, new, EventLog.empty())
                writer.remember(_SEEN, seen | dict.fromkeys(found, at_us))
                newest = ledger.newest_alert(writer.connection)
        self._next_us = at_us + EVERY_US
        self._rest_until_s = time.monotonic() + REST * max(0, time.monotonic() - start_s - 0.05)
        return newest
