"""A channel for people, in chat, mail or any other service that Apprise supports."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from cbr.data.columns import to_datetime
from cbr.data.errors import InputError
from cbr.data.infer.zones import DAY
from cbr.data.network.addresses import Address, mask_secrets
from cbr.data.network.web import StatusError, get_retry_after_s
from cbr.data.text import sanitize
from cbr.db.writer import SharedWriter
from cbr.measures.features.queues import team_columns
from cbr.monitor.engine import Engine
from cbr.monitor.views.outlook import compute_outlook
from cbr.monitor.views.work_list import CaseSection, list_work
from cbr.retain.history import SqliteHistory
from cbr.service.verdict_table import Selection

from .markup import (
    build_card_body,
    escape_around_links,
    escape_with_backslashes,
    escape_with_entities,
    escape_with_spaces,
)
from .messages import MAX_CASES, AlertFormatter, Notification
from .replies import record_responses
from .routes import Route
from .sender import RefusedError, is_refusal

GATHER_S = 3.0
STALE_US = DAY // 2  # a morning list that is overdue by more than this is skipped
_HTTP_STATUS = re.compile(r"error=(\d{3})\b")
_SMTP_STATUS = re.compile(r"(?:\(|was refused: )(\d{3}),? b?['\"]")
_REPLY = ("Response Details", "Socket Exception", "SMTP")
_MAX_LENGTH = 20_000
_SLACK_LENGTH = 4000  # as Slack advises; it cuts an attachment's text far below Apprise's limit
_TEAMS_LENGTH = 2500  # so that a card stays below 28 KB, whatever its characters
_MARGIN = 24  # for the formatting that Apprise adds to a title, or its counter of parts
_ESCAPES = {
    "NotifyDiscord": escape_with_backslashes,
    "NotifyFluxer": escape_with_backslashes,
    "NotifyGoogleChat": escape_with_spaces,
    "NotifyGuilded": escape_with_backslashes,
    "NotifyMattermost": escape_with_backslashes,
    "NotifyRevolt": escape_with_backslashes,
    "NotifyZulip": escape_with_entities,
}
_MARKDOWN_TITLES = (
    "NotifyDiscord",
    "NotifyFluxer",
    "NotifyGuilded",
    "NotifyRevolt",
    "NotifyWorkflows",
)
_TRANSIENT_SLACK_ERRORS = {
    "fatal_error",
    "internal_error",
    "message_limit_exceeded",
    "org_login_required",
    "rate_limited",
    "ratelimited",
    "request_timeout",
    "service_unavailable",
    "team_added_to_org",
}


class Notifier:
    """A `Channel` that gathers alerts into messages, and sends the morning list."""

    def __init__(
        self, route: Route, shared: SharedWriter, engine: Engine, formatter: AlertFormatter
    ) -> None:
        self._route, self._shared, self._engine = route, shared, engine
        self._service, self.gather_s = AppriseService(route, formatter.public_url), GATHER_S
        self._formatter = replace(formatter, fits=self._service.fits)
        if self._service.is_mail:  # mail has no mentions, and people copy addresses out of it
            self._formatter = replace(self._formatter, escape=str)
        self._key = f"monitor:digest:{route.key}"
        with shared.reading() as snapshot:
            self._listed_us: int | None = snapshot.get_setting(self._key)

    def send(self, alerts: Sequence[dict[str, Any]]) -> None:
        """Send alerts as one message. The first digest also lists what to work on, if it fits."""
        message = self._formatter.format_alerts(alerts)
        if slas := {alert["sla"] for alert in alerts if alert["kind"] == "digest"}:
            board = self._engine.publication().board
            if parts := [part for name, part in board.slas.items() if name in slas]:
                work = list_work(parts, self._route.where, MAX_CASES)._replace(others=CaseSection())
                longer = self._formatter.add_work_list(message, work)
                message = longer if self._service.fits(longer) else message
        self._service.send(message)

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
        with self._shared.reading() as snapshot:
            history = SqliteHistory(snapshot, self._engine.cache.fork(), may_rebuild=False)
            outlook = compute_outlook(board, history, slas, [], 7 * DAY, selection)
            queues = [
                f"{column} {row.group or '(none)'}: {row.bottleneck}."
                for column in team_columns(history.attributes())
                for row in compute_outlook(board, history, slas[:1], [column], 7 * DAY, selection)
                if row.bottleneck
            ]
        if (overall := outlook[0].bottleneck) and not (where and queues):
            queues.insert(0, f"{'These' if where else 'All'} cases: {overall}.")
        work = list_work([board.slas[name] for name in slas], where, MAX_CASES)
        return self._formatter.format_morning_list(to_datetime(board.at_us), outlook, queues, work)


class AppriseService:
    """The Apprise service that a route's URL names. Creating it checks the URL.

    Links that begin with `public_url` are kept intact when a message is escaped.
    """

    def __init__(self, route: Route, public_url: str | None = None) -> None:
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
        self._plugin: Any = plugin
        self._apprise, self._public_url = apprise.Apprise(plugin, asset), public_url
        self._is_slack = type(plugin).__name__ == "NotifySlack"
        self._escape = _choose_escape(plugin)
        if type(plugin).__name__ == "NotifyWorkflows":
            self._prepare_teams()
        if plugin.overflow_mode == apprise.OverflowMode.UPSTREAM and not self.is_mail:
            plugin.overflow_mode = apprise.OverflowMode.SPLIT

    def _prepare_teams(self) -> None:
        """Replace the Markdown in Apprise's card by plain text, unless the user has a template."""
        plugin, build_payload = self._plugin, self._plugin.gen_payload

        def build_card(body: str, title: str = "", **options: Any) -> Any:
            payload = build_payload(body, title, **options)
            card = payload["attachments"][0]["content"]
            card["body"] = build_card_body(title, body, self._public_url)
            return payload

        if not plugin.template:
            plugin.gen_payload, plugin.body_maxlen, self._escape = build_card, _TEAMS_LENGTH, str

    def fits(self, message: Notification) -> bool:
        """Return whether the service takes a message in one piece, once it is escaped."""
        from apprise.conversion import convert_between

        plugin, (title, body) = self._plugin, self._render(message)
        has_title_in_body = plugin.title_maxlen <= 0 or plugin.overflow_amalgamate_title
        text = f"{title}\r\n{body}" if has_title_in_body else body
        if not self._escape:
            target = plugin.resolve_format("text")
            text = convert_between("text", target, text)
            text = max(text, plugin.dialect_convert(text, target), key=len)
        limit = min(plugin.body_maxlen, _SLACK_LENGTH if self._is_slack else _MAX_LENGTH)
        length = len(text.encode("utf-16-le", "replace")) // 2  # most services count in UTF-16
        return self.is_mail or length + _MARGIN * has_title_in_body <= limit

    def _render(self, message: Notification) -> Notification:
        """Escape a message, and rearrange the parts that Apprise would cut off."""
        plugin, (title, body) = self._plugin, message
        if 0 < plugin.title_maxlen < len(title):
            title, body = "cbr", f"{title}\n{body}"
        if 0 < plugin.body_max_line_count <= body.count("\n") + 1:
            body = re.sub(r"\n+", " · ", body)
        if self._escape:
            body = escape_around_links(body, self._escape, self._public_url)
            if plugin.title_maxlen <= 0 or type(plugin).__name__ in _MARKDOWN_TITLES:
                title = self._escape(title)
        return Notification(title, body)

    def send(self, message: Notification) -> None:
        """Send a message. Apprise only logs why it failed, so the error is built from its log."""
        title, body = self._render(message)
        body_format = None if self._escape else "text"  # without one, Apprise converts nothing
        with (
            record_responses() as responses,
            self._apprise.notify(
                body, title, body_format=body_format, log_level=logging.DEBUG
            ) as result,
        ):
            slack_errors = _find_slack_errors(responses) if self._is_slack else []
            if result and not slack_errors:
                return
            lines = [
                " ".join(entry.message.split())
                for entry in result.logs()
                if entry.level in ("WARNING", "ERROR") or entry.message.startswith(_REPLY)
            ]
        reason = " ".join(lines) or "it could not be sent"
        http, smtp = _HTTP_STATUS.search(reason), _SMTP_STATUS.search(reason)
        is_refused = (http and is_refusal(int(http[1]))) or (smtp and smtp[1].startswith("5"))
        if slack_errors:
            reason = f"Slack says: {', '.join(slack_errors)}"
            is_refused = _TRANSIENT_SLACK_ERRORS.isdisjoint(slack_errors)
        reason = sanitize(mask_secrets(reason, self._secrets)[:400])
        for response in reversed(responses):
            if wait_s := get_retry_after_s(response.headers):
                raise StatusError(reason, response.status_code, wait_s)
        raise RefusedError(f"refused: {reason}") if is_refused else ConnectionError(reason)


def _choose_escape(plugin: Any) -> Callable[[str], str] | None:
    """Return the function that escapes text for a service, or None to leave that to Apprise.

    Apprise escapes links too, and it takes some services for plain text that show Markdown.
    """
    from apprise import NotifyBase

    name, is_markdown = type(plugin).__name__, plugin.resolve_format("text") == "markdown"
    if name in _ESCAPES:
        return _ESCAPES[name]
    has_dialect = type(plugin).dialect_convert is not NotifyBase.dialect_convert
    return escape_with_backslashes if is_markdown and not has_dialect else None


def _find_slack_errors(responses: Sequence[Any]) -> list[str]:
    """Return the errors that Slack's API has reported with the status 200."""
    errors = []
    for response in responses:
        with suppress(ValueError, AttributeError):
            if response.status_code == 200 and (reply := response.json()).get("ok") is False:
                errors.append(str(reply.get("error")))
    return errors
