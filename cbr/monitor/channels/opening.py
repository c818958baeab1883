"""Open the channel that a route leads to."""

from __future__ import annotations

import logging

from cbr.db.writer import SharedWriter
from cbr.monitor.engine import Engine
from cbr.monitor.options import MonitorOptions
from cbr.retain.history import SqliteHistory

from .courier import Channel
from .notifier import Notifier, main_reason
from .routes import Route
from .webhook import Webhook, stored_secret
from .wording import Wording


def open_channel(
    route: Route, shared: SharedWriter, engine: Engine, options: MonitorOptions
) -> Channel:
    """Check a route against the base, and return the channel that sends its alerts."""

    def reason(case: str, sla: str) -> str | None:
        with shared.reading() as snapshot:
            store = SqliteHistory(snapshot, engine.cache.fork(), may_rebuild=False)
            return main_reason(store, engine.board.at_us, case, sla, options.measure)

    with shared.reading() as snapshot:
        route.check(SqliteHistory(snapshot, engine.cache))
    wording = Wording(lambda: engine.board.rules.zone, reason, options.public_url)
    if route.for_people:
        return Notifier(route, shared, engine, wording)
    return Webhook(route.url, options.webhook_secret or _base_secret(shared), wording.line)


def _base_secret(shared: SharedWriter) -> str:
    logging.getLogger("cbr").info(
        "webhooks use the base's key; `cbr notify %s --show-webhook-secret` prints it", shared.path
    )
    with shared.writing() as writer:
        return stored_secret(writer)
