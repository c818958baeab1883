"""Test barring out of time: choose the precedents at a past cutoff, and forecast later cases."""

from __future__ import annotations

import time
from dataclasses import dataclass, replace

import numpy as np

from cbr.cases.cases import Cases
from cbr.cycle import Model, SearchOptions
from cbr.data.columns import is_in, to_strings
from cbr.data.log import EventLog
from cbr.evaluate.backtest import rivals
from cbr.evaluate.backtest.predictions import Forecaster, to_method
from cbr.evaluate.backtest.protocol import CaseMoments, split_log
from cbr.evaluate.backtest.scores import Resampled, compare_paired, resample_lateness
from cbr.kernels.backends import Backend
from cbr.measures.learned.encoder import LearnedEncoder
from cbr.measures.queries import encode
from cbr.retrieve.search import LocalIndex
from cbr.sla.rules import Rules
from cbr.training.train import train

from .competence import list_candidates, measure_competence

QUERIES = 3000  # at events, and as many at arbitrary moments
TOLERANCE = 0.02  # of a score: the test must rule out a larger loss
TIMINGS = 3  # how often a search is timed
KINDS = {
    "both": ("misleading", "redundant"),
    "misleading": ("misleading",),
    "redundant": ("redundant",),
}
SCORES = "brier", "censored_mae_s"


@dataclass(frozen=True)
class BarringTest:
    """What barring some precedents did to the forecasts for later cases.

    Attributes:
        barred: "misleading", "redundant" or "both".
        cases: How many of the cases before the cutoff were barred.
        brier_change: The change of the Brier score, and its 95% interval, as shares of that score.
        error_change: The same for the error of the time left. For both, less is better.
        search_time: The time of a search, as a multiple of that with all precedents.
        is_harmless: Whether neither score is clearly worse, nor can be worse by over 2%.
    """

    barred: str
    cases: int
    brier_change: list[float] | None
    error_change: list[float] | None
    search_time: float
    is_harmless: bool


def try_barring(log: EventLog, rules: Rules, backend: Backend) -> list[BarringTest]:
    """Test each kind of precedent that there is at the cutoff, and both kinds together."""
    split = split_log(log, rules)
    model, past = train([split.training], rules), split.known.precedents()
    assert isinstance(model.encoder, LearnedEncoder)
    full_index = LocalIndex.build(model.encoder, [past])
    competence = measure_competence(model.encoder, full_index, past, split.deadline, 1, backend)
    ids = list_candidates(competence.misleading, competence.redundant)
    if not any(ids.values()):
        return []

    at_events, at_moments = split.draw_trials(QUERIES).values()
    moments = map(np.append, at_events.test.moments, at_moments.test.moments)
    test = replace(at_events.test, moments=CaseMoments._make(moments))
    naive = rivals.train_elapsed(at_moments.train)

    def score(model: Model, index: LocalIndex) -> tuple[Resampled, float]:
        """Return the resampled scores of the forecasts, and the fastest search in seconds."""
        queues, times_s = model.observe_queues(split.all_cases), []
        estimates = to_method(
            Forecaster(model, index, queues, SearchOptions(backend=backend)), naive
        )(test)
        queries = encode(model.measure, model.encoder, test.prefixes, test.moments.idle_us)
        for _ in range(TIMINGS):
            start_s = time.perf_counter()
            index.search(queries, backend)
            times_s.append(time.perf_counter() - start_s)
        return resample_lateness(test, estimates), min(times_s)

    # As in a base, misleading cases leave the training too, and redundant ones only the index.
    cleaned = (
        train([_without(split.training, ids["misleading"])], rules) if ids["misleading"] else model
    )
    (before, before_s), results = score(model, full_index), []
    for name, kinds in KINDS.items():
        if not all(ids[kind] for kind in kinds):
            continue
        barred = [case for kind in kinds for case in ids[kind]]
        barred_model = cleaned if "misleading" in kinds else model
        after, after_s = score(
            barred_model, LocalIndex.build(barred_model.encoder, [_without(past, barred)])
        )
        differences = compare_paired(after, before)
        brier, error = (
            (np.array(differences[key]) / before[key][0]).round(4).tolist()
            if before[key][0] > 0
            else None
            for key in SCORES
        )
        is_harmless = _is_harmless(brier) and _is_harmless(error)
        results.append(
            BarringTest(
                barred=name,
                cases=len(barred),
                brier_change=brier,
                error_change=error,
                search_time=round(after_s / before_s, 2),
                is_harmless=is_harmless,
            )
        )
    return results


def _is_harmless(change: list[float] | None) -> bool:
    """Return whether a change's interval reaches down to 0, and rules out a large loss."""
    if not change:
        return False
    _, low, high = change
    return low <= 0 and high <= TOLERANCE


def _without(cases: Cases, ids: list[str]) -> Cases:
    return cases.take(~is_in(cases.log.ids, to_strings(ids)))
