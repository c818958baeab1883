"""The running monitor: it starts the engine, the sources and the channels on their threads."""

from __future__ import annotations

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa

from cbr.cases.survey import no_end_advice
from cbr.data.columns import to_datetime
from cbr.data.errors import InputError, Option
from cbr.data.infer.mapping.headers import HeaderMemory
from cbr.data.infer.zones import DAY
from cbr.data.text import error_text
from cbr.db import file, ledger
from cbr.db.snapshot import PersistentReader
from cbr.db.writer import SharedWriter, StorageError
from cbr.retain.history import SqliteHistory
from cbr.retain.settings import BRANCH_IDS
from cbr.retrieve.cache import DamagedCacheError
from cbr.sla.clock import Calendar
from cbr.sla.rules import Rules

from .board import Board
from .channels.factory import open_channel
from .channels.sender import AlertSender
from .engine import Engine
from .maintenance import Maintenance
from .options import MonitorOptions
from .sources.follower import Follower
from .sources.intake import Intake

T = TypeVar("T")

IDLE_S = 0.25  # how often a quiet monitor looks for changes by other processes
FRESH_WAIT_S = 2.0
HEAD_START_S = 1.0  # how long a source waits for the first poll of the one before it
OLD_US = 7 * DAY
NAMED_CASES = 100  # in the health
_log = logging.getLogger("cbr")


class Monitor:
    """A monitor on one base, used as a context. On entry, every open case has been scored."""

    def __init__(self, path: Path, options: MonitorOptions) -> None:
        self.path, self.options = path, options
        self.stop, self._arrived = threading.Event(), threading.Event()
        self.error: str | None = None
        self._written_s, self._raised = 0.0, 0
        self._ticking, self._steps_due = threading.Lock(), list[Future[None]]()

    def __enter__(self) -> Monitor:
        options = self.options
        with ExitStack() as stack:
            self.shared = SharedWriter(self.path)
            stack.callback(self.shared.close)
            self.engine = Engine(
                self.shared, options, PersistentReader(stack.enter_context(file.connect(self.path)))
            )
            if not self.rules().has_ends:
                raise InputError(no_end_advice(self.read(SqliteHistory.sample_events)))
            self.intake = Intake(self.shared, self._arrived)
            self.followers = [
                Follower(text, self.shared, self.intake, options) for text in options.follow
            ]
            if len({follower.branch for follower in self.followers}) < len(self.followers):
                raise InputError(
                    "two sources have one name: give each as ", Option("follow"), " NAME=SOURCE"
                )
            if options.branch_ids:
                with self.shared.writing() as writer:
                    writer.set_setting(BRANCH_IDS, options.branch_ids)
            self.chores = Maintenance(self.shared, options)
            self.senders = [
                AlertSender(
                    self.shared, route, open_channel(route, self.shared, self.engine, options)
                )
                for route in options.routes
            ]
            stack.callback(self.stop.set)
            self.engine.cache.drop_damaged()
            self.engine.tick()
            stack.callback(_start(self._run).join)
            stack.callback(self.stop.set)
            for sender in self.senders:
                _start(sender.run, self.stop)
            _start(self._start_followers)
            _start(self.chores.run, self.stop)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def _start_followers(self) -> None:
        """Start the sources in their order, so that the later one is held if their ids clash."""
        for follower in self.followers:
            _start(follower.run, self.stop)
            follower.has_polled.wait(HEAD_START_S)

    def note_write(self) -> None:
        """Note that a request has changed the base, so that later reads wait to show it."""
        self._written_s = time.monotonic()
        self._arrived.set()

    def accept_paced(self, tables: Sequence[pa.Table], memory: HeaderMemory) -> tuple[int, int]:
        """Store a batch of a replay, and wait until all open cases are scored.

        Returns the number of its events, and how many of them the base already had.
        """
        scored = Future[None]()
        with self._ticking:  # or a tick might come between the batch and its step
            known = self.intake.count_known(tables)
            count = self.intake.accept(tables, memory=memory)
            self._steps_due.append(scored)
            self.note_write()
        while not self.stop.is_set() and not wait([scored], IDLE_S).done:
            pass
        if not scored.done() or scored.exception():
            raise StorageError("the events are stored, but could not be scored; send them again")
        return count, known

    def _work(self) -> bool:
        """Run a tick or a replay's step, and return whether more work is waiting."""
        with self._ticking:
            self._arrived.clear()
            due, self._steps_due = self._steps_due, []
            if not due:
                return self.engine.tick()
            try:
                self.engine.step()
            except Exception as error:
                for future in due:
                    future.set_exception(error)
                raise
        for future in due:
            future.set_result(None)
        return False

    def board(self) -> Board:
        """Return a board that shows all acknowledged writes, unless that takes too long."""
        engine, written_s = self.engine, self._written_s
        with engine.published:
            engine.published.wait_for(lambda: engine.began_s >= written_s, FRESH_WAIT_S)
        return engine.publication().board

    def health(self) -> dict[str, Any]:
        """Return the report for `/healthz`."""
        engine, sources = self.engine, [follower.status() for follower in self.followers]
        board, error, outbox = engine.board, self.error, Counter[tuple[str, bool]]()
        reasons_by_sla: dict[str, dict[str, str]] = {}
        ahead: list[str] = []
        try:
            latest = engine.publication()
            board, reasons_by_sla, ahead = latest.board, latest.set_aside, latest.ahead
            with self.shared.reading() as snapshot:
                outbox = ledger.count_outbox(snapshot.connection)
                self._raised = ledger.count_raised(snapshot.connection)
        except InputError as fault:
            error = str(fault)
        channels = [sender.status(outbox) for sender in self.senders]
        set_aside = [
            {"case": case, "sla": sla, "reason": reason}
            for sla, reasons in reasons_by_sla.items()
            for case, reason in reasons.items()
        ]
        failures = self.chores.errors | (
            {"refit": failed} if (failed := engine.retrainer.error) else {}
        )
        upkeep_error = "; ".join(map(": ".join, failures.items())) or None
        is_healthy = not (error or set_aside or upkeep_error) and all(
            status["ok"] for status in sources + channels
        )
        return {
            "status": "ok" if is_healthy else "degraded",
            "error": error,
            "base": self.path.name,
            "clock": self.options.clock,
            "at": to_datetime(board.at_us),
            "version": board.version,
            "advice": self.advice(),
            "rules": board.rules.to_dict(),
            "backend": engine.last_result.backend,
            "slas": {name: board.counts(name) for name in board.slas},
            "clocks": {
                rules.name: {"zone": rules.zone, "working_time": isinstance(rules.clock, Calendar)}
                for rules in board.rules.for_slas()
            },
            "shown": board.shown,
            "finished": engine.last_result.finished_cases,
            "events": self.intake.events,
            "backlog": engine.backlog,
            "settled": engine.settled and engine.began_s >= self._written_s,
            "refitting": engine.retrainer.busy,
            "refits": engine.retrainer.count,
            "alerts": self._raised,
            "upkeep_error": upkeep_error,
            "backed_up": self.chores.backed_up_us and to_datetime(self.chores.backed_up_us),
            "channels": channels,
            "set_aside": set_aside[:NAMED_CASES],
            "ahead": ahead[:NAMED_CASES],
            "sources": sources,
        }

    def advice(self) -> str | None:
        """Suggest `--clock events` if an old log is being served in real time."""
        board, newest_us = self.engine.board, self.engine.last_result.newest_us
        counts, age_us = board.counts(), board.at_us - (newest_us or board.at_us)
        past, total = counts["overdue"] + counts["dormant"], sum(counts.values())
        if self.options.clock == "events" or age_us < OLD_US or past < total / 2:
            return None
        late = f", so {past:,} of {total:,} open cases are overdue or dormant" * bool(total)
        return (
            f"The newest event is {age_us // DAY:,} days old{late}. "
            "To see a past log as it stood then, serve it with --clock events."
        )

    def _run(self) -> None:
        """Tick until stopped. After an error, events are still accepted and it tries again."""
        while not self.stop.is_set():
            try:
                busy, self.error = self._work(), None
            except Exception as error:  # events are still taken, and the next tick tries again
                if isinstance(error, DamagedCacheError):
                    self.engine.cache.distrust()
                if error_text(error) != self.error:
                    _log.warning("cannot score the cases: %s", error_text(error))
                self.error = error_text(error)
                self.stop.wait(1)
            else:
                self._arrived.wait(0 if busy else IDLE_S)

    def rules(self) -> Rules:
        return self.read(lambda history: history.rules)

    def read(self, work: Callable[[SqliteHistory], T]) -> T:
        """Call `work` with a consistent view of the base, from any thread."""
        with self.shared.reading() as snapshot:
            return work(SqliteHistory(snapshot, self.engine.cache.fork(), may_rebuild=False))


def _start(work: Callable[..., None], *arguments: Any) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread
