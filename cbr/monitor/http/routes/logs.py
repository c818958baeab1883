"""Routes that take a log: to store its events, or to score or predict its cases."""

from dataclasses import replace
from typing import Annotated, Any

from fastapi import APIRouter, Header

from cbr.data.columns import to_numpy
from cbr.data.errors import InputError
from cbr.data.log import EventLog
from cbr.data.merge import merge
from cbr.data.reading.read import read_bytes
from cbr.measures.registry import MeasureChoice
from cbr.monitor.http import schemas
from cbr.monitor.http.dependencies import (
    LOG_BODY,
    Body,
    Json,
    MonitorDep,
    ReadingDep,
    query_options,
)
from cbr.monitor.http.schemas import (
    WITH_BODY,
    describe_errors,
)
from cbr.service import questions
from cbr.service.options import ClassifyKeywords, PredictKeywords
from cbr.service.questions import Prediction
from cbr.service.scoring import ScoringOptions
from cbr.service.verdict_table import Selection
from cbr.sla.clock import now_us

router = APIRouter()
_CLASSIFY = ("at", "deadline", "measure", "k", "sla", "show", "where", "sort", "due_within")
ClassifyQuery = Annotated[dict[str, Any], query_options(ClassifyKeywords, _CLASSIFY)]
PredictQuery = Annotated[dict[str, Any], query_options(PredictKeywords, ("at", "k"))]
_SKEW_US = 60_000_000  # how far a client's clock may be ahead of ours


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
    measure = monitor.options.measure.with_name(keywords["measure"] or None)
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
