"""Keep the board true, as events arrive and as time passes.

Each tick judges the cases that have new events, and a slice of the others. A round of ticks
covers them all, so that a fresh event never waits for ten thousand quiet cases.
"""

from __future__ import annotations

import logging
import threading
import time
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cbr.api.judged import Judged, public
from cbr.api.running import RunningCases, deadline_in
from cbr.data.columns import among, strings, to_arrow
from cbr.data.infer.zones import DAY
from cbr.data.text import quoted
from cbr.db import ledger
from cbr.db.shared import SharedWriter
from cbr.db.snapshot import Reader, Snapshot
from cbr.model.cases import Cases
from cbr.model.clock import now_us
from cbr.model.moments import LAST_EVENT
from cbr.model.slas import DEFAULT
from cbr.retain.load import compact_inbox
from cbr.retain.store import SqlitePrecedents, SqliteStore
from cbr.retain.upkeep import FORGETTINGS
from cbr.retrieve.cache import Cache

from .alerts import AlertRecorder, Breaches
from .board import Board, Changes, updated
from .bottlenecks import BottleneckWatch
from .options import MonitorOptions
from .record import Ended, outcomes
from .refits import Refits
from .running.clock import EventClock

SLICE_CASES = 600
REST = 4  # between rounds, as a multiple of the time that the last one took
LEAST_REST_S = 1.0
COMPACT_EVENTS = 2000
COMPACT_AFTER_S = 5.0
_WATCHING = "monitor:watching_us"


class _Pass(NamedTuple):
    """What a tick found under one SLA."""

    judged: Judged  # all of its open cases
    verdicts: pa.Table  # those that were judged now
    closed: pa.StringArray
    ended: list[Ended]
    moved: pa.StringArray  # the cases that had an event, or closed
    ends_round: bool
    breaches: Breaches
    set_aside: dict[str, str]  # among those that were judged now


class Engine:
    """`tick` belongs to one thread. Others may read `board`, `settled`, `backlog` and `cache`."""

    def __init__(self, shared: SharedWriter, options: MonitorOptions, reader: Reader) -> None:
        self._shared, self._options, self._reader = shared, options, reader
        self._recorders: dict[str, AlertRecorder] = {}
        self.refits = Refits(shared, options.measure.measure().fitted)
        self._bottlenecks = BottleneckWatch(shared, options.routes)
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
        self.set_aside: dict[str, dict[str, str]] = {}  # for each SLA, the cases and the reasons
        self.ahead: list[str] = []  # the cases with an event after the present
        self._clock, self._forgettings = EventClock(), None
        self._since_us = self._watching_since_us()
        self._breached: set[tuple[str, str]] = set()  # the inbox's, under each SLA

    def _watching_since_us(self) -> int:
        """What finished before the first start is history, and raises no alert when it arrives."""
        with self._shared.reading() as snapshot:
            since_us, newest_us = snapshot.setting(_WATCHING), snapshot.newest_us(now_us())
        if since_us is None:
            since_us = min(newest_us or now_us(), now_us() - DAY)
            if newest_us is None and self._options.clock == "events":
                since_us = 0
            with self._shared.writing() as writer:
                writer.remember(_WATCHING, since_us)
        return int(since_us)

    def moment_us(self, store: SqliteStore) -> int:
        newest_us = self._clock.read(store.snapshot) if self._options.clock == "events" else None
        return now_us() if newest_us is None else newest_us

    def tick(self) -> bool:
        """Whether there is more to do at once."""
        start_s = time.monotonic()
        self._shared.check()
        refitting, self.cache = self.refits.busy, self.refits.install(self.cache)
        if refitting and not self.refits.busy:  # if its fits came too late, others are due
            self._version = -1
        if self._compacting_is_due(start_s):
            self._compact()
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

    def _compact(self) -> None:
        """A breach that no tick has seen is recorded with its case, so that a kill loses none."""
        with self._shared.writing() as writer:
            store = SqliteStore(writer, self.cache)
            at_us = self.moment_us(store)
            for rules in store.rules.each():
                ended = Cases.at(writer.pending, rules, at_us).ended_since(self._since_us + 1)
                breaches = self._breaches(store, ended)
                self._recorder(rules.name).write_breaches(writer, breaches, at_us)
            compact_inbox(writer, at_us)
            ledger.prune(writer.connection)
            newest = ledger.newest_alert(writer.connection)
        self.newest_alert, self._breached = newest, set()

    def _breaches(self, store: SqliteStore, ended: Cases) -> Breaches:
        told = strings([case for sla, case in self._breached if sla == ended.rules.name])
        ended = ended.take(~among(ended.log.ids, told))
        return Breaches.among(ended, deadline_in(store, ended.rules), store.attributes())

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
            if (forgettings := snapshot.setting(FORGETTINGS)) != self._forgettings:
                self._forgettings, self._recorders = forgettings, {}
            sources = {one.rules.name: one for one in each}
            # Verdicts under other rules are of no use, and may have other columns.
            old = {} if first or rules != self.board.rules else self.board.slas
            passes = {
                name: self._pass(store, source, old.get(name)) for name, source in sources.items()
            }
            self.ahead = sources[DEFAULT].ahead()
            self.finished, self.backend = store.finished_cases(), sources[DEFAULT].backend_used
        for name, one in passes.items():
            if not self._note(name, one, at_us, first=name not in old):
                return self._judge()
        self.set_aside = {name: self._aside(name, one) for name, one in passes.items()}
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
        how = self._options.backend, self._options.measure
        running = RunningCases.open_in(store, source, source.at_us, *how)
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
        gone = source.find(closed) if len(closed) else Cases.concat([], source.rules)
        unseen = source.unindexed.ended_since(self._since_us + 1)
        ids = unseen.log.ids
        unseen = unseen.take(among(ids, store.snapshot.pending.ids) & ~among(ids, closed))
        return _Pass(
            updated(old, new, log, self._round),
            new.table,
            closed,
            outcomes(gone, running.deadline) if len(closed) else [],
            pa.concat_arrays([log.ids.filter(to_arrow(changed)), closed]),
            not (waiting & ~chosen).any(),
            self._breaches(store, Cases.concat([gone, unseen], source.rules)),
            running.deadline.set_aside(running.cases.take(chosen)),
        )

    def _recorder(self, sla: str) -> AlertRecorder:
        if sla not in self._recorders:
            self._recorders[sla] = AlertRecorder(sla, self._options.alert_at, self._options.routes)
        return self._recorders[sla]

    def _note(self, sla: str, done: _Pass, at_us: int, first: bool) -> bool:
        """False if cases were forgotten meanwhile, which the verdicts may name."""
        recorder = self._recorder(sla)
        news = recorder.news(done.verdicts)
        if len(news) or done.ended or done.breaches.verdicts or first:
            with self._shared.writing() as writer:
                if writer.setting(FORGETTINGS) != self._forgettings:
                    return False
                recorder.write(writer, news, done.judged.log, at_us)
                recorder.write_breaches(writer, done.breaches, at_us)
                ledger.add_outcomes(writer.connection, sla, done.ended)
                newest = ledger.newest_alert(writer.connection)
            self.newest_alert = newest
        recorder.remember(news, done.closed)
        self._breached.update((sla, one["case"]) for one in done.breaches.verdicts)
        return True

    def _aside(self, sla: str, done: _Pass) -> dict[str, str]:
        old = self.set_aside.get(sla, {})
        for case in done.set_aside.keys() - old.keys():
            said = f"case {quoted(case)} is set aside, as {done.set_aside[case]}"
            logging.getLogger("cbr").warning(said)
        seen = {*done.verdicts["case"].to_pylist(), *done.closed.to_pylist()} if old else set()
        return {case: why for case, why in old.items() if case not in seen} | done.set_aside


def _rehearse(snapshot: Snapshot, running: RunningCases) -> None:
    """Judge some past states, so that no live event waits for a kernel to be compiled."""
    for info in snapshot.segment_infos()[:1]:
        log = snapshot.segment(info.id)
        states = log.prefixes(np.arange(min(len(log.case), 200)))
        options = replace(running.options, at=LAST_EVENT)
        running._replace(cases=Cases.running(states, running.cases.rules), options=options).judged()
