"""Write event logs as CSV, XES or Parquet, so that reading them gives the same events."""

from __future__ import annotations

import os
import re
import secrets
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbr.data.columns import TIME, strings, to_arrow, trimmed
from cbr.data.errors import InputError
from cbr.data.formats.xes import ESCAPED, STANDARD
from cbr.data.infer.formulas import guard
from cbr.data.infer.times import decimals_needed, format_times
from cbr.data.log import CORE, EventLog
from cbr.data.parallel import in_order
from cbr.data.rawtext import unpack
from cbr.data.text import first_line, printable

_PART_EVENTS = 100_000
_XES_HEAD = f"""<?xml version="1.0" encoding="UTF-8"?>
<log xes.version="1849-2016" xes.features="" xmlns="http://www.xes-standard.org/">
<extension name="Concept" prefix="concept" uri="http://www.xes-standard.org/concept.xesext"/>
<extension name="Time" prefix="time" uri="http://www.xes-standard.org/time.xesext"/>
<extension name="Organizational" prefix="org" uri="http://www.xes-standard.org/org.xesext"/>
<extension name="Lifecycle" prefix="lifecycle" uri="http://www.xes-standard.org/lifecycle.xesext"/>
<boolean key="{ESCAPED}" value="true"/>
""".encode()
_XML_SPECIAL = '[&<>"\x00-\x1f\ufffe\uffff]|_x'


class _Part(NamedTuple):
    log: EventLog
    decimals: int  # of the seconds


def write_log(
    logs: Iterable[EventLog], path: str | os.PathLike[str], attributes: Sequence[str]
) -> None:
    """Write logs of different cases to one file, which appears only once it is complete."""
    path = Path(path)
    kind = re.search(r"\.(csv|xes)(\.gz)?$|\.parquet$", path.name.lower())
    if not kind:
        raise InputError(
            f"{printable(str(path))}: the name must end in .csv, .xes or .parquet (.gz may follow "
            "the first two)"
        )
    partial_file = path.with_name(f".{path.name[:100]}.{secrets.token_hex(4)}.part")
    try:
        with partial_file.open("xb") as file:
            if kind[1]:
                _write_lines(_parts(logs), file, attributes, kind[1], bool(kind[2]))
            else:
                _write_parquet(_parts(logs), file, attributes)
        partial_file.replace(path)
    except OSError as error:
        raise InputError(f"cannot write {printable(str(path))}: {first_line(error)}") from None
    finally:
        if partial_file.exists():
            partial_file.unlink()


def write_text(path: str | os.PathLike[str], text: str) -> None:
    try:
        Path(path).write_text(text, encoding="utf-8")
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
    parts: Iterable[_Part], file: IO[bytes], attributes: Sequence[str], kind: str, packed: bool
) -> None:
    def output(data: bytes | memoryview) -> bytes | memoryview:
        return zlib.compress(data, 4, wbits=31) if packed else data  # gzip members can be joined

    if kind == "csv":
        head = ",".join(_csv_cells(strings([*CORE, *attributes])).to_pylist()).encode() + b"\n"
        lines, tail = _csv_lines, b""
    else:
        head, lines, tail = _XES_HEAD, _xes_lines, b"</log>\n"
    file.write(output(head))
    for data in in_order(lambda part: output(unpack(lines(part, attributes))[1].data), parts):
        file.write(data)
    file.write(output(tail))


def _joined(columns: Sequence[pa.Array | str], separator: str = "") -> pa.StringArray:
    """Each row's texts, end to end; null counts as empty."""
    texts = [strings([c])[0] if isinstance(c, str) else c for c in (*columns, separator)]
    return pc.binary_join_element_wise(*texts, null_handling="replace")


def _each(log: EventLog, name: str, change: Callable[[pa.StringArray], pa.Array]) -> pa.Array:
    """A text column, with `change` made to each distinct value once."""
    column = log.column(name)
    if len(column.dictionary) > len(column):
        column = trimmed(column)
    return change(column.dictionary).take(column.indices)


def _csv_lines(part: _Part, attributes: Sequence[str]) -> pa.StringArray:
    log = part.log
    *columns, last = (
        _each(log, name, _csv_cells) for name in ("resource", "lifecycle", *attributes)
    )
    first = [
        _csv_cells(log.ids).take(to_arrow(log.case)),
        _each(log, "activity", _csv_cells),
        format_times(log.time_us, part.decimals),
    ]
    return _joined([*first, *columns, _joined([last, "\n"])], ",")


def _csv_cells(values: pa.StringArray) -> pa.StringArray:
    values = guard(values)
    # Semicolons and tabs are quoted too, since some spreadsheets split there.
    special = '",;\t\r\n'
    data = unpack(values)[1].tobytes()
    if not any(character in data for character in special.encode()):
        return values
    quoted = _joined(['"', pc.replace_substring(values, '"', '""'), '"'])
    return pc.if_else(pc.match_substring_regex(values, f"[{special}]"), quoted, values)


def _xes_lines(part: _Part, attributes: Sequence[str]) -> pa.StringArray:
    log = part.log
    keys = {"activity": STANDARD.activity, "resource": "org:resource"}
    keys |= {"lifecycle": "lifecycle:transition"} | {name: _xes_key(name) for name in attributes}
    numbers = np.arange(len(log.case))
    traces = _joined(["<trace>\n", _xes_attributes("concept:name", log.ids)])
    opens = traces.take(to_arrow(log.case, numbers == log.offsets[log.case]))
    last = numbers + 1 == log.offsets[log.case + 1]
    closes = strings(["</event>\n", "</event>\n</trace>\n"]).take(to_arrow(last.astype(np.int8)))
    times = format_times(log.time_us, part.decimals)
    cells = [_each(log, name, partial(_xes_attributes, key)) for name, key in keys.items()]
    return _joined(
        [opens, '<event>\n<date key="time:timestamp" value="', times, '"/>\n', *cells, closes]
    )


def _xes_key(name: str) -> str:
    """An attribute that is named like a standard one is spelled so that it stays apart."""
    return f"_x{ord(name[0]):04X}_{name[1:]}" if name in STANDARD else _xml(name)


def _xes_attributes(key: str, values: pa.StringArray) -> pa.StringArray:
    special = pc.match_substring_regex(values, _XML_SPECIAL.replace("\0", r"\x00"))
    if special.true_count:
        escaped = strings([_xml(value) for value in values.filter(special).to_pylist()])
        values = pc.replace_with_mask(values, special, escaped)
    return _joined([f'<string key="{key}" value="', values, '"/>\n'])


def _xml(text: str) -> str:
    text = re.sub(
        "_(?=x[0-9A-F]{4})|[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]",
        lambda match: f"_x{ord(match[0]):04X}_",
        text,
    )
    return re.sub('[&<>"\t\r\n]', lambda match: f"&#{ord(match[0])};", text)


def _write_parquet(parts: Iterable[_Part], file: IO[bytes], attributes: Sequence[str]) -> None:
    from pyarrow.parquet import ParquetWriter

    names = [*CORE, *attributes]
    schema = pa.schema([(name, TIME if name == "time" else pa.string()) for name in names])
    with ParquetWriter(file, schema, compression="zstd") as writer:
        for log, _ in parts:
            table = log.to_table()
            columns = [table[name] if name in CORE else log.column(name) for name in names]
            writer.write_table(pa.table(columns, names=names).cast(schema))
