"""Features from the columns that are neither numbers nor categories: dates, durations and text."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from cbr.data.columns import to_arrow
from cbr.data.infer.zones import DAY
from cbr.measures.features import text
from cbr.measures.features.effects import mid_rank
from cbr.measures.features.prefixes import Feature, Prefixes
from cbr.measures.features.values import MISSING, is_prose, spans_us, used_values
from cbr.model.cases import Cases

from .candidates import DATE, ID, Candidates, candidates
from .hindsight import hindsight
from .screening import weak_columns

MOST_DATES = 4
MOST_TEXTS = 3


def screened(sample: Cases, left_out: Mapping[str, str] | None = None) -> Candidates:
    """All features, from open and finished cases: no hindsight, and only so many columns.
    What a larger sample has `left_out` saves asking again."""
    past = sample.precedents()
    found = candidates(past, barred_columns(sample) if left_out is None else left_out)
    return _with_texts(past, _with_dates(past, found)) if len(past) else found


def barred_columns(sample: Cases) -> dict[str, str]:
    weak = weak_columns(sample.precedents(), sorted(sample.log.attributes))
    return weak | hindsight(sample, weak)


def _with_dates(past: Cases, found: Candidates) -> Candidates:
    """A date that mostly lies ahead when it first shows is a plan."""
    prefixes, log, added = Prefixes(past, found.vocabulary), past.log, []
    for name in [name for name, reason in found.left_out.items() if reason == DATE]:
        until_us = prefixes[Feature("until", name)]
        known = np.flatnonzero(until_us != MISSING)
        first = known[np.diff(log.case[known], prepend=-1) != 0]
        # A date alone means its day's end, so one that only names today is no plan.
        today_us = 0 if _has_clock(past, name) else DAY
        ahead = prefixes.dates_us(name)[first] - log.time_us[first] > today_us
        if len(first) and ahead.mean() > 0.5:
            added += [Feature("until", name), Feature("allowed", name)]
    for name in _names(found):
        values = used_values(log, name)
        if all((spans_us(some, past.rules.clock) > 0).all() for some in (values[:3], values)):
            added.append(Feature("span", name))
    return _adding(found, added[: 2 * MOST_DATES])


def _has_clock(past: Cases, name: str) -> bool:
    return any(":" in value for value in used_values(past.log, name)[:100].to_pylist())


def _with_texts(past: Cases, found: Candidates) -> Candidates:
    log, added, vocabulary = past.log, [], found.vocabulary
    terms: dict[str, list[str]] = {}
    words: list[list[Any]] = []
    topics: list[list[Any]] = []
    prose = [
        name
        for name in _names(found)
        if is_prose(used_values(log, name), name not in vocabulary.values)
    ]
    for name in prose[:MOST_TEXTS]:
        codes = log.latest(name)[np.maximum(past.last - 1, past.first)]
        texts = log.names(name).take(to_arrow(codes[codes >= 0]))
        if not (known := text.terms_of(texts)):
            continue
        terms[name], held = known, text.holding(texts, known)[:-1]
        added.append(Feature("text", name))
        for term in text.telling(held, mid_rank(past.duration_us[codes >= 0])):
            added.append(Feature("word", len(words)))
            words.append([name, term])
        for axis in text.topics(held, known) if not topics else ():
            added.append(Feature("topic", len(topics)))
            topics.append([name, axis])
    vocabulary = replace(vocabulary, terms=terms, words=words, topics=topics)
    return _adding(found._replace(vocabulary=vocabulary), added)


def _names(found: Candidates) -> list[str]:
    """Of the ids, and then of the categories."""
    ids = [name for name, reason in found.left_out.items() if reason == ID]
    return ids + [feature.of for feature in found.features if feature.kind == "category"]


def _adding(found: Candidates, features: list[Feature]) -> Candidates:
    used = {feature.of for feature in features}
    left_out = {name: reason for name, reason in found.left_out.items() if name not in used}
    return Candidates(found.vocabulary, found.features + features, left_out)
