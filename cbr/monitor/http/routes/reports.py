"""Routes for the SLA report, and for the tickets behind its figures."""

from dataclasses import replace
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response

from cbr.data.columns import to_datetime, to_python
from cbr.monitor.http import schemas
from cbr.monitor.http.dependencies import (
    Json,
    Limit,
    MonitorDep,
    Offset,
    SearchText,
    attachment,
    query_options,
)
from cbr.monitor.http.schemas import describe_text
from cbr.monitor.monitor import Monitor
from cbr.monitor.views.spreadsheets import to_csv
from cbr.monitor.views.tickets import Outcome, TicketFigure, TicketFilter, TicketList, list_tickets
from cbr.planning.report import ReportRow
from cbr.retain.history import SqliteHistory
from cbr.service.options import ReportKeywords
from cbr.service.report import ReportScope, count_rows, report

router = APIRouter()
_REPORT = ("period", "by", "sla", "since", "until", "where", "at")
ReportQuery = Annotated[dict[str, Any], query_options(ReportKeywords, _REPORT)]


def _parse_scope(monitor: Monitor, history: SqliteHistory, keywords: dict[str, Any]) -> ReportScope:
    at = keywords["at"] or to_datetime(monitor.engine.moment_us(history))
    return ReportScope.parse(history, keywords | {"at": at})


@router.get("/report", response_model=list[ReportRow])
def get_report(monitor: MonitorDep, request: Request, keywords: ReportQuery) -> Json:
    """Count the cases that met and breached their SLA, for each period and group."""

    def view(history: SqliteHistory) -> Any:
        scope = _parse_scope(monitor, history, keywords)
        return count_rows(replace(history, cache=request.app.state.report_cache), scope)

    return Json(monitor.read(view))


@router.get("/report.html", response_class=Response, responses=describe_text("text/html"))
def download_report(monitor: MonitorDep, keywords: ReportQuery) -> Response:
    """Download the report as one printable page."""

    def view(history: SqliteHistory) -> str:
        scope = _parse_scope(monitor, history, keywords)
        return report(history, scope, f"SLA report for {monitor.path.stem}").to_html()

    # The page has inline styles, which the monitor's Content-Security-Policy would block.
    return attachment(monitor.read(view).encode(), "report.html", "text/html")


def _list_tickets(
    monitor: MonitorDep,
    request: Request,
    keywords: ReportQuery,
    figure: Annotated[
        list[TicketFigure] | None, Query(description="May be repeated. Default: finished.")
    ] = None,
    outcome: Outcome | None = None,
    search: SearchText = "",
    sort: str | None = None,
) -> TicketList:
    wanted = TicketFilter(figure or ["finished"], outcome, search, sort)

    def view(history: SqliteHistory) -> TicketList:
        scope = _parse_scope(monitor, history, keywords)
        return list_tickets(replace(history, cache=request.app.state.ticket_cache), scope, wanted)

    return monitor.read(view)


TicketsDep = Annotated[TicketList, Depends(_list_tickets)]


@router.get("/tickets", response_model=schemas.TicketPage)
def get_tickets(tickets: TicketsDep, limit: Limit = 100, offset: Offset = 0) -> Json:
    """List the tickets that the report counts towards a figure between `since` and `until`."""
    return Json(
        {
            "total": len(tickets.rows),
            "shown": list(tickets.shown),
            "values": tickets.values,
            "tickets": to_python(tickets.to_table(offset, limit)),
        }
    )


@router.get("/tickets.csv", response_class=Response, responses=describe_text("text/csv"))
def download_tickets(tickets: TicketsDep) -> Response:
    """Download that whole list, for a spreadsheet. Times are in UTC."""
    return attachment(to_csv(tickets.to_table()), "tickets.csv", "text/csv")
