"""The measure `igsl`: cases are similar if they spent similar times on the same links.

A link is a pair of consecutive steps. The name is from Agorgianitis et al.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cbr.cases.cases import Cases
from cbr.cases.steps import encode_steps, lifecycle_varies
from cbr.data.columns import Flags, Ints
from cbr.kernels.coding import LinkCoder, LinkTimes
from cbr.kernels.count import count_links

from .features.prefixes import link_name
from .measure import (
    FOR_EVER_S,
    BlockQueries,
    Bytes,
    Comparison,
    States,
    dormant_after_us,
    pauses_ahead_us,
)
from .weights import Weights, as_bytes

MAX_LINKS = 256


class CaseTimings(NamedTuple):
    """The steps and clock readings of some cases. Steps are given as codes and their names."""

    offsets: Ints
    reading_us: Ints
    plain: tuple[NDArray[Any], list[str]]
    phased: tuple[NDArray[Any], list[str]]  # with the lifecycle
    pause_us: Ints

    @staticmethod
    def from_cases(cases: Cases) -> CaseTimings:
        def narrow(codes: NDArray[Any], names: list[str]) -> tuple[NDArray[Any], list[str]]:
            return codes.astype(np.uint8 if len(names) <= 256 else np.uint32), names

        log = cases.log
        plain = narrow(log.codes("activity"), log.names("activity").to_pylist())
        phased = narrow(*encode_steps(log, True)) if len(log.names("lifecycle")) else plain
        pause_us = pauses_ahead_us(cases, cases.first)
        return CaseTimings(log.offsets, cases.reading_us, plain, phased, pause_us)

    def slice(self, start: int, stop: int) -> CaseTimings:
        offsets, pause_us = self.offsets[start : stop + 1], self.pause_us[start:stop]
        return self._replace(offsets=offsets, pause_us=pause_us)


@dataclass(frozen=True)
class IgslEncoder:
    """Encodes a whole case as one row, with a column for the time spent on each link."""

    name: ClassVar[str] = "igsl"

    with_lifecycle: bool
    steps: list[str]
    links: list[int]  # sorted keys `a * len(steps) + b`
    optional: list[bool]  # whether some cases lack the link
    scale_us: int
    dormant_us: int | None
    weights: list[float] | None = None  # of the links in queries; no index depends on them

    def typical_weights(self) -> list[Bytes | None]:
        return [np.ones(len(self.links), np.uint8)] if self.links else []

    def encode_precedents(self, cases: Cases) -> list[States]:
        return self.rows(CaseTimings.from_cases(cases))

    def rows(self, courses: CaseTimings) -> list[States]:
        """Return the single block, with a row for each whole case."""
        if not self.links:
            return []
        first, last = courses.offsets[:-1], courses.offsets[1:] - 1
        return [
            States(
                self._times(courses).codes,
                np.arange(len(first), dtype=np.int32),
                (last - first).astype(np.int32),
                np.full(len(first), FOR_EVER_S, np.uint32),
                courses.reading_us[last] - courses.reading_us[first],
                courses.pause_us,
            )
        ]

    def encode_queries(self, cases: Cases, rows: Ints) -> Iterator[BlockQueries]:
        codes, present, _ = self._times(CaseTimings.from_cases(cases))
        weights = self._weights(present)
        if len(asked := np.flatnonzero(weights.any(axis=1))):
            chosen = slice(None) if len(asked) == len(cases) else asked
            yield BlockQueries(0, asked, codes[chosen], weights[chosen])

    def compare(self, cases: Cases, rows: Ints) -> list[Comparison]:
        _, present, spent_us = self._times(CaseTimings.from_cases(cases), all_spent=True)
        weights = self._weights(present[:1])[0]
        return [
            Comparison(
                link_name(self.steps, self.links[j]),
                int(weights[j]) / max(1, int(weights.sum())),
                [
                    cases.rules.clock.format_duration(time_us) if taken else None
                    for time_us, taken in zip(spent_us[:, j], present[:, j], strict=True)
                ],
            )
            for j in np.flatnonzero(present[0])
        ]

    def with_weights(self, weights: Weights) -> IgslEncoder:
        """Return a copy that weighs the links of queries as the user says."""
        names = [link_name(self.steps, key) for key in self.links]
        return replace(self, weights=weights.resolve(names, "link", np.ones(len(names))).tolist())

    def _weights(self, present: Flags) -> Bytes:
        return as_bytes(present * self.weights) if self.weights else present.astype(np.uint8)

    def to_data(self) -> dict[str, Any]:
        return asdict(self)

    @staticmethod
    def from_data(data: dict[str, Any]) -> IgslEncoder:
        return IgslEncoder(**data)

    def _times(self, courses: CaseTimings, all_spent: bool = False) -> LinkTimes:
        codes, names = courses.phased if self.with_lifecycle else courses.plain
        step = np.array([self._places.get(name, -1) for name in names], np.int32)
        return self._links.encode(courses.offsets, codes, step, courses.reading_us, all_spent)

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.steps)}

    @cached_property
    def _links(self) -> LinkCoder:
        floor = np.where(self.optional, 128, 0)
        return LinkCoder.from_keys(self.links, len(self.steps), floor, self.scale_us)


def train_igsl(sample: Cases) -> IgslEncoder:
    """Choose the commonest links, and the scale of their times."""
    with_lifecycle = lifecycle_varies(sample.log)
    step, names = encode_steps(sample.log, with_lifecycle)
    keys, counts = count_links(sample.log.offsets, step, len(names))
    links = np.sort(keys[np.argsort(-counts, kind="stable")[:MAX_LINKS]]).tolist()
    scale_us = max(1, int(np.quantile(sample.duration_us, 0.999))) if len(sample) else 1
    draft = IgslEncoder(
        with_lifecycle, names, links, [False] * len(links), scale_us, dormant_after_us(sample)
    )
    optional = ~draft._times(CaseTimings.from_cases(sample)).taken.all(axis=0)
    return replace(draft, optional=np.atleast_1d(optional).tolist())
