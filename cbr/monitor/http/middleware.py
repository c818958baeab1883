"""Middleware that checks each request's host, origin and caller, and handles trusted proxies."""

from __future__ import annotations

import re
from collections.abc import Sequence
from ipaddress import IPv6Address, ip_address, ip_network
from typing import NamedTuple

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import cookie_parser
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.middleware.proxy_headers import ProxyHeadersMiddleware

from cbr.data.network.addresses import is_loopback
from cbr.monitor.options import MonitorOptions

from .sessions import Access, Sessions

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}
MAX_NAME = 200
# Another site cannot add a header to a request without asking first, which the monitor refuses.
_OWN_PAGE = "X-CBR-Dashboard"


class Caller(NamedTuple):
    """Who has sent a request. Routes find these fields in `request.state`.

    `user` and `cookie` are set only for someone who is signed in.
    """

    access: Access | None
    user: str | None = None
    cookie: str | None = None


class AccessGuard:
    """Refuses other hosts and origins, and requests without a token or a session.

    It also adds security headers.
    """

    def __init__(self, app: ASGIApp, options: MonitorOptions, sessions: Sessions) -> None:
        self._app, self._options, self._sessions = app, options, sessions
        self._allowed = {name.lower() for name in options.allow_host}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        refusal = self._check(scope) if scope["type"] == "http" else None
        await (refusal or self._app)(scope, receive, send_with_headers)

    def _check(self, scope: Scope) -> Response | None:
        """Return the error response for a request, or None if it is allowed."""
        headers, path = Headers(scope=scope), scope["path"]
        host = headers.get("host", "").lower()
        # Beyond loopback the machine's names are unknown, but the token defeats DNS rebinding.
        checks_host = is_loopback(self._options.host) or self._allowed
        if (
            checks_host
            and not is_loopback(_hostname(host))
            and _hostname(host) not in self._allowed
        ):
            return _refuse(403, "the Host header is not allowed; see --allow-host")
        origin = headers.get("origin", f"//{host}").lower().partition("//")[2]
        if origin != host and _hostname(origin) not in self._allowed:
            return _refuse(403, "the Origin header is not allowed; see --allow-host")
        caller = self._identify(headers)
        scope.setdefault("state", {}).update(caller._asdict())
        is_safe = scope["method"] in ("GET", "HEAD")
        if caller.cookie and not is_safe and _OWN_PAGE not in headers:
            return _refuse(403, f"a request with a cookie needs the header {_OWN_PAGE}")
        if caller.access == "write" or path == "/session":
            return None
        if caller.access == "read":
            reads = is_safe or path in ("/classify", "/predict")
            return None if reads else _refuse(403, "this token may only read")
        if path == "/" or path.startswith("/static/"):  # the page has no data in it
            return None
        if path == "/healthz" and "authorization" not in headers:  # the route gives only the status
            return None
        return _refuse(401, "give the token as `Authorization: Bearer TOKEN`; see --token")

    def _identify(self, headers: Headers) -> Caller:
        """Identify the caller by a token, or else by a cookie that no other site has caused."""
        if not self._options.token:
            return Caller("write")
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if scheme == "Bearer":  # any other scheme is meant for a proxy
            return Caller(self._sessions.check_token(token.encode("latin-1")))
        # `SameSite` does not keep out a neighbouring host or port, but browsers name the relation.
        if headers.get("sec-fetch-site", "none") not in ("same-origin", "none"):
            return Caller(None)
        cookies = cookie_parser("; ".join(headers.getlist("cookie")))
        cookie = cookies.get(self._sessions.cookie_name, "")
        session = self._sessions.find(cookie)
        return Caller(*session, cookie) if session else Caller(None)


def _hostname(host: str) -> str:
    return re.sub(r":\d+$", "", host).strip("[]")


def _refuse(status: int, detail: str) -> Response:
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else None
    return JSONResponse({"detail": detail}, status, headers)


class TrustedProxies:
    """Accepts the forwarding headers of trusted proxies, and of nobody else.

    It sets `request.state.proxy_user`, and the client's address from `X-Forwarded-For`. It must see
    the true peer, so the server's own handling of these headers has to be off.
    """

    def __init__(self, app: ASGIApp, addresses: Sequence[str]) -> None:
        self._networks = [ip_network(address, strict=False) for address in addresses]
        self._app: ASGIApp = ProxyHeadersMiddleware(app, list(map(str, self._networks)))  # type: ignore[arg-type, assignment]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            scope.setdefault("state", {})["proxy_user"] = self._find_user(scope)
        await self._app(scope, receive, send)

    def _find_user(self, scope: Scope) -> str | None:
        names = Headers(scope=scope).getlist("x-forwarded-user")
        if not names or not self._networks:
            return None
        peer = ip_address(scope["client"][0])
        peer = (isinstance(peer, IPv6Address) and peer.ipv4_mapped) or peer
        if not any(peer in network for network in self._networks):
            return None
        # If the client sent this header too, the proxy's value is the last.
        return names[-1].encode("latin-1").decode(errors="replace")[:MAX_NAME]
