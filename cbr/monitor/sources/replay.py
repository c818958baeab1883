"""Feed a recorded log to a monitor, in the order of time."""

from __future__ import annotations

import json
import time
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from cbr.data.columns import to_arrow, to_numpy
from cbr.data.errors import InputError, Option
from cbr.data.infer.times import format_times
from cbr.data.infer.zones import SECOND
from cbr.data.log import CORE, EventLog, ranges
from cbr.data.merge import is_snapshot
from cbr.data.sources.locate import without_secrets
from cbr.data.sources.web import request
from cbr.data.text import first_line, printable
from cbr.monitor.options import check_url

BATCH_EVENTS = 1000
PATIENCE_S = 60.0
_FIRST_PATIENCE_S = 3.0  # a monitor that never answered is more likely a wrong address


def replay(log: EventLog, url: str, speed: float = 0, token: str | None = None) -> int:
    """At `speed` times the recorded pace; at 0, as fast as the monitor takes it."""
    check_url("to", url)
    if not speed >= 0:
        raise InputError(Option("speed"), " is a multiple of the recorded pace, or 0 for no pauses")
    url = url.rstrip("/").removesuffix("/events") + "/events"
    patience_s = _FIRST_PATIENCE_S

    def post(events: pa.Table) -> None:
        nonlocal patience_s
        _post(url, as_lines(events), token, patience_s)
        patience_s = PATIENCE_S

    play(log, speed, post, time.sleep)
    return len(log.case)


def play(
    log: EventLog,
    speed: float,
    send: Callable[[pa.Table], object],
    pause: Callable[[float], object],
) -> None:
    """A batch never parts the events that a case has at one time: a repeat in a later batch would
    count as sent again. A row for a case replaces the last, so its earlier steps go with each
    new one. Stops early if `pause` returns something true."""
    order = np.argsort(log.time_us, kind="stable")
    table, time_us, case = log.to_table(), log.time_us[order], log.case[order]
    cuts = np.append(np.flatnonzero(np.diff(time_us) | np.diff(case)) + 1, len(order))
    whole, start_s, done = is_snapshot(log), time.monotonic(), 0
    while done < len(order):
        stop = min(done + BATCH_EVENTS, len(order))
        if speed:
            played_s = (time.monotonic() - start_s) * speed
            stop = min(stop, int(time_us.searchsorted(time_us[0] + played_s * SECOND, "right")))
        if stop > done:
            stop = int(cuts[cuts.searchsorted(stop)])
            rows = order[done:stop]
            if len(again := rows[whole[case[done:stop]]]):
                first = log.offsets[log.case[again]]
                rows = np.union1d(rows, ranges(first, again - first))
            events = table.take(to_arrow(rows))
            send(events.set_column(0, "case", events["case"].cast(pa.string())))
        elif pause(0.05):
            return
        done = max(done, stop)


def as_lines(events: pa.Table) -> bytes:
    """The core columns stand first even where empty, so that no attribute is taken for one."""
    times = format_times(to_numpy(events["time"]))
    rows = events.set_column(CORE.index("time"), "time", times).to_pylist()
    kept = ({k: v for k, v in row.items() if v is not None or k in CORE} for row in rows)
    return "".join(json.dumps(row) + "\n" for row in kept).encode()


def _post(url: str, body: bytes, token: str | None, patience_s: float) -> None:
    headers = {"Content-Type": "application/x-ndjson"}
    headers |= {"Authorization": f"Bearer {token}"} if token else {}
    start_s = time.monotonic()
    while True:
        try:
            with request("POST", url, content=body, headers=headers, timeout=60) as answer:
                if answer.is_success:
                    return
                said = next(answer.iter_text(500), "")
            cause = f"{answer.status_code} {printable(said)}"
            patience_s = PATIENCE_S if answer.status_code in (429, 503) else 0
        except (OSError, ValueError) as error:
            cause = first_line(error)
        if time.monotonic() - start_s >= patience_s:
            raise InputError(
                f"{without_secrets(url)} took no more events ({cause}): see ", Option("to")
            )
        time.sleep(0.25)
