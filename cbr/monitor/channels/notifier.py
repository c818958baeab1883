"""A channel for people, in chat, mail or any other service that Apprise supports."""

from __future__ import annotations

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from cbr.data.addresses import Address, mask_secrets
from cbr.data.columns import to_arrow, to_datetime, to_python
from cbr.data.errors import InputError
from cbr.data.infer.zones import DAY
from cbr.data.text import sanitize
from cbr.db.writer import SharedWriter
from cbr.measures.features.queues import team_columns
from cbr.monitor.engine import Engine
from cbr.monitor.views.outlook import compute_outlook
from cbr.retain.history import SqliteHistory
from cbr.service.verdict_table import Selection

from .messages import MAX_CASES, AlertFormatter, Notification
from .routes import Route
from .sender import RefusedError, is_refusal

GATHER_S = 3.0
STALE_US = DAY // 2  # a morning list that is overdue by more than this is skipped
_HTTP_STATUS = re.compile(r"error=(\d{3})\b")
_SMTP_STATUS = re.compile(r"(?:\(|was refused: )(\d{3}),? b?['\"]")
_REPLY = ("Response Details", "Socket Exception", "SMTP")


class Notifier:
    """A `Channel` that gathers alerts into messages, and sends the morning list."""

    def __init__(
        self, route: Route, shared: SharedWriter, engine: Engine, formatter: AlertFormatter
    ) -> None:
        self._route, self._shared, self._engine = route, shared, engine
        self._service, self.gather_s = AppriseService(route), GATHER_S
        self._formatter = replace(formatter, max_length=self._service.max_length)
        if self._service.is_mail:  # mail has no mentions, and people copy addresses out of it
            self._formatter = replace(self._formatter, escape=str)
        self._key = f"monitor:digest:{route.key}"
        with shared.reading() as snapshot:
            self._listed_us: int | None = snapshot.get_setting(self._key)

    def send(self, alerts: Sequence[dict[str, Any]]) -> None:
        self._service.send(self._formatter.format_alerts(alerts))

    def send_scheduled(self) -> bool:
        """Send the morning list if it is due. A new route waits for its next scheduled time."""
        if not self._route.digest:
            return False
        board, is_new = self._engine.board, self._listed_us is None
        due_us = self._route.digest.last_us(board.at_us, board.rules.zone)
        if self._listed_us is not None and due_us <= self._listed_us:
            return False
        try:
            if should_send := not is_new and board.at_us - due_us < STALE_US:
                self._service.send(self._write_morning_list())
        except RefusedError:
            self._mark_listed(due_us)
            raise
        self._mark_listed(due_us)
        return should_send

    def _mark_listed(self, due_us: int) -> None:
        self._listed_us = due_us
        with self._shared.writing() as writer:
            writer.set_setting(self._key, due_us)

    def _write_morning_list(self) -> Notification:
        board, where = self._engine.publication().board, self._route.where
        slas, selection = self._route.slas or list(board.slas), Selection(where=where)
        urgent = Selection(("at_risk", "overdue"), where=where)
        table, rows = urgent.rows([board.slas[name] for name in slas])
        with self._shared.reading() as snapshot:
            history = SqliteHistory(snapshot, self._engine.cache.fork(), may_rebuild=False)
            outlook = compute_outlook(board, history, slas, None, 7 * DAY, selection)
            queues = [
                f"{column} {row.group}: {row.bottleneck}."
                for column in team_columns(history.attributes())
                for row in compute_outlook(board, history, slas[:1], column, 7 * DAY, selection)
                if row.bottleneck
            ]
        if (overall := outlook[0].bottleneck) and not (where and queues):
            queues.insert(0, f"{'These' if where else 'All'} cases: {overall}.")
        verdicts = to_python(table.take(to_arrow(rows[:MAX_CASES])))
        return self._formatter.format_morning_list(
            to_datetime(board.at_us), outlook, queues, verdicts, len(rows)
        )


class AppriseService:
    """The Apprise service that a route's URL names. Creating it checks the URL."""

    def __init__(self, route: Route) -> None:
        import apprise

        log = logging.getLogger("apprise")
        log.propagate = False  # its messages contain URLs
        log.setLevel(logging.DEBUG)  # a service's reply is only logged at this level
        address = Address.parse(route.url)
        self._secrets = address.secrets(in_path=True)
        asset = apprise.AppriseAsset(app_id="cbr", app_desc="cbr monitor", async_mode=False)
        asset.image_url_mask = asset.image_url_logo = ""
        self.is_mail = address.scheme.lower().startswith("mailto")
        # A mail password may need escaping. In other URLs, an `@` does not always end a login.
        url = address.with_login if self.is_mail else route.url
        plugin = apprise.Apprise.instantiate(url, asset)
        if plugin is None:
            raise InputError(
                f"Apprise cannot use the URL of the channel {route.name!r}: see its page for that "
                "service. For a plain HTTP receiver, give json://HOST/PATH, or a webhook"
            )
        self._apprise = apprise.Apprise(plugin, asset)
        self.max_length = min(20_000, max(plugin.body_maxlen, 160))

    def send(self, message: Notification) -> None:
        """Send a message. Apprise only logs why it failed, so the error is built from its log."""
        with self._apprise.notify(
            message.body, message.title, body_format="text", log_level=logging.DEBUG
        ) as result:
            if result:
                return
            lines = [
                " ".join(entry.message.split())
                for entry in result.logs()
                if entry.level in ("WARNING", "ERROR") or entry.message.startswith(_REPLY)
            ]
        reason = " ".join(lines) or "it could not be sent"
        http, smtp = _HTTP_STATUS.search(reason), _SMTP_STATUS.search(reason)
        reason = sanitize(mask_secrets(reason, self._secrets)[:400])
        if (http and is_refusal(int(http[1]))) or (smtp and smtp[1].startswith("5")):
            raise RefusedError(f"refused: {reason}")
        raise ConnectionError(reason)
