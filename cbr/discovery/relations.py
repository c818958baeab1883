"""The alpha+ relations between steps, which follow from the counts alone."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from cbr.data.columns import Ints
from cbr.data.errors import InputError, Option
from cbr.kernels import footprints
from cbr.kernels.backends import Backend

from .counts import LogCounts, decode_keys

Link = tuple[str, str]


@dataclass(frozen=True)
class NoiseThreshold:
    """The noise threshold: at least `min_count` times, and `min_share` times per case."""

    min_count: int = 1
    min_share: float = 0.0

    def __post_init__(self) -> None:
        if not 1 <= self.min_count < 2**62:
            raise InputError(
                f"cannot count from {self.min_count}: give ", Option("min_count"), " 1 or more"
            )
        if not 0 <= self.min_share <= 1:
            raise InputError(
                f"{self.min_share} is no share: give ", Option("min_share"), " between 0 and 1"
            )

    def compute_min_count(self, cases: Any) -> Any:
        """Return the smallest count that is kept among this many cases."""
        # Rounded first, because 0.07 * 100 is just over 7.
        share = np.ceil(np.round(self.min_share * np.asarray(cases), 6)).astype(np.int64)
        return np.maximum(self.min_count, share)


@dataclass(frozen=True)
class Relations:
    """The alpha+ relations between the steps of a log.

    `parallel` and `loops_two` list each unordered pair once.
    """

    steps: list[str]
    starts: list[str]
    ends: list[str]
    follows: list[Link]
    causal: list[Link]
    parallel: list[Link]
    loops_one: list[str]
    loops_two: list[Link]

    @staticmethod
    def from_counts(counts: LogCounts, min_count: int = 1, backend: Backend = "auto") -> Relations:
        """Return the relations among the links that occur at least `min_count` times."""
        links, triples = (
            pairs.keys[pairs.counts >= min_count] for pairs in (counts.flow, counts.triples)
        )
        starts, ends = (
            np.flatnonzero(cases >= min_count) for cases in (counts.starts, counts.ends)
        )
        return build_relations(counts.steps, links, triples, starts, ends, backend)

    @property
    def inputs(self) -> dict[str, list[str]]:
        """For each step, the steps that it directly follows."""
        return self._group_by_source([(b, a) for a, b in self.follows])

    @property
    def outputs(self) -> dict[str, list[str]]:
        """For each step, the steps that directly follow it."""
        return self._group_by_source(self.follows)

    @property
    def unrelated(self) -> int:
        """The number of pairs of different steps that never follow each other.

        They are too many to list.
        """
        related = len(self.causal) - len(self.loops_two) + len(self.parallel)
        return len(self.steps) * (len(self.steps) - 1) // 2 - related

    def to_dict(self) -> dict[str, Any]:
        return {
            "starts": self.starts,
            "ends": self.ends,
            "inputs": self.inputs,
            "outputs": self.outputs,
            "causal": to_link_dicts(self.causal),
            "parallel": to_link_dicts(self.parallel),
            "loops_one": self.loops_one,
            "loops_two": to_link_dicts(self.loops_two),
            "unrelated": self.unrelated,
        }

    def _group_by_source(self, links: list[Link]) -> dict[str, list[str]]:
        lists: dict[str, list[str]] = {step: [] for step in self.steps}
        for a, b in links:
            lists[a].append(b)
        return lists


def build_relations(
    names: list[str], links: Ints, triples: Ints, starts: Ints, ends: Ints, backend: Backend
) -> Relations:
    """Return the relations of one footprint, whose links and triples are given as keys."""
    packed = footprints.build_stack(links, triples, links[:0], len(names), 1)
    forward, backward, parallel = footprints.find_relations(packed, backend).planes[:, :, 0]

    def decode(words: footprints.Words) -> list[Link]:
        return decode_keys(footprints.decode_pairs(packed, words), names)

    follows = decode_keys(links, names)
    first, last = ([names[code] for code in codes.tolist()] for codes in (starts, ends))
    return Relations(
        steps=sorted({*first, *last, *(step for link in follows for step in link)}),
        starts=first,
        ends=last,
        follows=follows,
        causal=sorted([*decode(forward), *((b, a) for a, b in decode(backward))]),
        parallel=decode(parallel),
        loops_one=[a for a, b in follows if a == b],
        loops_two=decode(forward & backward),
    )


def to_link_dicts(links: list[Link]) -> list[dict[str, str]]:
    """Convert links to dictionaries with `from` and `to`, for JSON."""
    return [{"from": a, "to": b} for a, b in links]
