"""Which segments of a base were prepared for its index, and which must be read."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from cbr.data.columns import Ints
from cbr.db.snapshot import SegmentInfo, chunks
from cbr.measures.igsl import Igsl
from cbr.model.cases import Cases
from cbr.model.precedents import Finished
from cbr.retrieve.index import Coded

from .prepared import Prepared


class Run(NamedTuple):
    """Segments of one `Prepared` that follow each other, and that the base has unchanged."""

    share: Prepared
    edges: Ints

    def sample(self) -> Cases:
        return self.share.sample.slice(*self.share.sampled.searchsorted(self.edges[[0, -1]]))

    def coded(self, fit: Igsl) -> Coded:
        start, stop = self.edges[[0, -1]]
        finished = Finished._make(column[start:stop] for column in self.share.finished)
        states = dict(enumerate(fit.rows(self.share.courses.slice(start, stop))))
        return Coded(finished, states, self.share.hashes[start:stop], None)


def runs(
    infos: Sequence[SegmentInfo], shares: Sequence[Prepared]
) -> Iterator[Run | list[SegmentInfo]]:
    """These segments in their order: as prepared, or else as chunks to read."""
    homes = {
        stamp: (number, place)
        for number, share in enumerate(shares)
        for place, stamp in enumerate(share.stamps)
    }

    def run_of(listed: tuple[int, SegmentInfo]) -> tuple[int, int] | None:
        home = homes.get(listed[1].stamp)
        return home and (home[0], home[1] - listed[0])

    for run, some in groupby(enumerate(infos), run_of):
        places, own = zip(*some, strict=True)
        if run is None:
            yield from chunks(own)
        else:
            share, first = shares[run[0]], run[1] + places[0]
            yield Run(share, share.edges[first : first + len(own) + 1])
