"""Read one share. A kernel reads a regular one as the first rows of its file say, and any other is
read as a small file with the same header would be."""

from __future__ import annotations

from collections.abc import Iterator
from copy import deepcopy
from io import BufferedReader
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa

from cbr.data import limits
from cbr.data.errors import InputError
from cbr.data.formats.raw import Piece
from cbr.data.infer.mapping.memory import HeaderMemory, InformedOptions
from cbr.data.merge import Batch
from cbr.data.merge.local_times import in_repeated_hour
from cbr.data.options import ReadOptions
from cbr.data.rawtext import count
from cbr.data.reading.notices import Findings
from cbr.data.reading.read import read_quietly
from cbr.data.sources.detect import text_pieces
from cbr.data.sources.folders import partitioned
from cbr.data.sources.locate import Source

from .splitting import Layout, Splitter

HEAD_BYTES = 1 << 20


class IrregularError(Exception):
    pass


class ShareRead(NamedTuple):
    batches: list[Batch]
    findings: Findings
    memory: HeaderMemory  # as reading it has left that of the options


class Share(NamedTuple):
    """The lines that begin from `start` to before `stop`."""

    source: int
    path: Path
    header: bytes
    start: int
    stop: int
    layout: Layout | None = None  # found beforehand, where it serves several shares

    @property
    def size(self) -> int:
        return self.stop - self.start

    def find_layout(self, options: InformedOptions) -> Layout | None:
        if not self.header:  # JSON Lines have none
            return None
        with self.path.open("rb") as file:
            return Layout.of(self.path, file.read(HEAD_BYTES), deepcopy(options))

    def read(self, options: InformedOptions, splitter: Splitter | None) -> ShareRead:
        try:
            with self.path.open("rb") as file:
                start, stop = _line_start(file, self.start), _line_start(file, self.stop)
                read = splitter and self._split(file, start, stop, options, splitter)
                file.seek(start)
                read = read or self._parsed(file, stop, deepcopy(options))
        except (InputError, OSError) as error:
            raise IrregularError(str(error)) from None
        if not read.batches or not read.findings.in_file_order:
            raise IrregularError(f"{self.path} cannot be read in shares")
        first, last = read.batches[0].table, read.batches[-1].table
        if in_repeated_hour(first)[:1].any() or in_repeated_hour(last)[-1:].any():
            raise IrregularError(f"{self.path} is cut within an hour that the clocks repeated")
        return read

    def _split(
        self,
        file: BufferedReader,
        start: int,
        stop: int,
        options: InformedOptions,
        splitter: Splitter,
    ) -> ShareRead | None:
        if not (layout := deepcopy(self.layout) or self.find_layout(options)):
            return None
        text = np.frombuffer(pa.allocate_buffer(stop - start + splitter.PADDING), np.uint8)
        file.seek(start)
        text[file.readinto(text[: stop - start].data) :] = ord("\n")
        if not (read := layout.read(text, splitter)):
            return None
        batches = [Batch(self.source, table) for table in read[0]]
        return ShareRead(batches, read[1], layout.plan.options.memory)

    def _parsed(self, file: BufferedReader, stop: int, options: InformedOptions) -> ShareRead:
        def pieces(source: Source, options: ReadOptions, events: bool) -> Iterator[Piece]:
            stream, path = source.counted(take), self.path.parent.resolve() / self.path.name
            stream.unread(self.header)
            return partitioned(text_pieces(stream, options, events), path, options)

        quotes = 0

        def take(size: int) -> bytes:
            nonlocal quotes
            data = file.read(max(0, min(size, stop - file.tell())))
            quotes += count(data, b'"') if b'"' in data else 0
            return data

        batches, found = read_quietly(Source(str(self.path), pieces), options)
        if quotes % 2 or not batches:
            raise IrregularError(f"{self.path} may have been cut inside quotes")
        batches = [batch._replace(source=self.source) for batch in batches]
        return ShareRead(batches, found[0], options.memory)


def _line_start(file: IO[bytes], at: int) -> int:
    """The first one from there on."""
    if not at:
        return 0
    file.seek(at - 1)
    if len(rest := file.readline(limits.LINE_BYTES)) == limits.LINE_BYTES:
        raise IrregularError("a line is too long")
    return at - 1 + len(rest)
