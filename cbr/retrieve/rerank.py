"""Let a user's function give the retrieved cases new similarities."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from cbr.cases.precedents import Precedents
from cbr.data.columns import Floats, find_positions
from cbr.data.errors import InputError, Option
from cbr.data.log import EventLog
from cbr.data.text import error_text, quote_text
from cbr.kernels.vote import ABSENT


@dataclass(frozen=True)
class Candidate:
    """A retrieved case. Row `position` of its `events` matches the query's last event."""

    case: str
    similarity: float
    position: int
    events: pa.Table


Rerank = Callable[[pa.Table, list[Candidate]], Iterable[float | None]]


def apply_rerank(
    rerank: Rerank,
    find_events: Callable[[pa.StringArray], EventLog],
    queries: EventLog,
    precedents: Precedents,
    similarity: Floats,
) -> tuple[Precedents, Floats]:
    """Reorder precedents by the function's similarities."""
    query_events, past = _split_by_case(queries), find_events(precedents.finished.ids)
    past_events = _split_by_case(past.take(find_positions(precedents.finished.ids, past.ids)))
    ids, scores = precedents.finished.ids.to_pylist(), np.full(similarity.shape, np.nan)
    for query, name in enumerate(queries.ids.to_pylist()):
        columns = (x[query].tolist() for x in (precedents.case, similarity, precedents.position))
        candidates = [
            Candidate(ids[case], score, position, past_events[case])
            for case, score, position in zip(*columns, strict=True)
            if case >= 0
        ]
        if count := len(candidates):
            scores[query, :count] = _check_scores(
                rerank(query_events[query], candidates), count, name
            )
    order = np.argsort(-scores, axis=1, kind="stable")
    scores, precedents = np.take_along_axis(scores, order, 1), precedents.reordered(order)
    precedents.case[np.isnan(scores)], precedents.distance[np.isnan(scores)] = -1, ABSENT
    return precedents.compact(), np.nan_to_num(scores)


def _split_by_case(log: EventLog) -> list[pa.Table]:
    table = log.to_plain_table()
    return [table.slice(at, length) for at, length in zip(log.offsets, log.lengths, strict=False)]


def _check_scores(returned: Iterable[float | None], count: int, case: str) -> Floats:
    try:
        scores = np.array(
            list(returned.to_pylist() if hasattr(returned, "to_pylist") else returned), float
        )
    except (TypeError, ValueError) as error:
        fault = error_text(error)
    else:
        outside = scores[(scores < 0) | (scores > 1)]
        if scores.shape == (count,) and not len(outside):
            return scores
        fault = f"it gave {outside[0]:g}" if len(outside) else f"it gave {scores.size} for {count}"
    raise InputError(
        Option("rerank"),
        " must give each candidate a similarity from 0 to 1, or None to drop it; ",
        f"for case {quote_text(case)}, {fault}",
    )
