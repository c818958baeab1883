"""Create the channel for a route."""

from __future__ import annotations

import logging
from functools import partial

from cbr.db.writer import SharedWriter
from cbr.monitor.engine import Engine
from cbr.monitor.options import MonitorOptions
from cbr.retain.history import SqliteHistory
from cbr.service.scoring import ScoringOptions, choose_open_cases

from .messages import AlertFormatter
from .notifier import Notifier
from .routes import Route
from .sender import Channel
from .webhook import Webhook, load_or_create_secret


def open_channel(
    route: Route, shared: SharedWriter, engine: Engine, options: MonitorOptions
) -> Channel:
    """Check a route against the base, and return the channel that sends its alerts."""
    with shared.reading() as snapshot:
        route.check(SqliteHistory(snapshot, engine.cache))
    scoring = ScoringOptions(measure=options.measure, backend="cpu")
    find_reason = partial(_find_reason, shared, engine, scoring)
    formatter = AlertFormatter(lambda: engine.board.rules.zone, find_reason, options.public_url)
    if route.for_people:
        return Notifier(route, shared, engine, formatter)
    return Webhook(
        route.url, options.webhook_secret or _load_base_secret(shared), formatter.format_line
    )


def _find_reason(
    shared: SharedWriter, engine: Engine, options: ScoringOptions, case: str, sla: str
) -> str | None:
    """Return the main reason for a case's forecast, or None if the case is no longer open."""
    with shared.reading() as snapshot:
        history = SqliteHistory(snapshot, engine.cache.fork(), may_rebuild=False)
        if sla not in (rules.name for rules in history.rules.for_slas()):
            return None
        at_us = engine.board.at_us
        to_score = choose_open_cases(history, history.current_stores(at_us, sla), at_us, options)
        to_score = to_score.only_case(case, False)
        if not len(to_score.cases):
            return None
        explanation, _ = to_score.explain()
    reason, lost = explanation.reasons[0], explanation.lost_time
    return f"{reason} They lost most time before “{lost.step}”." if lost else reason


def _load_base_secret(shared: SharedWriter) -> str:
    logging.getLogger("cbr").info(
        "webhooks use the base's key; `cbr notify %s --show-webhook-secret` prints it", shared.path
    )
    with shared.writing() as writer:
        return load_or_create_secret(writer)
