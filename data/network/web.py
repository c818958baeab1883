"""Send HTTP requests. No error repeats the URL, which may hold a secret."""

from __future__ import annotations

import ssl
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from email.utils import mktime_tz, parsedate_tz
from functools import cache
from importlib.metadata import version
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from cbr.data.text import error_text, sanitize

from .addresses import is_loopback

if TYPE_CHECKING:
    import httpx

_MAX_WAIT_S = 3600.0
_get_ssl_context = cache(ssl.create_default_context)  # httpx's default omits company certificates


class StatusError(ConnectionError):
    """An HTTP response that reports a failure. `wait_s` is what its `Retry-After` asks for."""

    def __init__(self, message: str, status: int, wait_s: float = 0.0) -> None:
        super().__init__(sanitize(message))
        self.status, self.wait_s = status, wait_s


@cache
def get_user_agent() -> str:
    return f"cbr-monitor/{version('cbr-monitor')}"


@contextmanager
def request(method: str, url: str, **options: Any) -> Iterator[httpx.Response]:
    """Send a request with httpx's options, and yield the response with its body unread.

    Any failure is raised as an `OSError`.
    """
    import httpx

    options["headers"] = {"User-Agent": get_user_agent(), **options.get("headers", {})}
    try:
        with httpx.stream(method, url, verify=_get_ssl_context(), **options) as response:
            yield response
    except (httpx.InvalidURL, UnicodeError):
        raise ConnectionError("the URL is malformed") from None
    except (httpx.HTTPError, ImportError) as error:  # a SOCKS proxy needs a further package
        raise ConnectionError(error_text(error)) from None


def open_client(url: str, timeout_s: float) -> httpx.Client:
    """Return a client that keeps its connections to a server. Loopback never goes by a proxy."""
    import httpx

    return httpx.Client(
        headers={"User-Agent": get_user_agent()},
        verify=_get_ssl_context(),
        timeout=timeout_s,
        trust_env=not is_loopback(urlsplit(url).hostname or ""),
    )


def require_success(response: httpx.Response) -> None:
    """Raise a `StatusError` unless the response has a 2xx status."""
    if not response.is_success:
        message = f"HTTP {response.status_code} {response.reason_phrase}"
        raise StatusError(
            message, response.status_code, _parse_retry_after(response.headers.get("Retry-After"))
        )


def get_retry_after_s(headers: Mapping[str, str]) -> float:
    """Return how long a response's `Retry-After` asks to wait, or 0 if it has none."""
    return _parse_retry_after(headers.get("Retry-After"))


def _parse_retry_after(retry_after: str | None) -> float:
    if retry_after and retry_after.isdecimal():
        return min(float(retry_after), _MAX_WAIT_S)
    date = parsedate_tz(retry_after)
    return min(max(0.0, mktime_tz(date) - time.time()), _MAX_WAIT_S) if date else 0.0
