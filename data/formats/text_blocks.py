"""Split text into blocks of whole records, without reading it where it lies in a plain file."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cbr.data import limits
from cbr.data.errors import InputError
from cbr.data.rawtext import Bytes, count

from .streams import FileRange, Stream

FIRST_BYTES = 256 << 10  # the first block is parsed before the others, to map the columns
MOST_HELD_BYTES = 16 << 20
_WINDOW_BYTES = 64 << 10
_COUNTED_BYTES = 16 << 20


class OpenQuoteError(Exception):
    """A block ends inside a quoted cell, so it must be parsed together with the next."""


class TextBlock(NamedTuple):
    """Whole lines of UTF-8.

    Attributes:
        line: The number of its first line. It is counted only on demand in a range of a file.
    """

    content: bytes | FileRange
    line: int
    is_last: bool

    @property
    def size(self) -> int:
        content = self.content
        return len(content) if isinstance(content, bytes) else content.stop - content.start

    def read(self) -> bytes:
        return self.content if isinstance(self.content, bytes) else self.padded(0).tobytes()

    def end(self) -> bytes:
        """Return the last bytes, which mostly hold a whole line."""
        if isinstance(content := self.content, bytes):
            return content[-_WINDOW_BYTES:]
        start = max(content.start, content.stop - _WINDOW_BYTES)
        return self._replace(content=content._replace(start=start)).read()

    def padded(self, count: int) -> Bytes:
        """Return the text with that many line feeds after it."""
        # Arrow's allocator reuses its memory, where NumPy's would touch fresh pages each time.
        text = np.frombuffer(pa.allocate_buffer(self.size + count), np.uint8)
        text[self.size :] = ord("\n")
        if isinstance(self.content, bytes):
            text[: self.size] = np.frombuffer(self.content, np.uint8)
        else:
            self.content.read_into(text[: self.size])
        return text

    def first_line(self) -> int:
        if isinstance(self.content, bytes):
            return self.line
        edges = [*range(0, self.content.start, _COUNTED_BYTES), self.content.start]
        version = os.stat(self.content.path).st_mtime_ns
        counts = [
            _line_ends(self.content._replace(start=start, stop=stop), version)
            for start, stop in pairwise(edges)
        ]
        return 1 + (sum(feeds for feeds, _ in counts) or sum(returns for _, returns in counts))

    def joined(self, later: TextBlock) -> TextBlock:
        if isinstance(self.content, FileRange) and isinstance(later.content, FileRange):
            return TextBlock(self.content._replace(stop=later.content.stop), 0, later.is_last)
        return TextBlock(self.read() + later.read(), self.line, later.is_last)


def text_blocks(
    stream: Stream, size: int, record_start: Callable[[bytes], int], line: int = 1
) -> Iterator[TextBlock]:
    """Yield blocks of about `size` bytes.

    `record_start` says where the first record begins in text from anywhere, or gives 0 for none.
    """
    size = size if stream.path else min(size, MOST_HELD_BYTES)
    wanted = min(size, FIRST_BYTES)
    while stream.peek(1):
        body = stream.skip(wanted) if stream.path else stream.read(wanted)
        block = TextBlock(body, line, False)
        rest = stream.read(_rest_of_record(stream, record_start, block))
        if isinstance(body, bytes):
            body += rest
            line += count(body, b"\n") or count(body, b"\r")
        else:
            body = body._replace(stop=body.stop + len(rest))
        yield block._replace(content=body, is_last=not stream.peek(1))
        wanted = size


def _rest_of_record(stream: Stream, record_start: Callable[[bytes], int], block: TextBlock) -> int:
    size = _WINDOW_BYTES
    while not (start := record_start(window := stream.peek(size))) and len(window) == size:
        if size >= limits.LINE_BYTES:
            line = block.first_line() + block.read().count(b"\n")
            raise InputError(f"line {line}: a row longer than the limit of {size >> 20} MB")
        size *= 4
    # A last line without its line end stays beside the others, which show whether it is cut off.
    rest = stream.peek(start + _WINDOW_BYTES)[start:]
    is_last_line = len(rest) < _WINDOW_BYTES and b"\n" not in rest and b"\r" not in rest
    return start + len(rest) * is_last_line if start else len(window)


@lru_cache(maxsize=4096)
def _line_ends(span: FileRange, version: int) -> tuple[int, int]:
    data = TextBlock(span, 0, False).read()
    return count(data, b"\n"), count(data, b"\r")
