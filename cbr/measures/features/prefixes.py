"""The features of a case at each of its events: times, attributes and the steps so far."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cbr.cases.cases import Cases
from cbr.cases.steps import encode_steps
from cbr.data.columns import (
    Codes,
    Flags,
    Floats,
    Ints,
    find_positions,
    from_codes,
    to_codes,
    to_strings,
    trim_dictionary,
)
from cbr.data.infer.zones import DAY
from cbr.data.log import EventLog
from cbr.kernels.count import prefix
from cbr.sla.clock import since_midnight_us, since_monday_us

from .text import PART, term_matrix
from .values import MISSING, parse_dates_us, parse_durations_us, parse_numbers

CATEGORIES = ("step", "previous", "resource", "category")
DATES = ("until", "allowed", "span")
TEXTS = ("text", "word", "topic")
_OF_COLUMN = {"until": "time to {}", "allowed": "time allowed by {}", "span": "time allowed by {}"}
_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_TITLES = {
    "elapsed": "time since the start",
    "gap": "time before the last event",
    "length": "events",
    "step": "last step",
    "previous": "step before",
    "resource": "last resource",
    "resources": "distinct resources",
    "unexpected": "unexpected links",
}


class Feature(NamedTuple):
    """A kind of feature, and what it is about.

    `of` is an attribute's name, a step's code, a link's key, or the position of a word or topic.
    """

    kind: str
    of: Any = None


@dataclass(frozen=True)
class Vocabulary:
    """The names seen in training. A code is a position in these lists, or -1 if unknown."""

    with_lifecycle: bool
    steps: list[str]
    reference: list[int]  # the keys of the frequent links
    values: dict[str, list[str]]  # of the resource and of each categorical attribute
    terms: dict[str, list[str]] = field(default_factory=dict)  # of each column of text
    words: list[list[Any]] = field(default_factory=list)  # a column, and a place in its terms
    topics: list[list[Any]] = field(default_factory=list)  # a column, and a weight for each term

    def title(self, feature: Feature) -> str:
        """Return a feature's name as users see it."""
        if feature.kind in _OF_COLUMN:
            return _OF_COLUMN[feature.kind].format(feature.of)
        if feature.kind == "word":
            column, term = self.words[feature.of]
            return f"“{self.terms[column][term].removesuffix(PART)}” in {column}"
        if feature.kind == "topic":
            return self.topics[feature.of][0]
        if feature.kind == "count":
            return f"times in {self.steps[feature.of]}"
        if feature.kind == "link":
            return f"times {link_name(self.steps, feature.of)}"
        return feature.of or _TITLES.get(feature.kind, feature.kind)

    def size(self, feature: Feature) -> int:
        """Return the number of values of a categorical feature."""
        if feature.kind in ("step", "previous"):
            return len(self.steps)
        return len(self.values[feature.of or "resource"])


class PrefixFeatures:
    """The features of the prefix that ends at each event, computed on first use."""

    def __init__(self, cases: Cases, vocabulary: Vocabulary) -> None:
        self.cases, self.log, self.vocabulary = cases, cases.log, vocabulary
        self._known: dict[Feature, NDArray[Any]] = {}
        self._texts: dict[str, tuple[Codes, Any]] = {}

    def __getitem__(self, feature: Feature) -> NDArray[Any]:
        """Return a feature for every event: numbers, or codes for a category."""
        if feature not in self._known:
            self._known[feature] = self._compute(*feature)
        return self._known[feature]

    def format_values(self, feature: Feature, rows: Ints) -> list[str | None]:
        """Format a feature's values at these events for people."""
        kind, values = feature.kind, self[feature][rows]
        if kind in ("step", "previous"):
            codes, names = encode_steps(self.log, self.vocabulary.with_lifecycle)
            codes = codes if kind == "step" else self._before(codes)
        elif kind in ("resource", "category", "number", "text", "topic"):
            column = self.vocabulary.title(feature) if kind != "resource" else kind
            return from_codes(
                self.log.latest_codes(column)[rows], self.log.names(column)
            ).to_pylist()
        elif kind in ("elapsed", "gap", *DATES):
            show = self.cases.rules.clock.format_duration
            return [None if x == MISSING else "-" * int(x < 0) + show(abs(x)) for x in values]
        elif kind == "word":
            return ["yes" if value else "no" for value in values]
        elif kind == "hour":
            return [f"{int(value):02}:{int(value * 60) % 60:02}" for value in values]
        elif kind == "weekday":
            return [_WEEKDAYS[int(value)] for value in values]
        else:
            return [f"{round(float(value), 2):g}" for value in values]
        return [None if code < 0 else names[code] for code in codes[rows]]

    def text(self, column: str) -> tuple[Codes, Any]:
        """Return each event's row in a sparse matrix of [text, term], and that matrix."""
        if column not in self._texts:
            texts = self._latest(column)
            terms = self.vocabulary.terms[column]
            self._texts[column] = to_codes(texts), term_matrix(texts.dictionary, terms)
        return self._texts[column]

    def dates_us(self, column: str) -> Floats:
        dates = self._latest(column)
        return np.append(parse_dates_us(dates.dictionary, self.cases.rules.zone), MISSING)[
            to_codes(dates)
        ]

    def _latest(self, column: str) -> Any:
        return trim_dictionary(from_codes(self.log.latest_codes(column), self.log.names(column)))

    @cached_property
    def step(self) -> Codes:
        return encode_known_steps(self.log, self.vocabulary.steps, self.vocabulary.with_lifecycle)

    @cached_property
    def local_us(self) -> Ints:
        return self.cases.clocks.local_us(self.log.time_us, self.log)

    @cached_property
    def _links(self) -> prefix.PrefixLinks:
        known = self.vocabulary
        reference = np.array(known.reference, np.int64)
        return prefix.compare_links(
            self.log.offsets, self.step, reference, max(1, len(known.steps))
        )

    def _compute(self, kind: str, of: Any) -> NDArray[Any]:
        """Compute one feature for every event."""
        log, cases = self.log, self.cases
        match kind:
            case "elapsed":
                return cases.elapsed_us
            case "gap":
                return np.roll(cases.wait_us, 1)
            case "length":
                return np.arange(1, len(log.case) + 1) - cases.first[log.case]
            case "hour":
                return since_midnight_us(self.local_us) * (24 / DAY)
            case "weekday":  # with the share of the day
                return since_monday_us(self.local_us) / DAY
            case "paused":
                return cases.paused.astype(np.int8)
            case "step":
                return self.step
            case "previous":
                return self._before(self.step)
            case "resource" | "category":
                column = of or "resource"
                recode = find_positions(
                    log.names(column), to_strings(self.vocabulary.values[column])
                )
                return np.append(recode, np.int32(-1))[log.latest_codes(column)]
            case "number":
                return np.append(parse_numbers(log.names(of))[0], MISSING)[log.latest_codes(of)]
            case "until":
                date_us = self.dates_us(of)
                known = date_us != MISSING
                due_us = cases.clocks.read(np.where(known, date_us, log.time_us).astype(int), log)
                return np.where(known, due_us - cases.worked_us, MISSING)
            case "allowed":  # what is missing stays so, being far larger
                return self[Feature("until", of)] + cases.elapsed_us + cases.paused_us
            case "span":
                spans = self._latest(of)
                length_us = parse_durations_us(spans.dictionary, cases.rules.clock)
                return np.append(length_us, MISSING)[to_codes(spans)]
            case "text":
                return self.text(of)[0]
            case "word" | "topic":
                column, weights = getattr(self.vocabulary, f"{kind}s")[of]
                row, held = self.text(column)
                weights = np.arange(held.shape[1]) == weights if kind == "word" else weights
                return (held @ np.array(weights, np.float64))[row]
            case "count":
                return self._so_far(self.step == of)
            case "link":
                source, target = divmod(of, len(self.vocabulary.steps))
                return self._so_far((self[Feature("previous")] == source) & (self.step == target))
            case "loops":
                return prefix.count_loops(log.offsets, self.step)
            case "handovers":
                return prefix.count_handovers(
                    log.offsets, np.array(log.codes("resource"), np.int32)
                )
            case "resources":
                return prefix.count_distinct(log.offsets, np.array(log.codes("resource"), np.int32))
            case "unexpected":
                return self._links.unexpected
            case "conformance":
                expected, unexpected = self._links
                return prefix.compute_cosine(
                    expected, expected + unexpected, len(self.vocabulary.reference)
                )
        raise ValueError(f"unknown feature {kind!r}")

    def _before(self, codes: Codes) -> Codes:
        before = np.roll(codes, 1)
        before[self.cases.first] = -1
        return before

    def _so_far(self, flags: Flags) -> Codes:
        total = np.cumsum(flags, dtype=np.int32)
        first = self.cases.first
        return total - np.repeat(total[first] - flags[first], self.log.lengths)


def encode_known_steps(log: EventLog, known: list[str], with_lifecycle: bool) -> Codes:
    """Return each event's step as a position in `known`, or -1."""
    codes, names = encode_steps(log, with_lifecycle)
    place = {name: code for code, name in enumerate(known)}
    return np.array([place.get(name, -1) for name in names], np.int32)[codes]


def link_name(names: list[str], key: int) -> str:
    source, target = divmod(key, len(names))
    return f"{names[source]} → {names[target]}"
