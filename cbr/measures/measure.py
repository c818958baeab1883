"""What every measure provides. A fit is plain data, learned from a sample of finished cases."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from cbr.data.columns import Codes, Floats, Ints
from cbr.data.infer.zones import SECOND
from cbr.model.cases import Cases
from cbr.model.clock import FOREVER

from .weights import Weights

Bytes = NDArray[np.uint8]
FOR_EVER_S = 2**32 - 2  # the wait of a whole case, which outlasts any idle time


class States(NamedTuple):
    """The rows of one block of an index, in the order of their cases and positions."""

    codes: Bytes  # [states, columns]
    case: Codes
    position: Codes  # of the state's last event within its case
    wait_s: NDArray[np.uint32]  # until the next event
    remaining_us: Ints
    pause_us: Ints  # [states, 2]: until the next event, and later; no columns without pauses


class BlockQueries(NamedTuple):
    """The queries for one block."""

    block: int
    cases: Ints
    codes: Bytes
    weights: Bytes

    @property
    def scale(self) -> Floats:
        """The distance at which similarity is 0."""
        return 255.0 * self.weights.sum(axis=1)


class Comparison(NamedTuple):
    """One feature of several prefixes, in words."""

    feature: str
    weight: float
    values: list[str | None]


class Fit(Protocol):
    name: ClassVar[str]

    @property
    def dormant_us(self) -> int | None: ...

    def guides(self) -> list[Bytes | None]:
        """For each block, the typical weights of its queries."""

    def code(self, cases: Cases) -> list[States]:
        """Finished cases as rows, block by block."""

    def ask(self, cases: Cases, rows: Ints) -> Iterator[Any]:
        """Each case, at the event in `rows`, as a query: `BlockQueries`, or `ChainQueries`.
        A case with nothing to go by is absent."""

    def compare(self, cases: Cases, rows: Ints) -> list[Comparison]:
        """The features that matter to the first case, beside those of the others."""

    def to_data(self) -> dict[str, Any]: ...


@dataclass(frozen=True)
class Measure:
    """A way to compare cases. `registry` lists them."""

    name: str
    learn: Callable[[Cases], Fit]
    from_data: Callable[[dict[str, Any]], Fit]
    # Whether rows are the states that cases went through, which tell the time that remains.
    # Otherwise they are whole cases, which tell their own class.
    by_state: bool
    k: int
    least: int = 0  # with fewer precedents than this, the last block tops them up
    with_trees: bool = False  # whether its features are learned, and boosted trees vote beside it
    for_finished: Measure | None = None  # what takes its place for finished cases
    weights: Weights | None = None

    @property
    def fitted(self) -> str:
        """The name of its fit. Weights that choose the features need a fit and an index of their
        own; any others only change the queries."""
        own = self.weights and self.with_trees
        return (
            f"{self.name} {json.dumps(self.weights.given)}" if self.weights and own else self.name
        )

    def weighing(self, fit: Any) -> Fit:
        """The fit of that name, as it asks under the weights."""
        return fit.weighed(self.weights) if self.weights and not self.with_trees else fit


def dormant_after_us(sample: Cases) -> int | None:
    """The 99th percentile of the cases' longest waits."""
    if not len(sample):
        return None
    return int(np.quantile(np.maximum.reduceat(sample.wait_us, sample.first), 0.99))


def window_us(past: Cases) -> int:
    """When finished cases begin to end. An export of the cases that closed within some window
    holds earlier moments only of those that lasted until then, which would teach that none end."""
    if not len(past):
        return -FOREVER
    end_us = np.sort(past.log.time_us[past.last])
    early_us, later_us = end_us[len(past) // 100], end_us[len(past) // 10]
    opens_us = int(early_us - (later_us - early_us) // 9)
    return opens_us if (past.log.time_us[past.first] < opens_us).mean() > 0.1 else -FOREVER


def pauses_ahead_us(cases: Cases, rows: Ints) -> Ints:
    """`States.pause_us` at these events."""
    if not cases.rules.pause:
        return np.empty((len(rows), 0), np.int64)
    last = cases.last[cases.log.case[rows]]
    now, then = cases.waited_us[rows], cases.waited_us[np.minimum(rows + 1, last)]
    return np.column_stack([then - now, cases.waited_us[last] - then])


def whole_seconds(duration_us: Ints) -> NDArray[np.uint32]:
    return np.clip(duration_us // SECOND, 0, FOR_EVER_S).astype(np.uint32)
