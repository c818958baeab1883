"""Turn the monitor's findings into alerts: on cases, and on queues that back up."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait

import numpy as np

from cbr.cases.cases import Cases
from cbr.cases.deadlines import Deadline
from cbr.data.infer.zones import DAY
from cbr.data.log import EventLog
from cbr.data.text import fold_case
from cbr.db import case_records, ledger
from cbr.db.snapshot import without_cases
from cbr.db.writer import SharedWriter, Writer
from cbr.measures.features.bottlenecks import BEFORE_US, LATELY_US, find_bottlenecks
from cbr.measures.features.queues import team_columns
from cbr.retain.history import SqliteHistory
from cbr.retain.live import compact_inbox
from cbr.retain.settings import WATCHING, count_erasures
from cbr.retrieve.cache import Cache
from cbr.service.scoring import stored_deadline
from cbr.sla.clock import FOREVER, now_us
from cbr.sla.rules import Rules

from .alerts import AlertRecorder, Breaches, bottleneck_row
from .channels.routes import Route, enqueue
from .options import MonitorOptions
from .replay_checks import BatchChecks
from .scorer import ScoringResult
from .track_record import list_cycles, list_ends

UNCHECKED_CASES = 20_000  # the most that one compaction checks for breaches
BOTTLENECK_INTERVAL_US = DAY // 24  # on the monitor's clock
BOTTLENECK_REST = 30  # between checks, as a multiple of the time that the last one took
SIZE_CHANGE = 0.1  # in the number of open or finished cases, which calls for an earlier check
_RAISED_BOTTLENECKS = "monitor:bottlenecks"


class Alerter:
    """Writes the alerts and outcomes of cases to the ledger, and queues alerts for the channels.

    Attributes:
        since_us: A case that had finished by this time is history, and raises no alert.
        newest_alert: The id of the newest alert that is committed.
    """

    def __init__(self, shared: SharedWriter, options: MonitorOptions) -> None:
        self._shared, self._options = shared, options
        self._recorders: dict[str, AlertRecorder] = {}
        self._erasures = 0
        self._breached: set[tuple[str, str, int]] = (
            set()
        )  # in the inbox: an SLA, a case and a cycle
        self.since_us = self._watching_since_us()
        self.newest_alert = 0

    def record(self, result: ScoringResult) -> bool:
        """Write what is new in a result. Return False if cases have been forgotten since."""
        if result.erasures != self._erasures:
            self._erasures, self._recorders = result.erasures, {}
        return all(self._record_sla(name, result) for name in result.slas)

    def record_checks(self, checks: BatchChecks) -> None:
        """Write what is new in the checks within a replay's batch, unless cases were forgotten."""
        for sla, (verdicts, log) in checks.slas.items():
            recorder = self._recorder(sla)
            if not len(news := recorder.select_news(verdicts)):
                continue
            with self._shared.writing() as writer:
                if count_erasures(writer) != checks.erasures:
                    return
                recorder.write(writer, news, log, checks.at_us, _add_rule_set(writer, checks.rules))
            recorder.remember(news)

    def compact(self, cache: Cache, moment_us: Callable[[SqliteHistory], int]) -> None:
        """Compact the inbox, and check its cases and those that commands changed for breaches.

        Both happen in one transaction, so that a kill loses no alert.
        """
        with self._shared.writing() as writer:
            history = SqliteHistory(writer, cache)
            at_us = moment_us(history)
            stored = writer.read_stored_cases(
                case_records.pop_unchecked(writer.connection, UNCHECKED_CASES)
            )
            changed = EventLog.concat([writer.pending, without_cases(stored, writer.pending.ids)])
            for rules in history.rules.for_slas():
                ended = Cases.at(changed, rules, at_us).ended_since(self.since_us + 1)
                deadline = stored_deadline(history, rules)
                breaches = self._new_breaches(ended, deadline, history.attributes())
                self._recorder(rules.name).write_breaches(writer, breaches, at_us)
                ledger.add_unseen(writer.connection, rules.name, list_ends(ended))
            compact_inbox(writer, at_us, checked=True)
            ledger.prune(writer.connection)
            newest = ledger.get_last_alert_number(writer.connection)
        self.newest_alert, self._breached = newest, set()

    def _record_sla(self, sla: str, result: ScoringResult) -> bool:
        update, recorder = result.slas[sla], self._recorder(sla)
        news = recorder.select_news(update.verdicts)
        breaches = self._new_breaches(update.finished, update.deadline, update.board.attributes)
        if len(news) or update.outcomes or breaches.verdicts or result.is_first:
            with self._shared.writing() as writer:
                if count_erasures(writer) != result.erasures:
                    return False
                rule_set = _add_rule_set(writer, result.rules)
                recorder.write(writer, news, update.board.log, result.at_us, rule_set)
                recorder.write_breaches(writer, breaches, result.at_us)
                made_under = ledger.AlertSettings(rule_set, self._options.alert_at)
                ledger.add_outcomes(writer.connection, sla, update.outcomes, made_under)
                newest = ledger.get_last_alert_number(writer.connection)
            self.newest_alert = newest
        recorder.remember(news, update.closed.to_pylist())
        cycles = zip(breaches.log.ids.to_pylist(), breaches.cycles_us, strict=True)
        self._breached.update((sla, *cycle) for cycle in cycles)
        return True

    def _new_breaches(self, cases: Cases, deadline: Deadline, attributes: list[str]) -> Breaches:
        is_new = [(cases.rules.name, *cycle) not in self._breached for cycle in list_cycles(cases)]
        return Breaches.find(cases.take(np.array(is_new, np.bool_)), deadline, attributes)

    def _recorder(self, sla: str) -> AlertRecorder:
        if sla not in self._recorders:
            options = self._options
            recorder = AlertRecorder(sla, options.alert_at, options.routes, bool(options.follow))
            self._recorders[sla] = recorder
        return self._recorders[sla]

    def _watching_since_us(self) -> int:
        """Return the time that was stored at the base's first start, or choose it now."""
        with self._shared.reading() as snapshot:
            since_us, newest_us = snapshot.get_setting(WATCHING), snapshot.find_newest_us(now_us())
        if since_us is None:
            since_us = min(newest_us or now_us(), now_us() - DAY)
            if newest_us is None and self._options.clock == "events":
                since_us = 0
            with self._shared.writing() as writer:
                writer.set_setting(WATCHING, since_us)
        return int(since_us)


def _add_rule_set(writer: Writer, rules: Rules) -> int:
    return ledger.add_rule_set(writer.connection, rules.to_stored())


class BottleneckAlerter:
    """Raises an alert when a queue backs up or a step slows, and again only after it has cleared.

    A check takes seconds on a large base, so `start_if_due` runs it in the background.
    """

    def __init__(self, shared: SharedWriter, routes: Sequence[Route]) -> None:
        self._shared, self._routes = shared, routes
        self._executor = ThreadPoolExecutor(1)
        self._running: Future[int] | None = None
        self._next_us, self._rest_until_s = -FOREVER, 0.0
        self._sizes, self._retrainings = (0, 0), 0

    @property
    def busy(self) -> bool:
        return self._running is not None

    def note_sizes(self, sizes: tuple[int, int], retrainings: int) -> None:
        """Bring the next check forward if the numbers of open and finished cases have jumped."""
        pairs = zip(sizes, self._sizes, strict=True)
        has_jumped = any(abs(now - before) > SIZE_CHANGE * before for now, before in pairs)
        if has_jumped or retrainings != self._retrainings:
            self._sizes, self._retrainings, self._next_us = sizes, retrainings, -FOREVER

    def start_if_due(self, cache: Cache, at_us: int) -> None:
        if not self.busy and at_us >= self._next_us and time.monotonic() >= self._rest_until_s:
            self._running = self._executor.submit(self.check, cache.fork(), at_us)

    def collect(self, wait_s: float | None) -> int:
        """Wait for a running check, and return its result if it has ended, or else 0."""
        if not (running := self._running) or not wait([running], wait_s).done:
            return 0
        self._running = None
        return running.result()

    def check(self, cache: Cache, at_us: int) -> int:
        """Raise alerts for new bottlenecks. Return the newest alert's id, or 0 without any."""
        start_s, newest = time.monotonic(), 0
        with self._shared.reading() as snapshot:
            store = SqliteHistory(snapshot, cache).current_stores(at_us).cases
            cases = Cases.concat([store.open, store.finished_since(at_us - BEFORE_US)], store.rules)
            raised_us = snapshot.get_setting(_RAISED_BOTTLENECKS) or {}
        current = {
            repr((column, bottleneck.group and fold_case(bottleneck.group), bottleneck.step)): (
                column,
                bottleneck,
            )
            for column in (None, *team_columns(cases.log.attributes))
            for bottleneck in find_bottlenecks(cases, [column] if column else [], at_us)
        }
        recent = {key: time_us for key, time_us in raised_us.items() if at_us - time_us < LATELY_US}
        if current:
            keys = [key for key in current if key not in recent]
            rows = [bottleneck_row(cases.rules, at_us, *current[key]) for key in keys]
            with self._shared.writing() as writer:
                new = ledger.add_alerts(writer.connection, rows)
                enqueue(writer.connection, self._routes, new, EventLog.empty())
                writer.set_setting(_RAISED_BOTTLENECKS, recent | dict.fromkeys(current, at_us))
                newest = ledger.get_last_alert_number(writer.connection)
        self._next_us, took_s = at_us + BOTTLENECK_INTERVAL_US, time.monotonic() - start_s
        self._rest_until_s = time.monotonic() + BOTTLENECK_REST * max(0, took_s - 0.05)
        return newest
