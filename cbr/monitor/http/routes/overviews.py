"""Routes about all cases together: the outlook, the process, and the track record."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from cbr.discovery.render.process_map import Detail
from cbr.monitor.http import schemas
from cbr.monitor.http.dependencies import (
    Json,
    MonitorDep,
    Offset,
    Repeated,
    SlaName,
)
from cbr.monitor.http.schemas import (
    describe_text,
)
from cbr.monitor.track_record import track_record
from cbr.monitor.views import process
from cbr.monitor.views.outlook import OutlookWithTrend, compute_outlook
from cbr.retain.history import SqliteHistory
from cbr.service.verdict_table import Selection, parse_period_us
from cbr.sla.rules import ALL, as_names

router = APIRouter()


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

    def view(history: SqliteHistory) -> Any:
        return process.describe_conformance(history, monitor.engine.moment_us(history), *arguments)

    return Json(monitor.read(view))


@router.get("/record", response_model=schemas.TrackRecord | list[schemas.TrackRecord])
def get_record(monitor: MonitorDep, sla: str | None = None) -> Json:
    """Report how the monitor's forecasts and alerts turned out. For `all` SLAs, return a list."""
    slas, about = monitor.board().rules.for_slas(sla), (monitor.path.name, monitor.options.alert_at)
    records = monitor.read(lambda history: [track_record(history, rules, *about) for rules in slas])
    return Json(records if sla == ALL else records[0])
