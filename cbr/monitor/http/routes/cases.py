"""Routes that list, find, show and revise cases."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, HTTPException, Query, Response
from pydantic import BaseModel, ConfigDict
from starlette.convertors import PathConvertor, register_url_convertor

from cbr.data.columns import combine_chunks, to_datetime, to_python, to_strings
from cbr.data.errors import InputError, Option
from cbr.data.text import quote_text
from cbr.monitor.http import schemas
from cbr.monitor.http.dependencies import (
    Author,
    Body,
    Json,
    Limit,
    MonitorDep,
    Offset,
    Repeated,
    SearchText,
    SlaName,
    attachment,
    describe_body,
    parse_body,
)
from cbr.monitor.http.schemas import (
    WITH_BODY,
    describe_errors,
    describe_text,
)
from cbr.monitor.views.cases import CaseListing, describe_columns
from cbr.monitor.views.details import describe_case, describe_revision
from cbr.monitor.views.news import Change, flag_changes
from cbr.monitor.views.search import SearchScope, find_cases
from cbr.retain.history import SqliteHistory
from cbr.retain.live import revise
from cbr.retain.revisions import read_sla_revisions
from cbr.retain.settings import read_rules
from cbr.service.verdict_table import Selection, parse_where
from cbr.sla.clock import now_us
from cbr.sla.conditions import require_column
from cbr.sla.rules import DEFAULT

router = APIRouter()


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
    max_p_late: float | None = None,
    new: Annotated[Change | None, Query(description="What has happened since yesterday.")] = None,
    urgent: bool | None = None,
    sla: SlaName = None,
    show: Repeated = None,
    where: Repeated = None,
    sort: Repeated = None,
    due_within: str | None = None,
) -> CaseListing:
    board, only = monitor.board(), None
    parts = board.for_slas(sla)
    if new:
        with monitor.shared.reading() as snapshot:
            pairs = zip(parts, board.rules.for_slas(sla), strict=True)
            only = [flag_changes(snapshot, part, rules)[new] for part, rules in pairs]
    parts = [part.with_shown(list(filter(None, show))) if show else part for part in parts]
    selection = Selection.parse(
        {"state": state, "where": where, "sort": sort, "due_within": due_within or None}
    )
    if sort and all(key.removeprefix("-") in parts[0].shown for key in sort):
        selection = selection._replace(sort=sort)  # not split, since a title may hold a comma
    return CaseListing(parts, selection, delay, search, min_p_late, max_p_late, only, urgent)


ListingDep = Annotated[CaseListing, Depends(_parse_listing)]


@router.get("/cases", response_model=schemas.CasePage)
def list_cases(listing: ListingDep, limit: Limit = 100, offset: Offset = 0) -> Json:
    """List the open cases in the work order. `search` covers id, last step and shown columns."""
    (total, page), first = listing.page(offset, limit), listing.parts[0]
    return Json(
        {
            "total": total,
            "at": to_datetime(first.at_us),
            "shown": first.shown,
            "cases": to_python(page),
            "held": listing.find_held(combine_chunks(page["case"])),
            "order_note": listing.describe_order(),
        }
    )


@router.get("/cases.csv", response_class=Response, responses=describe_text("text/csv"))
def download_cases(listing: ListingDep) -> Response:
    """Download the whole list of open cases, for a spreadsheet. Times are in UTC."""
    return attachment(listing.to_csv(), "cases.csv", "text/csv")


@router.get("/columns", response_model=schemas.ColumnChoices)
def list_columns(monitor: MonitorDep, by: str | None = None) -> Json:
    """List the columns, the likely team column, and the open cases' values in it or in `by`."""
    return Json(describe_columns(monitor.board().slas[DEFAULT], by))


@router.get("/search", response_model=schemas.SearchPage)
def search_cases(
    monitor: MonitorDep,
    search: SearchText = "",
    among: SearchScope = "finished",
    where: Repeated = None,
    limit: Annotated[int, Query(ge=0, le=1000)] = 100,
    offset: Offset = 0,
) -> Json:
    """Find the finished, corrected, barred or noted cases with a text in their id or note."""

    def view(history: SqliteHistory) -> Any:
        store = history.current_stores(monitor.engine.moment_us(history)).cases
        conditions = parse_where(where)
        for condition in conditions:
            require_column(Option("where"), condition.column, history.attributes())
        return find_cases(store, among, search, conditions, offset, limit)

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
    openapi_extra=describe_body(RevisionRequest),
)
def revise_case(
    monitor: MonitorDep, case: str, body: Body, by: Author, query_id: QueryId = "", sla: str = ""
) -> Json:
    """Correct a case's class under one SLA, note what was done about it, or bar it as a precedent.

    A note's author is recorded in the same way as whoever acknowledges an alert.
    """
    if case and query_id and case != query_id:
        raise InputError("the path and the parameter 'id' name different cases")
    edit, case = parse_body(RevisionRequest, body), case or query_id
    changes = edit.model_dump(exclude_none=True, exclude={"expected"})
    with monitor.shared.writing() as writer:
        if not len(writer.read_cases(to_strings([case]))):
            raise HTTPException(404, f"there is no case {quote_text(case)}")
        stored = {}
        if edit.expected:
            revisions = read_sla_revisions(writer, read_rules(writer).for_sla(sla), now_us())
            stored = describe_revision(revisions, case)
        for name, seen in edit.expected.items():
            harmless = seen or None, changes.get(name, stored[name]) or None
            if (stored[name] or None) not in harmless:
                raise HTTPException(409, f"someone else has changed the field {name!r} meanwhile")
        revise(writer, case, edit.delay, edit.note, edit.barred, sla, by)
    monitor.note_write()
    return Json({"case": case, **changes})
