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
from cbr.data.files import temporary_folder
from cbr.data.formats import delimited, graphs, json, ocel, tables, workbooks, xes
from cbr.data.formats.chunks import RawChunk
from cbr.data.formats.encodings import detect_bom_encoding, require_utf8, to_utf8
from cbr.data.formats.streams import ByteStream, check_expansion, limit_expansion
from cbr.data.infer.mapping.headers import get_memory
from cbr.data.options import ReadOptions
from cbr.data.text import error_text

from . import databases
from .delta import DELTA_LOG
from .folders import is_graphml, is_hidden, is_log

_COMPRESSORS = {b"\x1f\x8b": "gzip", b"BZh91AY&SY": "bz2", b"\xfd7zXZ\0": "lzma"}
_NEED_A_FILE = (b"PAR1", b"PK\3\4", b"PK\5\6", b"SQLite format 3\0")
_UNSUPPORTED = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected workbook; save it as a plain .xlsx or .csv",
    b"%PDF-": "a PDF document, not an event log",
    b"\x28\xb5\x2f\xfd": "compressed with zstd; unpack it first",
    b"7z\xbc\xaf": "a 7z archive; unpack it first",
}
_XML = re.compile(rb"<[?!]|<[\w:.-]+(\s+[\w:.-]+\s*=|\s*/?>\s*(<|$))")
_OCEL = re.compile(rb"<(object-types|event-types|events|objects)\s*/?>")
_JSON = re.compile(rb'\{\s*["}]|\[\s*([\[{\]"\d]|$)')
_MAX_DEPTH = 2  # archives within archives


def split_stream(
    stream: ByteStream, options: ReadOptions, has_events: bool = True, depth: int = 0
) -> Iterator[RawChunk]:
    """Split a stream of any format into chunks, decompressing it if necessary.

    Args:
        has_events: False for a table of cases, whose header need not name the roles of a log.
        depth: The number of archives around the stream.
    """
    if depth > _MAX_DEPTH:
        raise InputError("archives are nested too deeply; unpack it first")
    head = stream.peek(512)
    start = re.sub(rb"^BZh\d", b"BZh9", head)
    module = next((name for mark, name in _COMPRESSORS.items() if start.startswith(mark)), None)
    refusal = next((text for mark, text in _UNSUPPORTED.items() if head.startswith(mark)), None)
    if module:
        yield from split_stream(_decompress(stream, module), options, has_events, depth + 1)
    elif head.startswith(_NEED_A_FILE):
        with _open_named_file() if head.startswith(b"SQLite") else TemporaryFile() as file:
            while data := stream.read(1 << 20):
                file.write(data)
            file.flush()
            yield from _split_binary(head, file, stream.notes, options, has_events, depth)
    elif refusal:
        raise InputError(f"it is {refusal}")
    elif head[257:262] == b"ustar" and b"\0" in head:
        raise InputError("it is a tar archive; unpack it first")
    else:
        yield from split_text(stream, options, has_events)


def split_file(
    stream: ByteStream, file: IO[bytes], options: ReadOptions, has_events: bool
) -> Iterator[RawChunk]:
    """Split a seekable file into chunks. Formats that need random access are not copied."""
    head = stream.peek(512)
    if head.startswith(b"PAR1") and stream.file:
        stream.notes.append("Parquet")
        return tables.split_parquet(file, stream.file)
    if head.startswith(_NEED_A_FILE):
        return _split_binary(head, file, stream.notes, options, has_events, 0)
    return split_stream(stream, options, has_events)


def split_text(
    stream: ByteStream, options: ReadOptions, has_events: bool = True
) -> Iterator[RawChunk]:
    """Split a stream of XML, JSON or CSV into chunks."""
    stream = to_utf8(stream, options.encoding, get_memory(options).encoding(stream.peek(1 << 16)))
    head = stream.peek(1 << 16).lstrip()
    if _XML.match(head):
        stream = require_utf8(stream)
        if graphs.GRAPHML.search(head) and not re.search(rb"(?i)<(trace|processinstance)\b", head):
            return graphs.split_graphml(stream, options)
        if _OCEL.search(head) and b"<trace" not in head:
            return ocel.split_xml(stream, options)
        return xes.split_xes(stream, options)
    if _JSON.match(head):
        return json.split_json(stream, options)
    if b"\0" in head[:4096].partition(b"\n")[0] or head[:4096].count(0) > 8:
        raise InputError(
            "not an event log: it is binary (if it is text, give ", Option("encoding"), ")"
        )
    return delimited.split_csv(stream, options, has_events)


def extract_header(head: bytes, options: ReadOptions) -> bytes | None:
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
    if not (encoding := detect_bom_encoding(data)):
        return data
    text = data.decode(encoding, "replace")
    if extract_header(text[: 1 << 20].encode(), options) is None:
        return data
    return data[: len(text[: text.rfind("\n") + 1].encode(encoding))]


@contextmanager
def _open_named_file() -> Iterator[IO[bytes]]:
    with temporary_folder() as folder, open(folder / "log.db", "w+b") as file:
        yield file


def _decompress(stream: ByteStream, module: str) -> ByteStream:
    compressed_bytes = 0

    def read(size: int) -> bytes:
        nonlocal compressed_bytes
        data = stream.read(size)
        compressed_bytes += len(data)
        return data

    file = importlib.import_module(module).open(cast(IO[bytes], ByteStream(read, stream.notes)))
    return limit_expansion(file.read, lambda: compressed_bytes, stream.notes)


def _split_binary(
    head: bytes,
    file: IO[bytes],
    notes: list[str],
    options: ReadOptions,
    has_events: bool,
    depth: int,
) -> Iterator[RawChunk]:
    """Split a Parquet file, a SQLite file, a workbook or a ZIP archive into chunks."""
    size = file.seek(0, os.SEEK_END)
    if head.startswith(b"PAR1"):
        notes.append("Parquet")
        yield from tables.split_parquet(file)
    elif head.startswith(b"SQLite"):
        yield from databases.split_sqlite_file(file.name, options)
    else:
        archive = open_zip(file)
        if is_workbook(archive):
            yield from workbooks.split_workbook(file, notes, options, has_events)
            return
        members = find_archived_logs(archive)
        if len(members) > 1:
            raise InputError("the archive holds several logs; save it as a file of its own first")
        with open_member(archive, members[0]) as content:
            stream = limit_expansion(content.read, lambda: size, notes)
            yield from split_stream(stream, options, has_events, depth + 1)


def open_zip(file: IO[bytes]) -> zipfile.ZipFile:
    """Open a ZIP archive, unless it is damaged or expands beyond the limit."""
    try:
        archive = zipfile.ZipFile(file)
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise InputError(f"the archive is damaged or cut off: {error_text(error)}") from None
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
        raise InputError(f"cannot unpack the archive: {error_text(error)}") from None


def is_workbook(archive: zipfile.ZipFile) -> bool:
    return "[Content_Types].xml" in archive.namelist()


def _is_drawing(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bool:
    with open_member(archive, member) as content:
        return graphs.is_drawing(limit_expansion(content.read, lambda: member.file_size, []).read)


def find_archived_logs(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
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
