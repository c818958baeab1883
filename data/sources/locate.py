"""Where logs come from: files, folders, archives, standard input, URLs, databases and tables."""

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
    """One file or table."""

    name: str
    open: Callable[[Source, ReadOptions, bool], Iterator[Piece]]
    size: int | None = None
    done: int = 0  # bytes read
    notes: list[str] = field(default_factory=list)  # what was detected

    @property
    def text_size(self) -> int:
        """About how large it would be as plain text; 0 if that is unknown."""
        is_packed = re.search(r"\.(gz|bz2|xz|parquet)$|\.zip/", self.name, re.IGNORECASE)
        return (self.size or 0) * (_PACKING if is_packed else 1)

    def pieces(self, options: ReadOptions, events: bool = True) -> Iterator[Piece]:
        """Its blocks. Unless it holds `events`, it is a table of cases."""
        try:
            yield from self.open(self, options, events)
        except OSError as error:
            raise InputError(f"cannot read it: {first_line(error)}") from None

    def counted(self, take: Callable[[int], bytes]) -> Stream:
        def read(size: int) -> bytes:
            data = take(size)
            self.done += len(data)
            return data

        return Stream(read, self.notes)


@contextmanager
def blamed(name: str | Option) -> Iterator[None]:
    """Put the source's name before the message of an error."""
    try:
        yield
    except InputError as error:
        raise InputError(name, ": ", error.message) from None


def flat(logs: Sequence[Any]) -> list[Any]:
    """Logs may be given one by one, or in lists."""
    return [one for log in logs for one in (log if isinstance(log, list | tuple) else [log])]


def expand(sources: Sequence[Any], apart: str | None = None, warn: bool = False) -> list[Source]:
    """A source for each file and table, in order. Folders do not give the file `apart`."""
    if isinstance(sources, str | os.PathLike) or is_table(sources) or graphs.is_graph(sources):
        sources = [sources]
    found: list[Source] = []
    is_graph = [not is_table(one) and graphs.is_graph(one) for one in sources]
    graphs.check_names(list(compress(sources, is_graph)))
    for source, graph in zip(sources, is_graph, strict=True):
        if is_table(source):
            found.append(Source(f"table {len(found) + 1}", partial(_table, source)))
        elif graph:
            found.append(Source(f"graph {len(found) + 1}", partial(_graph, source)))
        elif not isinstance(source, str | os.PathLike):
            raise InputError(
                f"a {type(source).__name__} is no log; give a path, a URL, a table or a graph"
            )
        elif source == "-":
            found.append(Source("standard input", _standard_input))
        elif isinstance(source, str) and re.match(r"[\w+]{2,}://", source):
            opener = _download if re.match("https?:", source, re.I) else _database
            found.append(Source(without_secrets(source), partial(opener, source)))
        else:
            with blamed(os.fspath(source)):
                found += _on_disk(Path(source), apart, warn)
    return found


def without_secrets(url: str) -> str:
    return re.sub(r"(?<=://).*@", "", url).partition("?")[0]


def _on_disk(path: Path, apart: str | None, warn: bool) -> list[Source]:
    try:
        return [source for file in files_in(path, apart, warn) for source in _in_file(file)]
    except FileNotFoundError:
        raise InputError("no such file or folder") from None
    except OSError as error:
        raise InputError(f"cannot read it: {first_line(error)}") from None


def _in_file(path: Path) -> list[Source]:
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


def _file(path: Path, source: Source, options: ReadOptions, events: bool) -> Iterator[Piece]:
    with path.open("rb", buffering=0) as file:
        stream = source.counted(file.read)
        if file.seekable():
            stream.note_file(file, path)
            pieces = (graphs.in_file(x, path) for x in file_pieces(stream, file, options, events))
            for piece in partitioned(pieces, path.parent.resolve() / path.name, options):
                source.done = file.tell()
                yield piece
        else:
            yield from stream_pieces(stream, options, events)


def _member(
    path: Path, member: zipfile.ZipInfo, source: Source, options: ReadOptions, events: bool
) -> Iterator[Piece]:
    with path.open("rb") as file, open_member(open_zip(file), member) as content:
        stream = unpacked(content.read, lambda: member.compress_size, source.notes)
        pieces = stream_pieces(stream, options, events, depth=1)
        name = PurePosixPath(member.filename)
        for piece in partitioned((graphs.in_file(x, name) for x in pieces), name, options):
            source.done = member.compress_size * content.tell() // max(1, member.file_size)
            yield piece


def _standard_input(source: Source, options: ReadOptions, events: bool) -> Iterator[Piece]:
    return stream_pieces(source.counted(sys.stdin.buffer.read), options, events)


def _download(url: str, source: Source, options: ReadOptions, events: bool) -> Iterator[Piece]:
    plain = {"Accept-Encoding": "identity"}  # we unpack, within our limits
    try:
        with request("GET", url, headers=plain, timeout=_TIMEOUT_S, follow_redirects=True) as got:
            require_success(got)
            parts = got.iter_raw()
            options = replace(options, encoding=options.encoding or got.charset_encoding)
            yield from stream_pieces(source.counted(lambda _: next(parts, b"")), options, events)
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
