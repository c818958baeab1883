"""Cut large, plain files into shares, each of which one worker reads from its bytes on.

A share is read as a small file with the same header would be. That gives what reading the whole
file gives, provided that no cut falls inside quotes and that all shares are read alike. Where
either fails, or anything is wrong, `IrregularError` says to read the files in one stream after all.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from cbr.data import limits
from cbr.data.errors import InputError
from cbr.data.formats.raw import Piece
from cbr.data.infer.mapping.memory import InformedOptions
from cbr.data.merge import Batch
from cbr.data.options import ReadOptions
from cbr.data.rawtext import count
from cbr.data.sources.detect import header_of, text_pieces
from cbr.data.sources.folders import files_in
from cbr.data.sources.locate import Source

from .notices import Findings
from .read import read_quietly

LEAST_BYTES = 48 << 20  # in all; less is not worth it
SHARE_BYTES = 32 << 20
_PLAIN = (".csv", ".tsv", ".tab", ".txt", ".jsonl", ".ndjson")
_HEAD_BYTES = 1 << 20


class IrregularError(Exception):
    pass


class Share(NamedTuple):
    """The lines that begin from `start` to before `stop`."""

    source: int
    path: Path
    header: bytes
    start: int
    stop: int

    def read(self, options: ReadOptions) -> tuple[list[Batch], Findings]:
        def pieces(source: Source, options: ReadOptions, events: bool) -> Iterator[Piece]:
            stream = source.counted(take)
            stream.unread(self.header)
            return text_pieces(stream, options, events)

        quotes = 0

        def take(size: int) -> bytes:
            nonlocal quotes
            data = file.read(max(0, min(size, stop - file.tell())))
            quotes += count(data, b'"') if b'"' in data else 0
            return data

        try:
            with self.path.open("rb") as file:
                stop = _line_start(file, self.stop)
                file.seek(_line_start(file, self.start))
                batches, found = read_quietly(Source(str(self.path), pieces), options)
        except (InputError, OSError) as error:
            raise IrregularError(str(error)) from None
        if quotes % 2 or not batches or not found[0].in_file_order:
            raise IrregularError(f"{self.path} cannot be read in shares")
        return [batch._replace(source=self.source) for batch in batches], found[0]


def shares_of(sources: Sequence[Any], options: InformedOptions) -> list[Share]:
    """None, unless all sources are CSV or JSON Lines files on a disk, and large together."""
    if options.case_attributes or not all(
        isinstance(x, str | os.PathLike) and os.path.exists(x) for x in sources
    ):
        return []
    paths, shares = [path for source in sources for path in files_in(Path(source), None)], []
    if not all(path.is_file() and path.suffix.lower() in _PLAIN for path in paths):
        return []
    if sum(path.stat().st_size for path in paths) < LEAST_BYTES:
        return []
    for number, path in enumerate(paths):
        with path.open("rb") as file:
            head, size = file.read(_HEAD_BYTES), file.seek(0, os.SEEK_END)
        if b"\n" not in head or (header := header_of(head, options)) is None:
            return []
        parts = -(-(size - len(header)) // SHARE_BYTES)
        edges = np.linspace(len(header), size, parts + 1).astype(np.int64).tolist()
        shares += [Share(number, path, header, *span) for span in pairwise(edges)]
    return shares


def _line_start(file: IO[bytes], at: int) -> int:
    """The first one from there on."""
    if not at:
        return 0
    file.seek(at - 1)
    if len(rest := file.readline(limits.LINE_BYTES)) == limits.LINE_BYTES:
        raise IrregularError("a line is too long")
    return at - 1 + len(rest)
