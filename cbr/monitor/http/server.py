"""Serve a monitor's routes and its dashboard."""

from __future__ import annotations

import logging
import mimetypes
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

import uvicorn
from fastapi import Depends, FastAPI
from fastapi.responses import FileResponse, JSONResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles

from cbr.data.errors import InputError, Option
from cbr.data.text import error_text
from cbr.monitor.monitor import Monitor
from cbr.monitor.options import MonitorOptions
from cbr.retrieve.cache import Cache

from .dependencies import check_parameters, handle_input_error
from .middleware import AccessGuard, TrustedProxies
from .routes import ROUTERS
from .routes.plan import PlanQueue
from .schemas import ANY_ROUTE, describe_errors, describe_text
from .sessions import Sessions

_STATIC = Path(__file__).parents[1] / "static"
_log = logging.getLogger("cbr")


def create_app(monitor: Monitor) -> FastAPI:
    """Create the FastAPI application for a running monitor."""
    # Windows reads media types from its registry, where other programs may have left wrong ones.
    for suffix, kind in {".js": "javascript", ".css": "css", ".html": "html"}.items():
        mimetypes.add_type(f"text/{kind}", suffix)
    app = _create_routes(has_token := bool(monitor.options.token))
    document = _describe_routes(has_token)
    app.openapi = lambda: document  # type: ignore[method-assign]
    app.state.monitor, app.state.body_bytes = monitor, 0
    app.state.sessions = Sessions(monitor.shared, monitor.options)
    # The outcomes of finished cases are kept between requests. Each route reads other columns.
    app.state.report_cache, app.state.ticket_cache = Cache(None), Cache(None)
    app.state.plan_queue = PlanQueue()
    app.add_middleware(AccessGuard, options=monitor.options, sessions=app.state.sessions)
    app.add_middleware(TrustedProxies, addresses=monitor.options.trusted_proxy)
    app.add_exception_handler(InputError, handle_input_error)
    app.add_api_route("/openapi.json", lambda: JSONResponse(document), include_in_schema=False)
    app.add_route("/", lambda _: FileResponse(_STATIC / "index.html"), include_in_schema=False)
    app.mount("/static", StaticFiles(directory=_STATIC))
    return app


def _create_routes(has_token: bool) -> FastAPI:
    dependencies = [Depends(check_parameters)]
    if has_token:  # only for the OpenAPI document: `AccessGuard` checks the token
        dependencies.append(Depends(HTTPBearer(scheme_name="bearer", auto_error=False)))
    # FastAPI's own documentation pages would load scripts from elsewhere.
    app = FastAPI(
        title="cbr monitor",
        version="1",
        openapi_url=None,
        dependencies=dependencies,
        responses=describe_errors(*ANY_ROUTE),
    )
    for router in ROUTERS:
        app.include_router(router)
    return app


@cache
def _describe_routes(has_token: bool) -> dict[str, Any]:
    """Return the OpenAPI document, which takes about a second to make."""
    document = _create_routes(has_token).openapi()
    # FastAPI describes a stream with `itemSchema`, which is not valid in its OpenAPI 3.1 document.
    stream = document["paths"]["/stream"]["get"]["responses"]["200"]
    stream |= describe_text("text/event-stream")[200]
    return document


def serve(
    path: Path, options: MonitorOptions, ready: Callable[[Monitor], None] | None = None
) -> None:
    """Run a monitor until it is interrupted. `ready` is called just before requests are served."""
    _check_certificate(options)
    with bind_socket(options) as listener, Monitor(path, options) as monitor:
        host, port = listener.getsockname()[:2]
        listener.listen()
        scheme = "https" if options.tls_cert else "http"
        url = f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"
        settings = f"clock {options.clock}; backend {monitor.engine.last_result.backend}"
        _log.info("monitoring %s at %s (%s); Ctrl-C stops it", path, url, settings)
        if advice := monitor.advice():
            _log.warning("%s", advice)
        if ready:
            ready(monitor)
        config = uvicorn.Config(
            create_app(monitor),
            log_level="warning",
            log_config=None,
            proxy_headers=False,  # see `TrustedProxies`
            timeout_graceful_shutdown=5,
            ssl_certfile=options.tls_cert,
            ssl_keyfile=options.tls_key,
        )
        with suppress(KeyboardInterrupt):
            _Server(config, monitor).run([listener])


def _check_certificate(options: MonitorOptions) -> None:
    try:
        if options.tls_cert:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(options.tls_cert, options.tls_key, password="")
    except OSError as error:
        need = f" take PEM files that belong together, without a password ({error_text(error)})"
        raise InputError(Option("tls_cert"), " and ", Option("tls_key"), need) from None


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, monitor: Monitor) -> None:
        super().__init__(config)
        self._monitor = monitor

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """End the streams, which would delay the shutdown.

        Unlike Uvicorn's handler, this does not raise the signal again, so the base is closed
        properly.
        """
        self._monitor.stop.set()
        self.force_exit, self.should_exit = self.should_exit, True


def bind_socket(options: MonitorOptions) -> socket.socket:
    """Bind the port. Call this before the slow start, so that a port in use is reported at once."""
    listener = socket.socket(socket.AF_INET6 if ":" in options.host else socket.AF_INET)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        listener.bind((options.host, options.port))
    except (OSError, OverflowError) as error:
        listener.close()
        problem = f"cannot listen on {options.host}:{options.port} ({error_text(error)})"
        raise InputError(f"{problem}: see ", Option("host"), " and ", Option("port")) from None
    return listener
