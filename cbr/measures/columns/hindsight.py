"""Find hindsight columns: those that were filled in after the events that carry them.

An export often stamps a ticket's final values on all its events, and a model trained on them would
be useless on open cases. The evidence is what cases show at their first event. Less evidence is
needed if the column's name is suspicious, or the cases come from a ticket list.
"""

from __future__ import annotations

import re
from collections.abc import Collection
from functools import cached_property

import numpy as np
import pyarrow as pa

from cbr.cases.cases import Cases
from cbr.data.columns import Flags, Floats, Ints, match_pattern, to_arrow
from cbr.data.infer.cells import is_missing
from cbr.data.infer.roles import match_column
from cbr.data.merge import is_snapshot
from cbr.data.profiles.vocabulary import is_named, is_usual_status
from cbr.measures.features.values import (
    MISSING,
    are_dates,
    are_numbers,
    name_words,
    parse_dates_us,
    parse_numbers,
    used_values,
)
from cbr.sla.rules import CLASSES

HINDSIGHT = "hindsight"  # begins each reason
MOST_CASES = 4000  # finished, and as many open
BY_CHANCE = 0.001
FEW = 5
_OUTCOME = re.compile(
    r"variant|duration|outcome|\b(label|remaining|closed|resolved|end|enddate|late|delayed"
    r"|overdue|breach(ed)?|throughput|cycle time|on ?time|(made|met|within|missed) sla|sla met)\b"
)
_HINT = re.compile(
    r"\b(resolution|status|result|clos(e|ure|ing)|solved|completed?|completion|finished"
    r"|actual|final|spent|satisfaction|csat|fix|root cause|reopens?|reopened)\b"
)
# What is agreed beforehand may well decide how long a case takes.
_AGREED = re.compile(
    r"\b(prio\w*|severity|urgency|impact|due\w*|deadline|target|planned|promised|estimated?)\b"
)


def find_hindsight(sample: Cases, skipped: Collection[str] = ()) -> dict[str, str]:
    """Return the hindsight columns with reasons, apart from those in `use` or `ignore`."""
    rules, names = sample.rules, ["resource", *sorted(sample.log.attributes)]
    settled = {
        match_column(name, names) for name in (*rules.use, *rules.ignore, rules.label) if name
    }
    place = np.where(sample.finished, sample.finished.cumsum(), (~sample.finished).cumsum())
    evidence = _HindsightTests(sample.take(place <= MOST_CASES))
    reasons = {
        name: evidence.find_reason(name) for name in names if name not in {*settled, *skipped}
    }
    return {name: reason for name, reason in reasons.items() if reason}


def duration_concordance(past: Cases, name: str) -> float:
    """Return how well a column's first value orders cases by duration, from 0.5 to 1."""
    return _HindsightTests(past).duration_concordance(name)


def concordance(values: Floats, duration_us: Ints | Floats) -> float:
    """Return how consistently values rise or fall with the durations, from 0.5 to 1.

    This is the share of concordant pairs, or of discordant ones if that is larger. The pairs are
    fixed, so the result is repeatable.
    """
    alike = unlike = 0
    for shift in range(1, min(len(values), 9)):
        sign = np.sign(values - np.roll(values, shift))
        sign *= np.sign(duration_us - np.roll(duration_us, shift))
        alike, unlike = alike + int((sign > 0).sum()), unlike + int((sign < 0).sum())
    return max(alike, unlike) / (alike + unlike) if alike + unlike >= 100 else 0.5


class _HindsightTests:
    """The tests for hindsight on one sample of cases."""

    def __init__(self, cases: Cases) -> None:
        self.cases, self.log, self.ended = cases, cases.log, cases.finished
        self.duration_us = cases.duration_us[self.ended]
        self.snapshot = bool(len(cases)) and is_snapshot(cases.log).mean() > 0.5

    def find_reason(self, name: str) -> str | None:
        """Return the reason why a column is hindsight, or None if it is not."""
        words, values = name_words(name), used_values(self.log, name)
        if not len(values) or not self.ended.any():
            return None
        agreed = bool(_AGREED.search(words))
        is_class = words == "delay" and set(values.to_pylist()) <= set(CLASSES)
        if is_class or (_OUTCOME.search(words) and not (agreed and are_dates(values))):
            return f"{HINDSIGHT}, by its name"
        hinted = bool(_HINT.search(words) or _names_statuses(words, values)) and not agreed
        first = self._first(name)
        strict = (hinted or self.snapshot) and not agreed
        how = self._while_open(first, strict)
        if how == "empty" or (how and not agreed and not are_dates(values)):
            return f"{HINDSIGHT}: it is {how} while cases are open"
        if not agreed:
            if self._tracking(name) > (0.9 if strict else 0.97):
                return f"{HINDSIGHT}: it tracks the duration"
            if self._is_verdict(first[self.ended], strict):
                return f"{HINDSIGHT}: it tells the outcome from the first event"
        if not agreed and self._is_final_count(name, values, first):
            return f"{HINDSIGHT}: it is a count that was taken at the export"
        # A suspicious name is cleared by values that change as cases go on, or by open cases.
        is_untested = self.snapshot or (~self.ended).sum() < 2 * FEW
        if hinted and len(values) > 1 and is_untested and self._is_stamped(name, first):
            return f"{HINDSIGHT}, by its name"
        return None

    def _is_stamped(self, name: str, first: Ints) -> bool:
        """Return whether finished cases show their last value from the start."""
        is_same = self.log.latest_codes(name)[self.cases.last] == first
        is_same = is_same[(first >= 0) & self.ended]
        return bool(len(is_same) and is_same.mean() > 0.95)

    def _is_final_count(self, name: str, values: pa.StringArray, first: Ints) -> bool:
        """Return whether a number counts work that was done later.

        That is so if it is named like such a count, or is much lower in young cases.
        """
        if len(values) < 2 or not match_pattern(values[:1000], r"^\d+(\.0+)?$").mean() > 0.9:
            return False
        if not self._is_stamped(name, first):
            return False
        if is_named("running_count", name):
            return True
        cases = self.cases
        age_us = self.log.time_us.max() - self.log.time_us[cases.first]
        took_us = self.log.time_us[cases.last] - self.log.time_us[cases.first]
        is_young = ~self.ended & (age_us < np.median(took_us[self.ended]) / 2)
        if not self.snapshot or is_young.sum() < 2 * FEW:
            return False
        # The same test would condemn a number that falls with time, so compare with recent cases.
        recent = np.flatnonzero(self.ended)[np.argsort(age_us[self.ended])[: 10 * is_young.sum()]]
        amounts = np.append(parse_numbers(self.log.names(name))[0], np.nan)[first]
        young, done = amounts[is_young][:200], amounts[recent]
        lower = (young[:, None] < done).mean() - (young[:, None] > done).mean()
        return bool(lower > max(0.5, 2.5 / np.sqrt(len(young))))

    def duration_concordance(self, name: str) -> float:
        first = self._first(name)[self.ended] + 1
        counts = np.bincount(first)
        if np.count_nonzero(counts) > max(2, len(first) / 20):
            return self._tracking(name)
        means = np.bincount(first, np.log1p(self.duration_us)) / np.maximum(counts, 1)
        return concordance(means[first], self.duration_us)

    def _first(self, name: str) -> Ints:
        """Return each case's first code in a column; -1 if it is empty or like NA."""
        codes = self.log.codes(name)[self.cases.first].astype(np.int64)
        used = np.unique(codes[codes >= 0])
        blank = used[is_missing(self.log.names(name).take(to_arrow(used)))]
        return np.where(np.isin(codes, blank), -1, codes)

    def _while_open(self, first: Ints, strict: bool) -> str | None:
        """Return "empty" or "different" if open cases stand out so in a column.

        Long cases are more likely to be open, so finished cases are weighted by their duration.
        """
        from scipy.special import bdtrc

        running, ended = first[~self.ended], first[self.ended]
        if not len(running) or len(ended) < 2 * FEW:
            return None

        def is_odd(values: Ints, least: float, usual: float) -> bool:
            count, alike = int(np.isin(running, values).sum()), np.isin(ended, values)
            share = max(np.average(alike, weights=self.duration_us + 1), 1 / len(ended))
            chance = bdtrc(count - 1, len(running), share)
            rare = chance < BY_CHANCE * (50 if strict else 1)
            return bool(count >= least * len(running) and share <= usual and rare)

        empty, blank = float((running < 0).mean()), np.array([-1])
        if is_odd(blank, 0.95, 0.8) or (strict and is_odd(blank, 0.3, 2 * empty - 1 + 0.2)):
            return "empty"
        values, counts = np.unique(running, return_counts=True)
        # Values that a few cases share, as in a column of dates or of names, are new by nature.
        commonest = values[counts >= max(np.sort(counts)[-FEW:][0], min(3, len(running)))]
        foreign = commonest[[(ended == value).mean() < 0.005 for value in commonest]]
        if len(running) >= 3 and is_odd(foreign, 0.25 if strict else 0.5, 0.1):
            return "different"
        return (
            "different"
            if len(running) >= 2 * FEW and is_odd(values[counts == counts.max()][:1], 0.99, 0.7)
            else None
        )

    def _amounts(self, name: str) -> Floats:
        """Return each finished case's first value: a number, or the time to a date."""
        first, rows = self._first(name)[self.ended], self.cases.first[self.ended]
        used, place = np.unique(first[first >= 0], return_inverse=True)
        values, amounts = self.log.names(name).take(to_arrow(used)), np.full(len(first), MISSING)
        if are_numbers(values):
            amounts[first >= 0] = parse_numbers(values)[0][place]
        elif are_dates(values):
            amounts[first >= 0] = parse_dates_us(values, self.cases.rules.zone)[place]
            amounts = np.where(amounts == MISSING, MISSING, amounts - self.log.time_us[rows])
        return amounts

    def _tracking(self, name: str) -> float:
        """Return how closely a numeric or date column follows the duration."""
        amounts = self._amounts(name)
        known = amounts != MISSING
        if len(np.unique(amounts[known])) < FEW:
            return 0.5
        wall_us = self.log.time_us[self.cases.last] - self.log.time_us[self.cases.first]
        return max(
            concordance(amounts[known], took_us[known])
            for took_us in (self.duration_us, wall_us[self.ended])
        )

    @cached_property
    def _terms(self) -> list[tuple[Ints, Floats]]:
        """The ways in which a deadline may be set: each a grouping, and the times taken."""
        took_us, alike = self.duration_us.astype(np.float64), np.zeros(self.ended.sum(), np.int64)
        terms = [(alike, took_us)]
        for name in [n for n in sorted(self.log.attributes) if _AGREED.search(name_words(n))][:FEW]:
            first = self._first(name)[self.ended]
            if len(np.unique(first)) <= 2 * FEW:
                terms.append((first, took_us))
            elif (allowed := self._amounts(name)).max() > 0:
                terms.append((np.where(allowed > 0, 0, -2), took_us / np.maximum(allowed, 1e-9)))
        return terms

    def _is_verdict(self, first: Ints, strict: bool) -> bool:
        """Return whether a few values tell on which side of a deadline cases ended."""
        values, counts = np.unique(first, return_counts=True)
        if not 2 <= len(values) <= FEW:
            return False
        for value in values[(counts >= FEW) & (counts <= len(first) - FEW)]:
            for group, took in self._terms:
                cuts = [
                    _best_threshold(took[group == number], first[group == number] == value)
                    for number in np.unique(group[group > -2])
                ]
                wrong, rarer, gaps = np.sum(cuts, axis=0)
                is_cut = rarer >= 2 * FEW and wrong <= rarer * (0.1 if strict else 0.03)
                if is_cut and (strict or not gaps):
                    return True
        return False


def _names_statuses(words: str, values: pa.StringArray) -> bool:
    """Return whether a column called "state" holds statuses rather than regions."""
    tested = values[:200].to_pylist() if "state" in words.split() else []
    return any(is_usual_status(value) or value.isdigit() for value in tested)


def _best_threshold(took: Floats, flagged: Flags) -> tuple[int, int, bool]:
    """Find the threshold on `took` that best separates the flagged cases from the others.

    Returns the number of cases on its wrong side, the size of the smaller group, and whether it
    lies in a gap. A deadline cuts through a dense range of durations, whereas two kinds of work lie
    apart.
    """
    order = np.argsort(took, kind="stable")
    took, flagged, count = took[order], flagged[order], len(took)
    rarer = int(min(flagged.sum(), count - flagged.sum()))
    places = np.flatnonzero(np.diff(took)) + 1
    if not rarer or not len(places):
        return rarer, rarer, False
    wrong = 2 * flagged.cumsum()[places - 1] - places + count - flagged.sum()
    wrong = np.minimum(wrong, count - wrong)
    at = int(places[wrong.argmin()])
    near = max(2 * FEW, rarer // 4)
    below, above = np.unique(took[:at])[-near:], np.unique(took[at:])[:near]
    return int(wrong.min()), rarer, bool(above[0] - below[-1] > min(np.ptp(below), np.ptp(above)))
