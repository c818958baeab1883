"""The cycle of case-based reasoning, from cases to a forecast for each. Arrays throughout."""

from __future__ import annotations

from functools import partial

import numpy as np

from .kernels.backends import Backend
from .kernels.nearest import or_on_cpu
from .kernels.vote import Grid
from .measures.encode import EncodedQueries, encode
from .measures.features.queues import Queues
from .measures.measure import Measure
from .model.cases import Cases
from .model.precedents import Precedents
from .model.standing import Standing
from .model.verdicts import SHOWN
from .retrieve.rerank import Rerank, reranked
from .retrieve.source import PrecedentSource
from .reuse.adapt import adapt, corrected, has_corrections, with_corrections
from .reuse.forecast import Forecast
from .reuse.pressure import Pressed
from .reuse.trees import TREES, Survival
from .reuse.vote import cited, states, vote


def forecast(
    standing: Standing,
    source: PrecedentSource,
    measure: Measure,
    k: int | None = None,
    backend: Backend = "auto",
    rerank: Rerank | None = None,
) -> Forecast:
    return or_on_cpu(backend, partial(_turn, standing, source, measure, k, backend, rerank))


def _turn(
    standing: Standing,
    source: PrecedentSource,
    measure: Measure,
    k: int | None,
    backend: Backend,
    rerank: Rerank | None,
) -> Forecast:
    cases, fit = standing.cases, source.fit(measure.fitted)

    # Encode each case, and retrieve its nearest past cases.
    plain = not (needs_trees(cases, measure) or cases.rules.pause)  # kernels do all the rest
    queries, precedents, similarity = retrieve(standing, source, measure, k, backend, rerank, plain)

    # Adapt their courses to it. On a running case, boosted trees have a say too,
    # and so have the queues that it waits in.
    trees = trees_for(cases, source, measure)
    pressed = pressure_on(standing, source, trees)
    ballots = adapt(standing, measure, precedents, similarity, trees, pressed.shifts)
    if measure.by_state:
        ballots = with_corrections(ballots, standing, precedents, source.revisions)

    # Vote on its delay, and on the time that remains.
    outcome = vote(standing, measure, ballots)
    state = states(standing, outcome.p_late, fit.dormant_us)
    shown = cited(standing, precedents, similarity, ballots, outcome, state, SHOWN)
    found = queries, precedents, similarity
    return Forecast(standing, measure, *found, ballots, outcome, state, shown, trees, pressed)


def retrieve(
    standing: Standing,
    source: PrecedentSource,
    measure: Measure,
    k: int | None,
    backend: Backend,
    rerank: Rerank | None,
    may_stay: bool = False,
) -> tuple[EncodedQueries, Precedents, Grid]:
    """With `may_stay`, what a GPU has found for a large batch is left there."""
    # Encode each case as the fit says: a byte for each feature, or a chain of steps.
    fit = measure.weighing(source.fit(measure.fitted))
    queries = encode(measure, fit, standing.cases, standing.idle_us, k)

    # Retrieve exactly. The caller may have the last word on what is found.
    found = source.retrieve(measure.fitted, queries, backend)
    if rerank or has_corrections(source.revisions):
        found = corrected(found.compact(), source.revisions)
    found = found if may_stay else found.on_host()
    similarity = queries.similarity(found.distance)
    if rerank and len(found.finished.ids):
        past = source.find(found.finished.ids).log
        found, similarity = reranked(rerank, standing.cases.log, found, similarity, past)
    return queries, found, similarity


def needs_trees(cases: Cases, measure: Measure) -> bool:
    return measure.with_trees and not cases.finished.all()


def trees_for(cases: Cases, source: PrecedentSource, measure: Measure) -> Survival | None:
    return source.fit(TREES) if needs_trees(cases, measure) else None


def pressure_on(standing: Standing, source: PrecedentSource, trees: Survival | None) -> Pressed:
    """Queues are counted among the source's cases, and never among those that are asked about."""
    cases = standing.cases
    if not trees or not trees.pressure:
        return Pressed(np.zeros(len(cases)))
    around = active_around(standing, source, trees.pressure.queues)
    queued = trees.pressure.queues.values(around, cases, cases.last, standing.at_us)
    shifts = trees.pressure.shifts(queued, cases, cases.last, standing.idle_us)
    return Pressed(shifts, queued, trees.pressure)


def active_around(standing: Standing, source: PrecedentSource, queues: Queues) -> Cases:
    return source.active_since(int(standing.at_us.min()) - queues.memory_us(standing.cases.rules))
