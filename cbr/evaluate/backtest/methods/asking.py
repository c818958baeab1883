"""Ask every method at one cutoff, and score the answers of any number of cutoffs together."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from cbr.cycle import forecast
from cbr.data.columns import places, strings
from cbr.data.errors import InputError, Option
from cbr.data.text import quoted
from cbr.evaluate.backtest.protocol import Estimates, Method, Split, Trial, Trials
from cbr.evaluate.backtest.scores import score
from cbr.fitting.memory import MemoryPrecedents
from cbr.fitting.questions import Question
from cbr.kernels.backends import Backend
from cbr.measures.columns.hindsight import HINDSIGHT
from cbr.measures.measure import Measure
from cbr.measures.registry import LEARNED, MEASURES, Choice
from cbr.model.standing import Standing
from cbr.reuse.trees import NO_TREES, TREES

from . import rivals
from .targets import said_of_target, score_target

_OURS = {*MEASURES, "elapsed", "boosting", "precedents", "boosting_plus", "prior"}


class Asked(NamedTuple):
    """What each method said, by the kind of question."""

    past: Split
    history: MemoryPrecedents
    trials: dict[str, Trials]
    said: dict[str, dict[str, Any]]
    barred: dict[str, str]  # the columns of hindsight, which no method sees
    backend: str
    question: Question | None = None

    @property
    def target(self) -> str | None:
        return self.question.target.name if self.question else None


def check_rivals(given: Mapping[str, Any], target: str | None) -> None:
    from sklearn.base import BaseEstimator, is_classifier, is_regressor

    for name, one in given.items():
        if name in _OURS:
            raise InputError(Option("rivals"), f": the name {quoted(name)} is taken")
        fits = isinstance(one, BaseEstimator) and (
            is_classifier(one) or (is_regressor(one) and not target)
        )
        if not fits:
            kind = "classifier" if target else "classifier or regressor"
            raise InputError(Option("rivals"), f": {quoted(name)} is no scikit-learn {kind}")


def ask(
    past: Split, size: int, given: Mapping[str, Any], backend: Backend, choice: Choice
) -> Asked:
    history = MemoryPrecedents([past.known], past.known.rules, world=past.world)
    barred, trials = _hindsight(history.fit(LEARNED.name).left_out), past.trials(size)
    alone, said = history.with_fit(TREES, NO_TREES), {}
    for kind, (train, test, watch) in trials.items():
        naive = rivals.elapsed(train)
        makers: dict[str, Callable[[], Method]] = {
            name: partial(_by_measure, history, choice.measure(name), backend, naive)
            for name in MEASURES
        }
        makers |= {
            "elapsed": partial(rivals.elapsed, train),
            "boosting": partial(rivals.boosting, train, barred),
            "precedents": partial(_by_measure, alone, choice.measure(LEARNED.name), backend, naive),
            "boosting_plus": partial(rivals.boosting, train, barred, past.world),
        }
        makers |= {
            name: partial(rivals.estimator, one, train, barred, past.world)
            for name, one in given.items()
        }
        methods = ((name, make()) for name, make in _in_turn(kind, makers))
        said[kind] = {name: (method(test), method(watch).p_late) for name, method in methods}
    return Asked(past, history, trials, said, barred, history.backend_used)


def ask_target(
    past: Split, target: str, size: int, given: Mapping[str, Any], backend: Backend, choice: Choice
) -> Asked:
    history = MemoryPrecedents([past.known], past.known.rules)
    names = dict.fromkeys([LEARNED.name, choice.measure().name])
    ours = [Question(history.sample, target, {}, choice.measure(name)) for name in names]
    question, said = ours[0], {}
    known, test = (question.target.asking(x) for x in (past.known.precedents(), past.test))
    if not known.duration_us.any() or not test.duration_us.any():
        raise InputError(f"the log is too short to backtest: too few cases answer {quoted(target)}")
    trials = past._replace(known=known, test=test).trials(size)
    for kind, (train, asked, _) in trials.items():
        methods = said_of_target(ours, past, train, asked, given, backend)
        said[kind] = {name: method() for name, method in _in_turn(kind, methods)}
    barred = _hindsight(question.barred)
    return Asked(
        past._replace(test=test), history, trials, said, barred, question.backend_used, question
    )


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


def _of_target(questions: list[Question], test: Trial, said: list[Any]) -> Any:
    """A later cutoff may know more classes, and the test more still."""
    answers, true_classes = questions[0].target.answers(test.cases)
    classes = sorted({*true_classes, *(name for one in questions for name in one.classes)})
    chances = [np.zeros((len(some), len(classes))) for some in said]
    for wide, some, one in zip(chances, said, questions, strict=True):
        wide[:, places(strings(one.classes), strings(classes))] = some
    true = places(strings(true_classes), strings(classes))[answers[test.moments.rows]]
    return score_target(test.case, true.astype(np.int64), np.vstack(chances), classes)


def _in_turn(kind: str, methods: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for number, (name, method) in enumerate(methods.items(), 1):
        logging.getLogger("cbr").info(
            "asking %s: %s (%s of %s)", kind.replace("_", " "), name, number, len(methods)
        )
        yield name, method


def _hindsight(left_out: Mapping[str, str]) -> dict[str, str]:
    return {name: why for name, why in left_out.items() if why.startswith(HINDSIGHT)}


def _by_measure(
    history: MemoryPrecedents, measure: Measure, backend: Backend, naive: Method
) -> Method:
    """Where a measure has no estimate, elapsed time stands in, so that all answer every query."""

    def method(test: Trial) -> Estimates:
        standing = Standing(test.seen, test.moments.idle_us, test.deadline)
        outcome = forecast(standing, history, measure, None, backend).outcome
        pairs = zip((outcome.p_late, outcome.remaining_us), naive(test), strict=True)
        return Estimates._make(np.where(np.isnan(own), other, own) for own, other in pairs)

    return method
