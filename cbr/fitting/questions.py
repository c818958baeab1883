"""Precedents for another `Target`: the same states, with weights that are learned for it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cbr.data.columns import Codes, Floats, Ints, places, strings, to_arrow
from cbr.data.errors import InputError, Option
from cbr.db.snapshot import Revision
from cbr.kernels.backends import Backend
from cbr.kernels.nearest import with_best_twin
from cbr.kernels.vote import weights
from cbr.measures.columns.candidates import Candidates
from cbr.measures.columns.extras import barred_columns, screened
from cbr.measures.encode import EncodedQueries, encode
from cbr.measures.features.prefixes import Feature
from cbr.measures.features.text import holding, loadings
from cbr.measures.learned.learning import commonest_classes, learn_from
from cbr.measures.learned.weighing import weighed
from cbr.measures.measure import Fit, Measure
from cbr.measures.registry import LEARNED
from cbr.model.cases import Cases
from cbr.model.precedents import TOP_UP, Precedents
from cbr.model.targets import Target
from cbr.retrieve.index import Coded, build
from cbr.retrieve.search import search
from cbr.retrieve.source import also_masked

from .sample import recent


class Answers(NamedTuple):
    chances: Floats  # [case, class]
    precedents: Ints  # [case, k]: places in `Question.ids`, or -1
    similarity: Floats
    outcomes: Ints  # the class of each precedent


class Question:
    """A fit and an index for one target, from the pool."""

    def __init__(
        self,
        pool: Cases,
        target: str,
        revisions: Mapping[str, Revision],
        measure: Measure = LEARNED,
    ) -> None:
        if not measure.by_state:
            raise InputError(
                Option("target"), f" needs the measure learned or graph, not {measure.name}"
            )
        self.measure = measure
        self.target = Target.parse(target, pool.precedents())
        self._past = past = self.target.asking(recent(pool.precedents()))
        self.barred = barred_columns(pool) | self.target.giveaways(past)
        self._answers, self.classes = self.target.answers(past)
        self._fit = self._learned()
        self._part = build(self._fit, [Coded.of(self._fit, past)])
        barred = strings([case for case, said in revisions.items() if said.barred])
        self._masked = also_masked(np.zeros(len(past), np.bool_), self._part, barred)
        states = np.delete(self._answers, past.last)
        counts = np.bincount(states if len(states) else self._answers, minlength=len(self.classes))
        self.prior: Floats = counts / counts.sum()
        self.backend_used = "cpu"

    def _learned(self) -> Fit:
        past, measure = self._past, self.measure
        if not measure.with_trees:
            return measure.weighing(measure.learn(past))
        found = _with_class_words(past, screened(past, self.barred), self._answers)
        fit = learn_from(past, found, self._answers, with_contrasts=False)
        return weighed(fit, past, measure.weights) if measure.weights else fit

    @property
    def ids(self) -> pa.StringArray:
        return self._past.log.ids

    def ask(self, cases: Cases, idle_us: Ints, k: int | None, backend: Backend) -> Answers:
        """The share of all past states counts as one more precedent."""
        queries, found = self._nearest(cases, idle_us, k, backend)
        # Where few waited as long at this step, the step says more than other steps' long waits.
        if (few := (found.distance[:, max(0, queries.least - 1)] >= TOP_UP) & (idle_us > 0)).any():
            queries, found = self._nearest(cases, idle_us * ~few, k, backend)
        case = np.append(places(found.finished.ids, self.ids), -1)[found.case]
        outcomes = self._answers[np.where(case < 0, 0, self._past.first[case] + found.position)]
        similarity, width = queries.similarity(found.distance), len(self.classes)
        cell = np.arange(len(cases))[:, None] * width + outcomes
        votes = np.bincount(cell.ravel(), weights(similarity, case).ravel(), len(cases) * width)
        chances = votes.reshape(-1, width) + self.prior
        chances /= chances.sum(axis=1, keepdims=True)
        if self.target.step:
            reached = self.target.reached(cases)  # no precedent has a say then
            chances[reached], case = (0, 1), np.where(reached[:, None], -1, case)
        return Answers(chances, case, similarity, outcomes.astype(np.int64))

    def _nearest(
        self, cases: Cases, idle_us: Ints, k: int | None, backend: Backend
    ) -> tuple[EncodedQueries, Precedents]:
        queries = encode(self.measure, self._fit, cases, idle_us, k)
        found, self.backend_used = with_best_twin(
            backend,
            len(self._part),
            len(cases),
            lambda twin: search(self._part, self._masked, queries, twin).compact(),
        )
        return queries, found


def _with_class_words(past: Cases, found: Candidates, answers: Codes) -> Candidates:
    """For each text and each of the commonest classes, the terms that speak for it."""
    topics, rows = list(found.vocabulary.topics), np.maximum(past.last - 1, past.first)
    for column, terms in found.vocabulary.terms.items():
        codes = past.log.latest(column)[rows]
        held = holding(past.log.names(column).take(to_arrow(codes[codes >= 0])), terms)[:-1]
        own = answers[rows][codes >= 0]
        classes = commonest_classes(own)
        topics += [
            [column, loadings(held, (own == c) * 1.0).tolist()] for c in classes if len(classes) > 1
        ]
    added = [Feature("topic", j) for j in range(len(found.vocabulary.topics), len(topics))]
    return Candidates(
        replace(found.vocabulary, topics=topics), found.features + added, found.left_out
    )
