"""Download a log from an HTTP URL, with all of its pages."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from cbr.data.errors import InputError
from cbr.data.formats.chunks import RawChunk
from cbr.data.formats.streams import ByteStream
from cbr.data.network.addresses import Address
from cbr.data.network.web import request, require_success
from cbr.data.options import ReadOptions
from cbr.data.text import error_text

from .detect import split_stream
from .pages import PageChecker, find_next_link, has_paging_headers

if TYPE_CHECKING:
    import httpx

MAX_PAGES = 10_000
_MAX_REDIRECTS = 20
_TIMEOUT_S = 60


class Page(NamedTuple):
    """One answer of a server. `read` returns its next bytes, and none at its end."""

    read: Callable[[int], bytes]
    encoding: str | None


class Download:
    """One download of a URL, which follows redirects and links to further pages.

    The login and the headers go only to the URL's own server.

    Attributes:
        etag: Identifies the whole answer. The download updates it, and sets it to None for an
            answer in pages, because the first page may stay the same while another changes.
    """

    def __init__(
        self, address: Address, headers: Mapping[str, str] | None = None, etag: str | None = None
    ) -> None:
        import httpx

        self.etag = etag
        self._url, self._login, self._headers = address.url, address.login, dict(headers or {})
        self._cookies = httpx.Cookies()

    def fetch_pages(self, options: ReadOptions) -> Iterator[Page]:
        """Yield each page, or none if the ETag still holds. Read one before asking for the next.

        An answer that turns out to be incomplete raises an `InputError` in place of its last page.
        """
        checker, visited = PageChecker(self._url, options), set[str]()
        for _ in range(MAX_PAGES):
            with self._request() as response:
                next_url = find_next_link(response)
                if self.etag and response.status_code == 304:
                    if not next_url:
                        return
                    self.etag = None  # the first page is unchanged, but a second has appeared
                    continue
                require_success(response)
                is_paged = bool(visited) or has_paging_headers(response)
                self.etag = None if is_paged else response.headers.get("ETag")
                if (url := str(response.url)) in visited:
                    raise InputError("its links to the next page go round in a circle")
                visited.add(url)
                body = checker.check(response, _open_body(response), is_last=not next_url)
                yield Page(body.read, response.charset_encoding)
            if not next_url:
                return
            self._move(response.url, next_url)
        raise InputError(f"it has more than {MAX_PAGES:,} pages, which is the limit")

    @contextmanager
    def _request(self) -> Iterator[httpx.Response]:
        """Request the current URL, and follow any redirects."""
        headers = {"Accept-Encoding": "identity"}  # we decompress it ourselves, within our limits
        headers |= {"If-None-Match": self.etag} if self.etag else {}
        for _ in range(_MAX_REDIRECTS):
            with request(
                "GET",
                self._url,
                headers=headers | self._headers,
                auth=self._login,
                cookies=self._cookies,
                timeout=_TIMEOUT_S,
            ) as response:
                self._cookies.extract_cookies(response)
                if response.next_request is None:
                    yield response
                    return
            self._move(response.url, response.next_request.url)
        raise ConnectionError("too many redirects")

    def _move(self, old: httpx.URL, new: httpx.URL) -> None:
        """Go on to another URL, and drop the secrets if it is on another server."""
        self._url = str(new)
        if new.netloc != old.netloc or new.scheme not in (old.scheme, "https"):
            self._login, self._headers = None, {}


def _open_body(response: httpx.Response) -> ByteStream:
    """Return a response's body as a stream, whose failures are `ConnectionError`s."""
    import httpx

    parts = response.iter_raw()

    def read(_: int) -> bytes:
        try:
            return next(parts, b"")
        except httpx.HTTPError as error:
            raise ConnectionError(error_text(error)) from None

    return ByteStream(read, [])


def split_pages(
    pages: Iterable[Page],
    open_stream: Callable[[Callable[[int], bytes]], ByteStream],
    options: ReadOptions,
    has_events: bool,
) -> Iterator[RawChunk]:
    """Split the pages of one log into chunks. `open_stream` wraps a function that reads bytes."""
    for number, page in enumerate(pages):
        stream = open_stream(page.read)
        if number:
            stream.notes = []  # the user is told the format once
        if stream.peek(1):
            page_options = replace(options, encoding=options.encoding or page.encoding)
            yield from split_stream(stream, page_options, has_events)


def split_url(
    url: str,
    open_stream: Callable[[Callable[[int], bytes]], ByteStream],
    options: ReadOptions,
    has_events: bool,
) -> Iterator[RawChunk]:
    """Download the log at a URL, and split it into chunks."""
    pages = Download(Address.parse(url)).fetch_pages(options)
    try:
        yield from split_pages(pages, open_stream, options, has_events)
    except ConnectionError as error:
        raise InputError(f"cannot download it: {error}") from None
