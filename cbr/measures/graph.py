"""The measure `graph`: cases are similar if few edits turn one chain of steps into the other."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from cbr.cases.cases import Cases
from cbr.cases.steps import encode_steps, lifecycle_varies
from cbr.data.columns import Flags, Floats, Ints
from cbr.data.errors import InputError, Option
from cbr.data.infer.zones import SECOND
from cbr.data.log import concat_ranges, to_offsets
from cbr.kernels.align import EditCosts, StepChains
from cbr.kernels.align.sequences import MAX_COST, MAX_STEPS, NO_STEP

from .learned.encoder import PastStates
from .measure import (
    FOR_EVER_S,
    Bytes,
    Comparison,
    States,
    dormant_after_us,
    pauses_ahead_us,
    whole_seconds,
)
from .weights import Weights

WHOLE, PREFIXES = range(2)  # the blocks of the index
MOST_RATIO = 25
TOO_LONG = f"more than {MAX_STEPS:,} steps, which is the limit of the measure graph"


class NamedChains(NamedTuple):
    """Chains of steps whose codes are positions in `names`.

    The names come with the chains and not from training, so steps that the sample lacked still
    match.
    """

    names: list[str]
    chains: StepChains

    def recode(self, names: list[str]) -> StepChains:
        """Return the chains with codes into `names`. All other steps share one more code."""
        place = {name: code for code, name in enumerate(names)}
        codes = np.array([place.get(name, len(names)) for name in self.names], np.uint16)
        return self.chains._replace(steps=codes[self.chains.steps])

    @staticmethod
    def concat(parts: Sequence[NamedChains]) -> NamedChains:
        names = _within_limit(sorted({name for part in parts for name in part.names}))
        offsets, codes, times = zip(*(part.recode(names) for part in parts), strict=True)
        lengths = np.concatenate([np.diff(part_offsets) for part_offsets in offsets])
        return NamedChains(
            names, StepChains(to_offsets(lengths), *map(np.concatenate, (codes, times)))
        )


class ChainQueries(NamedTuple):
    """The queries for one block."""

    block: int
    cases: Ints
    chains: NamedChains
    costs: EditCosts

    @property
    def scale(self) -> Floats:
        """The cost at which similarity is 0: the highest edit cost for every step."""
        return np.diff(self.chains.chains.offsets) * float(max(self.costs))


@dataclass(frozen=True)
class GraphEncoder:
    """Encodes cases as chains of steps with the waits between them.

    A finished case is aligned with whole cases, and an open one with their prefixes.
    """

    name: ClassVar[str] = "graph"

    with_lifecycle: bool
    scale_us: int
    dormant_us: int | None
    costs: EditCosts = field(
        default=EditCosts(*[MAX_COST] * 4)
    )  # of queries: no index depends on them

    def typical_weights(self) -> list[Bytes | None]:
        return [None, None]

    def chains(self, cases: Cases) -> NamedChains:
        """Return each case's steps and waits, up to `MAX_STEPS` of them."""
        codes, names = encode_steps(cases.log, self.with_lifecycle)
        unit = np.sqrt(np.minimum(1, np.roll(cases.wait_us, 1) / self.scale_us))
        lengths = np.minimum(cases.log.lengths, MAX_STEPS)
        rows = concat_ranges(cases.first, lengths) if is_too_long(cases).any() else slice(None)
        times = np.rint(255 * unit[rows]).astype(np.uint8)
        return NamedChains(
            _within_limit(names),
            StepChains(to_offsets(lengths), codes[rows].astype(np.uint16), times),
        )

    def encode_precedents(self, cases: Cases) -> list[States]:
        """Return rows without codes, which only point into `chains`."""
        whole = np.flatnonzero(~is_too_long(cases))
        rows, wait_us, remaining_us = PastStates.from_cases(cases)
        wait_s = whole_seconds(wait_us)
        if not cases.rules.has_ends:  # then a case that seems to run may be over, as these are
            rows, wait_s = np.arange(len(cases.wait_us)), whole_seconds(cases.wait_us)
            wait_s[cases.last] = FOR_EVER_S
            remaining_us = cases.duration_us[cases.log.case] - cases.elapsed_us

        def states(rows: Ints, wait_s: Any, remaining_us: Ints, pauses_from: Ints) -> States:
            case = cases.log.case[rows]
            position = (rows - cases.first[case]).astype(np.int32)
            codes = np.empty((len(rows), 0), np.uint8)
            pause_us = pauses_ahead_us(cases, pauses_from)
            return States(codes, case, position, wait_s, remaining_us, pause_us)

        kept = rows - cases.first[cases.log.case[rows]] < MAX_STEPS
        for_ever_s = np.full(len(whole), FOR_EVER_S, np.uint32)
        return [
            states(cases.last[whole], for_ever_s, cases.duration_us[whole], cases.first[whole]),
            states(rows[kept], wait_s[kept], remaining_us[kept], rows[kept]),
        ]

    def encode_queries(self, cases: Cases, rows: Ints) -> Iterator[ChainQueries]:
        names, chains = self.chains(cases)
        for block, chosen in ((WHOLE, cases.finished), (PREFIXES, ~cases.finished)):
            if len(asked := np.flatnonzero(chosen & ~is_too_long(cases))):
                yield ChainQueries(block, asked, NamedChains(names, chains.take(asked)), self.costs)

    def compare(self, cases: Cases, rows: Ints) -> list[Comparison]:
        show = cases.rules.clock.format_duration
        return [
            Comparison("events", 0.0, [f"{n:,}" for n in rows - cases.first + 1]),
            Comparison("time since the start", 0.0, list(map(show, cases.elapsed_us[rows]))),
        ]

    def with_weights(self, weights: Weights) -> GraphEncoder:
        """Return a copy with the user's edit costs."""
        wanted = weights.resolve(EditCosts._fields, "cost", np.ones(4))
        if wanted.max() > MOST_RATIO * wanted[wanted > 0].min():
            raise InputError(
                Option("weights"),
                f": a cost may be at most {MOST_RATIO} times another, or rounding would decide",
            )
        costs = np.rint(MAX_COST * wanted / wanted.max())
        return replace(self, costs=EditCosts(*costs.astype(int).tolist()))

    def to_data(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "costs"}

    @staticmethod
    def from_data(data: dict[str, Any]) -> GraphEncoder:
        return GraphEncoder(**data)


def train_graph(sample: Cases) -> GraphEncoder:
    """Choose the scale on which waits are compared."""
    scale_us = max(1, int(np.quantile(sample.duration_us, 0.999))) if len(sample) else 1
    return GraphEncoder(lifecycle_varies(sample.log), scale_us, dormant_after_us(sample))


def is_too_long(cases: Cases) -> Flags:
    """Flag the cases that have too many steps to be aligned."""
    return cases.log.lengths > MAX_STEPS


def _within_limit(names: list[str]) -> list[str]:
    if len(names) >= NO_STEP:
        raise InputError(f"the measure graph tells at most {NO_STEP - 1:,} steps apart")
    return names


@dataclass(frozen=True)
class Move:
    """One edit in an alignment.

    `kind` is match, replace, drop (only the case has the step) or insert (only the precedent has
    it). A wait is the time before the step. `cost` is in units of the most expensive edit.
    """

    kind: str
    step: str | None
    precedent_step: str | None
    wait_s: float | None
    precedent_wait_s: float | None
    cost: float


@dataclass(frozen=True)
class Alignment:
    """The cheapest edits from a case to the precedent `case`, up to its matching event."""

    case: str
    cost: float
    moves: tuple[Move, ...]


def align_with_precedents(encoder: GraphEncoder, cases: Cases, rows: Ints) -> tuple[Alignment, ...]:
    """Align the first case with each of the others, each up to its event in `rows`."""
    names, (offsets, steps, times) = encoder.chains(cases)
    ends, unit = offsets[:-1] + rows - cases.first + 1, max(encoder.costs)

    def chain(case: int) -> tuple[Any, Any]:
        return steps[offsets[case] : ends[case]], times[offsets[case] : ends[case]].astype(int)

    def step_and_wait(case: int, at: int | None) -> tuple[str | None, float | None]:
        if at is None:
            return None, None
        wait_s = float(cases.wait_us[cases.first[case] + at - 1] / SECOND) if at else None
        return names[steps[offsets[case] + at]], wait_s

    results = []
    for other in range(1, len(cases)):
        path = _cheapest_path(
            _pairing_costs(*chain(0), *chain(other), encoder.costs), encoder.costs
        )
        moves = []
        for i, j, cost in path:
            (step, wait_s), (its_step, its_wait_s) = step_and_wait(0, i), step_and_wait(other, j)
            paired = "match" if step == its_step else "replace"
            kind = "insert" if i is None else "drop" if j is None else paired
            moves.append(Move(kind, step, its_step, wait_s, its_wait_s, cost / unit))
        total = sum(cost for _, _, cost in path) / unit
        results.append(Alignment(cases.case_ids[other].as_py(), total, tuple(moves)))
    return tuple(results)


def _pairing_costs(
    steps: Any, times: Any, its_steps: Any, its_times: Any, costs: EditCosts
) -> Ints:
    """Return the cost of pairing each step of the case with each step of the precedent."""
    same = steps[:, None] == its_steps
    prices = np.where(same, 0, costs.replace)
    gaps = np.abs(times[1:, None] - its_times[1:])
    prices[1:, 1:] += (same[1:, 1:] & same[:-1, :-1]) * -(-gaps * costs.time // 256)
    return prices


def _cheapest_path(prices: Ints, costs: EditCosts) -> list[tuple[int | None, int | None, int]]:
    """Find the cheapest alignment, as each move's two positions and its cost."""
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
