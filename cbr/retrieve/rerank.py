"""Rerank: a caller's own function scores the retrieved cases, in place of the measure."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from cbr.data.columns import Floats, places
from cbr.data.errors import InputError, Option
from cbr.data.log import EventLog
from cbr.data.text import first_line, quoted
from cbr.model.precedents import ABSENT, Precedents


@dataclass(frozen=True)
class Candidate:
    """A retrieved case. The row `position` of its `events` matches the last one of the query."""

    case: str
    similarity: float
    position: int
    events: pa.Table


Rerank = Callable[[pa.Table, list[Candidate]], Iterable[float | None]]


def reranked(
    rerank: Rerank, asked: EventLog, found: Precedents, similarity: Floats, past: EventLog
) -> tuple[Precedents, Floats]:
    """By the new similarities; ties keep their order. `past` holds the precedents."""
    own, others = _each(asked), _each(past.take(places(found.finished.ids, past.ids)))
    ids, scores = found.finished.ids.to_pylist(), np.full(similarity.shape, np.nan)
    for query, name in enumerate(asked.ids.to_pylist()):
        columns = (x[query].tolist() for x in (found.case, similarity, found.position))
        candidates = [
            Candidate(ids[case], near, position, others[case])
            for case, near, position in zip(*columns, strict=True)
            if case >= 0
        ]
        if count := len(candidates):
            scores[query, :count] = _checked(rerank(own[query], candidates), count, name)
    order = np.argsort(-scores, axis=1, kind="stable")
    scores, found = np.take_along_axis(scores, order, 1), found.reordered(order)
    found.case[np.isnan(scores)], found.distance[np.isnan(scores)] = -1, ABSENT
    return found.compact(), np.nan_to_num(scores)


def _each(log: EventLog) -> list[pa.Table]:
    table = log.to_plain_table()
    return [table.slice(at, length) for at, length in zip(log.offsets, log.lengths, strict=False)]


def _checked(said: Iterable[float | None], count: int, case: str) -> Floats:
    try:
        scores = np.array(list(said.to_pylist() if hasattr(said, "to_pylist") else said), float)
    except (TypeError, ValueError) as error:
        fault = first_line(error)
    else:
        outside = scores[(scores < 0) | (scores > 1)]
        if scores.shape == (count,) and not len(outside):
            return scores
        fault = f"it gave {outside[0]:g}" if len(outside) else f"it gave {scores.size} for {count}"
    raise InputError(
        Option("rerank"),
        " must give each candidate a similarity from 0 to 1, or None to drop it; ",
        f"for case {quoted(case)}, {fault}",
    )
