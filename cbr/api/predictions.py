"""Answers to other questions than lateness, each with its precedents."""

from __future__ import annotations

import logging
from dataclasses import dataclass

import numpy as np

from cbr.data.text import quoted
from cbr.fitting.questions import Question
from cbr.model.standing import Standing
from cbr.model.verdicts import SHOWN

from .running import RunningCases

_CELLS = 2_000_000  # of chances or precedents, at once
MOST_CLASSES = 50


@dataclass(frozen=True)
class PastOutcome:
    """A precedent, and the answer that it had."""

    case: str
    similarity: float
    outcome: str


@dataclass(frozen=True)
class Prediction:
    """`chances` has the likeliest class first. Under `reaches:` its classes are yes and no."""

    case: str
    target: str
    prediction: str
    chances: dict[str, float]
    precedents: tuple[PastOutcome, ...]


def predictions(running: RunningCases, target: str) -> list[Prediction]:
    """For the cases that are still running, by their ids."""
    source, options, found = running.source, running.options, []
    question = Question(source.sample, target, source.revisions, options.measure.measure())
    running.name_too_long()
    if (column := question.target.column) in question.barred:
        logging.getLogger("cbr").warning(
            "past cases show their final %s from the start, so a case's present value is withheld",
            quoted(column or ""),
        )
    classes, ids = question.classes, question.ids.to_pylist()
    cases = running.cases.take(~running.cases.finished)
    size = _CELLS // max(options.k or 100, len(classes))
    for some in (cases.slice(start, start + size) for start in range(0, len(cases), size)):
        idle_us = Standing.at(some, running.now_us, running.deadline).idle_us
        answers = question.ask(some, idle_us, options.k, options.backend)
        likeliest = np.argsort(-answers.chances, axis=1, kind="stable")[:, :MOST_CLASSES].tolist()
        nearest = (column[:, :SHOWN].tolist() for column in answers[1:])
        for case, order, chances, *past in zip(
            some.log.ids.to_pylist(), likeliest, answers.chances, *nearest, strict=True
        ):
            said = {classes[c]: float(chances[c]) for c in order}
            precedents = tuple(
                PastOutcome(ids[place], similarity, classes[outcome])
                for place, similarity, outcome in zip(*past, strict=True)
                if place >= 0
            )
            found.append(Prediction(case, question.target.name, next(iter(said)), said, precedents))
    return sorted(found, key=lambda one: one.case)
