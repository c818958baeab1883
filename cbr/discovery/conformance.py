"""How a log, and each of its cases, compares with a reference footprint."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from cbr.data.columns import Codes, Ints, to_arrow, to_strings
from cbr.data.log import EventLog, to_offsets
from cbr.kernels.count import prefix

from .counts import LogCounts, decode_keys, flag_frequent
from .relations import Link, to_link_dicts


@dataclass(frozen=True)
class ReferenceFootprint:
    """The links that a log is expected to take, with a name for messages."""

    name: str
    links: frozenset[Link]

    @staticmethod
    def from_frequent_links(counts: LogCounts) -> ReferenceFootprint:
        """Return a reference made of a log's own frequent links."""
        keys = counts.flow.keys[flag_frequent(counts.flow.counts)]
        return ReferenceFootprint(
            "the log's own frequent links", frozenset(decode_keys(keys, counts.steps))
        )

    @property
    def steps(self) -> set[str]:
        return {step for link in self.links for step in link}

    def encode_links(self, steps: list[str]) -> tuple[Ints, list[str]]:
        """Return the sorted keys of the links, and the step names that the keys refer to.

        The names are `steps`, followed by the steps that only the reference has.
        """
        names = steps + sorted(self.steps.difference(steps))
        code = {name: i for i, name in enumerate(names)}
        keys = sorted(code[a] * len(names) + code[b] for a, b in self.links)
        return np.array(keys, np.int64), names


@dataclass(frozen=True)
class ConformanceResult:
    """How well the links of a log or a group agree with a reference."""

    cosine: float
    fitness: float | None  # the share of the links' occurrences that the reference expects
    unexpected: dict[Link, int]  # with their counts, commonest first
    missing: list[Link]

    @staticmethod
    def from_links(links: dict[Link, int], reference: ReferenceFootprint) -> ConformanceResult:
        """Compare links, given with their counts, with a reference."""
        ranked = sorted(links.items(), key=lambda item: -item[1])
        unexpected = {link: total for link, total in ranked if link not in reference.links}
        shared, total = len(links) - len(unexpected), sum(links.values())
        cosine = prefix.compute_cosine(
            np.array([shared]), np.array([len(links)]), len(reference.links)
        )
        return ConformanceResult(
            float(cosine[0]),
            (total - sum(unexpected.values())) / total if total else None,
            unexpected,
            sorted(reference.links.difference(links)),
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "cosine": self.cosine,
            "fitness": self.fitness,
            "unexpected": [
                {"from": a, "to": b, "count": total} for (a, b), total in self.unexpected.items()
            ],
            "missing": to_link_dicts(self.missing),
        }


def compute_case_conformance(
    log: EventLog, codes: Codes, steps: list[str], reference: ReferenceFootprint
) -> pa.Table:
    """Return each case's `cosine`, and its `unexpected` links in order of occurrence."""
    keys, names = reference.encode_links(steps)
    running = prefix.compare_links(log.offsets, codes, keys, len(names))
    expected, unexpected = (figure[log.offsets[1:] - 1] for figure in running)
    events = np.flatnonzero(np.diff(running.unexpected, prepend=0) > 0)
    ends = [to_strings(names).take(to_arrow(codes[side])) for side in (events - 1, events)]
    links = pa.StructArray.from_arrays(ends, ["from", "to"])
    return pa.table(
        {
            "case": log.ids,
            "cosine": to_arrow(prefix.compute_cosine(expected, expected + unexpected, len(keys))),
            "unexpected": pa.LargeListArray.from_arrays(to_arrow(to_offsets(unexpected)), links),
        }
    )
