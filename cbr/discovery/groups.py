"""Compare groups of cases, such as branches, files or windows of time.

Each group gets its own footprint and conformance. Groups are clustered by how often they take each
link, and a group is flagged as odd if the share of its cases that take some link stands out.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbr.data.columns import (
    TIME,
    Codes,
    Flags,
    Floats,
    Ints,
    encode_text,
    from_codes,
    to_arrow,
    to_codes,
    to_nullable_strings,
    to_numpy,
    to_python,
)
from cbr.data.errors import InputError, Option
from cbr.data.infer.roles import match_column
from cbr.data.infer.zones import DAY, SECOND
from cbr.data.log import EventLog
from cbr.data.text import to_jsonable
from cbr.kernels import footprints
from cbr.kernels.backends import Backend
from cbr.kernels.count import count_pairs
from cbr.kernels.count.pairs import CodedEvents, PairCounts
from cbr.sla.clock import Clock
from cbr.sla.conditions import group_rows

from .conformance import ConformanceResult, ReferenceFootprint
from .counts import decode_keys
from .relations import NoiseThreshold, Relations, build_relations, to_link_dicts

STACK_BITS = 1 << 30  # the most bits in one plane; more groups are processed in parts
_MONDAY_US = 4 * DAY
FEW_CASES = 10  # smaller groups differ by chance
SHOWN_GAP, ODD_GAP = 0.05, 0.2  # the gaps in share that are listed, and that can make a group odd
FALSE_ALARM_RATE = 0.01  # the chance that any group of a uniform log is called odd
MANY_GROUPS = 10  # enough to tell how much groups usually vary
OUTLIER_FACTOR = 2  # an odd group's gap is this many times the 80th percentile of all gaps
MAX_LINKS = 500
CLUSTER_DISTANCE = 0.05  # the cosine distance at which clusters stay apart
CLUSTER_SAMPLE = 500
_CLUSTER_BATCH = 20_000


class CaseGrouping(NamedTuple):
    """The group of each case, and the labels of the groups."""

    case_group: Codes
    labels: pa.Table  # a row for each group: `group`, `window`, or both


def group_cases(log: EventLog, by: str | None, window: str | None) -> CaseGrouping:
    """Group cases by their last value in a column, by the window in which they began, or both."""
    axes = {}
    if by is not None:
        axes["group"] = _group_by_column(log, by)
    if window is not None:
        axes["window"] = _group_by_window(log, window)
    shape = [max(len(values), 1) for _, values in axes.values()]
    cells = np.ravel_multi_index([codes for codes, _ in axes.values()], shape)
    used, of_case = np.unique(cells, return_inverse=True)
    places = zip(axes.items(), np.unravel_index(used, shape), strict=True)
    labels = {name: values.take(to_arrow(place)) for (name, (_, values)), place in places}
    return CaseGrouping(of_case.astype(np.int32), pa.table(labels))


def _group_by_column(log: EventLog, wanted: str) -> tuple[Ints, pa.Array]:
    usable = ["resource", *log.attributes]
    if not (column := match_column(wanted, usable)):
        raise InputError(
            f"no column {wanted!r}: give ", Option("by"), f" one of {', '.join(['file', *usable])}"
        )
    latest = from_codes(log.latest_codes(column)[log.offsets[1:] - 1], log.names(column))
    if column == "file":  # two files may differ only in the letter case of their names
        group, names = to_codes(latest).astype(np.int64) + 1, [None, *latest.dictionary.to_pylist()]
    else:
        group, values = group_rows([latest], len(log))
        names = [name for (name,) in values]
    labels = to_nullable_strings(names)
    order = pc.sort_indices(labels)
    return np.argsort(to_numpy(order))[group], labels.take(order)


def _group_by_window(log: EventLog, window: str) -> tuple[Ints, pa.Array]:
    span_us = Clock().duration_us(window)
    if span_us is None or span_us < SECOND:
        raise InputError(
            f"cannot read the window {window!r}: give ", Option("window"), " like 7d or 12h"
        )
    began_us = log.time_us[log.offsets[:-1]]
    starts_us, codes = np.unique(began_us - (began_us - _MONDAY_US) % span_us, return_inverse=True)
    return codes, to_arrow(starts_us).view(TIME)


@dataclass(frozen=True, eq=False)
class GroupFootprints:
    """The footprints of all groups, and how they compare.

    `table` has a row for each group. The links behind a row are converted to names only on demand.
    """

    table: pa.Table
    reference: ReferenceFootprint
    names: list[str]
    links: PairCounts
    triples: PairCounts
    link_counts: LinkCountsByGroup

    @staticmethod
    def from_log(
        log: EventLog, codes: Codes, steps: list[str], groups: CaseGrouping,
        reference: ReferenceFootprint, threshold: NoiseThreshold, finished: Flags,
        backend: Backend = "auto",
    ) -> GroupFootprints:  # fmt: skip
        """Count the links of each group, and compare the groups with the reference and each other.

        Only `finished` cases show how groups differ, since the others have links yet to take.
        """
        keys, names = reference.encode_links(steps)
        n, size = len(names), groups.labels.num_rows
        events = CodedEvents(log.offsets, codes, n, groups=groups.case_group, n_groups=size)
        cases = np.bincount(groups.case_group, minlength=size)
        min_counts = threshold.compute_min_count(cases)
        links = _drop_rare(count_pairs("flow", events, backend), n, min_counts)
        triples = _drop_rare(count_pairs("triple", events, backend), n, min_counts)
        tallies, cosine = _relate_groups(links.keys, triples.keys, keys, n, size, backend)
        group, link = np.divmod(links.keys, n * n)
        total = np.bincount(group, links.counts, size)
        fitting = np.bincount(group, links.counts * np.isin(link, keys), size)
        fitness = fitting / np.maximum(total, 1)
        link_counts = LinkCountsByGroup.from_log(
            log, codes, names, groups.case_group, finished, size
        )
        largest, odd = link_counts.find_odd_groups(fitness)
        if groups.labels.num_columns > 1:
            whole = np.unique(to_codes(encode_text(groups.labels["group"])), return_inverse=True)[1]
            whole_fitness = np.bincount(whole, fitting) / np.maximum(np.bincount(whole, total), 1)
            odd |= link_counts.find_windows_of_odd_groups(whole, whole_fitness)
        expected = tallies.pop("expected")
        columns = {
            "cases": to_arrow(cases),
            "cosine": to_arrow(cosine),
            "fitness": to_arrow(fitness, total > 0),
            "unexpected": to_arrow(tallies["links"] - expected),
            "missing": to_arrow(len(keys) - expected),
            "cluster": to_arrow(cluster_groups(group, link, links.counts, cases)),
            "odd": to_arrow(odd),
            **{name: to_arrow(values) for name, values in tallies.items()},
            "difference": to_arrow(largest, ~np.isnan(largest)),
        }
        labels = {name: groups.labels[name] for name in groups.labels.column_names}
        return GroupFootprints(
            pa.table(labels | columns), reference, names, links, triples, link_counts
        )

    def compute_conformance(self, group: int) -> ConformanceResult:
        """Compare one group with the reference."""
        keys, counts = self._select_group(self.links, group)
        links = dict(zip(decode_keys(keys, self.names), counts.tolist(), strict=True))
        return ConformanceResult.from_links(links, self.reference)

    def find_relations(self, group: int) -> Relations:
        """Return one group's relations, without starts and ends, which are not counted by group."""
        links, triples = (
            self._select_group(pairs, group)[0] for pairs in (self.links, self.triples)
        )
        return build_relations(self.names, links, triples, links[:0], links[:0], "serial")

    def to_dicts(self) -> list[dict[str, Any]]:
        """Return the rows of `table`, with lists of links in place of their counts."""
        rows = to_python(self.table)
        for group, row in enumerate(rows):
            relations = self.find_relations(group)
            row |= self.compute_conformance(group).to_dict()
            row |= {
                kind: to_link_dicts(getattr(relations, kind))
                for kind in ("causal", "parallel", "loops_two")
            }
            row["differences"] = [
                difference.to_dict() for difference in self.link_counts.find_differences(group)
            ]
            row["loops_one"] = relations.loops_one
            if "window" in row:
                row["window"] = to_jsonable(row["window"])
        return rows

    def _select_group(self, pairs: PairCounts, group: int) -> tuple[Ints, Ints]:
        """Return the keys and counts of one group's pairs."""
        space = len(self.names) ** 2
        rows = _slice_groups(pairs.keys, space, group, group + 1)
        return pairs.keys[rows] - group * space, pairs.counts[rows]


def _drop_rare(pairs: PairCounts, n: int, min_counts: Ints) -> PairCounts:
    """Drop the pairs that occur less often than their group's minimum count."""
    keep = pairs.counts >= min_counts[pairs.keys // (n * n)]
    return pairs if keep.all() else PairCounts(*(column[keep] for column in pairs))


def _slice_groups(keys: Ints, space: int, first: int, last: int) -> slice:
    """Return the slice of the sorted keys that belongs to a range of groups."""
    return slice(*np.searchsorted(keys, [first * space, last * space]))


def _relate_groups(
    links: Ints, triples: Ints, reference: Ints, n: int, size: int, backend: Backend
) -> tuple[dict[str, Codes], np.ndarray]:
    """Return the totals of each group's relations, and its cosine to the reference."""
    tallies, cosine = np.empty((len(footprints.TALLIES), size), np.int32), np.empty(size)
    step = max(1, STACK_BITS // (min(n * n, len(links) + len(reference)) + 64))
    for first in range(0, size, step):
        last = min(first + step, size)
        part_links, part_triples = (
            keys[_slice_groups(keys, n * n, first, last)] - first * n * n
            for keys in (links, triples)
        )
        related = footprints.find_relations(
            footprints.build_stack(part_links, part_triples, reference, n, last - first), backend
        )
        tallies[:, first:last], cosine[first:last] = related.tallies, related.cosine
    return dict(zip(footprints.TALLIES, tallies, strict=True)), cosine


class LinkDifference(NamedTuple):
    """A link that a group takes more or less often than the other groups do.

    Attributes:
        cases: The group's finished cases that take the link.
        of: All finished cases of the group.
        others_share: The share of all other finished cases that take the link.
    """

    source: str
    target: str
    cases: int
    of: int
    others_share: float

    def describe(self, group: str) -> str:
        """Return the difference as a sentence about the group with this name."""
        shares = f"{self.cases / self.of:.0%} of cases, the others in {self.others_share:.0%}"
        return f"{group} goes {self.source} → {self.target} in {shares}"

    def to_dict(self) -> dict[str, Any]:
        figures = {"cases": self.cases, "of": self.of, "share": self.cases / self.of}
        return {
            "from": self.source,
            "to": self.target,
            **figures,
            "others_share": self.others_share,
        }


@dataclass(frozen=True, eq=False)
class LinkCountsByGroup:
    """How many cases of each group take each link.

    `group`, `link` and `counts` have an element for each group and link that occur together, sorted
    by group and then by link.
    """

    names: list[str]
    links: Ints  # the sorted keys
    group: Ints
    link: Ints  # indexes into `links`
    counts: Ints
    cases: Ints  # of each group

    @staticmethod
    def from_log(
        log: EventLog, codes: Codes, names: list[str], case_group: Codes, counted: Flags, size: int
    ) -> LinkCountsByGroup:
        """Count the links of the `counted` cases, in `size` groups.

        A case counts only once for a link, so that one that loops does not dominate its group.
        """
        space, case = len(names) ** 2, log.case
        moves = np.flatnonzero((case[1:] == case[:-1]) & counted[case[1:]])
        keys = codes[moves].astype(np.int64) * len(names) + codes[moves + 1]
        keys = np.sort(keys + space * case[moves].astype(np.int64))
        case, key = np.divmod(keys[np.diff(keys, prepend=-1) > 0], space)
        keys, counts = np.unique(
            space * case_group[case].astype(np.int64) + key, return_counts=True
        )
        links, link = np.unique(keys % space, return_inverse=True)
        cases = np.bincount(case_group[counted], minlength=size)
        return LinkCountsByGroup(names, links, keys // space, link, counts, cases)

    @cached_property
    def _totals(self) -> tuple[Any, int]:
        """The number of cases that take each link, and the number of all cases."""
        return np.bincount(self.link, self.counts, len(self.links)), int(self.cases.sum())

    def find_differences(self, group: int, limit: int = 5) -> list[LinkDifference]:
        """Return how a group differs from all other cases, the largest difference first.

        Of two equally large differences, the link that the group takes more often comes first.
        """
        (totals, all_cases), cases = self._totals, int(self.cases[group])
        if cases in (0, all_cases):
            return []
        rows, taking = slice(*self.group.searchsorted([group, group + 1])), np.zeros(len(totals))
        taking[self.link[rows]] = self.counts[rows]
        others = (totals - taking) / (all_cases - cases)
        gap = (taking / cases - others).round(9)
        large = np.flatnonzero(np.abs(gap) >= SHOWN_GAP)
        return [
            LinkDifference(self.names[a], self.names[b], int(taking[i]), cases, float(others[i]))
            for i in large[np.lexsort((-gap[large], -np.abs(gap[large])))][:limit]
            for a, b in [divmod(int(self.links[i]), len(self.names))]
        ]

    def find_odd_groups(self, fitness: Floats) -> tuple[Floats, Flags]:
        """Return each group's largest difference, and whether the group is odd.

        The difference is NaN for a group that is too small. A group is odd if, for some link, it
        differs both from all other cases and from the typical group, by a wide margin and by more
        than chance.
        """
        from scipy.special import ndtri

        (totals, all_cases), large = self._totals, self.cases >= FEW_CASES
        largest, odd = np.full(len(large), np.nan), np.zeros(len(large), np.bool_)
        if not (large & (self.cases < all_cases)).any():
            return largest, odd
        cases, position, largest[large] = self.cases[large], np.cumsum(large) - 1, 0
        rest, by_link = all_cases - cases, np.argsort(self.link, kind="stable")
        edges = self.link[by_link].searchsorted(np.arange(len(totals) + 1))
        common_links = self._find_common_links()
        min_z = -ndtri(FALSE_ALARM_RATE / (2 * len(cases) * max(len(common_links), 1)))
        for link in common_links:
            rows, taking = by_link[edges[link] : edges[link + 1]], np.zeros(len(cases))
            rows = rows[large[self.group[rows]]]
            taking[position[self.group[rows]]] = self.counts[rows]
            others, error = totals[link] - taking, np.sqrt(1 / cases + 1 / rest)
            gap, angle = np.abs(taking / cases - others / rest), _apply_anscombe(taking, cases)
            largest[large] = np.maximum(largest[large], gap)
            apart = (gap >= ODD_GAP) & (
                np.abs(angle - _apply_anscombe(others, rest)) > min_z * error
            )
            if apart.any():
                odd[large] |= apart & _flag_untypical(taking, cases, rest, min_z * error)
        if self.cases[odd].sum() > 0.6 * all_cases:  # two camps: the reference decides
            odd &= (fitness < fitness[odd].max() - 0.02) | (np.ptp(fitness[odd]) <= 0.02)
        return largest, odd

    def find_windows_of_odd_groups(self, whole: Ints, fitness: Floats) -> Flags:
        """Flag the windows in which a group that is odd over all time shows its main difference.

        Cut into windows, such a group would seem too small to stand out, or too common. Here each
        row is one window of the group `whole`, and `fitness` is that of the whole groups.
        """
        width, flags = len(self.links), np.zeros(len(whole), np.bool_)
        keys, merged = np.unique(whole[self.group] * width + self.link, return_inverse=True)
        counts, cases = np.bincount(merged, self.counts), np.bincount(whole, self.cases)
        overall = LinkCountsByGroup(
            self.names,
            self.links,
            *np.divmod(keys, max(width, 1)),
            counts.astype(np.int64),
            cases.astype(np.int64),
        )
        for group in np.flatnonzero(overall.find_odd_groups(fitness)[1]).tolist():
            main = overall.find_differences(group)[0]
            key = self.names.index(main.source) * len(self.names) + self.names.index(main.target)
            rows = self.links[self.link] == key
            taking = np.bincount(self.group[rows], self.counts[rows], len(whole))
            gap = taking / np.maximum(self.cases, 1) - main.others_share
            is_alike = gap * np.sign(main.cases / main.of - main.others_share) >= ODD_GAP
            flags |= (whole == group) & (self.cases > 0) & is_alike
        return flags

    def _find_common_links(self) -> Ints:
        """Return the links that a noticeable share of some large group takes."""
        cases, max_share = self.cases[self.group], np.zeros(len(self.links))
        np.maximum.at(max_share, self.link, self.counts / cases * (cases >= FEW_CASES))
        return np.argsort(-max_share, kind="stable")[
            : min(MAX_LINKS, (max_share >= SHOWN_GAP).sum())
        ]


def _apply_anscombe(taking: Floats, cases: Ints) -> Floats:
    """Apply Anscombe's transform, whose variance is about 1 / cases for any share."""
    return 2 * np.arcsin(np.sqrt((taking + 3 / 8) / (cases + 3 / 4)))


def _flag_untypical(taking: Floats, cases: Ints, rest: Ints, by_chance: Floats) -> Flags:
    """Flag the groups whose share for a link is far from that of the typical group.

    The typical group is that of the median case, so that one outlier does not make the others look
    odd.
    """
    if len(cases) == 1:  # all others are small, and count as one
        return cases < rest
    share, angle = taking / cases, _apply_anscombe(taking, cases)
    order = np.argsort(share, kind="stable")
    low, high = order[np.cumsum(cases[order]).searchsorted(np.array([0.4, 0.6]) * cases.sum())]
    # Of two camps of similar size, the more consistent is typical. If they are equal, neither is.
    lead = abs(share[high] - 0.5) - abs(share[low] - 0.5)
    typical = np.where(share > (share[low] + share[high]) / 2, low, high)
    typical = typical if abs(lead) < SHOWN_GAP else np.full(len(cases), high if lead > 0 else low)
    gap = np.abs(share - share[typical])
    usual = np.quantile(gap, 0.8, method="lower") if len(cases) >= MANY_GROUPS else 0
    return (gap >= max(ODD_GAP, OUTLIER_FACTOR * usual)) & (
        np.abs(angle - angle[typical]) > by_chance
    )


def cluster_groups(group: Ints, link: Ints, counts: Ints, cases: Ints) -> Ints:
    """Return each group's cluster. Clusters are numbered by their cases, the largest first."""
    if len(cases) < 2 or not len(link):
        return np.zeros(len(cases), np.int64)
    labels = _cluster_vectors(
        _build_link_vectors(group, link, counts, np.bincount(group, counts, len(cases)))
    )
    return np.argsort(np.argsort(-np.bincount(labels, cases), kind="stable"))[labels]


def _build_link_vectors(group: Ints, link: Ints, counts: Ints, totals: Any) -> Any:
    """Return a unit vector for each group: the square roots of the shares of its links.

    The cosine of two such vectors is their Bhattacharyya coefficient.
    """
    from scipy.sparse import csr_array

    column = np.searchsorted(np.unique(link), link)
    without_links = np.flatnonzero(totals == 0)  # these resemble only each other
    values = np.append(np.sqrt(counts / totals[group]), np.ones(len(without_links)))
    columns = np.append(column + 1, np.zeros_like(without_links))
    return csr_array((values, (np.append(group, without_links), columns)))


def _cluster_vectors(vectors: Any) -> Ints:
    """Cluster the vectors by average linkage.

    That takes quadratic time, so with many groups only a sample is clustered, and each group then
    joins the nearest cluster.
    """
    from scipy.sparse import csr_array
    from sklearn.cluster import AgglomerativeClustering

    size = vectors.shape[0]
    strangest = np.argsort(vectors @ vectors.mean(axis=0), kind="stable")[:CLUSTER_SAMPLE]
    chosen = np.union1d(
        strangest, np.linspace(0, size - 1, 2 * CLUSTER_SAMPLE).round().astype(np.int64)
    )
    sample = vectors[chosen]
    linkage = AgglomerativeClustering(
        None, metric="precomputed", linkage="average", distance_threshold=CLUSTER_DISTANCE
    )
    labels = linkage.fit_predict(np.maximum(1 - (sample @ sample.T).toarray(), 0))
    if len(chosen) == size:
        return labels
    shares = 1 / np.bincount(labels)[labels]
    centres = (csr_array((shares, (labels, np.arange(len(labels))))) @ sample).T
    if centres.shape[0] * centres.shape[1] < 1 << 24:  # a dense product is much faster
        centres = centres.toarray()
    batches = (vectors[first : first + _CLUSTER_BATCH] for first in range(0, size, _CLUSTER_BATCH))
    return np.concatenate([(batch @ centres).argmax(axis=1) for batch in batches])
