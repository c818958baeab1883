"""Features from the columns that are neither numbers nor categories: dates, durations and text."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from cbr.data.columns import Floats, Ints, to_arrow
from cbr.data.infer.roles import column_named
from cbr.data.infer.zones import DAY
from cbr.data.profiles.vocabulary import is_named, stage_of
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
NOT_YET_KNOWN = "the date was not yet known"
_LEAST_EARLY = 0.1  # the share of cases that end before a planned date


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
    """Add the dates that are plans: they mostly lie ahead when they first show, and were known."""
    prefixes, log, added = Prefixes(past, found.vocabulary), past.log, []
    unknown = {}
    for name in [name for name, reason in found.left_out.items() if reason == DATE]:
        until_us = prefixes[Feature("until", name)]
        known = np.flatnonzero(until_us != MISSING)
        first = known[np.diff(log.case[known], prepend=-1) != 0]
        # A date alone means its day's end, so one that only names today is no plan.
        today_us = 0 if _has_clock(past, name) else DAY
        ahead = prefixes.dates_us(name)[first] - log.time_us[first] > today_us
        if len(first) and ahead.mean() > 0.5:
            if _was_known(past, name, first, prefixes.dates_us(name)[first]):
                added += [Feature("until", name), Feature("allowed", name)]
            else:
                unknown[found.vocabulary.title(Feature("until", name))] = NOT_YET_KNOWN
    for name in _names(found):
        values = used_values(log, name)
        if all((spans_us(some, past.rules.clock) > 0).all() for some in (values[:3], values)):
            added.append(Feature("span", name))
    return _adding(found._replace(left_out=found.left_out | unknown), added[: 2 * MOST_DATES])


def _was_known(past: Cases, name: str, rows: Ints, dates_us: Floats) -> bool:
    """Whether these future dates were known at their events, or only recorded when they came.

    What happens to a case happens before its end, but a case that is early ends before its plan.
    """
    is_wanted = name in {column_named(column, past.log.attributes) for column in past.rules.use}
    if is_wanted or is_named("due", name) or is_named("planned", name):
        return True
    if stage_of(name) is not None or is_named("updated", name) or is_named("no_step", name):
        return False
    ends_us = past.log.time_us[past.last[past.log.case[rows]]]
    slack_us = 0 if _has_clock(past, name) else DAY
    return bool((dates_us > ends_us + slack_us).mean() >= _LEAST_EARLY)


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
