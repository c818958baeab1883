"""Cut large, plain files into shares, each of which one worker reads from its bytes on.

A share is read as a small file with the same header would be. That gives what reading the whole
file gives, provided that no cut falls inside quotes and that all shares are read alike. Where
either fails, or anything is wrong, `IrregularError` says to read the files in one stream after all.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa

from cbr.data import limits
from cbr.data.errors import InputError
from cbr.data.formats.raw import Piece
from cbr.data.formats.streams import HeldStream, Splitter
from cbr.data.infer.mapping.memory import InformedOptions
from cbr.data.merge import Batch
from cbr.data.options import ReadOptions
from cbr.data.parallel import MEMORY_BYTES
from cbr.data.rawtext import Bytes, count
from cbr.data.sources.detect import header_of, text_pieces
from cbr.data.sources.folders import files_in, partitioned
from cbr.data.sources.locate import Source, expand

from .notices import Findings
from .read import look_ahead, read_quietly

LEAST_BYTES = 48 << 20  # in all; less is not worth it
SHARE_BYTES = 64 << 20
KERNEL_FROM_BYTES = 128 << 20  # less does not repay loading the splitter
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

    @property
    def size(self) -> int:
        return self.stop - self.start

    def read(self, options: ReadOptions, splitter: Splitter | None) -> tuple[list[Batch], Findings]:
        def pieces(source: Source, options: ReadOptions, events: bool) -> Iterator[Piece]:
            stream = HeldStream(text, splitter, source.notes)
            path = self.path.parent.resolve() / self.path.name
            yield from partitioned(text_pieces(stream, options, events), path, options)
            if not stream.was_split and count(text.data, b'"') % 2:
                raise IrregularError(f"{self.path} may have been cut inside quotes")

        try:
            text = self._text(splitter.PADDING if splitter else 0)
            batches, found = read_quietly(Source(str(self.path), pieces), options)
        except (InputError, OSError) as error:
            raise IrregularError(str(error)) from None
        if not batches or not found[0].in_file_order:
            raise IrregularError(f"{self.path} cannot be read in shares")
        return [batch._replace(source=self.source) for batch in batches], found[0]

    def _text(self, padding: int) -> Bytes:
        """The header, the lines, and so many line feeds."""
        with self.path.open("rb") as file:
            start, stop = _line_start(file, self.start), _line_start(file, self.stop)
            size = len(self.header) + stop - start
            text = np.frombuffer(pa.allocate_buffer(size + padding), np.uint8)
            text[: len(self.header)], text[size:] = np.frombuffer(self.header, np.uint8), ord("\n")
            file.seek(start)
            if file.readinto(text[len(self.header) : size].data) < stop - start:
                raise IrregularError(f"{self.path} has changed")
        return text


@dataclass
class Shares:
    """Those of some sources, and what reading them has found so far."""

    sources: Sequence[Any]
    each: list[Share]
    options: InformedOptions  # with the shape of the first source in their memory
    found: dict[Path, Findings] = field(default_factory=dict)

    @staticmethod
    def of(sources: Sequence[Any], options: InformedOptions, workers: int) -> Shares | None:
        """If all sources are CSV or JSON Lines files on a disk, and large together."""
        with suppress(InputError, OSError):  # reading them in one stream names the cause
            if each := _cut(sources, options, workers):
                look_ahead(sources, options := deepcopy(options))
                return Shares(sources, each, options)
        return None

    @property
    def size(self) -> int:
        return sum(share.size for share in self.each)

    @property
    def worth_splitting(self) -> bool:
        return self.size >= KERNEL_FROM_BYTES

    def note(self, share: Share, findings: Findings) -> None:
        if share.path not in self.found:
            self.found[share.path] = findings
        elif self.found[share.path].same(findings):
            self.found[share.path] += findings
        else:
            raise IrregularError(f"the parts of {share.path} are read in different ways")

    def tell(self) -> None:
        expand(self.sources, warn=True)
        said: set[str] = set()
        for path, found in self.found.items():
            found.tell(str(path), said)


def _cut(sources: Sequence[Any], options: InformedOptions, workers: int) -> list[Share]:
    if options.case_attributes or not all(
        isinstance(x, str | os.PathLike) and os.path.exists(x) for x in sources
    ):
        return []
    paths, shares = [path for source in sources for path in files_in(Path(source), None)], []
    if not all(path.is_file() and path.suffix.lower() in _PLAIN for path in paths):
        return []
    if (total := sum(path.stat().st_size for path in paths)) < LEAST_BYTES:
        return []
    room = min(total, MEMORY_BYTES // 3)  # a share takes some three times its size
    most = min(SHARE_BYTES, max(SHARE_BYTES // 8, room // workers + 1))
    for number, path in enumerate(paths):
        with path.open("rb") as file:
            head, size = file.read(_HEAD_BYTES), file.seek(0, os.SEEK_END)
        if b"\n" not in head or (header := header_of(head, options)) is None:
            return []
        parts = -(-(size - len(header)) // most)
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
