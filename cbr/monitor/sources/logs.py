"""Follow a log: a growing file, or a URL. Its position is an offset, and what tells its file.

Usually only the new lines are read. Where they cannot be judged alone, or the log was rewritten,
the whole of it is compared with the base.
"""

from __future__ import annotations

import io
import os
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import IO, Any

from cbr.data import limits
from cbr.data.errors import InputError
from cbr.data.formats.delimited import find_header
from cbr.data.formats.records import records
from cbr.data.infer.mapping.memory import HeaderMemory
from cbr.data.log import EventLog
from cbr.data.options import ReadOptions
from cbr.data.reading.read import read_bytes
from cbr.data.sources.detect import header_of
from cbr.data.sources.web import request, require_success

from .addresses import Address
from .source import Polled, Sieve

TIMEOUT_S = 30
OPEN_QUOTE_S = 60.0  # after this, a quote that is still open is a bad row
_REDIRECTS = 10
_MARK_BYTES = 4096


class _Log:
    def __init__(self, shown: str) -> None:
        self.shown, self.open_line = shown, False
        self._unchanged: Any = None  # what shows that the source is as it was
        self._open_quote: tuple[int, float] | None = None  # where it begins, and since when

    def close(self) -> None:
        pass

    def _take(
        self, file: IO[bytes], position: Any, sieve: Sieve, inode: int = 0, ended: bool = False
    ) -> Polled:
        """Once a file has `ended`, its last line counts without a line end."""
        (offset, mark), options = (position or (0, 0))[:2], sieve.options
        file.seek(0)
        head = file.read(1 << 20)
        if (header := header_of(head, options)) is None:
            data = head + file.read()
            if data and (len(data), zlib.crc32(data)) != (offset, mark):
                news = sieve.whole(read_bytes(data, self.shown, options, packed=True))
                yield news, [len(data), zlib.crc32(data), inode]
            return
        offset = offset if _mark(file, offset, options.memory) == mark else 0
        file.seek(offset)
        lines = data = file.read()
        if not ended:
            lines = data[: data.rfind(b"\n") + 1 or data.rfind(b"\r") + 1]
            lines = self._whole_rows(lines, offset, header, options)
        self.open_line, size = len(lines) < len(data), offset + len(lines)
        if not lines:
            return
        tail = offset and sieve.tail(lambda: read_bytes(header + lines, self.shown, options))
        if not isinstance(tail, EventLog):
            file.seek(0)
            tail = sieve.whole(read_bytes(file.read(size), self.shown, options, packed=True))
        # A header alone does not tell one file from the next, but the time of its writing does.
        bare_ns = os.fstat(file.fileno()).st_mtime_ns if inode and size <= len(header) else 0
        yield tail, [size, _mark(file, size, options.memory), inode, bare_ns]

    def _whole_rows(self, lines: bytes, offset: int, header: bytes, options: ReadOptions) -> bytes:
        """Without a last row whose quoted cell goes on past a line end."""
        waiting, self._open_quote = self._open_quote, None
        quotes = lines.count(b'"')
        if not header or not quotes or (len(lines) > 1 << 20 and not quotes % 2):
            return lines
        rows = records(lines, find_header(header, options)[0])
        if (start := next((row.start for row in rows if row.runs_on), None)) is None:
            return lines
        since_s = waiting[1] if waiting and waiting[0] == offset + start else time.monotonic()
        self._open_quote = offset + start, since_s
        return lines if time.monotonic() - since_s > OPEN_QUOTE_S else lines[:start]


class FileSource(_Log):
    _held: IO[bytes] | None = None  # open between polls, so that it can be renamed or deleted

    def poll(self, position: Any, sieve: Sieve) -> Polled:
        path = Path(self.shown)
        with ExitStack() as stack:
            file = stack.enter_context(path.open("rb")) if path.exists() else None
            status = os.fstat(file.fileno()) if file else None
            state = status and (status.st_ino, status.st_size, status.st_mtime_ns)
            if status and status.st_size and state == self._unchanged:
                return
            # The writer may go on in the old file until it has begun the new one.
            begun = bool(status and status.st_size)
            for old in self._rotated(path, file, position, sieve.options.memory):
                for news, after in self._take(old, position, sieve, _inode(old), begun):
                    yield news, (position := after)
            file = file or stack.enter_context(path.open("rb"))
            if begun:
                yield from self._take(file, position, sieve, _inode(file))
                self._unchanged = None if self._open_quote else state
                if os.name == "posix":  # elsewhere an open file cannot be renamed
                    self.close()
                    self._held = os.fdopen(os.dup(file.fileno()), "rb", buffering=0)

    def _rotated(
        self, path: Path, file: IO[bytes] | None, position: Any, memory: HeaderMemory
    ) -> Iterator[IO[bytes]]:
        """The file that the position is in, if that has been moved or copied, and any later."""
        if not position or not position[0]:
            return
        offset, mark, inode, bare_ns = [*position, 0, 0][:4]
        same = file and inode in (0, _inode(file)) and _mark(file, offset, memory) == mark
        if same and not bare_ns:
            return
        others = {one: one.stat() for one in path.parent.iterdir() if one != path and one.is_file()}
        rotations = sorted(
            (
                one
                for one in others
                if one.name.startswith((f"{path.name}.", f"{path.name}-"))
                and others[one].st_mtime_ns >= bare_ns
            ),
            key=lambda one: others[one].st_mtime_ns,
        )
        moved = [one for one in others if others[one].st_ino == inode]
        with ExitStack() as stack:
            opened = (stack.enter_context(one.open("rb")) for one in moved + rotations[::-1])
            for old in chain([self._held] if self._held else [], opened):
                if (file is None or _inode(old) != _inode(file)) and _mark(
                    old, offset, memory
                ) == mark:
                    yield old
                    since_ns = os.fstat(old.fileno()).st_mtime_ns
                    for one in (one for one in rotations if others[one].st_mtime_ns > since_ns):
                        yield stack.enter_context(one.open("rb"))
                    return

    def close(self) -> None:
        if self._held:
            self._held.close()
        self._held = None


class WebSource(_Log):
    def __init__(self, address: Address, headers: dict[str, str]) -> None:
        super().__init__(address.shown)
        self._address, self._headers = address, headers

    def poll(self, position: Any, sieve: Sieve) -> Polled:
        """Only an ETag shows that nothing is new: a time of change is too coarse, at a second."""
        file = io.BytesIO()
        with self._answer() as answer:
            if answer.status_code == 304:
                return
            require_success(answer)
            for part in answer.iter_raw():
                file.write(part)
                if file.tell() > limits.DOCUMENT_BYTES:
                    raise InputError(f"it is over the limit of {limits.DOCUMENT_BYTES >> 20} MB")
        options = replace(sieve.options, encoding=sieve.options.encoding or answer.charset_encoding)
        yield from self._take(file, position, replace(sieve, options=options))
        self._unchanged = None if self._open_quote else answer.headers.get("ETag")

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


def _inode(file: IO[bytes]) -> int:
    return os.fstat(file.fileno()).st_ino


def _mark(file: IO[bytes], offset: int, memory: HeaderMemory) -> int:
    """A checksum of both ends of what has been read, to tell a replaced file from a grown one.
    A list of cases can change anywhere, so then it covers everything."""
    file.seek(0)
    if any(known.milestones or "milestone" in known.given for known in memory.headers):
        return zlib.crc32(file.read(offset))
    head = file.read(min(offset, _MARK_BYTES))
    file.seek(max(0, offset - _MARK_BYTES))
    return zlib.crc32(head + file.read(min(offset, _MARK_BYTES)))
