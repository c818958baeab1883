"""`igsl`: two cases are as similar as the times that they spent on the same links."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar

import numpy as np

from cbr.data.columns import Flags, Floats, Ints
from cbr.kernels.count import link_counts
from cbr.model.cases import Cases
from cbr.model.steps import lifecycle_varies, steps

from .features.prefixes import known_steps, link_name
from .measure import BlockQueries, Bytes, Comparison, States, dormant_after_us, pauses_ahead_us
from .weights import Weights, as_bytes

MAX_LINKS = 256


@dataclass(frozen=True)
class Igsl:
    """A row is a finished case, and a column a link."""

    name: ClassVar[str] = "igsl"

    with_lifecycle: bool
    steps: list[str]
    links: list[int]  # sorted keys `a * len(steps) + b`
    optional: list[bool]  # whether some cases lack the link
    scale_us: int
    dormant_us: int | None
    weights: list[float] | None = None  # of the links in queries; no index depends on them

    def guides(self) -> list[Bytes | None]:
        return [np.ones(len(self.links), np.uint8)] if self.links else []

    def code(self, cases: Cases) -> list[States]:
        if not self.links:
            return []
        return [
            States(
                self._codes(*self._times(cases)),
                np.arange(len(cases), dtype=np.int32),
                (cases.log.lengths - 1).astype(np.int32),
                np.full(len(cases), 2**32 - 2, np.uint32),  # a whole case outlasts any idle time
                cases.duration_us,
                pauses_ahead_us(cases, cases.first),
            )
        ]

    def ask(self, cases: Cases, rows: Ints) -> Iterator[BlockQueries]:
        spent_us, present = self._times(cases)
        weights = self._weights(present)
        if len(asked := np.flatnonzero(weights.any(axis=1))):
            codes = self._codes(spent_us[asked], present[asked])
            yield BlockQueries(0, asked, codes, weights[asked])

    def compare(self, cases: Cases, rows: Ints) -> list[Comparison]:
        spent_us, present = self._times(cases)
        weights = self._weights(present[:1])[0]
        return [
            Comparison(
                link_name(self.steps, self.links[j]),
                int(weights[j]) / max(1, int(weights.sum())),
                [
                    cases.rules.clock.show(time_us) if taken else None
                    for time_us, taken in zip(spent_us[:, j], present[:, j], strict=True)
                ],
            )
            for j in np.flatnonzero(present[0])
        ]

    def weighed(self, weights: Weights) -> Igsl:
        names = [link_name(self.steps, key) for key in self.links]
        return replace(self, weights=weights.of(names, "link", np.ones(len(names))).tolist())

    def _weights(self, present: Flags) -> Bytes:
        return as_bytes(present * self.weights) if self.weights else present.astype(np.uint8)

    def to_data(self) -> dict[str, Any]:
        return asdict(self)

    @staticmethod
    def from_data(data: dict[str, Any]) -> Igsl:
        return Igsl(**data)

    def _times(self, cases: Cases) -> tuple[Floats, Flags]:
        """For each case and link, the time spent on it in all, and whether it was taken."""
        step = known_steps(cases.log, self.steps, self.with_lifecycle)
        width = len(self.links) + 1  # the last column takes all other links
        keys = step.astype(np.int64) * len(self.steps) + np.roll(step, -1)
        keys[(step < 0) | (np.roll(step, -1) < 0)] = -1
        keys[cases.last] = -1
        links = np.array([*self.links, -2])
        column = np.searchsorted(links[:-1], keys)
        column[links[column] != keys] = width - 1
        cell, size = cases.log.case.astype(np.int64) * width + column, len(cases) * width
        present = np.zeros(size, np.bool_)
        present[cell] = True
        spent_us = np.bincount(cell, cases.wait_us, size).astype(np.float64, copy=False)
        return spent_us.reshape(-1, width)[:, :-1], present.reshape(-1, width)[:, :-1]

    def _codes(self, spent_us: Floats, present: Flags) -> Bytes:
        unit = np.sqrt(np.minimum(1, spent_us / self.scale_us))
        floor = np.where(self.optional, 128, 0)
        return np.rint(unit * (255 - floor) + floor).astype(np.uint8) * present


def learn_links(sample: Cases) -> Igsl:
    with_lifecycle = lifecycle_varies(sample.log)
    step, names = steps(sample.log, with_lifecycle)
    keys, counts = link_counts(sample.log.offsets, step, len(names))
    links = np.sort(keys[np.argsort(-counts, kind="stable")[:MAX_LINKS]]).tolist()
    scale_us = max(1, int(np.quantile(sample.duration_us, 0.999))) if len(sample) else 1
    draft = Igsl(with_lifecycle, names, links, [], scale_us, dormant_after_us(sample))
    optional = ~draft._times(sample)[1].all(axis=0)
    return replace(draft, optional=np.atleast_1d(optional).tolist())
