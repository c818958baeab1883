"""Routes that report the monitor's health."""

from fastapi import APIRouter, Request, Response
from prometheus_client import generate_latest

from cbr.monitor.http.dependencies import (
    Json,
)
from cbr.monitor.http.metrics import HealthCollector
from cbr.monitor.http.schemas import (
    Health,
    HealthStatus,
    describe_text,
)

router = APIRouter()


@router.get(
    "/healthz",
    response_model=Health | HealthStatus,
    responses={503: {"model": Health | HealthStatus, "description": "Cases cannot be scored."}},
    openapi_extra={"security": [{}]},  # the token is optional
)
def get_health(request: Request) -> Json:
    """Report the monitor's health. The status is 503 while cases cannot be scored.

    A failing source or channel only makes it `degraded`.
    """
    report = request.app.state.monitor.health()
    shown = report if request.state.access else {"status": report["status"]}
    return Json(shown, 503 if report["error"] else 200)


@router.get("/metrics", response_class=Response, responses=describe_text("text/plain"))
def get_metrics(request: Request) -> Response:
    """Report the monitor's health as Prometheus metrics."""
    text = generate_latest(HealthCollector(request.app.state.monitor.health()))
    return Response(text, media_type="text/plain; version=0.0.4")
