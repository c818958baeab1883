"""The index under `graph`: a part's chains of steps, which the rows of its blocks point into."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import fields
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cbr.data.columns import Flags, Ints
from cbr.kernels.align import Sequences, group, lay_out
from cbr.kernels.align.sequences import Events
from cbr.measures.graph.fit import Named

from .cache import Arrays
from .ranking import Ranked


class LaidOut(NamedTuple):
    names: list[str]
    offsets: Ints
    events: Events
    begins: Flags

    @staticmethod
    def of(pieces: Sequence[Named], case_rank: Ints) -> LaidOut:
        names, chains = Named.concat(pieces)
        return LaidOut(names, chains.offsets, *lay_out(chains, case_rank))

    def arrays(self) -> dict[str, NDArray[Any]]:
        names = np.frombuffer(json.dumps(self.names).encode(), np.uint8)
        return self.events._asdict() | {"step_names": names}

    def rows(self, states: Ranked) -> dict[str, NDArray[Any]]:
        rank, by_rank = states.rank, states.by_rank
        first, length = self.offsets[by_rank["case"][rank]], by_rank["position"][rank] + 1
        arrays = group(self.events, self.begins, first, length, rank, states.wait_s).arrays()
        return {name: array for name, array in arrays.items() if name not in Events._fields}


def sequences_in(arrays: Arrays, block: int) -> Sequences:
    names = (one.name for one in fields(Sequences))
    return Sequences(*(arrays[n if n in Events._fields else f"{block}.{n}"] for n in names))


def step_names_in(arrays: Arrays) -> list[str]:
    return json.loads(arrays["step_names"].tobytes())
