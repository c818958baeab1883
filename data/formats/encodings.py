"""Decode text by its byte-order mark, else a declared or remembered encoding, else as UTF-8."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator

from cbr.data.errors import InputError, Option
from cbr.data.text import quote_text

from .streams import ByteStream

UTF8 = "utf-8"
# The little-endian mark of UTF-32 begins with that of UTF-16, so it comes first.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: UTF8,
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# A declaration that can be read as ASCII is not in UTF-16 or UTF-32, whatever it says.
_DECLARED = re.compile(rb"""\s*<\?xml[^>]*encoding=["'](?!(?i:utf-(?:16|32)))([\w.-]+)""")
_NON_ASCII_LINE = re.compile(rb"[\x80-\xff][^\r\n]*")
_READ_BYTES = 1 << 20


def to_utf8(stream: ByteStream, encoding: str | None, remembered: str | None = None) -> ByteStream:
    """Return a stream's text in UTF-8, without a byte-order mark.

    A stream that needs no recoding is returned itself, and its reader checks the bytes.
    """
    head = stream.peek(1024)
    declaration = _DECLARED.match(head)
    stated = detect_bom_encoding(head) or encoding or (declaration and declaration[1].decode())
    name = find_codec(stated or remembered or UTF8)
    if name != UTF8:
        parts = _recode(stream, name) if stated else _recode_unless_utf8(stream, name)
        stream = _to_stream(parts, stream.notes)
    if stream.peek(3) == codecs.BOM_UTF8:
        stream.read(3)
    return stream


def require_utf8(stream: ByteStream) -> ByteStream:
    """Return a stream that refuses invalid UTF-8, for parsers that would not name the cause."""
    return _to_stream(_recode(stream, UTF8), stream.notes)


def detect_bom_encoding(head: bytes) -> str | None:
    """Return the encoding that a byte-order mark names."""
    return next((name for mark, name in _BYTE_ORDER_MARKS.items() if head.startswith(mark)), None)


def find_codec(name: str) -> str:
    """Return Python's name for a text encoding, or raise an `InputError` if it is unknown."""
    try:
        "a".encode(name)  # refuses the codecs that are not for text
        return codecs.lookup(name).name
    except (LookupError, ValueError):
        raise InputError(
            f"unknown encoding {quote_text(name)}; ", Option("encoding"), " takes one like cp1252"
        ) from None


def make_utf8_error(line: int) -> InputError:
    """Build the error for a line that is not valid UTF-8."""
    return InputError(
        f"line {line} is not UTF-8; name the encoding, like ", Option("encoding", "cp1252")
    )


def _to_stream(parts: Iterator[bytes], notes: list[str]) -> ByteStream:
    filled = filter(None, parts)
    return ByteStream(lambda _: next(filled, b""), notes)


def _recode(stream: ByteStream, name: str, line: int = 1) -> Iterator[bytes]:
    """Yield the rest of a stream in UTF-8. `line` is the current line number, for errors."""
    if name != UTF8:
        stream.notes.append(f"encoding {name}")
    decoder = codecs.getincrementaldecoder(name)()
    while data := stream.read(_READ_BYTES):
        state = decoder.getstate()
        try:
            recoded = decoder.decode(data, final=not stream.peek(1)).encode()
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                decoder.setstate((b"", state[1]))
                decoder.errors = "replace"
                line += _count_line_ends(decoder.decode(error.object[: error.start]).encode())
            if name == UTF8:
                raise make_utf8_error(line) from None
            raise InputError(
                f"line {line} is not {name}; name the right encoding with ", Option("encoding")
            ) from None
        line += _count_line_ends(recoded)
        yield recoded


def _recode_unless_utf8(stream: ByteStream, name: str) -> Iterator[bytes]:
    """Yield a stream in UTF-8, given the encoding of an earlier export from the same system.

    The system may have changed to UTF-8 since. The first line that is not ASCII shows whether it
    has, however late it comes, and the rest is then decoded strictly in one encoding.
    """
    line = 1
    while data := stream.peek(_READ_BYTES):
        if first := _NON_ASCII_LINE.search(data):
            start = first.start()
            text = stream.peek(start + _READ_BYTES)[start:].splitlines()[0]
            name = UTF8 if _is_utf8(text) and b"\0" not in data else name
            break
        if data.decode(name, "replace") != data.decode():  # as in UTF-16 and ISO-2022-JP
            break
        line += _count_line_ends(data)
        yield stream.read(len(data))
    yield from _recode(stream, name, line)


def _is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True


def _count_line_ends(data: bytes) -> int:
    return data.count(b"\n") or data.count(b"\r")
