"""`backtest`: how well each method would have done on a log's own past."""

from __future__ import annotations

import logging
import os
from dataclasses import asdict, dataclass
from datetime import datetime
from functools import partial
from typing import Any

import numpy as np

from cbr.api.reasoner import split_options
from cbr.cycle import Forecast
from cbr.data.columns import moment
from cbr.data.errors import InputError, Option
from cbr.data.export.write import write_text
from cbr.data.infer.zones import SECOND
from cbr.data.options import ReadOptions
from cbr.data.reading.read import read_log
from cbr.data.sources.locate import flat
from cbr.data.text import plain, quoted
from cbr.fitting.boosting import LEAST_CASES
from cbr.kernels.backends import Backend, require
from cbr.measures.features.candidates import tracking
from cbr.model.rules import MEASURES, Rules
from cbr.model.survey import check_names
from cbr.retrieve.source import MemoryPrecedents

from . import rivals
from .protocol import Estimates, Method, Split, Trial, split
from .scores import Scores, score

SUSPECT = 0.85  # an attribute that orders this share of the pairs of cases by duration
FEW_CASES = 30
_log = logging.getLogger("cbr")


@dataclass(frozen=True)
class Backtest:
    """`at_events` and `at_moments` hold the scores of learned, igsl, elapsed and boosting."""

    at_events: dict[str, Scores]
    at_moments: dict[str, Scores]
    cutoff: datetime
    history_cases: int
    open_at_cutoff: int
    test_cases: int
    deadline_s: float
    alert_at: float
    backend: str
    warnings: list[str]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"cutoff": plain(self.cutoff)}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the report as one HTML file."""
        from .report import to_html

        write_text(path, to_html(self))


def backtest(
    *logs: Any,
    alert_at: float = 0.8,
    queries: int = 3000,
    backend: Backend = "auto",
    **options: Any,
) -> Backtest:
    """Learn from a log as it stood once, and judge the cases that began later.

    Other keywords are those of `CaseBase.load`.
    """
    require(backend)
    if not 0 < alert_at <= 1 or queries < 1:
        raise InputError(
            Option("alert_at"),
            " is a chance above 0 and up to 1, and ",
            Option("queries"),
            " at least 1",
        )
    reading, changes = split_options(options)
    rules = Rules().changed(changes | {"timezone": reading.get("timezone")})
    log = read_log(flat(logs), ReadOptions(**reading))
    check_names(rules, changes, log.names("activity").to_pylist(), log.attributes, True)
    past = split(log, rules)
    history, trials = MemoryPrecedents([past.known], rules), past.trials(queries)
    warnings = _doubts(past, trials["at_events"].test) + _hindsight(past, history)
    for warning in warnings:
        _log.warning("%s", warning)
    scores: dict[str, Any] = {}
    for kind, (train, test, watch) in trials.items():
        _log.info("asking each method %s", kind.replace("_", " "))
        naive = rivals.elapsed(train)
        methods: dict[str, Method] = {
            measure: partial(_ask, history, measure, backend, naive) for measure in MEASURES
        }
        methods |= {"elapsed": naive, "boosting": rivals.boosting(train)}
        scores[kind] = {
            name: score(test, method(test), watch, method(watch).p_late, alert_at)
            for name, method in methods.items()
        }
    return Backtest(
        **scores,
        cutoff=moment(past.cutoff_us),
        history_cases=len(past.known.precedents()),
        open_at_cutoff=int((~past.known.finished).sum()),
        test_cases=len(past.test),
        deadline_s=float(np.median(past.deadline.of(past.test))) / SECOND,
        alert_at=alert_at,
        backend=history.backend_used,
        warnings=warnings,
    )


def _ask(
    history: MemoryPrecedents, measure: str, backend: Backend, naive: Method, test: Trial
) -> Estimates:
    """Where a measure has no estimate, elapsed time stands in, so that all answer every query."""
    forecast = Forecast(
        test.seen, test.moments.idle_us, test.deadline, history, measure, None, backend
    )
    own = forecast.outcome.p_late, forecast.outcome.remaining_us
    return Estimates._make(
        np.where(np.isnan(a), b, a) for a, b in zip(own, naive(test), strict=True)
    )


def _doubts(past: Split, trial: Trial) -> list[str]:
    history, test, doubts = past.known.precedents(), past.test, []
    late = len(np.unique(trial.case[trial.late]))
    on_time = len(np.unique(trial.case)) - late
    if len(history) < LEAST_CASES or min(late, on_time) < FEW_CASES:
        doubts.append(
            f"the log is too short to judge by: {len(history):,} cases to learn from, and "
            f"{late:,} late and {on_time:,} on-time ones to test on; mind the intervals"
        )
    running, later = int((~past.known.finished).sum()), len(test) + past.unfinished
    if running > len(past.known) / 4:
        doubts.append(
            f"the log is too censored to judge by: {running:,} of {len(past.known):,} cases were "
            "still open at the cutoff, so the history favours short ones"
        )
    watched_us = test.reading_us.max() - test.reading_us[test.first]
    hurried = int((watched_us < past.deadline.of(test)).sum())
    if past.unfinished > later / 5 or hurried > len(test) / 4:
        doubts.append(
            f"the log is too censored to judge by: of {later:,} later cases, {past.unfinished:,} "
            f"never finish and {hurried:,} began too near its end to run late"
        )
    return doubts


def _hindsight(past: Split, history: MemoryPrecedents) -> list[str]:
    fit, cases = history.fit("learned"), past.known.precedents()
    found = [
        f"{quoted(name)} looks like {reason}, and was left out"
        for name, reason in fit.left_out.items()
        if reason.startswith("hindsight")
    ]
    for name in (feature.of for feature in fit.features if feature.kind == "number"):
        if (share := tracking(cases, name)) > SUSPECT:
            found.append(
                f"{quoted(name)} looks like hindsight: from the first event on it orders "
                f"{share:.0%} of case pairs by duration; if it is filled in later, --ignore it"
            )
    return found
