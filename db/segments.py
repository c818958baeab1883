"""Segments, the unit in which events are stored, and the rows that list their cases.

A segment holds some thousands of events of whole cases, as one LZ4-compressed Arrow IPC stream.

Beside it, the table `case_rows` has a JSON object with a member for each of its cases, which the
view `cases` shows. A member is `"ID": [start_us, duration_us, label]`, and an open case has no
duration. Workers write this text, so that the single writer has no work to do for each case.
"""

from __future__ import annotations

import json
import secrets
import zlib
from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from sqlalchemy import Connection

from cbr.data.columns import (
    TEXT,
    Bytes,
    Hashes,
    Ints,
    combine_chunks,
    match_pattern,
    to_arrow,
    to_codes,
    to_numpy,
    to_strings,
    trim_dictionary,
    unpack_strings,
)
from cbr.data.log import CORE, RESERVED, EventLog, to_offsets
from cbr.data.merge.snapshots import find_seen_us

from . import file

EVENTS = 16_000  # the size that a segment aims for
_MAX_INT8_VALUES = 127  # the largest dictionary that gets one-byte codes
_WRITE_OPTIONS = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
_END_BYTES = 8  # the size of the marker that ends a stream
_NEEDS_ESCAPING = r'["\\\x00-\x1f]'


class Segment(NamedTuple):
    """A row of the `segments` table, without its number."""

    stamp: int
    finished: bool
    cases: int
    events: int
    last_us: int
    names: str
    checksum: int
    data: Bytes


class NewSegment(NamedTuple):
    """A segment with everything that is stored beside it. Building one needs no connection."""

    segment: Segment
    rows: CaseRows
    hashes: Hashes  # of the ids of its cases


def encode(log: EventLog, finished: bool) -> Segment:
    """Return one segment with all cases of a log."""
    return encode_ranges(log, [0, len(log)], finished)[0]


def encode_ranges(log: EventLog, edges: Sequence[int], finished: bool) -> list[Segment]:
    """Return a segment for each range of cases between consecutive `edges`.

    A segment has a row for each case: its id, and its events as a list of structs. It must hold no
    data of other cases, because erasing those cases would miss it.
    """
    rows = log.offsets[edges].tolist()
    spans = list(pairwise(rows))
    times = [_copy_range(combine_chunks(log.events["time"]), *span) for span in spans]
    pieces = {
        name: times if name == "time" else _slice_texts(log.column(name), spans)
        for name in log.events.column_names
    }
    last_us = np.maximum.reduceat(find_seen_us(log.events), rows[:-1]).tolist()
    offsets, segments = log.offsets.astype(np.int32), []
    for run, (start, stop) in enumerate(pairwise(edges)):
        columns = {
            name: slices[run]
            for name, slices in pieces.items()
            if name in CORE or slices[run].null_count < len(slices[run])
        }
        structs = pa.StructArray.from_arrays(list(columns.values()), list(columns))
        events = pa.ListArray.from_arrays(to_arrow(offsets[start : stop + 1] - rows[run]), structs)
        batch = pa.RecordBatch.from_arrays(
            [_copy_range(log.ids, start, stop), events], ["case", "events"]
        )
        data = np.frombuffer(to_stream(batch).to_pybytes(), np.uint8)
        names = {
            "activities": columns["activity"].dictionary.to_pylist(),
            "attributes": [name for name in columns if name not in (*CORE, *RESERVED)],
            "reserved": [name for name in columns if name in RESERVED],
        }
        counts = stop - start, len(structs), last_us[run]
        segments.append(
            Segment(
                secrets.randbits(63),
                finished,
                *counts,
                json.dumps(names),
                zlib.crc32(data.data),
                data,
            )
        )
    return segments


def _copy_range(values: pa.Array, start: int, stop: int) -> pa.Array:
    """Copy a range of an array. A mere slice would be padded with the values that follow it."""
    return pa.concat_arrays([values[start:stop]])


def _slice_texts(
    column: pa.DictionaryArray, spans: list[tuple[int, int]]
) -> list[pa.DictionaryArray]:
    """Slice a text column, and give each slice a dictionary of only the values that it uses.

    Small dictionaries get one-byte codes.
    """
    names = column.dictionary
    if len(names) > _MAX_INT8_VALUES:
        return [trim_dictionary(column[start:stop]) for start, stop in spans]
    codes = to_codes(column).astype(np.int8)
    whole = pa.DictionaryArray.from_arrays(to_arrow(codes, codes >= 0), names, safe=False)
    raw, slices = codes.tobytes(), []
    for start, stop in spans:
        piece = raw[start:stop]
        used = bytes(filter(piece.__contains__, range(len(names))))
        if len(used) == len(names):
            slices.append(whole[start:stop])
            continue
        slice_codes = np.frombuffer(
            piece.translate(bytes.maketrans(used, bytes(range(len(used))))), np.int8
        )
        indices = to_arrow(slice_codes, slice_codes >= 0 if column.null_count else None)
        dictionary = names.take(to_arrow(np.frombuffer(used, np.int8)))
        slices.append(pa.DictionaryArray.from_arrays(indices, dictionary, safe=False))
    return slices


def decode(*streams: bytes | Bytes) -> EventLog:
    """Return the cases of these encoded segments as one log.

    Segments with the same columns are read as one stream, in which each replaces the dictionaries.
    So threads spend their time in Arrow, and not waiting for the GIL.
    """
    logs = []
    for schema, same_schema in groupby(
        (np.frombuffer(stream, np.uint8).data for stream in streams), _get_schema_message
    ):
        bodies = (data[len(schema) : -_END_BYTES] for data in same_schema)
        table = from_stream(b"".join([schema, *bodies]))
        structs = pc.list_flatten(table["events"])
        columns = {
            field.name: column if field.name == "time" else column.cast(TEXT)
            for field, column in zip(structs.type, structs.flatten(), strict=True)
        }
        offsets = to_offsets(to_numpy(pc.list_value_length(table["events"])))
        logs.append(
            EventLog(combine_chunks(table["case"]), offsets, pa.table(columns).combine_chunks())
        )
    return EventLog.concat(logs)


def _get_schema_message(data: memoryview) -> bytes:
    """Return the first message of a stream: a marker, a length, and the schema."""
    return bytes(data[: 8 + int.from_bytes(data[4:8], "little")])


def to_stream(table: pa.Table | pa.RecordBatch) -> pa.Buffer:
    """Serialise a table as a compressed Arrow IPC stream."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=_WRITE_OPTIONS) as writer:
        writer.write(table)
    return sink.getvalue()


def from_stream(data: bytes | pa.Buffer) -> pa.Table:
    """Read a table from an Arrow IPC stream."""
    return pa.ipc.open_stream(data, options=pa.ipc.IpcReadOptions(use_threads=False)).read_all()


class CaseRows(NamedTuple):
    """A row of the table `case_rows`, without its segment's number."""

    first_start_us: int
    last_start_us: int
    members: Bytes  # without the braces


def encode_case_rows(
    ids: pa.StringArray,
    start_us: Ints,
    end_us: Ints | None,
    labels: pa.DictionaryArray,
    edges: Sequence[int],
) -> list[CaseRows]:
    """Return the rows for each range of cases between consecutive `edges`.

    Either all cases have an end, or none has.
    """
    text = unpack_strings(ids)[1]
    if ((text < ord(" ")) | (text == ord('"')) | (text == ord("\\"))).any():
        special = match_pattern(ids, _NEEDS_ESCAPING)
        cases = ids.filter(to_arrow(special)).to_pylist()
        escaped = [json.dumps(case, ensure_ascii=False)[1:-1] for case in cases]
        ids = pc.replace_with_mask(ids, to_arrow(special), to_strings(escaped))
    opening, colon, comma, null, closing, nothing = to_strings([',"', '":[', ",", "null", "]", ""])
    duration = null if end_us is None else to_arrow(end_us - start_us).cast(pa.string())
    endings = to_strings([f",{json.dumps(label)}]" for label in labels.dictionary.to_pylist()])
    start, ending = to_arrow(start_us).cast(pa.string()), endings.take(labels.indices)
    members = pc.binary_join_element_wise(
        opening, ids, colon, start, comma, duration, ending.fill_null(closing), nothing
    )
    offsets, data = unpack_strings(members)
    return [
        CaseRows(
            int(start_us[first:stop].min()),
            int(start_us[first:stop].max()),
            data[offsets[first] + 1 : offsets[stop]],
        )
        for first, stop in pairwise(edges)
    ]


def insert_case_rows(
    connection: Connection, segments: Sequence[int], rows: Sequence[CaseRows]
) -> None:
    """Store the rows of these segments."""
    statement = "INSERT INTO case_rows VALUES (?, ?, ?, '{' || CAST(? AS TEXT) || '}')"
    values = [(number, *row) for number, row in zip(segments, rows, strict=True)]
    connection.exec_driver_sql(statement, values)


def read_case_rows(connection: Connection, segment: int) -> dict[str, list[int | str | None]]:
    """Return the start, duration and label of each case in a segment, by id."""
    rows = file.fetch_rows(connection, "SELECT members FROM case_rows WHERE segment = ?", segment)
    try:
        return dict(json.loads(rows[0][0]))
    except (IndexError, TypeError, ValueError):
        raise file.DamagedError(
            f"the rows of segment {segment} of the case base are damaged: restore a backup"
        ) from None


def keep_case_rows(connection: Connection, segment: int, ids: Sequence[str]) -> None:
    """Remove all cases but these from the rows of a segment."""
    members = read_case_rows(connection, segment)
    kept = {case: members[case] for case in ids if case in members}
    start_us = np.array([row[0] for row in kept.values()], np.int64)
    text = json.dumps(kept, separators=(",", ":"), ensure_ascii=False)
    connection.exec_driver_sql(
        "REPLACE INTO case_rows VALUES (?, ?, ?, ?)",
        (segment, int(start_us.min()), int(start_us.max()), text),
    )


def find_by_case_start(connection: Connection, times_us: Ints) -> set[int]:
    """Return the segments that hold a case which began at one of these times."""
    times_us = np.unique(times_us)
    spans = file.fetch_rows(
        connection, "SELECT segment, first_start_us, last_start_us FROM case_rows"
    )
    likely = [
        segment
        for segment, first_us, last_us in spans
        if times_us.searchsorted(first_us) < times_us.searchsorted(last_us, "right")
    ]
    query = (
        "SELECT DISTINCT segment FROM cases WHERE segment IN (SELECT value FROM json_each(?))"
        " AND start_us IN (SELECT value FROM json_each(?))"
    )
    rows = file.fetch_rows(connection, query, json.dumps(likely), json.dumps(times_us.tolist()))
    return {segment for (segment,) in rows}
