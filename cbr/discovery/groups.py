"""One footprint for each group of cases: a branch, a file, a window of time."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbr.data.columns import TIME, Codes, Flags, Ints, to_arrow, to_numpy, to_python
from cbr.data.errors import InputError, Option
from cbr.data.infer.roles import column_named
from cbr.data.infer.zones import DAY, SECOND
from cbr.data.log import EventLog
from cbr.data.text import plain
from cbr.kernels import stack
from cbr.kernels.backends import Backend
from cbr.kernels.count import count
from cbr.kernels.count.pairs import Events, Pairs
from cbr.sla.clock import Clock

from .clusters import cluster
from .conformance import Conformance, Reference
from .counts import named
from .differences import Takers
from .relations import Relations, Threshold, as_objects, relate

STACK_BITS = 1 << 30  # the most bits in one plane; more groups are processed in parts
_MONDAY_US = 4 * DAY


class Grouping(NamedTuple):
    """The group of each case, and the labels of the groups."""

    of_case: Codes
    labels: pa.Table  # a row for each group: `group`, `window`, or both


def grouping(log: EventLog, by: str | None, window: str | None) -> Grouping:
    """Group cases by their last value in a column, by the window in which they began, or both."""
    axes = {}
    if by is not None:
        axes["group"] = _by_column(log, by)
    if window is not None:
        axes["window"] = _by_window(log, window)
    shape = [max(len(values), 1) for _, values in axes.values()]
    cells = np.ravel_multi_index([codes for codes, _ in axes.values()], shape)
    used, of_case = np.unique(cells, return_inverse=True)
    places = zip(axes.items(), np.unravel_index(used, shape), strict=True)
    labels = {name: values.take(to_arrow(place)) for (name, (_, values)), place in places}
    return Grouping(of_case.astype(np.int32), pa.table(labels))


def _by_column(log: EventLog, wanted: str) -> tuple[Ints, pa.Array]:
    usable = ["resource", *log.attributes]
    if not (column := column_named(wanted, usable)):
        raise InputError(
            f"no column {wanted!r}: give ", Option("by"), f" one of {', '.join(['file', *usable])}"
        )
    names = pa.concat_arrays([log.names(column), pa.nulls(1, pa.string())])  # -1 is the last
    order = pc.sort_indices(names)
    return np.argsort(to_numpy(order))[log.latest(column)[log.offsets[1:] - 1]], names.take(order)


def _by_window(log: EventLog, window: str) -> tuple[Ints, pa.Array]:
    span_us = Clock().duration_us(window)
    if span_us is None or span_us < SECOND:
        raise InputError(
            f"cannot read the window {window!r}: give ", Option("window"), " like 7d or 12h"
        )
    began_us = log.time_us[log.offsets[:-1]]
    starts_us, codes = np.unique(began_us - (began_us - _MONDAY_US) % span_us, return_inverse=True)
    return codes, to_arrow(starts_us).view(TIME)


@dataclass(frozen=True, eq=False)
class Groups:
    """The footprints of all groups, and how they compare.

    `table` has a row for each group. The links behind a row are converted to names only on demand.
    """

    table: pa.Table
    reference: Reference
    names: list[str]
    links: Pairs
    triples: Pairs
    takers: Takers

    @staticmethod
    def of(
        log: EventLog, codes: Codes, steps: list[str], groups: Grouping,
        reference: Reference, threshold: Threshold, finished: Flags,
        backend: Backend = "auto",
    ) -> Groups:  # fmt: skip
        """Count the links of each group, and compare the groups with the reference and each other.

        Only `finished` cases show how groups differ, since the others have links yet to take.
        """
        keys, names = reference.keyed(steps)
        n, size = len(names), groups.labels.num_rows
        events = Events(log.offsets, codes, n, groups=groups.of_case, n_groups=size)
        cases = np.bincount(groups.of_case, minlength=size)
        min_counts = threshold.least(cases)
        links = _kept(count("flow", events, backend), n, min_counts)
        triples = _kept(count("triple", events, backend), n, min_counts)
        tallies, cosine = _relate_all(links.keys, triples.keys, keys, n, size, backend)
        group, link = np.divmod(links.keys, n * n)
        total = np.bincount(group, links.counts, size)
        fitting = np.bincount(group, links.counts * np.isin(link, keys), size)
        fitness = fitting / np.maximum(total, 1)
        link_counts = Takers.of(log, codes, names, groups.of_case, finished, size)
        largest, odd = link_counts.judged(fitness)
        expected = tallies.pop("expected")
        columns = {
            "cases": to_arrow(cases),
            "cosine": to_arrow(cosine),
            "fitness": to_arrow(fitness, total > 0),
            "unexpected": to_arrow(tallies["links"] - expected),
            "missing": to_arrow(len(keys) - expected),
            "cluster": to_arrow(cluster(group, link, links.counts, cases)),
            "odd": to_arrow(odd),
            **{name: to_arrow(values) for name, values in tallies.items()},
            "difference": to_arrow(largest, ~np.isnan(largest)),
        }
        labels = {name: groups.labels[name] for name in groups.labels.column_names}
        return Groups(pa.table(labels | columns), reference, names, links, triples, link_counts)

    def conformance(self, group: int) -> Conformance:
        """Compare one group with the reference."""
        keys, counts = self._share(self.links, group)
        links = dict(zip(named(keys, self.names), counts.tolist(), strict=True))
        return Conformance.of(links, self.reference)

    def relations(self, group: int) -> Relations:
        """Return one group's relations, without starts and ends, which are not counted by group."""
        links, triples = (self._share(pairs, group)[0] for pairs in (self.links, self.triples))
        return relate(self.names, links, triples, links[:0], links[:0], "serial")

    def to_dicts(self) -> list[dict[str, Any]]:
        """Return the rows of `table`, with lists of links in place of their counts."""
        rows = to_python(self.table)
        for group, row in enumerate(rows):
            relations = self.relations(group)
            row |= self.conformance(group).to_dict()
            row |= {
                kind: as_objects(getattr(relations, kind))
                for kind in ("causal", "parallel", "loops_two")
            }
            row["differences"] = [
                difference.to_dict() for difference in self.takers.differences(group)
            ]
            row["loops_one"] = relations.loops_one
            if "window" in row:
                row["window"] = plain(row["window"])
        return rows

    def _share(self, pairs: Pairs, group: int) -> tuple[Ints, Ints]:
        """Return the keys and counts of one group's pairs."""
        space = len(self.names) ** 2
        rows = _rows(pairs.keys, space, group, group + 1)
        return pairs.keys[rows] - group * space, pairs.counts[rows]


def _kept(pairs: Pairs, n: int, min_counts: Ints) -> Pairs:
    """Drop the pairs that occur less often than their group's minimum count."""
    keep = pairs.counts >= min_counts[pairs.keys // (n * n)]
    return pairs if keep.all() else Pairs(*(column[keep] for column in pairs))


def _rows(keys: Ints, space: int, first: int, last: int) -> slice:
    """Return the slice of the sorted keys that belongs to a range of groups."""
    return slice(*np.searchsorted(keys, [first * space, last * space]))


def _relate_all(
    links: Ints, triples: Ints, reference: Ints, n: int, size: int, backend: Backend
) -> tuple[dict[str, Codes], np.ndarray]:
    """Return the totals of each group's relations, and its cosine to the reference."""
    tallies, cosine = np.empty((len(stack.TALLIES), size), np.int32), np.empty(size)
    step = max(1, STACK_BITS // (min(n * n, len(links) + len(reference)) + 64))
    for first in range(0, size, step):
        last = min(first + step, size)
        part_links, part_triples = (
            keys[_rows(keys, n * n, first, last)] - first * n * n for keys in (links, triples)
        )
        related = stack.relate(
            stack.pack(part_links, part_triples, reference, n, last - first), backend
        )
        tallies[:, first:last], cosine[first:last] = related.tallies, related.cosine
    return dict(zip(stack.TALLIES, tallies, strict=True)), cosine
