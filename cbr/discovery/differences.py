"""How groups differ in the share of their cases that take each link, and which groups are odd."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from cbr.data.columns import Codes, Flags, Floats, Ints
from cbr.data.log import EventLog

FEW_CASES = 10  # a group of fewer differs by chance
SHOWN_GAP, ODD_GAP = 0.05, 0.2
CHANCE = 0.01  # that any group of a uniform log is odd
MANY_GROUPS = 10  # enough to tell how much groups usually vary
STANDS_OUT = 2  # times as far from the typical group as four in five groups are
MOST_LINKS = 500


class Difference(NamedTuple):
    """Of a group's cases, so many take a link."""

    source: str
    target: str
    cases: int
    of: int
    others_share: float

    def words(self, group: str) -> str:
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
    """For each group and link that occur together, in that order, the cases that take it."""

    names: list[str]
    links: Ints  # the sorted keys
    group: Ints
    link: Ints  # places in `links`
    counts: Ints
    cases: Ints  # of each group

    @staticmethod
    def of(
        log: EventLog, codes: Codes, names: list[str], of_case: Codes, counted: Flags, size: int
    ) -> Takers:
        """A case counts once for a link, so that one that loops does not speak for its group."""
        space, case = len(names) ** 2, log.case
        moves = np.flatnonzero((case[1:] == case[:-1]) & counted[case[1:]])
        keys = codes[moves].astype(np.int64) * len(names) + codes[moves + 1]
        keys = np.sort(keys + space * case[moves].astype(np.int64))
        case, key = np.divmod(keys[np.diff(keys, prepend=-1) > 0], space)
        keys, counts = np.unique(space * of_case[case].astype(np.int64) + key, return_counts=True)
        links, link = np.unique(keys % space, return_inverse=True)
        cases = np.bincount(of_case[counted], minlength=size)
        return Takers(names, links, keys // space, link, counts, cases)

    @cached_property
    def _totals(self) -> tuple[Any, int]:
        return np.bincount(self.link, self.counts, len(self.links)), int(self.cases.sum())

    def differences(self, group: int, most: int = 5) -> list[Difference]:
        """From all other cases, the largest first; of two alike, what the group does more."""
        (totals, everyone), cases = self._totals, int(self.cases[group])
        if cases in (0, everyone):
            return []
        rows, own = slice(*self.group.searchsorted([group, group + 1])), np.zeros(len(totals))
        own[self.link[rows]] = self.counts[rows]
        others = (totals - own) / (everyone - cases)
        gap = (own / cases - others).round(9)
        large = np.flatnonzero(np.abs(gap) >= SHOWN_GAP)
        return [
            Difference(self.names[a], self.names[b], int(own[i]), cases, float(others[i]))
            for i in large[np.lexsort((-gap[large], -np.abs(gap[large])))][:most]
            for a, b in [divmod(int(self.links[i]), len(self.names))]
        ]

    def judged(self, fitness: Floats) -> tuple[Floats, Flags]:
        """Each group's largest difference, NaN for one that is too small; and whether it is odd."""
        from scipy.special import ndtri

        (totals, everyone), large = self._totals, self.cases >= FEW_CASES
        largest, odd = np.full(len(large), np.nan), np.zeros(len(large), np.bool_)
        if not (large & (self.cases < everyone)).any():
            return largest, odd
        cases, place, largest[large] = self.cases[large], np.cumsum(large) - 1, 0
        rest, by_link = everyone - cases, np.argsort(self.link, kind="stable")
        edges, telling = (
            self.link[by_link].searchsorted(np.arange(len(totals) + 1)),
            self._telling(),
        )
        least_z = -ndtri(CHANCE / (2 * len(cases) * max(len(telling), 1)))
        for link in telling:
            rows, own = by_link[edges[link] : edges[link + 1]], np.zeros(len(cases))
            rows = rows[large[self.group[rows]]]
            own[place[self.group[rows]]] = self.counts[rows]
            others, error = totals[link] - own, np.sqrt(1 / cases + 1 / rest)
            gap, angle = np.abs(own / cases - others / rest), _angle(own, cases)
            largest[large] = np.maximum(largest[large], gap)
            apart = (gap >= ODD_GAP) & (np.abs(angle - _angle(others, rest)) > least_z * error)
            if apart.any():
                odd[large] |= apart & _untypical(own, cases, rest, least_z * error)
        if self.cases[odd].sum() > 0.6 * everyone:  # two camps, between which the reference decides
            odd &= (fitness < fitness[odd].max() - 0.02) | (np.ptp(fitness[odd]) <= 0.02)
        return largest, odd

    def _telling(self) -> Ints:
        """The links that a good share of some large group takes."""
        cases, most = self.cases[self.group], np.zeros(len(self.links))
        np.maximum.at(most, self.link, self.counts / cases * (cases >= FEW_CASES))
        return np.argsort(-most, kind="stable")[: min(MOST_LINKS, (most >= SHOWN_GAP).sum())]


def _angle(some: Floats, cases: Ints) -> Floats:
    """Anscombe's transform: its variance is about one over the cases, whatever the share."""
    return 2 * np.arcsin(np.sqrt((some + 3 / 8) / (cases + 3 / 4)))


def _untypical(own: Floats, cases: Ints, rest: Ints, by_chance: Floats) -> Flags:
    """The typical group is that of the median case, so that one stray makes no other look odd."""
    if len(cases) == 1:  # all others are small, and count as one
        return cases < rest
    share, angle = own / cases, _angle(own, cases)
    order = np.argsort(share, kind="stable")
    low, high = order[np.cumsum(cases[order]).searchsorted(np.array([0.4, 0.6]) * cases.sum())]
    # Of two camps of like size, the one that keeps to one way is typical; if both do, neither is.
    lead = abs(share[high] - 0.5) - abs(share[low] - 0.5)
    typical = np.where(share > (share[low] + share[high]) / 2, low, high)
    typical = typical if abs(lead) < SHOWN_GAP else np.full(len(cases), high if lead > 0 else low)
    gap = np.abs(share - share[typical])
    usual = np.quantile(gap, 0.8, method="lower") if len(cases) >= MANY_GROUPS else 0
    return (gap >= max(ODD_GAP, STANDS_OUT * usual)) & (np.abs(angle - angle[typical]) > by_chance)
