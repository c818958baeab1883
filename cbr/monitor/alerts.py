"""Raise each alert once, and record the forecasts that the track record will test."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from cbr.cases.cases import Cases
from cbr.cases.deadlines import Deadline, delay_class
from cbr.cases.progress import CaseProgress
from cbr.cases.verdicts import FIELDS
from cbr.data.columns import (
    TIME,
    Flags,
    Floats,
    Ints,
    combine_chunks,
    find_positions,
    to_arrow,
    to_datetime,
    to_microseconds,
    to_numpy,
    to_python,
    to_strings,
)
from cbr.data.log import EventLog
from cbr.data.text import to_json
from cbr.db import ledger
from cbr.db.writer import Writer
from cbr.evaluate.metrics import THRESHOLDS
from cbr.measures.features.bottlenecks import Bottleneck
from cbr.service.verdict_table import CYCLE, INNER, TERM, USED, public_columns, shown_columns
from cbr.sla.clock import now_us
from cbr.sla.conditions import latest_values
from cbr.sla.rules import CLASSES, DEFAULT, Rules

from .channels.routes import Route, enqueue
from .replay_checks import CHECKED

_STARTED = "monitor:started"
_KINDS = ("at_risk", "overdue")
_QUARTERS = 4
_FIRST_LEVEL_BIT = _QUARTERS + len(_KINDS)
_NEWS = INNER + "news"


class Breaches(NamedTuple):
    """Cases that finished late. The monitor may never have seen them overdue, or at all."""

    log: EventLog
    verdicts: list[dict[str, Any]]
    terms_us: list[int]
    cycles_us: list[int]

    @staticmethod
    def find(cases: Cases, deadline: Deadline, attributes: list[str]) -> Breaches:
        """Find the late ones among the finished cases."""
        late = cases.take(cases.finished & ~cases.discarded)
        if len(late):
            end = CaseProgress.at(late, None, deadline)
            late = late.take(end.elapsed_us > end.deadline_us)
        if not len(late):
            return Breaches(late.log, [], [], [])
        end, log = CaseProgress.at(late, None, deadline), replace(late.log, ids=late.case_ids)
        started_us, last_us = log.time_us[late.first], log.time_us[late.last]
        delay = delay_class(end.elapsed_us, end.deadline_us, late.rules)
        columns = {
            "case": log.ids,
            "delay": to_strings(CLASSES).take(to_arrow(delay)),
            "due": end.time_after(end.due_in_us, started_us),
            "started": to_arrow(started_us).view(TIME),
            "last_activity": latest_values(log, "activity").cast(pa.string()),
            "last_event": to_arrow(last_us).view(TIME),
        }
        for title, column in shown_columns(late.rules.show, attributes).items():
            columns[title] = latest_values(log, column).cast(pa.string())
        known = dict.fromkeys(FIELDS) | {"state": "finished", "p_late": 1.0, "precedents": []}
        known |= {"sla": late.rules.name, "paused": False, "in_progress": False, "urgent": False}
        verdicts = [known | row for row in to_python(pa.table(columns))]
        return Breaches(log, verdicts, deadline.terms_us(late).tolist(), late.cycle_us.tolist())


class AlertRecorder:
    """Writes one SLA's alerts and forecasts to the ledger.

    The ledger refuses repeats. This also remembers what it has written, so that most ticks need no
    write.
    """

    def __init__(self, sla: str, alert_at: float, routes: Sequence[Route], follows: bool) -> None:
        self._sla, self._alert_at, self._routes, self._follows = sla, alert_at, routes, follows
        self._started = _STARTED if sla == DEFAULT else f"{_STARTED}:{sla}"
        # A case's term, and a bit for each quarter, each kind of alert and each level of chance.
        self._written: dict[str, tuple[int, int]] = {}
        self._no_estimate = 0  # among the verdicts last given to `select_news`, for the digest

    def select_news(self, verdicts: pa.Table) -> pa.Table:
        """Select the verdicts that need a new entry, with a column that says which.

        A case may have several verdicts, in the order of their times.
        """
        p_late, used = to_numpy(verdicts["p_late"], -1), to_numpy(verdicts[USED])
        self._no_estimate = int(_in_state(verdicts, "no_estimate").sum())
        undecided = _in_state(verdicts, "at_risk", "on_track")
        bits = undecided << np.clip(_QUARTERS * used, 0, _QUARTERS - 1).astype(np.int64)
        bits |= (undecided & (p_late >= self._alert_at)) << _QUARTERS
        bits |= _in_state(verdicts, "overdue", "dormant") << _QUARTERS + 1
        bits |= (1 << undecided * _count_levels(p_late)) - 1 << _FIRST_LEVEL_BIT
        known: dict[tuple[str, int], int] = {}
        written = []
        for key, due_bits in zip(_keys(verdicts), bits.tolist(), strict=True):
            written.append(known.get(key) or self._bits(*key))
            known[key] = written[-1] | due_bits
        bits &= ~np.array(written, np.int64)
        return verdicts.append_column(_NEWS, to_arrow(bits)).filter(to_arrow(bits > 0))

    def write(
        self, writer: Writer, news: pa.Table, log: EventLog, at_us: int, rule_set: int
    ) -> None:
        """Write the entries for a result of `select_news`, and queue its alerts.

        The verdicts are as of `at_us`, unless they have their own times in the column `CHECKED`.
        """
        bits, connection = to_numpy(news[_NEWS]), writer.connection
        if CHECKED not in news.column_names:
            news = news.append_column(CHECKED, to_arrow(np.full(len(news), at_us)))
        self._write_forecasts(writer, news, rule_set)
        raised: list[tuple[Any, ...]] = [
            (kind, *alert)
            for bit, kind in enumerate(_KINDS, _QUARTERS)
            for alerted in [news.filter(to_arrow(bits >> bit & 1 > 0))]
            for alert in zip(
                to_python(public_columns(alerted)),
                *(alerted[name].to_pylist() for name in (CHECKED, TERM, CYCLE)),
                strict=True,
            )
        ]
        started = writer.get_setting(self._started)
        digest = None if started else self._digest(writer, raised, len(log), at_us)
        rows = [
            _row(self._sla, kind, time_us, _message(kind, verdict), verdict, *keys, digest=digest)
            | ledger.AlertSettings(rule_set, self._alert_at)._asdict()
            for kind, verdict, time_us, *keys in raised
        ]
        new = ledger.add_alerts(connection, rows)
        if digest is None:
            enqueue(connection, self._routes, new, log)

    def write_breaches(self, writer: Writer, breaches: Breaches, at_us: int) -> None:
        """Raise an alert for each case that finished late."""
        rows = [
            _row(self._sla, "overdue", at_us, _message("overdue", verdict), verdict, *keys)
            for verdict, *keys in zip(*breaches[1:], strict=True)
        ]
        new = ledger.add_alerts(writer.connection, rows)
        enqueue(writer.connection, self._routes, new, breaches.log)

    def remember(self, news: pa.Table, closed: Sequence[str] = ()) -> None:
        """Note entries that have been committed, and forget the closed cases."""
        for (case, term_us), bits in zip(_keys(news), news[_NEWS].to_pylist(), strict=True):
            self._written[case] = term_us, self._bits(case, term_us) | bits
        for case in closed:
            self._written.pop(case, None)

    def _bits(self, case: str, term_us: int) -> int:
        known_us, bits = self._written.get(case, (None, 0))
        return bits if known_us == term_us else 0

    def _write_forecasts(self, writer: Writer, news: pa.Table, rule_set: int) -> None:
        """Record the forecasts that begin a quarter, and those that reach a new level of chance."""

        def to_rows(table: pa.Table, numbers: Ints, *times: str) -> list[tuple[Any, ...]]:
            columns = [table[CYCLE], table[CHECKED], table["p_late"]]
            columns += [table[name].cast(pa.int64()) for name in times]
            values = (column.to_pylist() for column in (table["case"], table[TERM], *columns))
            return [
                (case, self._sla, number, *forecast, rule_set, term_us)
                for number, case, term_us, *forecast in zip(numbers.tolist(), *values, strict=True)
            ]

        bits, connection = to_numpy(news[_NEWS]), writer.connection
        quarter = bits & (1 << _QUARTERS) - 1
        first, quarters = news.filter(to_arrow(quarter > 0)), np.log2(quarter[quarter > 0])
        cycles = zip(first["case"].to_pylist(), first[CYCLE].to_pylist(), strict=True)
        ledger.reopen(connection, self._sla, list(cycles))
        times = "expected_finish", "finish_low", "finish_high"
        ledger.add_verdicts(connection, to_rows(first, quarters.astype(np.int64), *times))
        peaks = news.filter(to_arrow(bits >> _FIRST_LEVEL_BIT > 0))
        ledger.add_peaks(connection, to_rows(peaks, _count_levels(to_numpy(peaks["p_late"]))))

    def _digest(
        self, writer: Writer, raised: list[tuple[Any, ...]], open_cases: int, at_us: int
    ) -> int:
        """Raise the one alert that stands for all that are due at the first start."""
        counts = dict.fromkeys(_KINDS, 0) | Counter(kind for kind, *_ in raised)
        message = (
            f"At the first start, {counts['at_risk']:,} open cases were likely to be late "
            f"and {counts['overdue']:,} were overdue."
        )
        counts["no_estimate"] = self._no_estimate
        if self._no_estimate:
            message += f" There was no estimate for {self._no_estimate:,}."
        new = ledger.add_alerts(
            writer.connection, [_row(self._sla, "digest", at_us, message, counts)]
        )
        # While the open cases are yet to be read, people would take it for an all-clear.
        is_news = open_cases or (writer.has_cases() and not self._follows)
        routes = [route for route in self._routes if is_news or not route.for_people]
        enqueue(writer.connection, routes, new, EventLog.empty())
        writer.set_setting(self._started, True)
        return ledger.get_last_alert_number(writer.connection)


def _count_levels(p_late: Floats) -> Ints:
    """Return how many of the track record's thresholds each chance reaches."""
    return np.searchsorted(THRESHOLDS, p_late, "right")


def _in_state(verdicts: pa.Table, *states: str) -> Flags:
    return find_positions(combine_chunks(verdicts["state"]), to_strings(states)) >= 0


def _keys(verdicts: pa.Table) -> list[tuple[str, int]]:
    return list(zip(verdicts["case"].to_pylist(), verdicts[TERM].to_pylist(), strict=True))


def as_alert(row: Any) -> dict[str, Any]:
    """Convert a row of the ledger to the form that routes and webhooks use."""
    detail = json.loads(row.detail)
    return {
        "id": row.id,
        "kind": row.kind,
        "case": row.case_id,
        "sla": row.sla,
        "message": row.message,
        "at": to_datetime(row.at_us),
        "raised": to_datetime(row.raised_us),
        "acknowledged": row.acknowledged_us is not None,
        "acknowledged_by": row.acknowledged_by,
        "acknowledged_at": row.acknowledged_us and to_datetime(row.acknowledged_us),
        "counts": detail if row.kind == "digest" else None,
        "verdict": detail if row.kind in _KINDS else None,
        "bottleneck": detail if row.kind == "bottleneck" else None,
        "refused_by": sorted(map(_to_channel_name, json.loads(row.refused_by or "[]"))),
    }


def _to_channel_name(key: str) -> str:
    """Return the name in the key of a channel's outbox, which may end in a checksum."""
    return re.sub(r" [0-9a-f]{8}$", "", key)


def bottleneck_row(
    rules: Rules, at_us: int, column: str | None, bottleneck: Bottleneck
) -> dict[str, Any]:
    """Return the ledger's row for a bottleneck."""
    where = f"{column} {bottleneck.group or '(none)'}" if column else "All cases"
    message = f"{where}: {bottleneck.describe(rules.clock)}."
    return _row(
        rules.name, "bottleneck", at_us, message, {"column": column, **bottleneck._asdict()}
    )


def _row(
    sla: str,
    kind: str,
    at_us: int,
    message: str,
    detail: dict[str, Any],
    term_us: int | None = None,
    cycle_us: int = 0,
    *,
    digest: int | None = None,
) -> dict[str, Any]:
    """Return an alert as a row of the ledger."""
    due = detail.get("due")
    return {
        "sla": sla,
        "kind": kind,
        "case_id": detail.get("case"),
        "term_us": term_us,
        "cycle_us": cycle_us,
        "digest": digest,
        "at_us": at_us,
        "due_us": due and to_microseconds(due),
        "raised_us": now_us(),
        "message": message if sla == DEFAULT else f"{sla}: {message}",
        "detail": to_json(detail),
    }


def _message(kind: str, verdict: dict[str, Any]) -> str:
    due = f"{verdict['due']:%Y-%m-%d %H:%M} UTC" if verdict["due"] else "its deadline"
    if verdict["state"] == "finished":
        ended = "finished" if verdict["sla"] == DEFAULT else "its clock stopped"
        return f"Missed {due}, and {ended} with “{verdict['last_activity']}”."
    if kind == "overdue":
        return f"Overdue since {due}; its last step was “{verdict['last_activity']}”."
    chance = min(verdict["p_late"], 0.99)
    return f"{chance:.0%} likely to miss {due}, after “{verdict['last_activity']}”."
