"""Raise each alert once, and write down the forecasts that the track record will test."""

from __future__ import annotations

import json
from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa

from cbr.api.judged import INNER, USED, public
from cbr.data.columns import (
    microseconds,
    moment,
    places,
    single,
    strings,
    to_arrow,
    to_numpy,
    to_python,
)
from cbr.data.text import to_json
from cbr.db import ledger
from cbr.db.writer import Writer
from cbr.measures.features.bottlenecks import Bottleneck
from cbr.model.clock import now_us
from cbr.model.rules import Rules
from cbr.model.slas import DEFAULT

_STARTED = "monitor:started"
_KINDS = ("at_risk", "overdue")
_QUARTERS = 4
_NEWS = INNER + "news"


class AlertRecorder:
    """The base refuses repeats. This remembers them too, so that most ticks write nothing."""

    def __init__(self, sla: str, alert_at: float, send: bool) -> None:
        self._sla, self._alert_at, self._send = sla, alert_at, send
        self._started = _STARTED if sla == DEFAULT else f"{_STARTED}:{sla}"
        self._written: dict[str, int] = {}  # a bit for each quarter, then for each kind of alert

    def news(self, verdicts: pa.Table) -> pa.Table:
        """The verdicts that call for an entry, with the bits of those entries as `_NEWS`."""
        p_late, used = to_numpy(verdicts["p_late"], -1), to_numpy(verdicts[USED])
        state = places(single(verdicts["state"]), strings(["at_risk", "on_track", "overdue"]))
        undecided = ((state == 0) | (state == 1)) & (p_late >= 0)
        bits = undecided << np.clip(_QUARTERS * used, 0, _QUARTERS - 1).astype(np.int64)
        bits |= (undecided & (p_late >= self._alert_at)) << _QUARTERS
        bits |= (state == 2) << _QUARTERS + 1
        written = [self._written.get(case, 0) for case in verdicts["case"].to_pylist()]
        bits &= ~np.array(written, np.int64)
        return verdicts.append_column(_NEWS, to_arrow(bits)).filter(to_arrow(bits > 0))

    def write(self, writer: Writer, news: pa.Table, at_us: int) -> None:
        bits, connection = to_numpy(news[_NEWS]), writer.connection
        quarter = bits & (1 << _QUARTERS) - 1
        some = news.filter(to_arrow(quarter > 0))
        times = [some[f].cast(pa.int64()) for f in ("expected_finish", "finish_low", "finish_high")]
        columns = [column.to_pylist() for column in (some["p_late"], *times)]
        quarters = np.log2(quarter[quarter > 0]).astype(int).tolist()
        forecasts = zip(
            some["case"].to_pylist(),
            [self._sla] * len(some),
            quarters,
            [at_us] * len(some),
            *columns,
            strict=True,
        )
        ledger.reopen(connection, self._sla, some["case"].to_pylist())
        ledger.add_verdicts(connection, list(forecasts))
        raised = [
            (kind, verdict)
            for bit, kind in enumerate(_KINDS, _QUARTERS)
            for verdict in to_python(public(news.filter(to_arrow(bits >> bit & 1 > 0))))
        ]
        digest = None if writer.setting(self._started) else self._digest(writer, raised, at_us)
        rows = [
            _row(self._sla, kind, at_us, _message(kind, verdict), verdict, digest)
            for kind, verdict in raised
        ]
        ledger.add_alerts(connection, rows, self._send and digest is None)

    def remember(self, news: pa.Table, closed: pa.StringArray) -> None:
        """Once the entries are committed."""
        for case, bits in zip(news["case"].to_pylist(), news[_NEWS].to_pylist(), strict=True):
            self._written[case] = self._written.get(case, 0) | bits
        for case in closed.to_pylist():
            self._written.pop(case, None)

    def _digest(self, writer: Writer, raised: list[tuple[str, Any]], at_us: int) -> int:
        """At the first start, one alert stands in for all that are due."""
        counts = dict.fromkeys(_KINDS, 0) | Counter(kind for kind, _ in raised)
        message = (
            f"At the first start, {counts['at_risk']:,} open cases were likely to be late "
            f"and {counts['overdue']:,} were overdue."
        )
        ledger.add_alerts(
            writer.connection, [_row(self._sla, "digest", at_us, message, counts)], self._send
        )
        writer.remember(self._started, True)
        return ledger.newest_alert(writer.connection)


def as_alert(row: Any) -> dict[str, Any]:
    """A row of the ledger, as the API and the webhook give it."""
    detail = json.loads(row.detail)
    return {
        "id": row.id,
        "kind": row.kind,
        "case": row.case_id,
        "sla": row.sla,
        "message": row.message,
        "at": moment(row.at_us),
        "raised": moment(row.raised_us),
        "acknowledged": row.acknowledged_us is not None,
        "counts": detail if row.kind == "digest" else None,
        "verdict": detail if row.kind in _KINDS else None,
        "bottleneck": detail if row.kind == "bottleneck" else None,
    }


def bottleneck_row(
    rules: Rules, at_us: int, column: str | None, found: Bottleneck
) -> dict[str, Any]:
    message = f"{f'{column} {found.group}' if column else 'All cases'}: {found.words(rules.clock)}."
    return _row(rules.name, "bottleneck", at_us, message, {"column": column, **found._asdict()})


def _row(
    sla: str, kind: str, at_us: int, message: str, detail: dict[str, Any], digest: int | None = None
) -> dict[str, Any]:
    due = detail.get("due")
    return {
        "sla": sla,
        "kind": kind,
        "case_id": detail.get("case"),
        "digest": digest,
        "at_us": at_us,
        "due_us": due and microseconds(due),
        "raised_us": now_us(),
        "message": message if sla == DEFAULT else f"{sla}: {message}",
        "detail": to_json(detail),
    }


def _message(kind: str, verdict: dict[str, Any]) -> str:
    due = f"{verdict['due']:%Y-%m-%d %H:%M} UTC" if verdict["due"] else "its deadline"
    if kind == "overdue":
        return f"Overdue since {due}, after “{verdict['last_activity']}”."
    chance = min(verdict["p_late"], 0.99)
    return f"{chance:.0%} likely to miss {due}, after “{verdict['last_activity']}”."
