"""Byte streams that can be looked into, unpacked and recoded as they are read."""

from __future__ import annotations

import codecs
import re
from collections.abc import Callable

from cbr.data import limits
from cbr.data.errors import InputError, Option
from cbr.data.text import first_line, quoted

from . import raw

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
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
    """The text of a stream in UTF-8, without a byte-order mark."""
    head = stream.peek(_SAMPLE_BYTES)
    marked = next((name for mark, name in _MARKS if head.startswith(mark)), None)
    name = codec_named(marked or encoding or _detect(head, stream.notes))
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


GUESSED = "guessed"
_WESTERN = "ÄÖÜäöüßÀÂÇÉÈÊàâçéèêëîïôùûœÁÍÓÚÑáíóúñ¿¡ãõÅÆØåæøìò€£°§µ«»\xa0\u2013\u2014\u2018\u2019“”„…"


def _detect(head: bytes, notes: list[str]) -> str:
    start = head[:200]
    if start.count(0) > len(start) // 4:
        for name, zeros in (("utf-16-le", start[1::2]), ("utf-16-be", start[::2])):
            if zeros.count(0) == start.count(0):
                return name
    if declared := re.match(rb"""\s*<\?xml[^>]*encoding=["']([\w.-]+)""", start):
        name = declared[1].decode()
        return "utf-8" if name.lower().startswith(("utf-16", "utf-32")) else name
    if head.isascii() or not head.decode(errors="ignore").isascii():
        return "utf-8"
    # Western text has lone accents among ASCII letters. Other scripts have runs of high bytes.
    runs = set(re.findall(rb"[\x80-\xff]+", head[:-3]))
    if runs and all(len(run) < 3 and not run.strip(_WESTERN.encode("cp1252")) for run in runs):
        notes.append(GUESSED)
        return "cp1252"
    return "utf-8"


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
