"""Retrieve: the nearest past cases of each query, each case once, from any number of parts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from cbr.data.columns import Flags, Ints
from cbr.kernels.align import Chains, Costs, align
from cbr.kernels.backends import Backend
from cbr.kernels.distinct import first_of_each
from cbr.kernels.nearest import Nearest, Queries, nearest
from cbr.measures.encode import EncodedQueries
from cbr.measures.graph.fit import ChainQueries
from cbr.model.precedents import ABSENT, TOP_UP, Finished, Precedents

from .chains import step_names_in
from .index import IndexBlock, Part, newest_first

_CELLS = 4_000_000  # rows fetched in one call of the kernel


def search(part: Part, masked: Flags, encoded: EncodedQueries, backend: Backend) -> Precedents:
    """`masked` flags the part's cases that must not be precedents. No case is its own."""
    shape = (len(encoded.ids), encoded.k)
    found = Precedents(
        part.finished, np.full(shape, -1), np.full(shape, ABSENT), *np.zeros((4, *shape), np.int64)
    )
    if not len(part) or not encoded.blocks:
        return found.compact()
    own = part.places(encoded.ids)
    for asked in encoded.blocks:
        block, at, min_wait_s = (
            part.block(asked.block),
            asked.cases,
            encoded.min_wait_s[asked.cases],
        )
        if isinstance(asked, ChainQueries):
            chains = asked.named.among(step_names_in(part.arrays))
            kernel = partial(_aligned, chains, min_wait_s, asked.costs, backend)
        else:
            kernel = partial(_measured, Queries(asked.codes, asked.weights, min_wait_s), backend)
        _search_block(block, kernel, own[at, None], masked, found, at)
    if encoded.least and len(short := np.flatnonzero(found.case[:, encoded.least - 1] < 0)):
        _top_up(part.block(encoded.top_up_block), encoded, short, own, masked, backend, found)
    return found.compact()


def merge(lists: Sequence[Precedents], encoded: EncodedQueries) -> Precedents:
    """What one part with the cases of all these parts would have found."""
    lists = [one for one in lists if len(one.finished.ids)] or lists[:1]
    if len(lists) == 1:
        return lists[0]
    finished = Finished.concat([one.finished for one in lists])
    starts = np.cumsum([0, *(len(one.finished.ids) for one in lists)])
    case = np.hstack(
        [np.where(one.case < 0, -1, one.case + n) for one, n in zip(lists, starts, strict=False)]
    )
    rank = np.zeros(len(finished.ids), np.int64)
    rank[newest_first(finished.end_us, finished.ids)] = np.arange(len(rank))
    columns = [case, *(np.hstack([one[i] for one in lists]) for i in range(2, len(lists[0])))]
    order = np.argsort(columns[1] << 32 | rank[case], axis=1, kind="stable")[:, : encoded.k]
    case, distance, *rest = (np.take_along_axis(column, order, 1) for column in columns)
    spare = (distance >= TOP_UP) & (np.arange(encoded.k) >= encoded.least)
    case[spare], distance[spare] = -1, ABSENT
    return Precedents(finished, case, distance, *rest).compact()


def _measured(queries: Queries, backend: Backend, rows: Any, some: Ints, k: int) -> Nearest:
    return nearest(rows, Queries._make(x[some] for x in queries), k, backend)


def _aligned(
    chains: Chains, min_wait_s: Any, costs: Costs, backend: Backend, rows: Any, some: Ints, k: int
) -> Nearest:
    return align(rows, chains.take(some), min_wait_s[some], costs, k, backend)


def _search_block(
    block: IndexBlock,
    kernel: Callable[[Any, Ints, int], Nearest],
    skipped: Ints,
    masked: Flags,
    found: Precedents,
    at: Ints,
) -> None:
    """Fill the rows `at` of `found`. Rows of masked, skipped or repeated cases take up places in
    the kernel's lists, so a query that falls short is asked again for more."""
    k = found.case.shape[1]
    width = round(k * min(block.repeats, 4)) + skipped.shape[1]
    todo = np.arange(len(at) if len(block.rows) else 0)
    while len(todo):
        width, again = min(width, len(block.rows)), []
        for some in np.array_split(todo, -(-len(todo) * width // _CELLS)):
            near = kernel(block.rows, some, width)
            case = block.case[near.rank].astype(np.int64)
            unfit = (near.rank < 0) | masked[case]
            for column in skipped[some].T:
                unfit |= case == column[:, None]
            case[unfit] = -1
            kept = first_of_each(case, k)
            rank, rows = np.take_along_axis(near.rank, kept, 1), at[some]
            found.case[rows] = np.where(kept < 0, -1, block.case[rank])
            found.distance[rows] = np.where(
                kept < 0, ABSENT, np.take_along_axis(near.distance, kept, 1)
            )
            found.position[rows], found.remaining_us[rows] = (
                block.position[rank],
                block.remaining_us[rank],
            )
            if block.pause_us.size:
                found.pausing_us[rows], found.waiting_us[rows] = np.moveaxis(
                    block.pause_us[rank], 2, 0
                )
            again.append(some[(kept[:, -1] < 0) & (near.rank[:, -1] >= 0)])
        todo = np.concatenate(again) if width < len(block.rows) else todo[:0]
        width *= 3


def _top_up(
    block: IndexBlock,
    encoded: EncodedQueries,
    short: Ints,
    own: Ints,
    masked: Flags,
    backend: Backend,
    found: Precedents,
) -> None:
    """Add the newest other cases that once waited as long, until each query has `least`."""
    least, blank = encoded.least, np.zeros((len(short), 1), np.uint8)
    more = Precedents(
        found.finished,
        np.full((len(short), least), -1),
        *np.zeros((5, len(short), least), np.int64),
    )
    skipped = np.column_stack([own[short], found.case[short, :least]])
    kernel = partial(_measured, Queries(blank, blank, encoded.min_wait_s[short]), backend)
    _search_block(block, kernel, skipped, masked, more, np.arange(len(short)))
    have = (found.case[short] >= 0).sum(axis=1)
    query, place = np.nonzero((more.case >= 0) & (np.arange(least) < least - have[:, None]))
    target = short[query], have[query] + place
    found.case[target], found.distance[target] = more.case[query, place], TOP_UP
    for name in Precedents._fields[3:]:
        getattr(found, name)[target] = getattr(more, name)[query, place]
