"""The monitor's routes, by subject. Their docstrings are published in `/openapi.json`."""

from . import alerts, cases, health, logs, overviews, plan, reports, session

ROUTERS = [
    module.router for module in (logs, alerts, cases, overviews, reports, plan, health, session)
]
