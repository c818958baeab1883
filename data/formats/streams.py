"""Byte streams that can be looked into, unpacked and recoded as they are read."""

from __future__ import annotations

import codecs
import re
from collections.abc import Callable

from charset_normalizer import CharsetMatch, from_bytes

from cbr.data import limits
from cbr.data.errors import InputError, Option
from cbr.data.text import first_line, quoted

from . import raw

GUESSED = "guessed"
_NARROW = ["utf_8", "utf_16", "utf_32", "cp1252"]  # these two UTFs need their mark
_WIDE = ["utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be"]
_DECLARED = re.compile(rb"""\s*<\?xml[^>]*encoding=["'](?!(?i:utf-(?:16|32)))([\w.-]+)""")
_SAMPLE_BYTES = 1 << 20


class Stream:
    """Reads in full, and takes back what was read too early."""

    def __init__(self, read: Callable[[int], bytes], notes: list[str]) -> None:
        self.notes = notes  # what was detected
        self.block_bytes = raw.BLOCK_BYTES
        self._read = read
        self._ahead = b""

    def read(self, size: int) -> bytes:
        parts, missing = [self._ahead] if self._ahead else [], size - len(self._ahead)
        while missing > 0 and (part := self._read(missing)):
            parts.append(part)
            missing -= len(part)
        data = b"".join(parts)
        self._ahead = data[size:]
        return data[:size]

    def read_all(self, limit: int) -> bytes:
        parts = []
        while part := self.read(self.block_bytes):
            parts.append(part)
            if (len(parts) - 1) * self.block_bytes + len(part) > limit:
                raise InputError(f"a document of this format is limited to {limit >> 20} MB")
        return b"".join(parts)

    def unread(self, data: bytes) -> None:
        self._ahead = data + self._ahead

    def peek(self, size: int) -> bytes:
        if len(self._ahead) < size:
            self.unread(self.read(size))
        return self._ahead[:size]


def unpacked(read: Callable[[int], bytes], packed: Callable[[], int], notes: list[str]) -> Stream:
    """A decompressor's output, refused once it outgrows the `packed` bytes beyond reason."""
    total = 0

    def checked(size: int) -> bytes:
        nonlocal total
        try:
            data = read(min(size, 1 << 24))
        except InputError:
            raise
        except Exception as error:  # each decompressor has errors of its own
            raise InputError(f"the archive is damaged or cut off: {first_line(error)}") from None
        total += len(data)
        check_expansion(total, packed())
        return data

    return Stream(checked, notes)


def check_expansion(size: int, packed: int) -> None:
    if size > max(limits.EXPANSION_FREE_BYTES, limits.EXPANSION * packed):
        raise InputError(
            f"it expands over {limits.EXPANSION} times when decompressed, which is the limit; "
            "if it is a real log, unpack it first"
        )


def as_utf8(stream: Stream, encoding: str | None) -> Stream:
    """The text of a stream in UTF-8. Its mark overrules `encoding`, and that its declaration."""
    head = stream.peek(_SAMPLE_BYTES + 2)
    if not encoding and (declared := _DECLARED.match(head)):
        encoding = declared[1].decode()
    found = _detected(head)
    if found and (found.bom or not encoding):
        encoding = found.encoding
        stream.notes += [GUESSED] * (encoding == "cp1252")
    name = codec_named(encoding or "utf-8")
    if name != "utf-8":
        stream.notes.append(f"encoding {name}")
        stream = Stream(_recoder(stream, name), stream.notes)
    if stream.peek(3) == codecs.BOM_UTF8:
        stream.read(3)
    return stream


def codec_named(name: str) -> str:
    try:
        "a".encode(name)  # refuses the codecs that are not for text
        return codecs.lookup(name).name
    except (LookupError, ValueError):
        raise InputError(
            f"unknown encoding {quoted(name)}; ", Option("encoding"), " takes one like cp1252"
        ) from None


def not_utf8(line: int) -> InputError:
    return InputError(
        f"line {line} is not UTF-8; name the encoding, like ", Option("encoding", "cp1252")
    )


def _detected(head: bytes) -> CharsetMatch | None:
    """Logs are no prose, and the library's taste would take some valid UTF-8 for cp1252 or UTF-16.
    So it refuses nothing as messy, and judges looks only to tell the order of bytes."""
    if head.isascii() and b"\0" not in head:
        return None
    whole = next((n for n in range(_SAMPLE_BYTES, 0, -4) if head[n : n + 2].isascii()), 0)
    wide = head[:200].count(0) > len(head[:200]) // 4
    return from_bytes(
        head[:whole],
        steps=1,
        chunk_size=64 if wide else 1,
        threshold=100,
        cp_isolation=_WIDE if wide else _NARROW,
        preemptive_behaviour=False,
    ).best()


def _recoder(stream: Stream, name: str) -> Callable[[int], bytes]:
    decoder = codecs.getincrementaldecoder(name)()

    def read(size: int) -> bytes:
        try:
            while True:
                data = stream.read(size)
                if (text := decoder.decode(data, final=not data)) or not data:
                    return text.encode()
        except UnicodeError:
            raise InputError(
                f"the text is not {name}; name its encoding with ", Option("encoding")
            ) from None

    return read
