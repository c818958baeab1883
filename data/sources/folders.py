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

from cbr.data.columns import from_codes, strings
from cbr.data.errors import InputError, Message
from cbr.data.formats.graphs.read import is_drawing
from cbr.data.formats.raw import Piece, RawTable
from cbr.data.formats.text_blocks import TextBlock
from cbr.data.infer.roles import LITERAL, usual_roles
from cbr.data.options import ReadOptions
from cbr.data.text import key, listed

from .delta import DELTA_LOG, is_delta_table

_BOOKKEEPING = {"_temporary", "_spark_metadata", DELTA_LOG, "_change_data"}
_NULL = "__HIVE_DEFAULT_PARTITION__"


def is_hidden(path: str) -> bool:
    parts = PurePosixPath(path).parts
    return any(x.startswith((".", "~$", "__MACOSX")) or x in _BOOKKEEPING for x in parts)


def is_log(path: str) -> bool:
    """Whether a file of a folder or an archive is to be read."""
    kinds = "csv|tsv|tab|xes|mxml|xml|parquet|xlsx|json|jsonl|ndjson|jsonocel|xmlocel|zip"
    named = re.search(rf"\.({kinds})(\.(gz|bz2|xz))?$", path, re.I)
    return bool(named) and not is_hidden(path) and not re.search(r"\.rejects(-\d+)?\.csv$", path)


def is_graphml(path: str) -> bool:
    return bool(re.search(r"\.graphml(\.(gz|bz2|xz))?$", path, re.I)) and not is_hidden(path)


def files_in(path: Path, apart: str | None, warn: bool = False) -> list[Path]:
    """Return a file itself, or a folder's logs. A Delta table counts as one log."""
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
        if not (apart and file.resolve() == Path(apart).resolve())
    ]
    files += [table for table in tables if not is_hidden(table.relative_to(path).as_posix())]
    graphs = [file for file, name in names.items() if is_graphml(name) and file.is_file()]
    drawings = list(filter(_is_drawing, graphs)) if files else []
    if drawings and warn:
        say(path, f"passed over GraphML without times: {listed([names[x] for x in drawings])}")
    files = sorted({*files, *graphs} - {*drawings})
    if not files:
        raise InputError("the folder holds no CSV, XES, MXML, Parquet, xlsx, JSON or GraphML file")
    return files


def size_of(path: Path) -> int:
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


def say(path: Path, warning: str) -> None:
    logging.getLogger("cbr").warning(Message(f"{path}: {warning}"))


def partitioned(pieces: Iterator[Piece], path: PurePath, options: ReadOptions) -> Iterator[Piece]:
    """With a column for each folder `name=value` right above a file such as Spark writes."""
    values: dict[str, str | None] = {}
    if path.suffix.lower() == ".parquet" or path.name.startswith("part-"):
        for folder in path.parents:
            name, _, value = map(unquote, folder.name.partition("="))
            if not name or "=" not in folder.name:
                break
            values = {name: None if value == _NULL else value} | values
    for piece in pieces:
        parser = partial(_with_columns, piece.parser, values, options)
        yield piece._replace(parser=parser) if values else piece


def _with_columns(
    parser: Callable[..., RawTable],
    values: dict[str, str | None],
    options: ReadOptions,
    *text: TextBlock,
) -> RawTable:
    rows = parser(*text)
    table, own = rows.table, tuple(rows.table.column_names)
    roles = usual_roles(own, options)
    for name, value in values.items():
        if key(name) not in map(key, own):
            # A folder for each `date` must not take the place of the file's own `created_at`.
            rivals = roles and roles[:3] != (usual_roles((*own, name), options) or ())[:3]
            codes = np.full(table.num_rows, -1 if value is None else 0, np.int32)
            column = from_codes(codes, strings([] if value is None else [value]))
            table = table.append_column(LITERAL + name if rivals else name, column)
    return replace(rows, table=table)
