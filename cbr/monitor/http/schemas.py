"""The routes' response models, from which FastAPI makes `/openapi.json`.

The routes return finished JSON, which FastAPI passes on unchecked: validating 100,000 cases would
take longer than listing them. The tests check real responses against these models instead.
"""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict
from pydantic.json_schema import SkipJsonSchema

from cbr.cases import verdicts
from cbr.evaluate.metrics import AlertComparison
from cbr.monitor.views.tickets import Outcome

Responses = dict[int | str, dict[str, Any]]  # the `responses` argument of a FastAPI route

_REASONS = {
    401: "The token is missing or wrong.",
    403: "The host or origin is not allowed, or the token is read-only.",
    404: "There is no such case or alert.",
    408: "The body stalled.",
    409: "A field no longer has its `expected` value, because someone else has changed it.",
    413: "The body is too large.",
    422: "The body or a parameter is bad, or a parameter is unknown.",
    429: "The monitor is busy. Try again shortly.",
    503: "The base is locked, full or replaced.",
}
ANY_ROUTE = 401, 403, 422, 503
WITH_BODY = 408, 413, 429


def describe_errors(*statuses: int) -> Responses:
    """Describe the errors that a route may return."""
    return {status: {"model": ErrorDetail, "description": _REASONS[status]} for status in statuses}


def describe_stream_errors() -> Responses:
    """Describe the errors of a stream. FastAPI would give a `model` the stream's media type."""
    content = {"application/json": {"schema": ErrorDetail.model_json_schema()}}
    return {status: {"content": content, "description": _REASONS[status]} for status in ANY_ROUTE}


def describe_text(media_type: str) -> Responses:
    """Describe a response that is not JSON."""
    return {200: {"content": {media_type: {"schema": {"type": "string"}}}}}


class ErrorDetail(BaseModel):
    detail: str | list[dict[str, Any]]


class AcceptedEvents(BaseModel):
    accepted: int
    known: int | None = None  # for a paced batch: the events that the base already had
    warnings: list[str] = []


@dataclass(frozen=True)
class CaseVerdict(verdicts.Verdict):
    """The forecast for a case. Each shown column is a further field."""

    shown: SkipJsonSchema[dict[str, str | None]] = field(default_factory=dict)


class CasePage(BaseModel):
    total: int
    at: datetime
    shown: list[str]
    cases: list[CaseVerdict]
    held: list[str]  # the page's cases that wait for someone else, though their clocks run
    order_note: str | None  # a sentence if the work order has fallen back to due times


class ColumnChoices(BaseModel):
    columns: list[str]
    team: str | None
    values: list[str]


class Alert(BaseModel):
    id: int
    kind: str
    case: str | None
    sla: str
    message: str
    at: datetime
    raised: datetime
    acknowledged: bool
    acknowledged_by: str | None
    acknowledged_at: datetime | None
    counts: dict[str, Any] | None
    verdict: dict[str, Any] | None
    bottleneck: dict[str, Any] | None
    refused_by: list[str]


class AlertPage(BaseModel):
    total: int
    alerts: list[Alert]


class CaseEvent(BaseModel):
    activity: str
    time: datetime
    resource: str | None
    lifecycle: str | None
    attributes: dict[str, str]


class RevisionFields(BaseModel):
    delay: str | None = None
    note: str | None = None
    barred: bool | None = None


class RevisedCase(RevisionFields):
    case: str


class StoredRevision(RevisionFields):
    noted_by: str | None


class SearchHit(BaseModel):
    case: str
    finished: bool
    started: datetime
    last_activity: str
    last_event: datetime
    revision: StoredRevision
    corrections: dict[str, str]  # by SLA


class SearchPage(BaseModel):
    total: int
    cases: list[SearchHit]


class SlaOutcome(BaseModel):
    delay: str | None
    corrected: str | None
    took_s: float
    allowed_s: float | None


class ClockRun(BaseModel):
    outcome: Outcome
    started: datetime
    due: datetime | None
    ended: datetime | None
    took_s: float
    allowed_s: float | None


class ListedTicket(ClockRun):
    """A ticket, or one cycle of it. Each shown column is a further field."""

    case: str
    sla: str
    note: str | None
    noted_by: str | None


class TicketPage(BaseModel):
    total: int
    shown: list[str]
    values: list[str]
    tickets: list[ListedTicket]


class SessionState(BaseModel):
    access: Literal["read", "write"] | None
    name: str | None
    signed_in: bool


class SlaPause(BaseModel):
    step: str
    start: datetime
    end: datetime | None


class LikelyStep(BaseModel):
    step: str
    precedents: int
    of: int


class Timeline(BaseModel):
    case: str
    position: int
    events: list[CaseEvent]


class PastForecast(BaseModel):
    at: datetime
    p_late: float


class CaseExplanation(BaseModel):
    """The reasons for a verdict. `placement` says why the case stands where it does in the list."""

    backend: str
    late: int
    trees_p_late: float | None
    curve_p_late: float | None
    precedents: list[verdicts.Precedent]
    positions: list[int]
    vote: list[dict[str, Any]]
    features: list[dict[str, Any]]
    lost_time: dict[str, Any] | None
    next_steps: list[dict[str, Any]]
    alignments: list[dict[str, Any]]
    reasons: list[str]
    placement: str | None
    noted_by: dict[str, str]  # by precedent


@dataclass(frozen=True, kw_only=True)
class CaseDetails(CaseVerdict):
    at: datetime
    slas: list[CaseVerdict]
    events: list[CaseEvent]
    revision: StoredRevision
    alerts: list[Alert]
    forecasts: list[PastForecast]
    explanation: CaseExplanation
    timelines: list[Timeline]
    sla_outcomes: dict[str, SlaOutcome]
    sla_cycles: list[ClockRun]
    sla_pauses: list[SlaPause]
    likely_next: list[LikelyStep]
    ticket_url: str | None


class SourceHealth(BaseModel):
    branch: str
    source: str
    ok: bool
    error: str | None
    events: int
    unfinished_line: bool
    polled: datetime | None


class ChannelHealth(BaseModel):
    name: str
    ok: bool
    error: str | None
    unsent: int
    refused: int


class SetAsideCase(BaseModel):
    case: str
    sla: str
    reason: str


class SlaClock(BaseModel):
    zone: str
    working_time: bool


class HealthStatus(BaseModel):
    """The response to a request without the token."""

    model_config = ConfigDict(extra="forbid")
    status: Literal["ok", "degraded"]


class Health(BaseModel):
    status: Literal["ok", "degraded"]
    error: str | None
    base: str
    clock: str
    at: datetime
    version: int
    advice: str | None
    rules: dict[str, Any]
    backend: str
    slas: dict[str, dict[str, int]]
    clocks: dict[str, SlaClock]
    shown: list[str]
    finished: int
    events: int
    backlog: int
    settled: bool
    refitting: bool
    refits: int
    alerts: int
    upkeep_error: str | None
    backed_up: datetime | None
    channels: list[ChannelHealth]
    set_aside: list[SetAsideCase]
    ahead: list[str]
    sources: list[SourceHealth]


class ConformancePage(BaseModel):
    cases: int
    columns: list[str]
    total: int
    odd: int
    cosine: float | None = None  # this and the next three are absent while there is no case
    fitness: float | None = None
    unexpected: list[dict[str, Any]] = []
    missing: list[dict[str, Any]] = []
    groups: list[dict[str, Any]]


class RecordSettings(BaseModel):
    alert_at: float | None
    rules: str
    cases: int


class TrackRecord(BaseModel):
    sla: str
    summary: list[str]
    about: list[str]
    settings: list[RecordSettings]
    meanings: dict[str, str]
    alert_at: float
    alerting: AlertComparison
    finished: int
    late: int
    unscored: int
    timed: int
    forecasts: int
    alerts: int
    auc: float | None
    brier: float | None
    mae_s: float | None
    coverage: float | None
    precision: float | None
    recall: float | None
    lead_s: float | None
    calibration: list[dict[str, Any]]
