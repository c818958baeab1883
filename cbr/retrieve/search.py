"""Search an index for each query's nearest past cases, with each case at most once."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from cbr.cases.cases import Cases
from cbr.cases.precedents import FinishedCases, Precedents
from cbr.data.columns import Flags, Ints, is_in, to_strings
from cbr.data.parallel import map_in_order
from cbr.db.snapshot import CaseRevision
from cbr.kernels.align import EditCosts, StepChains, find_nearest_chains
from cbr.kernels.backends import Backend, get_gpu_bytes
from cbr.kernels.nearest import (
    NearestRows,
    QueryBatch,
    find_nearest,
    find_nearest_on_device,
    run_on_best_backend,
    start_gpu_if_worthwhile,
)
from cbr.kernels.vote import (
    ABSENT,
    HOST,
    TOP_UP,
    AnyArray,
    PrecedentLists,
    Processor,
    RankTable,
    choose_processor,
    create_lists,
    extend_lists,
)
from cbr.measures.graph import ChainQueries
from cbr.measures.measure import Encoder
from cbr.measures.queries import EncodedQueries

from .index import EncodedCases, IndexBlock, IndexPart, build_part, newest_first, step_names_in

_CELLS = 4_000_000  # rows fetched in one call of the kernel
_NO_MASK = np.empty(0, np.bool_)

Kernel = Callable[
    [Any, Ints, int], AnyArray
]  # the keys of some queries among rows, so many for each


class Index(Protocol):
    """Finished cases that can be searched."""

    def search(self, queries: EncodedQueries, backend: Backend) -> tuple[Precedents, str]:
        """Return each query's nearest cases, and the name of the backend that found them."""

    def expect_queries(self, count: int, backend: Backend) -> int:
        """Prepare for so many queries, which will come in several searches.

        If a GPU will take them, return the size of its memory in bytes, and otherwise 0.
        """


@dataclass(frozen=True)
class LocalIndex:
    """An index on this machine: its parts, each with flags for the cases to skip."""

    parts: Sequence[tuple[IndexPart, Flags]]

    @staticmethod
    def build(encoder: Encoder, batches: Sequence[Cases]) -> LocalIndex:
        """Index the precedents among one or more batches of cases, in memory."""
        pieces = map_in_order(
            lambda cases: EncodedCases.from_cases(encoder, cases.precedents()), batches
        )
        part = build_part(encoder, list(pieces))
        return LocalIndex([(part, np.zeros(len(part), np.bool_))])

    def without(self, ids: pa.StringArray, has_cycles: bool = False) -> LocalIndex:
        """Return an index that also skips these cases, with all their cycles."""
        parts = []
        for part, masked in self.parts:
            if len(ids) and has_cycles:
                masked = masked | is_in(part.case_ids, ids)
            elif len(ids) and ((positions := part.find(ids)) >= 0).any():
                masked = masked.copy()
                masked[positions[positions >= 0]] = True
            parts.append((part, masked))
        return LocalIndex(parts)

    def without_barred(self, revisions: Mapping[str, CaseRevision], has_cycles: bool) -> LocalIndex:
        """Return an index that also skips the cases that people have barred as precedents."""
        barred = [case for case, revision in revisions.items() if revision.barred]
        return self.without(to_strings(barred), has_cycles) if barred else self

    def search(self, queries: EncodedQueries, backend: Backend) -> tuple[Precedents, str]:
        results, backend_used = run_on_best_backend(
            backend,
            self._size,
            len(queries.ids),
            lambda twin: [search_part(part, masked, queries, twin) for part, masked in self.parts],
        )
        precedents = merge_results(results, queries)
        if len(results) > 1:  # they were merged on the host
            processor = choose_processor(backend_used, len(queries.ids), [*precedents.finished[1:]])
            precedents = precedents if processor is HOST else precedents.sent_to(processor)
        return precedents, backend_used

    def expect_queries(self, count: int, backend: Backend) -> int:
        return get_gpu_bytes() if start_gpu_if_worthwhile(backend, self._size, count) else 0

    @property
    def _size(self) -> int:
        return sum(len(part) for part, _ in self.parts)


def search_part(
    part: IndexPart, masked: Flags, encoded: EncodedQueries, backend: Backend
) -> Precedents:
    """Search one part. Cases flagged in `masked` are skipped, and no case finds itself."""
    query_blocks = encoded.blocks if len(part) else []
    blocks = [part.block(asked.block) for asked in query_blocks]
    resident = [*part.finished[1:], *(array for block in blocks for array in block[1:-1])]
    place = choose_processor(backend, len(encoded.ids), resident)
    pauses = any(block.pause_us.shape[1] for block in blocks)
    lists = create_lists(place, len(encoded.ids), encoded.k, pauses)
    masked = masked if any(masked.strides) or masked[:1].any() else _NO_MASK
    query_and_own_case = np.column_stack([np.arange(len(encoded.ids)), part.find(encoded.ids)])
    for asked, block in zip(query_blocks, blocks, strict=True):
        min_wait_s = encoded.min_wait_s[asked.cases]
        if isinstance(asked, ChainQueries):
            chains = asked.chains.recode(step_names_in(part.arrays))
            kernel = partial(_search_chains, chains, min_wait_s, asked.costs, backend)
        else:
            queries = QueryBatch(asked.codes, asked.weights, min_wait_s)
            kernel = partial(_search_codes, queries, backend, place)
        _fill(
            lists, query_and_own_case.take(asked.cases, 0), block, masked, kernel, encoded.k, False
        )
    # Add the newest other cases that once waited as long, until each has `min_precedents`.
    if (
        query_blocks
        and encoded.min_precedents
        and (few := np.asarray(lists.filled) < encoded.min_precedents).any()
    ):
        blank = np.zeros((np.count_nonzero(few), 1), np.uint8)
        kernel = partial(
            _search_codes, QueryBatch(blank, blank, encoded.min_wait_s[few]), backend, place
        )
        block = part.block(encoded.top_up_block)
        _fill(lists, query_and_own_case[few], block, masked, kernel, encoded.min_precedents, True)
    return Precedents(part.finished, *lists[1:])


def merge_results(results: Sequence[Precedents], encoded: EncodedQueries) -> Precedents:
    """Merge the results of several parts into those that a single part would have given."""
    if len(results) > 1:
        results = [result.compact() for result in results]
        results = [result for result in results if len(result.finished.ids)] or results[:1]
    if len(results) == 1:
        return results[0]
    finished = FinishedCases.concat([result.finished for result in results])
    starts = np.cumsum([0, *(len(result.finished.ids) for result in results)], dtype=np.int32)
    case = np.hstack(
        [
            np.where(result.case < 0, -1, result.case + n)
            for result, n in zip(results, starts, strict=False)
        ]
    )
    rank = np.zeros(len(finished.ids), np.int64)
    rank[newest_first(finished.end_us, finished.ids)] = np.arange(len(rank))
    columns = (np.hstack([result[i] for result in results]) for i in range(2, len(results[0])))
    merged = Precedents(finished, case, *columns)
    order = np.argsort(merged.distance.astype(np.int64) << 32 | rank[case], axis=1, kind="stable")
    merged = merged.reordered(order[:, : encoded.k])
    spare = (merged.distance >= TOP_UP) & (np.arange(encoded.k) >= encoded.min_precedents)
    merged.case[spare], merged.distance[spare] = -1, ABSENT
    return merged


def _fill(
    lists: PrecedentLists,
    asked: Ints,
    block: IndexBlock,
    masked: Flags,
    kernel: Kernel,
    most: int,
    is_top_up: bool,
) -> None:
    """Extend the lists of the `asked` queries to `most` cases.

    Rows of masked, repeated or the query's own cases take up places in the kernel's answer, so a
    query that falls short is searched again for more rows.
    """
    ranks = RankTable(block.case, block.position, block.remaining_us, block.pause_us, masked)
    width = round(most * min(block.repeats, 4)) + 1 + most * is_top_up
    todo = np.arange(len(asked) if len(block.rows) else 0)
    while len(todo):
        width, again = min(width, len(block.rows)), []
        for start in range(0, len(todo), step := -(-_CELLS // width)):
            batch = todo[start : start + step]
            keys, repeats = kernel(block.rows, batch, width), block.repeats > 1
            short = extend_lists(lists, keys, asked.take(batch, 0), ranks, most, repeats, is_top_up)
            again.append(batch[short])
        todo = np.concatenate(again) if width < len(block.rows) else todo[:0]
        width *= 3


def _search_codes(
    queries: QueryBatch, backend: Backend, place: Processor, rows: Any, chosen: Ints, k: int
) -> AnyArray:
    if len(chosen) < len(queries.codes):
        queries = QueryBatch._make(x[chosen] for x in queries)
    if place is not HOST:
        keys = place.empty((len(chosen) * k,), np.int64)
        if find_nearest_on_device(rows, queries, k, keys.array):
            return keys
    return _keys(find_nearest(rows, queries, k, backend))


def _search_chains(
    chains: StepChains,
    min_wait_s: Any,
    costs: EditCosts,
    backend: Backend,
    rows: Any,
    chosen: Ints,
    k: int,
) -> Ints:
    return _keys(
        find_nearest_chains(rows, chains.take(chosen), min_wait_s[chosen], costs, k, backend)
    )


def _keys(near: NearestRows) -> Ints:
    keys = np.left_shift(near.distance, 32, dtype=np.int64)
    return np.bitwise_or(keys, near.rank, out=keys).ravel()
