"""Write event logs as CSV, XES, Parquet or graphs, so that reading them gives the same events."""

from __future__ import annotations

import os
import pickle
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from cbr.data.columns import TIME, strings, to_arrow
from cbr.data.errors import InputError
from cbr.data.files.temporary import atomic_write
from cbr.data.infer.formulas import guard
from cbr.data.infer.times import decimals_needed, format_times
from cbr.data.log import CORE, EventLog
from cbr.data.parallel import in_order
from cbr.data.rawtext import unpack
from cbr.data.text import first_line, printable

from . import graphs, xes
from .cells import changed, joined

_PART_EVENTS = 100_000


class _Part(NamedTuple):
    """A slice of a log, and the number of decimals with which its seconds are written."""

    log: EventLog
    decimals: int  # of the seconds


def write_log(
    logs: Iterable[EventLog],
    path: str | os.PathLike[str],
    attributes: Sequence[str],
    base: Path | None = None,
) -> None:
    """Write logs of different cases to one file, which appears only once it is complete.

    The file is no more readable than the `base` that the logs come from.
    """
    path = Path(path)
    suffix = re.search(r"\.(csv|xes)(\.gz)?$|\.parquet$|\.(jsonl?|graphml)$", path.name.lower())
    if not suffix:
        raise InputError(
            f"{printable(str(path))}: the name must end in .csv, .xes or .parquet (.gz may follow "
            "the first two), or for graphs in .json, .jsonl or .graphml"
        )
    try:
        with atomic_write(path, base) as file:
            if suffix[1] == "csv":
                head = ",".join(_csv_cells(strings([*CORE, *attributes])).to_pylist()) + "\n"
                lines = partial(_csv_lines, attributes=attributes)
                _write_lines(_parts(logs), file, bool(suffix[2]), head.encode(), lines)
            elif suffix[1]:
                _write_xes(logs, file, bool(suffix[2]), attributes, path.parent)
            elif suffix[3] == "graphml":
                graphs.write_graphml(logs, file, attributes)
            elif suffix[3]:
                graphs.write_json(logs, file, as_lines=suffix[3] == "jsonl")
            else:
                _write_parquet(_parts(logs), file, attributes)
    except OSError as error:
        raise InputError(f"cannot write {printable(str(path))}: {first_line(error)}") from None


def write_text(path: str | os.PathLike[str], text: str) -> None:
    """Write a UTF-8 text file, and report a failure as an `InputError`."""
    try:
        Path(path).write_text(text, encoding="utf-8", newline="\n")
    except OSError as error:
        raise InputError(
            printable(f"cannot write {os.fspath(path)}: {first_line(error)}")
        ) from None


def _parts(logs: Iterable[EventLog]) -> Iterator[_Part]:
    decimals = 0  # never reduced, since other tools expect one format in a column
    for log in logs:
        if len(log):
            decimals = max(decimals, decimals_needed(log.time_us))
            yield from (_Part(part, decimals) for part in log.split(_PART_EVENTS))


def _write_lines(
    parts: Iterable[_Part],
    file: IO[bytes],
    compressed: bool,
    head: bytes,
    format_lines: Callable[[EventLog, int], pa.StringArray],
    tail: bytes = b"",
) -> None:
    """Format the parts on all cores, and write them in order between `head` and `tail`."""

    def encode(data: bytes | memoryview) -> bytes | memoryview:
        return (
            zlib.compress(data, 4, wbits=31) if compressed else data
        )  # gzip members can be joined

    file.write(encode(head))
    for data in in_order(lambda part: encode(unpack(format_lines(*part))[1].data), parts):
        file.write(data)
    file.write(encode(tail))


def _write_xes(
    logs: Iterable[EventLog],
    file: IO[bytes],
    compressed: bool,
    attributes: Sequence[str],
    folder: Path,
) -> None:
    """Write XES in two passes, since an attribute's type and level depend on all the logs.

    The logs wait in a temporary file between the passes.
    """
    with TemporaryFile(dir=folder) as spool:

        def save(log: EventLog) -> EventLog:
            pickle.dump((log.ids, log.offsets, log.events), spool, pickle.HIGHEST_PROTOCOL)
            return log

        def load_saved(end: int) -> Iterator[EventLog]:
            spool.seek(0)
            while spool.tell() < end:
                yield EventLog(*pickle.load(spool))

        fields = xes.fields_of(map(save, logs), attributes)
        lines = partial(xes.lines, fields=fields)
        _write_lines(
            _parts(load_saved(spool.tell())), file, compressed, xes.head(fields), lines, xes.TAIL
        )


def _csv_lines(log: EventLog, decimals: int, attributes: Sequence[str]) -> pa.StringArray:
    activity, *columns, last = (
        changed(log.column(name), _csv_cells)
        for name in ("activity", "resource", "lifecycle", *attributes)
    )
    ids, times = _csv_cells(log.ids).take(to_arrow(log.case)), format_times(log.time_us, decimals)
    return joined([ids, activity, times, *columns, joined([last, "\n"])], ",")


def _csv_cells(values: pa.StringArray) -> pa.StringArray:
    """Guard values against being run as formulas, and quote those that need it."""
    values = guard(values)
    # Semicolons and tabs are quoted too, since some spreadsheets split there.
    special = '",;\t\r\n'
    data = unpack(values)[1].tobytes()
    if not any(character in data for character in special.encode()):
        return values
    in_quotes = joined(['"', pc.replace_substring(values, '"', '""'), '"'])
    return pc.if_else(pc.match_substring_regex(values, f"[{special}]"), in_quotes, values)


def _write_parquet(parts: Iterable[_Part], file: IO[bytes], attributes: Sequence[str]) -> None:
    from pyarrow.parquet import ParquetWriter

    names = [*CORE, *attributes]
    schema = pa.schema([(name, TIME if name == "time" else pa.string()) for name in names])
    with ParquetWriter(file, schema, compression="zstd") as writer:
        for log, _ in parts:
            table = log.to_table()
            columns = [table[name] if name in CORE else log.column(name) for name in names]
            writer.write_table(pa.table(columns, names=names).cast(schema))
