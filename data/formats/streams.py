"""Byte streams that can be looked into and unpacked as they are read."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

from cbr.data import limits
from cbr.data.errors import InputError
from cbr.data.text import first_line

_READ_BYTES = 16 << 20


class PlainFile(NamedTuple):
    """An uncompressed file as it was when reading began, which any process can open."""

    path: Path
    inode: int
    size: int
    changed_ns: int  # in a cache, distinguishes it from an earlier file of that name

    def open(self) -> IO[bytes]:
        try:
            file = self.path.open("rb")
        except OSError as error:
            raise InputError(f"cannot read it: {first_line(error)}") from None
        status = os.fstat(file.fileno())
        if status.st_ino != self.inode or status.st_size < self.size:
            file.close()
            raise InputError("it was changed while it was being read")
        return file

    def read(self, start: int, stop: int) -> bytes:
        with self.open() as file:
            file.seek(start)
            if len(data := file.read(stop - start)) < stop - start:
                raise InputError("it was changed while it was being read")
        return data


class Stream:
    """A stream of bytes that can peek and unread, and whose reads are short only at its end."""

    def __init__(self, read: Callable[[int], bytes], notes: list[str]) -> None:
        self.notes = notes  # what was detected, to tell the user
        self.file: PlainFile | None = None  # set if the stream is the plain content of a file
        self._opened: IO[bytes]
        self._read = read
        self._ahead = b""

    def note_file(self, file: IO[bytes], path: Path) -> None:
        """Record which file is being read, so that workers can read parts of it themselves."""
        with suppress(OSError):  # the file has been deleted or renamed
            if os.path.samestat(status := os.fstat(file.fileno()), os.stat(path := path.resolve())):
                self.file = PlainFile(path, status.st_ino, status.st_size, status.st_mtime_ns)
                self._opened = file

    def skip(self, size: int) -> tuple[int, int]:
        """Pass over up to `size` bytes of the file, and return where they begin and end."""
        start = self._opened.tell() - len(self._ahead)
        stop = max(start, min(start + size, os.fstat(self._opened.fileno()).st_size))
        self._ahead = b""
        return start, self._opened.seek(stop)

    def read(self, size: int) -> bytes:
        parts, missing = [self._ahead] if self._ahead else [], size - len(self._ahead)
        while missing > 0 and (part := self._read(missing)):
            parts.append(part)
            missing -= len(part)
        data = b"".join(parts)
        self._ahead = data[size:]
        return data[:size]

    def read_all(self, limit: int) -> bytes:
        """Read the rest of the stream, and refuse it if it exceeds `limit` bytes."""
        parts = []
        while part := self.read(_READ_BYTES):
            parts.append(part)
            if (len(parts) - 1) * _READ_BYTES + len(part) > limit:
                raise InputError(f"a document of this format is limited to {limit >> 20} MB")
        return b"".join(parts)

    def unread(self, data: bytes) -> None:
        self._ahead = data + self._ahead

    def peek(self, size: int) -> bytes:
        if len(self._ahead) < size:
            self.unread(self.read(size))
        return self._ahead[:size]


def unpacked(
    read: Callable[[int], bytes], compressed_size: Callable[[], int], notes: list[str]
) -> Stream:
    """Wrap a decompressor's `read` in a stream that refuses a decompression bomb.

    `compressed_size` returns the number of compressed bytes with which the output is compared.
    """
    total = 0

    def read_checked(size: int) -> bytes:
        nonlocal total
        try:
            data = read(min(size, 1 << 24))
        except InputError:
            raise
        except Exception as error:  # each decompressor has errors of its own
            raise InputError(f"the archive is damaged or cut off: {first_line(error)}") from None
        total += len(data)
        check_expansion(total, compressed_size())
        return data

    return Stream(read_checked, notes)


def check_expansion(size: int, compressed_size: int) -> None:
    """Refuse data that has grown beyond the limit when it was decompressed."""
    if size > max(limits.EXPANSION_FREE_BYTES, limits.EXPANSION * compressed_size):
        raise InputError(
            f"it expands over {limits.EXPANSION} times when decompressed, which is the limit; "
            "if it is a real log, unpack it first"
        )
