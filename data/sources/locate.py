"""Turn what the user names into sources: files, folders, archives, URLs, databases and tables."""

from __future__ import annotations

import os
import re
import sys
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress
from pathlib import Path, PurePosixPath
from typing import IO, Any

from cbr.data.errors import InputError, Option
from cbr.data.formats.graphs import read as graphs
from cbr.data.formats.raw import Piece
from cbr.data.formats.streams import Stream, unpacked
from cbr.data.formats.tables import is_table, table_pieces
from cbr.data.options import ReadOptions
from cbr.data.text import first_line

from . import databases
from .delta import delta_pieces, is_delta_table
from .detect import file_pieces, is_workbook, logs_in, open_member, open_zip, stream_pieces
from .folders import files_in, partitioned
from .web import request, require_success

_TIMEOUT_S = 60
_PACKING = 6


@dataclass
class Source:
    """One file, table or graph to be read.

    Attributes:
        open: Splits the source into chunks. It takes the source, the options and `has_events`.
        size: The size in bytes, or None for a source that can be read only once or is not a file.
    """

    name: str
    open: Callable[[Source, ReadOptions, bool], Iterator[Piece]]
    size: int | None = None
    done: int = 0
    notes: list[str] = field(default_factory=list)  # what was detected, to tell the user

    @property
    def text_size(self) -> int:
        """The approximate size as uncompressed text, or 0 if that is unknown."""
        is_compressed = re.search(r"\.(gz|bz2|xz|parquet)$|\.zip/", self.name, re.IGNORECASE)
        return (self.size or 0) * (_PACKING if is_compressed else 1)

    def pieces(self, options: ReadOptions, has_events: bool = True) -> Iterator[Piece]:
        """Split the source into chunks. Without `has_events`, it is a table of cases."""
        try:
            yield from self.open(self, options, has_events)
        except OSError as error:
            raise InputError(f"cannot read it: {first_line(error)}") from None

    def counted(self, read_bytes: Callable[[int], bytes]) -> Stream:
        """Return a stream that reads through `read_bytes` and counts the source's progress."""

        def read(size: int) -> bytes:
            data = read_bytes(size)
            self.done += len(data)
            return data

        return Stream(read, self.notes)


@contextmanager
def blamed(name: str | Option) -> Iterator[None]:
    """Put `name` before the message of any `InputError` that the block raises."""
    try:
        yield
    except InputError as error:
        raise InputError(name, ": ", error.message) from None


def flat(logs: Sequence[Any]) -> list[Any]:
    """Flatten logs that were given one by one or in lists."""
    return [item for log in logs for item in (log if isinstance(log, list | tuple) else [log])]


def expand(sources: Sequence[Any], excluded: str | None = None, warn: bool = False) -> list[Source]:
    """Return a source for each file, table and graph, in order.

    The file `excluded` is not taken from folders. `warn` reports the files that are passed over.
    """
    if isinstance(sources, str | os.PathLike) or is_table(sources) or graphs.is_graph(sources):
        sources = [sources]
    expanded: list[Source] = []
    is_graph = [not is_table(source) and graphs.is_graph(source) for source in sources]
    graphs.check_names(list(compress(sources, is_graph)))
    for source, graph in zip(sources, is_graph, strict=True):
        if is_table(source):
            expanded.append(Source(f"table {len(expanded) + 1}", partial(_table, source)))
        elif graph:
            expanded.append(Source(f"graph {len(expanded) + 1}", partial(_graph, source)))
        elif not isinstance(source, str | os.PathLike):
            raise InputError(
                f"a {type(source).__name__} is no log; give a path, a URL, a table or a graph"
            )
        elif source == "-":
            expanded.append(Source("standard input", _standard_input))
        elif isinstance(source, str) and re.match(r"[\w+]{2,}://", source):
            opener = _download if re.match("https?:", source, re.I) else _database
            expanded.append(Source(without_secrets(source), partial(opener, source)))
        else:
            with blamed(os.fspath(source)):
                expanded += _on_disk(Path(source), excluded, warn)
    return expanded


def without_secrets(url: str) -> str:
    """Return a URL without its user name, password and query."""
    return re.sub(r"(?<=://).*@", "", url).partition("?")[0]


def _on_disk(path: Path, excluded: str | None, warn: bool) -> list[Source]:
    try:
        return [source for file in files_in(path, excluded, warn) for source in _in_file(file)]
    except FileNotFoundError:
        raise InputError("no such file or folder") from None
    except OSError as error:
        raise InputError(f"cannot read it: {first_line(error)}") from None


def _in_file(path: Path) -> list[Source]:
    """Return the source for a file, or one for each log in a ZIP archive."""
    if is_delta_table(path):
        return [Source(str(path), partial(_delta_table, path))]
    size = path.stat().st_size
    if not path.is_file():  # a pipe, which can be read only once
        return [Source(str(path), partial(_file, path))]
    with path.open("rb") as file:
        members = _members(file) if file.read(4) == b"PK\3\4" else []
    return [
        Source(f"{path}/{member.filename}", partial(_member, path, member), member.compress_size)
        for member in members
    ] or [Source(str(path), partial(_file, path), size)]


def _members(file: IO[bytes]) -> list[zipfile.ZipInfo]:
    archive = open_zip(file)
    return [] if is_workbook(archive) else logs_in(archive)


def _file(path: Path, source: Source, options: ReadOptions, has_events: bool) -> Iterator[Piece]:
    with path.open("rb", buffering=0) as file:
        stream = source.counted(file.read)
        if file.seekable():
            stream.note_file(file, path)
            chunks = (
                graphs.in_file(chunk, path)
                for chunk in file_pieces(stream, file, options, has_events)
            )
            for chunk in partitioned(chunks, path.parent.resolve() / path.name, options):
                source.done = file.tell()
                yield chunk
        else:
            yield from stream_pieces(stream, options, has_events)


def _member(
    path: Path, member: zipfile.ZipInfo, source: Source, options: ReadOptions, has_events: bool
) -> Iterator[Piece]:
    with path.open("rb") as file, open_member(open_zip(file), member) as content:
        stream = unpacked(content.read, lambda: member.compress_size, source.notes)
        chunks = stream_pieces(stream, options, has_events, depth=1)
        name = PurePosixPath(member.filename)
        for chunk in partitioned((graphs.in_file(chunk, name) for chunk in chunks), name, options):
            source.done = member.compress_size * content.tell() // max(1, member.file_size)
            yield chunk


def _standard_input(source: Source, options: ReadOptions, has_events: bool) -> Iterator[Piece]:
    return stream_pieces(source.counted(sys.stdin.buffer.read), options, has_events)


def _download(url: str, source: Source, options: ReadOptions, has_events: bool) -> Iterator[Piece]:
    headers = {"Accept-Encoding": "identity"}  # we decompress it ourselves, within our limits
    try:
        with request(
            "GET", url, headers=headers, timeout=_TIMEOUT_S, follow_redirects=True
        ) as response:
            require_success(response)
            parts = response.iter_raw()
            options = replace(options, encoding=options.encoding or response.charset_encoding)
            yield from stream_pieces(
                source.counted(lambda _: next(parts, b"")), options, has_events
            )
    except ConnectionError as error:
        raise InputError(f"cannot download it: {error}") from None


def _database(url: str, _: Source, options: ReadOptions, __: bool) -> Iterator[Piece]:
    return databases.pieces(url, options)


def _delta_table(path: Path, *_: object) -> Iterator[Piece]:
    return delta_pieces(path)


def _graph(graph: Any, _: Source, options: ReadOptions, __: bool) -> Iterator[Piece]:
    return graphs.pieces([graph], options)


def _table(table: Any, *_: object) -> Iterator[Piece]:
    return table_pieces(table)
