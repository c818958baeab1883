"""Draw the sample that models are trained on.

Cases are chosen by the hashes of their ids, so the sample is the same however they are stored,
ordered or partitioned.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from cbr.cases.cases import Cases
from cbr.data.columns import stable_hash, to_numpy
from cbr.measures.features.target_encoding import mid_rank
from cbr.sla.rules import Rules

SAMPLE_CASES = 20_000
POOL_CASES = 40_000  # finished, and as many open
FAVOUR = 8  # how much likelier the newest case is to be drawn than the oldest
ALL_HASHES = 2**64 - 1


class Sample(NamedTuple):
    """What a model is trained on.

    Attributes:
        cases: From `draw_sample`.
        rate: The share of all cases that they were drawn from.
        barred: The columns to leave out, with the reasons, or None to find them in these cases.
    """

    cases: Cases
    rate: float = 1.0
    barred: dict[str, str] | None = None


def draw_sample(parts: Iterable[Cases], rules: Rules) -> Cases:
    """Draw up to `POOL_CASES` open and as many finished cases, ordered by their hashes."""
    held: list[Cases] = []
    bounds = np.full(2, ALL_HASHES, np.uint64)
    for part in parts:
        bounds = np.minimum(bounds, hash_bounds(smallest_hashes(part)))
        held.append(within_bounds(part, bounds))
        if sum(map(len, held)) > 3 * POOL_CASES:
            held = [_smallest(held, rules)]
            bounds = hash_bounds(smallest_hashes(held[0]))
    return _smallest(held, rules)


def smallest_hashes(cases: Cases) -> list[NDArray[np.uint64]]:
    """Return the smallest hashes of the open cases, and of the finished ones."""
    hashes = stable_hash(cases.log.ids)
    return [np.sort(hashes[cases.whole & (cases.finished == f)])[:POOL_CASES] for f in (0, 1)]


def merged_hashes(*results: list[NDArray[np.uint64]]) -> list[NDArray[np.uint64]]:
    """Merge several results of `smallest_hashes`."""
    return [np.sort(np.concatenate(hashes))[:POOL_CASES] for hashes in zip(*results, strict=True)]


def hash_bounds(hashes: list[NDArray[np.uint64]]) -> NDArray[np.uint64]:
    """Return the largest hash that is sampled among open cases, and among finished ones."""
    return np.array(
        [smallest[-1] if len(smallest) == POOL_CASES else ALL_HASHES for smallest in hashes],
        np.uint64,
    )


def within_bounds(cases: Cases, bounds: NDArray[np.uint64]) -> Cases:
    """Select the cases whose hashes lie within `hash_bounds`."""
    return cases.take(cases.whole & (stable_hash(cases.log.ids) <= bounds[cases.finished * 1]))


def at_equal_rates(sample: Sample) -> tuple[Cases, float]:
    """Thin a sample so that open and finished cases are drawn at one rate, and return that too."""
    bound = hash_bounds(smallest_hashes(sample.cases)).min()
    return within_bounds(sample.cases, np.full(2, bound)), min(int(bound) / ALL_HASHES, sample.rate)


def favour_recent(cases: Cases) -> Cases:
    """Thin a sample to `SAMPLE_CASES`, favouring the cases that began recently."""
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
