"""Detect a file's format by its content, and hand it to the reader for that format."""

from __future__ import annotations

import codecs
import importlib
import os
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryFile
from typing import IO, cast

from cbr.data.errors import InputError, Option
from cbr.data.files.temporary import temporary_folder
from cbr.data.formats import delimited, json, ocel, tables, workbooks
from cbr.data.formats.encodings import as_utf8, checked_utf8, marked_encoding
from cbr.data.formats.graphs import read as graphs
from cbr.data.formats.raw import Piece
from cbr.data.formats.streams import Stream, check_expansion, unpacked
from cbr.data.formats.xes import read as xes
from cbr.data.infer.mapping.memory import memory_of
from cbr.data.options import ReadOptions
from cbr.data.text import first_line

from . import databases
from .delta import DELTA_LOG
from .folders import is_graphml, is_hidden, is_log

_COMPRESSORS = {b"\x1f\x8b": "gzip", b"BZh91AY&SY": "bz2", b"\xfd7zXZ\0": "lzma"}
_NEED_A_FILE = (b"PAR1", b"PK\3\4", b"PK\5\6", b"SQLite format 3\0")
_FOREIGN = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected workbook; save it as a plain .xlsx or .csv",
    b"%PDF-": "a PDF document, not an event log",
    b"\x28\xb5\x2f\xfd": "compressed with zstd; unpack it first",
    b"7z\xbc\xaf": "a 7z archive; unpack it first",
}
_XML = re.compile(rb"<[?!]|<[\w:.-]+(\s+[\w:.-]+\s*=|\s*/?>\s*(<|$))")
_OCEL = re.compile(rb"<(object-types|event-types|events|objects)\s*/?>")
_JSON = re.compile(rb'\{\s*["}]|\[\s*([\[{\]"\d]|$)')
_DEEPEST = 2  # archives within archives


def stream_pieces(
    stream: Stream, options: ReadOptions, has_events: bool = True, depth: int = 0
) -> Iterator[Piece]:
    """Split a stream of any format into chunks, decompressing it if necessary.

    Args:
        has_events: False for a table of cases, whose header need not name the roles of a log.
        depth: The number of archives around the stream.
    """
    if depth > _DEEPEST:
        raise InputError("archives are nested too deeply; unpack it first")
    head = stream.peek(512)
    start = re.sub(rb"^BZh\d", b"BZh9", head)
    module = next((name for mark, name in _COMPRESSORS.items() if start.startswith(mark)), None)
    refusal = next((text for mark, text in _FOREIGN.items() if head.startswith(mark)), None)
    if module:
        yield from stream_pieces(_decompressed(stream, module), options, has_events, depth + 1)
    elif head.startswith(_NEED_A_FILE):
        with _named_file() if head.startswith(b"SQLite") else TemporaryFile() as file:
            while data := stream.read(1 << 20):
                file.write(data)
            file.flush()
            yield from _binary_pieces(head, file, stream.notes, options, has_events, depth)
    elif refusal:
        raise InputError(f"it is {refusal}")
    elif head[257:262] == b"ustar" and b"\0" in head:
        raise InputError("it is a tar archive; unpack it first")
    else:
        yield from text_pieces(stream, options, has_events)


def file_pieces(
    stream: Stream, file: IO[bytes], options: ReadOptions, has_events: bool
) -> Iterator[Piece]:
    """Split a seekable file into chunks. Formats that need random access are not copied."""
    head = stream.peek(512)
    if head.startswith(b"PAR1") and stream.file:
        stream.notes.append("Parquet")
        return tables.parquet_pieces(file, stream.file)
    if head.startswith(_NEED_A_FILE):
        return _binary_pieces(head, file, stream.notes, options, has_events, 0)
    return stream_pieces(stream, options, has_events)


def text_pieces(stream: Stream, options: ReadOptions, has_events: bool = True) -> Iterator[Piece]:
    """Split a stream of XML, JSON or CSV into chunks."""
    stream = as_utf8(stream, options.encoding, memory_of(options).encoding(stream.peek(1 << 16)))
    head = stream.peek(1 << 16).lstrip()
    if _XML.match(head):
        stream = checked_utf8(stream)
        if graphs.GRAPHML.search(head) and not re.search(rb"(?i)<(trace|processinstance)\b", head):
            return graphs.graphml_pieces(stream, options)
        if _OCEL.search(head) and b"<trace" not in head:
            return ocel.xml_pieces(stream, options)
        return xes.pieces(stream, options)
    if _JSON.match(head):
        return json.pieces(stream, options)
    if b"\0" in head[:4096].partition(b"\n")[0] or head[:4096].count(0) > 8:
        raise InputError(
            "not an event log: it is binary (if it is text, give ", Option("encoding"), ")"
        )
    return delimited.pieces(stream, options, has_events)


def header_of(head: bytes, options: ReadOptions) -> bytes | None:
    """Return the header that later lines of a growing log need in order to be read alone.

    It is empty for JSON Lines, and None for a format that cannot be read line by line.
    """
    text = head.removeprefix(codecs.BOM_UTF8).lstrip()
    if not text or b"\0" in head or _XML.match(text):
        return None
    if _JSON.match(text):
        return b"" if re.match(rb"\{.*\}\s*\n", text) else None
    return head[: delimited.find_header(head, options)[1].stop]


def without_unfinished_line(data: bytes, options: ReadOptions) -> bytes:
    """Cut a growing CSV or JSON Lines log in UTF-16 or UTF-32 after its last line end."""
    if not (encoding := marked_encoding(data)):
        return data
    text = data.decode(encoding, "replace")
    if header_of(text[: 1 << 20].encode(), options) is None:
        return data
    return data[: len(text[: text.rfind("\n") + 1].encode(encoding))]


@contextmanager
def _named_file() -> Iterator[IO[bytes]]:
    with temporary_folder() as folder, open(folder / "log.db", "w+b") as file:
        yield file


def _decompressed(stream: Stream, module: str) -> Stream:
    compressed_bytes = 0

    def read(size: int) -> bytes:
        nonlocal compressed_bytes
        data = stream.read(size)
        compressed_bytes += len(data)
        return data

    file = importlib.import_module(module).open(cast(IO[bytes], Stream(read, stream.notes)))
    return unpacked(file.read, lambda: compressed_bytes, stream.notes)


def _binary_pieces(
    head: bytes,
    file: IO[bytes],
    notes: list[str],
    options: ReadOptions,
    has_events: bool,
    depth: int,
) -> Iterator[Piece]:
    """Split a Parquet file, a SQLite file, a workbook or a ZIP archive into chunks."""
    size = file.seek(0, os.SEEK_END)
    if head.startswith(b"PAR1"):
        notes.append("Parquet")
        yield from tables.parquet_pieces(file)
    elif head.startswith(b"SQLite"):
        yield from databases.file_pieces(file.name, options)
    else:
        archive = open_zip(file)
        if is_workbook(archive):
            yield from workbooks.pieces(file, notes, options, has_events)
            return
        members = logs_in(archive)
        if len(members) > 1:
            raise InputError("the archive holds several logs; save it as a file of its own first")
        with open_member(archive, members[0]) as content:
            stream = unpacked(content.read, lambda: size, notes)
            yield from stream_pieces(stream, options, has_events, depth + 1)


def open_zip(file: IO[bytes]) -> zipfile.ZipFile:
    """Open a ZIP archive, unless it is damaged or expands beyond the limit."""
    try:
        archive = zipfile.ZipFile(file)
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise InputError(f"the archive is damaged or cut off: {first_line(error)}") from None
    check_expansion(
        sum(member.file_size for member in archive.infolist()), file.seek(0, os.SEEK_END)
    )
    return archive


def open_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> IO[bytes]:
    """Open a file in a ZIP archive, and report a failure as an `InputError`."""
    if member.flag_bits & 1:
        raise InputError("the archive is encrypted; unpack it first")
    try:
        return archive.open(member)
    except (zipfile.BadZipFile, RuntimeError, ValueError) as error:
        raise InputError(f"cannot unpack the archive: {first_line(error)}") from None


def is_workbook(archive: zipfile.ZipFile) -> bool:
    return "[Content_Types].xml" in archive.namelist()


def _is_drawing(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bool:
    with open_member(archive, member) as content:
        return graphs.is_drawing(unpacked(content.read, lambda: member.file_size, []).read)


def logs_in(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    """Return an archive's logs, sorted by name. A file that is alone may have any name."""
    if "mimetype" in archive.namelist():
        raise InputError("it is an OpenDocument file; save it as .xlsx or .csv")
    if any(DELTA_LOG in name.split("/") for name in archive.namelist()):
        raise InputError("the archive holds a Delta table; unpack it first")
    files = [
        member
        for member in archive.infolist()
        if member.file_size and not is_hidden(member.filename)
    ]
    logs = [member for member in files if is_log(member.filename)] if len(files) > 1 else files
    graphml = [member for member in files if is_graphml(member.filename) and member not in logs]
    logs = logs + [member for member in graphml if not (logs and _is_drawing(archive, member))]
    if not logs:
        raise InputError("the archive holds no event log")
    return sorted(logs, key=lambda member: member.filename)
