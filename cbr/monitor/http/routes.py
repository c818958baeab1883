"""The monitor's routes. Their docstrings are published in `/openapi.json`."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Header, HTTPException, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.sse import EventSourceResponse, ServerSentEvent
from prometheus_client import generate_latest
from pydantic import BaseModel, ConfigDict, ValidationError
from starlette.convertors import PathConvertor, register_url_convertor

from cbr.data.columns import to_datetime, to_numpy, to_python, to_strings
from cbr.data.errors import InputError
from cbr.data.log import EventLog
from cbr.data.merge import merge
from cbr.data.reading.read import read_bytes
from cbr.data.text import quote_text, to_json
from cbr.db import ledger
from cbr.db.snapshot import open_snapshot
from cbr.discovery.render.process_map import Detail
from cbr.measures.registry import MeasureChoice
from cbr.monitor.alerts import as_alert
from cbr.monitor.monitor import Monitor
from cbr.monitor.track_record import track_record
from cbr.monitor.views import process
from cbr.monitor.views.cases import (
    CaseListing,
    SearchScope,
    describe_case,
    describe_columns,
    describe_revision,
    find_cases,
)
from cbr.monitor.views.outlook import OutlookWithTrend, compute_outlook
from cbr.planning.report import ReportRow
from cbr.retain.history import SqliteHistory
from cbr.retain.live import revise
from cbr.service import questions
from cbr.service.options import ClassifyKeywords, PredictKeywords, ReportKeywords
from cbr.service.questions import Prediction
from cbr.service.report import ReportScope, count_rows
from cbr.service.scoring import ScoringOptions
from cbr.service.verdict_table import Selection, parse_period_us
from cbr.sla.clock import now_us
from cbr.sla.rules import ALL, DEFAULT, as_names

from . import schemas
from .dependencies import (
    LOG_BODY,
    MAX_INTEGER,
    AlertId,
    Body,
    Json,
    Limit,
    MonitorDep,
    Offset,
    ReadingDep,
    Repeated,
    SearchText,
    SlaName,
    query_options,
)
from .metrics import HealthCollector
from .middleware import MAX_NAME
from .schemas import (
    WITH_BODY,
    Health,
    HealthStatus,
    describe_errors,
    describe_stream_errors,
    describe_text,
)

router = APIRouter()
_CLASSIFY = ("at", "deadline", "measure", "k", "sla", "show", "where", "sort", "due_within")
ClassifyQuery = Annotated[dict[str, Any], query_options(ClassifyKeywords, _CLASSIFY)]
PredictQuery = Annotated[dict[str, Any], query_options(PredictKeywords, ("at", "k"))]

_REPORT = ("period", "by", "sla", "since", "until", "where", "at")
ReportQuery = Annotated[dict[str, Any], query_options(ReportKeywords, _REPORT)]
_SKEW_US = 60_000_000  # how far a client's clock may be ahead of ours
STREAM_POLL_S = 0.05


@router.post(
    "/events",
    response_model=schemas.AcceptedEvents,
    responses=describe_errors(*WITH_BODY),
    openapi_extra=LOG_BODY,
)
def post_events(
    monitor: MonitorDep,
    body: Body,
    options: ReadingDep,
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
    response_model=list[schemas.CaseVerdict],
    responses=describe_errors(*WITH_BODY),
    openapi_extra=LOG_BODY,
)
def classify(monitor: MonitorDep, body: Body, options: ReadingDep, keywords: ClassifyQuery) -> Json:
    """Score the cases of a log, by default on the monitor's clock. This stores nothing."""
    log = merge(read_bytes(body, "the log", options))
    if not len(log):
        raise InputError("the log has no events")
    measure = monitor.options.measure
    measure = replace(measure, name=keywords["measure"] or measure.name)
    scoring, selection = _parse_scoring(monitor, keywords, measure), Selection.parse(keywords)
    verdicts = monitor.read(lambda history: questions.classify(history, log, scoring, selection))
    return Json(list(verdicts))


@router.get("/predict", response_model=list[Prediction])
def predict_open(monitor: MonitorDep, target: str, keywords: PredictQuery) -> Json:
    """Predict `next`, `reaches:STEP` or a column's final value for each open case."""
    return _predict(monitor, None, target, keywords)


@router.post(
    "/predict",
    response_model=list[Prediction],
    responses=describe_errors(*WITH_BODY),
    openapi_extra=LOG_BODY,
)
def predict(
    monitor: MonitorDep, body: Body, options: ReadingDep, target: str, keywords: PredictQuery
) -> Json:
    """Predict a target for the running cases of a log, or for the open ones if there is no body."""
    log = merge(read_bytes(body, "the log", options)) if body else None
    return _predict(monitor, log, target, keywords)


def _predict(
    monitor: MonitorDep, log: EventLog | None, target: str, keywords: PredictQuery
) -> Json:
    scoring = _parse_scoring(monitor, keywords, monitor.options.measure.for_targets)
    return Json(monitor.read(lambda history: questions.predict(history, log, scoring, target)))


def _parse_scoring(
    monitor: MonitorDep, keywords: dict[str, Any], measure: MeasureChoice
) -> ScoringOptions:
    """Combine a request's options with the monitor's clock and backend."""
    at = keywords["at"] or ("now" if monitor.options.clock == "wall" else None)
    options = ScoringOptions.parse(keywords, reads_logs=True)
    return replace(options, at=at, measure=measure, backend=monitor.options.backend)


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
    limit: Limit = 100,
    offset: Offset = 0,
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
    "/alerts/{number}/ack", response_model=schemas.Alert, responses=describe_errors(404, *WITH_BODY)
)
def acknowledge(
    monitor: MonitorDep,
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
        if not 0 < number < MAX_INTEGER or not ledger.find_alerts(connection, 0, id=number)[0]:
            raise HTTPException(404, f"there is no alert {number}")
        if earlier:
            ledger.acknowledge(connection, number, now_us(), by, **filters)
        if not earlier or all(value is None for value in filters.values()):
            ledger.acknowledge(connection, number, now_us(), by, id=number, **filters)
        return Json(as_alert(ledger.find_alerts(connection, 1, id=number)[1][0]))


class _AnyText(PathConvertor):
    regex = r"[\s\S]*"


register_url_convertor("text", _AnyText())

QueryId = Annotated[
    str, Query(alias="id", description="For ids that a path cannot hold, like '..'.")
]


class RevisionRequest(BaseModel):
    """Changes to a case. A field that is left out stays as it is, and empty text clears it.

    `expected` holds the values that the client last saw, so that it cannot overwrite someone else's
    change unnoticed.
    """

    model_config = ConfigDict(extra="forbid")
    delay: str | None = None
    note: str | None = None
    barred: bool | None = None
    expected: dict[Literal["delay", "note", "barred"], str | bool | None] = {}


def _parse_listing(
    monitor: MonitorDep,
    status: Literal["open"] = "open",
    state: str | None = None,
    delay: str | None = None,
    search: str | None = None,
    min_p_late: float | None = None,
    sla: SlaName = None,
    show: Repeated = None,
    where: Repeated = None,
    sort: Repeated = None,
    due_within: str | None = None,
) -> CaseListing:
    parts = monitor.board().for_slas(sla)
    parts = [part.with_shown(list(filter(None, show))) if show else part for part in parts]
    selection = Selection.parse(
        {"state": state, "where": where, "sort": sort, "due_within": due_within or None}
    )
    if sort and all(key.removeprefix("-") in parts[0].shown for key in sort):
        selection = selection._replace(sort=sort)  # not split, since a title may hold a comma
    return CaseListing(parts, selection, delay, search, min_p_late)


ListingDep = Annotated[CaseListing, Depends(_parse_listing)]


@router.get("/cases", response_model=schemas.CasePage)
def list_cases(listing: ListingDep, limit: Limit = 100, offset: Offset = 0) -> Json:
    """List the open cases, most urgent first. `search` covers id, last step and shown columns."""
    (total, page), first = listing.page(offset, limit), listing.parts[0]
    at = to_datetime(first.at_us)
    return Json({"total": total, "at": at, "shown": first.shown, "cases": to_python(page)})


@router.get("/cases.csv", response_class=Response, responses=describe_text("text/csv"))
def download_cases(listing: ListingDep) -> Response:
    """Download the whole list of open cases, for a spreadsheet. Times are in UTC."""
    saved = {"Content-Disposition": 'attachment; filename="cases.csv"'}
    return Response(listing.to_csv(), headers=saved, media_type="text/csv")


@router.get("/columns", response_model=schemas.ColumnChoices)
def list_columns(monitor: MonitorDep, by: str | None = None) -> Json:
    """List the columns, the likely team column, and the open cases' values in it or in `by`."""
    return Json(describe_columns(monitor.board().slas[DEFAULT], by))


@router.get("/search", response_model=schemas.SearchPage)
def search_cases(
    monitor: MonitorDep,
    search: SearchText = "",
    among: SearchScope = "finished",
    limit: Annotated[int, Query(ge=0, le=1000)] = 100,
    offset: Offset = 0,
) -> Json:
    """Find the finished, corrected, barred or noted cases with a text in their id or note."""

    def view(history: SqliteHistory) -> Any:
        store = history.current_stores(monitor.engine.moment_us(history)).cases
        return find_cases(store, among, search, offset, limit)

    return Json(monitor.read(view))


@router.get("/outlook", response_model=list[OutlookWithTrend])
def get_outlook(
    monitor: MonitorDep,
    by: Repeated = None,
    within: str = "7d",
    sla: SlaName = None,
    where: Repeated = None,
    trend: bool = False,
) -> Json:
    """Count the cases that are open, overdue and about to breach, for each value of a column."""
    board = monitor.board()
    within_us = parse_period_us(within, "within")
    selection = Selection.parse({"where": where})
    slas = [rules.name for rules in board.rules.for_slas(sla)]
    arguments = slas, as_names(by or ()), within_us, selection, trend
    return Json(monitor.read(lambda history: compute_outlook(board, history, *arguments)))


@router.get("/report", response_model=list[ReportRow])
def get_report(monitor: MonitorDep, keywords: ReportQuery) -> Json:
    """Count the cases that met and breached their SLA, for each period and group."""

    def view(history: SqliteHistory) -> Any:
        at = keywords["at"] or to_datetime(monitor.engine.moment_us(history))
        return count_rows(history, ReportScope.parse(history, keywords | {"at": at}))

    return Json(monitor.read(view))


@router.get(
    "/cases/{case:text}", response_model=schemas.CaseDetails, responses=describe_errors(404)
)
def get_case(
    monitor: MonitorDep, case: str, query_id: QueryId = "", sla: str | None = None
) -> Json:
    """Return one case, open or finished, with its verdict, events, reasons and precedents."""
    case = case or query_id

    def view(history: SqliteHistory) -> Any:
        at_us = monitor.engine.moment_us(history)
        return describe_case(history, case, sla or None, at_us, monitor.options)

    if (details := monitor.read(view)) is None:
        raise HTTPException(404, f"there is no case {quote_text(case)}")
    return Json(details)


@router.patch(
    "/cases/{case:text}",
    response_model=schemas.RevisedCase,
    responses=describe_errors(404, 409, *WITH_BODY),
    openapi_extra={
        "requestBody": {
            "content": {"application/json": {"schema": RevisionRequest.model_json_schema()}}
        }
    },
)
def revise_case(monitor: MonitorDep, case: str, body: Body, query_id: QueryId = "") -> Json:
    """Correct a case's class, note what was done about it, or bar it as a precedent."""
    if case and query_id and case != query_id:
        raise InputError("the path and the parameter 'id' name different cases")
    try:
        edit, case = RevisionRequest.model_validate_json(body), case or query_id
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{', '.join(map(str, first['loc'])) or 'body'}: {first['msg']}") from None
    changes = edit.model_dump(exclude_none=True, exclude={"expected"})
    with monitor.shared.writing() as writer:
        if not len(writer.read_cases(to_strings([case]))):
            raise HTTPException(404, f"there is no case {quote_text(case)}")
        stored = describe_revision(writer.read_revisions(), case) if edit.expected else {}
        for name, seen in edit.expected.items():
            harmless = seen or None, changes.get(name, stored[name]) or None
            if (stored[name] or None) not in harmless:
                raise HTTPException(409, f"someone else has changed the field {name!r} meanwhile")
        revise(writer, case, edit.delay, edit.note, edit.barred)
    monitor.note_write()
    return Json({"case": case, **changes})


@router.get(
    "/healthz",
    response_model=Health | HealthStatus,
    responses={503: {"model": Health | HealthStatus, "description": "Cases cannot be scored."}},
    openapi_extra={"security": [{}]},  # the token is optional
)
def get_health(request: Request) -> Json:
    """Report the monitor's health. The status is 503 while cases cannot be scored.

    A failing source or channel only makes it `degraded`.
    """
    report = request.app.state.monitor.health()
    is_anonymous = getattr(request.state, "anonymous", False)
    shown = {"status": report["status"]} if is_anonymous else report
    return Json(shown, 503 if report["error"] else 200)


@router.get("/metrics", response_class=Response, responses=describe_text("text/plain"))
def get_metrics(request: Request) -> Response:
    """Report the monitor's health as Prometheus metrics."""
    text = generate_latest(HealthCollector(request.app.state.monitor.health()))
    return Response(text, media_type="text/plain; version=0.0.4")


async def _get_last_seen(
    monitor: MonitorDep, last_event_id: Annotated[int | None, Header(ge=0, le=MAX_INTEGER)] = None
) -> int:
    """Fix the id of the client's last alert before the stream begins, so that it misses none."""
    return monitor.engine.alerter.newest_alert if last_event_id is None else last_event_id


@router.get("/stream", response_class=EventSourceResponse, responses=describe_stream_errors())
async def stream(
    monitor: MonitorDep, after: Annotated[int, Depends(_get_last_seen)]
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
            alerts = await run_in_threadpool(_read_alerts, monitor, after)
            after = alerts[-1]["id"] if alerts else newest
            for alert in alerts:
                yield ServerSentEvent(event="alert", id=str(alert["id"]), raw_data=to_json(alert))
        await asyncio.sleep(STREAM_POLL_S)


@router.get("/map", response_class=Response, responses=describe_text("image/svg+xml"))
def get_map(monitor: MonitorDep, detail: Detail = "usual") -> Response:
    """Draw the process map of recent cases, with waiting times and the open cases at each step."""
    moment_us = monitor.engine.moment_us
    svg = monitor.read(lambda history: process.draw_map(history, moment_us(history), detail))
    return Response(svg, media_type="image/svg+xml")


@router.get("/conformance", response_model=schemas.ConformancePage)
def get_conformance(
    monitor: MonitorDep,
    by: str | None = None,
    window: str | None = None,
    limit: Annotated[int, Query(ge=0, le=10_000)] = 200,
    offset: Offset = 0,
) -> Json:
    """Compare recent cases with their frequent links, by a column and by windows like 7d."""
    arguments = by or None, window or None, offset, limit
    return Json(monitor.read(lambda history: process.describe_conformance(history, *arguments)))


@router.get("/record", response_model=schemas.TrackRecord | list[schemas.TrackRecord])
def get_record(monitor: MonitorDep, sla: str | None = None) -> Json:
    """Report how the monitor's forecasts and alerts turned out. For `all` SLAs, return a list."""
    slas, about = monitor.board().rules.for_slas(sla), (monitor.path.name, monitor.options.alert_at)
    records = monitor.read(lambda history: [track_record(history, rules, *about) for rules in slas])
    return Json(records if sla == ALL else records[0])


def _read_alerts(monitor: Monitor, after: int) -> list[dict[str, Any]]:
    with monitor.shared.reading() as snapshot:
        return list(map(as_alert, ledger.find_alerts(snapshot.connection, 500, after=after)[1]))
