"""The order that breaks ties: of finished cases, and of the states that they went through."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cbr.data.columns import Ints, to_arrow, to_numpy
from cbr.data.log import offsets_of
from cbr.kernels.coding.order import count_rows, rank_rows
from cbr.kernels.threads import in_threads, threads
from cbr.measures.measure import Bytes, States

_ROWS_FOR_A_THREAD = 200_000


class Ranked(NamedTuple):
    """The states of a block. The newer case has the smaller ranks, and then the earlier state."""

    codes: Bytes
    wait_s: NDArray[np.uint32]
    rank: NDArray[np.uint32]
    by_rank: dict[str, NDArray[Any]]  # the fields of `IndexBlock`

    @staticmethod
    def of(pieces: list[States], starts: list[int], case_rank: NDArray[np.uint32]) -> Ranked:
        """`starts` has each piece's first case."""
        ends, places = np.zeros(len(case_rank), np.uint32), range(len(pieces))
        edges = offsets_of(np.array([len(piece.case) for piece in pieces])).tolist()
        _shared(
            lambda i: count_rows(pieces[i].case, case_rank[starts[i] :], ends), places, edges[-1]
        )
        repeats = max(1, edges[-1] / max(1, np.count_nonzero(ends)))
        np.cumsum(ends, out=ends)
        every = States._make(np.empty((edges[-1], *x.shape[1:]), x.dtype) for x in pieces[0])
        ranks = np.empty(edges[-1], np.uint32)

        def place(i: int) -> None:
            own, at = pieces[i], slice(edges[i], edges[i + 1])
            ranks[at] = rank = rank_rows(own.case, case_rank[starts[i] :], ends)
            every.codes[at], every.wait_s[at] = own.codes, own.wait_s
            every.case[rank], every.position[rank] = own.case + starts[i], own.position
            every.remaining_us[rank] = own.remaining_us
            if own.pause_us.size:
                every.pause_us[rank] = own.pause_us

        _shared(place, places, edges[-1])
        by_rank = {
            name: getattr(every, name) for name in ("case", "position", "remaining_us", "pause_us")
        }
        return Ranked(every.codes, every.wait_s, ranks, by_rank | {"repeats": np.array([repeats])})


def _shared(work: Callable[[int], Any], places: range, rows: int) -> None:
    """Among as many threads as the rows are worth."""
    parts = max(1, min(threads(), rows // _ROWS_FOR_A_THREAD))
    spans = pairwise(len(places) * part // parts for part in range(parts + 1))
    in_threads(lambda span: [work(i) for i in places[span[0] : span[1]]], spans)


def joined(arrays: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """As `np.concatenate`. Fresh memory costs more than the copy, and threads share that too."""
    edges = offsets_of(np.array([len(array) for array in arrays])).tolist()
    out = np.empty(edges[-1], arrays[0].dtype)
    _shared(
        lambda i: np.copyto(out[edges[i] : edges[i + 1]], arrays[i]), range(len(arrays)), len(out)
    )
    return out


def newest_first(end_us: Ints, ids: pa.StringArray) -> Ints:
    """The order that breaks ties between equally near cases: the later end, then the id."""
    if (parts := min(threads(), len(ids) // _ROWS_FOR_A_THREAD)) < 2:
        return _newest_first(end_us, ids)
    some = np.sort(end_us[:: len(ids) // 1000 + 1])
    edges = [np.iinfo(np.int64).min, *some[np.arange(1, parts) * len(some) // parts], None]

    def period(span: tuple[Any, Any]) -> Ints:
        at = np.flatnonzero((end_us >= span[0]) & (span[1] is None or end_us < span[1]))
        return at[_newest_first(end_us[at], ids.take(to_arrow(at)))]

    return np.concatenate(in_threads(period, pairwise(edges))[::-1])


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
