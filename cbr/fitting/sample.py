"""The sample that a fit learns from. It is the same however the cases are stored or split."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from cbr.data.columns import stable_hash, to_numpy
from cbr.measures.features.effects import mid_rank
from cbr.model.cases import Cases
from cbr.model.rules import Rules

SAMPLE_CASES = 20_000
POOL_CASES = 40_000  # finished, and as many open
FAVOUR = 8  # how much likelier the newest case is to be drawn than the oldest
_ALL = 2**64 - 1


def sample_of(parts: Iterable[Cases], rules: Rules) -> Cases:
    """The pool: the open and the finished cases with the smallest hashes, in that order."""
    held: list[Cases] = []
    bounds = np.full(2, _ALL, np.uint64)
    for part in parts:
        bounds = np.minimum(bounds, bounds_of(smallest_hashes(part)))
        held.append(within(part, bounds))
        if sum(map(len, held)) > 3 * POOL_CASES:
            held = [_smallest(held, rules)]
            bounds = bounds_of(smallest_hashes(held[0]))
    return _smallest(held, rules)


def likely_bound(finished: int) -> int | None:
    """A hash that the pool is unlikely to pass, where that spares looking at most cases."""
    return _ALL * 2 * POOL_CASES // finished if finished > 4 * POOL_CASES else None


def smallest_hashes(cases: Cases) -> list[NDArray[np.uint64]]:
    """Of the whole cases that are open, and of those that have finished."""
    hashes = stable_hash(cases.log.ids)
    return [np.sort(hashes[cases.whole & (cases.finished == f)])[:POOL_CASES] for f in (0, 1)]


def merged_hashes(*both: list[NDArray[np.uint64]]) -> list[NDArray[np.uint64]]:
    return [np.sort(np.concatenate(some))[:POOL_CASES] for some in zip(*both, strict=True)]


def bounds_of(hashes: list[NDArray[np.uint64]]) -> NDArray[np.uint64]:
    return np.array([some[-1] if len(some) == POOL_CASES else _ALL for some in hashes], np.uint64)


def within(cases: Cases, bounds: NDArray[np.uint64]) -> Cases:
    return cases.take(cases.whole & (stable_hash(cases.log.ids) <= bounds[cases.finished * 1]))


def even(pool: Cases) -> tuple[Cases, float]:
    """The part of a pool that has open and finished cases at one rate, and that rate."""
    bound = bounds_of(smallest_hashes(pool)).min()
    return within(pool, np.full(2, bound)), float(bound) / _ALL


def recent(cases: Cases) -> Cases:
    """A draw that favours those that began lately."""
    if len(cases) <= SAMPLE_CASES:
        return cases
    luck = (stable_hash(cases.log.ids) >> np.uint64(8)) % np.uint64(2**24)  # untouched by bounds
    turn = luck / (1 + (FAVOUR - 1) * mid_rank(cases.log.time_us[cases.first]) ** 2)
    return cases.take(np.sort(np.argsort(turn, kind="stable")[:SAMPLE_CASES]))


def _smallest(parts: list[Cases], rules: Rules) -> Cases:
    cases = Cases.concat(parts, rules)
    by_id = to_numpy(pc.sort_indices(cases.log.ids)).astype(np.int64)
    order = by_id[np.argsort(stable_hash(cases.log.ids)[by_id], kind="stable")]
    finished = cases.finished[order]
    return cases.take(
        order[np.where(finished, finished.cumsum(), (~finished).cumsum()) <= POOL_CASES]
    )
