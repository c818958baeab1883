"""Turn what the user names into sources: files, folders, archives, URLs, databases and tables."""

from __future__ import annotations

import os
import re
import sys
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from itertools import compress
from pathlib import Path, PurePosixPath
from typing import IO, Any

from cbr.data.connectors.registry import find_system, split_tickets
from cbr.data.errors import InputError, Option
from cbr.data.formats import graphs
from cbr.data.formats.chunks import RawChunk
from cbr.data.formats.streams import ByteStream, limit_expansion
from cbr.data.formats.tables import is_table, split_table
from cbr.data.infer.mapping.headers import get_memory
from cbr.data.network.addresses import SourceSpec
from cbr.data.options import ReadOptions
from cbr.data.text import error_text

from . import databases
from .delta import is_delta_table, split_delta_table
from .detect import find_archived_logs, is_workbook, open_member, open_zip, split_file, split_stream
from .folders import find_log_files, with_partition_columns
from .urls import split_url

_COMPRESSION_RATIO = 6


@dataclass
class InputSource:
    """One file, table or graph to be read.

    Attributes:
        open: Splits the source into chunks. It takes the source, the options and `has_events`.
        size: The size in bytes, or None for a source that can be read only once or is not a file.
    """

    name: str
    open: Callable[[InputSource, ReadOptions, bool], Iterator[RawChunk]]
    size: int | None = None
    bytes_read: int = 0
    notes: list[str] = field(default_factory=list)  # what was detected, to tell the user

    @property
    def text_size(self) -> int:
        """The approximate size as uncompressed text, or 0 if that is unknown."""
        is_compressed = re.search(r"\.(gz|bz2|xz|parquet)$|\.zip/", self.name, re.IGNORECASE)
        return (self.size or 0) * (_COMPRESSION_RATIO if is_compressed else 1)

    def split_chunks(self, options: ReadOptions, has_events: bool = True) -> Iterator[RawChunk]:
        """Split the source into chunks. Without `has_events`, it is a table of cases."""
        try:
            yield from self.open(self, options, has_events)
        except OSError as error:
            raise InputError(f"cannot read it: {error_text(error)}") from None

    def open_stream(self, read_bytes: Callable[[int], bytes]) -> ByteStream:
        """Return a stream that reads through `read_bytes` and counts the source's progress."""

        def read(size: int) -> bytes:
            data = read_bytes(size)
            self.bytes_read += len(data)
            return data

        return ByteStream(read, self.notes)


@contextmanager
def prefix_errors(name: str | Option) -> Iterator[None]:
    """Put `name` before the message of any `InputError` that the block raises."""
    try:
        yield
    except InputError as error:
        raise InputError(name, ": ", error.message) from None


def flatten_logs(logs: Sequence[Any]) -> list[Any]:
    """Flatten logs that were given one by one or in lists."""
    return [item for log in logs for item in (log if isinstance(log, list | tuple) else [log])]


def expand_sources(
    sources: Sequence[Any], excluded: str | None = None, warn: bool = False
) -> list[InputSource]:
    """Return a source for each file, table and graph, in order.

    The file `excluded` is not taken from folders. `warn` reports the files that are passed over.
    """
    if isinstance(sources, str | os.PathLike) or is_table(sources) or graphs.is_graph(sources):
        sources = [sources]
    expanded: list[InputSource] = []
    is_graph = [not is_table(source) and graphs.is_graph(source) for source in sources]
    graphs.check_names(list(compress(sources, is_graph)))
    for source, graph in zip(sources, is_graph, strict=True):
        if is_table(source):
            expanded.append(InputSource(f"table {len(expanded) + 1}", partial(_open_table, source)))
        elif graph:
            expanded.append(InputSource(f"graph {len(expanded) + 1}", partial(_open_graph, source)))
        elif not isinstance(source, str | os.PathLike):
            raise InputError(
                f"a {type(source).__name__} is no log; give a path, a URL, a table or a graph"
            )
        elif source == "-":
            expanded.append(InputSource("standard input", _open_standard_input))
        elif isinstance(source, str) and (spec := SourceSpec.parse(source)).system:
            systems = [SourceSpec.parse(other) for other in sources if is_ticket_system(other)]
            name = without_secrets(spec.location)
            expanded.append(InputSource(name, partial(_open_ticket_system, spec, systems)))
        elif isinstance(source, str) and re.match(r"[\w+]{2,}://", source):
            opener = _open_url if re.match("https?:", source, re.I) else _open_database
            expanded.append(InputSource(without_secrets(source), partial(opener, source)))
        else:
            with prefix_errors(os.fspath(source)):
                expanded += _expand_path(Path(source), excluded, warn)
    return expanded


def is_ticket_system(source: Any) -> bool:
    """Return whether a log is an address like `jira+https://example.org`."""
    return isinstance(source, str) and bool(SourceSpec.parse(source).system)


def without_secrets(url: str) -> str:
    """Return a URL without its user name, password and query."""
    return re.sub(r"(?<=://).*@", "", url).partition("?")[0]


def _expand_path(path: Path, excluded: str | None, warn: bool) -> list[InputSource]:
    try:
        return [
            source for file in find_log_files(path, excluded, warn) for source in _expand_file(file)
        ]
    except FileNotFoundError:
        raise InputError("no such file or folder") from None
    except OSError as error:
        raise InputError(f"cannot read it: {error_text(error)}") from None


def _expand_file(path: Path) -> list[InputSource]:
    """Return the source for a file, or one for each log in a ZIP archive."""
    if is_delta_table(path):
        return [InputSource(str(path), partial(_open_delta_table, path))]
    size = path.stat().st_size
    if not path.is_file():  # a pipe, which can be read only once
        return [InputSource(str(path), partial(_open_file, path))]
    with path.open("rb") as file:
        members = _list_members(file) if file.read(4) == b"PK\3\4" else []
    return [
        InputSource(
            f"{path}/{member.filename}",
            partial(_open_archived_file, path, member),
            member.compress_size,
        )
        for member in members
    ] or [InputSource(str(path), partial(_open_file, path), size)]


def _list_members(file: IO[bytes]) -> list[zipfile.ZipInfo]:
    archive = open_zip(file)
    return [] if is_workbook(archive) else find_archived_logs(archive)


def _open_file(
    path: Path, source: InputSource, options: ReadOptions, has_events: bool
) -> Iterator[RawChunk]:
    with path.open("rb", buffering=0) as file:
        stream = source.open_stream(file.read)
        if file.seekable():
            stream.note_file(file, path)
            chunks = (
                graphs.with_file_name(chunk, path)
                for chunk in split_file(stream, file, options, has_events)
            )
            full_path = path.parent.resolve() / path.name
            with stream.file.refuse_changes(file) if stream.file else nullcontext():
                for chunk in with_partition_columns(chunks, full_path, options):
                    source.bytes_read = file.tell()
                    yield chunk
        else:
            yield from split_stream(stream, options, has_events)


def _open_archived_file(
    path: Path, member: zipfile.ZipInfo, source: InputSource, options: ReadOptions, has_events: bool
) -> Iterator[RawChunk]:
    with path.open("rb") as file, open_member(open_zip(file), member) as content:
        stream = limit_expansion(content.read, lambda: member.compress_size, source.notes)
        chunks = split_stream(stream, options, has_events, depth=1)
        name = PurePosixPath(member.filename)
        for chunk in with_partition_columns(
            (graphs.with_file_name(chunk, name) for chunk in chunks), name, options
        ):
            source.bytes_read = member.compress_size * content.tell() // max(1, member.file_size)
            yield chunk


def _open_standard_input(
    source: InputSource, options: ReadOptions, has_events: bool
) -> Iterator[RawChunk]:
    return split_stream(source.open_stream(sys.stdin.buffer.read), options, has_events)


def _open_url(
    url: str, source: InputSource, options: ReadOptions, has_events: bool
) -> Iterator[RawChunk]:
    return split_url(url, source.open_stream, options, has_events)


def _open_ticket_system(
    spec: SourceSpec, systems: list[SourceSpec], _: InputSource, options: ReadOptions, __: bool
) -> Iterator[RawChunk]:
    memory = get_memory(options)
    for chunk in split_tickets(spec, systems, options):
        memory.ticket_system = memory.ticket_system or find_system(spec.location)
        yield chunk


def _open_database(url: str, _: InputSource, options: ReadOptions, __: bool) -> Iterator[RawChunk]:
    return databases.split_database(url, options)


def _open_delta_table(path: Path, *_: object) -> Iterator[RawChunk]:
    return split_delta_table(path)


def _open_graph(graph: Any, _: InputSource, options: ReadOptions, __: bool) -> Iterator[RawChunk]:
    return graphs.split_graphs([graph], options)


def _open_table(table: Any, *_: object) -> Iterator[RawChunk]:
    return split_table(table)
