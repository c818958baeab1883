"""Rank cases and their states, so that ties in distance are broken the same way everywhere."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cbr.data.columns import Ints, to_arrow, to_numpy
from cbr.data.log import to_offsets
from cbr.kernels.coding import count_rows, rank_rows
from cbr.kernels.threads import count_threads, map_in_threads
from cbr.measures.measure import Bytes, States

_ROWS_FOR_A_THREAD = 200_000


class RankedStates(NamedTuple):
    """The states of one block with their ranks: newer cases first, then earlier states."""

    codes: Bytes
    wait_s: NDArray[np.uint32]
    rank: NDArray[np.uint32]
    by_rank: dict[str, NDArray[Any]]  # the fields of `IndexBlock`

    @staticmethod
    def from_pieces(
        pieces: list[States], starts: list[int], case_rank: NDArray[np.uint32]
    ) -> RankedStates:
        """Join and rank pieces of a block. `starts` has the number of each piece's first case."""
        ends, places = np.zeros(len(case_rank), np.uint32), range(len(pieces))
        edges = to_offsets(np.array([len(piece.case) for piece in pieces])).tolist()
        _run_in_parallel(
            lambda i: count_rows(pieces[i].case, case_rank[starts[i] :], ends), places, edges[-1]
        )
        repeats = max(1, edges[-1] / max(1, np.count_nonzero(ends)))
        np.cumsum(ends, out=ends)
        merged = States._make(np.empty((edges[-1], *x.shape[1:]), x.dtype) for x in pieces[0])
        ranks = np.empty(edges[-1], np.uint32)

        def place(i: int) -> None:
            piece, at = pieces[i], slice(edges[i], edges[i + 1])
            ranks[at] = rank = rank_rows(piece.case, case_rank[starts[i] :], ends)
            merged.codes[at], merged.wait_s[at] = piece.codes, piece.wait_s
            merged.case[rank], merged.position[rank] = piece.case + starts[i], piece.position
            merged.remaining_us[rank] = piece.remaining_us
            if piece.pause_us.size:
                merged.pause_us[rank] = piece.pause_us

        _run_in_parallel(place, places, edges[-1])
        by_rank = {
            name: getattr(merged, name) for name in ("case", "position", "remaining_us", "pause_us")
        }
        return RankedStates(
            merged.codes, merged.wait_s, ranks, by_rank | {"repeats": np.array([repeats])}
        )


def _run_in_parallel(work: Callable[[int], Any], places: range, rows: int) -> None:
    """Call `work` for each position, on as many threads as the number of rows justifies."""
    parts = max(1, min(count_threads(), rows // _ROWS_FOR_A_THREAD))
    spans = pairwise(len(places) * part // parts for part in range(parts + 1))
    map_in_threads(lambda span: [work(i) for i in places[span[0] : span[1]]], spans)


def concatenate_in_threads(arrays: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """Concatenate arrays on several threads, which share the cost of touching new memory."""
    edges = to_offsets(np.array([len(array) for array in arrays])).tolist()
    out = np.empty(edges[-1], arrays[0].dtype)
    _run_in_parallel(
        lambda i: np.copyto(out[edges[i] : edges[i + 1]], arrays[i]), range(len(arrays)), len(out)
    )
    return out


def newest_first(end_us: Ints, ids: pa.StringArray) -> Ints:
    """Return the order that breaks ties between cases: the later end, then the id."""
    if (parts := min(count_threads(), len(ids) // _ROWS_FOR_A_THREAD)) < 2:
        return _newest_first(end_us, ids)
    sampled = np.sort(end_us[:: len(ids) // 1000 + 1])
    edges = [np.iinfo(np.int64).min, *sampled[np.arange(1, parts) * len(sampled) // parts], None]

    def period(span: tuple[Any, Any]) -> Ints:
        at = np.flatnonzero((end_us >= span[0]) & (span[1] is None or end_us < span[1]))
        return at[_newest_first(end_us[at], ids.take(to_arrow(at)))]

    return np.concatenate(map_in_threads(period, pairwise(edges))[::-1])


def _newest_first(end_us: Ints, ids: pa.StringArray) -> Ints:
    order = np.argsort(-end_us)
    same = np.diff(end_us[order]) == 0
    if same.any():
        tied = np.flatnonzero(np.append(same, False) | np.append(False, same))
        table = pa.table(
            {"end": to_arrow(-end_us[order[tied]]), "id": ids.take(to_arrow(order[tied]))}
        )
        by_id = pc.sort_indices(table, [("end", "ascending"), ("id", "ascending")])
        order[tied] = order[tied][to_numpy(by_id)]
    return order
