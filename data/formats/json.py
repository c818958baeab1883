"""Read JSON Lines, or a JSON list of objects. Numbers keep their digits exactly as written."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from cbr.data import limits
from cbr.data.errors import InputError
from cbr.data.infer.mapping.memory import informed
from cbr.data.infer.roles import likeness
from cbr.data.options import ReadOptions
from cbr.data.text import first_line

from . import jira, ocel
from .encodings import not_utf8
from .graphs import read as graphs
from .json_text import Number, as_json
from .raw import BLOCK_ROWS, CUT_OFF, BadRow, Piece, RawTable, column_names, table_of
from .streams import Stream
from .text_blocks import FIRST_BYTES, MOST_HELD_BYTES, TextBlock, text_blocks

_DECODER = json.JSONDecoder(parse_float=Number, parse_int=Number, parse_constant=lambda _: None)


def pieces(stream: Stream, options: ReadOptions) -> Iterator[Piece]:
    """Split a stream of JSON or JSON Lines into chunks."""
    head = stream.peek(1 << 20).lstrip()
    if b"\r" in head and b"\n" not in head:  # no JSON string holds a bare carriage return
        read = stream.read
        return pieces(Stream(lambda size: read(size).replace(b"\r", b"\n"), stream.notes), options)
    if _has_lines(head):
        stream.notes.append("JSON Lines")
        split_lines = _graph_lines if _is_graph(head.partition(b"\n")[0], options) else _line_pieces
        return split_lines(stream, options)
    stream.notes.append("JSON")
    return _document_pieces(stream, options)


def _has_lines(head: bytes) -> bool:
    """Return whether the first line is an object, and the second does not continue it."""
    first, _, rest = head.partition(b"\n")
    if not first.startswith(b"{") or not rest.strip():
        return False
    return first.rstrip().endswith(b"}") and rest.lstrip()[:1] not in b",]}"


def _is_graph(line: bytes, options: ReadOptions) -> bool:
    try:
        return b'"nodes"' in line and graphs.is_node_link(json.loads(line), options)
    except (ValueError, RecursionError):
        return False


def _graph_lines(stream: Stream, options: ReadOptions) -> Iterator[Piece]:
    lines = _text(stream.read_all(limits.DOCUMENT_BYTES), 1).split("\n")
    items = [_decoded(line, number) for number, line in enumerate(lines) if line.strip()]
    return _graph_pieces(items, stream, options)


def _graph_pieces(items: list[Any], stream: Stream, options: ReadOptions) -> Iterator[Piece]:
    stream.notes.append("node-link graphs")
    return graphs.pieces(items, options)


def _decoded(text: str, lines_before: int = 0) -> Any:
    try:
        return _DECODER.decode(text)
    except (ValueError, RecursionError) as error:
        line = lines_before + getattr(error, "lineno", 1)
        raise InputError(f"line {line}: {_fault(error)}") from None


def _line_pieces(stream: Stream, options: ReadOptions) -> Iterator[Piece]:
    options, head = informed(options), stream.peek(FIRST_BYTES).rpartition(b"\n")[0]
    is_plain = options.is_large and _parse_by_arrow(TextBlock(head, 0, len(head))) is not None
    size = min(options.block_bytes, MOST_HELD_BYTES)
    for block in text_blocks(stream, size, lambda text: text.find(b"\n") + 1):
        chunk = Piece.of_text(partial(_parse_lines, options, is_plain), block)
        yield chunk._replace(holds_gil=not is_plain)


def _parse_by_arrow(text: TextBlock) -> RawTable | None:
    """Parse lines that hold only objects and plain values, or else return None."""
    import pyarrow.json

    from cbr.kernels.text import json_values

    padded = np.frombuffer(text.read() + b"\n" * json_values.PADDING, np.uint8)
    target = pa.allocate_buffer(2 * len(padded))
    if not (sizes := json_values.quote_values(padded, np.frombuffer(target, np.uint8))):
        return None
    try:
        one_thread = pyarrow.json.ReadOptions(use_threads=False)
        table = pyarrow.json.read_json(pa.BufferReader(target[: sizes[0]]), one_thread)
        table.validate(full=True)
    except pa.ArrowException:
        return None
    outer = set(table.column_names)
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    names = [name.removeprefix("attributes.") for name in table.column_names]
    inner = {
        name.split(".")[1]
        for name in set(table.column_names) - outer
        if name.startswith("attributes.")
    }
    if len(table) != sizes[1] or not names or len(set(names)) < len(names) or inner & outer:
        return None
    if any(name.startswith("attributes.") for name in outer):
        return None
    table = table.rename_columns(column_names(names))
    return RawTable(table, partial(_line_numbers, text), sparse=True)


def _line_numbers(text: TextBlock) -> list[int]:
    lines = enumerate(text.read().split(b"\n"), text.first_line())
    return [number for number, line in lines if line.strip()]


def _parse_lines(options: ReadOptions, is_plain: bool, text: TextBlock) -> RawTable:
    """Parse a block of JSON Lines, with Arrow if possible and otherwise line by line."""
    if is_plain and (rows := _parse_by_arrow(text)):
        return rows
    block, first = text.read(), text.first_line()
    items, numbers, bad = [], [], []
    for number, line in enumerate(_text(block, first).split("\n"), first):
        if line.strip():
            try:
                items.append(_DECODER.decode(line))
                numbers.append(number)
            except (ValueError, RecursionError) as error:
                bad.append(BadRow(number, _fault(error), line))
    rows = rows_of(items, numbers, "line", options)
    rows.bad += bad
    rows.remarks[CUT_OFF] = bool(bad and numbers and bad[-1].number > numbers[-1] and text.is_last)
    return rows


def _document_pieces(stream: Stream, options: ReadOptions) -> Iterator[Piece]:
    """Split a whole JSON document: graphs, OCEL, or a list of objects that may be wrapped."""
    document = _decoded(_text(stream.read_all(limits.DOCUMENT_BYTES), 1))
    if graphs.is_node_link(document, options):
        document = [document]
    elif isinstance(document, dict):
        keys = document.keys()
        if keys & {"objectTypes", "ocel:events"} or keys >= {"objects", "events"}:
            yield from ocel.json_pieces(document, options)
            return
        lists = [value for value in document.values() if isinstance(value, list)]
        lists = [values for values in lists if values and isinstance(values[0], dict)] or lists
        is_wrapper = len(lists) == 1 and likeness(list(document), options) < 2
        document = lists[0] if is_wrapper else [document]
    if document and graphs.is_node_link(document[0], options):
        yield from _graph_pieces(document, stream, options)
        return
    for start in range(0, len(document), BLOCK_ROWS):
        items = document[start : start + BLOCK_ROWS]
        yield Piece(
            partial(rows_of, items, range(start + 1, start + 1 + len(items)), "row", options)
        )


def _text(data: bytes, line: int) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        raise not_utf8(line + data.count(b"\n", 0, error.start)) from None


def _fault(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return f"nested deeper than the limit of {limits.NESTING}"
    return f"not valid JSON ({getattr(error, 'msg', None) or first_line(error)})"


def rows_of(
    items: Sequence[Any], numbers: Sequence[int], unit: str, options: ReadOptions
) -> RawTable:
    """Convert JSON values to a table, and set aside those that cannot be rows."""
    records, row_numbers, bad = [], [], []
    for number, item in zip(numbers, items, strict=True):
        try:
            if not isinstance(item, dict):
                bad.append(BadRow(number, "not a JSON object", as_json(item)))
                continue
            if not jira.has_changelog(item) or options.milestone:
                rows = [_flat(item)]
            elif reason := jira.incompleteness(item):
                bad.append(BadRow(number, reason, as_json(item)))
                continue
            else:
                rows = [_flat(event) for event in jira.events(item)]
            records += rows
            row_numbers += [number] * len(rows)
        except RecursionError as error:
            bad.append(BadRow(number, _fault(error), ""))
    table = table_of(records)
    table = table.rename_columns(column_names(table.column_names))
    if row_numbers and not table.num_columns:
        bad += [BadRow(number, "the object is empty", "{}") for number in row_numbers]
    return RawTable(table, lambda: row_numbers, unit, sparse=True, bad=bad)


def _flat(item: dict[str, Any], prefix: str = "", depth: int = 0) -> dict[str, str | None]:
    """Flatten an object to text values. Lists stay JSON.

    Nested objects give dotted names, except for one called 'attributes'.
    """
    if depth > limits.NESTING:
        raise RecursionError
    record: dict[str, str | None] = {}
    for name, value in item.items():
        if isinstance(value, str) or value is None:
            # A space is read as missing too, but unlike an absent key it clears an earlier value.
            record[prefix + name] = value or " "
        elif not isinstance(value, dict):
            record[prefix + name] = as_json(value, depth)
        elif not depth and name == "attributes" and item.keys().isdisjoint(value):
            record |= _flat(value, "", 1)
        else:
            record |= _flat(value, f"{prefix}{name}.", depth + 1)
    return record
