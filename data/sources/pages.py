"""Tell whether the answer of a web API is a whole list, or only a part of it."""

from __future__ import annotations

import io
import json
import re
import zlib
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from cbr.data.errors import InputError
from cbr.data.formats.streams import ByteStream
from cbr.data.infer.cells import JsonNumber, to_json_text
from cbr.data.infer.roles import count_role_names
from cbr.data.options import ReadOptions

if TYPE_CHECKING:
    import httpx

PAGE_BYTES = 32 << 20  # a larger answer is no page, and its body is not inspected
_TOTAL_HEADERS = ("X-Total-Count", "X-Total", "X-WP-Total", "Total-Count", "Content-Range")

# These match the keys of a JSON answer, in lower case and without punctuation.
_SECTION = re.compile("meta(data)?|responsemetadata|links|paging|pagination|page(info)?|d|data")
_TOTAL = re.compile("total(count|size|results|elements|items|records|entries)?|(odata)?count")
_HAS_MORE = re.compile("(has)?more(results|records)?|hasnext(page)?")
_IS_LAST = re.compile("(is)?last(page)?|endofstream|done")
_NEXT = re.compile("(odata)?next(page|records)?(token|link|url|uri|cursor)?|continuationtoken")

# The first group is the address of the system itself.
_TICKET_SYSTEMS = {
    "jira": r"(.*?)/rest/(api|agile|servicedeskapi)/",
    "servicenow": r"(.*?)/api/now/",
    "zendesk": r"(.*?)/api/v2/(tickets|incremental|search|requests|views)\b",
    "redmine": r"(.*?)(/projects/[^/]+)?/issues\.json$",
}


class _PageContent(NamedTuple):
    """What the body of a page says about the list that it belongs to."""

    rows: list[Any] | None = None  # None if they are unknown
    total: int | None = None
    has_more: bool = False
    is_json: bool = False  # whether it is one JSON document in UTF-8


class PageChecker:
    """Checks the pages of one download in turn."""

    def __init__(self, url: str, options: ReadOptions) -> None:
        self._url, self._options = url, options
        self._total: int | None = None
        self._count: float = 0  # the rows so far, or infinity if they cannot be counted
        self._previous_rows = set[str]()

    def check(self, response: httpx.Response, body: ByteStream, is_last: bool) -> ByteStream:
        """Return a page's body, or refuse the last page if the list is incomplete with it."""
        total = _find_header_total(response)
        content = _inspect_body(body, self._options, needs_count=total is not None)
        self._total = self._total or total or content.total
        self._count += float("inf") if content.rows is None else len(content.rows)
        if is_last and self._count < (self._total or 0):
            raise self._make_error(f"the answer holds only {self._count:,} of {self._total:,} rows")
        if is_last and (content.has_more or response.headers.get("X-Next-Page")):
            raise self._make_error("the answer is only one page of several")
        if content.rows is None or not content.is_json or (is_last and not self._previous_rows):
            return body
        # A row that is added during the download pushes others on to the next page.
        with suppress(RecursionError):  # the reader reports a row that is nested too deeply
            rows = list(map(to_json_text, content.rows))
            new_rows = [row for row in rows if row not in self._previous_rows]
            self._previous_rows = set(rows) or self._previous_rows
            if len(new_rows) < len(rows) or not rows:
                text = f"[{','.join(new_rows)}]".encode(errors="backslashreplace")
                return ByteStream(io.BytesIO(text).read, [])
        return body

    def _make_error(self, problem: str) -> InputError:
        path = re.split("[?#]", self._url)[0]
        for system, pattern in _TICKET_SYSTEMS.items():
            if match := re.match(pattern, path):
                return InputError(f"{problem}; to read all tickets, use {system}+{match[1]}")
        return InputError(
            f"{problem}; give a URL that returns all rows, or that names its next page in a "
            "Link header"
        )


def find_next_link(response: httpx.Response) -> httpx.URL | None:
    """Return the URL of the next page, if the `Link` header names one."""
    for link in response.links.values():
        if "next" in link.get("rel", "").lower().split():
            return response.url.join(link["url"])
    return None


def has_paging_headers(response: httpx.Response) -> bool:
    """Return whether the headers show that the server divides long answers into pages."""
    relations = " ".join(link.get("rel", "") for link in response.links.values()).lower().split()
    has_links = not {"first", "next", "last"}.isdisjoint(relations)
    return has_links or _find_header_total(response) is not None


def _find_header_total(response: httpx.Response) -> int | None:
    """Return the number of rows in the whole list, as in `250` or `items 0-99/250`."""
    values = (response.headers.get(name, "") for name in _TOTAL_HEADERS)
    matches = (re.fullmatch(r"(?!bytes)(?:.*/)?([0-9]{1,18})", value) for value in values)
    return next((int(match[1]) for match in matches if match), None)


def _inspect_body(body: ByteStream, options: ReadOptions, needs_count: bool) -> _PageContent:
    """Look at a body without consuming it. Lines of text are counted only if `needs_count`."""
    head = _unzip(body.peek(4096))
    is_json = bool(re.match(rb"(\xef\xbb\xbf)?\s*[\[{]", head))
    if not is_json and (not needs_count or b"\0" in head):
        return _PageContent()
    if len(data := body.peek(PAGE_BYTES)) == PAGE_BYTES or len(data := _unzip(data)) == PAGE_BYTES:
        return _PageContent()
    with suppress(ValueError, RecursionError):
        text = data.decode("utf-8-sig", "replace")
        document = json.loads(text, parse_float=JsonNumber, parse_int=JsonNumber)
        content = _inspect_json(document, options)
        return content._replace(is_json="\ufffd" not in text)
    lines = data.strip().splitlines()
    return _PageContent(lines if is_json else lines[1:])  # JSON Lines, or CSV with its header


def _unzip(data: bytes) -> bytes:
    """Decompress the beginning of data in gzip format, and return other data as it is."""
    try:
        return zlib.decompressobj(31).decompress(data, PAGE_BYTES)
    except zlib.error:
        return data


def _inspect_json(document: Any, options: ReadOptions) -> _PageContent:
    """Find the rows of a JSON document, and the fields around them that describe the paging."""
    if isinstance(document, list):
        return _PageContent(document)
    if not isinstance(document, dict) or count_role_names(list(document), options) >= 2:
        return _PageContent([document])  # a single row, whose fields may have any names
    fields = _list_fields(document)
    for key, value in list(fields):
        if _SECTION.fullmatch(key) and isinstance(value, dict):
            fields += _list_fields(value)
    if not (lists := [value for _, value in fields if isinstance(value, list)]):
        return _PageContent()
    totals = [to_json_text(value).strip('"') for key, value in fields if _TOTAL.fullmatch(key)]
    total = max((int(text) for text in totals if text.isdecimal()), default=None)
    # A flag outranks a link, since some services link to a next page from their last one too.
    flags = [(key, value) for key, value in fields if isinstance(value, bool)]
    signs = [value for key, value in flags if _HAS_MORE.fullmatch(key)]
    signs += [not value for key, value in flags if _IS_LAST.fullmatch(key)]
    signs = signs or [bool(value) for key, value in fields if _NEXT.fullmatch(key)]
    return _PageContent(max(lists, key=len), total, any(signs))


def _list_fields(section: dict[str, Any]) -> list[tuple[str, Any]]:
    return [(re.sub("[^a-z]", "", key.lower()), value) for key, value in section.items()]
