"""List the features that a model may use, and say why the other columns are left out."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbr.cases.cases import Cases
from cbr.cases.steps import encode_steps, lifecycle_varies
from cbr.data.columns import Floats, Ints, stable_hash, to_arrow, to_numpy
from cbr.data.infer.roles import match_column
from cbr.data.infer.zones import DAY, SECOND
from cbr.data.log import EventLog
from cbr.data.profiles.vocabulary import find_stage, is_named
from cbr.discovery.counts import find_frequent_links
from cbr.kernels.count import count_links
from cbr.measures.features import text
from cbr.measures.features.prefixes import Feature, PrefixFeatures, Vocabulary
from cbr.measures.features.target_encoding import group_positions, mid_rank
from cbr.measures.features.values import (
    MISSING,
    are_dates,
    are_numbers,
    is_prose,
    name_words,
    parse_durations_us,
    parse_numbers,
    used_values,
)

from .hindsight import concordance, find_hindsight

MAX_STEPS = 60
MAX_LINKS = 32
MAX_VALUES = 2000
DATE, ID = "a date", "an id"  # reasons that are lifted if a column holds due dates or text
MOST_DATES = 4
MOST_TEXTS = 3
NOT_YET_KNOWN = "the date was not yet known"
_LEAST_EARLY = 0.1  # the share of cases that end before a planned date
MOST_COLUMNS = 32
MOST_CASES = 3000
BINS = 8
DATING = 0.6  # of the variance in when cases began
WEAK = "says less than the other columns"


class CandidateFeatures(NamedTuple):
    """The features to choose from, with the reason for each column that is left out."""

    vocabulary: Vocabulary
    features: list[Feature]
    left_out: dict[str, str]  # a column, and the reason


def find_basic_features(sample: Cases, barred: Mapping[str, str]) -> CandidateFeatures:
    """List the features of steps, numbers and categories, given finished cases.

    `barred` has the columns that are already left out, each with the reason.
    """
    log = sample.log
    with_lifecycle = lifecycle_varies(log)
    step, names = encode_steps(log, with_lifecycle)
    keys, counts = count_links(log.offsets, step, len(names))
    kinds = ["elapsed", "gap", "length", "step", "previous", "weekday"]
    left_out, values = {}, {}
    # Local midnights fall on a few times of day in UTC, with daylight saving.
    if len(np.unique(log.time_us % DAY)) > 3 or (log.time_us % (900 * SECOND)).any():
        kinds.append("hour")
    else:
        left_out["hour"] = "the log has only dates"
    kinds += ["loops", "unexpected", "conformance"] + ["paused"] * bool(sample.rules.pause)
    ignored = (match_column(name, ["resource", *log.attributes]) for name in sample.rules.ignore)
    barred = {**barred, **{name: "--ignore" for name in ignored if name}}
    if "resource" in barred:
        left_out["resource"] = barred["resource"]
    elif len(np.unique(log.codes("resource"))) > 1:
        kinds += ["resource", "handovers", "resources"]
        values["resource"] = _commonest_values(sample, "resource")
    features = [Feature(kind) for kind in kinds]
    for name in sorted(log.attributes):
        if log.column(name).null_count == len(log.case):
            continue
        kind = barred.get(name) or _kind(sample, name)
        if kind == "category":
            values[name] = _commonest_values(sample, name)
        if kind in ("category", "number"):
            features.append(Feature(kind, name))
        else:
            left_out[name] = kind
    features += [Feature("count", code) for code in _top(np.bincount(step), MAX_STEPS).tolist()]
    features += [Feature("link", key) for key in keys[_top(counts, MAX_LINKS)].tolist()]
    reference = find_frequent_links(log.offsets, step, len(names)).tolist()
    return CandidateFeatures(
        Vocabulary(with_lifecycle, names, reference, values), features, left_out
    )


def _kind(sample: Cases, name: str) -> str:
    """Return `number`, `category`, or the reason to leave the attribute out."""
    log, rules = sample.log, sample.rules
    if rules.label and name == match_column(rules.label, log.attributes):
        return "the label"
    words, texts = name_words(name), used_values(log, name)
    if len(texts) + bool((log.codes(name)[sample.first] < 0).any()) < 2:
        return "constant"
    if are_dates(texts):
        return DATE
    for core in ("activity", "resource"):
        column, core_column = log.column(name), log.column(core)
        if all(
            column[:n].cast("string").equals(core_column[:n].cast("string")) for n in (100, None)
        ):
            return f"repeats the {core}"
    if are_numbers(texts) and not words.endswith((" id", " key")) and words != "id":
        return "number"
    wanted = name in {match_column(used, log.attributes) for used in rules.use}
    return "category" if wanted or len(texts) < max(3, len(sample) / 2) else ID


def _commonest_values(sample: Cases, name: str) -> list[str]:
    codes, names = sample.log.codes(name), sample.log.names(name)
    counts = np.bincount(codes[codes >= 0], minlength=len(names))
    by_name = to_numpy(pc.sort_indices(names)).astype(np.int64)
    return sorted(names.take(to_arrow(by_name[_top(counts[by_name], MAX_VALUES)])).to_pylist())


def _top(counts: Ints, most: int) -> Ints:
    order = np.argsort(-counts, kind="stable")[:most]
    return order[counts[order] > 0]


def find_features(sample: Cases, left_out: Mapping[str, str] | None = None) -> CandidateFeatures:
    """List all usable features of a sample of open and finished cases.

    `left_out` reuses the columns that a larger sample has ruled out, which saves testing them
    again.
    """
    past = sample.precedents()
    features = find_basic_features(past, barred_columns(sample) if left_out is None else left_out)
    return _with_texts(past, _with_dates(past, features)) if len(past) else features


def barred_columns(sample: Cases) -> dict[str, str]:
    """Return the columns that are too weak or are hindsight, each with the reason."""
    weak = weak_columns(sample, sorted(sample.log.attributes))
    return weak | find_hindsight(sample, weak)


def _with_dates(past: Cases, candidates: CandidateFeatures) -> CandidateFeatures:
    """Add the dates that are plans: they mostly lie ahead when they first show, and were known."""
    prefixes, log, added = PrefixFeatures(past, candidates.vocabulary), past.log, []
    unknown = {}
    for name in [name for name, reason in candidates.left_out.items() if reason == DATE]:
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
                unknown[candidates.vocabulary.title(Feature("until", name))] = NOT_YET_KNOWN
    for name in _text_columns(candidates):
        values = used_values(log, name)
        if all(
            (parse_durations_us(tested, past.rules.clock) > 0).all()
            for tested in (values[:3], values)
        ):
            added.append(Feature("span", name))
    return _with_features(
        candidates._replace(left_out=candidates.left_out | unknown), added[: 2 * MOST_DATES]
    )


def _was_known(past: Cases, name: str, rows: Ints, dates_us: Floats) -> bool:
    """Return whether these future dates were plans, rather than recorded when they came.

    A recorded date lies before the case's end, whereas a case that finishes early ends before its
    plan.
    """
    is_wanted = name in {match_column(column, past.log.attributes) for column in past.rules.use}
    if is_wanted or is_named("due", name) or is_named("planned", name):
        return True
    if find_stage(name) is not None or is_named("updated", name) or is_named("no_step", name):
        return False
    ends_us = past.log.time_us[past.last[past.log.case[rows]]]
    slack_us = 0 if _has_clock(past, name) else DAY
    return bool((dates_us > ends_us + slack_us).mean() >= _LEAST_EARLY)


def _has_clock(past: Cases, name: str) -> bool:
    return any(":" in value for value in used_values(past.log, name)[:100].to_pylist())


def _with_texts(past: Cases, candidates: CandidateFeatures) -> CandidateFeatures:
    """Add the words and topics of the columns that hold prose."""
    log, added, vocabulary = past.log, [], candidates.vocabulary
    terms: dict[str, list[str]] = {}
    words: list[list[Any]] = []
    topics: list[list[Any]] = []
    prose = [
        name
        for name in _text_columns(candidates)
        if is_prose(used_values(log, name), name not in vocabulary.values)
    ]
    for name in prose[:MOST_TEXTS]:
        codes = log.latest_codes(name)[np.maximum(past.last - 1, past.first)]
        texts = log.names(name).take(to_arrow(codes[codes >= 0]))
        if not (known := text.choose_terms(texts)):
            continue
        terms[name], held = known, text.term_matrix(texts, known)[:-1]
        added.append(Feature("text", name))
        for term in text.select_predictive_terms(held, mid_rank(past.duration_us[codes >= 0])):
            added.append(Feature("word", len(words)))
            words.append([name, term])
        for axis in text.find_topics(held, known) if not topics else ():
            added.append(Feature("topic", len(topics)))
            topics.append([name, axis])
    vocabulary = replace(vocabulary, terms=terms, words=words, topics=topics)
    return _with_features(candidates._replace(vocabulary=vocabulary), added)


def _text_columns(candidates: CandidateFeatures) -> list[str]:
    """Return the columns that look like ids, and then those of categories."""
    ids = [name for name, reason in candidates.left_out.items() if reason == ID]
    return ids + [feature.of for feature in candidates.features if feature.kind == "category"]


def _with_features(candidates: CandidateFeatures, features: list[Feature]) -> CandidateFeatures:
    used = {feature.of for feature in features}
    left_out = {name: reason for name, reason in candidates.left_out.items() if name not in used}
    return CandidateFeatures(candidates.vocabulary, candidates.features + features, left_out)


def weak_columns(sample: Cases, names: list[str]) -> dict[str, str]:
    """Return the columns to drop. Texts, dates and columns in `use` are always kept."""
    if len(names) <= MOST_COLUMNS or not len(past := sample.precedents()):
        return {}
    cases = past.take(np.arange(min(len(past), MOST_CASES)))
    log = cases.log
    drawn = (stable_hash(log.ids) % np.maximum(log.lengths - 1, 1).astype(np.uint64)).astype(int)
    rows, target = cases.first + drawn, np.zeros(len(cases))
    left_us = cases.duration_us - cases.elapsed_us[rows]
    for at in group_positions(log.codes("activity")[rows]):
        target[at] = mid_rank(left_us[at]) - 0.5
    kept, strength = {match_column(name, names) for name in past.rules.use}, {}
    for name in names:
        group, values, binned = _groups(log, name, rows)
        if not binned and (are_dates(values) or is_prose(values, len(values) > len(cases) / 2)):
            continue
        strength[name] = np.inf if name in kept else explained_variance(group, target)
    return dict.fromkeys(sorted(strength, key=lambda n: (-strength[n], n))[MOST_COLUMNS:], WEAK)


def reveals_date(sample: Cases, name: str) -> bool:
    """Return whether a column reveals when a case began, as a version number does."""
    rows = np.maximum(sample.last - 1, sample.first)[:MOST_CASES]
    began = mid_rank(sample.log.time_us[sample.first[:MOST_CASES]])
    known = sample.log.latest_codes(name)[rows] >= 0
    group, _, binned = _groups(sample.log, name, rows)
    if binned:  # a number tells the date by growing with it
        return 2 * concordance(group[known].astype(float), began[known]) - 1 > DATING
    return any(
        explained_variance(group[at], began[at]) > DATING
        for at in (known, known | True)
        if at.any()
    )


def _groups(log: EventLog, name: str, rows: Ints) -> tuple[Ints, pa.StringArray, bool]:
    """Group events by their latest value in a column.

    Returns each event's group, the distinct values, and whether those are numbers that were binned.
    """
    used, group = np.unique(log.latest_codes(name)[rows], return_inverse=True)
    values = log.names(name).take(to_arrow(used[used >= 0]))
    if len(values) <= BINS or not are_numbers(values):
        return group, values, False
    amounts = np.append(np.full((used < 0).sum(), -np.inf), parse_numbers(values)[0])
    return (mid_rank(amounts[group]) * BINS).astype(np.int64), values, True


def explained_variance(group: Ints, target: Floats) -> float:
    """Return the share of the target's variance that the groups explain beyond chance."""
    counts, centred = np.bincount(group), target - target.mean()
    total, groups = float((centred**2).sum()), int(np.count_nonzero(counts))
    between = float((np.bincount(group, centred) ** 2 / np.maximum(counts, 1)).sum())
    within = (total - between) / max(1, len(group) - groups)
    return (
        round((between - (groups - 1) * within) / total, 9) if total and groups < len(group) else 0
    )
