"""`Variants`: the distinct sequences of steps that finished cases took. Those of parts add up."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cbr.cases.steps import encode_steps
from cbr.data.columns import Codes, Ints, places, single, strings, to_arrow, to_numpy
from cbr.data.log import EventLog, offsets_of, ranges


class Variants(NamedTuple):
    names: list[str]  # sorted
    step: Codes
    lengths: Ints
    cases: Ints

    @staticmethod
    def of(log: EventLog, with_lifecycle: bool) -> Variants:
        codes, names = encode_steps(log, with_lifecycle)
        return Variants(names, codes, log.lengths, np.ones(len(log), np.int64)).distinct()

    @staticmethod
    def merge(parts: Sequence[Variants]) -> Variants:
        names = sorted({name for part in parts for name in part.names})
        columns = [
            (places(strings(own), strings(names))[step], *rest) for own, step, *rest in parts
        ]
        return Variants(names, *map(np.concatenate, zip(*columns, strict=True))).distinct()

    def distinct(self) -> Variants:
        offsets, step = offsets_of(self.lengths), np.ascontiguousarray(self.step, np.int32)
        buffers = [None, pa.py_buffer(4 * offsets), pa.py_buffer(step)]
        columns = {
            "steps": pa.Array.from_buffers(pa.large_binary(), len(self.cases), buffers),
            "place": to_arrow(np.arange(len(self.cases))),
            "cases": to_arrow(self.cases),
        }
        found = pa.table(columns).group_by("steps").aggregate([("place", "min"), ("cases", "sum")])
        place, cases = (to_numpy(single(found[name])) for name in ("place_min", "cases_sum"))
        lengths = self.lengths[place]
        return Variants(self.names, step[ranges(offsets[place], lengths)], lengths, cases)
