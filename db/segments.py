"""A segment: some thousands of events of whole cases, as one LZ4-compressed Arrow IPC stream."""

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

from cbr.data.columns import TEXT, Hashes, codes_of, single, to_arrow, to_numpy, trimmed
from cbr.data.log import CORE, RESERVED, EventLog, offsets_of
from cbr.data.merge.snapshots import seen_us
from cbr.data.rawtext import Bytes

from .case_rows.view import CaseRows

EVENTS = 16_000
_FEW = 127  # the largest dictionary that gets one-byte codes
_WRITING = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
_END_BYTES = 8  # the size of the marker that ends a stream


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
    return encode_runs(log, [0, len(log)], finished)[0]


def encode_runs(log: EventLog, edges: Sequence[int], finished: bool) -> list[Segment]:
    """Return a segment for each range of cases between consecutive `edges`.

    A segment has a row for each case: its id, and its events as a list of structs. It must hold no
    data of other cases, because erasing those cases would miss it.
    """
    rows = log.offsets[edges].tolist()
    spans = list(pairwise(rows))
    times = [_cut(single(log.events["time"]), *span) for span in spans]
    pieces = {
        name: times if name == "time" else _texts(log.column(name), spans)
        for name in log.events.column_names
    }
    last_us = np.maximum.reduceat(seen_us(log.events), rows[:-1]).tolist()
    offsets, segments = log.offsets.astype(np.int32), []
    for run, (start, stop) in enumerate(pairwise(edges)):
        columns = {
            name: slices[run]
            for name, slices in pieces.items()
            if name in CORE or slices[run].null_count < len(slices[run])
        }
        structs = pa.StructArray.from_arrays(list(columns.values()), list(columns))
        events = pa.ListArray.from_arrays(to_arrow(offsets[start : stop + 1] - rows[run]), structs)
        batch = pa.RecordBatch.from_arrays([_cut(log.ids, start, stop), events], ["case", "events"])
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


def _cut(values: pa.Array, start: int, stop: int) -> pa.Array:
    """Copy a range of an array. A mere slice would be padded with the values that follow it."""
    return pa.concat_arrays([values[start:stop]])


def _texts(column: pa.DictionaryArray, spans: list[tuple[int, int]]) -> list[pa.DictionaryArray]:
    """Slice a text column, and give each slice a dictionary of only the values that it uses.

    Small dictionaries get one-byte codes.
    """
    names = column.dictionary
    if len(names) > _FEW:
        return [trimmed(column[start:stop]) for start, stop in spans]
    codes = codes_of(column).astype(np.int8)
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
        (np.frombuffer(stream, np.uint8).data for stream in streams), _schema_message
    ):
        bodies = (data[len(schema) : -_END_BYTES] for data in same_schema)
        table = from_stream(b"".join([schema, *bodies]))
        structs = pc.list_flatten(table["events"])
        columns = {
            field.name: column if field.name == "time" else column.cast(TEXT)
            for field, column in zip(structs.type, structs.flatten(), strict=True)
        }
        offsets = offsets_of(to_numpy(pc.list_value_length(table["events"])))
        logs.append(EventLog(single(table["case"]), offsets, pa.table(columns).combine_chunks()))
    return EventLog.concat(logs)


def _schema_message(data: memoryview) -> bytes:
    """Return the first message of a stream: a marker, a length, and the schema."""
    return bytes(data[: 8 + int.from_bytes(data[4:8], "little")])


def to_stream(table: pa.Table | pa.RecordBatch) -> pa.Buffer:
    """Serialise a table as a compressed Arrow IPC stream."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=_WRITING) as writer:
        writer.write(table)
    return sink.getvalue()


def from_stream(data: bytes | pa.Buffer) -> pa.Table:
    """Read a table from an Arrow IPC stream."""
    return pa.ipc.open_stream(data, options=pa.ipc.IpcReadOptions(use_threads=False)).read_all()
