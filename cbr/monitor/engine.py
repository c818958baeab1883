"""Keep the board true, as events arrive and as time passes.

Each tick judges the cases that have new events, and a slice of the others. A round of ticks
covers them all, so that a fresh event never waits for ten thousand quiet cases.
"""

from __future__ import annotations

import logging
import sys
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait

import pyarrow as pa

from cbr.api.running import deadline_in
from cbr.data.columns import among, strings
from cbr.data.infer.zones import DAY
from cbr.data.log import EventLog
from cbr.data.text import quoted
from cbr.db import ledger
from cbr.db.case_rows import unchecked
from cbr.db.shared import SharedWriter
from cbr.db.snapshot import Reader, without
from cbr.model.cases import Cases
from cbr.model.clock import now_us
from cbr.model.slas import DEFAULT
from cbr.retain.live import compact_inbox
from cbr.retain.settings import WATCHING, erasures
from cbr.retain.store import SqliteStore
from cbr.retrieve.cache import Cache

from .alerts import AlertRecorder, Breaches
from .board import Board
from .bottlenecks import BottleneckWatch
from .options import MonitorOptions
from .publication import Publication
from .record import ends_of
from .refits import Refits
from .running.clock import EventClock
from .running.passes import Pass, Plan, Undated

SLICE_CASES = 250
MOST_SLICES = 100  # in a round, since each tick reads all open cases
REST = 4  # between rounds, as a multiple of the time that the last one took
LEAST_REST_S = 1.0
COMPACT_EVENTS = 2000
COMPACT_AFTER_S = 5.0
LOOK_WAIT_S = 0.01
STEPS_A_LOOK = 10  # of a replay, for bottlenecks
PACED_S = 30.0  # after its last step, a replay is taken to be over
UNCHECKED_CASES = 20_000  # the most that one compaction checks for breaches


class Engine:
    """`tick` belongs to one thread. Others may call `publication`, and read `board`, `settled`,
    `backlog` and `cache`."""

    def __init__(self, shared: SharedWriter, options: MonitorOptions, reader: Reader) -> None:
        self._shared, self._options, self._reader = shared, options, reader
        self._recorders: dict[str, AlertRecorder] = {}
        self.refits = Refits(shared, options.measure.measure().fitted)
        self._bottlenecks = BottleneckWatch(shared, options.notify)
        self._looker = ThreadPoolExecutor(1)
        self._looking: Future[int] | None = None
        self.cache = Cache(shared.path)
        self._publication: Publication
        self._publishing = threading.Lock()
        self.settled = False  # whether all work is done, so that only time can change a verdict
        self.backlog = self.newest_alert = self.finished = 0
        self.backend = "cpu"
        self.published = threading.Condition()
        self.began_s = 0.0  # when the last finished tick took its snapshot
        self._round, self._round_version, self._version = 0, -1, -1
        self._round_s, self._rest_until_s, self._compacted_s = 0.0, 0.0, time.monotonic()
        self._in_round, self._steps, self._paced_until_s = False, 0, 0.0
        self._set_aside: dict[str, dict[str, str]] = {}
        self.newest_us: int | None = None  # of the events
        self._clock, self._erasures = EventClock(), 0
        self._undated, self._judged_erasures = Undated(), 0
        self._since_us = self._watching_since_us()
        self._breached: set[tuple[str, str]] = set()  # the inbox's, under each SLA

    @property
    def board(self) -> Board:
        """The last board. It may name cases that were just forgotten, unlike `publication`."""
        return self._publication.board

    def publication(self) -> Publication:
        """Return the latest results, without any case that has been forgotten since."""
        with self._publishing, self._shared.reading() as snapshot:
            self._publication = self._publication.without_forgotten(snapshot)
            return self._publication

    def _watching_since_us(self) -> int:
        """What finished before the first start is history, and raises no alert when it arrives."""
        with self._shared.reading() as snapshot:
            since_us, newest_us = snapshot.setting(WATCHING), snapshot.newest_us(now_us())
        if since_us is None:
            since_us = min(newest_us or now_us(), now_us() - DAY)
            if newest_us is None and self._options.clock == "events":
                since_us = 0
            with self._shared.writing() as writer:
                writer.remember(WATCHING, since_us)
        return int(since_us)

    def moment_us(self, store: SqliteStore) -> int:
        newest_us = self._clock.read(store.snapshot) if self._options.clock == "events" else None
        return now_us() if newest_us is None else newest_us

    def tick(self) -> bool:
        """Whether there is more to do at once."""
        start_s = time.monotonic()
        self._shared.check()
        if start_s < self._paced_until_s and not (
            self._reader.inbox_size() or self._reader.has_unchecked()
        ):
            return self._between_steps()
        self.refits.paced, self._paced_until_s = False, 0.0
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
        if not self.backlog:  # or a source may be half read
            sizes = len(self.board.slas[DEFAULT].table), self.finished
            self._bottlenecks.notice(sizes, self.refits.count)
        if not (self._in_round or self._looking) and self._bottlenecks.is_due(self.board.at_us):
            self._looking = self._looker.submit(self._look_for_bottlenecks, self.cache.fork())
        self._end_look(wait_s=LOOK_WAIT_S)
        working = self._in_round or self._looking or self.refits.busy or self.backlog
        working = working or self._reader.has_unchecked()
        self._publish(began_s, not working and version == self._round_version)
        return self._in_round or not quiet

    def step(self) -> None:
        """All the work that a batch of a replay calls for, to its end. What is done, and in which
        order, follows from the batches alone, and never from how long anything took."""
        began_s = time.monotonic()
        self._shared.check()
        self.refits.paced, self._steps = True, self._steps + 1
        self.cache = self.refits.install(self.cache, wait=True)
        self._compact()
        with self._reader.snapshot() as snapshot:
            self.refits.start_if_due(SqliteStore(snapshot, self.cache))
        self.cache = self.refits.install(self.cache, wait=True)
        self._round, self._in_round = self._round + 1, True
        self._judge(whole=True)
        self._end_look(wait_s=None)
        if not self._steps % STEPS_A_LOOK:
            self.newest_alert = max(self.newest_alert, self._look_for_bottlenecks(self.cache))
        self._version, self._round_version, self.backlog = -1, -1, 0
        self._paced_until_s = time.monotonic() + PACED_S * (self._options.clock == "events")
        self._publish(began_s, not self.refits.busy)

    def _between_steps(self) -> bool:
        """Nothing is done by the wall's clock, but what others write is judged."""
        began_s, self.cache = time.monotonic(), self.refits.install(self.cache)
        if (version := self._reader.version()) != self._version:
            self._round, self._in_round, self._version = self._round + 1, True, version
            self._judge(whole=True)
        self._publish(began_s, not self.refits.busy)
        return False

    def _publish(self, began_s: float, settled: bool) -> None:
        with self.published:
            self.settled, self.began_s = settled, began_s
            self.published.notify_all()

    def _look_for_bottlenecks(self, cache: Cache) -> int:
        """On a large base it takes seconds, for which no verdict should wait."""
        with self._shared.reading() as snapshot:
            return self._bottlenecks.look(SqliteStore(snapshot, cache).present(self.board.at_us))

    def _end_look(self, wait_s: float | None) -> None:
        if (looking := self._looking) and wait([looking], wait_s).done:
            self._looking = None
            self.newest_alert = max(self.newest_alert, looking.result())

    def _compact(self) -> None:
        """Compact the inbox, and check its cases and those that commands changed for breaches.

        Both happen in one transaction, so that a kill loses no alert.
        """
        with self._shared.writing() as writer:
            store = SqliteStore(writer, self.cache)
            at_us = self.moment_us(store)
            stored = writer.stored(unchecked.pop(writer.connection, UNCHECKED_CASES))
            changed = EventLog.concat([writer.pending, without(stored, writer.pending.ids)])
            for rules in store.rules.each():
                ended = Cases.at(changed, rules, at_us).ended_since(self._since_us + 1)
                breaches = self._breaches(store, ended)
                self._recorder(rules.name).write_breaches(writer, breaches, at_us)
                ledger.add_unseen(writer.connection, rules.name, ends_of(ended))
            compact_inbox(writer, at_us, checked=True)
            ledger.prune(writer.connection)
            newest = ledger.newest_alert(writer.connection)
        self.newest_alert, self._breached = newest, set()

    def _breaches(self, store: SqliteStore, ended: Cases) -> Breaches:
        told = strings([case for sla, case in self._breached if sla == ended.rules.name])
        ended = ended.take(~among(ended.log.ids, told))
        return Breaches.among(ended, deadline_in(store, ended.rules), store.attributes())

    def _compacting_is_due(self, now_s: float) -> bool:
        self.backlog = self._reader.inbox_size()
        if self.backlog >= COMPACT_EVENTS or self._reader.has_unchecked():
            return True
        return bool(self.backlog and now_s - self._compacted_s > COMPACT_AFTER_S)

    def _judge(self, whole: bool = False) -> None:
        start_s, first = time.monotonic(), not hasattr(self, "_publication")
        with self._reader.snapshot() as snapshot:
            store = SqliteStore(snapshot, self.cache, thorough=first)
            rules, each = self.refits.sources(store, at_us := self.moment_us(store))
            if (count := erasures(snapshot)) != self._erasures:
                self._erasures, self._recorders, self._set_aside = count, {}, {}
            sources = {one.rules.name: one for one in each}
            # Verdicts under other rules are of no use, and may have other columns. Those from
            # before an erasure may rest on forgotten cases.
            is_current = not first and (rules, count) == (self.board.rules, self._judged_erasures)
            old = self.board.slas if is_current else {}
            known = max((len(one.table) for one in old.values()), default=0)
            most = sys.maxsize if whole else max(SLICE_CASES, known // MOST_SLICES)
            plan = Plan(self._round, most, self._since_us, self._options, self._breaches)
            passes = {name: plan.run(store, one, old.get(name)) for name, one in sources.items()}
            passes = {
                name: self._undated.mend(store, sources[name], one) for name, one in passes.items()
            }
            ahead, self.newest_us = sources[DEFAULT].ahead(), store.newest_us()
            self.finished, self.backend = store.finished_cases(), sources[DEFAULT].backend_used
        for name, one in passes.items():
            if not self._note(name, one, at_us, first=name not in old):
                return self._judge(whole)
        self._set_aside = {name: self._aside(name, one) for name, one in passes.items()}
        slas = {name: one.judged for name, one in passes.items()}
        moved = pa.concat_arrays([one.moved for one in passes.values()]).unique().to_pylist()
        with self._publishing:
            version = 0 if first else self.board.version + 1
            board = Board(slas, rules, at_us, version, moved if old else None)
            self._publication = Publication(board, self._set_aside, ahead, count)
        self._judged_erasures = count
        self._round_s += time.monotonic() - start_s
        if self._in_round and all(one.ends_round for one in passes.values()):
            self._in_round = False
            rest_s = REST * self._round_s if old else 0.0
            self._rest_until_s = time.monotonic() + max(LEAST_REST_S, rest_s)

    def _recorder(self, sla: str) -> AlertRecorder:
        if sla not in self._recorders:
            how = self._options.alert_at, self._options.notify, bool(self._options.follow)
            self._recorders[sla] = AlertRecorder(sla, *how)
        return self._recorders[sla]

    def _note(self, sla: str, done: Pass, at_us: int, first: bool) -> bool:
        """False if cases were forgotten meanwhile, which the verdicts may name."""
        recorder = self._recorder(sla)
        news = recorder.news(done.verdicts)
        if len(news) or done.ended or done.breaches.verdicts or first:
            with self._shared.writing() as writer:
                if erasures(writer) != self._erasures:
                    return False
                recorder.write(writer, news, done.judged.log, at_us)
                recorder.write_breaches(writer, done.breaches, at_us)
                ledger.add_outcomes(writer.connection, sla, done.ended)
                newest = ledger.newest_alert(writer.connection)
            self.newest_alert = newest
        recorder.remember(news, done.closed)
        self._breached.update((sla, one["case"]) for one in done.breaches.verdicts)
        return True

    def _aside(self, sla: str, done: Pass) -> dict[str, str]:
        old = self._set_aside.get(sla, {})
        for case in done.set_aside.keys() - old.keys():
            said = f"case {quoted(case)} is set aside, as {done.set_aside[case]}"
            logging.getLogger("cbr").warning(said)
        seen = {*done.verdicts["case"].to_pylist(), *done.closed.to_pylist()} if old else set()
        return {case: why for case, why in old.items() if case not in seen} | done.set_aside
