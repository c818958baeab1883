"""The route for the plan. A plan takes seconds, so requests take turns."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query, Request, Response
from starlette.concurrency import run_in_threadpool

from cbr.monitor.http.dependencies import Json, MonitorDep, query_options
from cbr.monitor.http.schemas import describe_errors
from cbr.monitor.views.plan import PlanDetails, compute_plan
from cbr.planning.capacity.planner import PlanRow
from cbr.planning.capacity.what_if import WhatIf
from cbr.retain.history import SqliteHistory
from cbr.service.options import PlanKeywords

MAX_REQUESTS = 4  # that are being answered or wait for their turn
RETRY_S = 5

router = APIRouter()
_PLAN = ("weeks", "by", "staff", "arrivals", "target", "sla", "at")
PlanQuery = Annotated[dict[str, Any], query_options(PlanKeywords, _PLAN)]


class PlanQueue:
    """Lets one request plan at a time. The others wait without a thread, or are refused."""

    def __init__(self) -> None:
        self._lock, self._requests = asyncio.Lock(), 0

    @asynccontextmanager
    async def take_turn(self) -> AsyncIterator[None]:
        if self._requests >= MAX_REQUESTS:
            headers = {"Retry-After": str(RETRY_S)}
            raise HTTPException(429, "too many plans are being made; try again shortly", headers)
        self._requests += 1
        try:
            async with self._lock:
                yield
        finally:
            self._requests -= 1


def _restore_plus_signs(keywords: dict[str, Any]) -> dict[str, Any]:
    """Put back each `+` that was not encoded in the URL, and so has arrived as a space."""
    staff = [re.sub(r"(^|=) (?=\d+$)", r"\1+", text) for text in keywords["staff"] or () if text]
    arrivals = re.sub(r"^ (?=\d)", "+", keywords["arrivals"] or "")
    at = re.sub(r"(:[\d.]+) (?=\d\d(:?\d\d)?$)", r"\1+", keywords["at"] or "")
    return keywords | {"staff": staff, "arrivals": arrivals, "at": at}


@router.get("/plan", response_model=list[PlanRow] | PlanDetails, responses=describe_errors(429))
async def get_plan(
    monitor: MonitorDep,
    request: Request,
    keywords: PlanQuery,
    details: Annotated[
        bool, Query(description="Also give the teams, the notes, and the plan without the what-if.")
    ] = False,
) -> Response:
    """Forecast the arrivals, backlog and breaches of each group in each of the next weeks."""
    keywords = _restore_plus_signs(keywords)
    WhatIf.parse(keywords)  # so that a typing mistake does not wait for its turn

    def view(history: SqliteHistory) -> PlanDetails:
        present_us = monitor.engine.moment_us(history)
        return compute_plan(history, present_us, monitor.options.scoring, keywords, details)

    async with request.app.state.plan_queue.take_turn():
        if await request.is_disconnected():
            return Response(status_code=204)
        result = await run_in_threadpool(monitor.read, view)
    return Json(result if details else result.rows)
