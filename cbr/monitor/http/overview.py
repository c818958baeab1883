"""The routes that show the monitor as a whole: its health, its stream and its process."""

import asyncio
from collections.abc import AsyncIterator
from typing import Annotated, Any

from fastapi import APIRouter, Header, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse

from cbr.data.columns import moment
from cbr.data.text import to_json
from cbr.db import ledger
from cbr.db.snapshot import reading
from cbr.monitor.alerts import as_alert
from cbr.monitor.monitor import Monitor
from cbr.monitor.record import track_record

from . import views
from .bodies import Json, Running

LOOK_S = 0.05
KEEP_ALIVE_LOOKS = 300
_METRICS = {
    "events": ("events_total", "Events accepted since the start."),
    "alerts": ("alerts_total", "Alerts raised on this base."),
    "refits": ("refits_total", "Refits since the start."),
    "backlog": ("backlog_events", "Events in the inbox."),
    "finished": ("finished_cases", "Cases retained in segments."),
    "unsent_alerts": ("unsent_alerts", "Alerts in the outbox."),
}

router = APIRouter()


@router.get("/healthz")
def health(monitor: Running) -> Json:
    """503 while cases cannot be judged. A failing source or webhook only makes it `degraded`."""
    return Json(monitor.health(), 503 if monitor.error else 200)


@router.get("/metrics")
def metrics(monitor: Running) -> Response:
    """For Prometheus."""
    found = monitor.health()
    series = [(*names, {"": found[key]}) for key, names in _METRICS.items()]
    states = {_label("state", state): count for state, count in found["states"].items()}
    sources = {_label("branch", one["branch"]): int(one["ok"]) for one in found["sources"]}
    series += [
        ("open_cases", "Open cases by state.", states),
        ("source_up", "Whether the last poll of a source succeeded.", sources),
        ("engine_up", "Whether cases are being judged.", {"": int(not found["error"])}),
    ]
    lines = []
    for name, text, values in series:
        kind = "counter" if name.endswith("_total") else "gauge"
        lines += [f"# HELP cbr_{name} {text}", f"# TYPE cbr_{name} {kind}"]
        lines += [f"cbr_{name}{label} {value}" for label, value in values.items()]
    return Response("\n".join([*lines, ""]), media_type="text/plain; version=0.0.4")


@router.get("/stream")
async def stream(
    monitor: Running, last_event_id: Annotated[int | None, Header(ge=0, le=2**62)] = None
) -> StreamingResponse:
    """Server-sent events: each `alert`, and `verdicts` whenever the list of cases changes."""
    after = monitor.engine.newest_alert if last_event_id is None else last_event_id
    return StreamingResponse(_events(monitor, after), media_type="text/event-stream")


@router.get("/map")
def process_map(monitor: Running) -> Response:
    """The process map of recent cases, with waiting times and where the open ones sit."""
    svg = monitor.read(lambda base: views.process_map(base, monitor.engine.moment_us(base)))
    return Response(svg, media_type="image/svg+xml")


@router.get("/conformance")
def conformance(monitor: Running, by: str | None = None, window: str | None = None) -> Json:
    """Recent cases beside their frequent links, by a column and by windows like 7d."""
    return Json(monitor.read(lambda base: views.conformance(base, by or None, window or None)))


@router.get("/record")
def record(monitor: Running) -> Json:
    """How the monitor's own forecasts and alerts turned out."""
    monitor.board()
    with reading(monitor.path) as snapshot:
        return Json(track_record(snapshot.connection))


async def _events(monitor: Monitor, after: int) -> AsyncIterator[str]:
    engine, version, looks = monitor.engine, None, 0
    while not monitor.stop.is_set():
        board, newest, looks = engine.board, engine.newest_alert, looks + 1
        if board.version != version:
            changed = board.changed if version == board.version - 1 else None
            version = board.version
            data = {"at": moment(board.at_us), "states": board.counts(), "changed": changed}
            yield f"event: verdicts\ndata: {to_json(data)}\n\n"
        elif not looks % KEEP_ALIVE_LOOKS:
            yield ": still here\n\n"
        if after < newest:
            alerts = await run_in_threadpool(_alerts, monitor, after)
            after = alerts[-1]["id"] if alerts else newest
            for alert in alerts:
                yield f"event: alert\nid: {alert['id']}\ndata: {to_json(alert)}\n\n"
        await asyncio.sleep(LOOK_S)


def _alerts(monitor: Monitor, after: int) -> list[dict[str, Any]]:
    with reading(monitor.path) as snapshot:
        return list(map(as_alert, ledger.find_alerts(snapshot.connection, 500, after=after)[1]))


def _label(name: str, value: str) -> str:
    escaped = value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'{{{name}="{escaped}"}}'
