"""`backtest`: how well each method would have done on a log's own past."""

from __future__ import annotations

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cbr.cases.cases import Cases
from cbr.cases.deadlines import Deadline, check_deadlines
from cbr.data.columns import to_datetime
from cbr.data.errors import InputError, Option
from cbr.data.export import write_text
from cbr.data.infer.roles import match_column
from cbr.data.infer.zones import SECOND
from cbr.data.sources.locate import without_secrets
from cbr.data.text import quote_text
from cbr.evaluate.alerting import Alerting
from cbr.kernels.backends import require_backend
from cbr.measures.columns.hindsight import duration_concordance
from cbr.measures.learned.encoder import LearnedEncoder
from cbr.measures.measure import Encoder
from cbr.measures.registry import LEARNED, MeasureChoice
from cbr.service.options import BacktestKeywords, LoadKeywords, split_options
from cbr.service.settings_file import with_settings
from cbr.service.verdict_table import parse_period_us
from cbr.sla.conditions import require_column
from cbr.sla.rules import ALL, Rules
from cbr.training.boosting import MIN_CASES

from .figures import Figures, Fold
from .history import read_history
from .methods.asking import Asked, ask, ask_target, check_rivals, pooled_scores
from .outlook import check_outlook
from .protocol import Split, Trial, splits
from .report import to_html
from .scores import Scores, watched_alerts

SUSPECT = 0.85  # an attribute that orders this share of the pairs of cases by duration
TOO_GOOD = 0.97  # an AUC, at the first events or at all
MOST_CUTOFFS = 50
FEW_CASES = 30
_log = logging.getLogger("cbr")


@dataclass(frozen=True)
class Backtest(Figures):
    """The figures of `backtest`, which can write their report."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the report as one HTML file."""
        write_text(path, to_html(self))


def backtest(logs: Sequence[Any], keywords: BacktestKeywords) -> Backtest:
    """Run the backtest of `cbr.backtest`. `keywords` must include the defaults."""
    alert_at, queries, rolling = keywords["alert_at"], keywords["queries"], keywords["rolling"]
    sla = keywords["sla"]
    by = keywords["by"]
    target = keywords["target"]
    backend = keywords["backend"]
    require_backend(backend)
    if not 0 < alert_at <= 1 or queries < 1:
        raise InputError(
            Option("alert_at"),
            " is a chance above 0 and up to 1, and ",
            Option("queries"),
            " at least 1",
        )
    if not 1 <= rolling <= MOST_CUTOFFS:
        raise InputError(Option("rolling"), f" must be from 1 to {MOST_CUTOFFS}")
    check_rivals(rivals := dict(keywords["rivals"] or {}), target)
    choice = MeasureChoice.parse(keywords["measure"], keywords["weights"])
    values = with_settings({**keywords, "sla": None}, LoadKeywords)  # here `sla` is only a name
    reading, changes = split_options(values, Rules())
    if sla == ALL:
        raise InputError("a backtest is for one SLA: name it with ", Option("sla"))
    rules, within_us = Rules().with_changes(changes), parse_period_us(keywords["within"], "within")
    check_deadlines(rules.for_sla(sla))
    log, rules = read_history(logs, reading, changes)
    given = rules.to_dict()
    rules, by = rules.for_sla(sla), by and require_column(Option("by"), by, log.attributes)
    deadline = Deadline.parse(rules, None)
    deadline.check_values(deadline.values(log), strict=True)
    folds: list[Asked] = []
    for number, past in enumerate(splits(log, rules, rolling), 1):
        _log.info(
            "cutoff %s of %s, %s: training",
            number,
            rolling,
            f"{to_datetime(past.cutoff_us):%Y-%m-%d}",
        )
        size = -(-queries // rolling)
        folds.append(
            ask_target(past, target, size, rivals, backend, choice)
            if target
            else ask(past, size, rivals, backend, choice)
        )
    first, scores = folds[0], pooled_scores(folds, alert_at)
    past = first.past._replace(
        test=Cases.concat([one.past.test for one in folds], rules),
        unfinished=sum(one.past.unfinished for one in folds),
    )
    warnings = (
        []
        if target
        else _doubts(past, Trial.concat([one.trials["at_events"].test for one in folds]))
    )
    warnings += (
        _too_good(scores["at_events"])
        if target
        else _suspects(past, first.forecasters[LEARNED.name].model.encoder, scores["at_events"])
    )
    warnings += [
        f"{quote_text(n)} looks like {why}, and was left out" for n, why in first.barred.items()
    ]
    for warning in warnings:
        _log.warning("%s", warning)
    each = [
        Fold(
            to_datetime(one.past.cutoff_us),
            len(one.past.known.precedents()),
            len(one.past.test),
            **pooled_scores([one], alert_at),
        )
        for one in (folds if rolling > 1 else ())
    ]
    return Backtest(
        **scores,
        cutoff=to_datetime(past.cutoff_us),
        history_cases=len(past.known.precedents()),
        open_at_cutoff=int((~past.known.finished).sum()),
        test_cases=len(past.test),
        deadline_s=float(np.median(past.deadline.allowed_us(past.test))) / SECOND,
        alert_at=alert_at,
        backend=first.backend,
        warnings=warnings,
        sla=rules.name,
        outlook=None
        if target
        else check_outlook(log, past, first.forecasters[choice.measure().name], by, within_us),
        target=first.target,
        rolling=each,
        measure=choice.measure().name,
        logs=list(map(_named, logs)),
        rules=given,
        alerting=None if target else _alerting(choice.measure().name, folds, alert_at),
    )


def _named(log: Any) -> str:
    is_path = isinstance(log, str | os.PathLike)
    return without_secrets(os.fspath(log)) if is_path else "a table in memory"


def _alerting(measure: str, folds: list[Asked], alert_at: float) -> Alerting:
    watch = Trial.concat([one.trials["at_moments"].watch for one in folds])
    p_late = np.concatenate([one.said["at_moments"][measure][1] for one in folds])
    return watched_alerts(watch, p_late, alert_at)


def _too_good(scores: dict[str, Scores]) -> list[str]:
    auc = scores[LEARNED.name].auc or 0
    said = f"an AUC of {auc:.3f} is very high: unless the answer follows from the steps, "
    return [said + "a column may have been filled in afterwards"] * (auc > TOO_GOOD)


def _doubts(past: Split, trial: Trial) -> list[str]:
    history, test, doubts = past.known.precedents(), past.test, []
    late = len(np.unique(trial.case[trial.late]))
    on_time = len(np.unique(trial.case)) - late
    if len(history) < MIN_CASES or min(late, on_time) < FEW_CASES:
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
    end_us = np.full(len(test), test.log.time_us.max())
    watched_us = test.clocks.read(end_us) - test.worked_us[test.first]
    hurried = int((watched_us < past.deadline.allowed_us(test)).sum())
    if past.unfinished > later / 5 or hurried > len(test) / 4:
        doubts.append(
            f"the log is too censored to judge by: of {later:,} later cases, {past.unfinished:,} "
            f"are still open and {hurried:,} began too near its end to run late"
        )
    return doubts


def _suspects(past: Split, fit: Encoder, scores: dict[str, Scores]) -> list[str]:
    """Columns in use that know too much, and the likeliest one if the scores are too good."""
    assert isinstance(fit, LearnedEncoder)
    cases = past.known.precedents()
    kinds = {f.of: f.kind for f in fit.features if f.kind in ("number", "category")}
    shares = {name: duration_concordance(cases, name) for name in kinds}
    advice = "from the first event on it orders {:.0%} of case pairs by duration; "
    advice += "if it is filled in later, ignore it"
    aucs = [scores[name].auc for name in (LEARNED.name, "boosting")]
    best = max(auc or 0 for auc in (*aucs, scores[LEARNED.name].earliness[0]))
    if best > TOO_GOOD:
        said, weights = f"an AUC of {best:.3f} looks too good to be true", fit.importance()
        forced = {match_column(name, list(kinds)) for name in cases.rules.use}
        if chief := next((name for name in weights if name in forced), None):
            return [f"{said}; is {quote_text(chief)}, which is used by request, known in time?"]
        suspect = max(shares, key=lambda n: (shares[n] - 0.5) * weights.get(n, 0), default=None)
        if suspect and shares[suspect] > 0.7:
            advice = advice.format(shares[suspect])
            return [f"{said}, and {quote_text(suspect)} like hindsight: {advice}"]
        if weights:
            return [
                f"{said}; is {quote_text(next(iter(weights)))}, the chief feature, known in time?"
            ]
    return [
        f"{quote_text(name)} looks like hindsight: {advice.format(share)}"
        for name, share in shares.items()
        if share > SUSPECT and kinds[name] == "number"
    ]
