"""Observe the HTTP responses that Apprise receives, since it reports no headers to its caller."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any

_responses = ContextVar[list[Any] | None]("responses", default=None)


@contextmanager
def record_responses() -> Iterator[list[Any]]:
    """Yield a list that gets each response of the `requests` library within this block."""
    _install_recorder()
    responses: list[Any] = []
    token = _responses.set(responses)
    try:
        yield responses
    finally:
        _responses.reset(token)


@cache
def _install_recorder() -> None:
    """Wrap the method that all requests pass. Apprise's plugins accept no session and no hook."""
    import requests

    send = requests.Session.send

    @wraps(send)
    def send_and_record(*arguments: Any, **options: Any) -> Any:
        response = send(*arguments, **options)
        if (responses := _responses.get()) is not None:
            responses.append(response)
        return response

    requests.Session.send = send_and_record  # type: ignore[method-assign]
