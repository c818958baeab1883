"""The cycle of case-based reasoning, from cases to a forecast for each. Arrays throughout."""

from __future__ import annotations

from .kernels.backends import Backend
from .measures.encode import encode
from .measures.measure import Measure
from .model.cases import Cases
from .model.standing import Standing
from .retrieve.source import PrecedentSource
from .reuse.adapt import adapt, corrected
from .reuse.forecast import Forecast
from .reuse.trees import TREES, Survival
from .reuse.vote import states, vote


def forecast(
    standing: Standing,
    source: PrecedentSource,
    measure: Measure,
    k: int | None = None,
    backend: Backend = "auto",
) -> Forecast:
    cases, fit = standing.cases, source.fit(measure.name)

    # Encode each case as the fit says: a byte for each feature.
    queries = encode(measure, fit, cases, standing.idle_us, k)

    # Retrieve its nearest past cases, exactly.
    precedents = corrected(source.retrieve(measure.name, queries, backend), source.revisions)
    similarity = queries.similarity(precedents.distance)

    # Adapt their courses to it. On a running case, boosted trees have a say too.
    ballots = adapt(standing, measure, precedents, similarity, trees_for(cases, source, measure))

    # Vote on its delay, and on the time that remains.
    outcome = vote(standing, measure, ballots)
    state = states(standing, outcome.p_late, fit.dormant_us)
    return Forecast(standing, measure, queries, precedents, similarity, ballots, outcome, state)


def trees_for(cases: Cases, source: PrecedentSource, measure: Measure) -> Survival | None:
    return source.fit(TREES) if measure.by_state and not cases.finished.all() else None
