"""How groups differ in the share of their cases that take each link, and which groups are odd."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from cbr.data.columns import Codes, Flags, Floats, Ints
from cbr.data.log import EventLog

FEW_CASES = 10  # smaller groups differ by chance
SHOWN_GAP, ODD_GAP = 0.05, 0.2  # the gaps in share that are listed, and that can make a group odd
CHANCE = 0.01  # the chance that any group of a uniform log is called odd
MANY_GROUPS = 10  # enough to tell how much groups usually vary
STANDS_OUT = 2  # an odd group's gap is this many times the 80th percentile of all gaps
MOST_LINKS = 500


class Difference(NamedTuple):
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

    def words(self, group: str) -> str:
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
class Takers:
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
    def of(
        log: EventLog, codes: Codes, names: list[str], case_group: Codes, counted: Flags, size: int
    ) -> Takers:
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
        return Takers(names, links, keys // space, link, counts, cases)

    @cached_property
    def _totals(self) -> tuple[Any, int]:
        """The number of cases that take each link, and the number of all cases."""
        return np.bincount(self.link, self.counts, len(self.links)), int(self.cases.sum())

    def differences(self, group: int, limit: int = 5) -> list[Difference]:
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
            Difference(self.names[a], self.names[b], int(taking[i]), cases, float(others[i]))
            for i in large[np.lexsort((-gap[large], -np.abs(gap[large])))][:limit]
            for a, b in [divmod(int(self.links[i]), len(self.names))]
        ]

    def judged(self, fitness: Floats) -> tuple[Floats, Flags]:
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
        common_links = self._telling()
        min_z = -ndtri(CHANCE / (2 * len(cases) * max(len(common_links), 1)))
        for link in common_links:
            rows, taking = by_link[edges[link] : edges[link + 1]], np.zeros(len(cases))
            rows = rows[large[self.group[rows]]]
            taking[position[self.group[rows]]] = self.counts[rows]
            others, error = totals[link] - taking, np.sqrt(1 / cases + 1 / rest)
            gap, angle = np.abs(taking / cases - others / rest), _angle(taking, cases)
            largest[large] = np.maximum(largest[large], gap)
            apart = (gap >= ODD_GAP) & (np.abs(angle - _angle(others, rest)) > min_z * error)
            if apart.any():
                odd[large] |= apart & _untypical(taking, cases, rest, min_z * error)
        if self.cases[odd].sum() > 0.6 * all_cases:  # two camps: the reference decides
            odd &= (fitness < fitness[odd].max() - 0.02) | (np.ptp(fitness[odd]) <= 0.02)
        return largest, odd

    def _telling(self) -> Ints:
        """Return the links that a noticeable share of some large group takes."""
        cases, max_share = self.cases[self.group], np.zeros(len(self.links))
        np.maximum.at(max_share, self.link, self.counts / cases * (cases >= FEW_CASES))
        return np.argsort(-max_share, kind="stable")[
            : min(MOST_LINKS, (max_share >= SHOWN_GAP).sum())
        ]


def _angle(taking: Floats, cases: Ints) -> Floats:
    """Apply Anscombe's transform, whose variance is about 1 / cases for any share."""
    return 2 * np.arcsin(np.sqrt((taking + 3 / 8) / (cases + 3 / 4)))


def _untypical(taking: Floats, cases: Ints, rest: Ints, by_chance: Floats) -> Flags:
    """Flag the groups whose share for a link is far from that of the typical group.

    The typical group is that of the median case, so that one outlier does not make the others look
    odd.
    """
    if len(cases) == 1:  # all others are small, and count as one
        return cases < rest
    share, angle = taking / cases, _angle(taking, cases)
    order = np.argsort(share, kind="stable")
    low, high = order[np.cumsum(cases[order]).searchsorted(np.array([0.4, 0.6]) * cases.sum())]
    # Of two camps of similar size, the more consistent is typical. If they are equal, neither is.
    lead = abs(share[high] - 0.5) - abs(share[low] - 0.5)
    typical = np.where(share > (share[low] + share[high]) / 2, low, high)
    typical = typical if abs(lead) < SHOWN_GAP else np.full(len(cases), high if lead > 0 else low)
    gap = np.abs(share - share[typical])
    usual = np.quantile(gap, 0.8, method="lower") if len(cases) >= MANY_GROUPS else 0
    return (gap >= max(ODD_GAP, STANDS_OUT * usual)) & (np.abs(angle - angle[typical]) > by_chance)
