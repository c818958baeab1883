"""Retrieve: the nearest past cases of each query, each case once, from any number of parts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from cbr.data.columns import Flags, Ints
from cbr.kernels.align import Chains, Costs, align
from cbr.kernels.backends import Backend
from cbr.kernels.nearest import Nearest, Queries, nearest, nearest_into
from cbr.kernels.vote import HOST, Grid, Lists, Place, Ranks, empty_lists, place_for, sift
from cbr.measures.encode import EncodedQueries
from cbr.measures.graph.fit import ChainQueries
from cbr.model.precedents import ABSENT, TOP_UP, Finished, Precedents

from .chains import step_names_in
from .index import IndexBlock, Part
from .ranking import newest_first

_CELLS = 4_000_000  # rows fetched in one call of the kernel
_NO_MASK = np.empty(0, np.bool_)

Kernel = Callable[[Any, Ints, int], Grid]  # the keys of some queries among rows, so many for each


def search(part: Part, masked: Flags, encoded: EncodedQueries, backend: Backend) -> Precedents:
    """`masked` flags the part's cases that must not be precedents. No case is its own."""
    asks = encoded.blocks if len(part) else []
    blocks = [part.block(asked.block) for asked in asks]
    staying = [*part.finished[1:], *(array for block in blocks for array in block[1:-1])]
    place = place_for(backend, len(encoded.ids), staying)
    pauses = any(block.pause_us.shape[1] for block in blocks)
    lists = empty_lists(place, len(encoded.ids), encoded.k, pauses)
    masked = masked if any(masked.strides) or masked[:1].any() else _NO_MASK
    own = np.column_stack([np.arange(len(encoded.ids)), part.places(encoded.ids)])
    for asked, block in zip(asks, blocks, strict=True):
        min_wait_s = encoded.min_wait_s[asked.cases]
        if isinstance(asked, ChainQueries):
            chains = asked.named.among(step_names_in(part.arrays))
            kernel = partial(_aligned, chains, min_wait_s, asked.costs, backend)
        else:
            queries = Queries(asked.codes, asked.weights, min_wait_s)
            kernel = partial(_measured, queries, backend, place)
        _fill(lists, own.take(asked.cases, 0), block, masked, kernel, encoded.k, False)
    # Add the newest other cases that once waited as long, until each query has `least`.
    if asks and encoded.least and (few := np.asarray(lists.filled) < encoded.least).any():
        blank = np.zeros((np.count_nonzero(few), 1), np.uint8)
        kernel = partial(_measured, Queries(blank, blank, encoded.min_wait_s[few]), backend, place)
        block = part.block(encoded.top_up_block)
        _fill(lists, own[few], block, masked, kernel, encoded.least, True)
    return Precedents(part.finished, *lists[1:])


def merge(lists: Sequence[Precedents], encoded: EncodedQueries) -> Precedents:
    """What one part with the cases of all these parts would have found."""
    if len(lists) > 1:
        lists = [one.compact() for one in lists]
        lists = [one for one in lists if len(one.finished.ids)] or lists[:1]
    if len(lists) == 1:
        return lists[0]
    finished = Finished.concat([one.finished for one in lists])
    starts = np.cumsum([0, *(len(one.finished.ids) for one in lists)], dtype=np.int32)
    case = np.hstack(
        [np.where(one.case < 0, -1, one.case + n) for one, n in zip(lists, starts, strict=False)]
    )
    rank = np.zeros(len(finished.ids), np.int64)
    rank[newest_first(finished.end_us, finished.ids)] = np.arange(len(rank))
    columns = (np.hstack([one[i] for one in lists]) for i in range(2, len(lists[0])))
    found = Precedents(finished, case, *columns)
    order = np.argsort(found.distance.astype(np.int64) << 32 | rank[case], axis=1, kind="stable")
    found = found.reordered(order[:, : encoded.k])
    spare = (found.distance >= TOP_UP) & (np.arange(encoded.k) >= encoded.least)
    found.case[spare], found.distance[spare] = -1, ABSENT
    return found


def _fill(
    lists: Lists,
    asked: Ints,
    block: IndexBlock,
    masked: Flags,
    kernel: Kernel,
    most: int,
    topping: bool,
) -> None:
    """Extend the `asked` lists to `most` cases. Rows of masked, own or repeated cases take up
    places in the kernel's answers, so a query that falls short is asked again for more."""
    ranks = Ranks(block.case, block.position, block.remaining_us, block.pause_us, masked)
    width = round(most * min(block.repeats, 4)) + 1 + most * topping
    todo = np.arange(len(asked) if len(block.rows) else 0)
    while len(todo):
        width, again = min(width, len(block.rows)), []
        for start in range(0, len(todo), step := -(-_CELLS // width)):
            some = todo[start : start + step]
            keys, repeats = kernel(block.rows, some, width), block.repeats > 1
            short = sift(lists, keys, asked.take(some, 0), ranks, most, repeats, topping)
            again.append(some[short])
        todo = np.concatenate(again) if width < len(block.rows) else todo[:0]
        width *= 3


def _measured(
    queries: Queries, backend: Backend, place: Place, rows: Any, some: Ints, k: int
) -> Grid:
    if len(some) < len(queries.codes):
        queries = Queries._make(x[some] for x in queries)
    if place is not HOST:
        keys = place.empty((len(some) * k,), np.int64)
        if nearest_into(rows, queries, k, keys.array):
            return keys
    return _keys(nearest(rows, queries, k, backend))


def _aligned(
    chains: Chains, min_wait_s: Any, costs: Costs, backend: Backend, rows: Any, some: Ints, k: int
) -> Ints:
    return _keys(align(rows, chains.take(some), min_wait_s[some], costs, k, backend))


def _keys(near: Nearest) -> Ints:
    keys = np.left_shift(near.distance, 32, dtype=np.int64)
    return np.bitwise_or(keys, near.rank, out=keys).ravel()
