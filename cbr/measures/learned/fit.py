"""`learned`: a running case is compared with the states that past cases went through."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from cbr.data.columns import Codes, Floats, Ints
from cbr.data.log import offsets_of
from cbr.kernels.coding.order import longest_rows
from cbr.kernels.coding.ranks import Cells, Scales
from cbr.measures.features.effects import Scored
from cbr.measures.features.prefixes import CATEGORIES, Feature, Prefixes
from cbr.measures.measure import (
    BlockQueries,
    Bytes,
    Comparison,
    States,
    pauses_ahead_us,
    whole_seconds,
)
from cbr.model.activities import is_completed
from cbr.model.cases import Cases

from .contrasts import Contrast


class Column(NamedTuple):
    """A feature as one byte: its mid-rank among the partition's states."""

    feature: int  # a place in `Learned.features`
    weight: int
    edges: list[float]  # the distinct values among 255 quantiles
    below: list[int]  # how many quantiles lie below each edge, and then 255

    @staticmethod
    def ranking(feature: int, values: Floats) -> Column:
        quantiles = np.sort(values)[(2 * np.arange(255) + 1) * len(values) // 510]
        edges, below = np.unique(quantiles, return_index=True)
        return Column(feature, 0, edges.tolist(), [*below.tolist(), 255])

    def code(self, values: Floats) -> Bytes:
        return Scales.of(1, [(0, 0, self.edges, self.below)]).table(values)[0]


class Past(NamedTuple):
    """The states of finished cases: every event but the last, unless silence ended the case."""

    rows: Ints
    wait_us: Ints
    remaining_us: Ints

    @staticmethod
    def of(cases: Cases, since_us: int | None = None) -> Past:
        keep, wait_us = np.ones(len(cases.log.case), np.bool_), cases.wait_us
        keep[cases.last] = False
        if quiet_us := cases.rules.quiet_us:
            stops = cases.rules.scope.to if cases.rules.scope else ()
            quiet = cases.last[~(cases.is_end | is_completed(cases.log, stops))[cases.last]]
            wait_us = wait_us.copy()
            keep[quiet], wait_us[quiet] = True, quiet_us
        rows = np.flatnonzero(keep if since_us is None else keep & (cases.log.time_us >= since_us))
        case = cases.log.case[rows]
        return Past(rows, wait_us[rows], cases.duration_us[case] - cases.elapsed_us[rows])


@dataclass(frozen=True)
class Learned(Scored):
    """A block for each partition, and a last one with each case's longest wait, for topping up."""

    name: ClassVar[str] = "learned"

    partition: list[int]  # for each step; partition 0 pools the rare and the unseen steps
    columns: list[list[Column]]  # for each partition
    left_out: dict[str, str]
    dormant_us: int | None
    contrasts: list[list[Contrast]] = field(default_factory=list)  # for each partition
    since_us: int | None = None  # in an export cut to a window, earlier states are no precedents

    def guides(self) -> list[Bytes | None]:
        return [*(_weights(columns) for columns in self.columns), None]

    def code(self, cases: Cases) -> list[States]:
        prefixes, past = Prefixes(cases, self.vocabulary), Past.of(cases, self.since_us)
        case = cases.log.case[past.rows]
        position = (past.rows - cases.first[case]).astype(np.int32)
        wait_s, pause_us = whole_seconds(past.wait_us), pauses_ahead_us(cases, past.rows)

        columns: tuple[Any, ...] = case, position, wait_s, past.remaining_us, pause_us
        order, codes = self._codes(prefixes, past.rows)
        edges = np.cumsum([len(some) for some in codes])[:-1]
        blocks = map(States, codes, *(np.split(column[order], edges) for column in columns))
        longest = longest_rows(case, wait_s)
        blank = np.zeros((len(longest), 1), np.uint8)
        return [*blocks, States(blank, *(column[longest] for column in columns))]

    def ask(self, cases: Cases, rows: Ints) -> Iterator[BlockQueries]:
        (order, codes), start = self._codes(Prefixes(cases, self.vocabulary), rows), 0
        for block, own in enumerate(codes):
            if len(own):
                weights = np.tile(_weights(self.columns[block]), (len(own), 1))
                yield BlockQueries(block, order[start : start + len(own)], own, weights)
                start += len(own)

    def compare(self, cases: Cases, rows: Ints) -> list[Comparison]:
        prefixes = Prefixes(cases, self.vocabulary)
        columns = self.columns[[*self.partition, 0][prefixes.step[rows[0]]]]
        total = sum(column.weight for column in columns)
        weights: dict[Feature, float] = {}
        titled: dict[str, Feature] = {}  # a column may count as a category, a text and its topics
        for column in columns:
            one = self.features[column.feature]
            one = titled.setdefault(self.vocabulary.title(one), one)
            weights[one] = weights.get(one, 0) + column.weight / total
        # The footprint says much to a reader, even where it weighs nothing.
        for kind in ("step", "conformance", "unexpected", "loops", "handovers"):
            weights.setdefault(Feature(kind), 0.0)
        return [
            Comparison(self.vocabulary.title(feature), weight, prefixes.words(feature, rows))
            for feature, weight in weights.items()
        ]

    def apart(self, cases: Cases, rows: Ints) -> list[tuple[str, Contrast]]:
        """The first case's values that foretell something, in words; the strongest first."""
        prefixes, found = Prefixes(cases, self.vocabulary), []
        block = [*self.partition, 0][prefixes.step[rows[0]]]
        for one in self.contrasts[block] if self.contrasts else ():
            feature = self.features[one.feature]
            if one.low <= prefixes[feature][rows[0]] <= one.high:
                title, value = self.vocabulary.title(feature), prefixes.words(feature, rows[:1])[0]
                if feature.kind != "word":
                    found.append((f"Its {title} is {value or 'empty'}", one))
                elif value == "yes":
                    found.append((f"It has {title}", one))
        return sorted(found, key=lambda pair: -abs(pair[1].rank))

    def importance(self) -> dict[str, float]:
        """Each feature's share of the weight, as a mean over the partitions; the largest first."""
        total: Counter[str] = Counter()
        for column in (c for columns in self.columns for c in columns if c.edges):
            total[self.vocabulary.title(self.features[column.feature])] += column.weight
        return {name: round(weight / total.total(), 4) for name, weight in total.most_common()}

    def split(self, prefixes: Prefixes, rows: Ints) -> list[Ints]:
        """For each partition, the places in `rows` that belong to it."""
        _, order, counts = self._partitions(prefixes, rows)
        return np.split(order, counts.cumsum()[:-1])

    def _partitions(self, prefixes: Prefixes, rows: Ints) -> tuple[Codes, Ints, Ints]:
        """Each row's, the rows by partition, and how many each has."""
        block = np.array([*self.partition, 0], np.uint16)[prefixes.step[rows]]
        counts = np.bincount(block, minlength=max([0, *self.partition]) + 1)
        return block.astype(np.int32), np.argsort(block, kind="stable"), counts

    def _codes(self, prefixes: Prefixes, rows: Ints) -> tuple[Ints, list[Bytes]]:
        """The rows by partition, and each one's codes. A feature takes one pass for all of them."""
        block, order, counts = self._partitions(prefixes, rows)
        widths = np.array([len(columns) for columns in self.columns])
        start, edges = np.empty(len(rows), np.int64), offsets_of(counts * widths)
        start[order] = offsets_of(widths.repeat(counts))[:-1]
        cells = Cells(np.array(rows, np.int64), block, start, np.empty(edges[-1], np.uint8))
        for j in {column.feature for own in counts.nonzero()[0] for column in self.columns[own]}:
            scales, table = self._scales[j]
            if table is None:
                scales.code(self.values(prefixes, j, slice(None)), cells)
            else:
                scales.look_up(table, prefixes[self.features[j]], cells)
        spans = zip(pairwise(edges.tolist()), widths.tolist(), strict=True)
        return order, [cells.codes[start:stop].reshape(-1, width) for (start, stop), width in spans]

    @cached_property
    def _scales(self) -> dict[int, tuple[Scales, Bytes | None]]:
        """Of each feature in use; and for a category, the codes of its values."""
        own, found = defaultdict(list), {}
        for block, columns in enumerate(self.columns):
            for place, column in enumerate(columns):
                own[column.feature].append((block, place, column.edges, column.below))
        for j, some in own.items():
            scales, is_category = (
                Scales.of(len(self.columns), some),
                self.features[j].kind in CATEGORIES,
            )
            found[j] = scales, scales.table(np.array(self.effects[j])) if is_category else None
        return found

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> Self:
        columns = [[Column(*column) for column in columns] for columns in data["columns"]]
        contrasts = [[Contrast(*values) for values in part] for part in data["contrasts"]]
        return super().from_data(data | {"columns": columns, "contrasts": contrasts})


def _weights(columns: list[Column]) -> Bytes:
    return np.array([column.weight for column in columns], np.uint8)
