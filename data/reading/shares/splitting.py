"""Read lines of regular CSV by a kernel, as the first rows of their file say."""

from __future__ import annotations

from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from cbr.data import limits
from cbr.data.columns import TIME, Codes, Flags, Ints, from_codes, to_arrow
from cbr.data.errors import InputError
from cbr.data.formats.delimited import Dialect, dialect_of
from cbr.data.formats.encodings import as_utf8
from cbr.data.formats.raw import Piece, RawTable
from cbr.data.formats.streams import Stream
from cbr.data.infer.mapping.memory import InformedOptions
from cbr.data.infer.mapping.plan import Plan
from cbr.data.rawtext import Bytes, pack
from cbr.data.reading.blocks import parse_block
from cbr.data.reading.notices import Findings
from cbr.data.reading.planning import planned
from cbr.data.reading.resolve import FormatResolver
from cbr.data.sources.folders import partitioned
from cbr.data.sources.locate import expand


class Splitter(Protocol):
    """The kernel. `cbr` hands it in, since `data` imports nothing of ours."""

    PADDING: int

    def split(self, text: Bytes, separator: int, coded: Flags) -> list[Any] | None: ...

    def iso_times(self, offsets: Codes, data: Bytes) -> tuple[Ints, bool] | None: ...


class Layout(NamedTuple):
    path: Path
    dialect: Dialect
    plan: Plan
    notes: list[str]
    source: str

    @staticmethod
    def of(path: Path, head: bytes, options: InformedOptions) -> Layout | None:
        """Of a CSV file in UTF-8, whose header and options tell the roles. The options' memory
        becomes the plan's."""
        stream = Stream(pa.BufferReader(head).read, [])
        utf8 = as_utf8(stream, options.encoding, options.memory.encoding(head)) is stream
        if options.milestone or not utf8:
            return None
        if not (dialect := dialect_of(stream.peek(len(head)), options)[0]).roles:
            return None
        (source,) = expand([path])
        with closing(planned(source, options, live=False)) as pieces:  # type: ignore[type-var]
            plan = next((plan for _, plan in pieces if plan.known), None)
        named = path.parent.resolve() / path.name  # its folders may give columns
        return Layout(named, dialect, plan, source.notes, source.name) if plan else None

    def read(self, text: Bytes, splitter: Splitter) -> tuple[list[pa.Table], Findings] | None:
        """The events of these lines, which end with the splitter's padding; None if they are not
        regular. This changes the plan's memory."""
        if len(text) == splitter.PADDING or not (rows := _split(text, self.dialect, splitter)):
            return None
        if int(text[-splitter.PADDING - 1]) not in b'\r\n"':
            rows.unterminated_column = self.dialect.names[-1]
        (piece,) = partitioned(iter([Piece(partial(replace, rows))]), self.path, self.plan.options)
        if (block := parse_block(piece, self.plan, None, live=False)).bad:
            raise InputError(block.bad[0].reason)
        with closing(FormatResolver(self.plan, self.source)) as resolver:
            tables = [*resolver.add(block), *resolver.finish()]
            resolver.check_complete()
        return tables, Findings.of(self.notes, resolver)


def _split(text: Bytes, dialect: Dialect, splitter: Splitter) -> RawTable | None:
    assert dialect.roles
    times = dialect.roles.time, dialect.roles.start_time
    coded = np.array([name not in times for name in dialect.names])
    if not (found := splitter.split(text, dialect.separator[0], coded)):
        return None
    columns, moments, longest_row = {}, {}, 0
    for name, (offsets, data, codes) in zip(dialect.names, found, strict=True):
        if codes is None and (read := splitter.iso_times(offsets, data)):
            columns[name] = pack(offsets, data)
            moments[name] = to_arrow(read[0]).view(TIME if read[1] else pa.timestamp("us"))
            continue
        lengths = offsets[1:] - offsets[:-1]
        texts, longest_row = pack(offsets, data, lengths > 0), longest_row + lengths.max(initial=0)
        try:
            texts.validate(full=True)
        except pa.ArrowInvalid:  # not UTF-8
            return None
        columns[name] = texts if codes is None else from_codes(codes, texts)
    if longest_row > limits.LINE_BYTES // 2:
        return None
    table = pa.table(columns)
    numbers = partial(range, len(table))  # a fault is named by reading the file in one stream
    return RawTable(table, numbers, guarded=True, coded_ids=True, moments=moments)
