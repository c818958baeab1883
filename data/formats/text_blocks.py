"""Split text into blocks of whole records, without reading it where it lies in a plain file."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from cbr.data import limits
from cbr.data.errors import InputError
from cbr.data.rawtext import count

from .streams import PlainFile, Stream

FIRST_BYTES = 256 << 10  # the first block is parsed before the others, to map the columns
MOST_HELD_BYTES = 16 << 20
_WINDOW_BYTES = 64 << 10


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

    def first_line(self) -> int:
        """Return the number of the block's first line. This is slow, and only for errors."""
        if isinstance(self.source, bytes):
            counts = [_line_ends(self.source[: self.start])]
        else:
            edges = [*range(0, self.start, MOST_HELD_BYTES), self.start]
            counts = [_line_ends_in(self.source, *span) for span in pairwise(edges)]
        return self.line + (sum(feeds for feeds, _ in counts) or sum(ends for _, ends in counts))

    def joined(self, later: TextBlock) -> TextBlock:
        """Return this block extended by the next one."""
        if not isinstance(self.source, bytes):
            return later._replace(start=self.start)
        data = self.read() + later.read()
        return TextBlock(data, 0, len(data), self.line, later.is_last)


def text_blocks(
    stream: Stream, size: int, record_start: Callable[[bytes], int], line: int = 1
) -> Iterator[TextBlock]:
    """Yield blocks of whole records, of about `size` bytes each.

    Of a plain file, only the text around the cuts is read. `record_start` returns where the first
    record begins in text from anywhere in the file, or 0 if none does.
    """
    size = size if stream.file else min(size, MOST_HELD_BYTES)
    wanted = min(size, FIRST_BYTES)
    while stream.peek(1):
        if stream.file:
            block = TextBlock(stream.file, *stream.skip(wanted))
        else:
            block = TextBlock(data := stream.read(wanted), 0, len(data), line)
        rest = stream.read(_rest_of_record(stream, record_start, block))
        if not stream.file:
            block = block._replace(source=(data := data + rest))
            line += count(data, b"\n") or count(data, b"\r")
        yield block._replace(stop=block.stop + len(rest), is_last=not stream.peek(1))
        wanted = size


def _rest_of_record(stream: Stream, record_start: Callable[[bytes], int], block: TextBlock) -> int:
    """Return how many more bytes belong to the record in which a block ends."""
    size = _WINDOW_BYTES
    while not (start := record_start(window := stream.peek(size))) and len(window) == size:
        if size >= limits.LINE_BYTES:
            line = block.first_line() + block.read().count(b"\n")
            raise InputError(f"line {line}: a row longer than the limit of {size >> 20} MB")
        size *= 4
    # Keep an unterminated last line with the lines before it, which show whether it is cut off.
    rest = stream.peek(start + _WINDOW_BYTES)[start:]
    is_last_line = len(rest) < _WINDOW_BYTES and b"\n" not in rest and b"\r" not in rest
    return start + len(rest) * is_last_line if start else len(window)


def _line_ends(data: bytes) -> tuple[int, int]:
    return count(data, b"\n"), count(data, b"\r")


@lru_cache(maxsize=4096)
def _line_ends_in(file: PlainFile, start: int, stop: int) -> tuple[int, int]:
    return _line_ends(file.read(start, stop))
