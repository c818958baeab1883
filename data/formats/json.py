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
from cbr.data.infer.cells import JsonNumber, to_json_text
from cbr.data.infer.mapping.headers import with_memory
from cbr.data.infer.roles import count_role_names
from cbr.data.options import ReadOptions
from cbr.data.text import error_text

from . import graphs, jira, ocel
from .chunks import (
    CHUNK_ROWS,
    CUT_OFF,
    BadRow,
    ParsedChunk,
    RawChunk,
    name_columns,
    records_to_table,
)
from .encodings import make_utf8_error
from .streams import FIRST_BLOCK_BYTES, MAX_HELD_BYTES, ByteStream, TextBlock, split_text_blocks

_DECODER = json.JSONDecoder(
    parse_float=JsonNumber, parse_int=JsonNumber, parse_constant=lambda _: None
)


def split_json(stream: ByteStream, options: ReadOptions) -> Iterator[RawChunk]:
    """Split a stream of JSON or JSON Lines into chunks."""
    head = stream.peek(1 << 20).lstrip()
    if b"\r" in head and b"\n" not in head:  # no JSON string holds a bare carriage return
        read = stream.read
        return split_json(
            ByteStream(lambda size: read(size).replace(b"\r", b"\n"), stream.notes), options
        )
    if _is_json_lines(head):
        stream.notes.append("JSON Lines")
        split_lines = (
            _split_graph_lines if _is_graph(head.partition(b"\n")[0], options) else _split_lines
        )
        return split_lines(stream, options)
    stream.notes.append("JSON")
    return _split_document(stream, options)


def _is_json_lines(head: bytes) -> bool:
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


def _split_graph_lines(stream: ByteStream, options: ReadOptions) -> Iterator[RawChunk]:
    lines = _decode_utf8(stream.read_all(limits.DOCUMENT_BYTES), 1).split("\n")
    items = [_decode_json(line, number) for number, line in enumerate(lines) if line.strip()]
    return _split_graphs(items, stream, options)


def _split_graphs(items: list[Any], stream: ByteStream, options: ReadOptions) -> Iterator[RawChunk]:
    stream.notes.append("node-link graphs")
    return graphs.split_graphs(items, options)


def _decode_json(text: str, lines_before: int = 0) -> Any:
    try:
        return _DECODER.decode(text)
    except (ValueError, RecursionError) as error:
        line = lines_before + getattr(error, "lineno", 1)
        raise InputError(f"line {line}: {_describe_fault(error)}") from None


def _split_lines(stream: ByteStream, options: ReadOptions) -> Iterator[RawChunk]:
    options, head = with_memory(options), stream.peek(FIRST_BLOCK_BYTES).rpartition(b"\n")[0]
    is_plain = options.is_large and _parse_with_arrow(TextBlock(head, 0, len(head))) is not None
    size = min(options.chunk_bytes, MAX_HELD_BYTES)
    for block in split_text_blocks(stream, size, lambda text: text.find(b"\n") + 1):
        chunk = RawChunk.from_text(partial(_parse_lines, options, is_plain), block)
        yield chunk._replace(holds_gil=not is_plain)


def _parse_with_arrow(text: TextBlock) -> ParsedChunk | None:
    """Parse lines that hold only objects and plain values, or else return None."""
    import pyarrow.json

    from cbr.kernels import json_values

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
    table = table.rename_columns(name_columns(names))
    return ParsedChunk(table, partial(_find_line_numbers, text), sparse=True)


def _find_line_numbers(text: TextBlock) -> list[int]:
    lines = enumerate(text.read().split(b"\n"), text.find_first_line())
    return [number for number, line in lines if line.strip()]


def _parse_lines(options: ReadOptions, is_plain: bool, text: TextBlock) -> ParsedChunk:
    """Parse a block of JSON Lines, with Arrow if possible and otherwise line by line."""
    if is_plain and (rows := _parse_with_arrow(text)):
        return rows
    block, first = text.read(), text.find_first_line()
    items, numbers, bad = [], [], []
    for number, line in enumerate(_decode_utf8(block, first).split("\n"), first):
        if line.strip():
            try:
                items.append(_DECODER.decode(line))
                numbers.append(number)
            except (ValueError, RecursionError) as error:
                bad.append(BadRow(number, _describe_fault(error), line))
    rows = _parse_objects(items, numbers, "line", options)
    rows.bad += bad
    rows.remarks[CUT_OFF] = bool(bad and numbers and bad[-1].number > numbers[-1] and text.is_last)
    return rows


def _split_document(stream: ByteStream, options: ReadOptions) -> Iterator[RawChunk]:
    """Split a whole JSON document: graphs, OCEL, or a list of objects that may be wrapped."""
    document = _decode_json(_decode_utf8(stream.read_all(limits.DOCUMENT_BYTES), 1))
    if graphs.is_node_link(document, options):
        document = [document]
    elif isinstance(document, dict):
        keys = document.keys()
        if keys & {"objectTypes", "ocel:events"} or keys >= {"objects", "events"}:
            yield from ocel.split_json(document, options)
            return
        lists = [value for value in document.values() if isinstance(value, list)]
        lists = [values for values in lists if values and isinstance(values[0], dict)] or lists
        is_wrapper = len(lists) == 1 and count_role_names(list(document), options) < 2
        document = lists[0] if is_wrapper else [document]
    if document and graphs.is_node_link(document[0], options):
        yield from _split_graphs(document, stream, options)
        return
    for start in range(0, len(document), CHUNK_ROWS):
        items = document[start : start + CHUNK_ROWS]
        yield RawChunk(
            partial(_parse_objects, items, range(start + 1, start + 1 + len(items)), "row", options)
        )


def _decode_utf8(data: bytes, line: int) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        raise make_utf8_error(line + data.count(b"\n", 0, error.start)) from None


def _describe_fault(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return f"nested deeper than the limit of {limits.NESTING}"
    return f"not valid JSON ({getattr(error, 'msg', None) or error_text(error)})"


def _parse_objects(
    items: Sequence[Any], numbers: Sequence[int], unit: str, options: ReadOptions
) -> ParsedChunk:
    """Convert JSON values to a table, and set aside those that cannot be rows."""
    records, row_numbers, bad = [], [], []
    for number, item in zip(numbers, items, strict=True):
        try:
            if not isinstance(item, dict):
                bad.append(BadRow(number, "not a JSON object", to_json_text(item)))
                continue
            if not jira.has_changelog(item) or options.milestone:
                rows = [_flatten(item)]
            elif reason := jira.explain_incomplete(item):
                bad.append(BadRow(number, reason, to_json_text(item)))
                continue
            else:
                rows = [_flatten(event) for event in jira.to_events(item)]
            records += rows
            row_numbers += [number] * len(rows)
        except RecursionError as error:
            bad.append(BadRow(number, _describe_fault(error), ""))
    table = records_to_table(records)
    table = table.rename_columns(name_columns(table.column_names))
    if row_numbers and not table.num_columns:
        bad += [BadRow(number, "the object is empty", "{}") for number in row_numbers]
    return ParsedChunk(table, lambda: row_numbers, unit, sparse=True, bad=bad)


def _flatten(item: dict[str, Any], prefix: str = "", depth: int = 0) -> dict[str, str | None]:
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
            record[prefix + name] = to_json_text(value, depth)
        elif not depth and name == "attributes" and item.keys().isdisjoint(value):
            record |= _flatten(value, "", 1)
        else:
            record |= _flatten(value, f"{prefix}{name}.", depth + 1)
    return record
