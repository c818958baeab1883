"""The routes for cases: their lists, their outlook, and each one's page and revision."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, HTTPException, Query, Response
from pydantic import BaseModel, ConfigDict, ValidationError
from starlette.convertors import PathConvertor, register_url_convertor

from cbr.data.columns import to_datetime, to_python, to_strings
from cbr.data.errors import InputError
from cbr.data.text import quote_text
from cbr.monitor.views.case import as_revision, case_view
from cbr.monitor.views.listing import Listing, columns_view
from cbr.monitor.views.outlook import OutlookWithTrend, outlook_on
from cbr.monitor.views.search import Among, search_view
from cbr.retain.history import SqliteHistory
from cbr.retain.live import revise
from cbr.service.verdict_table import Selection, parse_period_us
from cbr.sla.rules import DEFAULT

from . import answers
from .answers import WITH_BODY, refusals, text_answer
from .bodies import Body, Json, Limit, Number, Running, Several, SlaName, Text


class _AnyText(PathConvertor):
    regex = r"[\s\S]*"


register_url_convertor("text", _AnyText())
router = APIRouter()

Id = Annotated[str, Query(alias="id", description="For ids that a path cannot hold, like '..'.")]


class Revised(BaseModel):
    """Changes to a case. A field that is left out stays as it is, and empty text clears it.

    `expected` holds the values that the client last saw, so that it cannot overwrite someone else's
    change unnoticed.
    """

    model_config = ConfigDict(extra="forbid")
    delay: str | None = None
    note: str | None = None
    barred: bool | None = None
    expected: dict[Literal["delay", "note", "barred"], str | bool | None] = {}


def _listing(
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
) -> Listing:
    parts = monitor.board().for_slas(sla)
    parts = [part.with_shown(list(filter(None, show))) if show else part for part in parts]
    selection = Selection.parse(
        {"state": state, "where": where, "sort": sort, "due_within": due_within or None}
    )
    if sort and all(key.removeprefix("-") in parts[0].shown for key in sort):
        selection = selection._replace(sort=sort)  # not split, since a title may hold a comma
    return Listing(parts, selection, delay, search, min_p_late)


Listed = Annotated[Listing, Depends(_listing)]


@router.get("/cases", response_model=answers.CasePage)
def list_cases(listing: Listed, limit: Limit = 100, offset: Number = 0) -> Json:
    """List the open cases, most urgent first. `search` covers id, last step and shown columns."""
    (total, page), first = listing.page(offset, limit), listing.parts[0]
    at = to_datetime(first.at_us)
    return Json({"total": total, "at": at, "shown": first.shown, "cases": to_python(page)})


@router.get("/cases.csv", response_class=Response, responses=text_answer("text/csv"))
def download_cases(listing: Listed) -> Response:
    """Download the whole list of open cases, for a spreadsheet. Times are in UTC."""
    saved = {"Content-Disposition": 'attachment; filename="cases.csv"'}
    return Response(listing.to_csv(), headers=saved, media_type="text/csv")


@router.get("/columns", response_model=answers.Columns)
def columns(monitor: Running, by: str | None = None) -> Json:
    """List the columns, the likely team column, and the open cases' values in it or in `by`."""
    return Json(columns_view(monitor.board().slas[DEFAULT], by))


@router.get("/search", response_model=answers.FoundPage)
def search_cases(
    monitor: Running,
    search: Text = "",
    among: Among = "finished",
    limit: Annotated[int, Query(ge=0, le=1000)] = 100,
    offset: Number = 0,
) -> Json:
    """Find the finished, corrected, barred or noted cases with a text in their id or note."""

    def view(history: SqliteHistory) -> Any:
        store = history.current_stores(monitor.engine.moment_us(history)).cases
        return search_view(store, among, search, offset, limit)

    return Json(monitor.read(view))


@router.get("/outlook", response_model=list[OutlookWithTrend])
def outlook(
    monitor: Running,
    by: str | None = None,
    within: str = "7d",
    sla: SlaName = None,
    where: Several = None,
    trend: bool = False,
) -> Json:
    """Count the cases that are open, overdue and about to breach, for each value of a column."""
    board = monitor.board()
    within_us = parse_period_us(within, "within")
    selection = Selection.parse({"where": where})
    slas = [rules.name for rules in board.rules.for_slas(sla)]
    arguments = slas, by or None, within_us, selection, trend
    return Json(monitor.read(lambda history: outlook_on(board, history, *arguments)))


@router.get("/cases/{case:text}", response_model=answers.CaseDetails, responses=refusals(404))
def get_case(monitor: Running, case: str, query_id: Id = "", sla: str | None = None) -> Json:
    """Return one case, open or finished, with its verdict, events, reasons and precedents."""
    case = case or query_id

    def view(history: SqliteHistory) -> Any:
        at_us = monitor.engine.moment_us(history)
        return case_view(history, case, sla or None, at_us, monitor.options)

    if (details := monitor.read(view)) is None:
        raise HTTPException(404, f"there is no case {quote_text(case)}")
    return Json(details)


@router.patch(
    "/cases/{case:text}",
    response_model=answers.RevisedCase,
    responses=refusals(404, 409, *WITH_BODY),
    openapi_extra={
        "requestBody": {"content": {"application/json": {"schema": Revised.model_json_schema()}}}
    },
)
def revise_case(monitor: Running, case: str, body: Body, query_id: Id = "") -> Json:
    """Correct a case's class, note what was done about it, or bar it as a precedent."""
    if case and query_id and case != query_id:
        raise InputError("the path and the parameter 'id' name different cases")
    try:
        edit, case = Revised.model_validate_json(body), case or query_id
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{', '.join(map(str, first['loc'])) or 'body'}: {first['msg']}") from None
    changes = edit.model_dump(exclude_none=True, exclude={"expected"})
    with monitor.shared.writing() as writer:
        if not len(writer.read_cases(to_strings([case]))):
            raise HTTPException(404, f"there is no case {quote_text(case)}")
        stored = as_revision(writer.read_revisions(), case) if edit.expected else {}
        for name, seen in edit.expected.items():
            harmless = seen or None, changes.get(name, stored[name]) or None
            if (stored[name] or None) not in harmless:
                raise HTTPException(409, f"someone else has changed the field {name!r} meanwhile")
        revise(writer, case, edit.delay, edit.note, edit.barred)
    monitor.note_write()
    return Json({"case": case, **changes})
