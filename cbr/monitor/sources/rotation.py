"""Find the older generations of a followed file, which may be renamed, copied or compressed."""

from __future__ import annotations

import bz2
import gzip
import io
import lzma
import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import pyarrow as pa

from cbr.data.errors import InputError
from cbr.data.formats.streams import limit_expansion
from cbr.data.sources.detect import find_archived_logs, open_member, open_zip

_SECOND_NS = 1_000_000_000
_STAMP = r"[._-]\d[\dTZ._:-]*"  # a number or a date in a name


def _zip_member(file: IO[bytes]) -> IO[bytes]:
    archive = open_zip(file)
    return open_member(archive, find_archived_logs(archive)[0])


_DECOMPRESSORS: dict[str, Callable[[Any], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".lzma": lzma.open,
    ".zst": partial(pa.CompressedInputStream, compression="zstd"),
    ".lz4": partial(pa.CompressedInputStream, compression="lz4"),
    ".zip": _zip_member,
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


def rotated_files(path: Path, inode: int) -> list[RotatedFile]:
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


def unread_files(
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
