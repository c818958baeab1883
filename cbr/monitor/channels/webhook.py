"""A channel for programs, which posts each alert as signed JSON."""

from __future__ import annotations

import hmac
import secrets
from collections.abc import Callable, Sequence
from typing import Any

from cbr.data.network.addresses import Address, mask_secrets
from cbr.data.network.web import get_retry_after_s, request, require_success
from cbr.data.text import sanitize, to_json
from cbr.db.writer import Writer

from .sender import RefusedError, is_refusal

TIMEOUT_S = 10
_SECRET_SETTING = "monitor:webhook_secret"


class Webhook:
    """A `Channel` that posts to a URL. `describe` gives each alert's `text` field."""

    gather_s = 0.0

    def __init__(self, url: str, secret: str, describe: Callable[[dict[str, Any]], str]) -> None:
        self._address, self._secret, self._describe = Address.parse(url), secret.encode(), describe
        self._hidden = [secret, *self._address.secrets(in_path=True)]  # a reply may repeat them

    def send(self, alerts: Sequence[dict[str, Any]]) -> None:
        for alert in alerts:
            self._post(alert["id"], to_json(alert | {"text": self._describe(alert)}).encode())

    def send_scheduled(self) -> bool:
        return False

    def _post(self, alert_id: int, body: bytes) -> None:
        headers = {
            "Content-Type": "application/json",
            "X-CBR-Alert": str(alert_id),
            "X-CBR-Signature": "sha256=" + hmac.new(self._secret, body, "sha256").hexdigest(),
        }
        url = self._address.with_login
        # Redirects are not followed: they would turn the POST into a GET, which delivers nothing.
        with request("POST", url, content=body, headers=headers, timeout=TIMEOUT_S) as response:
            if is_refusal(response.status_code) and not get_retry_after_s(response.headers):
                reply = sanitize(
                    mask_secrets(next(response.iter_text(2000), ""), self._hidden)[:200]
                )
                raise RefusedError(f"refused with HTTP {response.status_code}: {reply}")
            require_success(response)


def send_test(url: str, secret: str, message: str) -> None:
    """Post an alert of the kind `test`, whose id no real alert has."""
    alert = {"id": 0, "kind": "test", "case": None, "message": message}
    Webhook(url, secret, lambda _: message).send([alert])


def load_or_create_secret(writer: Writer) -> str:
    """Return the base's own key for signatures, and create it on first use."""
    if not (secret := writer.get_setting(_SECRET_SETTING)):
        writer.set_setting(_SECRET_SETTING, secret := secrets.token_hex(16))
    return str(secret)
