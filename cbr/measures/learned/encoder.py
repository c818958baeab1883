"""The encoder of `learned`, which compares an open case with the states of finished ones.

States are divided into *partitions* by their last step. Each partition has its own features and
weights, and is a block of the index.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from cbr.cases.cases import Cases
from cbr.data.columns import Codes, Floats, Ints
from cbr.data.errors import InputError, Option
from cbr.data.log import to_offsets
from cbr.data.text import quote_text
from cbr.kernels.coding import CodeBuffer, QuantileScales
from cbr.measures.features.prefixes import CATEGORIES, Feature, PrefixFeatures
from cbr.measures.features.target_encoding import FeatureSet, group_positions, mid_rank
from cbr.measures.measure import (
    BlockQueries,
    Bytes,
    Comparison,
    States,
    pauses_ahead_us,
    select_longest_waits,
    whole_seconds,
)
from cbr.measures.weights import Weights, as_bytes

BANDS = 5  # of a number with many values
FEW_VALUES = 12
LEAST_CASES = 8
BEYOND_CHANCE = 3.5  # standard errors
LEAST_RATIO = 1.2
MAX_CONTRASTS = 24  # for one feature and step


class FeatureCoding(NamedTuple):
    """How one feature becomes a byte: its rank among the states of a partition."""

    feature: int  # a place in `LearnedEncoder.features`
    weight: int
    edges: list[float]  # the distinct values among 255 quantiles
    below: list[int]  # how many quantiles lie below each edge, and then 255

    @staticmethod
    def from_values(feature: int, values: Floats) -> FeatureCoding:
        """Learn the ranks from a feature's values. The weight is set later."""
        quantiles = np.sort(values)[(2 * np.arange(255) + 1) * len(values) // 510]
        edges, below = np.unique(quantiles, return_index=True)
        return FeatureCoding(feature, 0, edges.tolist(), [*below.tolist(), 255])

    def code(self, values: Floats) -> Bytes:
        return QuantileScales.from_edges(1, [(0, 0, self.edges, self.below)]).build_table(values)[0]


class PastStates(NamedTuple):
    """The states of finished cases: every event but the last, unless inactivity ended the case."""

    rows: Ints
    wait_us: Ints
    remaining_us: Ints

    @staticmethod
    def from_cases(cases: Cases, since_us: int | None = None) -> PastStates:
        keep, wait_us = np.ones(len(cases.log.case), np.bool_), cases.wait_us
        keep[cases.last] = False
        if quiet_us := cases.rules.quiet_us:
            quiet = cases.last[cases.ended_quietly]
            wait_us = wait_us.copy()
            keep[quiet], wait_us[quiet] = True, quiet_us
        rows = np.flatnonzero(keep if since_us is None else keep & (cases.log.time_us >= since_us))
        case = cases.log.case[rows]
        return PastStates(rows, wait_us[rows], cases.duration_us[case] - cases.elapsed_us[rows])

    def to_states(self, cases: Cases, codes: Bytes) -> States:
        """Return them as the rows of an index, with these codes."""
        case = cases.log.case[self.rows]
        position = (self.rows - cases.first[case]).astype(np.int32)
        wait_s, pause_us = whole_seconds(self.wait_us), pauses_ahead_us(cases, self.rows)
        return States(codes, case, position, wait_s, self.remaining_us, pause_us)


@dataclass(frozen=True)
class LearnedEncoder(FeatureSet):
    """Encodes each state by the features that matter after its last step.

    After the partitions' blocks comes one with each case's longest wait. It supplies precedents to
    a case that has been idle for longer than most others at its step.
    """

    name: ClassVar[str] = "learned"

    partition: list[int]  # for each step; partition 0 pools the rare and the unseen steps
    columns: list[list[FeatureCoding]]  # for each partition
    left_out: dict[str, str]
    dormant_us: int | None
    contrasts: list[list[Contrast]] = field(default_factory=list)  # for each partition
    since_us: int | None = None  # in an export cut to a window, earlier states are no precedents

    def typical_weights(self) -> list[Bytes | None]:
        return [*(_weights(columns) for columns in self.columns), None]

    def encode_precedents(self, cases: Cases) -> list[States]:
        prefixes = PrefixFeatures(cases, self.vocabulary)
        past = PastStates.from_cases(cases, self.since_us)
        states = past.to_states(cases, np.empty((len(past.rows), 0), np.uint8))
        order, codes = self._codes(prefixes, past.rows)
        edges = np.cumsum([len(block_codes) for block_codes in codes])[:-1]
        blocks = map(States, codes, *(np.split(column[order], edges) for column in states[1:]))
        return [*blocks, select_longest_waits(states)]

    def encode_queries(self, cases: Cases, rows: Ints) -> Iterator[BlockQueries]:
        (order, codes), start = self._codes(PrefixFeatures(cases, self.vocabulary), rows), 0
        for block, block_codes in enumerate(codes):
            if len(block_codes):
                weights = np.tile(_weights(self.columns[block]), (len(block_codes), 1))
                yield BlockQueries(
                    block, order[start : start + len(block_codes)], block_codes, weights
                )
                start += len(block_codes)

    def compare(self, cases: Cases, rows: Ints) -> list[Comparison]:
        prefixes = PrefixFeatures(cases, self.vocabulary)
        columns = self.columns[[*self.partition, 0][prefixes.step[rows[0]]]]
        total = sum(column.weight for column in columns)
        weights: dict[Feature, float] = {}
        titled: dict[str, Feature] = {}  # a column may count as a category, a text and its topics
        for column in columns:
            shown = self.features[column.feature]
            shown = titled.setdefault(self.vocabulary.title(shown), shown)
            weights[shown] = weights.get(shown, 0) + column.weight / total
        # The footprint says much to a reader, even where it weighs nothing.
        for kind in ("step", "conformance", "unexpected", "loops", "handovers"):
            weights.setdefault(Feature(kind), 0.0)
        return [
            Comparison(
                self.vocabulary.title(feature), weight, prefixes.format_values(feature, rows)
            )
            for feature, weight in weights.items()
        ]

    def describe_contrasts(self, cases: Cases, rows: Ints) -> list[tuple[str, Contrast]]:
        """Describe the first case's values that predict the time left, strongest first."""
        prefixes, sentences = PrefixFeatures(cases, self.vocabulary), []
        block = [*self.partition, 0][prefixes.step[rows[0]]]
        for contrast in self.contrasts[block] if self.contrasts else ():
            feature = self.features[contrast.feature]
            if contrast.low <= prefixes[feature][rows[0]] <= contrast.high:
                title = self.vocabulary.title(feature)
                value = prefixes.format_values(feature, rows[:1])[0]
                if feature.kind != "word":
                    sentences.append((f"Its {title} is {value or 'empty'}", contrast))
                elif value == "yes":
                    sentences.append((f"It has {title}", contrast))
        return sorted(sentences, key=lambda pair: -abs(pair[1].rank))

    def importance(self) -> dict[str, float]:
        """Return each feature's mean share of the weight, the largest first."""
        total: Counter[str] = Counter()
        for column in (c for columns in self.columns for c in columns if c.edges):
            total[self.vocabulary.title(self.features[column.feature])] += column.weight
        return {name: round(weight / total.total(), 4) for name, weight in total.most_common()}

    def split(self, prefixes: PrefixFeatures, rows: Ints) -> list[Ints]:
        """Return, for each partition, the positions in `rows` that belong to it."""
        _, order, counts = self._partitions(prefixes, rows)
        return np.split(order, counts.cumsum()[:-1])

    def _partitions(self, prefixes: PrefixFeatures, rows: Ints) -> tuple[Codes, Ints, Ints]:
        """Return each row's partition, the rows sorted by it, and their counts."""
        block = np.array([*self.partition, 0], np.uint16)[prefixes.step[rows]]
        counts = np.bincount(block, minlength=max([0, *self.partition]) + 1)
        return block.astype(np.int32), np.argsort(block, kind="stable"), counts

    def _codes(self, prefixes: PrefixFeatures, rows: Ints) -> tuple[Ints, list[Bytes]]:
        """Return the rows sorted by partition, and each partition's codes.

        Each feature is coded for all partitions in one pass.
        """
        block, order, counts = self._partitions(prefixes, rows)
        widths = np.array([len(columns) for columns in self.columns])
        start, edges = np.empty(len(rows), np.int64), to_offsets(counts * widths)
        start[order] = to_offsets(widths.repeat(counts))[:-1]
        cells = CodeBuffer(np.array(rows, np.int64), block, start, np.empty(edges[-1], np.uint8))
        for j in {column.feature for used in counts.nonzero()[0] for column in self.columns[used]}:
            scales, table = self._scales[j]
            if table is None:
                scales.encode(self.values(prefixes, j, slice(None)), cells)
            else:
                scales.look_up(table, prefixes[self.features[j]], cells)
        spans = zip(pairwise(edges.tolist()), widths.tolist(), strict=True)
        return order, [cells.codes[start:stop].reshape(-1, width) for (start, stop), width in spans]

    @cached_property
    def _scales(self) -> dict[int, tuple[QuantileScales, Bytes | None]]:
        """The scales of each feature in use, and for a category its values' codes."""
        by_feature, result = defaultdict(list), {}
        for block, columns in enumerate(self.columns):
            for place, column in enumerate(columns):
                by_feature[column.feature].append((block, place, column.edges, column.below))
        for j, uses in by_feature.items():
            scales = QuantileScales.from_edges(len(self.columns), uses)
            is_category = self.features[j].kind in CATEGORIES
            result[j] = (
                scales,
                scales.build_table(np.array(self.effects[j])) if is_category else None,
            )
        return result

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> Self:
        columns = [[FeatureCoding(*column) for column in columns] for columns in data["columns"]]
        contrasts = [[Contrast(*values) for values in part] for part in data["contrasts"]]
        return super().from_data(data | {"columns": columns, "contrasts": contrasts})


def _weights(columns: list[FeatureCoding]) -> Bytes:
    return np.array([column.weight for column in columns], np.uint8)


@dataclass(frozen=True)
class WeightedEncoder(LearnedEncoder):
    """The encoder under a user's own weights, which may bring in further features."""

    name: ClassVar[str] = "learned-weighed"  # its index lies beside the usual one


def apply_user_weights(encoder: LearnedEncoder, past: Cases, weights: Weights) -> WeightedEncoder:
    """Apply a user's weights. The learned ones are shares that sum to 1 in each partition."""
    titles = [encoder.vocabulary.title(feature) for feature in encoder.features]
    named = weights.named(list(dict.fromkeys([*titles, *encoder.left_out])), "feature")
    for name, weight in named.items():
        if weight and name not in titles:
            raise InputError(
                Option("weights"), f": {quote_text(name)} is left out ({encoder.left_out[name]})"
            )
    if not any(named.values()) and (not weights.others or named.keys() >= set(titles)):
        raise InputError(Option("weights"), ": at least one feature must be above 0")
    user_weights = {j: named[t] / titles.count(t) for j, t in enumerate(titles) if t in named}
    prefixes = PrefixFeatures(past, encoder.vocabulary)
    rows = PastStates.from_cases(past).rows
    columns = []
    for usual, at in zip(encoder.columns, encoder.split(prefixes, rows), strict=True):
        known = {column.feature: column for column in usual if column.edges}
        total = sum(column.weight for column in usual)
        shares = {j: weights.others * column.weight / total for j, column in known.items()}
        for j, weight in user_weights.items() if len(at) else ():
            known[j] = known.get(j) or FeatureCoding.from_values(
                j, encoder.values(prefixes, j, rows[at])
            )
            shares[j] = weight
        heaviest = sorted(shares, key=lambda j: -shares[j])[:256]
        coded = as_bytes(np.array([[shares[j] for j in heaviest]]))[0].tolist()
        kept = [known[j]._replace(weight=w) for j, w in zip(heaviest, coded, strict=True) if w]
        columns.append(kept or [FeatureCoding(0, 255, [], [255])])  # all states are alike
    data = {entry.name: getattr(encoder, entry.name) for entry in fields(encoder)}
    return replace(WeightedEncoder(**data), columns=columns)


class Contrast(NamedTuple):
    """A range of one feature's values, and the time left with it and without it."""

    feature: int
    low: float  # the values, or the one code of a category
    high: float
    cases: int
    left_us: float  # the median
    others_us: float
    rank: float  # of their time left, from -0.5 to 0.5


def find_contrasts(
    feature: int, values: Floats, is_category: bool, case: Codes, left_us: Ints
) -> list[Contrast]:
    """Find one feature's contrasts among the states of one step, ordered by case."""
    group, results, rank = values, [], mid_rank(left_us) - 0.5
    if not is_category and len(np.unique(values)) > FEW_VALUES:
        group = np.floor(mid_rank(values) * BANDS)
    for at in group_positions(group):
        if not LEAST_CASES <= len(at) <= len(values) - LEAST_CASES or (
            is_category and group[at[0]] < 0
        ):
            continue
        cases, mean = 1 + int(np.count_nonzero(np.diff(case[at]))), float(rank[at].mean())
        error = np.sqrt((1 - len(at) / len(values)) / 12 / cases)
        if abs(mean) > BEYOND_CHANCE * error:
            own_median_us = float(np.median(left_us[at]))
            others_median_us = float(np.median(np.delete(left_us, at)))
            if (
                (own_median_us > LEAST_RATIO * others_median_us)
                if mean > 0
                else (others_median_us > LEAST_RATIO * own_median_us)
            ):
                low, high = float(values[at].min()), float(values[at].max())
                results.append(
                    Contrast(
                        feature, low, high, cases, own_median_us, others_median_us, round(mean, 4)
                    )
                )
    return sorted(results, key=lambda contrast: -contrast.cases)[:MAX_CONTRASTS]
