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
    kind = re.search(r"\.(csv|xes)(\.gz)?$|\.parquet$|\.(jsonl?|graphml)$", path.name.lower())
    if not kind:
        raise InputError(
            f"{printable(str(path))}: the name must end in .csv, .xes or .parquet (.gz may follow "
            "the first two), or for graphs in .json, .jsonl or .graphml"
        )
    try:
        with atomic_write(path, base) as file:
            if kind[1] == "csv":
                head = ",".join(_csv_cells(strings([*CORE, *attributes])).to_pylist()) + "\n"
                lines = partial(_csv_lines, attributes=attributes)
                _write_lines(_parts(logs), file, bool(kind[2]), head.encode(), lines)
            elif kind[1]:
                _write_xes(logs, file, bool(kind[2]), attributes, path.parent)
            elif kind[3] == "graphml":
                graphs.write_graphml(logs, file, attributes)
            elif kind[3]:
                graphs.write_json(logs, file, as_lines=kind[3] == "jsonl")
            else:
                _write_parquet(_parts(logs), file, attributes)
    except OSError as error:
        raise InputError(f"cannot write {printable(str(path))}: {first_line(error)}") from None


def write_text(path: str | os.PathLike[str], text: str) -> None:
    try:
        Path(path).write_text(text, encoding="utf-8", newline="\n")
    except OSError as error:
        raise InputError(
            printable(f"cannot write {os.fspath(path)}: {first_line(error)}")
        ) from None


def _parts(logs: Iterable[EventLog]) -> Iterator[_Part]:
    decimals = 0  # it only grows, since other tools expect one format in a column
    for log in logs:
        if len(log):
            decimals = max(decimals, decimals_needed(log.time_us))
            yield from (_Part(part, decimals) for part in log.split(_PART_EVENTS))


def _write_lines(
    parts: Iterable[_Part],
    file: IO[bytes],
    packed: bool,
    head: bytes,
    lines: Callable[[EventLog, int], pa.StringArray],
    tail: bytes = b"",
) -> None:
    def output(data: bytes | memoryview) -> bytes | memoryview:
        return zlib.compress(data, 4, wbits=31) if packed else data  # gzip members can be joined

    file.write(output(head))
    for data in in_order(lambda part: output(unpack(lines(*part))[1].data), parts):
        file.write(data)
    file.write(output(tail))


def _write_xes(
    logs: Iterable[EventLog], file: IO[bytes], packed: bool, attributes: Sequence[str], folder: Path
) -> None:
    """The logs wait in a nameless file, since all of them decide what an attribute is."""
    with TemporaryFile(dir=folder) as spool:

        def kept(log: EventLog) -> EventLog:
            pickle.dump((log.ids, log.offsets, log.events), spool, pickle.HIGHEST_PROTOCOL)
            return log

        def again(end: int) -> Iterator[EventLog]:
            spool.seek(0)
            while spool.tell() < end:
                yield EventLog(*pickle.load(spool))

        fields = xes.fields_of(map(kept, logs), attributes)
        lines = partial(xes.lines, fields=fields)
        _write_lines(_parts(again(spool.tell())), file, packed, xes.head(fields), lines, xes.TAIL)


def _csv_lines(log: EventLog, decimals: int, attributes: Sequence[str]) -> pa.StringArray:
    activity, *columns, last = (
        changed(log.column(name), _csv_cells)
        for name in ("activity", "resource", "lifecycle", *attributes)
    )
    ids, times = _csv_cells(log.ids).take(to_arrow(log.case)), format_times(log.time_us, decimals)
    return joined([ids, activity, times, *columns, joined([last, "\n"])], ",")


def _csv_cells(values: pa.StringArray) -> pa.StringArray:
    values = guard(values)
    # Semicolons and tabs are quoted too, since some spreadsheets split there.
    special = '",;\t\r\n'
    data = unpack(values)[1].tobytes()
    if not any(character in data for character in special.encode()):
        return values
    quoted = joined(['"', pc.replace_substring(values, '"', '""'), '"'])
    return pc.if_else(pc.match_substring_regex(values, f"[{special}]"), quoted, values)


def _write_parquet(parts: Iterable[_Part], file: IO[bytes], attributes: Sequence[str]) -> None:
    from pyarrow.parquet import ParquetWriter

    names = [*CORE, *attributes]
    schema = pa.schema([(name, TIME if name == "time" else pa.string()) for name in names])
    with ParquetWriter(file, schema, compression="zstd") as writer:
        for log, _ in parts:
            table = log.to_table()
            columns = [table[name] if name in CORE else log.column(name) for name in names]
            writer.write_table(pa.table(columns, names=names).cast(schema))
