"""Refuse foreign hosts and origins, and any request without the token."""

from __future__ import annotations

import hmac
import re

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cbr.monitor.options import MonitorOptions, is_loopback

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


class Guard:
    """Refuses other hosts and origins and any request without the token. Adds security headers."""

    def __init__(self, app: ASGIApp, options: MonitorOptions) -> None:
        self._app, self._options = app, options
        self._named = {name.lower() for name in options.allow_host}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        refusal = self._refusal(scope) if scope["type"] == "http" else None
        await (refusal or self._app)(scope, receive, send_with_headers)

    def _refusal(self, scope: Scope) -> Response | None:
        """Return the error response for a request, or None if it is allowed."""
        headers, token, path = Headers(scope=scope), self._options.token, scope["path"]
        host = headers.get("host", "").lower()
        # Beyond loopback the machine's names are unknown, but the token defeats DNS rebinding.
        checks_host = is_loopback(self._options.host) or self._named
        if checks_host and not is_loopback(_name(host)) and _name(host) not in self._named:
            return _refused(403, "the Host header is not allowed; see --allow-host")
        origin = headers.get("origin", f"//{host}").lower().partition("//")[2]
        if origin != host and _name(origin) not in self._named:
            return _refused(403, "the Origin header is not allowed; see --allow-host")
        read_token = self._options.read_token
        authorization = headers.get("authorization", "").encode("latin-1")
        if not token or hmac.compare_digest(authorization, f"Bearer {token}".encode()):
            return None
        if read_token and hmac.compare_digest(authorization, f"Bearer {read_token}".encode()):
            reads = scope["method"] in ("GET", "HEAD") or path in ("/classify", "/predict")
            return None if reads else _refused(403, "this token may only read")
        if path == "/" or path.startswith("/static/"):  # the page has no data in it
            return None
        if path == "/healthz" and not authorization:
            scope.setdefault("state", {})["anonymous"] = True  # the route gives only the status
            return None
        return _refused(401, "give the token as `Authorization: Bearer TOKEN`; see --token")


def _name(host: str) -> str:
    return re.sub(r":\d+$", "", host).strip("[]")


def _refused(status: int, detail: str) -> Response:
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else None
    return JSONResponse({"detail": detail}, status, headers)
