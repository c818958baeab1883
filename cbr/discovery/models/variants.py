"""The variants of a log: the distinct sequences of steps that its cases took."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cbr.cases.steps import encode_steps
from cbr.data.columns import (
    Codes,
    Ints,
    combine_chunks,
    find_positions,
    to_arrow,
    to_numpy,
    to_strings,
)
from cbr.data.log import EventLog, concat_ranges, to_offsets


class Variants(NamedTuple):
    """Sequences of steps, each with the number of cases that took it.

    `step` holds the steps of all sequences one after another, as indexes into `names`.
    """

    names: list[str]  # sorted
    step: Codes
    lengths: Ints
    cases: Ints

    @staticmethod
    def from_log(log: EventLog, with_lifecycle: bool) -> Variants:
        """Return the variants of a log."""
        codes, names = encode_steps(log, with_lifecycle)
        return Variants(names, codes, log.lengths, np.ones(len(log), np.int64)).deduplicate()

    @staticmethod
    def merge(parts: Sequence[Variants]) -> Variants:
        """Add up the variants of disjoint sets of cases."""
        names = sorted({name for part in parts for name in part.names})
        columns = [
            (find_positions(to_strings(part_names), to_strings(names))[step], *rest)
            for part_names, step, *rest in parts
        ]
        return Variants(names, *map(np.concatenate, zip(*columns, strict=True))).deduplicate()

    def deduplicate(self) -> Variants:
        """Merge equal sequences, and add up their cases."""
        offsets, step = to_offsets(self.lengths), np.ascontiguousarray(self.step, np.int32)
        buffers = [None, pa.py_buffer(4 * offsets), pa.py_buffer(step)]
        columns = {
            "steps": pa.Array.from_buffers(pa.large_binary(), len(self.cases), buffers),
            "place": to_arrow(np.arange(len(self.cases))),
            "cases": to_arrow(self.cases),
        }
        grouped = (
            pa.table(columns).group_by("steps").aggregate([("place", "min"), ("cases", "sum")])
        )
        first, cases = (
            to_numpy(combine_chunks(grouped[name])) for name in ("place_min", "cases_sum")
        )
        lengths = self.lengths[first]
        return Variants(self.names, step[concat_ranges(offsets[first], lengths)], lengths, cases)
