"""What every measure provides. A fit is plain data, learned from a sample of finished cases."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from cbr.data.columns import Codes, Ints, stable_hash, to_numpy
from cbr.data.infer.zones import SECOND
from cbr.model.cases import Cases
from cbr.model.rules import Rules

SAMPLE_CASES = 20_000
TREES = "trees"  # the one fit that is no measure

Bytes = NDArray[np.uint8]


class States(NamedTuple):
    """The rows of one block of an index, in the order of their cases and positions."""

    codes: Bytes  # [states, columns]
    case: Codes
    position: Codes  # of the state's last event within its case
    wait_s: NDArray[np.uint32]  # until the next event
    remaining_us: Ints


class BlockQueries(NamedTuple):
    """The queries for one block."""

    block: int
    cases: Ints
    codes: Bytes
    weights: Bytes


class Comparison(NamedTuple):
    """One feature of several prefixes, in words."""

    feature: str
    weight: float
    values: list[str | None]


class Fit(Protocol):
    name: ClassVar[str]
    k: ClassVar[int]
    least: ClassVar[int]  # with fewer precedents than this, the last block tops them up

    @property
    def dormant_us(self) -> int | None: ...

    def guides(self) -> list[Bytes | None]:
        """For each block, the typical weights of its queries."""

    def code(self, cases: Cases) -> list[States]:
        """Finished cases as rows, block by block."""

    def ask(self, cases: Cases, rows: Ints) -> Iterator[BlockQueries]:
        """Each case, at the event in `rows`, as a query. A case with nothing to go by is absent."""

    def compare(self, cases: Cases, rows: Ints) -> list[Comparison]:
        """The features that matter to the first case, beside those of the others."""

    def to_data(self) -> dict[str, Any]: ...


def learn(name: str, sample: Cases) -> Any:
    """A measure's `Fit`, or for `TREES` a `Survival`."""
    if name == TREES:
        from cbr.fitting.boosting import learn_survival

        return learn_survival(sample)
    if name == "igsl":
        from .igsl import learn_links

        return learn_links(sample)
    from .learned.learning import learn_weights

    return learn_weights(sample)


def from_data(name: str, data: dict[str, Any]) -> Any:
    if name == TREES:
        from cbr.reuse.trees import Survival

        return Survival.from_data(data)
    if name == "igsl":
        from .igsl import Igsl

        return Igsl(**data)
    from .learned.fit import Learned

    return Learned.from_data(data)


def training_cases(name: str, cases: Cases) -> Cases:
    """The cases that a fit may learn from. Only the trees can use open ones."""
    return cases.take(cases.whole) if name == TREES else cases.precedents()


def sample_of(parts: Iterable[Cases], rules: Rules) -> Cases:
    """The cases with the smallest hashes, in that order, however they were split into parts."""
    held: list[Cases] = []
    bound = np.uint64(2**64 - 1)
    for part in parts:
        hashes = stable_hash(part.log.ids)
        if len(part) > SAMPLE_CASES:
            bound = min(bound, np.partition(hashes, SAMPLE_CASES)[SAMPLE_CASES])
        held.append(part.take(hashes <= bound))
        if sum(map(len, held)) > 2 * SAMPLE_CASES:
            held = [_smallest(held, rules)]
            bound = stable_hash(held[0].log.ids[-1:])[0]
    return _smallest(held, rules)


def _smallest(parts: list[Cases], rules: Rules) -> Cases:
    cases = Cases.concat(parts, rules)
    by_id = to_numpy(pc.sort_indices(cases.log.ids)).astype(np.int64)
    return cases.take(
        by_id[np.argsort(stable_hash(cases.log.ids)[by_id], kind="stable")][:SAMPLE_CASES]
    )


def dormant_after_us(sample: Cases) -> int | None:
    """The 99th percentile of the cases' longest waits."""
    if not len(sample):
        return None
    return int(np.quantile(np.maximum.reduceat(sample.wait_us, sample.first), 0.99))


def whole_seconds(duration_us: Ints) -> NDArray[np.uint32]:
    return np.clip(duration_us // SECOND, 0, 2**32 - 2).astype(np.uint32)
