"""Which files of a folder or an archive are logs, and what Spark's layout adds to them."""

from __future__ import annotations

import json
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
from cbr.data.formats.raw import Piece, RawTable
from cbr.data.infer.roles import LITERAL, key, usual_roles
from cbr.data.options import ReadOptions

DELTA_LOG = "_delta_log"
DELTA_MISLEADS = (
    "this is a Delta table, whose files may hold rows that were deleted, replaced or never "
    "committed; to be sure, load a plain Parquet copy of its current version"
)
_BOOKKEEPING = {"_temporary", "_spark_metadata", DELTA_LOG, "_change_data", "_delta_index"}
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
    """Such files are read where there is no other log: beside one, they may be its drawings."""
    return bool(re.search(r"\.graphml(\.(gz|bz2|xz))?$", path, re.I)) and not is_hidden(path)


def files_in(path: Path, apart: str | None, warn: bool = False) -> list[Path]:
    """A file itself, or a folder's logs."""
    if not path.is_dir():
        return [path]
    names = {file: file.relative_to(path).as_posix() for file in sorted(path.rglob("*"))}
    files = [
        file
        for file, name in names.items()
        if is_log(name) and file.is_file()
        if not (apart and file.resolve() == Path(apart).resolve())
    ]
    graphs = [file for file, name in names.items() if is_graphml(name) and file.is_file()]
    if files and graphs and warn:
        say(path, "its GraphML files are passed over beside other logs; name them to load them")
    files = files or graphs
    folders = {folder.resolve() for folder in {file.parent for file in files}}
    for table in sorted({each for folder in folders for each in (folder, *folder.parents)}):
        if (table / DELTA_LOG).is_dir():
            files = _current(table, files, warn)
    if not files:
        raise InputError("the folder holds no CSV, XES, MXML, Parquet, xlsx, JSON or GraphML file")
    return files


def _current(table: Path, files: list[Path], warn: bool) -> list[Path]:
    """Without the files that a Delta table's commits have removed. Checkpoints are not read."""
    live: dict[Path, bool] = {}
    doubtful = False
    for commit in sorted((table / DELTA_LOG).glob("[0-9]*.json")):
        try:
            actions = [json.loads(line) for line in commit.read_bytes().splitlines() if line]
            for kind in ("remove", "add"):  # one commit may do both to a file
                for action in (each[kind] for each in actions if each.get(kind)):
                    live[table / unquote(action["path"])] = kind == "add"
                    doubtful |= bool(action.get("deletionVector"))
        except (ValueError, LookupError, TypeError, AttributeError):
            doubtful = True
    own = {file: live.get(at) for file in files if (at := file.resolve()).is_relative_to(table)}
    kept = [file for file in files if own.get(file) is not False]
    if warn and (count := len(files) - len(kept)):
        say(table, f"passed over {count:,} file{'s' * (count > 1)} that the Delta table removed")
    if warn and (doubtful or None in own.values()):
        say(table, DELTA_MISLEADS)
    return kept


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
        parse = partial(_with_columns, piece.parse, values, options)
        yield piece._replace(parse=parse) if values else piece


def _with_columns(
    parse: Callable[[], RawTable], values: dict[str, str | None], options: ReadOptions
) -> RawTable:
    rows = parse()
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
