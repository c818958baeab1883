"""Which files of a folder or an archive are logs, and what Spark's layout adds to them."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePath, PurePosixPath
from urllib.parse import unquote

import numpy as np

from cbr.data.columns import from_codes, to_strings
from cbr.data.errors import InputError, Message
from cbr.data.formats.chunks import ParsedChunk, RawChunk
from cbr.data.formats.graphs import is_drawing
from cbr.data.formats.streams import TextBlock
from cbr.data.infer.roles import LITERAL, try_find_roles
from cbr.data.options import ReadOptions
from cbr.data.text import quote_all, to_key

from .delta import DELTA_LOG, is_delta_table

_BOOKKEEPING = {"_temporary", "_spark_metadata", DELTA_LOG, "_change_data"}
_NULL = "__HIVE_DEFAULT_PARTITION__"


def is_hidden(path: str) -> bool:
    """Return whether a path is hidden, temporary, or bookkeeping of Spark or Delta."""
    parts = PurePosixPath(path).parts
    return any(part.startswith((".", "~$", "__MACOSX")) or part in _BOOKKEEPING for part in parts)


def is_log(path: str) -> bool:
    """Return whether the name of a file in a folder or an archive is that of a log."""
    suffixes = "csv|tsv|tab|xes|mxml|xml|parquet|xlsx|json|jsonl|ndjson|jsonocel|xmlocel|zip"
    has_suffix = re.search(rf"\.({suffixes})(\.(gz|bz2|xz))?$", path, re.I)
    return (
        bool(has_suffix) and not is_hidden(path) and not re.search(r"\.rejects(-\d+)?\.csv$", path)
    )


def is_graphml(path: str) -> bool:
    return bool(re.search(r"\.graphml(\.(gz|bz2|xz))?$", path, re.I)) and not is_hidden(path)


def find_log_files(path: Path, excluded: str | None, warn: bool = False) -> list[Path]:
    """Return the logs in a folder, or the path itself if it is a file or a Delta table.

    The file `excluded` is left out. So are GraphML drawings beside other logs, with a warning if
    `warn` is set.
    """
    if path.is_dir() or path.suffix == ".parquet":
        _refuse_part_of_delta_table(path)
    if not path.is_dir() or is_delta_table(path):
        return [path]
    paths = sorted(path.rglob("*"))
    tables = [log.parent for log in paths if log.name == DELTA_LOG and log.is_dir()]
    names = {
        file: file.relative_to(path).as_posix()
        for file in paths
        if not any(map(file.is_relative_to, tables))
    }
    files = [
        file
        for file, name in names.items()
        if is_log(name) and file.is_file()
        if not (excluded and file.resolve() == Path(excluded).resolve())
    ]
    files += [table for table in tables if not is_hidden(table.relative_to(path).as_posix())]
    graphs = [file for file, name in names.items() if is_graphml(name) and file.is_file()]
    drawings = list(filter(_is_drawing, graphs)) if files else []
    if drawings and warn:
        _warn(
            path,
            f"passed over GraphML without times: {quote_all([names[file] for file in drawings])}",
        )
    files = sorted({*files, *graphs} - {*drawings})
    if not files:
        raise InputError("the folder holds no CSV, XES, MXML, Parquet, xlsx, JSON or GraphML file")
    return files


def measure_size(path: Path) -> int:
    """Return the bytes of a file, or of all the files of a Delta table."""
    return sum(file.stat().st_size for file in (path.rglob("*") if path.is_dir() else [path]))


def _is_drawing(path: Path) -> bool:
    with path.open("rb") as file:
        return is_drawing(file.read)


def _refuse_part_of_delta_table(path: Path) -> None:
    if table := next(filter(is_delta_table, path.resolve().parents), None):
        raise InputError(
            f"it is part of a Delta table, and may hold rows that were deleted: name {table}"
        )


def _warn(path: Path, warning: str) -> None:
    logging.getLogger("cbr").warning(Message(f"{path}: {warning}"))


def with_partition_columns(
    chunks: Iterator[RawChunk], path: PurePath, options: ReadOptions
) -> Iterator[RawChunk]:
    """Add a column to the chunks for each Hive partition folder `name=value` above the file.

    This applies only to files such as Spark writes.
    """
    values: dict[str, str | None] = {}
    if path.suffix.lower() == ".parquet" or path.name.startswith("part-"):
        for folder in path.parents:
            name, _, value = map(unquote, folder.name.partition("="))
            if not name or "=" not in folder.name:
                break
            values = {name: None if value == _NULL else value} | values
    for chunk in chunks:
        parser = partial(_parse_with_columns, chunk.parser, values, options)
        yield chunk._replace(parser=parser) if values else chunk


def _parse_with_columns(
    parser: Callable[..., ParsedChunk],
    values: dict[str, str | None],
    options: ReadOptions,
    *text: TextBlock,
) -> ParsedChunk:
    rows = parser(*text)
    table, file_columns = rows.table, tuple(rows.table.column_names)
    roles = try_find_roles(file_columns, options)
    for name, value in values.items():
        if to_key(name) not in map(to_key, file_columns):
            # A folder for each `date` must not take the place of the file's own `created_at`.
            changes_roles = (
                roles and roles[:3] != (try_find_roles((*file_columns, name), options) or ())[:3]
            )
            codes = np.full(table.num_rows, -1 if value is None else 0, np.int32)
            column = from_codes(codes, to_strings([] if value is None else [value]))
            table = table.append_column(LITERAL + name if changes_roles else name, column)
    return replace(rows, table=table)
