"""Bring tables of rows, each sorted by id, into one order: a run of ids at a time, on all cores."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbr.data.columns import single, to_arrow
from cbr.data.parallel import in_order

T = TypeVar("T")

RUN_ROWS = 100_000
_SAMPLED = 256  # one id in so many helps to choose the edges of the runs


def each_run(work: Callable[[pa.Table], T], tables: Sequence[pa.Table]) -> Iterator[T]:
    """Each id occurs once."""
    ranges = _ranges([rows for rows in tables if len(rows)])
    return in_order(lambda some: work(by_id(pa.concat_tables(some).combine_chunks())), ranges)


def by_id(rows: pa.Table) -> pa.Table:
    ids = single(rows["id"])
    return rows if pc.less(ids[1:], ids[:-1]).true_count == 0 else rows.take(pc.sort_indices(ids))


def _ranges(tables: list[pa.Table]) -> Iterator[list[pa.Table]]:
    """For each range of ids in turn, the tables' rows in it."""
    if sum(map(len, tables)) <= RUN_ROWS:
        yield from filter(None, [tables])
        return
    columns = [single(rows["id"]) for rows in tables]
    sample = pa.concat_arrays(
        [ids.take(to_arrow(np.arange(0, len(ids), _SAMPLED))) for ids in columns]
    )
    edges = sample.sort().to_pylist()[:: RUN_ROWS // _SAMPLED + 1][1:]
    runs: list[list[pa.Table]] = [[] for _ in range(len(edges) + 1)]
    for rows, ids in zip(tables, columns, strict=True):
        start = 0
        while start < len(ids):
            run = bisect_right(edges, ids[start].as_py())
            stop = len(ids)
            if run < len(edges) and ids[-1].as_py() >= edges[run]:
                stop = bisect_left(ids, edges[run], start, key=lambda one: one.as_py())
            runs[run].append(rows.slice(start, stop - start))
            start = stop
    yield from filter(None, runs)
