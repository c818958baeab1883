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
    """A model and its index as of the cutoff, while the queues among `world` move on."""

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
    """What each method said, by the kind of question."""

    past: Split
    forecasters: dict[str, Forecaster]  # by measure; empty for a target
    trials: dict[str, Trials]
    said: dict[str, dict[str, Any]]  # by kind of trial, and then by method
    barred: dict[str, str]  # the columns that look like hindsight, which no method sees
    backend: str
    question: TargetPredictor | None = None  # None for lateness


def check_rivals(given: Mapping[str, Any], target: str | None) -> None:
    from sklearn.base import BaseEstimator, is_classifier, is_regressor

    for name, one in given.items():
        if name in _OURS:
            raise InputError(Option("rivals"), f": the name {quote_text(name)} is taken")
        is_estimator = isinstance(one, BaseEstimator)
        if not (is_estimator and (is_classifier(one) or (is_regressor(one) and not target))):
            kind = "classifier" if target else "classifier or regressor"
            raise InputError(Option("rivals"), f": {quote_text(name)} is not a scikit-learn {kind}")


def ask(
    past: Split, size: int, given: Mapping[str, Any], backend: Backend, choice: MeasureChoice
) -> Asked:
    forecasters = {}
    for name in MEASURES:
        model = training.train([past.known], past.known.rules, choice.measure(name))
        index = LocalIndex.build(model.encoder, [past.known])
        forecasters[name] = Forecaster(model, index, past.world, backend)
    learned = forecasters[LEARNED.name]
    assert isinstance(learned.model.encoder, LearnedEncoder)
    barred, trials = _hindsight(learned.model.encoder.left_out), past.trials(size)
    alone, said = replace(learned, model=replace(learned.model, trees=NO_TREES)), {}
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
            "boosting_plus": partial(rivals.boosting, train, barred, past.world),
        }
        makers |= {
            name: partial(rivals.estimator, one, train, barred, past.world)
            for name, one in given.items()
        }
        methods = ((name, make()) for name, make in _in_turn(kind, makers))
        said[kind] = {name: (method(test), method(watch).p_late) for name, method in methods}
    return Asked(past, forecasters, trials, said, barred, learned.backend_used)


def ask_target(
    past: Split,
    target: str,
    size: int,
    given: Mapping[str, Any],
    backend: Backend,
    choice: MeasureChoice,
) -> Asked:
    sample = draw_sample([past.known], past.known.rules)
    names = dict.fromkeys([LEARNED.name, choice.measure().name])
    ours = [TargetPredictor(sample, target, {}, choice.measure(name)) for name in names]
    question, said = ours[0], {}
    known, test = (question.target.select_examples(x) for x in (past.known.precedents(), past.test))
    if not known.duration_us.any() or not test.duration_us.any():
        raise InputError(
            f"the log is too short to backtest: too few cases answer {quote_text(target)}"
        )
    trials = past._replace(known=known, test=test).trials(size)
    for kind in trials:
        methods = said_of_target(ours, past.world, trials[kind], given, backend)
        said[kind] = {name: method() for name, method in _in_turn(kind, methods)}
    past, barred = past._replace(test=test), _hindsight(question.barred)
    return Asked(past, {}, trials, said, barred, question.backend_used, question)


def pooled_scores(folds: Sequence[Asked], alert_at: float) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for kind, methods in folds[0].said.items():
        test = Trial.concat([one.trials[kind].test for one in folds])
        watch, found[kind] = Trial.concat([one.trials[kind].watch for one in folds]), {}
        for name in methods:
            said = [one.said[kind][name] for one in folds]
            if questions := [one.question for one in folds if one.question]:
                found[kind][name] = _of_target(questions, test, said)
            else:
                tested, watched = zip(*said, strict=True)
                estimates = Estimates._make(map(np.concatenate, zip(*tested, strict=True)))
                found[kind][name] = score(test, estimates, watch, np.concatenate(watched), alert_at)
    return found


def _of_target(questions: list[TargetPredictor], test: Trial, said: list[Any]) -> Any:
    """A later cutoff may know more classes, and the test more still."""
    answers, true_classes = questions[0].target.answers(test.cases)
    classes = sorted({*true_classes, *(name for one in questions for name in one.classes)})
    chances = [np.zeros((len(some), len(classes))) for some in said]
    for wide, some, one in zip(chances, said, questions, strict=True):
        wide[:, find_positions(to_strings(one.classes), to_strings(classes))] = some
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
    """Where a measure has no estimate, elapsed time stands in, so that all answer every query."""

    def method(test: Trial) -> Estimates:
        moment = Moment(None, test.deadline, silence_us=test.moments.idle_us)
        outcome = forecaster(test.seen, moment).outcome
        pairs = zip((outcome.p_late, outcome.remaining_us), naive(test), strict=True)
        return Estimates._make(np.where(np.isnan(own), other, own) for own, other in pairs)

    return method
