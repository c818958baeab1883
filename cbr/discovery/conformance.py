"""How a log, and each of its cases, compares with a reference footprint."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from cbr.data.columns import Codes, Ints, strings, to_arrow
from cbr.data.log import EventLog, offsets_of
from cbr.kernels import prefix

from .counts import Counts, named
from .frequent import frequent
from .relations import Link, as_objects


@dataclass(frozen=True)
class Reference:
    """The links that a log is expected to take, with a name for messages."""

    name: str
    links: frozenset[Link]

    @staticmethod
    def frequent(counts: Counts) -> Reference:
        """Return a reference made of a log's own frequent links."""
        keys = counts.flow.keys[frequent(counts.flow.counts)]
        return Reference("the log's own frequent links", frozenset(named(keys, counts.steps)))

    @property
    def steps(self) -> set[str]:
        return {step for link in self.links for step in link}

    def keyed(self, steps: list[str]) -> tuple[Ints, list[str]]:
        """Return the sorted keys of the links, and the step names that the keys refer to.

        The names are `steps`, followed by the steps that only the reference has.
        """
        names = steps + sorted(self.steps.difference(steps))
        code = {name: i for i, name in enumerate(names)}
        keys = sorted(code[a] * len(names) + code[b] for a, b in self.links)
        return np.array(keys, np.int64), names


@dataclass(frozen=True)
class Conformance:
    """How well the links of a log or a group agree with a reference."""

    cosine: float
    fitness: float | None  # the share of the links' occurrences that the reference expects
    unexpected: dict[Link, int]  # with their counts, commonest first
    missing: list[Link]

    @staticmethod
    def of(links: dict[Link, int], reference: Reference) -> Conformance:
        """Compare links, given with their counts, with a reference."""
        ranked = sorted(links.items(), key=lambda item: -item[1])
        unexpected = {link: total for link, total in ranked if link not in reference.links}
        shared, total = len(links) - len(unexpected), sum(links.values())
        cosine = prefix.cosine(np.array([shared]), np.array([len(links)]), len(reference.links))
        return Conformance(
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
            "missing": as_objects(self.missing),
        }


def of_cases(log: EventLog, codes: Codes, steps: list[str], reference: Reference) -> pa.Table:
    """Return each case's `cosine`, and its `unexpected` links in order of occurrence."""
    keys, names = reference.keyed(steps)
    running = prefix.links(log.offsets, codes, keys, len(names))
    expected, unexpected = (figure[log.offsets[1:] - 1] for figure in running)
    events = np.flatnonzero(np.diff(running.unexpected, prepend=0) > 0)
    ends = [strings(names).take(to_arrow(codes[side])) for side in (events - 1, events)]
    links = pa.StructArray.from_arrays(ends, ["from", "to"])
    return pa.table(
        {
            "case": log.ids,
            "cosine": to_arrow(prefix.cosine(expected, expected + unexpected, len(keys))),
            "unexpected": pa.LargeListArray.from_arrays(to_arrow(offsets_of(unexpected)), links),
        }
    )
