"""The routes for events, questions about logs, and alerts."""

from dataclasses import replace
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Header, HTTPException, Query, Request

from cbr.data.columns import to_numpy
from cbr.data.errors import InputError
from cbr.data.log import EventLog
from cbr.data.merge import merge
from cbr.data.reading.read import read_bytes
from cbr.data.text import quote_text
from cbr.db import ledger
from cbr.db.snapshot import open_snapshot
from cbr.measures.registry import MeasureChoice
from cbr.monitor.alerts import as_alert
from cbr.service import questions
from cbr.service.options import ClassifyKeywords, PredictKeywords
from cbr.service.questions import Prediction
from cbr.service.scoring import ScoringOptions
from cbr.service.verdict_table import Selection
from cbr.sla.clock import now_us
from cbr.sla.rules import ALL

from . import answers
from .answers import WITH_BODY, refusals
from .bodies import (
    LARGEST,
    LOG_BODY,
    AlertId,
    Body,
    Json,
    Limit,
    Number,
    Reading,
    Running,
    SlaName,
    Text,
)
from .parameters import query_options
from .proxies import MAX_NAME

router = APIRouter()
_CLASSIFY = ("at", "deadline", "measure", "k", "sla", "show", "where", "sort", "due_within")
ClassifyQuery = Annotated[dict[str, Any], query_options(ClassifyKeywords, _CLASSIFY)]
PredictQuery = Annotated[dict[str, Any], query_options(PredictKeywords, ("at", "k"))]

_SKEW_US = 60_000_000  # how far a client's clock may be ahead of ours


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
    """Store a batch of events, whole or not at all, and respond once it is on disk.

    A paced batch, as in a replay, also waits until every open case is scored.
    """
    tables = [batch.table for batch in read_bytes(body, "the batch", options)]
    if paced:
        count, known = monitor.accept_paced(tables, options.memory)
        return Json({"accepted": count, "known": known})
    count = monitor.intake.accept(tables, memory=options.memory)
    monitor.note_write()
    soon_us, warnings = now_us() + _SKEW_US, []
    if ahead := sum(int((to_numpy(table["time"]) > soon_us).sum()) for table in tables):
        warnings.append(
            f"{ahead:,} of the events lie in the future, and count only once their time has come"
        )
    if blocked := sum(table.num_rows for table in tables) - count:
        warnings.append(f"{blocked:,} of the events belong to forgotten cases, and were left out")
    return Json({"accepted": count} | ({"warnings": warnings} if warnings else {}))


@router.post(
    "/classify",
    response_model=list[answers.Verdict],
    responses=refusals(*WITH_BODY),
    openapi_extra=LOG_BODY,
)
def classify(monitor: Running, body: Body, options: Reading, keywords: ClassifyQuery) -> Json:
    """Score the cases of a log, by default on the monitor's clock. This stores nothing."""
    log = merge(read_bytes(body, "the log", options))
    if not len(log):
        raise InputError("the log has no events")
    measure = monitor.options.measure
    measure = replace(measure, name=keywords["measure"] or measure.name)
    scoring, selection = _scoring_options(monitor, keywords, measure), Selection.parse(keywords)
    verdicts = monitor.read(lambda history: questions.classify(history, log, scoring, selection))
    return Json(list(verdicts))


@router.get("/predict", response_model=list[Prediction])
def predict_open(monitor: Running, target: str, keywords: PredictQuery) -> Json:
    """Predict `next`, `reaches:STEP` or a column's final value for each open case."""
    return _predicted(monitor, None, target, keywords)


@router.post(
    "/predict",
    response_model=list[Prediction],
    responses=refusals(*WITH_BODY),
    openapi_extra=LOG_BODY,
)
def predict(
    monitor: Running, body: Body, options: Reading, target: str, keywords: PredictQuery
) -> Json:
    """Predict a target for the running cases of a log, or for the open ones if there is no body."""
    log = merge(read_bytes(body, "the log", options)) if body else None
    return _predicted(monitor, log, target, keywords)


def _predicted(monitor: Running, log: EventLog | None, target: str, keywords: PredictQuery) -> Json:
    scoring = _scoring_options(monitor, keywords, monitor.options.measure.for_targets)
    return Json(monitor.read(lambda history: questions.predict(history, log, scoring, target)))


def _scoring_options(
    monitor: Running, keywords: dict[str, Any], measure: MeasureChoice
) -> ScoringOptions:
    """Combine a request's options with the monitor's clock and backend."""
    at = keywords["at"] or ("now" if monitor.options.clock == "wall" else None)
    options = ScoringOptions.parse(keywords, reads_logs=True)
    return replace(options, at=at, measure=measure, backend=monitor.options.backend)


def _alert_filter(
    monitor: Running,
    kind: Literal["at_risk", "overdue", "digest", "bottleneck"] | None = None,
    case: str | None = None,
    sla: SlaName = None,
    digest: AlertId = None,
    search: Text = "",
) -> dict[str, Any]:
    """Return a request's filters as keywords for the ledger."""
    board = monitor.board()
    board.for_slas(sla)  # refuses an unknown SLA
    fields = ["case", "last_activity", "group", "step", *board.shown]
    query = ledger.AlertSearch(search.strip(), fields) if search.strip() else None
    sla = None if sla == ALL else sla
    return {"kind": kind, "case_id": case, "sla": sla, "digest": digest, "search": query}


AlertFilter = Annotated[dict[str, Any], Depends(_alert_filter)]


@router.get("/alerts", response_model=answers.AlertPage)
def list_alerts(
    monitor: Running,
    filters: AlertFilter,
    acknowledged: bool | None = None,
    after: AlertId = None,
    limit: Limit = 100,
    offset: Number = 0,
) -> Json:
    """List the alerts, newest first, or oldest first `after` an id.

    `digest` lists those that one summary stands for. `search` looks in the case's id, its last step
    and its shown columns.
    """
    with open_snapshot(monitor.path) as snapshot:
        total, rows = ledger.find_alerts(
            snapshot.connection, limit, offset, after=after, acknowledged=acknowledged, **filters
        )
    return Json({"total": total, "alerts": list(map(as_alert, rows))})


@router.post(
    "/alerts/{number}/ack", response_model=answers.Alert, responses=refusals(404, *WITH_BODY)
)
def acknowledge(
    monitor: Running,
    request: Request,
    filters: AlertFilter,
    body: Body,
    number: int,
    earlier: bool = False,
    by: Annotated[str | None, Query(max_length=MAX_NAME, description="Who acknowledges.")] = None,
) -> Json:
    """Acknowledge an alert, or with `earlier` all up to it that match the filters.

    A filter may not be empty. The user whom a trusted proxy names is recorded, or else `by`, or
    else the client's address.
    """
    for name, value in request.query_params.items():
        if name != "by" and not value.strip():
            raise InputError(
                f"the parameter {quote_text(name)} is empty: give a value, or leave it out"
            )
    if body.strip() not in (b"", b"{}", b"null"):
        raise InputError("this route takes its filters as query parameters, and no body")
    by = request.state.proxy_user or by or (request.client or [None])[0]
    with monitor.shared.writing() as writer:
        connection = writer.connection
        if not 0 < number < LARGEST or not ledger.find_alerts(connection, 0, id=number)[0]:
            raise HTTPException(404, f"there is no alert {number}")
        if earlier:
            ledger.acknowledge(connection, number, now_us(), by, **filters)
        if not earlier or all(value is None for value in filters.values()):
            ledger.acknowledge(connection, number, now_us(), by, id=number, **filters)
        return Json(as_alert(ledger.find_alerts(connection, 1, id=number)[1][0]))
