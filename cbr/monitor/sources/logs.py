"""Read the new rows of a growing log, and follow one at a URL. A position is an offset and a
checksum of what lies before it.

Usually only the new lines are read. Where they cannot be judged alone, or the log was rewritten,
the whole of it is compared with the base.
"""

from __future__ import annotations

import io
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import IO, Any, NamedTuple

from cbr.data import limits
from cbr.data.errors import InputError
from cbr.data.formats.delimited import find_header, parse_records
from cbr.data.infer.mapping.headers import HeaderMemory
from cbr.data.log import SNAPSHOT, EventLog
from cbr.data.merge import EventBatch
from cbr.data.options import ReadOptions
from cbr.data.reading.read import read_bytes
from cbr.data.sources.detect import extract_header, without_unfinished_line
from cbr.data.sources.web import request, require_success
from cbr.sla.clock import now_us

from .addresses import Address
from .gaps import describe_gap
from .source import Polled, Sieve

TIMEOUT_S = 30
OPEN_QUOTE_S = 60.0  # after this, a quote that is still open is a bad row
_REDIRECTS = 10
_MARK_BYTES = 4096
_REPLACED = (
    "the log was replaced while it was not being read. Load its earlier part with `cbr load`"
)


class LogSource:
    def __init__(self, shown: str) -> None:
        self.shown, self.open_line = shown, False
        self.gap: str | None = None
        self._unchanged: Any = None  # what shows that the source is as it was
        self._open_quote: tuple[int, float] | None = None  # where it begins, and since when
        self._watching = False  # whether the previous poll succeeded
        self._needs_overlap = False  # whether rows are missing, unless the log repeats old ones

    def close(self) -> None:
        pass

    def _take(self, file: IO[bytes], position: Any, sieve: Sieve, ended: bool = False) -> Polled:
        """Yield any new rows with their offset, its checksum, and whether there is only a header.

        Once a file has `ended`, its last line counts without a line end.
        """
        (offset, mark), options = (position or (0, 0))[:2], sieve.options
        file.seek(0)
        head = file.read(1 << 20)
        if (header := extract_header(head, options)) is None:
            written = head + file.read()
            data = written if ended else without_unfinished_line(written, options)
            self.open_line = len(data) < len(written)
            if data and (len(data), zlib.crc32(data)) != (offset, mark):
                news = self._whole(read_bytes(data, self.shown, options, packed=True), sieve)
                yield news, [len(data), zlib.crc32(data), False]
            return
        offset = offset if _checksum_until(file, offset, options.memory) == mark else 0
        file.seek(offset)
        lines = data = file.read()
        if not ended:
            lines = data[: data.rfind(b"\n") + 1 or data.rfind(b"\r") + 1]
            lines = self._whole_rows(lines, offset, header, options)
        self.open_line, size = len(lines) < len(data), offset + len(lines)
        if not lines:
            return
        tail = offset and sieve.tail(lambda: read_bytes(header + lines, self.shown, options))
        # A list is read whole, since the rows that it lacks matter too.
        if not isinstance(tail, EventLog) or SNAPSHOT in tail.events.column_names:
            file.seek(0)
            tail = self._whole(read_bytes(file.read(size), self.shown, options, packed=True), sieve)
        yield tail, [size, _checksum_until(file, size, options.memory), size <= len(header)]

    def _whole(self, batches: list[EventBatch], sieve: Sieve) -> EventLog:
        """Return the news in a log that was read from its start."""
        self._needs_overlap = self._needs_overlap and not sieve.overlaps(batches)
        sieve.note_list(batches)
        return sieve.whole(batches)

    def _whole_rows(self, lines: bytes, offset: int, header: bytes, options: ReadOptions) -> bytes:
        """Without a last row whose quoted cell goes on past a line end."""
        waiting, self._open_quote = self._open_quote, None
        quotes = lines.count(b'"')
        if not header or not quotes or (len(lines) > 1 << 20 and not quotes % 2):
            return lines
        rows = parse_records(lines, find_header(header, options)[0])
        if (start := next((row.start for row in rows if row.ends_inside_quotes), None)) is None:
            return lines
        since_s = waiting[1] if waiting and waiting[0] == offset + start else time.monotonic()
        self._open_quote = offset + start, since_s
        return lines if time.monotonic() - since_s > OPEN_QUOTE_S else lines[:start]


class _WebPosition(NamedTuple):
    offset: int = 0
    checksum: int = 0
    is_bare: bool = False  # whether the log had only a header
    gap_us: int | None = None  # when rows were noticed to be missing


class WebSource(LogSource):
    def __init__(self, address: Address, headers: dict[str, str]) -> None:
        super().__init__(address.shown)
        self._address, self._headers = address, headers

    def poll(self, position: Any, sieve: Sieve) -> Polled:
        """Only an ETag shows that nothing is new: a time of change is too coarse, at a second."""
        was_watching, self._watching = self._watching, False
        position = _WebPosition(*position[:4]) if isinstance(position, list) else _WebPosition()
        file, self.gap = io.BytesIO(), describe_gap(position.gap_us, _REPLACED)
        with self._answer() as answer:
            if answer.status_code == 304:
                self._watching = True
                return
            require_success(answer)
            for part in answer.iter_raw():
                file.write(part)
                if file.tell() > limits.DOCUMENT_BYTES:
                    raise InputError(f"it is over the limit of {limits.DOCUMENT_BYTES >> 20} MB")
        options = replace(sieve.options, encoding=sieve.options.encoding or answer.charset_encoding)
        sieve = replace(sieve, options=options)
        self._needs_overlap = bool(position.offset and not (was_watching or position.is_bare))
        self._needs_overlap &= not begins_with(file, position.offset, position.checksum, sieve)
        for news, (offset, checksum, is_bare) in self._take(file, position, sieve):
            gap_us = now_us() if self._needs_overlap else position.gap_us
            yield news, _WebPosition(offset, checksum, is_bare, gap_us)
            self.gap, self._needs_overlap = describe_gap(gap_us, _REPLACED), False
        self._watching = not self._needs_overlap  # an empty answer does not settle it
        self._unchanged = (
            answer.headers.get("ETag") if self._watching and not self._open_quote else None
        )

    @contextmanager
    def _answer(self) -> Iterator[Any]:
        """Redirects are followed here, so that no other server gets the login or the headers."""
        url, login, secret = self._address.url, self._address.login, self._headers
        headers = {"Accept-Encoding": "identity"}
        headers |= {"If-None-Match": self._unchanged} if self._unchanged else {}
        for _ in range(_REDIRECTS):
            with request(
                "GET", url, headers=headers | secret, auth=login, timeout=TIMEOUT_S
            ) as got:
                if got.next_request is None:
                    yield got
                    return
            was, now = got.url, got.next_request.url
            url = str(now)
            if now.netloc != was.netloc or now.scheme not in (was.scheme, "https"):
                login, secret = None, {}
        raise ConnectionError("too many redirects")


def begins_with(file: IO[bytes], offset: int, checksum: int, sieve: Sieve) -> bool:
    """Return whether a file begins with the content that was read up to an offset."""
    if not offset:
        return False
    if _checksum_until(file, offset, sieve.options.memory) == checksum:
        return True
    if file.seek(0, io.SEEK_END) != offset:
        return False
    file.seek(0)
    return zlib.crc32(file.read()) == checksum  # a document, which is read whole


def _checksum_until(file: IO[bytes], offset: int, memory: HeaderMemory) -> int:
    """A checksum of both ends of what has been read, to tell a replaced file from a grown one.
    A list of cases can change anywhere, so then it covers everything."""
    file.seek(0)
    if any(known.milestones or "milestone" in known.given for known in memory.headers):
        return zlib.crc32(file.read(offset))
    head = file.read(min(offset, _MARK_BYTES))
    file.seek(max(0, offset - _MARK_BYTES))
    return zlib.crc32(head + file.read(min(offset, _MARK_BYTES)))
