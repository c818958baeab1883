"""Write event logs as CSV, XES, Parquet or graphs, so that reading them gives the same events."""

from __future__ import annotations

import json
import os
import pickle
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, count, islice, pairwise
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .columns import TIME, to_arrow, to_strings, trim_dictionary, unpack_strings
from .errors import InputError
from .files import atomic_write
from .formats.graphs import ESCAPE_PREFIX, is_reserved
from .formats.xes import ESCAPED, PREFIXED, XES_ROLES
from .infer.cells import guard_formulas
from .infer.times import count_decimals, format_times
from .infer.zones import SECOND
from .log import CORE, RESERVED, EventLog
from .parallel import map_in_order
from .text import error_text, quote_text, sanitize

_SLICE_EVENTS = 100_000
_XES_TAIL = b"</log>\n"
_XES_HEAD = f"""<?xml version="1.0" encoding="UTF-8"?>
<log xes.version="1849-2016" xes.features="" xmlns="http://www.xes-standard.org/">
<extension name="Concept" prefix="concept" uri="http://www.xes-standard.org/concept.xesext"/>
<extension name="Time" prefix="time" uri="http://www.xes-standard.org/time.xesext"/>
<extension name="Organizational" prefix="org" uri="http://www.xes-standard.org/org.xesext"/>
<extension name="Lifecycle" prefix="lifecycle" uri="http://www.xes-standard.org/lifecycle.xesext"/>
<boolean key="{ESCAPED}" value="true"/>
"""
_XML_SPECIAL = '[&<>"\x00-\x1f\ufffe\uffff]|_x'
# Values are written as they are stored, so `007` and numbers too long for a double stay text.
_XES_TYPES = {
    "int": r"0|-?[1-9]\d{0,17}",
    "float": r"-?(0|[1-9]\d{0,14})(\.\d+)?([eE][-+]\d\d?)?",
    "boolean": "true|false",
    "date": r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z",
}
_GRAPHML_NAMESPACE = "http://graphml.graphdrawing.org/xmlns"
_ROLES = ("activity", "resource", "lifecycle")
NodeLink = dict[str, Any]


class _LogSlice(NamedTuple):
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
            f"{sanitize(str(path))}: the name must end in .csv, .xes or .parquet (.gz may follow "
            "the first two), or for graphs in .json, .jsonl or .graphml"
        )
    try:
        with atomic_write(path, base) as file:
            if suffix[1] == "csv":
                head = ",".join(_escape_csv(to_strings([*CORE, *attributes])).to_pylist()) + "\n"
                lines = partial(_format_csv, attributes=attributes)
                _write_lines(_slice_logs(logs), file, bool(suffix[2]), head.encode(), lines)
            elif suffix[1]:
                _write_xes(logs, file, bool(suffix[2]), attributes, path.parent)
            elif suffix[3] == "graphml":
                _write_graphml(logs, file, attributes)
            elif suffix[3]:
                _write_json(logs, file, as_lines=suffix[3] == "jsonl")
            else:
                _write_parquet(_slice_logs(logs), file, attributes)
    except OSError as error:
        raise InputError(f"cannot write {sanitize(str(path))}: {error_text(error)}") from None


def write_text(path: str | os.PathLike[str], text: str) -> None:
    """Write a UTF-8 text file, and report a failure as an `InputError`."""
    try:
        Path(path).write_text(text, encoding="utf-8", newline="\n")
    except OSError as error:
        raise InputError(sanitize(f"cannot write {os.fspath(path)}: {error_text(error)}")) from None


def _slice_logs(logs: Iterable[EventLog]) -> Iterator[_LogSlice]:
    decimals = 0  # never reduced, since other tools expect one format in a column
    for log in logs:
        if len(log):
            decimals = max(decimals, count_decimals(log.time_us))
            yield from (_LogSlice(part, decimals) for part in log.split(_SLICE_EVENTS))


def _write_lines(
    parts: Iterable[_LogSlice],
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
    for data in map_in_order(
        lambda part: encode(unpack_strings(format_lines(*part))[1].data), parts
    ):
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

        fields = _choose_xes_fields(map(save, logs), attributes)
        lines = partial(_format_xes, fields=fields)
        _write_lines(
            _slice_logs(load_saved(spool.tell())),
            file,
            compressed,
            _format_xes_head(fields),
            lines,
            _XES_TAIL,
        )


def _format_csv(log: EventLog, decimals: int, attributes: Sequence[str]) -> pa.StringArray:
    activity, *columns, last = (
        _transform_values(log.column(name), _escape_csv)
        for name in ("activity", "resource", "lifecycle", *attributes)
    )
    ids, times = _escape_csv(log.ids).take(to_arrow(log.case)), format_times(log.time_us, decimals)
    return _join_cells([ids, activity, times, *columns, _join_cells([last, "\n"])], ",")


def _escape_csv(values: pa.StringArray) -> pa.StringArray:
    """Guard values against being run as formulas, and quote those that need it."""
    values = guard_formulas(values)
    # Semicolons and tabs are quoted too, since some spreadsheets split there.
    special = '",;\t\r\n'
    data = unpack_strings(values)[1].tobytes()
    if not any(character in data for character in special.encode()):
        return values
    in_quotes = _join_cells(['"', pc.replace_substring(values, '"', '""'), '"'])
    return pc.if_else(pc.match_substring_regex(values, f"[{special}]"), in_quotes, values)


def _write_parquet(parts: Iterable[_LogSlice], file: IO[bytes], attributes: Sequence[str]) -> None:
    from pyarrow.parquet import ParquetWriter

    names = [*CORE, *attributes]
    schema = pa.schema([(name, TIME if name == "time" else pa.string()) for name in names])
    with ParquetWriter(file, schema, compression="zstd") as writer:
        for log, _ in parts:
            table = log.to_table()
            columns = [table[name] if name in CORE else log.column(name) for name in names]
            writer.write_table(pa.table(columns, names=names).cast(schema))


class _XesField(NamedTuple):
    """How a column is written in XES: its key, its type, and whether it belongs to the trace."""

    name: str
    key: str
    type: str = "string"
    of_case: bool = False


_XES_CORE = [_XesField(x, getattr(XES_ROLES, x)) for x in ("activity", "resource", "lifecycle")]


def _choose_xes_fields(logs: Iterable[EventLog], attributes: Sequence[str]) -> list[_XesField]:
    """Choose each attribute's XES key and type, and whether to write it on the trace.

    It goes on the trace if, within every case, all events have the same value or all lack one.
    """
    types = {name: list(_XES_TYPES) for name in attributes}
    varying = set(RESERVED)
    for log in logs:
        for name in attributes:
            codes = log.codes(name)
            if name not in varying and (codes != codes[log.offsets[log.case]]).any():
                varying.add(name)
            if types[name]:
                values = trim_dictionary(log.column(name)).dictionary
                types[name] = [kind for kind in types[name] if _all_have_type(values, kind)]
    fields = []
    for name in attributes:
        # Tools put `case:` before a trace's keys themselves.
        short = name.removeprefix("case:")
        drops_prefix = (
            name not in varying and short not in attributes and _to_xes_key(short) == short != ""
        )
        key = short if drops_prefix else _to_xes_key(name)
        fields.append(_XesField(name, key, [*types[name], "string"][0], name not in varying))
    return fields


def _format_xes_head(fields: Sequence[_XesField]) -> bytes:
    """Return the beginning of an XES document, up to its first trace."""
    shortened = (field.key for field in fields if field.name == f"case:{field.key}")
    marks = (f'<boolean key="{PREFIXED}{key}" value="true"/>\n' for key in shortened)
    return "".join([_XES_HEAD, *marks]).encode()


def _format_xes(log: EventLog, decimals: int, fields: Sequence[_XesField]) -> pa.StringArray:
    """Return the XES text of each event, with the tags that open and close its trace."""
    firsts, numbers = to_arrow(log.offsets[:-1]), np.arange(len(log.case))
    trace_cells = [_format_xes_elements(_XES_CORE[0], log.ids)]
    event_cells: list[pa.Array] = []
    for field in (*_XES_CORE, *fields):
        column = log.column(field.name)
        cells = _transform_values(
            column.take(firsts) if field.of_case else column, partial(_format_xes_elements, field)
        )
        (trace_cells if field.of_case else event_cells).append(cells)
    traces = _join_cells(["<trace>\n", *trace_cells])
    opens = traces.take(to_arrow(log.case, numbers == log.offsets[log.case]))
    last = numbers + 1 == log.offsets[log.case + 1]
    closes = to_strings(["</event>\n", "</event>\n</trace>\n"]).take(to_arrow(last.astype(np.int8)))
    times = format_times(log.time_us, decimals)
    return _join_cells(
        [opens, '<event>\n<date key="time:timestamp" value="', times, '"/>\n', *event_cells, closes]
    )


def _all_have_type(values: pa.StringArray, kind: str) -> bool:
    return not pc.match_substring_regex(values, f"^({_XES_TYPES[kind]})$").false_count


def _to_xes_key(name: str) -> str:
    """Return an attribute's XES key, escaped if it would be taken for a standard one."""
    return f"_x{ord(name[0]):04X}_{name[1:]}" if name in XES_ROLES else _escape_xml(name)


def _format_xes_elements(field: _XesField, values: pa.StringArray) -> pa.StringArray:
    special = pc.match_substring_regex(values, _XML_SPECIAL.replace("\0", r"\x00"))
    if special.true_count:
        escaped = to_strings([_escape_xml(value) for value in values.filter(special).to_pylist()])
        values = pc.replace_with_mask(values, special, escaped)
    return _join_cells([f'<{field.type} key="{field.key}" value="', values, '"/>\n'])


def _escape_xml(text: str) -> str:
    """Escape text for an XML attribute. Characters that XML cannot hold become `_x001B_`."""
    text = re.sub(
        "_(?=x[0-9A-F]{4})|[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]",
        lambda match: f"_x{ord(match[0]):04X}_",
        text,
    )
    return re.sub('[&<>"\t\r\n]', lambda match: f"&#{ord(match[0])};", text)


def to_node_links(logs: Iterable[EventLog]) -> Iterator[NodeLink]:
    """Yield each case as a graph, in the form of `networkx.node_link_data`.

    The graph has a node for each event, and each link carries the seconds until the next event.
    """
    for log in (part for whole_log in logs if len(whole_log) for part in whole_log.split(100_000)):
        table = log.to_plain_table().drop_columns(["case", "time"])
        rows = table.rename_columns(
            list(map(_escape_graph_attribute, table.column_names))
        ).to_pylist()
        waits_s = (np.diff(log.time_us) / SECOND).tolist()
        starts = format_times(log.time_us[log.offsets[:-1]]).to_pylist()
        spans = pairwise(log.offsets.tolist())
        for case, start, (first, stop) in zip(log.ids.to_pylist(), starts, spans, strict=True):
            yield {
                "directed": True,
                "multigraph": False,
                "graph": {"case": case, "start": start},
                "nodes": [
                    {"id": i} | {name: value for name, value in row.items() if value is not None}
                    for i, row in enumerate(rows[first:stop])
                ],
                "edges": [
                    {"source": i, "target": i + 1, "duration_s": wait_s}
                    for i, wait_s in enumerate(waits_s[first : stop - 1])
                ],
            }


def _write_json(logs: Iterable[EventLog], file: IO[bytes], as_lines: bool) -> None:
    """Write graphs as JSON Lines, or else as JSON: an object for one case, a list for several."""
    lines = (json.dumps(graph, ensure_ascii=False).encode() for graph in to_node_links(logs))
    first = list(islice(lines, 2))
    is_list = not as_lines and len(first) != 1
    opening, separator, closing = (b"[\n", b",\n", b"\n]\n") if is_list else (b"", b"\n", b"\n")
    file.write(opening)
    for number, line in enumerate(chain(first, lines)):
        file.write(separator + line if number else line)
    file.write(closing)


def _write_graphml(logs: Iterable[EventLog], file: IO[bytes], attributes: Sequence[str]) -> None:
    """Write a GraphML document with a graph for each case."""
    from lxml import etree

    declared = [("graph", "case"), ("graph", "start"), ("edge", "duration_s")]
    declared += [("node", _escape_graph_attribute(name)) for name in (*_ROLES, *attributes)]
    keys, numbers = {pair: f"d{i}" for i, pair in enumerate(declared)}, count()

    def build_element(tag: str, values: dict[str, Any], **xml_attributes: str) -> Any:
        xml_element = etree.Element(tag, xml_attributes)
        for name in (name for name in values if (tag, name) in keys):
            etree.SubElement(xml_element, "data", key=keys[tag, name]).text = str(values[name])
        return xml_element

    file.write(
        f'<?xml version="1.0" encoding="UTF-8"?>\n<graphml xmlns="{_GRAPHML_NAMESPACE}">\n'.encode()
    )
    where = "the name of a column"
    try:
        for (tag, name), key in keys.items():
            declaration = {"attr.name": name, "attr.type": "double" if tag == "edge" else "string"}
            file.write(
                etree.tostring(etree.Element("key", {"id": key, "for": tag} | declaration)) + b"\n"
            )
        for node_link in to_node_links(logs):
            where = f"case {quote_text(node_link['graph']['case'])}"
            graph = build_element("graph", node_link["graph"], edgedefault="directed")
            ids = [f"n{next(numbers)}" for _ in node_link["nodes"]]
            graph.extend(
                build_element("node", node, id=ids[node["id"]]) for node in node_link["nodes"]
            )
            for edge in node_link["edges"]:
                ends = {end: ids[edge[end]] for end in ("source", "target")}
                graph.append(build_element("edge", edge, **ends))
            file.write(etree.tostring(graph, encoding="utf-8", pretty_print=True))
    except InputError:
        raise
    except ValueError:
        raise InputError(f"{where} has a character that GraphML cannot hold: write .json") from None
    file.write(b"</graphml>\n")


def _escape_graph_attribute(name: str) -> str:
    """Prefix an attribute's name if the reader of graphs would take it for something else."""
    return ESCAPE_PREFIX + name if name not in _ROLES and is_reserved(name) else name


def _join_cells(columns: Sequence[pa.Array | str], separator: str = "") -> pa.StringArray:
    """Join the texts of each row, without a Python object for each cell. Null counts as empty."""
    texts = [
        to_strings([column])[0] if isinstance(column, str) else column
        for column in (*columns, separator)
    ]
    return pc.binary_join_element_wise(*texts, null_handling="replace")


def _transform_values(
    column: pa.DictionaryArray, change: Callable[[pa.StringArray], pa.Array]
) -> pa.Array:
    """Apply `change` once to each distinct value of a text column, and return all rows."""
    if len(column.dictionary) > len(column):
        column = trim_dictionary(column)
    return change(column.dictionary).take(column.indices)
