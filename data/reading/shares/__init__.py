"""Cut large, plain files into shares, each of which one worker reads from its bytes on.

That gives what reading the whole file gives, provided that no cut falls inside quotes and that all
shares are read alike. Where either fails, or anything is wrong, `IrregularError` says to read the
files in one stream after all.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, groupby, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from cbr.data.errors import InputError
from cbr.data.infer.mapping.memory import InformedOptions
from cbr.data.infer.swapped_dates import check_not_swapped
from cbr.data.parallel import MEMORY_BYTES
from cbr.data.reading.notices import Findings
from cbr.data.reading.read import look_ahead
from cbr.data.sources.detect import header_of
from cbr.data.sources.folders import files_in
from cbr.data.sources.locate import expand

from .share import HEAD_BYTES, IrregularError, Share

LEAST_BYTES = 48 << 20  # in all; less is not worth it
SHARE_BYTES = 64 << 20
KERNEL_FROM_BYTES = 128 << 20  # less does not repay loading the splitter
_PLAIN = (".csv", ".tsv", ".tab", ".txt", ".jsonl", ".ndjson")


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
                shares = Shares(sources, each, options)
                shares._find_layouts()
                return shares
        return None

    def _find_layouts(self) -> None:
        files = [list(own) for _, own in groupby(self.each, lambda share: share.source)]
        for own in files:
            if len(own) > 1 and self.worth_splitting:
                layout = own[0].find_layout(self.options)
                own[:] = [share._replace(layout=layout) for share in own]
        self.each = list(chain(*files))

    @cached_property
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
        """Log what was found, once the findings of whole files show that nothing is wrong."""
        for findings in self.found.values():
            try:
                check_not_swapped(findings.styles)
            except InputError as error:
                raise IrregularError(str(error)) from None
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
            head, size = file.read(HEAD_BYTES), file.seek(0, os.SEEK_END)
        if b"\n" not in head or (header := header_of(head, options)) is None:
            return []
        parts = -(-(size - len(header)) // most)
        edges = np.linspace(len(header), size, parts + 1).astype(np.int64).tolist()
        shares += [Share(number, path, header, *span) for span in pairwise(edges)]
    return shares
