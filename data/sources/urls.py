"""Download a log from an HTTP URL."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from cbr.data.errors import InputError
from cbr.data.formats.chunks import RawChunk
from cbr.data.formats.streams import ByteStream
from cbr.data.options import ReadOptions
from cbr.data.web import request, require_success

from .detect import split_stream

_TIMEOUT_S = 60


def split_url(
    url: str,
    open_stream: Callable[[Callable[[int], bytes]], ByteStream],
    options: ReadOptions,
    has_events: bool,
) -> Iterator[RawChunk]:
    """Split the log at a URL into chunks. `open_stream` wraps a function that reads bytes."""
    headers = {"Accept-Encoding": "identity"}  # we decompress it ourselves, within our limits
    try:
        with request(
            "GET", url, headers=headers, timeout=_TIMEOUT_S, follow_redirects=True
        ) as response:
            require_success(response)
            parts = response.iter_raw()
            options = replace(options, encoding=options.encoding or response.charset_encoding)
            yield from split_stream(open_stream(lambda _: next(parts, b"")), options, has_events)
    except ConnectionError as error:
        raise InputError(f"cannot download it: {error}") from None
