"""The sample that a fit learns from. It is the same however the cases are stored or split."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import pyarrow.compute as pc

from cbr.data.columns import stable_hash, to_numpy
from cbr.model.cases import Cases
from cbr.model.rules import Rules

SAMPLE_CASES = 20_000


def sample_of(parts: Iterable[Cases], rules: Rules) -> Cases:
    """The cases with the smallest hashes, in that order, however they were split into parts."""
    held: list[Cases] = []
    bound = np.uint64(2**64 - 1)
    for part in parts:
        hashes = stable_hash(part.log.ids)
        if len(part) > SAMPLE_CASES:
            bound = min(bound, np.partition(hashes, SAMPLE_CASES)[SAMPLE_CASES])
        held.append(part.take(hashes <= bound))
        if sum(map(len, held)) > 2 * SAMPLE_CASES:
            held = [_smallest(held, rules)]
            bound = stable_hash(held[0].log.ids[-1:])[0]
    return _smallest(held, rules)


def _smallest(parts: list[Cases], rules: Rules) -> Cases:
    cases = Cases.concat(parts, rules)
    by_id = to_numpy(pc.sort_indices(cases.log.ids)).astype(np.int64)
    return cases.take(
        by_id[np.argsort(stable_hash(cases.log.ids)[by_id], kind="stable")][:SAMPLE_CASES]
    )
