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
_FEW = 127  # words, for codes of one byte
_WRITING = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
_END_BYTES = 8  # of the mark that ends a stream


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
    """A segment with all that is stored beside it. Building one needs no connection."""

    segment: Segment
    rows: CaseRows
    hashes: Hashes  # of the ids of its cases


def encode(log: EventLog, finished: bool) -> Segment:
    return encode_runs(log, [0, len(log)], finished)[0]


def encode_runs(log: EventLog, edges: Sequence[int], finished: bool) -> list[Segment]:
    """A segment for each run of cases. It has a row for each: its id, and its events as a list of
    structs. It holds nothing of other cases, which erasing those would miss."""
    rows = log.offsets[edges].tolist()
    spans = list(pairwise(rows))
    times = [_cut(single(log.events["time"]), *span) for span in spans]
    pieces = {
        name: times if name == "time" else _texts(log.column(name), spans)
        for name in log.events.column_names
    }
    last_us = np.maximum.reduceat(seen_us(log.events), rows[:-1]).tolist()
    offsets, found = log.offsets.astype(np.int32), []
    for run, (start, stop) in enumerate(pairwise(edges)):
        columns = {
            name: own[run]
            for name, own in pieces.items()
            if name in CORE or own[run].null_count < len(own[run])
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
        found.append(
            Segment(
                secrets.randbits(63),
                finished,
                *counts,
                json.dumps(names),
                zlib.crc32(data.data),
                data,
            )
        )
    return found


def _cut(values: pa.Array, start: int, stop: int) -> pa.Array:
    """A copy. Arrow would pad a slice with the values that follow it."""
    return pa.concat_arrays([values[start:stop]])


def _texts(column: pa.DictionaryArray, spans: list[tuple[int, int]]) -> list[pa.DictionaryArray]:
    """Slices with dictionaries of their own. Few words get codes of one byte."""
    names = column.dictionary
    if len(names) > _FEW:
        return [trimmed(column[start:stop]) for start, stop in spans]
    codes = codes_of(column).astype(np.int8)
    whole = pa.DictionaryArray.from_arrays(to_arrow(codes, codes >= 0), names, safe=False)
    raw, found = codes.tobytes(), []
    for start, stop in spans:
        piece = raw[start:stop]
        used = bytes(filter(piece.__contains__, range(len(names))))
        if len(used) == len(names):
            found.append(whole[start:stop])
            continue
        own = np.frombuffer(
            piece.translate(bytes.maketrans(used, bytes(range(len(used))))), np.int8
        )
        indices = to_arrow(own, own >= 0 if column.null_count else None)
        words = names.take(to_arrow(np.frombuffer(used, np.int8)))
        found.append(pa.DictionaryArray.from_arrays(indices, words, safe=False))
    return found


def decode(*datas: bytes | Bytes) -> EventLog:
    """Segments with the same columns are read as one stream, in which each replaces the
    dictionaries. So threads spend their time in Arrow, and not queueing for the interpreter."""
    logs = []
    for schema, alike in groupby((np.frombuffer(x, np.uint8).data for x in datas), _schema_message):
        bodies = (data[len(schema) : -_END_BYTES] for data in alike)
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
    """It comes first: a mark, its length, and itself."""
    return bytes(data[: 8 + int.from_bytes(data[4:8], "little")])


def to_stream(table: pa.Table | pa.RecordBatch) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=_WRITING) as writer:
        writer.write(table)
    return sink.getvalue()


def from_stream(data: bytes | pa.Buffer) -> pa.Table:
    return pa.ipc.open_stream(data, options=pa.ipc.IpcReadOptions(use_threads=False)).read_all()
