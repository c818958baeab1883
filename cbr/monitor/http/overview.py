"""The routes that show the monitor as a whole: its health, its stream and its process."""

import asyncio
from collections.abc import AsyncIterator
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.sse import EventSourceResponse, ServerSentEvent
from prometheus_client import generate_latest

from cbr.data.columns import to_datetime
from cbr.data.text import to_json
from cbr.db import ledger
from cbr.discovery.render.process_map import Detail
from cbr.monitor.alerts import as_alert
from cbr.monitor.monitor import Monitor
from cbr.monitor.track_record import track_record
from cbr.monitor.views import process
from cbr.sla.rules import ALL

from . import answers
from .answers import Health, HealthStatus, stream_refusals, text_answer
from .bodies import LARGEST, Json, Number, Running
from .metrics import Metrics

LOOK_S = 0.05

router = APIRouter()


@router.get(
    "/healthz",
    response_model=Health | HealthStatus,
    responses={503: {"model": Health | HealthStatus, "description": "Cases cannot be scored."}},
    openapi_extra={"security": [{}]},  # the token is optional
)
def health(request: Request) -> Json:
    """Report the monitor's health. The status is 503 while cases cannot be scored.

    A failing source or channel only makes it `degraded`.
    """
    report = request.app.state.monitor.health()
    is_anonymous = getattr(request.state, "anonymous", False)
    shown = {"status": report["status"]} if is_anonymous else report
    return Json(shown, 503 if report["error"] else 200)


@router.get("/metrics", response_class=Response, responses=text_answer("text/plain"))
def metrics(request: Request) -> Response:
    """Report the monitor's health as Prometheus metrics."""
    text = generate_latest(Metrics(request.app.state.monitor.health()))
    return Response(text, media_type="text/plain; version=0.0.4")


async def _last_seen(
    monitor: Running, last_event_id: Annotated[int | None, Header(ge=0, le=LARGEST)] = None
) -> int:
    """Fix the id of the client's last alert before the stream begins, so that it misses none."""
    return monitor.engine.alerter.newest_alert if last_event_id is None else last_event_id


@router.get("/stream", response_class=EventSourceResponse, responses=stream_refusals())
async def stream(
    monitor: Running, after: Annotated[int, Depends(_last_seen)]
) -> AsyncIterator[ServerSentEvent]:
    """Send server-sent events: each `alert`, and `verdicts` whenever the list of cases changes."""
    engine, version = monitor.engine, None
    while not monitor.stop.is_set():
        board, newest = engine.board, engine.alerter.newest_alert
        if board.version != version:
            board = (await run_in_threadpool(engine.publication)).board  # without forgotten cases
            changed = board.changed if version == board.version - 1 else None
            version = board.version
            data = {"at": to_datetime(board.at_us), "states": board.counts(), "changed": changed}
            yield ServerSentEvent(event="verdicts", id=str(after), raw_data=to_json(data))
        if after < newest:
            alerts = await run_in_threadpool(_alerts, monitor, after)
            after = alerts[-1]["id"] if alerts else newest
            for alert in alerts:
                yield ServerSentEvent(event="alert", id=str(alert["id"]), raw_data=to_json(alert))
        await asyncio.sleep(LOOK_S)


@router.get("/map", response_class=Response, responses=text_answer("image/svg+xml"))
def process_map(monitor: Running, detail: Detail = "usual") -> Response:
    """Draw the process map of recent cases, with waiting times and the open cases at each step."""
    moment_us = monitor.engine.moment_us
    svg = monitor.read(lambda history: process.process_map(history, moment_us(history), detail))
    return Response(svg, media_type="image/svg+xml")


@router.get("/conformance", response_model=answers.Conformance)
def conformance(
    monitor: Running,
    by: str | None = None,
    window: str | None = None,
    limit: Annotated[int, Query(ge=0, le=10_000)] = 200,
    offset: Number = 0,
) -> Json:
    """Compare recent cases with their frequent links, by a column and by windows like 7d."""
    arguments = by or None, window or None, offset, limit
    return Json(monitor.read(lambda history: process.conformance(history, *arguments)))


@router.get("/record", response_model=answers.Record | list[answers.Record])
def record(monitor: Running, sla: str | None = None) -> Json:
    """Report how the monitor's forecasts and alerts turned out. For `all` SLAs, return a list."""
    slas, about = monitor.board().rules.for_slas(sla), (monitor.path.name, monitor.options.alert_at)
    records = monitor.read(lambda history: [track_record(history, rules, *about) for rules in slas])
    return Json(records if sla == ALL else records[0])


def _alerts(monitor: Monitor, after: int) -> list[dict[str, Any]]:
    with monitor.shared.reading() as snapshot:
        return list(map(as_alert, ledger.find_alerts(snapshot.connection, 500, after=after)[1]))
