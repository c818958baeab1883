"""Deliver the alerts in one channel's outbox, each at least once, on a thread of its own."""

from __future__ import annotations

import logging
import threading
import time
from collections import Counter
from collections.abc import Sequence
from typing import Any, Protocol

from cbr.data.network.web import StatusError
from cbr.data.text import error_text
from cbr.db import ledger
from cbr.db.writer import SharedWriter
from cbr.monitor.alerts import as_alert

from .routes import Route

POLL_S = 0.25
MAX_PAUSE_S = 60
SLOW_S = 5.0  # a slower answer is reported in the monitor's health
MAX_REFUSALS = 3  # after this many attempts, a refused alert is set aside
RETRY_REFUSED_S = 3600.0  # the minimum time between retries of the alerts that were set aside
_MAX_GATHERED = 900  # alerts in one message


class RefusedError(ConnectionError):
    """The receiver has refused a message, so sending it again will not help."""


def is_refusal(status: int) -> bool:
    """Return whether an HTTP status means that a retry would fail too."""
    return 400 <= status < 500 and status not in (408, 409, 423, 425, 429)


class Channel(Protocol):
    """A destination for alerts. Its methods fail with an `OSError` that holds no secret."""

    gather_s: float  # how long to gather alerts into one message; 0 sends each on its own

    def send(self, alerts: Sequence[dict[str, Any]]) -> None: ...

    def send_scheduled(self) -> bool:
        """Send any scheduled message that is due, and return whether there was one."""


class AlertSender:
    """Empties one channel's outbox, and waits longer after each failure."""

    def __init__(self, shared: SharedWriter, route: Route, channel: Channel) -> None:
        self._shared, self.route, self._channel = shared, route, channel
        self._error: str | None = None
        self._sending_since_s: float | None = None
        self._retry_at_s, self._may_be_fixed = time.monotonic(), True

    @property
    def error(self) -> str | None:
        since_s = self._sending_since_s
        if not self._error and since_s and time.monotonic() - since_s > SLOW_S:
            return f"no answer for {time.monotonic() - since_s:.0f} s"
        return self._error

    def status(self, outbox: Counter[tuple[str, bool]]) -> dict[str, Any]:
        """Return the channel's entry in the monitor's health."""
        error, key = self.error, self.route.key
        counts = {"unsent": outbox[key, False], "refused": outbox[key, True]}
        if not error and (count := counts["refused"]):
            error = f"it refused {count:,} alert{'s' * (count > 1)} that nobody has acknowledged"
        return {"name": self.route.name, "ok": error is None, "error": error, **counts}

    def run(self, stop: threading.Event) -> None:
        pause_s, wait_s, is_internal = POLL_S, 0.0, False
        while not stop.wait(max(pause_s, wait_s)):
            try:
                self._retry_refused()
                while self._deliver(stop):
                    pass
                if (not stop.is_set() and self._channel.send_scheduled()) or is_internal:
                    self._error, is_internal = None, False
                pause_s, wait_s = POLL_S, 0.0
            except Exception as error:  # any failure is reported, and the thread carries on
                is_internal = not isinstance(error, ConnectionError)  # a locked base, say
                message = error_text(error) if is_internal else str(error)
                if message != self._error:
                    logging.getLogger("cbr").warning("%s: %s", self.route.name, message)
                self._error, pause_s = message, min(2 * pause_s, MAX_PAUSE_S)
                wait_s = error.wait_s if isinstance(error, StatusError) else 0.0
                if isinstance(error, RefusedError):  # the receiver is up, and may take other alerts
                    pause_s = min(pause_s, 1.0)

    def _retry_refused(self) -> None:
        """Retry the refused alerts at the start, and after the channel has accepted others."""
        if self._may_be_fixed and time.monotonic() >= self._retry_at_s:
            with self._shared.writing() as writer:
                ledger.retry_refused(writer.connection, self.route.key)
            self._retry_at_s, self._may_be_fixed = time.monotonic() + RETRY_REFUSED_S, False

    def _read_unsent(self, limit: int) -> list[dict[str, Any]]:
        with self._shared.reading() as snapshot:
            rows = ledger.find_unsent(snapshot.connection, self.route.key, limit)
            return list(map(as_alert, rows))

    def _deliver(self, stop: threading.Event) -> bool:
        """Send some alerts and record what became of them. Return whether there were any."""
        if not (alerts := self._read_unsent(20)) or stop.wait(self._channel.gather_s):
            return False
        messages = (
            [self._read_unsent(_MAX_GATHERED)] if self._channel.gather_s else [[a] for a in alerts]
        )
        sent: list[int] = []
        failed: list[int] = []
        give_up_at = None
        try:
            for message in filter(None, messages):
                failed, self._sending_since_s = [alert["id"] for alert in message], time.monotonic()
                self._channel.send(message)
                sent, failed, self._error = sent + failed, [], None
                self._may_be_fixed = True
        except RefusedError:
            give_up_at = MAX_REFUSALS
            raise
        finally:
            self._sending_since_s = None
            with self._shared.writing() as writer:
                ledger.mark_sent(writer.connection, self.route.key, sent)
                refused = ledger.mark_failed(writer.connection, self.route.key, failed, give_up_at)
            if refused:
                logging.getLogger("cbr").warning(
                    "%s: these alerts were refused, and are not delivered: %s",
                    self.route.name,
                    ", ".join(map(str, refused)),
                )
        return True
