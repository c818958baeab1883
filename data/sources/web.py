"""Ask a web server. No error repeats the URL, which may hold a secret."""

from __future__ import annotations

import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

from cbr.data.text import first_line, printable

if TYPE_CHECKING:
    import httpx

_system_trust = cache(ssl.create_default_context)  # httpx's own list lacks a company's authority


@contextmanager
def request(method: str, url: str, **options: Any) -> Iterator[httpx.Response]:
    """The answer, with its body unread. Takes httpx's options, and fails with an `OSError`."""
    import httpx

    try:
        with httpx.stream(method, url, verify=_system_trust(), **options) as response:
            yield response
    except (httpx.InvalidURL, UnicodeError):
        raise ConnectionError("the URL is malformed") from None
    except (httpx.HTTPError, ImportError) as error:  # a SOCKS proxy needs a further package
        raise ConnectionError(first_line(error)) from None


def require_success(response: httpx.Response) -> None:
    if not response.is_success:
        raise ConnectionError(printable(f"HTTP {response.status_code} {response.reason_phrase}"))
