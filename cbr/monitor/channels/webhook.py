"""Deliver the outbox: each alert at least once, signed."""

from __future__ import annotations

import hmac
import logging
import secrets
import threading

from cbr.data.sources.web import request, require_success
from cbr.data.text import first_line, to_json
from cbr.db import ledger
from cbr.db.shared import SharedWriter
from cbr.db.snapshot import reading
from cbr.monitor.alerts import as_alert

TIMEOUT_S = 10
LONGEST_PAUSE_S = 60
_SECRET = "monitor:webhook_secret"


class Webhook:
    def __init__(self, shared: SharedWriter, url: str, secret: str | None) -> None:
        self._shared, self._url = shared, url
        self._secret = (secret or self._own_secret()).encode()
        self.error: str | None = None

    def run(self, stop: threading.Event) -> None:
        pause_s = 0.25
        while not stop.wait(pause_s):
            try:
                self.error = None
                while self._deliver() and not stop.is_set():
                    pass
                pause_s = 0.25
            except (OSError, ValueError) as error:
                self.error, pause_s = first_line(error), min(2 * pause_s, LONGEST_PAUSE_S)
                logging.getLogger("cbr").warning("webhook: %s; it will be tried again", self.error)

    def _deliver(self) -> bool:
        with reading(self._shared.path) as snapshot:
            rows = ledger.unsent(snapshot.connection, 20)
        sent: list[int] = []
        try:
            for row in rows:
                self._post(row.id, to_json(as_alert(row)).encode())
                sent.append(row.id)
        finally:
            if rows:
                with self._shared.writing() as writer:
                    failed = rows[len(sent)].id if len(sent) < len(rows) else None
                    ledger.note_attempts(writer.connection, sent, failed)
        return bool(rows)

    def _post(self, number: int, body: bytes) -> None:
        headers = {
            "Content-Type": "application/json",
            "X-CBR-Alert": str(number),
            "X-CBR-Signature": "sha256=" + hmac.new(self._secret, body, "sha256").hexdigest(),
        }
        # No redirect is followed: it would turn the POST into a GET, whose success is no delivery.
        with request("POST", self._url, content=body, headers=headers, timeout=TIMEOUT_S) as answer:
            require_success(answer)

    def _own_secret(self) -> str:
        with self._shared.writing() as writer:
            secret: str = writer.setting(_SECRET) or secrets.token_hex(16)
            writer.remember(_SECRET, secret)
        logging.getLogger("cbr").info("no --webhook-secret: alerts are signed with %s", secret)
        return secret
