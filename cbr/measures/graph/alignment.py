"""The best alignment of a case with a precedent, move by move."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from cbr.data.columns import Ints
from cbr.data.infer.zones import SECOND
from cbr.kernels.align import Costs
from cbr.model.cases import Cases

from .fit import Graph


@dataclass(frozen=True)
class Move:
    """`kind` is match, replace, drop (only the case has the step) or insert (only the precedent).
    A wait is the time before the step. `cost` is in units of the dearest change."""

    kind: str
    step: str | None
    precedent_step: str | None
    wait_s: float | None
    precedent_wait_s: float | None
    cost: float


@dataclass(frozen=True)
class Alignment:
    """With the precedent `case`, up to its matching event."""

    case: str
    cost: float
    moves: tuple[Move, ...]


def alignments(fit: Graph, cases: Cases, rows: Ints) -> tuple[Alignment, ...]:
    """Of the first case with each of the others, all up to the events in `rows`."""
    names, (offsets, steps, times) = fit.chains(cases)
    ends, unit = offsets[:-1] + rows - cases.first + 1, max(fit.costs)

    def chain(case: int) -> tuple[Any, Any]:
        return steps[offsets[case] : ends[case]], times[offsets[case] : ends[case]].astype(int)

    def told(case: int, at: int | None) -> tuple[str | None, float | None]:
        if at is None:
            return None, None
        wait_s = float(cases.wait_us[cases.first[case] + at - 1] / SECOND) if at else None
        return names[steps[offsets[case] + at]], wait_s

    found = []
    for other in range(1, len(cases)):
        path, moves = _path(_prices(*chain(0), *chain(other), fit.costs), fit.costs), []
        for i, j, cost in path:
            (step, wait_s), (its_step, its_wait_s) = told(0, i), told(other, j)
            paired = "match" if step == its_step else "replace"
            kind = "insert" if i is None else "drop" if j is None else paired
            moves.append(Move(kind, step, its_step, wait_s, its_wait_s, cost / unit))
        total = sum(cost for _, _, cost in path) / unit
        found.append(Alignment(cases.log.ids[other].as_py(), total, tuple(moves)))
    return tuple(found)


def _prices(steps: Any, times: Any, its_steps: Any, its_times: Any, costs: Costs) -> Ints:
    """Of pairing each step with each of the precedent's."""
    same = steps[:, None] == its_steps
    prices = np.where(same, 0, costs.replace)
    gaps = np.abs(times[1:, None] - its_times[1:])
    prices[1:, 1:] += (same[1:, 1:] & same[:-1, :-1]) * -(-gaps * costs.time // 256)
    return prices


def _path(prices: Ints, costs: Costs) -> list[tuple[int | None, int | None, int]]:
    """Each move's two positions, and its cost."""
    i, j = prices.shape
    inserted = np.arange(j + 1) * costs.insert
    best = [inserted]
    for row in prices:
        dropped = best[-1] + costs.drop
        dropped[1:] = np.minimum(dropped[1:], best[-1][:-1] + row)
        best.append(np.minimum.accumulate(dropped - inserted) + inserted)
    path: list[tuple[int | None, int | None, int]] = []
    while i or j:
        if i and j and best[i][j] == best[i - 1][j - 1] + prices[i - 1, j - 1]:
            i, j = i - 1, j - 1
            path.append((i, j, int(prices[i, j])))
        elif i and best[i][j] == best[i - 1][j] + costs.drop:
            i -= 1
            path.append((i, None, costs.drop))
        else:
            j -= 1
            path.append((None, j, costs.insert))
    return path[::-1]
