"""Believe the forwarding headers of trusted proxies, and of nobody else."""

from __future__ import annotations

from collections.abc import Sequence
from ipaddress import IPv6Address, ip_address, ip_network

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.middleware.proxy_headers import ProxyHeadersMiddleware

MAX_NAME = 200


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
            scope.setdefault("state", {})["proxy_user"] = self._user(scope)
        await self._app(scope, receive, send)

    def _user(self, scope: Scope) -> str | None:
        names = Headers(scope=scope).getlist("x-forwarded-user")
        if not names or not self._networks:
            return None
        peer = ip_address(scope["client"][0])
        peer = (isinstance(peer, IPv6Address) and peer.ipv4_mapped) or peer
        if not any(peer in network for network in self._networks):
            return None
        # If the client sent this header too, the proxy's value is the last.
        return names[-1].encode("latin-1").decode(errors="replace")[:MAX_NAME]
