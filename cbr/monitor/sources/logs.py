"""Read the new rows of a growing log, and follow such a log at a URL.

A position is an offset with a checksum of what lies before it. Usually only the new lines are read.
If they cannot be interpreted alone, or the log was rewritten, all of it is compared with the base.
"""

from __future__ import annotations

import io
import math
import time
import zlib
from dataclasses import replace
from typing import IO, Any, NamedTuple

from cbr.data import limits
from cbr.data.errors import InputError
from cbr.data.formats.delimited import find_header, parse_records
from cbr.data.log import SNAPSHOT, EventLog
from cbr.data.merge import EventBatch
from cbr.data.network.addresses import Address
from cbr.data.reading.read import read_bytes, read_live
from cbr.data.sources.detect import extract_header, without_unfinished_line
from cbr.data.sources.locate import InputSource
from cbr.data.sources.pages import PAGE_BYTES
from cbr.data.sources.urls import Download, Page, split_pages
from cbr.sla.clock import now_us

from .source import Batches, NewEventFilter, describe_gap

OPEN_QUOTE_S = 60.0  # after this, a quote that is still open is a bad row
# A log that is small enough to be a page may gain a second page while its ETag stays the same.
ETAG_S = 300.0
_CHECKSUM_BYTES = 4096
_REPLACED = (
    "the log was replaced while it was not being read. Load its earlier part with `cbr load`"
)


class LogSource:
    """The part that `FileSource` and `WebSource` share: reading on from a position."""

    def __init__(self, shown: str) -> None:
        self.shown, self.has_open_line = shown, False
        self.gap: str | None = None
        self._filter: NewEventFilter  # set by each poll
        self._unchanged: Any = None  # the ETag or file status at the last complete read
        self._open_quote: tuple[int, float] | None = None  # the row's offset, and when it was seen
        self._watching = False  # whether the previous poll succeeded
        self._needs_overlap = False  # whether there is a gap, unless the log repeats stored events

    def close(self) -> None:
        pass

    def _read_new(self, file: IO[bytes], position: Any, is_final: bool = False) -> Batches:
        """Yield any new events, with the new offset, its checksum, and whether that is all header.

        If the file is final, the last line counts even without a line end.
        """
        offset, checksum, options = position.offset, position.checksum, self._filter.options
        file.seek(0)
        head = file.read(1 << 20)
        if (header := extract_header(head, options)) is None:  # the format can only be read whole
            written = head + file.read()
            data = written if is_final else without_unfinished_line(written, options)
            self.has_open_line = len(data) < len(written)
            if data and (len(data), zlib.crc32(data)) != (offset, checksum):
                yield self._read_whole(data), [len(data), zlib.crc32(data), False]
            return

        offset = offset if self._checksum(file, offset) == checksum else 0
        file.seek(offset)
        lines = data = file.read()
        if not is_final:
            lines = data[: data.rfind(b"\n") + 1 or data.rfind(b"\r") + 1]
            lines = self._drop_open_row(lines, offset, header)
        self.has_open_line, size = len(lines) < len(data), offset + len(lines)
        if not lines:
            return
        log = offset and self._filter.filter_tail(
            lambda: read_bytes(header + lines, self.shown, options)
        )
        # A ticket list is read whole, since the rows that it lacks matter too.
        if not isinstance(log, EventLog) or SNAPSHOT in log.events.column_names:
            file.seek(0)
            log = self._read_whole(file.read(size))
        yield log, [size, self._checksum(file, size), size <= len(header)]

    def _read_whole(self, data: bytes) -> EventLog:
        """Read a log from its start, and return the cases with new events."""
        return self._filter_whole(read_bytes(data, self.shown, self._filter.options, packed=True))

    def _filter_whole(self, batches: list[EventBatch]) -> EventLog:
        self._needs_overlap = self._needs_overlap and not self._filter.overlaps(batches)
        self._filter.note_list(batches)
        return self._filter.filter_all(batches)

    def _drop_open_row(self, lines: bytes, offset: int, header: bytes) -> bytes:
        """Drop the last row if one of its quoted cells has not been closed yet."""
        waiting, self._open_quote = self._open_quote, None
        quotes = lines.count(b'"')
        if not header or not quotes or (len(lines) > 1 << 20 and not quotes % 2):
            return lines
        rows = parse_records(lines, find_header(header, self._filter.options)[0])
        if (start := next((row.start for row in rows if row.ends_inside_quotes), None)) is None:
            return lines
        since_s = waiting[1] if waiting and waiting[0] == offset + start else time.monotonic()
        self._open_quote = offset + start, since_s
        return lines if time.monotonic() - since_s > OPEN_QUOTE_S else lines[:start]

    def _has_prefix(self, file: IO[bytes], position: Any) -> bool:
        """Return whether a file begins with the content that was read up to a position."""
        if not position.offset:
            return False
        if self._checksum(file, position.offset) == position.checksum:
            return True
        if file.seek(0, io.SEEK_END) != position.offset:
            return False
        file.seek(0)
        return bool(zlib.crc32(file.read()) == position.checksum)  # for formats that are read whole

    def _checksum(self, file: IO[bytes], offset: int) -> int:
        """Return a checksum of the content before an offset, to tell replacement from growth.

        It covers only both ends, except in a ticket list, which can change anywhere.
        """
        file.seek(0)
        headers = self._filter.options.memory.headers
        if any(header.milestones or "milestone" in header.given for header in headers):
            return zlib.crc32(file.read(offset))
        head = file.read(min(offset, _CHECKSUM_BYTES))
        file.seek(max(0, offset - _CHECKSUM_BYTES))
        return zlib.crc32(head + file.read(min(offset, _CHECKSUM_BYTES)))


class _WebPosition(NamedTuple):
    offset: int = 0
    checksum: int = 0
    no_rows: bool = False  # whether the log had only a header
    gap_us: int | None = None  # when rows were noticed to be missing


class WebSource(LogSource):
    """A `Source` for a log at an HTTP URL."""

    def __init__(self, address: Address, headers: dict[str, str]) -> None:
        super().__init__(address.shown)
        self._address, self._headers = address, headers
        self._etag_expires_s = 0.0

    def poll(self, position: Any, event_filter: NewEventFilter) -> Batches:
        """Download the log unless its ETag is the same. Last-Modified would be too coarse."""
        was_watching, self._watching = self._watching, False
        position = _WebPosition(*position[:4]) if isinstance(position, list) else _WebPosition()
        self.gap = describe_gap(position.gap_us, _REPLACED)
        etag = self._unchanged if time.monotonic() < self._etag_expires_s else None
        download, file = Download(self._address, self._headers, etag), io.BytesIO()
        pages = [_save_page(page, file) for page in download.fetch_pages(event_filter.options)]
        if not pages:
            self._watching = True
            return
        size, encoding = file.tell(), event_filter.options.encoding or pages[0].encoding
        self._filter = replace(
            event_filter, options=replace(event_filter.options, encoding=encoding)
        )
        self._needs_overlap = bool(position.offset and not (was_watching or position.no_rows))
        self._needs_overlap &= not self._has_prefix(file, position)
        batches = (
            self._read_pages(pages, file, position) if pages[1:] else self._read_new(file, position)
        )
        for log, (offset, checksum, no_rows) in batches:
            gap_us = now_us() if self._needs_overlap else position.gap_us
            yield log, _WebPosition(offset, checksum, no_rows, gap_us)
            self.gap, self._needs_overlap = describe_gap(gap_us, _REPLACED), False
        self._watching = not self._needs_overlap  # an empty response leaves the gap undecided
        is_complete = self._watching and not self._open_quote
        self._unchanged = download.etag if is_complete else None
        self._etag_expires_s = time.monotonic() + (ETAG_S if size <= PAGE_BYTES else math.inf)

    def _read_pages(self, pages: list[Page], file: io.BytesIO, position: _WebPosition) -> Batches:
        """Read several pages as one log, if any has changed. `file` holds them end to end."""
        self.has_open_line, self._open_quote = False, None
        size, checksum = len(file.getbuffer()), zlib.crc32(file.getbuffer())
        if (size, checksum) != (position.offset, position.checksum):
            file.seek(0)
            source = InputSource(
                self.shown, lambda source, *rest: split_pages(pages, source.open_stream, *rest)
            )
            log = self._filter_whole(read_live(source, self._filter.options))
            yield log, [size, checksum, False]


def _save_page(page: Page, file: io.BytesIO) -> Page:
    """Append a page to a file, and return a page that reads from there up to its own end."""
    while part := page.read(1 << 20):
        file.write(part)
        if file.tell() > limits.DOCUMENT_BYTES:
            raise InputError(f"it is over the limit of {limits.DOCUMENT_BYTES >> 20} MB")
    end = file.tell()
    return page._replace(read=lambda size: file.read(min(size, end - file.tell())))
