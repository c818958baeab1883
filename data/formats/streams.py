"""Byte streams, and their division into blocks of whole lines."""

from __future__ import annotations

import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import IO, NamedTuple

from cbr.data import limits
from cbr.data.columns import count_byte
from cbr.data.errors import InputError
from cbr.data.text import error_text

_FILE_CHANGED = "it was changed while it was being read"
_ENDING_BYTES = 4 << 10  # of a file, which appending leaves as they are and a rewrite changes
_READ_BYTES = 16 << 20
FIRST_BLOCK_BYTES = 256 << 10  # the first block is parsed before the others, to map the columns
MAX_HELD_BYTES = 16 << 20
_WINDOW_BYTES = 64 << 10


class PlainFile(NamedTuple):
    """An uncompressed file as it was when reading began, which any process can open."""

    path: Path
    inode: int
    size: int
    changed_ns: int  # in a cache, distinguishes it from an earlier file of that name
    ending_checksum: int

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        try:
            file = self.path.open("rb")
        except OSError as error:
            raise InputError(f"cannot read it: {error_text(error)}") from None
        with file, self.refuse_changes(file):
            yield file

    @contextmanager
    def refuse_changes(self, file: IO[bytes]) -> Iterator[None]:
        """Refuse a file that is replaced, cut or rewritten before the block ends. It may grow.

        The change is also reported in place of any error that it may have caused.
        """
        try:
            yield
        except Exception:
            self._check(file)
            raise
        self._check(file)

    def _check(self, file: IO[bytes]) -> None:
        is_same_file = os.fstat(file.fileno()).st_ino == self.inode
        if not is_same_file or _checksum_ending(file, self.size) != self.ending_checksum:
            raise InputError(_FILE_CHANGED) from None

    def read(self, start: int, stop: int) -> bytes:
        with self.open() as file:
            file.seek(start)
            if len(data := file.read(stop - start)) < stop - start:
                raise InputError(_FILE_CHANGED)
        return data


def _checksum_ending(file: IO[bytes], size: int) -> int:
    """Return the checksum of the last bytes before `size`, without moving in the file."""
    position = file.tell()
    start = file.seek(max(0, size - _ENDING_BYTES))
    checksum = zlib.crc32(file.read(size - start))
    file.seek(position)
    return checksum


class ByteStream:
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
                size, changed_ns = status.st_size, status.st_mtime_ns
                checksum = _checksum_ending(file, size)
                self.file = PlainFile(path, status.st_ino, size, changed_ns, checksum)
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


def limit_expansion(
    read: Callable[[int], bytes], compressed_size: Callable[[], int], notes: list[str]
) -> ByteStream:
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
            raise InputError(f"the archive is damaged or cut off: {error_text(error)}") from None
        total += len(data)
        check_expansion(total, compressed_size())
        return data

    return ByteStream(read_checked, notes)


def check_expansion(size: int, compressed_size: int) -> None:
    """Refuse data that has grown beyond the limit when it was decompressed."""
    if size > max(limits.EXPANSION_FREE_BYTES, limits.EXPANSION * compressed_size):
        raise InputError(
            f"it expands over {limits.EXPANSION} times when decompressed, which is the limit; "
            "if it is a real log, unpack it first"
        )


class OpenQuoteError(Exception):
    """A block ends inside a quoted cell, so it must be parsed together with the next."""


class TextBlock(NamedTuple):
    """A range of whole lines of UTF-8, either in bytes that are in memory or in a file.

    Attributes:
        line: The number of the first line of `source`.
        is_last: Whether the text ends with this block.
    """

    source: bytes | PlainFile
    start: int
    stop: int
    line: int = 1
    is_last: bool = False

    @property
    def size(self) -> int:
        return self.stop - self.start

    def part(self, start: int, size: int) -> TextBlock:
        """Return up to `size` bytes of this block, from the offset `start` on."""
        stop = min(self.stop, self.start + start + size)
        is_last = self.is_last and stop == self.stop
        return self._replace(start=self.start + start, stop=stop, is_last=is_last)

    def read(self) -> bytes:
        if isinstance(self.source, bytes):
            return self.source[self.start : self.stop]
        return self.source.read(self.start, self.stop)

    def find_first_line(self) -> int:
        """Return the number of the block's first line. This is slow, and only for errors."""
        if isinstance(self.source, bytes):
            counts = [_count_line_ends(self.source[: self.start])]
        else:
            edges = [*range(0, self.start, MAX_HELD_BYTES), self.start]
            counts = [_count_line_ends_in_file(self.source, *span) for span in pairwise(edges)]
        return self.line + (sum(feeds for feeds, _ in counts) or sum(ends for _, ends in counts))

    def concat(self, later: TextBlock) -> TextBlock:
        """Return this block extended by the next one."""
        if not isinstance(self.source, bytes):
            return later._replace(start=self.start)
        data = self.read() + later.read()
        return TextBlock(data, 0, len(data), self.line, later.is_last)


def split_text_blocks(
    stream: ByteStream, size: int, record_start: Callable[[bytes], int], line: int = 1
) -> Iterator[TextBlock]:
    """Yield blocks of whole records, of about `size` bytes each.

    Of a plain file, only the text around the cuts is read. `record_start` returns where the first
    record begins in text from anywhere in the file, or 0 if none does.
    """
    size = size if stream.file else min(size, MAX_HELD_BYTES)
    wanted = min(size, FIRST_BLOCK_BYTES)
    while stream.peek(1):
        if stream.file:
            block = TextBlock(stream.file, *stream.skip(wanted))
        else:
            block = TextBlock(data := stream.read(wanted), 0, len(data), line)
        rest = stream.read(_measure_rest_of_record(stream, record_start, block))
        if not stream.file:
            block = block._replace(source=(data := data + rest))
            line += count_byte(data, b"\n") or count_byte(data, b"\r")
        yield block._replace(stop=block.stop + len(rest), is_last=not stream.peek(1))
        wanted = size


def _measure_rest_of_record(
    stream: ByteStream, record_start: Callable[[bytes], int], block: TextBlock
) -> int:
    """Return how many more bytes belong to the record in which a block ends."""
    size = _WINDOW_BYTES
    while not (start := record_start(window := stream.peek(size))) and len(window) == size:
        if size >= limits.LINE_BYTES:
            line = block.find_first_line() + block.read().count(b"\n")
            raise InputError(f"line {line}: a row longer than the limit of {size >> 20} MB")
        size *= 4
    # Keep an unterminated last line with the lines before it, which show whether it is cut off.
    rest = stream.peek(start + _WINDOW_BYTES)[start:]
    is_last_line = len(rest) < _WINDOW_BYTES and b"\n" not in rest and b"\r" not in rest
    return start + len(rest) * is_last_line if start else len(window)


def _count_line_ends(data: bytes) -> tuple[int, int]:
    return count_byte(data, b"\n"), count_byte(data, b"\r")


@lru_cache(maxsize=4096)
def _count_line_ends_in_file(file: PlainFile, start: int, stop: int) -> tuple[int, int]:
    return _count_line_ends(file.read(start, stop))
