"""Ask every method at one cutoff, and score the answers of any number of cutoffs together."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from cbr.cases.cases import Cases
from cbr.cycle import Model, Moment, SearchOptions, forecast
from cbr.data.columns import find_positions, to_strings
from cbr.data.errors import InputError, Option
from cbr.data.text import quote_text
from cbr.evaluate.backtest.protocol import Estimates, Method, Split, Trial, Trials
from cbr.evaluate.backtest.scores import score, score_target
from cbr.kernels.backends import Backend
from cbr.measures.columns.hindsight import HINDSIGHT
from cbr.measures.learned.encoder import LearnedEncoder
from cbr.measures.registry import LEARNED, MEASURES, MeasureChoice
from cbr.retrieve.search import Index, LocalIndex
from cbr.reuse.forecast import Forecast
from cbr.reuse.trees import NO_TREES
from cbr.training import train as training
from cbr.training.sample import draw_sample
from cbr.training.targets import TargetPredictor

from . import rivals
from .targets import said_of_target

_OURS = {*MEASURES, "elapsed", "boosting", "precedents", "boosting_plus", "prior"}


@dataclass
class Forecaster:
    """A model and its index as of the cutoff. Only the queues, among `all_cases`, move on."""

    model: Model
    index: Index
    world: Cases
    backend: Backend
    backend_used: str = "cpu"

    def __call__(self, cases: Cases, moment: Moment) -> Forecast:
        moment = replace(moment, active_cases=self.world)
        options = SearchOptions(backend=self.backend)
        result = forecast(self.model, self.index, cases, moment, options)
        self.backend_used = result.backend
        return result


class Asked(NamedTuple):
    """Every method's predictions at one cutoff."""

    past: Split
    forecasters: dict[str, Forecaster]  # by measure; empty for a target
    trials: dict[str, Trials]
    said: dict[str, dict[str, Any]]  # by kind of trial, and then by method
    barred: dict[str, str]  # the columns that look like hindsight, which no method sees
    backend: str
    question: TargetPredictor | None = None  # None for lateness


def check_rivals(estimators: Mapping[str, Any], target: str | None) -> None:
    """Refuse a user's rival if its name is taken or it is not a suitable estimator."""
    from sklearn.base import BaseEstimator, is_classifier, is_regressor

    for name, rival in estimators.items():
        if name in _OURS:
            raise InputError(Option("rivals"), f": the name {quote_text(name)} is taken")
        is_estimator = isinstance(rival, BaseEstimator)
        if not (is_estimator and (is_classifier(rival) or (is_regressor(rival) and not target))):
            kind = "classifier" if target else "classifier or regressor"
            raise InputError(Option("rivals"), f": {quote_text(name)} is not a scikit-learn {kind}")


def ask(
    split: Split, size: int, estimators: Mapping[str, Any], backend: Backend, choice: MeasureChoice
) -> Asked:
    """Predict lateness. Each method gives its test estimates, and chances for the watched cases."""
    forecasters = {}
    for name in MEASURES:
        model = training.train([split.known], split.known.rules, choice.measure(name))
        index = LocalIndex.build(model.encoder, [split.known])
        forecasters[name] = Forecaster(model, index, split.world, backend)
    learned = forecasters[LEARNED.name]
    assert isinstance(learned.model.encoder, LearnedEncoder)
    barred, trials = _hindsight(learned.model.encoder.left_out), split.trials(size)
    alone, answers = replace(learned, model=replace(learned.model, trees=NO_TREES)), {}
    for kind, (train, test, watch) in trials.items():
        naive = rivals.elapsed(train)
        makers: dict[str, Callable[[], Method]] = {
            name: partial(_by_measure, forecaster, naive)
            for name, forecaster in forecasters.items()
        }
        makers |= {
            "elapsed": partial(rivals.elapsed, train),
            "boosting": partial(rivals.boosting, train, barred),
            "precedents": partial(_by_measure, alone, naive),
            "boosting_plus": partial(rivals.boosting, train, barred, split.world),
        }
        makers |= {
            name: partial(rivals.estimator, rival, train, barred, split.world)
            for name, rival in estimators.items()
        }
        methods = ((name, make()) for name, make in _in_turn(kind, makers))
        answers[kind] = {name: (method(test), method(watch).p_late) for name, method in methods}
    return Asked(split, forecasters, trials, answers, barred, learned.backend_used)


def ask_target(
    split: Split,
    target: str,
    size: int,
    estimators: Mapping[str, Any],
    backend: Backend,
    choice: MeasureChoice,
) -> Asked:
    """Predict another target. Each method gives its chances for the test queries."""
    sample = draw_sample([split.known], split.known.rules)
    names = dict.fromkeys([LEARNED.name, choice.measure().name])
    ours = [TargetPredictor(sample, target, {}, choice.measure(name)) for name in names]
    main, answers = ours[0], {}
    known, test = (
        main.target.select_examples(cases) for cases in (split.known.precedents(), split.test)
    )
    if not known.duration_us.any() or not test.duration_us.any():
        raise InputError(
            f"the log is too short to backtest: too few cases answer {quote_text(target)}"
        )
    trials = split._replace(known=known, test=test).trials(size)
    for kind in trials:
        methods = said_of_target(ours, split.world, trials[kind], estimators, backend)
        answers[kind] = {name: method() for name, method in _in_turn(kind, methods)}
    split, barred = split._replace(test=test), _hindsight(main.barred)
    return Asked(split, {}, trials, answers, barred, main.backend_used, main)


def pooled_scores(folds: Sequence[Asked], alert_at: float) -> dict[str, Any]:
    """Score each method over all these cutoffs together, for each kind of trial."""
    scores: dict[str, Any] = {}
    for kind, methods in folds[0].said.items():
        test = Trial.concat([fold.trials[kind].test for fold in folds])
        watch, scores[kind] = Trial.concat([fold.trials[kind].watch for fold in folds]), {}
        for name in methods:
            answers = [fold.said[kind][name] for fold in folds]
            if predictors := [fold.question for fold in folds if fold.question]:
                scores[kind][name] = _of_target(predictors, test, answers)
            else:
                tested, watched = zip(*answers, strict=True)
                estimates = Estimates._make(map(np.concatenate, zip(*tested, strict=True)))
                scores[kind][name] = score(
                    test, estimates, watch, np.concatenate(watched), alert_at
                )
    return scores


def _of_target(predictors: list[TargetPredictor], test: Trial, parts: list[Any]) -> Any:
    """Align the cutoffs' classes and score them. Later cutoffs and the test may have more."""
    answers, true_classes = predictors[0].target.answers(test.cases)
    classes = sorted(set(true_classes).union(*(predictor.classes for predictor in predictors)))
    chances = [np.zeros((len(part), len(classes))) for part in parts]
    for wide, part, predictor in zip(chances, parts, predictors, strict=True):
        wide[:, find_positions(to_strings(predictor.classes), to_strings(classes))] = part
    true = find_positions(to_strings(true_classes), to_strings(classes))[answers[test.moments.rows]]
    return score_target(test.case, true.astype(np.int64), np.vstack(chances), classes)


def _in_turn(kind: str, methods: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for number, (name, method) in enumerate(methods.items(), 1):
        logging.getLogger("cbr").info(
            "predicting %s: %s (%s of %s)", kind.replace("_", " "), name, number, len(methods)
        )
        yield name, method


def _hindsight(left_out: Mapping[str, str]) -> dict[str, str]:
    return {name: why for name, why in left_out.items() if why.startswith(HINDSIGHT)}


def _by_measure(forecaster: Forecaster, naive: Method) -> Method:
    """Return a measure's method. Elapsed time fills in, so that all methods answer every query."""

    def method(test: Trial) -> Estimates:
        moment = Moment(None, test.deadline, silence_us=test.moments.idle_us)
        outcome = forecaster(test.seen, moment).outcome
        pairs = zip((outcome.p_late, outcome.remaining_us), naive(test), strict=True)
        return Estimates._make(np.where(np.isnan(ours), other, ours) for ours, other in pairs)

    return method
