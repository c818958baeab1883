"""Update the forecasts of open cases as events arrive and time passes.

The `Scheduler` says when to work, the `Scorer` gives the verdicts, the `Alerter` records them, and
the `Retrainer` keeps the models fresh. The engine calls them in order, and publishes the result.
"""

from __future__ import annotations

import threading
import time

import pyarrow as pa

from cbr.db.snapshot import PersistentReader
from cbr.db.writer import SharedWriter
from cbr.retain.history import SqliteHistory
from cbr.retrieve.cache import Cache
from cbr.sla.clock import now_us
from cbr.sla.rules import DEFAULT

from .alerter import Alerter, BottleneckAlerter
from .board import Board, Publication
from .event_clock import EventClock
from .options import MonitorOptions
from .replay_checks import check_batch
from .retraining import Retrainer
from .scheduler import Scheduler
from .scorer import Scorer, ScoringResult

BOTTLENECK_WAIT_S = 0.01  # long enough for a small base to be checked within its tick


class Engine:
    """Call `tick` and `step` from one thread. Any thread may use the rest.

    Attributes:
        published: Is notified after each tick, when `began_s` and `settled` are set.
        began_s: When the last finished tick took its snapshot.
        settled: Whether all work is done, so that only time can change a verdict.
        backlog: The number of events in the inbox.
    """

    def __init__(
        self, shared: SharedWriter, options: MonitorOptions, reader: PersistentReader
    ) -> None:
        self._shared, self._reader = shared, reader
        self._event_clock = EventClock() if options.clock == "events" else None
        self._scheduler = Scheduler(is_real_time=options.clock == "wall")
        self.alerter = Alerter(shared, options)
        self._scorer = Scorer(options.scoring, self.alerter.since_us)
        self._bottlenecks = BottleneckAlerter(shared, options.routes)
        self.retrainer = Retrainer(shared, options.measure.measure())
        self.cache = Cache(shared.path)
        self._publication: Publication
        self.published = threading.Condition()
        self.began_s, self.settled, self.backlog = 0.0, False, 0

    @property
    def board(self) -> Board:
        """The last board. Unlike `publication`, it may name cases that were just forgotten."""
        return self._publication.board

    @property
    def last_result(self) -> ScoringResult:
        assert self._scorer.last, "the first tick has not finished"
        return self._scorer.last

    def publication(self) -> Publication:
        """Return the latest results, without any case that has been forgotten since."""
        with self.published, self._shared.reading() as snapshot:
            self._publication = self._publication.without_forgotten(snapshot)
            return self._publication

    def moment_us(self, history: SqliteHistory) -> int:
        """Return the present on the monitor's clock."""
        newest_us = self._event_clock.read(history.snapshot) if self._event_clock else None
        return now_us() if newest_us is None else newest_us

    def tick(self) -> bool:
        """Do the work that is due, and return whether more is waiting."""
        self._shared.check()
        scheduler, reader = self._scheduler, self._reader
        if scheduler.is_replaying() and not (reader.inbox_size() or reader.has_unchecked()):
            self._tick_between_steps()
            return False

        self.retrainer.is_replay, was_training = False, self.retrainer.busy
        self.cache = self.retrainer.install(self.cache)
        if was_training and not self.retrainer.busy:  # if its models came too late, others are due
            scheduler.forget_version()
        self.backlog = reader.inbox_size()
        if scheduler.is_compaction_due(self.backlog) or reader.has_unchecked():
            self.alerter.compact(self.cache, self.moment_us)
            pa.default_memory_pool().release_unused()
            scheduler.note_compaction()

        began_s = time.monotonic()
        if has_scored := scheduler.begin_tick(reader.version()):
            try:
                self._score()
            except BaseException:
                scheduler.forget_version()
                raise
        self._check_bottlenecks()
        is_busy = self._bottlenecks.busy or self.retrainer.busy or self.backlog
        self._notify(began_s, scheduler.is_up_to_date() and not (is_busy or reader.has_unchecked()))
        return has_scored

    def step(self) -> None:
        """Do all the work for a batch of a replay.

        What is done depends on the batches alone, and never on how long anything takes.
        """
        began_s = time.monotonic()
        self._shared.check()
        self.retrainer.is_replay = True
        self.cache = self.retrainer.install(self.cache, wait=True)
        self._check_within_batch()
        self.alerter.compact(self.cache, self.moment_us)
        with self._reader.snapshot() as snapshot:
            self.retrainer.start_if_due(SqliteHistory(snapshot, self.cache))
        self.cache = self.retrainer.install(self.cache, wait=True)
        self._scheduler.start_round()
        self._score(all_cases=True)
        self._note_alert(self._bottlenecks.collect(wait_s=None))
        if self._scheduler.note_step():
            self._note_alert(self._bottlenecks.check(self.cache, self.board.at_us))
        self.backlog = 0
        self._notify(began_s, not self.retrainer.busy)

    def _check_within_batch(self) -> None:
        """Raise the alerts that a live monitor would have raised while a batch's events came."""
        if not self._event_clock:
            return
        with self._reader.snapshot() as snapshot:
            history = SqliteHistory(snapshot, self.cache, may_rebuild=False)
            if (at_us := self.moment_us(history)) <= self.board.at_us:
                return
            rules, slas = self.retrainer.stores_for_scoring(history, self.board.at_us)
            if rules != self.board.rules:  # the next scoring starts afresh
                return
            checks = check_batch(history, rules, slas, at_us, self._scorer.options)
        self.alerter.record_checks(checks)

    def _tick_between_steps(self) -> None:
        """Do nothing by time during a replay, but score whatever others have written."""
        began_s, self.cache = time.monotonic(), self.retrainer.install(self.cache)
        if self._scheduler.see_version(self._reader.version()):
            self._scheduler.start_round()
            self._score(all_cases=True)
        self._notify(began_s, not self.retrainer.busy)

    def _score(self, all_cases: bool = False) -> None:
        """Score a snapshot of the base, record its alerts, and publish the new board."""
        start_s, is_first = time.monotonic(), self._scorer.last is None
        while True:  # again, if cases were forgotten meanwhile
            with self._reader.snapshot() as snapshot:
                history = SqliteHistory(snapshot, self.cache, may_rebuild=is_first)
                rules, slas = self.retrainer.stores_for_scoring(history, self.moment_us(history))
                result = self._scorer.score(history, rules, slas, self._scheduler.round, all_cases)
            if self.alerter.record(result):
                break
        self._scorer.accept(result)
        with self.published:
            version = 0 if is_first else self.board.version + 1
            self._publication = _to_publication(result, version)
        ends_round = all(update.ends_round for update in result.slas.values())
        self._scheduler.note_scoring(time.monotonic() - start_s, ends_round, result.is_first)

    def _check_bottlenecks(self) -> None:
        if not self.backlog:  # or else a source may be half read
            sizes = len(self.board.slas[DEFAULT].table), self.last_result.finished_cases
            self._bottlenecks.note_sizes(sizes, self.retrainer.count)
        if not self._scheduler.in_round:
            self._bottlenecks.start_if_due(self.cache, self.board.at_us)
        self._note_alert(self._bottlenecks.collect(BOTTLENECK_WAIT_S))

    def _note_alert(self, number: int) -> None:
        self.alerter.newest_alert = max(self.alerter.newest_alert, number)

    def _notify(self, began_s: float, settled: bool) -> None:
        with self.published:
            self.settled, self.began_s = settled, began_s
            self.published.notify_all()


def _to_publication(result: ScoringResult, version: int) -> Publication:
    updates = result.slas
    changed = pa.concat_arrays([update.changed for update in updates.values()]).unique()
    board = Board(
        {name: update.board for name, update in updates.items()},
        result.rules,
        result.at_us,
        version,
        None if result.is_first else changed.to_pylist(),
    )
    set_aside = {name: update.set_aside for name, update in updates.items()}
    return Publication(board, set_aside, result.ahead, result.erasures)
