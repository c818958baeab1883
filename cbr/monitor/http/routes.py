"""The routes for events, cases and alerts."""

from dataclasses import replace
from typing import Annotated, Any, Literal

from fastapi import APIRouter, HTTPException, Query, Request
from pydantic import BaseModel, ConfigDict, ValidationError
from starlette.convertors import PathConvertor, register_url_convertor

from cbr.api.predictions import predictions
from cbr.api.request import ClassifyOptions
from cbr.api.running import RunningCases, verdicts_on
from cbr.api.selection import Selection, wall_us
from cbr.data.columns import moment, strings, to_arrow, to_numpy, to_python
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
from cbr.monitor.board import matching, outlook_on
from cbr.retain.revise import revise
from cbr.retain.store import SqliteStore

from . import views
from .bodies import LOG_BODY, Body, Json, Reading, Running
from .unknown_parameters import WarningRoute


class _AnyText(PathConvertor):
    regex = r"[\s\S]*"


register_url_convertor("text", _AnyText())
router = APIRouter(route_class=WarningRoute)

LARGEST = 2**62
_SKEW_US = 60_000_000  # between a sender's clock and ours
Limit = Annotated[int, Query(ge=0, le=100_000)]
Number = Annotated[int, Query(ge=0, le=LARGEST)]
SlaName = Annotated[str | None, Query(description="The name of an SLA, or `all`.")]
Several = Annotated[list[str] | None, Query(description="Repeat it for several.")]
Id = Annotated[str, Query(alias="id", description="For ids that a path cannot hold, like '..'.")]


class Revised(BaseModel):
    """A field that is left out stays; empty text clears one."""

    model_config = ConfigDict(extra="forbid")
    delay: str | None = None
    note: str | None = None
    barred: bool | None = None


@router.post("/events", openapi_extra=LOG_BODY)
def post_events(monitor: Running, body: Body, options: Reading) -> Json:
    """Store a batch, whole or not at all. The answer comes once it is on the disk."""
    batches = read_bytes(body, "the batch", options)
    count = monitor.intake.accept([batch.table for batch in batches], memory=options.memory)
    monitor.wrote()
    soon_us = now_us() + _SKEW_US
    if ahead := sum(int((to_numpy(batch.table["time"]) > soon_us).sum()) for batch in batches):
        said = f"{ahead:,} of the events lie in the future, and count only once their time has come"
        return Json({"accepted": count, "warnings": [said]})
    return Json({"accepted": count})


@router.post("/classify", openapi_extra=LOG_BODY)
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


@router.get("/predict")
def predict_open(monitor: Running, target: str, k: int | None = None) -> Json:
    """For each open case, the chances of `next`, of `reaches:STEP`, or of a final value."""
    return _predicted(monitor, None, target, None, k)


@router.post("/predict", openapi_extra=LOG_BODY)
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


@router.get("/cases")
def list_cases(
    monitor: Running,
    status: Literal["open"] = "open",
    state: str | None = None,
    delay: str | None = None,
    search: str | None = None,
    min_p_late: float | None = None,
    sla: SlaName = None,
    show: Several = None,
    where: Several = None,
    sort: Several = None,
    due_within: str | None = None,
    limit: Limit = 100,
    offset: Number = 0,
) -> Json:
    """The open cases, the most urgent first. `search` looks in the id and the last activity."""
    board = monitor.board()
    parts = [one.showing(show) if show else one for one in board.under(sla)]
    table, rows = Selection.of(state, None, where, sort, due_within or None).rows(parts)
    rows = rows[matching(table, delay, search, min_p_late)[rows]]
    page = to_python(table.take(to_arrow(rows[offset:][:limit])))
    return Json({"total": len(rows), "at": moment(board.at_us), "cases": page})


@router.get("/outlook")
def outlook(
    monitor: Running,
    by: str | None = None,
    within: str = "7d",
    sla: SlaName = None,
    where: Several = None,
) -> Json:
    """For each value of a column: what is open, overdue, and about to breach."""
    board, within_us, wanted = monitor.board(), wall_us(within, "within"), Selection.of(where=where)
    names = [one.name for one in board.rules.each(sla)]
    return Json(
        monitor.read(lambda store: outlook_on(board, store, names, by or None, within_us, wanted))
    )


@router.get("/cases/{case:text}")
def get_case(monitor: Running, case: str, named: Id = "", sla: str | None = None) -> Json:
    """One case, open or finished: its verdict, events, reasons and precedents."""

    def view(store: SqliteStore) -> Any:
        at_us = monitor.engine.moment_us(store)
        return views.case_view(store, case or named, sla or None, at_us, monitor.options.backend)

    if (found := monitor.read(view)) is None:
        raise HTTPException(404, f"there is no case {quoted(case or named)}")
    return Json(found)


@router.patch(
    "/cases/{case:text}",
    openapi_extra={
        "requestBody": {"content": {"application/json": {"schema": Revised.model_json_schema()}}}
    },
)
def revise_case(monitor: Running, case: str, body: Body, named: Id = "") -> Json:
    """Correct a case's class, note what was done about it, or bar it as a precedent."""
    try:
        changes, case = Revised.model_validate_json(body), case or named
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{', '.join(map(str, first['loc'])) or 'body'}: {first['msg']}") from None
    with monitor.shared.writing() as writer:
        if not len(writer.find(strings([case]))):
            raise HTTPException(404, f"there is no case {quoted(case)}")
        revise(writer, case, changes.delay, changes.note, changes.barred)
    monitor.wrote()
    return Json({"case": case, **changes.model_dump(exclude_none=True)})


@router.get("/alerts")
def list_alerts(
    monitor: Running,
    acknowledged: bool | None = None,
    kind: Literal["at_risk", "overdue", "digest", "bottleneck"] | None = None,
    case: str | None = None,
    sla: SlaName = None,
    digest: Annotated[int | None, Query(ge=0, le=LARGEST)] = None,
    after: Annotated[int | None, Query(ge=0, le=LARGEST)] = None,
    limit: Limit = 100,
    offset: Number = 0,
) -> Json:
    """The newest first, or the oldest `after` an id. `digest` lists those that one stands for."""
    monitor.board().under(sla)
    with reading(monitor.path) as snapshot:
        total, rows = ledger.find_alerts(
            snapshot.connection, limit, offset, after=after, acknowledged=acknowledged,
            kind=kind, case_id=case, digest=digest, sla=None if sla == ALL else sla,
        )  # fmt: skip
    return Json({"total": total, "alerts": list(map(as_alert, rows))})


@router.post("/alerts/{number}/ack")
def acknowledge(
    monitor: Running,
    request: Request,
    number: int,
    earlier: bool = False,
    by: Annotated[str | None, Query(max_length=200, description="Who does so.")] = None,
) -> Json:
    """Acknowledge an alert, and with `earlier` all before it too. Without `by`, the user whom a
    proxy names is recorded, or else the client's address."""
    by = by or request.headers.get("x-forwarded-user") or (request.client or [None])[0]
    with monitor.shared.writing() as writer:
        if not 0 < number < LARGEST or not ledger.find_alerts(writer.connection, 0, id=number)[0]:
            raise HTTPException(404, f"there is no alert {number}")
        ledger.acknowledge(writer.connection, 0 if earlier else number, number, now_us(), by)
        return Json(as_alert(ledger.find_alerts(writer.connection, 1, id=number)[1][0]))
