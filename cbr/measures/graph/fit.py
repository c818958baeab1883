"""`graph`: two cases are as similar as their best alignment is cheap."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from cbr.data.columns import Flags, Floats, Ints
from cbr.data.errors import InputError, Option
from cbr.data.log import offsets_of, ranges
from cbr.kernels.align import Chains, Costs
from cbr.kernels.align.sequences import MAX_COST, MAX_STEPS, NO_STEP
from cbr.measures.learned.fit import Past
from cbr.measures.measure import (
    FOR_EVER_S,
    Bytes,
    Comparison,
    States,
    dormant_after_us,
    pauses_ahead_us,
    whole_seconds,
)
from cbr.measures.weights import Weights
from cbr.model.cases import Cases
from cbr.model.steps import lifecycle_varies, steps

WHOLE, PREFIXES = range(2)  # the blocks of the index
MOST_RATIO = 25
TOO_LONG = f"more than {MAX_STEPS:,} steps, which is the limit of the measure graph"


class Named(NamedTuple):
    """Chains whose steps are places in `names`. No sample decides which steps can match."""

    names: list[str]
    chains: Chains

    def among(self, names: list[str]) -> Chains:
        """With the codes of these names, and one more for all others."""
        place = {name: code for code, name in enumerate(names)}
        codes = np.array([place.get(name, len(names)) for name in self.names], np.uint16)
        return self.chains._replace(steps=codes[self.chains.steps])

    @staticmethod
    def concat(parts: Sequence[Named]) -> Named:
        names = _within_limit(sorted({name for part in parts for name in part.names}))
        offsets, codes, times = zip(*(part.among(names) for part in parts), strict=True)
        lengths = np.concatenate([np.diff(some) for some in offsets])
        return Named(names, Chains(offsets_of(lengths), *map(np.concatenate, (codes, times))))


class ChainQueries(NamedTuple):
    """The queries for one block."""

    block: int
    cases: Ints
    named: Named
    costs: Costs

    @property
    def scale(self) -> Floats:
        """The cost at which similarity is 0: that of the dearest change to every step."""
        return np.diff(self.named.chains.offsets) * float(max(self.costs))


@dataclass(frozen=True)
class Graph:
    """A finished case is aligned with whole cases, and a running one with their prefixes."""

    name: ClassVar[str] = "graph"

    with_lifecycle: bool
    scale_us: int
    dormant_us: int | None
    costs: Costs = field(default=Costs(*[MAX_COST] * 4))  # of queries: no index depends on them

    def guides(self) -> list[Bytes | None]:
        return [None, None]

    def chains(self, cases: Cases) -> Named:
        """Each case's steps, up to the limit."""
        codes, names = steps(cases.log, self.with_lifecycle)
        unit = np.sqrt(np.minimum(1, np.roll(cases.wait_us, 1) / self.scale_us))
        lengths = np.minimum(cases.log.lengths, MAX_STEPS)
        rows = ranges(cases.first, lengths) if too_long(cases).any() else slice(None)
        times = np.rint(255 * unit[rows]).astype(np.uint8)
        return Named(
            _within_limit(names), Chains(offsets_of(lengths), codes[rows].astype(np.uint16), times)
        )

    def code(self, cases: Cases) -> list[States]:
        """The rows have no codes: they are places in `chains`."""
        whole = np.flatnonzero(~too_long(cases))
        rows, wait_us, remaining_us = Past.of(cases)
        wait_s = whole_seconds(wait_us)
        if not cases.rules.has_ends:  # then a case that seems to run may be over, as these are
            rows, wait_s = np.arange(len(cases.wait_us)), whole_seconds(cases.wait_us)
            wait_s[cases.last] = FOR_EVER_S
            remaining_us = cases.duration_us[cases.log.case] - cases.elapsed_us

        def states(rows: Ints, wait_s: Any, remaining_us: Ints, pauses_from: Ints) -> States:
            case = cases.log.case[rows]
            position = (rows - cases.first[case]).astype(np.int32)
            codes, pause_us = (
                np.empty((len(rows), 0), np.uint8),
                pauses_ahead_us(cases, pauses_from),
            )
            return States(codes, case, position, wait_s, remaining_us, pause_us)

        kept = rows - cases.first[cases.log.case[rows]] < MAX_STEPS
        for_ever_s = np.full(len(whole), FOR_EVER_S, np.uint32)
        return [
            states(cases.last[whole], for_ever_s, cases.duration_us[whole], cases.first[whole]),
            states(rows[kept], wait_s[kept], remaining_us[kept], rows[kept]),
        ]

    def ask(self, cases: Cases, rows: Ints) -> Iterator[ChainQueries]:
        names, chains = self.chains(cases)
        for block, chosen in ((WHOLE, cases.finished), (PREFIXES, ~cases.finished)):
            if len(asked := np.flatnonzero(chosen & ~too_long(cases))):
                yield ChainQueries(block, asked, Named(names, chains.take(asked)), self.costs)

    def compare(self, cases: Cases, rows: Ints) -> list[Comparison]:
        show = cases.rules.clock.show
        return [
            Comparison("events", 0.0, [f"{n:,}" for n in rows - cases.first + 1]),
            Comparison("time since the start", 0.0, list(map(show, cases.elapsed_us[rows]))),
        ]

    def weighed(self, weights: Weights) -> Graph:
        given = weights.of(Costs._fields, "cost", np.ones(4))
        if given.max() > MOST_RATIO * given[given > 0].min():
            raise InputError(
                Option("weights"),
                f": a cost may be at most {MOST_RATIO} times another, or rounding would decide",
            )
        costs = np.rint(MAX_COST * given / given.max())
        return replace(self, costs=Costs(*costs.astype(int).tolist()))

    def to_data(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "costs"}

    @staticmethod
    def from_data(data: dict[str, Any]) -> Graph:
        return Graph(**data)


def learn_scale(sample: Cases) -> Graph:
    scale_us = max(1, int(np.quantile(sample.duration_us, 0.999))) if len(sample) else 1
    return Graph(lifecycle_varies(sample.log), scale_us, dormant_after_us(sample))


def too_long(cases: Cases) -> Flags:
    return cases.log.lengths > MAX_STEPS


def _within_limit(names: list[str]) -> list[str]:
    if len(names) >= NO_STEP:
        raise InputError(f"the measure graph tells at most {NO_STEP - 1:,} steps apart")
    return names
