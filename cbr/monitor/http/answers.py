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
from cbr.evaluate.alerting import Alerting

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


def refusals(*statuses: int) -> Responses:
    """Describe the errors that a route may return."""
    return {status: {"model": Refusal, "description": _REASONS[status]} for status in statuses}


def stream_refusals() -> Responses:
    """Describe the errors of a stream. FastAPI would give a `model` the stream's media type."""
    content = {"application/json": {"schema": Refusal.model_json_schema()}}
    return {status: {"content": content, "description": _REASONS[status]} for status in ANY_ROUTE}


def text_answer(media_type: str) -> Responses:
    """Describe a response that is not JSON."""
    return {200: {"content": {media_type: {"schema": {"type": "string"}}}}}


class Refusal(BaseModel):
    detail: str | list[dict[str, Any]]


class Accepted(BaseModel):
    accepted: int
    known: int | None = None  # for a paced batch: the events that the base already had
    warnings: list[str] = []


@dataclass(frozen=True)
class Verdict(verdicts.Verdict):
    """The forecast for a case. Each shown column is a further field."""

    shown: SkipJsonSchema[dict[str, str | None]] = field(default_factory=dict)


class CasePage(BaseModel):
    total: int
    at: datetime
    shown: list[str]
    cases: list[Verdict]


class Columns(BaseModel):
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


class AlertPage(BaseModel):
    total: int
    alerts: list[Alert]


class Event(BaseModel):
    activity: str
    time: datetime
    resource: str | None
    lifecycle: str | None
    attributes: dict[str, str]


class Revision(BaseModel):
    delay: str | None = None
    note: str | None = None
    barred: bool | None = None


class RevisedCase(Revision):
    case: str


class FoundCase(BaseModel):
    case: str
    finished: bool
    started: datetime
    last_activity: str
    last_event: datetime
    revision: Revision


class FoundPage(BaseModel):
    total: int
    cases: list[FoundCase]


class Outcome(BaseModel):
    delay: str | None
    took_s: float
    allowed_s: float | None


class Pause(BaseModel):
    step: str
    start: datetime
    end: datetime | None


class NextStep(BaseModel):
    step: str
    precedents: int
    of: int


class Timeline(BaseModel):
    case: str
    position: int
    events: list[Event]


class PastForecast(BaseModel):
    at: datetime
    p_late: float


@dataclass(frozen=True, kw_only=True)
class CaseDetails(Verdict):
    at: datetime
    slas: list[Verdict]
    events: list[Event]
    revision: Revision
    alerts: list[Alert]
    forecasts: list[PastForecast]
    explanation: dict[str, Any]
    timelines: list[Timeline]
    sla_outcomes: dict[str, Outcome]
    sla_pauses: list[Pause]
    likely_next: list[NextStep]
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


class SetAside(BaseModel):
    case: str
    sla: str
    reason: str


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
    set_aside: list[SetAside]
    ahead: list[str]
    sources: list[SourceHealth]


class Conformance(BaseModel):
    cases: int
    columns: list[str]
    total: int
    odd: int
    cosine: float | None = None  # this and the next three are absent while there is no case
    fitness: float | None = None
    unexpected: list[dict[str, Any]] = []
    missing: list[dict[str, Any]] = []
    groups: list[dict[str, Any]]


class Record(BaseModel):
    sla: str
    summary: list[str]
    about: list[str]
    meanings: dict[str, str]
    alert_at: float
    alerting: Alerting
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
