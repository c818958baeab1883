"""A segment: some thousands of events of whole cases, as one LZ4-compressed Arrow IPC stream."""

from __future__ import annotations

import json
import secrets
import zlib
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbr.data.columns import single, to_arrow, to_numpy, trimmed
from cbr.data.log import CORE, SNAPSHOT, EventLog, offsets_of

EVENTS = 16_000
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
    data: bytes


def encode(log: EventLog, finished: bool) -> Segment:
    """A row for each case: its id, and its events as a list of structs."""
    columns = {
        name: log.events[name].chunk(0) if name == "time" else trimmed(log.column(name))
        for name in log.events.column_names
        if name in CORE or log.column(name).null_count < log.events.num_rows
    }
    structs = pa.StructArray.from_arrays(list(columns.values()), list(columns))
    events = pa.ListArray.from_arrays(to_arrow(log.offsets.astype(np.int32)), structs)
    data = to_stream(pa.table({"case": log.ids, "events": events})).to_pybytes()
    names = {
        "activities": columns["activity"].dictionary.to_pylist(),
        "attributes": [name for name in columns if name not in (*CORE, SNAPSHOT)],
        "reserved": [name for name in columns if name == SNAPSHOT],
    }
    return Segment(
        stamp=secrets.randbits(63),
        finished=finished,
        cases=len(log),
        events=len(structs),
        last_us=int(log.time_us.max()),
        names=json.dumps(names),
        checksum=zlib.crc32(data),
        data=data,
    )


def decode(*datas: bytes) -> EventLog:
    """Segments with the same columns are read as one stream, in which each replaces the
    dictionaries. So threads spend their time in Arrow, and not queueing for the interpreter."""
    logs = []
    for schema, alike in groupby(datas, _schema_message):
        bodies = (memoryview(data)[len(schema) : -_END_BYTES] for data in alike)
        table = from_stream(b"".join([schema, *bodies]))
        events = pa.table({"": pc.list_flatten(table["events"])}).flatten().combine_chunks()
        events = events.rename_columns([one.name for one in table["events"].type.value_type])
        lengths = to_numpy(pc.list_value_length(table["events"]))
        logs.append(EventLog(single(table["case"]), offsets_of(lengths), events))
    return EventLog.concat(logs)


def _schema_message(data: bytes) -> bytes:
    """It comes first: a mark, its length, and itself."""
    return data[: 8 + int.from_bytes(data[4:8], "little")]


def to_stream(table: pa.Table) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
        writer.write_table(table)
    return sink.getvalue()


def from_stream(data: bytes | pa.Buffer) -> pa.Table:
    return pa.ipc.open_stream(data, options=pa.ipc.IpcReadOptions(use_threads=False)).read_all()
