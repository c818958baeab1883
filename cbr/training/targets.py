"""Predict a `Target` other than lateness, from precedents that are weighted for it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cbr.cases.cases import Cases
from cbr.cases.precedents import Precedents
from cbr.cases.targets import Target
from cbr.data.columns import Codes, Floats, Ints, find_positions, to_arrow
from cbr.data.errors import InputError, Option
from cbr.db.snapshot import CaseRevision
from cbr.kernels.backends import Backend
from cbr.kernels.nearest import run_with_cpu_fallback
from cbr.kernels.vote import TOP_UP, compute_weights
from cbr.measures.columns.candidates import CandidateFeatures, barred_columns, find_features
from cbr.measures.features.prefixes import Feature
from cbr.measures.features.text import term_effects, term_matrix
from cbr.measures.learned.encoder import apply_user_weights
from cbr.measures.learned.training import commonest_classes, train_on_features
from cbr.measures.measure import Encoder, Measure
from cbr.measures.queries import EncodedQueries, encode
from cbr.measures.registry import LEARNED
from cbr.retrieve.search import LocalIndex

from .sample import Sample, favour_recent


class TargetChances(NamedTuple):
    """Each case's chances of the classes, and the precedents behind them."""

    chances: Floats  # [case, class]
    precedents: Ints  # [case, k]: places in `TargetPredictor.ids`, or -1
    similarity: Floats
    outcomes: Ints  # the class of each precedent


class TargetPredictor:
    """An encoder and an index for one target, trained on a sample."""

    def __init__(
        self,
        drawn: Sample,
        target: str,
        revisions: Mapping[str, CaseRevision],
        measure: Measure = LEARNED,
    ) -> None:
        if not measure.compares_states or measure.train_on_table:
            raise InputError(
                Option("target"), f" needs the measure learned or graph, not {measure.name}"
            )
        self.measure, sample = measure, drawn.cases
        self.target = Target.parse(target, sample.precedents())
        self._past = past = self.target.select_examples(favour_recent(sample.precedents()))
        barred = barred_columns(sample) if drawn.barred is None else drawn.barred
        self.barred = barred | self.target.leaking_columns(past)
        self._answers, self.classes = self.target.answers(past)
        self._encoder = self._train_encoder()
        self._index = LocalIndex.build(self._encoder, [past]).without_barred(
            revisions, past.rules.repeats
        )
        states = np.delete(self._answers, past.last)
        counts = np.bincount(states if len(states) else self._answers, minlength=len(self.classes))
        self.prior: Floats = counts / counts.sum()
        self.backend_used = "cpu"

    def _train_encoder(self) -> Encoder:
        past, measure = self._past, self.measure
        if not measure.uses_trees and measure.train:
            return measure.apply_weights(measure.train(past))
        candidates = _with_class_words(past, find_features(past, self.barred), self._answers)
        encoder = train_on_features(past, candidates, self._answers, with_contrasts=False)
        return apply_user_weights(encoder, past, measure.weights) if measure.weights else encoder

    @property
    def ids(self) -> pa.StringArray:
        return self._past.log.ids

    def predict(
        self, cases: Cases, idle_us: Ints, k: int | None, backend: Backend
    ) -> TargetChances:
        """Predict the target. The classes' overall shares count as one more precedent."""
        queries, precedents = self._nearest(cases, idle_us, k, backend)
        # Where few waited as long at this step, the step says more than other steps' long waits.
        few = (precedents.distance[:, max(0, queries.min_precedents - 1)] >= TOP_UP) & (idle_us > 0)
        if few.any():
            queries, precedents = self._nearest(cases, idle_us * ~few, k, backend)
        case = np.append(find_positions(precedents.finished.ids, self.ids), -1)[precedents.case]
        outcomes = self._answers[
            np.where(case < 0, 0, self._past.first[case] + precedents.position)
        ]
        similarity, width = queries.similarity(precedents.distance), len(self.classes)
        cell = np.arange(len(cases))[:, None] * width + outcomes
        votes = np.bincount(
            cell.ravel(), compute_weights(similarity, case).ravel(), len(cases) * width
        )
        chances = votes.reshape(-1, width) + self.prior
        chances /= chances.sum(axis=1, keepdims=True)
        if self.target.step:
            reached = self.target.reached(cases)  # no precedent has a say then
            chances[reached], case = (0, 1), np.where(reached[:, None], -1, case)
        return TargetChances(chances, case, similarity, outcomes.astype(np.int64))

    def _nearest(
        self, cases: Cases, idle_us: Ints, k: int | None, backend: Backend
    ) -> tuple[EncodedQueries, Precedents]:
        queries = encode(self.measure, self._encoder, cases, idle_us, k)

        def search() -> Precedents:
            precedents, self.backend_used = self._index.search(queries, backend)
            return precedents.compact()

        return queries, run_with_cpu_fallback(backend, search)


def _with_class_words(
    past: Cases, candidates: CandidateFeatures, answers: Codes
) -> CandidateFeatures:
    """Add a feature for each text and common class: the terms that predict it."""
    topics, rows = list(candidates.vocabulary.topics), np.maximum(past.last - 1, past.first)
    for column, terms in candidates.vocabulary.terms.items():
        codes = past.log.latest_codes(column)[rows]
        matrix = term_matrix(past.log.names(column).take(to_arrow(codes[codes >= 0])), terms)[:-1]
        true_classes = answers[rows][codes >= 0]
        classes = commonest_classes(true_classes)
        topics += [
            [column, term_effects(matrix, (true_classes == c) * 1.0).tolist()]
            for c in classes
            if len(classes) > 1
        ]
    added = [Feature("topic", j) for j in range(len(candidates.vocabulary.topics), len(topics))]
    return CandidateFeatures(
        replace(candidates.vocabulary, topics=topics),
        candidates.features + added,
        candidates.left_out,
    )
