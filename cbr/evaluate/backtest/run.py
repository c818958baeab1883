"""Run a backtest, to show how well each method would have done on a log's own past."""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow.compute as pc

from cbr.cases.cases import Cases
from cbr.cases.deadlines import Deadline, check_deadlines
from cbr.cases.endings import has_finished
from cbr.cases.inferred_ends import with_inferred_ends
from cbr.cases.missing_tickets import ListedTickets, StoredCases, reconcile
from cbr.cases.rule_checks import LogContents, check_rules
from cbr.data.columns import to_datetime, to_numpy
from cbr.data.errors import InputError, Option
from cbr.data.export import write_text
from cbr.data.infer.mapping.ends import count_end_evidence
from cbr.data.infer.roles import match_column
from cbr.data.infer.zones import SECOND
from cbr.data.log import EventLog
from cbr.data.markup.notebook import display_page, to_data_frame
from cbr.data.merge.snapshots import TicketListing, find_newest_seen_us
from cbr.data.reading.read import read_log
from cbr.data.sources.locate import without_secrets
from cbr.data.text import quote_text
from cbr.db.snapshot import select_cases
from cbr.evaluate.metrics import MIN_TEST_CASES
from cbr.kernels.backends import require_backend
from cbr.measures.columns.hindsight import duration_concordance
from cbr.measures.learned.encoder import LearnedEncoder
from cbr.measures.measure import Encoder
from cbr.measures.registry import LEARNED
from cbr.service.bases import is_base, read_base
from cbr.service.options import BacktestKeywords, LoadKeywords, split_options
from cbr.service.scoring import ScoringOptions
from cbr.service.settings_file import with_settings
from cbr.service.verdict_table import parse_period_us
from cbr.sla.clock import now_us
from cbr.sla.conditions import require_column
from cbr.sla.rules import ALL, Rules
from cbr.training.boosting import MIN_CASES

from .plans import check_plan
from .predictions import (
    BacktestPlan,
    FoldPredictions,
    check_outlook,
    check_rivals,
    parse_configurations,
    predict_lateness,
    predict_target,
    score_folds,
)
from .protocol import Split, Trial, make_splits
from .reporting import BacktestResult, Fold, to_html
from .scores import Scores, compare_watched

SUSPECT_SHARE = 0.85  # a column that orders more pairs of cases by duration looks like hindsight
SUSPECT_AUC = 0.97  # a higher AUC is suspect, overall or early in the cases
MAX_CUTOFFS = 50
_log = logging.getLogger("cbr")


@dataclass(frozen=True)
class Backtest(BacktestResult):
    """The results of `backtest`, which can be saved as a report."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the report as one HTML file."""
        write_text(path, to_html(self))

    def to_pandas(self) -> Any:
        """Return the scores as a pandas DataFrame, with a row for each kind of trial and method."""
        rows = [
            (kind, *pair)
            for kind in ("at_events", "at_moments")
            for pair in getattr(self, kind).items()
        ]
        kinds, methods, scores = zip(*rows, strict=True)
        table = to_data_frame(scores, Scores)
        table.insert(0, "method", methods)
        table.insert(0, "trial", kinds)
        return table

    def _repr_html_(self) -> str:
        return display_page(to_html(self))


def backtest(logs: Sequence[Any], keywords: BacktestKeywords) -> Backtest:
    """Run the backtest of `cbr.backtest`. `keywords` must include the defaults."""
    _check_keywords(keywords)
    main = ScoringOptions.parse({**keywords, "config": None}, reads_logs=False)
    plan = BacktestPlan(
        -(-keywords["queries"] // keywords["rolling"]),  # the cutoffs share them evenly
        main,
        parse_configurations(keywords, main),
        dict(keywords["rivals"] or {}),
        keywords["all_methods"],
    )
    measure, alert_at = main.measure.measure().name, keywords["alert_at"]
    within_us = parse_period_us(keywords["within"], "within")
    log, all_rules = read_history(logs, keywords)
    rules = all_rules.for_sla(keywords["sla"])
    log = log.take(to_numpy(pc.sort_indices(log.ids)).astype(int))  # the draws go by position
    by = keywords["by"] and require_column(Option("by"), keywords["by"], log.attributes)
    deadline = Deadline.parse(rules, None)
    deadline.check_values(deadline.values(log), strict=True)

    folds = _predict_folds(log, rules, plan, keywords)
    first, scores = folds[0], score_folds(folds, alert_at, measure)
    pooled = first.split._replace(  # the first cutoff, with the test cases of all
        test=Cases.concat([fold.split.test for fold in folds], rules)
    )
    result = Backtest(
        **scores,
        cutoff=to_datetime(pooled.cutoff_us),
        history_cases=len(pooled.known.precedents()),
        open_at_cutoff=int((~pooled.known.finished).sum()),
        test_cases=len(pooled.test),
        deadline_s=float(np.median(pooled.deadline.allowed_us(pooled.test))) / SECOND,
        alert_at=alert_at,
        backend=first.backend,
        warnings=_warn(folds, pooled, scores["at_events"]),
        sla=rules.name,
        rolling=[_score_fold(fold, alert_at, measure) for fold in folds] if len(folds) > 1 else [],
        measure=measure,
        configurations=list(plan.configurations),
        logs=list(map(_name_log, logs)),
        rules=all_rules.to_dict(),
    )
    if first.predictor:
        return replace(result, target=first.predictor.target.name)
    watch = Trial.concat([fold.trials["at_moments"].watch for fold in folds])
    p_late = np.concatenate([fold.answers["at_moments"][measure][1] for fold in folds])
    outlook = check_outlook(log, pooled, first.forecasters[measure], by, within_us)
    planned = check_plan(log, all_rules, pooled, first.forecasters[measure], by)
    alerting = compare_watched(watch, p_late, alert_at)
    return replace(result, outlook=outlook, plan=planned, alerting=alerting)


def _check_keywords(keywords: BacktestKeywords) -> None:
    require_backend(keywords["backend"])
    if not 0 < keywords["alert_at"] <= 1:
        raise InputError(Option("alert_at"), " is a chance above 0 and up to 1, like 0.8")
    if keywords["queries"] < 1:
        raise InputError(Option("queries"), " must be at least 1")
    if not 1 <= keywords["rolling"] <= MAX_CUTOFFS:
        raise InputError(Option("rolling"), f" must be from 1 to {MAX_CUTOFFS}")
    check_rivals(dict(keywords["rivals"] or {}), keywords["target"])
    if keywords["sla"] == ALL:
        raise InputError("a backtest is for one SLA: name it with ", Option("sla"))


def _predict_folds(
    log: EventLog, rules: Rules, plan: BacktestPlan, keywords: BacktestKeywords
) -> list[FoldPredictions]:
    """Train and run all methods at each cutoff."""
    count, target, folds = keywords["rolling"], keywords["target"], []
    for number, split in enumerate(make_splits(log, rules, count), 1):
        day = f"{to_datetime(split.cutoff_us):%Y-%m-%d}"
        _log.info("cutoff %s of %s, %s: training", number, count, day)
        folds.append(
            predict_target(split, target, plan) if target else predict_lateness(split, plan)
        )
    return folds


def _score_fold(fold: FoldPredictions, alert_at: float, measure: str) -> Fold:
    split, scores = fold.split, score_folds([fold], alert_at, measure)
    cutoff = to_datetime(split.cutoff_us)
    return Fold(cutoff, len(split.known.precedents()), len(split.test), **scores)


def _name_log(log: Any) -> str:
    is_path = isinstance(log, str | os.PathLike)
    return without_secrets(os.fspath(log)) if is_path else "a table in memory"


def _warn(folds: list[FoldPredictions], pooled: Split, scores: dict[str, Scores]) -> list[str]:
    """Log and return the reasons to doubt the scores, and the columns that were left out."""
    first, warnings = folds[0], []
    if not first.predictor:
        watch = Trial.concat([fold.trials["at_events"].watch for fold in folds])
        encoder = first.forecasters[LEARNED.name].model.encoder
        warnings = _check_log(pooled, watch) + _check_columns(pooled, encoder, scores)
    elif (auc := scores[LEARNED.name].auc or 0) > SUSPECT_AUC:
        warnings.append(
            f"an AUC of {auc:.3f} is very high: unless the answer follows from the steps, "
            "a column may have been filled in afterwards"
        )
    for name, reason in first.barred.items():
        warnings.append(f"{quote_text(name)} looks like {reason}, and was left out")
    for warning in warnings:
        _log.warning("%s", warning)
    return warnings


def _check_log(split: Split, watch: Trial) -> list[str]:
    """Warn if the log has too few cases, or lacks the open ones."""
    history, doubts = split.known.precedents(), []
    late = len(np.unique(watch.case[watch.late]))
    on_time = len(np.unique(watch.case)) - late
    if len(history) < MIN_CASES or min(late, on_time) < MIN_TEST_CASES:
        doubts.append(
            f"the log is too short for reliable scores: {len(history):,} cases to train on, and "
            f"{late:,} late and {on_time:,} on-time ones to test on; see the intervals"
        )
    test = split.test
    watched_us = test.clocks.read(np.full(len(test), split.end_us)) - test.worked_us[test.first]
    too_recent = int((watched_us < split.deadline.allowed_us(test)).sum())
    if test.finished.all() and too_recent > len(test) / 4:
        doubts.append(
            f"the log has no unfinished cases: of {len(test):,} later cases, {too_recent:,} began "
            "too near its end to run late, and the slow ones among them are missing"
        )
    return doubts


def _check_columns(split: Split, encoder: Encoder, scores: dict[str, Scores]) -> list[str]:
    """Warn of columns that look like hindsight. If the scores are too good, name the likeliest."""
    assert isinstance(encoder, LearnedEncoder)
    cases = split.known.precedents()
    kinds = {f.of: f.kind for f in encoder.features if f.kind in ("number", "category")}
    shares = {name: duration_concordance(cases, name) for name in kinds}
    advice = "from the first event on it orders {:.0%} of case pairs by duration; "
    advice += "if it is filled in later, ignore it"
    aucs = [scores[name].auc for name in (LEARNED.name, "boosting")]
    best = max(auc or 0 for auc in (*aucs, scores[LEARNED.name].earliness[0]))
    if best > SUSPECT_AUC:
        warning, weights = f"an AUC of {best:.3f} looks too good to be true", encoder.importance()
        forced = {match_column(name, list(kinds)) for name in cases.rules.use}
        if chief := next((name for name in weights if name in forced), None):
            return [f"{warning}; is {quote_text(chief)}, which is used by request, known in time?"]
        suspect = max(shares, key=lambda n: (shares[n] - 0.5) * weights.get(n, 0), default=None)
        if suspect and shares[suspect] > 0.7:
            advice = advice.format(shares[suspect])
            return [f"{warning}, and {quote_text(suspect)} looks like hindsight: {advice}"]
        if weights:
            chief = next(iter(weights))
            return [f"{warning}; is {quote_text(chief)}, the main feature, known in time?"]
    return [
        f"{quote_text(name)} looks like hindsight: {advice.format(share)}"
        for name, share in shares.items()
        if share > SUSPECT_SHARE and kinds[name] == "number"
    ]


def read_history(logs: Sequence[Any], keywords: Mapping[str, Any]) -> tuple[EventLog, Rules]:
    """Read the logs into memory, with the events and the rules that a new base would have.

    A case base gives its own events, and its rules with any changes.
    """
    values = with_settings({**keywords, "sla": None}, LoadKeywords)  # here `sla` is only a name
    if any(map(is_base, logs)):
        if len(logs) > 1:
            raise InputError("give a case base alone, or only logs")
        log, stored = read_base(logs[0])
        rules = stored.with_changes(split_options(values, stored)[1])
        check_deadlines(rules.for_sla(keywords.get("sla")))
        check_rules(rules, stored, LogContents.from_log(log, []))
        return log, rules
    options, changes = split_options(values, Rules())
    check_deadlines(Rules().with_changes(changes).for_sla(keywords.get("sla")))
    listings, memory = list[TicketListing](), options.memory
    log = read_log(logs, options, listings=listings)
    counted = partial(count_end_evidence, memory.products, log)
    contents = LogContents.from_log(log, memory.milestones)
    rules = Rules().with_changes(
        with_inferred_ends(Rules(), changes, memory, counted, contents.sample)
    )
    check_rules(rules, Rules(), contents)
    if len(listings) > 1 and rules.has_ends:
        at_us = find_newest_seen_us(log.events, now_us()) or now_us()
        cases = StoredCases(log.take(~has_finished(log, rules, at_us)), partial(select_cases, log))
        log = reconcile(ListedTickets(), listings, cases, options.missing).applied_to(log)
    return log, rules
