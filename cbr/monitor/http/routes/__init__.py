"""The monitor's routes, by subject. Their docstrings are published in `/openapi.json`."""

from . import alerts, cases, health, logs, overviews, reports, session

ROUTERS = [module.router for module in (logs, alerts, cases, overviews, reports, health, session)]
