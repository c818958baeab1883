"""Chat, mail and the other services that Apprise reaches."""

from __future__ import annotations

import logging
import re

from cbr.data.errors import InputError
from cbr.data.text import sanitize
from cbr.monitor.sources.addresses import Address, masked

from .courier import RefusedError, is_final
from .routes import Route
from .wording import Note

_HTTP_STATUS = re.compile(r"error=(\d{3})\b")
_SMTP_STATUS = re.compile(r"(?:\(|was refused: )(\d{3}),? b?['\"]")
_REPLY = ("Response Details", "Socket Exception", "SMTP")


class Service:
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
        self.room = min(20_000, max(plugin.body_maxlen, 160))

    def send(self, message: Note) -> None:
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
        reason = sanitize(masked(reason, self._secrets)[:400])
        if (http and is_final(int(http[1]))) or (smtp and smtp[1].startswith("5")):
            raise RefusedError(f"refused: {reason}")
        raise ConnectionError(reason)
