"""Follow a file through its rotations, and report rows that can no longer be found."""

from __future__ import annotations

import os
from collections.abc import Generator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

from cbr.data.errors import InputError
from cbr.data.log import EventLog
from cbr.sla.clock import now_us

from .gaps import describe_gap
from .logs import LogSource
from .rotation import RotatedFile, UnreadFiles, rotated_files, unread_files
from .source import Polled, Sieve


class Position(NamedTuple):
    """How far a file has been read. It is stored as a JSON list."""

    offset: int = 0
    checksum: int = 0
    inode: int = 0
    bare_ns: int = 0  # equals `read_ns` if the file had only a header, which all rotations share
    read_ns: int = 0  # the followed file's modification time at the last read
    gap_us: int | None = None  # when rows were noticed to be missing
    gap_at: Any = None  # the position from which they are missing


class FileSource(LogSource):
    """A `Source` for a file that grows, and may be rotated or rewritten."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self._path = Path(path)
        self._held: IO[bytes] | None = None  # kept open, to be readable even if it is deleted
        self._searched: list[RotatedFile] | None = None  # the files last searched for a gap's rows

    def poll(self, position: Any, event_filter: Sieve) -> Polled:
        self._filter = event_filter
        was_watching, self._watching, self._needs_overlap = self._watching, False, False
        position = Position(*position) if isinstance(position, list) else Position()
        position = self._before_gap(position) or position
        with ExitStack() as stack:
            file = stack.enter_context(self._path.open("rb")) if self._path.exists() else None
            if (state := self._state(file, position)) != self._unchanged:
                position = yield from self._read(file, position, was_watching)
                self._unchanged = None if self._open_quote else state
        self.gap = describe_gap(
            position.gap_us,
            "the file was replaced while it was not being read, and not all of its rotations are "
            "in its folder. Put them back there, and they will be read",
        )
        self._path.stat()  # a missing file is an error
        self._watching = True

    def close(self) -> None:
        if self._held:
            self._held.close()
        self._held = None

    def _state(self, file: IO[bytes] | None, position: Position) -> Any:
        """Return a value that changes whenever there is more to read.

        While the file is empty, the writer may still be appending to the old one.
        """
        if file and (status := os.fstat(file.fileno())).st_size:
            return status.st_ino, status.st_size, status.st_mtime_ns
        held_size = self._held and os.fstat(self._held.fileno()).st_size
        return held_size, rotated_files(self._path, position.inode)

    def _read(
        self, file: IO[bytes] | None, start: Position, was_watching: bool
    ) -> Generator[tuple[EventLog, Any], None, Position]:
        """Yield the new rows of any rotated files and then of the file; return the position."""
        status = os.fstat(file.fileno()) if file else self._path.parent.stat()
        started, position, may_overlap = bool(file and status.st_size), start, False
        is_same = bool(file and start.inode in (0, status.st_ino) and self._has_prefix(file, start))

        # If the file may have been rotated, finish the old one and read any that came between.
        if (start.offset or start.read_ns) and (start.bare_ns or not is_same):
            held = self._held if self._held and _inode(self._held) != status.st_ino else None
            if held and (not start.offset or not self._has_prefix(held, start)):
                held = None
            unread = self._unread(start, search_all=not was_watching)
            is_lost = bool(start.offset and not (is_same or held or unread.resumed))
            if not was_watching and (unread.has_holes or (is_lost and start.inode)):
                position = start._replace(gap_us=now_us(), gap_at=start[:5])
            if held:
                position = yield from self._read_rotated(held, _inode(held), position, started)
            for rotated in filter(None, [None if held else unread.resumed, *unread.later]):
                with rotated.open() as old:
                    position = yield from self._read_rotated(old, rotated.inode, position, started)
            may_overlap = position.gap_us != start.gap_us and not unread.has_holes

        # Then read the current file. If it repeats stored events, there was no gap after all.
        if file and started:
            self._needs_overlap = may_overlap
            for log, (offset, checksum, no_rows) in self._take(file, position):
                gap = start if may_overlap and not self._needs_overlap else position
                times = status.st_mtime_ns * no_rows, status.st_mtime_ns
                position = Position(offset, checksum, status.st_ino, *times, *gap[5:])
                yield log, position
            if os.name == "posix":  # elsewhere an open file cannot be renamed
                self.close()
                self._held = os.fdopen(os.dup(file.fileno()), "rb", buffering=0)

        # Even if no row was read, a restart must know of a gap, and when the file was still empty.
        if position == Position() or (position != start and position[:3] == start[:3]):
            if not is_same:
                position = Position(0, 0, 0, 0, status.st_mtime_ns, *position[5:])
            yield EventLog.empty(), position
        return position

    def _read_rotated(
        self, file: IO[bytes], inode: int, position: Position, is_final: bool
    ) -> Generator[tuple[EventLog, Any], None, Position]:
        for log, (offset, checksum, no_rows) in self._take(file, position, is_final):
            position = Position(offset, checksum, inode, position.read_ns * no_rows, *position[4:])
            yield log, position
        return position

    def _unread(self, position: Position, search_all: bool) -> UnreadFiles:
        """Find the rotated file that holds the position, and those after it.

        Files that are older than the last read are opened only with `search_all`.
        """
        files = rotated_files(self._path, position.inode)
        read_ns = position.read_ns or position.bare_ns
        candidates = [file for file in files if file.modified_since(read_ns)]
        if search_all and not position.bare_ns:
            candidates += [file for file in reversed(files) if not file.modified_since(read_ns)]
        for candidate in sorted(candidates, key=lambda file: file.inode != position.inode):
            with suppress(InputError, OSError), candidate.open() as file:
                if self._has_prefix(file, position):
                    return unread_files(self._path, files, candidate, read_ns)
        return unread_files(self._path, files, None, read_ns)

    def _before_gap(self, position: Position) -> Position | None:
        """Return the position before a gap, once the missing files are back."""
        if not position.gap_at or not describe_gap(position.gap_us, ""):
            return None
        before = Position(*position.gap_at)
        if (files := rotated_files(self._path, before.inode)) == self._searched:
            return None
        unread = self._unread(before, search_all=True)
        if unread.has_holes or not unread.resumed:
            self._searched = files
            return None
        self._unchanged = None
        return before


def _inode(file: IO[bytes]) -> int:
    return os.fstat(file.fileno()).st_ino
