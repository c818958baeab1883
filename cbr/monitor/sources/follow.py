"""Follow a branch's log: a growing file, or a URL.

Usually only the new lines are read. Where they cannot be judged alone, the whole log is compared
with the base: it was rewritten, its dates need the earlier rows, or it repeats a stored event.
"""

from __future__ import annotations

import io
import logging
import re
import threading
import zlib
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa

from cbr.data import limits
from cbr.data.columns import from_codes, moment, places, strings
from cbr.data.errors import InputError, as_flag
from cbr.data.infer.mapping.memory import HeaderMemory
from cbr.data.log import EventLog
from cbr.data.merge import differs, extend, is_snapshot, merge
from cbr.data.options import ReadOptions
from cbr.data.reading.read import read_bytes
from cbr.data.sources.detect import header_of
from cbr.data.sources.locate import without_secrets
from cbr.data.sources.web import request, require_success
from cbr.data.text import first_line, printable
from cbr.db.snapshot import reading
from cbr.model.clock import now_us
from cbr.monitor.options import is_url
from cbr.retain.settings import informed_by

from .intake import BacklogError, Intake

BRANCH = "branch"
TIMEOUT_S = 30
_MARK_BYTES = 4096
_PIECE_EVENTS = 20_000


class Follower:
    def __init__(self, text: str, base: Path, intake: Intake, options: ReadOptions) -> None:
        """`text` is a source, or NAME=SOURCE."""
        named = re.fullmatch(r"([^=/\\]+)=(.+)", text)
        self._source = named[2] if named else text
        self.shown = without_secrets(self._source) if is_url(self._source) else self._source
        self.branch = printable(named[1] if named else Path(self.shown).name.partition(".")[0])
        self._base, self._intake, self._options = base, intake, options
        self._key = f"monitor:follow:{self.branch}"
        self._unchanged: Any = None  # what shows that the source is as it was
        self.events = 0
        self.error: str | None = None
        self.polled_us: int | None = None
        self.open_line = False

    def status(self) -> dict[str, Any]:
        return {
            "branch": self.branch,
            "source": printable(self.shown),
            "ok": self.error is None,
            "error": self.error,
            "events": self.events,
            "unfinished_line": self.open_line,
            "polled": self.polled_us and moment(self.polled_us),
        }

    def run(self, stop: threading.Event, poll_s: float) -> None:
        while not stop.is_set():
            try:
                self.poll(stop)
                self.error = None
            except Exception as error:  # whatever it is, it must be shown and stop nothing else
                said = first_line(error).replace(self._source, self.shown)
                if isinstance(error, InputError):
                    said = error.message.spelled(as_flag)
                if said != self.error:
                    logging.getLogger("cbr").warning("--follow %s: %s", self.branch, said)
                self.error = said
            self.polled_us = now_us()
            stop.wait(poll_s)

    def poll(self, stop: threading.Event) -> None:
        file, unchanged = self._download() if is_url(self._source) else self._open()
        with file:
            if unchanged is None or unchanged != self._unchanged:
                self._take(file, stop)
        self._unchanged = unchanged

    def _open(self) -> tuple[IO[bytes], Any]:
        status = Path(self._source).stat()
        return open(self._source, "rb"), (status.st_ino, status.st_size, status.st_mtime_ns)

    def _download(self) -> tuple[IO[bytes], Any]:
        """Only an ETag counts: a time of change is too coarse, at a second."""
        headers, file = {"Accept-Encoding": "identity"}, io.BytesIO()
        headers |= {"If-None-Match": self._unchanged} if self._unchanged else {}
        with request(
            "GET", self._source, headers=headers, timeout=TIMEOUT_S, follow_redirects=True
        ) as answer:
            if answer.status_code == 304:
                return file, self._unchanged
            require_success(answer)
            for part in answer.iter_raw():
                file.write(part)
                if file.tell() > limits.DOCUMENT_BYTES:
                    raise InputError(f"it is over the limit of {limits.DOCUMENT_BYTES >> 20} MB")
        file.seek(0)
        return file, answer.headers.get("ETag")

    def _take(self, file: IO[bytes], stop: threading.Event) -> None:
        with reading(self._base) as snapshot:
            offset, mark = snapshot.setting(self._key) or (0, 0)
        options = informed_by(self._base, self._options)
        header = header_of(file.read(1 << 20), options)
        if header is None:
            file.seek(0)
            data = file.read()
            size, new_mark = len(data), zlib.crc32(data)
            if (size, new_mark) != (offset, mark):
                self._send(self._news(data, options, False), [size, new_mark], options.memory, stop)
            return
        offset = offset if _mark(file, offset, options.memory) == mark else 0
        file.seek(offset)
        data = file.read()
        lines = data[: data.rfind(b"\n") + 1 or data.rfind(b"\r") + 1]
        self.open_line, size = len(lines) < len(data), offset + len(lines)
        if not lines:
            return
        news = self._tail(header + lines, options) if offset else None
        if news is None:
            file.seek(0)
            news = self._news(file.read(size), options, False)
        self._send(news, [size, _mark(file, size, options.memory)], options.memory, stop)

    def _tail(self, data: bytes, options: ReadOptions) -> EventLog | None:
        try:
            return self._news(data, options, True)
        except InputError:
            return None

    def _news(self, data: bytes, options: ReadOptions, is_tail: bool) -> EventLog:
        """The cases to which these bytes add anything, with all their events from these bytes."""
        log = merge(read_bytes(data, self.shown, options, packed=True))
        if not len(log):
            return log
        if BRANCH not in log.attributes:
            tag = from_codes(np.zeros(len(log.case), np.int32), strings([self.branch]))
            log = replace(log, events=log.events.append_column(BRANCH, tag))
        with reading(self._base) as snapshot:
            old = snapshot.find(log.ids)
        both = extend(old, log)
        if (
            is_tail
            and not is_snapshot(log).all()
            and len(both.case) < len(old.case) + len(log.case)
        ):
            raise InputError("only the whole log tells a repeat from an event sent again")
        return log.take(differs(old, both)[places(log.ids, both.ids)])

    def _send(
        self, log: EventLog, position: list[int], memory: HeaderMemory, stop: threading.Event
    ) -> None:
        """The position is stored with the last events, so a restart neither skips nor doubles."""
        pieces: list[list[pa.Table]] = [[piece.to_table()] for piece in log.split(_PIECE_EVENTS)]
        pieces = pieces or [[]]
        while pieces and not stop.is_set():
            try:
                settings = {self._key: position} if len(pieces) == 1 else None
                self.events += self._intake.accept(pieces[0], settings, memory)
                pieces.pop(0)
            except BacklogError:
                stop.wait(0.5)


def _mark(file: IO[bytes], offset: int, memory: HeaderMemory) -> int:
    """A checksum of both ends of what has been read, to tell a replaced file from a grown one.
    A list of cases can change anywhere, so then it covers everything."""
    file.seek(0)
    if any(known.milestones or "milestone" in known.given for known in memory.headers):
        return zlib.crc32(file.read(offset))
    head = file.read(min(offset, _MARK_BYTES))
    file.seek(max(0, offset - _MARK_BYTES))
    return zlib.crc32(head + file.read(min(offset, _MARK_BYTES)))
