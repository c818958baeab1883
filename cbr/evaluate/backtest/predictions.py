"""Train every method at a cutoff and collect its predictions, for lateness or another target.

This also scores several cutoffs together, and checks the outlook against what happened.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from cbr.cases.cases import Cases
from cbr.cases.progress import CaseProgress
from cbr.cycle import Model, Moment, SearchOptions, forecast
from cbr.data.columns import (
    Floats,
    find_positions,
    is_in,
    stable_hash,
    to_arrow,
    to_codes,
    to_strings,
)
from cbr.data.errors import InputError, Option
from cbr.data.infer.zones import SECOND
from cbr.data.log import EventLog
from cbr.data.text import quote_text, suggest_name
from cbr.db.snapshot import select_cases
from cbr.measures.columns.hindsight import HINDSIGHT
from cbr.measures.custom import CustomEncoder
from cbr.measures.features.queues import QueueHistory
from cbr.measures.learned.encoder import LearnedEncoder
from cbr.measures.registry import LEARNED, MEASURES
from cbr.retrieve.search import Index, LocalIndex
from cbr.reuse.breaches import breach_chance_by, breach_counts, breach_times
from cbr.reuse.forecast import Forecast
from cbr.reuse.survival import VoteBlend
from cbr.service.scoring import ScoringOptions
from cbr.sla.conditions import latest_values
from cbr.training import train as training
from cbr.training.sample import Sample, draw_sample
from cbr.training.targets import TargetPredictor

from . import rivals
from .protocol import Estimates, Method, Split, Trial, Trials
from .rivals import DesignMatrix, fit_boosting, predict_chances
from .scores import MAX_CLASSES, compare_paired, score_lateness, score_target

_RIVALS = ("elapsed", "kaplan_meier", "boosting", "boosting_plus", "prior")
_BUILT_IN = {*MEASURES, *_RIVALS, "precedents", "trees"}
_SETTINGS = ("measure", "weights", "k", "rerank", "adapt")
OUTLOOK_MOMENTS = 20
OUTLOOK_CASES = 1000  # at one moment; more are sampled


@dataclass
class Forecaster:
    """A model and its index as of the cutoff. Queues are measured at each forecast's time."""

    model: Model
    index: Index
    queues: QueueHistory | None
    options: SearchOptions
    backend_used: str = "cpu"

    def __call__(self, cases: Cases, moment: Moment) -> Forecast:
        moment = replace(moment, queues=self.queues)
        result = forecast(self.model, self.index, cases, moment, self.options)
        self.backend_used = result.backend
        return result


class FoldPredictions(NamedTuple):
    """Every method's predictions at one cutoff."""

    split: Split
    forecasters: dict[str, Forecaster]  # by measure; empty for a target
    trials: dict[str, Trials]
    answers: dict[str, dict[str, Any]]  # by kind of trial, and then by method
    barred: dict[str, str]  # the columns that look like hindsight, which no method sees
    backend: str
    predictor: TargetPredictor | None = None  # None for lateness


class BacktestPlan(NamedTuple):
    """Which methods to compare, and on how many queries."""

    queries: int
    main: ScoringOptions  # of the row that the report is about
    configurations: Mapping[str, ScoringOptions]
    estimators: Mapping[str, Any]  # a user's own rivals
    all_methods: bool


def parse_configurations(
    keywords: Mapping[str, Any], main: ScoringOptions
) -> dict[str, ScoringOptions]:
    """Check and parse a backtest's `configurations`."""
    given, parsed = keywords["configurations"] or {}, {}
    if keywords["target"] and (given or main.rerank or main.adapt):
        raise InputError(Option("target"), " takes no rerank, adapt or configurations")
    if not isinstance(given, Mapping) or not all(isinstance(x, Mapping) for x in given.values()):
        raise InputError(Option("configurations"), " takes a dict of keywords for each name")
    names = [*given, *(keywords["rivals"] or ()), *[main.measure.name] * bool(main.measure.custom)]
    if taken := [name for name in names if name in _BUILT_IN or names.count(name) > 1]:
        option = "configurations" if taken[0] in given else "measure"
        raise InputError(Option(option), f": the name {quote_text(str(taken[0]))} is taken")
    for name, settings in given.items():
        if unknown := [key for key in settings if key not in _SETTINGS]:
            advice = suggest_name(str(unknown[0]), _SETTINGS)
            raise InputError(
                Option("configurations"), f": {name!r} has no key {unknown[0]!r}{advice}"
            )
        parsed[str(name)] = ScoringOptions.parse({**settings, "backend": main.backend}, False)
    return parsed


def check_rivals(estimators: Mapping[str, Any], target: str | None) -> None:
    """Refuse a user's rival if its name is taken or it is not a suitable estimator."""
    from sklearn.base import BaseEstimator, is_classifier, is_regressor

    for name, rival in estimators.items():
        if name in _BUILT_IN:
            raise InputError(Option("rivals"), f": the name {quote_text(name)} is taken")
        is_estimator = isinstance(rival, BaseEstimator)
        if not (is_estimator and (is_classifier(rival) or (is_regressor(rival) and not target))):
            kind = "classifier" if target else "classifier or regressor"
            raise InputError(Option("rivals"), f": {quote_text(name)} is not a scikit-learn {kind}")


def predict_lateness(split: Split, plan: BacktestPlan) -> FoldPredictions:
    """Predict lateness. Each method gives its test estimates, and chances for the watched cases."""
    choice, trained = plan.main.measure, list[Forecaster]()

    def prepare(options: ScoringOptions) -> Forecaster:
        """Return a forecaster, on an earlier one's model and index if its measure is the same."""
        measure = options.measure.measure()
        search = options.to_search(partial(select_cases, split.known.log))
        if same := next((x for x in trained if x.model.measure == measure), None):
            return replace(same, options=search)
        model = training.train([split.training], split.training.rules, measure)
        if isinstance(model.encoder, CustomEncoder):
            model = replace(model, encoder=model.encoder.with_queues(lambda: split.all_cases))
        index = LocalIndex.build(model.encoder, [split.known])
        trained.append(Forecaster(model, index, model.observe_queues(split.all_cases), search))
        return trained[-1]

    wanted, plain = {LEARNED.name, *choice.weights}, replace(plan.main, rerank=None, adapt=None)
    rows = {
        name: plan.main if is_main else replace(plain, measure=replace(choice, name=name))
        for name in choice.known
        if (is_main := name == choice.measure().name) or plan.all_methods or name in wanted
    }
    forecasters = {
        name: prepare(options) for name, options in {**rows, **plan.configurations}.items()
    }
    learned = forecasters[LEARNED.name]
    assert isinstance(learned.model.encoder, LearnedEncoder)
    barred, answers = _select_hindsight(learned.model.encoder.left_out), {}
    trials = split.draw_trials(plan.queries)
    for kind, (train, test, watch) in trials.items():
        naive = rivals.train_elapsed(train)
        makers: dict[str, Callable[[], Method]] = {
            name: partial(to_method, forecaster, naive) for name, forecaster in forecasters.items()
        }
        makers |= {
            "elapsed": partial(rivals.train_elapsed, train),
            "kaplan_meier": partial(rivals.train_kaplan_meier, split.known, split.cutoff_us),
            "boosting": partial(rivals.train_boosting, train, barred),
        }
        if plan.all_methods:
            makers |= {name: partial(to_method, part, naive) for name, part in _list_parts(learned)}
            makers["boosting_plus"] = partial(rivals.train_boosting, train, barred, split.all_cases)
        makers |= {
            name: partial(rivals.train_estimator, rival, train, barred, split.all_cases)
            for name, rival in plan.estimators.items()
        }
        methods = ((name, make()) for name, make in _with_progress(kind, makers))
        answers[kind] = {
            name: (method(test), method(watch).p_late if len(watch) else np.empty(0))
            for name, method in methods
        }
    return FoldPredictions(split, forecasters, trials, answers, barred, learned.backend_used)


def _list_parts(learned: Forecaster) -> Iterator[tuple[str, Forecaster]]:
    """Yield the precedents alone, and the trees alone. Without trees, the curve stands in."""
    model, survival = learned.model, learned.model.survival
    yield "precedents", replace(learned, model=replace(model, survival=None))
    assert survival and survival.curve
    curve = replace(survival.curve, recent=survival.curve.usual)
    blend = VoteBlend(curve=0, trees=1) if survival.trees else VoteBlend(curve=1)
    alone = replace(survival, curve=curve, queues=None, blend=blend)
    yield "trees", replace(learned, model=replace(model, survival=alone))


def predict_target(split: Split, target: str, plan: BacktestPlan) -> FoldPredictions:
    """Predict another target. Each method gives its chances for the test queries."""
    choice = plan.main.measure
    sample = Sample(draw_sample([split.known], split.known.rules))
    names = dict.fromkeys([LEARNED.name, choice.measure().name])
    ours = [TargetPredictor(sample, target, {}, choice.measure(name)) for name in names]
    main, answers = ours[0], {}
    known, test = (
        main.target.select_examples(cases.precedents()) for cases in (split.known, split.test)
    )
    if not known.duration_us.any() or not test.duration_us.any():
        raise InputError(
            f"the log is too short to backtest: too few cases answer {quote_text(target)}"
        )
    trials = split._replace(known=known, test=test).draw_trials(plan.queries)
    for kind in trials:
        methods = _list_target_methods(ours, split.all_cases, trials[kind], plan)
        answers[kind] = {name: method() for name, method in _with_progress(kind, methods)}
    split, barred = split._replace(test=test), _select_hindsight(main.barred)
    return FoldPredictions(split, {}, trials, answers, barred, main.backend_used, main)


def score_folds(folds: Sequence[FoldPredictions], alert_at: float, main: str) -> dict[str, Any]:
    """Score each method over all these cutoffs for each kind of trial, also against `main`."""
    scores: dict[str, Any] = {}
    for kind, methods in folds[0].answers.items():
        test = Trial.concat([fold.trials[kind].test for fold in folds])
        watch, scores[kind] = Trial.concat([fold.trials[kind].watch for fold in folds]), {}
        resampled = {}
        for name in methods:
            answers = [fold.answers[kind][name] for fold in folds]
            if predictors := [fold.predictor for fold in folds if fold.predictor]:
                scored = _score_target_folds(predictors, test, answers)
            else:
                tested, watched = zip(*answers, strict=True)
                estimates = Estimates._make(map(np.concatenate, zip(*tested, strict=True)))
                scored = score_lateness(test, estimates, watch, np.concatenate(watched), alert_at)
            scores[kind][name], resampled[name] = scored
        for name in methods.keys() - {main}:
            differences = compare_paired(resampled[name], resampled[main])
            scores[kind][name] = replace(scores[kind][name], differences=differences)
    return scores


def _score_target_folds(predictors: list[TargetPredictor], test: Trial, parts: list[Any]) -> Any:
    """Align the cutoffs' classes and score them. Later cutoffs and the test may have more."""
    answers, true_classes = predictors[0].target.answers(test.cases)
    classes = sorted(set(true_classes).union(*(predictor.classes for predictor in predictors)))
    chances = [np.zeros((len(part), len(classes))) for part in parts]
    for wide, part, predictor in zip(chances, parts, predictors, strict=True):
        wide[:, find_positions(to_strings(predictor.classes), to_strings(classes))] = part
    true = find_positions(to_strings(true_classes), to_strings(classes))[answers[test.moments.rows]]
    return score_target(test.case, true.astype(np.int64), np.vstack(chances), classes)


def _with_progress(kind: str, methods: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for number, (name, method) in enumerate(methods.items(), 1):
        logging.getLogger("cbr").info(
            "predicting %s: %s (%s of %s)", kind.replace("_", " "), name, number, len(methods)
        )
        yield name, method


def _select_hindsight(left_out: Mapping[str, str]) -> dict[str, str]:
    return {name: why for name, why in left_out.items() if why.startswith(HINDSIGHT)}


def to_method(forecaster: Forecaster, naive: Method) -> Method:
    """Return a measure's method. Elapsed time fills in, so that all methods answer every query."""

    def method(test: Trial) -> Estimates:
        moment = Moment(None, test.deadline, silence_us=test.moments.idle_us)
        outcome = forecaster(test.prefixes, moment).outcome
        pairs = zip((outcome.p_late, outcome.remaining_us), naive(test), strict=True)
        return Estimates._make(np.where(np.isnan(ours), other, ours) for ours, other in pairs)

    return method


def _list_target_methods(
    predictors: Sequence[TargetPredictor],
    all_cases: Cases,
    trials: Trials,
    plan: BacktestPlan,
) -> dict[str, Callable[[], Floats]]:
    """Return a function for each method that gives its chances, as [query, class]."""
    from sklearn.base import clone

    (train, test, _), main = trials, predictors[0]  # the predictors differ only in their measures
    answers, classes = main.target.answers(train.cases)
    y = find_positions(to_strings(classes), to_strings(main.classes))[answers[train.moments.rows]]
    usable = np.isin(y, np.argsort(-np.bincount(y[y >= 0]), kind="stable")[:MAX_CLASSES])

    def by_precedents(predictor: TargetPredictor) -> Floats:
        return predictor.predict(
            test.prefixes, test.moments.idle_us, None, plan.main.backend
        ).chances

    def by_prior() -> Floats:
        return np.tile(main.prior, (len(test), 1))

    def by_rival(queued: Cases | None, estimator: Any = None) -> Floats:
        if len(np.unique(y[usable])) < 2:
            return by_prior()
        design = DesignMatrix(train, main.barred, queued)
        chances, x = np.zeros((len(test), len(main.classes))), design.transform(test)
        if estimator is None:
            seen = np.unique(y[usable])
            loss = {"objective": "multiclass", "num_class": len(seen)}
            chances[:, seen] = fit_boosting(loss, design, usable, seen.searchsorted(y))[0].predict(
                x
            )
        else:
            model = clone(estimator).fit(design.x[usable], y[usable])
            chances[:, model.classes_] = predict_chances(model, x)
        return chances

    return {
        **{ours.measure.name: partial(by_precedents, ours) for ours in predictors},
        "prior": by_prior,
        "boosting": partial(by_rival, None),
        **({"boosting_plus": partial(by_rival, all_cases)} if plan.all_methods else {}),
        **{name: partial(by_rival, all_cases, rival) for name, rival in plan.estimators.items()},
    }


@dataclass(frozen=True)
class OutlookCheck:
    """How often the outlook's range held the number of cases that went on to breach.

    A check is one group at one moment, with a case that could breach. The counts are means.
    """

    by: str | None
    within_s: float
    checks: int
    coverage: float
    expected_late: float
    late: float
    width: float  # of the range


def check_outlook(
    log: EventLog, split: Split, forecaster: Forecaster, by: str | None, within_us: int
) -> OutlookCheck | None:
    """Check the outlook at evenly spaced moments, while the log still shows what came next."""
    rules, checks = split.known.rules, []
    last_us = int(log.time_us[log.offsets[:-1]].max()) - within_us
    count = OUTLOOK_MOMENTS if last_us > split.cutoff_us else 0
    for at_us in np.linspace(split.cutoff_us, last_us, count, dtype=np.int64).tolist():
        cases = Cases.at(log, rules, at_us)
        cases = cases.take(~cases.finished)
        cases = cases.take(np.sort(np.argsort(stable_hash(cases.log.ids))[:OUTLOOK_CASES]))
        result = forecaster(cases, Moment(at_us, split.deadline))
        now = result.progress
        undecided = now.elapsed_us <= now.deadline_us
        p_late = np.nan_to_num(result.outcome.p_late) * undecided
        chance = breach_chance_by(p_late, breach_times(result), at_us + within_us)
        later = Cases.at(select_cases(log, cases.log.ids), rules, at_us + within_us)
        then = CaseProgress.at(later, at_us + within_us, split.deadline)
        position = find_positions(later.case_ids, cases.log.ids)
        is_overdue = (then.elapsed_us > then.deadline_us) & (
            later.cycle_us == cases.cycle_us[position]
        )
        overdue_ids = later.case_ids.filter(to_arrow(is_overdue))
        group = to_codes(latest_values(cases.log, by)) + 1 if by else np.zeros(len(cases), np.int32)
        groups = int(group.max(initial=0)) + 1
        late = np.bincount(group, is_in(cases.log.ids, overdue_ids) & undecided, groups)
        counts = np.column_stack([*breach_counts(chance, group.astype(np.int64), groups), late])
        checks.append(counts[(np.bincount(group, chance, groups) > 0) | (late > 0)])
    expected, low, high, late = np.vstack([np.empty((0, 4)), *checks]).T
    if not len(late):
        return None
    covered = (low <= late) & (late <= high)
    means = (float(values.mean()) for values in (covered, expected, late, high - low))
    return OutlookCheck(by, within_us / SECOND, len(late), *means)
