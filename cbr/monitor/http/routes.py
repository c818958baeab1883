"""The routes for events, questions about logs, and alerts."""

from dataclasses import replace
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Header, HTTPException, Query, Request

from cbr.api.predictions import Prediction, predictions
from cbr.api.request import ClassifyOptions
from cbr.api.running import RunningCases, verdicts_on
from cbr.api.selection import Selection
from cbr.data.columns import to_numpy
from cbr.data.errors import InputError
from cbr.data.log import EventLog
from cbr.data.merge import merge
from cbr.data.reading.read import read_bytes
from cbr.data.text import quoted
from cbr.db import ledger
from cbr.db.snapshot import reading
from cbr.model.clock import now_us
from cbr.model.slas import ALL
from cbr.monitor.alerts import as_alert

from . import answers
from .answers import WITH_BODY, refusals
from .bodies import (
    LARGEST,
    LOG_BODY,
    Body,
    Json,
    Limit,
    Number,
    Reading,
    Running,
    Several,
    SlaName,
    Text,
)
from .proxies import MAX_NAME

router = APIRouter()

_SKEW_US = 60_000_000  # between a sender's clock and ours


@router.post(
    "/events",
    response_model=answers.Accepted,
    responses=refusals(*WITH_BODY),
    openapi_extra=LOG_BODY,
)
def post_events(
    monitor: Running,
    body: Body,
    options: Reading,
    paced: Annotated[bool, Header(alias="X-CBR-Paced")] = False,
) -> Json:
    """Store a batch, whole or not at all. The answer comes once it is on the disk; if paced, as
    in a replay, once every open case is judged too."""
    batches = read_bytes(body, "the batch", options)
    if paced:
        count, known = monitor.accept_paced([batch.table for batch in batches], options.memory)
        return Json({"accepted": count, "known": known})
    count = monitor.intake.accept([batch.table for batch in batches], memory=options.memory)
    monitor.wrote()
    soon_us, warnings = now_us() + _SKEW_US, []
    if ahead := sum(int((to_numpy(batch.table["time"]) > soon_us).sum()) for batch in batches):
        warnings.append(
            f"{ahead:,} of the events lie in the future, and count only once their time has come"
        )
    if blocked := sum(batch.table.num_rows for batch in batches) - count:
        warnings.append(f"{blocked:,} of the events belong to forgotten cases, and were left out")
    return Json({"accepted": count} | ({"warnings": warnings} if warnings else {}))


@router.post(
    "/classify",
    response_model=list[answers.Verdict],
    responses=refusals(*WITH_BODY),
    openapi_extra=LOG_BODY,
)
def classify(
    monitor: Running,
    body: Body,
    options: Reading,
    at: str | None = None,
    deadline: str | None = None,
    measure: str | None = None,
    k: int | None = None,
    sla: SlaName = None,
    show: Several = None,
    where: Several = None,
    sort: Several = None,
    due_within: str | None = None,
) -> Json:
    """Judge the cases of a log, by default on the monitor's clock. Stores nothing."""
    given = merge(read_bytes(body, "the log", options))
    if not len(given):
        raise InputError("the log has no events")
    at = at or ("now" if monitor.options.clock == "wall" else None)
    choice = replace(own := monitor.options.measure, name=measure or own.name)
    asking = ClassifyOptions(at, deadline, choice, k, monitor.options.backend, sla, show)
    wanted = Selection.of(None, None, where, sort, due_within)
    found = monitor.read(lambda store: verdicts_on(RunningCases.each(store, given, asking), wanted))
    return Json(list(found))


@router.get("/predict", response_model=list[Prediction])
def predict_open(
    monitor: Running, target: str, at: str | None = None, k: int | None = None
) -> Json:
    """For each open case, the chances of `next`, of `reaches:STEP`, or of a final value."""
    return _predicted(monitor, None, target, at, k)


@router.post(
    "/predict",
    response_model=list[Prediction],
    responses=refusals(*WITH_BODY),
    openapi_extra=LOG_BODY,
)
def predict(
    monitor: Running,
    body: Body,
    options: Reading,
    target: str,
    at: str | None = None,
    k: int | None = None,
) -> Json:
    """The same for the running cases of a log, or for the open ones if the body is empty."""
    given = merge(read_bytes(body, "the log", options)) if body else None
    return _predicted(monitor, given, target, at, k)


def _predicted(
    monitor: Running, given: EventLog | None, target: str, at: str | None, k: int | None
) -> Json:
    at = at or ("now" if monitor.options.clock == "wall" else None)
    asking = ClassifyOptions(
        at, None, monitor.options.measure.for_targets, k, monitor.options.backend
    )
    return Json(
        monitor.read(lambda store: predictions(RunningCases.of(store, given, asking), target))
    )


def _alert_filter(
    monitor: Running,
    kind: Literal["at_risk", "overdue", "digest", "bottleneck"] | None = None,
    case: str | None = None,
    sla: SlaName = None,
    digest: Annotated[int | None, Query(ge=0, le=LARGEST)] = None,
    search: Text = "",
) -> dict[str, Any]:
    """As the ledger takes it."""
    board = monitor.board()
    board.under(sla)
    fields = ["case", "last_activity", "group", "step", *board.shown]
    found = ledger.Search(search.strip(), fields) if search.strip() else None
    sla = None if sla == ALL else sla
    return {"kind": kind, "case_id": case, "sla": sla, "digest": digest, "search": found}


AlertFilter = Annotated[dict[str, Any], Depends(_alert_filter)]


@router.get("/alerts", response_model=answers.AlertPage)
def list_alerts(
    monitor: Running,
    wanted: AlertFilter,
    acknowledged: bool | None = None,
    after: Annotated[int | None, Query(ge=0, le=LARGEST)] = None,
    limit: Limit = 100,
    offset: Number = 0,
) -> Json:
    """The newest first, or the oldest `after` an id. `digest` lists those that one stands for.
    `search` looks in the case's id, its last step and its shown columns."""
    with reading(monitor.path) as snapshot:
        total, rows = ledger.find_alerts(
            snapshot.connection, limit, offset, after=after, acknowledged=acknowledged, **wanted
        )
    return Json({"total": total, "alerts": list(map(as_alert, rows))})


@router.post(
    "/alerts/{number}/ack", response_model=answers.Alert, responses=refusals(404, *WITH_BODY)
)
def acknowledge(
    monitor: Running,
    request: Request,
    wanted: AlertFilter,
    body: Body,
    number: int,
    earlier: bool = False,
    by: Annotated[str | None, Query(max_length=MAX_NAME, description="Who does so.")] = None,
) -> Json:
    """Acknowledge an alert, or with `earlier` all up to it, as far as the filters list them. A
    filter may not be empty. The user whom a trusted proxy names is recorded, or else `by`, or else
    the client's address."""
    for name, value in request.query_params.items():
        if name != "by" and not value.strip():
            raise InputError(
                f"the parameter {quoted(name)} is empty: give a value, or leave it out"
            )
    if body.strip() not in (b"", b"{}", b"null"):
        raise InputError("this route takes its filters as query parameters, and no body")
    by = request.state.proxy_user or by or (request.client or [None])[0]
    with monitor.shared.writing() as writer:
        connection = writer.connection
        if not 0 < number < LARGEST or not ledger.find_alerts(connection, 0, id=number)[0]:
            raise HTTPException(404, f"there is no alert {number}")
        if earlier:
            ledger.acknowledge(connection, number, now_us(), by, **wanted)
        if not earlier or all(value is None for value in wanted.values()):
            ledger.acknowledge(connection, number, now_us(), by, id=number, **wanted)
        return Json(as_alert(ledger.find_alerts(connection, 1, id=number)[1][0]))
