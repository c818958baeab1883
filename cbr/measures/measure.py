"""What a measure of similarity must provide.

Training a measure gives an `Encoder`, which turns finished cases into the rows of an index, and the
cases to be scored into queries. A row is a *state*: a case as it stood at one of its events. Rows
are divided into *blocks*, and a query searches one block. The distance is the weighted sum of the
absolute differences between their bytes.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from cbr.cases.cases import Cases
from cbr.data.columns import Codes, Floats, Ints
from cbr.data.errors import InputError, Option
from cbr.data.infer.zones import SECOND
from cbr.kernels.coding import find_longest_waits
from cbr.sla.clock import FOREVER

from .features.table import FeatureTable
from .weights import Weights

Bytes = NDArray[np.uint8]
FOR_EVER_S = 2**32 - 2  # the wait of a whole case, which outlasts any idle time
_JUMP_IN_PACE = 20


class States(NamedTuple):
    """The rows of one block of an index, ordered by case and position."""

    codes: Bytes  # [states, columns]
    case: Codes
    position: Codes  # of the state's last event within its case
    wait_s: NDArray[np.uint32]  # until the next event
    remaining_us: Ints
    pause_us: Ints  # [states, 2]: until the next event, and later; no columns without pauses


class BlockQueries(NamedTuple):
    """The queries for one block. `cases` has their positions among the cases asked about."""

    block: int
    cases: Ints
    codes: Bytes
    weights: Bytes

    @property
    def scale(self) -> Floats:
        """The distance at which similarity is 0."""
        return 255.0 * self.weights.sum(axis=1)


class Comparison(NamedTuple):
    """One feature's weight, and its values for several cases as text."""

    feature: str
    weight: float
    values: list[str | None]


class Encoder(Protocol):
    """A trained measure. It is plain data, so that it can be stored as JSON."""

    @property
    def name(self) -> str:
        """The name under which its index is stored."""

    @property
    def dormant_us(self) -> int | None:
        """The idle time after which an overdue case counts as dormant."""

    def typical_weights(self) -> list[Bytes | None]:
        """Return each block's typical column weights, which guide the layout of its rows."""

    def encode_precedents(self, cases: Cases) -> list[States]:
        """Encode finished cases as the rows of each block."""

    def encode_queries(self, cases: Cases, rows: Ints) -> Iterator[Any]:
        """Encode each case, as of its event in `rows`, as `BlockQueries` or `ChainQueries`.

        A case that cannot be compared is left out.
        """

    def compare(self, cases: Cases, rows: Ints) -> list[Comparison]:
        """Describe the features that matter to the first case, for all these cases."""

    def to_data(self) -> dict[str, Any]:
        """Return the JSON data that `Measure.from_data` reads."""


@runtime_checkable
class AcceptsWeights(Protocol):
    """An encoder whose queries can take a user's `--weights`."""

    def with_weights(self, weights: Weights) -> Encoder: ...


@dataclass(frozen=True)
class Measure:
    """A way to compare cases. `registry` lists them.

    Attributes:
        train: Trains the encoder on a sample of finished cases, unless `train_on_table` does.
        from_data: Restores an encoder from its `to_data`.
        compares_states: Whether rows are the states that cases went through, which tell the time
            left. Otherwise they are whole cases, which tell their own duration and class.
        k: The default number of precedents.
        min_precedents: A query that finds fewer takes more from the encoder's last block.
        uses_trees: Whether its features are learned, and boosted trees vote beside the precedents.
        for_finished: The measure that replaces it for finished cases.
        weights: A user's own weights.
        train_on_table: Trains a user's measure, which builds on all features. See `train_custom`.
    """

    name: str
    train: Callable[[Cases], Encoder] | None
    from_data: Callable[[dict[str, Any]], Encoder]
    compares_states: bool
    k: int
    min_precedents: int = 0
    uses_trees: bool = False
    for_finished: Measure | None = None
    weights: Weights | None = None
    train_on_table: Callable[[FeatureTable, Cases, Cases, float], Encoder] | None = None

    @property
    def has_own_index(self) -> bool:
        """Whether the user's weights choose features. Other weights change only the queries."""
        return bool(self.weights) and self.uses_trees

    @property
    def encoder_name(self) -> str:
        """The name under which its encoder is stored."""
        if self.weights and self.has_own_index:
            return f"{self.name} {json.dumps(self.weights.given)}"
        return f"custom {self.name}" if self.train_on_table else self.name

    def apply_weights(self, encoder: Encoder) -> Encoder:
        """Return the encoder with the user's weights, unless it was trained with them."""
        if not self.weights or self.has_own_index:
            return encoder
        if not isinstance(encoder, AcceptsWeights):
            raise InputError(Option("weights"), f" do not apply to the measure {self.name}")
        return encoder.with_weights(self.weights)


def dormant_after_us(sample: Cases) -> int | None:
    """Return the 99th percentile of the cases' longest waits."""
    if not len(sample):
        return None
    return int(np.quantile(np.maximum.reduceat(sample.wait_us, sample.first), 0.99))


def export_window_us(past: Cases) -> int:
    """Return the start of the window in which the cases finished, if they were cut to one.

    An export of the cases that closed within a window holds earlier states only of long cases.
    Training on those would teach that no case ends soon.
    """
    if not len(past):
        return -FOREVER
    end_us = np.sort(past.log.time_us[past.last])
    first_us, tenth_us, fifth_us = (int(end_us[len(past) // part]) for part in (100, 10, 5))
    # Extend the pace of the early ends back to its start. A few cases may have ended long before
    # the window, such as those that were worked on again within it. The pace then jumps later.
    opens_us = first_us - (tenth_us - first_us) // 9
    if tenth_us - first_us > _JUMP_IN_PACE * (fifth_us - tenth_us):
        opens_us = tenth_us - (fifth_us - tenth_us)
    return opens_us if (past.log.time_us[past.first] < opens_us).mean() > 0.1 else -FOREVER


def pauses_ahead_us(cases: Cases, rows: Ints) -> Ints:
    """Return `States.pause_us` for these events."""
    if not cases.rules.pause:
        return np.empty((len(rows), 0), np.int64)
    last = cases.last[cases.log.case[rows]]
    now, then = cases.paused_us[rows], cases.paused_us[np.minimum(rows + 1, last)]
    return np.column_stack([then - now, cases.paused_us[last] - then])


def select_longest_waits(states: States) -> States:
    """Return the block that tops up long-idle queries: each case's longest wait, without codes."""
    longest = find_longest_waits(states.case, states.wait_s)
    return States(np.zeros((len(longest), 1), np.uint8), *(x[longest] for x in states[1:]))


def whole_seconds(duration_us: Ints) -> NDArray[np.uint32]:
    return np.clip(duration_us // SECOND, 0, FOR_EVER_S).astype(np.uint32)
