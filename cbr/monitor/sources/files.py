"""Follow a file through its rotations, which may rename, copy or compress it.

Rows that can no longer be found in any rotation are reported as a gap.
"""

from __future__ import annotations

import bz2
import gzip
import io
import lzma
import os
import re
from collections.abc import Callable, Generator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import pyarrow as pa

from cbr.data.errors import InputError
from cbr.data.formats.streams import limit_expansion
from cbr.data.log import EventLog
from cbr.data.sources.detect import find_archived_logs, open_member, open_zip
from cbr.sla.clock import now_us

from .logs import LogSource
from .source import Batches, NewEventFilter, describe_gap

_SECOND_NS = 1_000_000_000
_STAMP = r"[._-]\d[\dTZ._:-]*"  # a number or a date in a name


class FilePosition(NamedTuple):
    """How far a file has been read. It is stored as a JSON list."""

    offset: int = 0
    checksum: int = 0
    inode: int = 0
    no_rows_ns: int = 0  # equals `read_ns` if the file had only a header, which all rotations share
    read_ns: int = 0  # the followed file's modification time at the last read
    gap_us: int | None = None  # when rows were noticed to be missing
    gap_at: Any = None  # the position from which they are missing


class FileSource(LogSource):
    """A `Source` for a file that grows, and may be rotated or rewritten."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self._path = Path(path)
        self._last_file: IO[bytes] | None = None  # kept open, to be readable even if it is deleted
        self._searched: list[RotatedFile] | None = None  # the files last searched for a gap's rows

    def poll(self, position: Any, event_filter: NewEventFilter) -> Batches:
        self._filter = event_filter
        was_watching, self._watching, self._needs_overlap = self._watching, False, False
        position = FilePosition(*position) if isinstance(position, list) else FilePosition()
        position = self._rewind_gap(position) or position
        with ExitStack() as stack:
            file = stack.enter_context(self._path.open("rb")) if self._path.exists() else None
            if (state := self._get_state(file, position)) != self._unchanged:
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
        if self._last_file:
            self._last_file.close()
        self._last_file = None

    def _get_state(self, file: IO[bytes] | None, position: FilePosition) -> Any:
        """Return a value that changes whenever there is more to read.

        While the file is empty, the writer may still be appending to the old one.
        """
        if file and (status := os.fstat(file.fileno())).st_size:
            return status.st_ino, status.st_size, status.st_mtime_ns
        held_size = self._last_file and os.fstat(self._last_file.fileno()).st_size
        return held_size, _list_rotations(self._path, position.inode)

    def _read(
        self, file: IO[bytes] | None, start: FilePosition, was_watching: bool
    ) -> Generator[tuple[EventLog, Any], None, FilePosition]:
        """Yield the new rows of any rotated files and then of the file; return the position."""
        status = os.fstat(file.fileno()) if file else self._path.parent.stat()
        started, position, may_overlap = bool(file and status.st_size), start, False
        continues = bool(file and self._has_prefix(file, start))
        is_same = continues and start.inode in (0, status.st_ino)

        # If the file may have been rotated, finish the old one and read any that came between.
        if (start.offset or start.read_ns) and (start.no_rows_ns or not is_same):
            held = (
                self._last_file
                if self._last_file and _inode(self._last_file) != status.st_ino
                else None
            )
            if held and (not start.offset or not self._has_prefix(held, start)):
                held = None
            unread = self._find_unread(start, search_all=not was_watching)
            repeats_rows = (
                continues and not start.no_rows_ns
            )  # as an export that is saved again does
            is_lost = bool(start.offset and not (is_same or repeats_rows or held or unread.resumed))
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
            for log, (offset, checksum, no_rows) in self._read_new(file, position):
                gap = start if may_overlap and not self._needs_overlap else position
                times = status.st_mtime_ns * no_rows, status.st_mtime_ns
                position = FilePosition(offset, checksum, status.st_ino, *times, *gap[5:])
                yield log, position
            if os.name == "posix":  # elsewhere an open file cannot be renamed
                self.close()
                self._last_file = os.fdopen(os.dup(file.fileno()), "rb", buffering=0)

        # Even if no row was read, a restart must know of a gap, and when the file was still empty.
        if position == FilePosition() or (position != start and position[:3] == start[:3]):
            if not is_same:
                position = FilePosition(0, 0, 0, 0, status.st_mtime_ns, *position[5:])
            yield EventLog.empty(), position
        return position

    def _read_rotated(
        self, file: IO[bytes], inode: int, position: FilePosition, is_final: bool
    ) -> Generator[tuple[EventLog, Any], None, FilePosition]:
        for log, (offset, checksum, no_rows) in self._read_new(file, position, is_final):
            position = FilePosition(
                offset, checksum, inode, position.read_ns * no_rows, *position[4:]
            )
            yield log, position
        return position

    def _find_unread(self, position: FilePosition, search_all: bool) -> UnreadFiles:
        """Find the rotated file that holds the position, and those after it.

        Files that are older than the last read are opened only with `search_all`.
        """
        files = _list_rotations(self._path, position.inode)
        read_ns = position.read_ns or position.no_rows_ns
        candidates = [file for file in files if file.modified_since(read_ns)]
        if search_all and not position.no_rows_ns:
            candidates += [file for file in reversed(files) if not file.modified_since(read_ns)]
        for candidate in sorted(candidates, key=lambda file: file.inode != position.inode):
            with suppress(InputError, OSError), candidate.open() as file:
                if self._has_prefix(file, position):
                    return _choose_unread(self._path, files, candidate, read_ns)
        return _choose_unread(self._path, files, None, read_ns)

    def _rewind_gap(self, position: FilePosition) -> FilePosition | None:
        """Return the position before a gap, once the missing files are back."""
        if not position.gap_at or not describe_gap(position.gap_us, ""):
            return None
        before = FilePosition(*position.gap_at)
        if (files := _list_rotations(self._path, before.inode)) == self._searched:
            return None
        unread = self._find_unread(before, search_all=True)
        if unread.has_holes or not unread.resumed:
            self._searched = files
            return None
        self._unchanged = None
        return before


def _inode(file: IO[bytes]) -> int:
    return os.fstat(file.fileno()).st_ino


def _open_zip_member(file: IO[bytes]) -> IO[bytes]:
    archive = open_zip(file)
    return open_member(archive, find_archived_logs(archive)[0])


_DECOMPRESSORS: dict[str, Callable[[Any], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".lzma": lzma.open,
    ".zst": partial(pa.CompressedInputStream, compression="zstd"),
    ".lz4": partial(pa.CompressedInputStream, compression="lz4"),
    ".zip": _open_zip_member,
}


class RotatedFile(NamedTuple):
    """An older generation of a followed file."""

    path: Path
    inode: int
    size: int
    modified_ns: int

    @property
    def name(self) -> str:
        """Its name without the suffix of a compressor."""
        return self.path.stem if self.path.suffix in _DECOMPRESSORS else self.path.name

    def open(self) -> IO[bytes]:
        """Open its content. A compressed file is decompressed into memory."""
        if self.path.suffix not in _DECOMPRESSORS:
            return self.path.open("rb")
        with self.path.open("rb") as file:
            content = _DECOMPRESSORS[self.path.suffix](file)
            stream = limit_expansion(content.read, lambda: self.size, [])
            return io.BytesIO(b"".join(iter(partial(stream.read, 1 << 24), b"")))

    def is_readable(self) -> bool:
        with suppress(InputError, OSError), self.open():
            return True
        return False

    def modified_since(self, time_ns: int) -> bool:
        """Return whether it may have changed since then. Some compressors keep whole seconds."""
        is_rounded = not self.modified_ns % _SECOND_NS
        return self.modified_ns + is_rounded * (_SECOND_NS - 1) >= time_ns


class UnreadFiles(NamedTuple):
    """The rotated files that may hold rows which have not been read."""

    resumed: RotatedFile | None  # the file in which reading stopped
    later: list[RotatedFile]  # oldest first
    has_holes: bool  # whether a later file is missing or damaged


def _list_rotations(path: Path, inode: int) -> list[RotatedFile]:
    """List the files beside `path` that have this inode or begin like its name, oldest first."""
    files, stem = [], path.name.partition(".")[0]
    with os.scandir(path.parent) as entries:
        for entry in entries:
            with suppress(FileNotFoundError):  # a rotation may be under way
                is_related = entry.name.startswith(stem) or entry.inode() == inode
                if is_related and entry.name != path.name and entry.is_file():
                    size, modified_ns = entry.stat().st_size, entry.stat().st_mtime_ns
                    files.append(RotatedFile(Path(entry), entry.inode(), size, modified_ns))
    return sorted(files, key=lambda file: (file.modified_ns, -_generation(file)))


def _choose_unread(
    path: Path, files: list[RotatedFile], resumed: RotatedFile | None, read_ns: int
) -> UnreadFiles:
    """Choose the generations after `resumed`, and those that changed since the last read.

    `read_ns` is when the followed file had last changed at that read, or 0 if that is unknown.
    """
    series = [file for file in files if _is_in_series(file, path, resumed)]
    later = [
        file
        for file in series
        if file != resumed
        and (
            (read_ns and file.modified_since(read_ns))
            or (resumed and file.modified_ns > resumed.modified_ns)
        )
    ]
    readable = [file for file in later if file.is_readable()]
    # A compressor that is still at work leaves the plain file beside its unfinished one.
    whole = {file.name for file in (*readable, resumed) if file}
    has_holes = any(file.name not in whole for file in later)
    if resumed and not has_holes:
        # Generations count down to 1, unless a lower number is on an older file.
        lower = [file for file in series if 0 < _generation(file) < _generation(resumed)]
        missing = set(range(1, _generation(resumed))) - set(map(_generation, lower))
        has_holes = bool(missing) and all(file in later for file in lower)
    return UnreadFiles(resumed, readable, has_holes)


def _is_in_series(file: RotatedFile, path: Path, resumed: RotatedFile | None) -> bool:
    """Return whether it is named like `north.csv.1`, `north.csv.gz`, or the resumed file.

    A name like `north-2.csv` alone is not enough, since it may be another desk's log.
    """
    if re.fullmatch(rf"{re.escape(path.name)}({_STAMP}|\.old)?", file.name):
        return True
    return bool(resumed and re.sub(r"\d+", "0", file.name) == re.sub(r"\d+", "0", resumed.name))


def _generation(file: RotatedFile) -> int:
    """Return the 2 of `north.csv.2.gz` or `north.2.csv`, or 0 for a name without such a number."""
    match = re.search(r"\D\.(\d{1,3})(\.[A-Za-z]+)?$", file.name)
    return int(match[1]) if match else 0
