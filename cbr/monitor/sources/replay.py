"""Feed a recorded log to a monitor in time order, so that it scores each case as if live."""

from __future__ import annotations

import json
import logging
import time
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa

from cbr.cases.cases import Cases
from cbr.cases.deadlines import Deadline
from cbr.data.columns import Codes, Ints, find_positions, to_arrow, to_microseconds, to_numpy
from cbr.data.errors import InputError, Option
from cbr.data.infer.times import format_times
from cbr.data.infer.zones import SECOND
from cbr.data.log import CORE, EventLog, concat_ranges
from cbr.data.merge import is_snapshot
from cbr.data.merge.snapshots import without_later_updates
from cbr.data.network.web import request
from cbr.data.sources.locate import without_secrets
from cbr.data.text import error_text, sanitize
from cbr.monitor.options import check_url
from cbr.sla.clock import FOREVER
from cbr.sla.rules import Rules

BATCH_EVENTS = 1000
PATIENCE_S = 60.0
TIMEOUT_S = 600.0  # a response may have to wait until a model is trained
REPORT_S = 10.0
_log = logging.getLogger("cbr")
_FIRST_PATIENCE_S = 3.0  # if nothing has answered yet, the address is probably wrong
CHECKS = 4  # how often a case is scored, at least, within its allowed time


def replay(log: EventLog, url: str, speed: float = 0, token: str | None = None) -> int:
    """Send a log at `speed` times its recorded pace, and return the number of events.

    At a speed of 0, it goes as fast as the monitor can score it.
    """
    check_url("to", url)
    if not speed >= 0:
        raise InputError(Option("speed"), " is a multiple of the recorded pace, or 0 for no pauses")
    if not len(log):
        return 0
    monitor = _MonitorClient(url, token)
    monitor.check_clock()
    before_us = log.time_us + 1  # the earliest events go alone, to start an empty base's clock

    def send(events: pa.Table) -> None:
        first = not monitor.sent
        monitor.post(events)
        if first:
            before_us[:] = monitor.plan(log)
        monitor.report(len(log.case))

    play(log, speed, send, time.sleep, before_us)
    if monitor.known:
        _log.warning("the base already had %s of these events", f"{monitor.known:,}")
    return len(log.case)


def play(
    log: EventLog,
    speed: float,
    send: Callable[[pa.Table], object],
    pause: Callable[[float], object],
    before_us: Ints | None = None,
) -> None:
    """Pass a log to `send` in batches, in time order. Stop early if `pause` returns something true.

    A batch ends before the `before_us` of any of its events. It never separates the events that a
    case has at one time, since an equal event in a later batch would be dropped as a duplicate.
    """
    order = np.argsort(log.time_us, kind="stable")
    table = without_later_updates(log).to_table()
    time_us = log.time_us[order]
    case = log.case[order]
    cuts = np.append(np.flatnonzero(np.diff(time_us) | np.diff(case)) + 1, len(order))
    is_listed, start_s, done = is_snapshot(log), time.monotonic(), 0
    while done < len(order):
        stop = min(done + BATCH_EVENTS, len(order))
        if before_us is not None:
            stop = min(stop, int(time_us.searchsorted(before_us[order[done:stop]].min())))
        if speed:
            played_s = (time.monotonic() - start_s) * speed
            stop = min(stop, int(time_us.searchsorted(time_us[0] + played_s * SECOND, "right")))
        if stop > done:
            stop = int(cuts[cuts.searchsorted(stop)])
            rows = order[done:stop]
            # A snapshot replaces the one before it, so the case's earlier steps are sent again.
            if len(snapshots := rows[is_listed[case[done:stop]]]):
                first = log.offsets[log.case[snapshots]]
                rows = np.union1d(rows, concat_ranges(first, snapshots - first))
            events = table.take(to_arrow(rows))
            send(events.set_column(0, "case", events["case"].cast(pa.string())))
        elif pause(0.05):
            return
        done = max(done, stop)


def to_ndjson(events: pa.Table) -> bytes:
    """Encode events as NDJSON. Empty core columns are kept, so no attribute is mistaken for one."""
    times = format_times(to_numpy(events["time"]))
    rows = events.set_column(CORE.index("time"), "time", times).to_pylist()
    kept = ({k: v for k, v in row.items() if v is not None or k in CORE} for row in rows)
    return "".join(json.dumps(row) + "\n" for row in kept).encode()


class _MonitorClient:
    """The HTTP client of a replay."""

    def __init__(self, url: str, token: str | None) -> None:
        self._url = url.rstrip("/").removesuffix("/events")
        self._headers = {"Content-Type": "application/x-ndjson", "X-CBR-Paced": "true"}
        self._headers |= {"Authorization": f"Bearer {token}"} if token else {}
        self._reported_s = time.monotonic()
        self.sent = self.known = 0

    def check_clock(self) -> None:
        """Refuse a monitor that runs in real time, before anything is sent to it."""
        health = self._request("GET", "healthz")
        if "status" not in health:
            raise InputError(Option("to"), " names a server that is not a cbr monitor")
        if health.get("clock") == "wall":
            raise InputError(
                "the monitor runs in real time, so replayed cases would raise false alerts: "
                "serve with --clock events, or add the log with `cbr load`"
            )

    def post(self, events: pa.Table) -> None:
        known = self._request("POST", "events", content=to_ndjson(events))["known"]
        if known and not self.known:
            _log.warning(
                "the base already has events of this log. They change nothing, and cases that had "
                "finished there are not scored: for a track record, serve a base without them"
            )
        self.sent, self.known = self.sent + len(events), self.known + known

    def plan(self, log: EventLog) -> Ints:
        """Return when each event must be scored, but no time before the monitor's clock."""
        health = self._request("GET", "healthz")
        at_us = to_microseconds(datetime.fromisoformat(health["at"]))
        if (past := int((log.time_us < at_us).sum())) and not self.known:
            _log.warning(
                "the base has later events, so its clock is past %s of these: their cases cannot "
                "be forecast as they stood then",
                f"{past:,}",
            )
        return np.maximum(plan_checks_us(log, Rules().with_changes(health["rules"])), at_us + 1)

    def report(self, total: int) -> None:
        if time.monotonic() - self._reported_s > REPORT_S:
            _log.info("sent %s of %s events", f"{min(self.sent, total):,}", f"{total:,}")
            self._reported_s = time.monotonic()

    def _request(self, method: str, route: str, **body: bytes) -> dict[str, Any]:
        """Make a request, and retry for a while if the monitor is busy or cannot be reached."""
        url, start_s = f"{self._url}/{route}", time.monotonic()
        patience_s = PATIENCE_S if self.sent else _FIRST_PATIENCE_S
        while True:
            try:
                with request(
                    method, url, **body, headers=self._headers, timeout=TIMEOUT_S
                ) as reply:
                    if reply.is_success:
                        is_json = "json" in reply.headers.get("content-type", "")
                        return dict(json.loads(reply.read())) if is_json else {}
                    text = next(reply.iter_text(500), "")
                cause = f"{reply.status_code} {sanitize(text)}"
                patience_s = PATIENCE_S if reply.status_code in (429, 503) else 0
            except (OSError, ValueError) as error:
                cause = error_text(error)
            if time.monotonic() - start_s >= patience_s:
                url = without_secrets(self._url)
                raise InputError(f"{url} took no more events ({cause}): see ", Option("to"))
            time.sleep(0.25)


def plan_checks_us(log: EventLog, rules: Rules) -> Ints:
    """For each event, return the time by which the monitor must have scored it.

    Under each SLA, a case must be scored while it is open and in the first quarter of its time.
    """
    before_us = np.full(len(log.case), FOREVER)
    for sla_rules in replace(rules, label=None).for_slas():
        cases = Cases.at(log, sla_rules, FOREVER)
        if not len(cases):
            continue
        deadline = replace(Deadline.parse(sla_rules, None), lenient=True)
        allowed_us = deadline.allowed_us(cases, cases.first)
        allowed_us = np.nan_to_num(allowed_us, nan=np.quantile(cases.duration_us, 0.75))
        interval_us = np.maximum(allowed_us // CHECKS, 1).astype(np.int64)
        start_us, end_us = cases.log.time_us[cases.first], cases.log.time_us[cases.last]
        # A case that ends as it begins can never be seen open.
        seen_us = np.where(end_us > start_us, np.minimum(end_us, start_us + interval_us), FOREVER)
        cycle = _find_latest_cycles(log, find_positions(cases.case_ids, log.ids), start_us)
        is_open = (cycle >= 0) & (log.time_us < end_us[cycle])
        limit_us = np.where(log.time_us == start_us[cycle], seen_us[cycle], FOREVER)
        limit_us = np.minimum(limit_us, log.time_us + max(1, int(np.median(interval_us))))
        before_us = np.where(is_open, np.minimum(before_us, limit_us), before_us)
    return before_us


def _find_latest_cycles(log: EventLog, case: Codes, start_us: Ints) -> Ints:
    """For each event, return the last cycle of its case that has begun by then, or -1.

    The cycles are given in order, by their cases' numbers in the log and by their starts.
    """
    times_us, ranks = np.unique(np.append(start_us, log.time_us), return_inverse=True)
    keys = np.append(case, log.case).astype(np.int64) * len(times_us) + ranks
    cycle = keys[: len(case)].searchsorted(keys[len(case) :], "right") - 1
    return np.where(case[cycle] == log.case, cycle, -1)
