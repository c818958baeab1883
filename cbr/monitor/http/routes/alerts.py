"""Routes that list, acknowledge and stream alerts."""

import asyncio
from collections.abc import AsyncIterator
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Header, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.sse import EventSourceResponse, ServerSentEvent

from cbr.data.columns import to_datetime
from cbr.data.errors import InputError
from cbr.data.text import quote_text, to_json
from cbr.db import ledger
from cbr.db.snapshot import open_snapshot
from cbr.monitor.alerts import as_alert
from cbr.monitor.http import schemas
from cbr.monitor.http.dependencies import (
    MAX_INTEGER,
    AlertId,
    Author,
    Body,
    Json,
    Limit,
    MonitorDep,
    Offset,
    SearchText,
    SlaName,
)
from cbr.monitor.http.schemas import (
    WITH_BODY,
    describe_errors,
    describe_stream_errors,
)
from cbr.monitor.monitor import Monitor
from cbr.sla.clock import now_us
from cbr.sla.rules import ALL

router = APIRouter()
STREAM_POLL_S = 0.05


def _parse_alert_filter(
    monitor: MonitorDep,
    kind: Literal["at_risk", "overdue", "digest", "bottleneck"] | None = None,
    case: str | None = None,
    sla: SlaName = None,
    digest: AlertId = None,
    search: SearchText = "",
) -> dict[str, Any]:
    """Return a request's filters as keywords for the ledger."""
    board = monitor.board()
    board.for_slas(sla)  # refuses an unknown SLA
    fields = ["case", "last_activity", "group", "step", *board.shown]
    query = ledger.AlertSearch(search.strip(), fields) if search.strip() else None
    sla = None if sla == ALL else sla
    return {"kind": kind, "case_id": case, "sla": sla, "digest": digest, "search": query}


AlertFilter = Annotated[dict[str, Any], Depends(_parse_alert_filter)]


@router.get("/alerts", response_model=schemas.AlertPage)
def list_alerts(
    monitor: MonitorDep,
    filters: AlertFilter,
    acknowledged: bool | None = None,
    after: AlertId = None,
    up_to: AlertId = None,
    limit: Limit = 100,
    offset: Offset = 0,
) -> Json:
    """List the alerts, newest first, or oldest first `after` an id.

    `digest` lists those that one summary stands for. `search` looks in the case's id, its last step
    and its shown columns, and finds those alerts too. `up_to` leaves out the alerts after an id.
    """
    filters = filters | {"after": after, "up_to": up_to, "acknowledged": acknowledged}
    with open_snapshot(monitor.path) as snapshot:
        total, rows = ledger.find_alerts(snapshot.connection, limit, offset, **filters)
    return Json({"total": total, "alerts": list(map(as_alert, rows))})


@router.post(
    "/alerts/{number}/ack", response_model=schemas.Alert, responses=describe_errors(404, *WITH_BODY)
)
def acknowledge(
    monitor: MonitorDep,
    request: Request,
    filters: AlertFilter,
    body: Body,
    number: int,
    by: Author,
    earlier: bool = False,
) -> Json:
    """Acknowledge an alert, or with `earlier` all up to it that match the filters.

    A filter may not be empty. The user whom a trusted proxy names is recorded, or else the one
    who is signed in, or else `by`, or else the client's address.
    """
    for name, value in request.query_params.items():
        if name != "by" and not value.strip():
            raise InputError(
                f"the parameter {quote_text(name)} is empty: give a value, or leave it out"
            )
    if body.strip() not in (b"", b"{}", b"null"):
        raise InputError("this route takes its filters as query parameters, and no body")
    with monitor.shared.writing() as writer:
        connection = writer.connection
        if not 0 < number < MAX_INTEGER or not ledger.find_alerts(connection, 0, id=number)[0]:
            raise HTTPException(404, f"there is no alert {number}")
        if earlier:
            ledger.acknowledge(connection, number, now_us(), by, **filters)
        if not earlier or all(value is None for value in filters.values()):
            ledger.acknowledge(connection, number, now_us(), by, id=number, **filters)
        return Json(as_alert(ledger.find_alerts(connection, 1, id=number)[1][0]))


async def _get_last_seen(
    monitor: MonitorDep, last_event_id: Annotated[int | None, Header(ge=0, le=MAX_INTEGER)] = None
) -> int:
    """Fix the id of the client's last alert before the stream begins, so that it misses none."""
    return monitor.engine.alerter.newest_alert if last_event_id is None else last_event_id


@router.get("/stream", response_class=EventSourceResponse, responses=describe_stream_errors())
async def stream(
    monitor: MonitorDep, request: Request, after: Annotated[int, Depends(_get_last_seen)]
) -> AsyncIterator[ServerSentEvent]:
    """Send server-sent events: each `alert`, and `verdicts` whenever the list of cases changes."""
    engine, version = monitor.engine, None
    sessions, cookie = request.app.state.sessions, request.state.cookie
    while not monitor.stop.is_set() and (not cookie or sessions.find(cookie)):
        board, newest = engine.board, engine.alerter.newest_alert
        if board.version != version:
            board = (await run_in_threadpool(engine.publication)).board  # without forgotten cases
            changed = board.changed if version == board.version - 1 else None
            version = board.version
            data = {"at": to_datetime(board.at_us), "states": board.counts(), "changed": changed}
            yield ServerSentEvent(event="verdicts", id=str(after), raw_data=to_json(data))
        if after < newest:
            alerts = await run_in_threadpool(_read_alerts, monitor, after)
            after = alerts[-1]["id"] if alerts else newest
            for alert in alerts:
                yield ServerSentEvent(event="alert", id=str(alert["id"]), raw_data=to_json(alert))
        await asyncio.sleep(STREAM_POLL_S)


def _read_alerts(monitor: Monitor, after: int) -> list[dict[str, Any]]:
    with monitor.shared.reading() as snapshot:
        return list(map(as_alert, ledger.find_alerts(snapshot.connection, 500, after=after)[1]))
