"""Keep the board true, as events arrive and as time passes.

Each tick judges the cases that have new events, and a slice of the others. A round of ticks
covers them all, so that a fresh event never waits for ten thousand quiet cases.
"""

from __future__ import annotations

import threading
import time

import numpy as np
import pyarrow as pa

from cbr.api.running import RunningCases
from cbr.data.columns import among, strings, to_arrow
from cbr.db import ledger
from cbr.db.shared import SharedWriter
from cbr.db.snapshot import Reader, Snapshot
from cbr.model.cases import Cases
from cbr.model.clock import now_us
from cbr.model.rules import Rules
from cbr.retain.load import compact_inbox
from cbr.retain.store import SqliteStore
from cbr.retrieve.cache import Cache

from .alerts import AlertRecorder
from .board import Board
from .options import MonitorOptions
from .record import Ended, outcomes
from .refits import Refits

SLICE_CASES = 600
REST = 4  # between rounds, as a multiple of the time that the last one took
LEAST_REST_S = 1.0
COMPACT_EVENTS = 2000
COMPACT_AFTER_S = 5.0


class Engine:
    """`tick` belongs to one thread. Others may read `board`, `settled`, `backlog` and `cache`."""

    def __init__(self, shared: SharedWriter, options: MonitorOptions, reader: Reader) -> None:
        self._shared, self._options, self._reader = shared, options, reader
        self._recorder = AlertRecorder(options.alert_at, bool(options.webhook))
        self.refits = Refits(shared)
        self.cache = Cache(shared.path)
        self.board: Board
        self.rules: Rules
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
        self.cache = self.refits.install(self.cache)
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
            rules = self.rules = store.rules
            at_us = self.moment_us(store)
            source = store.present(at_us)
            self.refits.watch(store, source)
            ids, lengths = source.open.log.ids, source.open.log.lengths
            if first:
                named = ledger.unresolved(snapshot.connection)
                closed = named.filter(to_arrow(~among(named, ids)))
                changed = chosen = waiting = np.ones(len(ids), np.bool_)
            else:
                closed = self.board.closed(ids)
                changed, waiting = self.board.compare(ids, lengths, self._round)
                others = waiting & ~changed if len(ids) > SLICE_CASES else ~changed
                chosen = changed | (others & (np.cumsum(others) <= SLICE_CASES))
            running = RunningCases.open_in(store, source, at_us, self._options.backend)
            verdicts = running._replace(cases=running.cases.take(chosen)).table()
            if first:
                _rehearse(snapshot, running)
            ended = outcomes(source.find(closed), running.deadline) if len(closed) else []
            self.finished, self.backend = store.finished_cases(), source.backend_used
        rows = Board.judged(verdicts, ids, lengths, self._round)
        self._note(self._recorder.news(verdicts, rules, at_us), closed, ended, at_us, first)
        moved = pa.concat_arrays([strings([]), ids.filter(to_arrow(changed)), closed]).to_pylist()
        self.board = Board(rows, at_us) if first else self.board.updated(rows, closed, at_us, moved)
        self._round_s += time.monotonic() - start_s
        if self._in_round and not (waiting & ~chosen).any():
            self._in_round = False
            rest_s = 0.0 if first else REST * self._round_s
            self._rest_until_s = time.monotonic() + max(LEAST_REST_S, rest_s)

    def _note(
        self, news: pa.Table, closed: pa.StringArray, ended: list[Ended], at_us: int, first: bool
    ) -> None:
        if len(news) or ended or first:
            with self._shared.writing() as writer:
                self._recorder.write(writer, news, at_us)
                ledger.add_outcomes(writer.connection, ended)
                newest = ledger.newest_alert(writer.connection)
            self.newest_alert = newest
        self._recorder.remember(news, closed)


def _rehearse(snapshot: Snapshot, running: RunningCases) -> None:
    """Judge some past states, so that no live event waits for a kernel to be compiled."""
    for info in snapshot.segment_infos()[:1]:
        log = snapshot.segment(info.id)
        states = log.prefixes(np.arange(min(len(log.case), 200)))
        running._replace(cases=Cases.running(states, running.cases.rules), now_us=None).table()
