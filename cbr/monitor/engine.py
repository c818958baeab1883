"""Keep the board true, as events arrive and as time passes.

Each tick judges the cases that have new events, and a slice of the others. A round of ticks
covers them all, so that a fresh event never waits for ten thousand quiet cases.
"""

from __future__ import annotations

import threading
import time
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cbr.api.judged import Judged, public
from cbr.api.running import RunningCases
from cbr.data.columns import among, to_arrow
from cbr.db import ledger
from cbr.db.shared import SharedWriter
from cbr.db.snapshot import Reader, Snapshot
from cbr.model.cases import Cases
from cbr.model.clock import now_us
from cbr.model.moments import LAST_EVENT
from cbr.model.slas import DEFAULT
from cbr.retain.load import compact_inbox
from cbr.retain.store import SqlitePrecedents, SqliteStore
from cbr.retrieve.cache import Cache

from .alerts import AlertRecorder
from .board import Board, Changes, updated
from .bottlenecks import BottleneckWatch
from .options import MonitorOptions
from .record import Ended, outcomes
from .refits import Refits

SLICE_CASES = 600
REST = 4  # between rounds, as a multiple of the time that the last one took
LEAST_REST_S = 1.0
COMPACT_EVENTS = 2000
COMPACT_AFTER_S = 5.0


class _Pass(NamedTuple):
    """What a tick found under one SLA."""

    judged: Judged  # all of its open cases
    verdicts: pa.Table  # those that were judged now
    closed: pa.StringArray
    ended: list[Ended]
    moved: pa.StringArray  # the cases that had an event, or closed
    ends_round: bool


class Engine:
    """`tick` belongs to one thread. Others may read `board`, `settled`, `backlog` and `cache`."""

    def __init__(self, shared: SharedWriter, options: MonitorOptions, reader: Reader) -> None:
        self._shared, self._options, self._reader = shared, options, reader
        self._recorders: dict[str, AlertRecorder] = {}
        self.refits = Refits(shared)
        self._bottlenecks = BottleneckWatch(shared, bool(options.webhook))
        self.cache = Cache(shared.path)
        self.board: Board
        self.settled = False  # whether all work is done, so that only time can change a verdict
        self.backlog = self.newest_alert = self.finished = 0
        self.backend = "cpu"
        self.published = threading.Condition()
        self.began_s = 0.0  # when the last finished tick took its snapshot
        self._round, self._round_version, self._version = 0, -1, -1
        self._round_s, self._rest_until_s, self._compacted_s = 0.0, 0.0, time.monotonic()
        self._in_round = False

    def moment_us(self, store: SqliteStore) -> int:
        newest_us = store.newest_us() if self._options.clock == "events" else None
        return now_us() if newest_us is None else newest_us

    def tick(self) -> bool:
        """Whether there is more to do at once."""
        start_s = time.monotonic()
        refitting, self.cache = self.refits.busy, self.refits.install(self.cache)
        if refitting and not self.refits.busy:  # if its fits came too late, others are due
            self._version = -1
        if self._compacting_is_due(start_s):
            with self._shared.writing() as writer:
                compact_inbox(writer, self.moment_us(SqliteStore(writer, self.cache)))
                ledger.prune(writer.connection)
            pa.default_memory_pool().release_unused()
            self._compacted_s = start_s
        began_s = time.monotonic()
        version = self._reader.version()
        quiet, self._version = version == self._version, version
        ages = self._options.clock == "wall" or version != self._round_version
        rested = start_s >= self._rest_until_s or (quiet and version != self._round_version)
        if not self._in_round and ages and rested:
            self._round, self._round_version, self._round_s = self._round + 1, version, 0.0
            self._in_round = True
        if self._in_round or not quiet:
            try:
                self._judge()
            except BaseException:
                self._version = -1
                raise
        if not self._in_round and self._bottlenecks.is_due(self.board.at_us):
            with self._reader.snapshot() as snapshot:
                source = SqliteStore(snapshot, self.cache).present(self.board.at_us)
                self.newest_alert = max(self.newest_alert, self._bottlenecks.look(source))
        with self.published:
            working = self._in_round or self.refits.busy or self.backlog
            self.settled = not working and version == self._round_version
            self.began_s = began_s
            self.published.notify_all()
        return self._in_round or not quiet

    def _compacting_is_due(self, now_s: float) -> bool:
        self.backlog = self._reader.inbox_size()
        return self.backlog >= COMPACT_EVENTS or bool(
            self.backlog and now_s - self._compacted_s > COMPACT_AFTER_S
        )

    def _judge(self) -> None:
        start_s, first = time.monotonic(), not hasattr(self, "board")
        with self._reader.snapshot() as snapshot:
            store = SqliteStore(snapshot, self.cache, thorough=first)
            rules, each = self.refits.sources(store, at_us := self.moment_us(store))
            sources = {one.rules.name: one for one in each}
            # Verdicts under other rules are of no use, and may have other columns.
            old = {} if first or rules != self.board.rules else self.board.slas
            passes = {
                name: self._pass(store, source, old.get(name)) for name, source in sources.items()
            }
            self.finished, self.backend = store.finished_cases(), sources[DEFAULT].backend_used
        for name, one in passes.items():
            self._note(name, one, at_us, first=name not in old)
        slas = {name: one.judged for name, one in passes.items()}
        moved = pa.concat_arrays([one.moved for one in passes.values()]).unique().to_pylist()
        version = 0 if first else self.board.version + 1
        self.board = Board(slas, rules, at_us, version, moved if old else None)
        self._round_s += time.monotonic() - start_s
        if self._in_round and all(one.ends_round for one in passes.values()):
            self._in_round = False
            rest_s = REST * self._round_s if old else 0.0
            self._rest_until_s = time.monotonic() + max(LEAST_REST_S, rest_s)

    def _pass(self, store: SqliteStore, source: SqlitePrecedents, old: Judged | None) -> _Pass:
        running = RunningCases.open_in(store, source, source.at_us, self._options.backend)
        log = running.cases.log
        if old is None:
            named = ledger.unresolved(store.snapshot.connection, source.rules.name)
            closed = named.filter(to_arrow(~among(named, log.ids)))
            changed = chosen = waiting = np.ones(len(log), np.bool_)
            _rehearse(store.snapshot, running)
        else:
            changed, waiting, closed = Changes.of(old, log, self._round)
            others = waiting & ~changed if len(log) > SLICE_CASES else ~changed
            chosen = changed | (others & (np.cumsum(others) <= SLICE_CASES))
        new = running._replace(cases=running.cases.take(chosen)).judged()
        if old is not None and public(old.table).column_names != public(new.table).column_names:
            return self._pass(store, source, None)  # a shown column has turned up
        return _Pass(
            updated(old, new, log, self._round),
            new.table,
            closed,
            outcomes(source.find(closed), running.deadline) if len(closed) else [],
            pa.concat_arrays([log.ids.filter(to_arrow(changed)), closed]),
            not (waiting & ~chosen).any(),
        )

    def _note(self, sla: str, done: _Pass, at_us: int, first: bool) -> None:
        if sla not in self._recorders:
            self._recorders[sla] = AlertRecorder(
                sla, self._options.alert_at, bool(self._options.webhook)
            )
        recorder = self._recorders[sla]
        news = recorder.news(done.verdicts)
        if len(news) or done.ended or first:
            with self._shared.writing() as writer:
                recorder.write(writer, news, at_us)
                ledger.add_outcomes(writer.connection, sla, done.ended)
                newest = ledger.newest_alert(writer.connection)
            self.newest_alert = newest
        recorder.remember(news, done.closed)


def _rehearse(snapshot: Snapshot, running: RunningCases) -> None:
    """Judge some past states, so that no live event waits for a kernel to be compiled."""
    for info in snapshot.segment_infos()[:1]:
        log = snapshot.segment(info.id)
        states = log.prefixes(np.arange(min(len(log.case), 200)))
        options = replace(running.options, at=LAST_EVENT)
        running._replace(cases=Cases.running(states, running.cases.rules), options=options).judged()
