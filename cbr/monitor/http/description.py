"""What `/openapi.json` says of the answers. The routes write their JSON without these shapes,
which is far quicker; the tests hold them to it."""

from datetime import datetime
from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel, TypeAdapter

from cbr.api.predictions import Prediction
from cbr.evaluate.alerting import Alerting
from cbr.model.verdicts import Verdict
from cbr.monitor.views.outlook import OutlookWithTrend


class Refusal(BaseModel):
    detail: str | list[dict[str, Any]]


class Accepted(BaseModel):
    accepted: int
    known: int | None = None  # if paced
    warnings: list[str] = []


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


class CaseDetails(BaseModel):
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


class Health(BaseModel):
    """Without the token, it has only `status`."""

    status: str
    error: str | None = None
    base: str = ""
    clock: str = ""
    at: datetime | None = None
    version: int = 0
    advice: str | None = None
    rules: dict[str, Any] = {}
    backend: str = ""
    states: dict[str, int] = {}
    slas: dict[str, dict[str, int]] = {}
    shown: list[str] = []
    finished: int = 0
    events: int = 0
    backlog: int = 0
    settled: bool = False
    refitting: bool = False
    refits: int = 0
    alerts: int = 0
    unsent_alerts: int = 0
    webhook_error: str | None = None
    upkeep_error: str | None = None
    backed_up: datetime | None = None
    channels: list[ChannelHealth] = []
    set_aside: list[SetAside] = []
    ahead: list[str] = []
    sources: list[SourceHealth] = []


class Conformance(BaseModel):
    cases: int
    columns: list[str]
    total: int
    odd: int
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
    calibration: list[dict[str, Any]]


_ANSWERS: dict[tuple[str, str], list[Any]] = {  # an answer has all of its shapes
    ("post", "/events"): [Accepted],
    ("post", "/classify"): [list[Verdict]],
    ("get", "/predict"): [list[Prediction]],
    ("post", "/predict"): [list[Prediction]],
    ("get", "/cases"): [CasePage],
    ("get", "/columns"): [Columns],
    ("get", "/search"): [FoundPage],
    ("get", "/outlook"): [list[OutlookWithTrend]],
    ("get", "/cases/{case}"): [Verdict, CaseDetails],
    ("patch", "/cases/{case}"): [RevisedCase],
    ("get", "/alerts"): [AlertPage],
    ("post", "/alerts/{number}/ack"): [Alert],
    ("get", "/healthz"): [Health],
    ("get", "/conformance"): [Conformance],
    ("get", "/record"): [Record | list[Record]],
}
_TEXTS = {
    "/cases.csv": "text/csv",
    "/map": "image/svg+xml",
    "/metrics": "text/plain",
    "/stream": "text/event-stream",
}
_REFUSALS = {
    "401": "The token is missing or wrong.",
    "403": "The host or origin is foreign, or the token may only read.",
    "404": "There is no such case or alert.",
    "422": "The body or a parameter is bad, or a parameter is unknown.",
    "503": "The base is locked, full or replaced.",
}
_CONFLICT = {"409": "Someone else has changed a field since it was as `expected`."}
_BODY_REFUSALS = {"408": "The body stalled.", "413": "The body is too large.", "429": "Try later."}


def describe(app: FastAPI, needs_token: bool) -> None:
    """Completes the document that FastAPI has made of the parameters, and keeps."""
    document = app.openapi()
    shapes = [Refusal, *(shape for some in _ANSWERS.values() for shape in some)]
    found, named = TypeAdapter.json_schemas(
        [(shape, "serialization", TypeAdapter(shape)) for shape in shapes],
        ref_template="#/components/schemas/{model}",
    )
    del named["$defs"]["Verdict"]["properties"]["shown"]  # those stand beside the fields

    def content(*some: Any) -> dict[str, Any]:
        parts = [found[shape, "serialization"] for shape in some]
        return {"application/json": {"schema": {"allOf": parts} if parts[1:] else parts[0]}}

    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            answers = operation["responses"]
            if path in _TEXTS:
                answers["200"]["content"] = {_TEXTS[path]: {"schema": {"type": "string"}}}
            elif (method, path) in _ANSWERS:
                answers["200"]["content"] = content(*_ANSWERS[method, path])
            refusals = _REFUSALS | (_BODY_REFUSALS if "requestBody" in operation else {})
            refusals |= _CONFLICT if method == "patch" else {}
            for status, said in sorted(refusals.items()):
                if status != "404" or "{" in path:
                    answers[status] = {"description": said, "content": content(Refusal)}
    health = document["paths"]["/healthz"]["get"]
    health["responses"]["503"] = {
        "description": "Cases cannot be judged.",
        "content": content(Health),
    }
    health["security"] = [{}, {"bearer": []}]
    document["security"] = [{"bearer": []}] if needs_token else health["security"]
    document["components"] = {
        "schemas": named["$defs"],
        "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}},
    }
