"""From cases to a judgement on each: ask, retrieve, adapt and vote. Arrays throughout."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from .data.columns import Floats, Ints, places, strings
from .kernels.backends import Backend
from .measures.measure import TREES
from .model.cases import Cases
from .model.deadlines import Deadline, delay_class
from .model.rules import CLASSES, STATES
from .retrieve.search import EncodedQueries, Precedents
from .retrieve.source import PrecedentSource
from .reuse.trees import SHARE
from .reuse.vote import Ballots, Outcome, vote, weights


@dataclass(frozen=True, eq=False)
class Forecast:
    """Cases put to a history under one measure, each after some idle time."""

    cases: Cases
    idle_us: Ints
    deadline: Deadline
    history: PrecedentSource
    measure: str
    k: int | None = None
    backend: Backend = "auto"

    @cached_property
    def rows(self) -> Ints:
        """The event at which each case is asked about. No state is a whole case, so `learned`
        takes a finished case at its last step but one."""
        back = self.cases.finished & (self.cases.log.lengths > 1) & (self.measure == "learned")
        return self.cases.last - back

    @cached_property
    def encoded(self) -> EncodedQueries:
        fit = self.history.fit(self.measure)
        return EncodedQueries.of(fit, self.cases, self.rows, self.idle_us, self.k)

    @cached_property
    def precedents(self) -> Precedents:
        return self.history.precedents(self.measure, self.encoded, self.backend)

    @cached_property
    def similarity(self) -> Floats:
        return self.precedents.similarity(self.encoded)

    @cached_property
    def elapsed_us(self) -> Floats:
        return (self.cases.duration_us + self.idle_us).astype(np.float64)

    @cached_property
    def deadline_us(self) -> Floats:
        return self.deadline.of(self.cases)

    @cached_property
    def labels(self) -> NDArray[np.int8]:
        """The label of each case in `precedents.finished`, as corrected; then -1, for no case."""
        finished = self.precedents.finished
        label = np.append(finished.label, np.int8(-1))
        said = {case: r.corrected for case, r in self.history.revisions.items() if r.corrected}
        if said:
            place = places(finished.ids, strings(list(said)))
            corrected = np.array([CLASSES.index(name) for name in said.values()])
            label[:-1] = np.where(place >= 0, corrected[place], finished.label)
        return label

    @cached_property
    def own_delay(self) -> NDArray[np.int8]:
        """How each case in `precedents.finished` turned out; -1 if it had no label or deadline."""
        finished, usual_us = self.precedents.finished, self.deadline.usual_us or np.nan
        deadline_us = np.where(np.isnan(finished.deadline_us), usual_us, finished.deadline_us)
        delay = delay_class(finished.duration_us, deadline_us, self.cases.rules)
        delay[np.isnan(deadline_us)] = -1
        return np.where(self.labels[:-1] >= 0, self.labels[:-1], delay)

    @cached_property
    def ballots(self) -> Ballots:
        """A ballot for each of the k precedents, and then any of the trees."""
        found, cases = self.precedents, self.cases
        weight = weights(self.similarity, found.case >= 0)
        if self.measure == "igsl":
            return Ballots(weight, found.remaining_us.astype(np.float64), self.labels[found.case])
        ahead_us = np.where(cases.finished[:, None], 0, found.remaining_us)
        duration_us = (cases.duration_us[:, None] + ahead_us).astype(np.float64)
        if not cases.finished.all() and (trees := self.history.fit(TREES)).nodes:
            left_us, chance = trees.ballots(cases, self.idle_us)
            share = SHARE * ~cases.finished[:, None]
            weight = np.hstack([(1 - share) * weight, share * weight.sum(1)[:, None] * chance])
            duration_us = np.hstack([duration_us, self.elapsed_us[:, None] + left_us])
        return Ballots(weight, duration_us, np.full(weight.shape, -1, np.int8))

    @cached_property
    def outcome(self) -> Outcome:
        outcome = vote(self.ballots, self.elapsed_us, self.deadline_us, self.cases.rules)
        finished = self.cases.finished
        outcome.remaining_us[finished] = 0
        if self.measure == "learned":  # how a finished case turned out is no estimate
            known = finished & ~np.isnan(self.deadline_us)
            delay = delay_class(self.elapsed_us, self.deadline_us, self.cases.rules)[known]
            outcome.delay[known], outcome.p_late[known] = delay, delay > 0
        return outcome

    @cached_property
    def state(self) -> NDArray[np.int8]:
        """Places in `STATES`."""
        dormant_us = self.history.fit(self.measure).dormant_us
        overdue = self.elapsed_us > self.deadline_us
        idle = self.idle_us > (np.inf if dormant_us is None else dormant_us)
        tests = {
            "finished": self.cases.finished,
            "dormant": overdue & idle,
            "overdue": overdue,
            "at_risk": self.outcome.p_late > 0.5 + 1e-9,
        }
        codes = [STATES.index(name) for name in tests]
        return np.select(list(tests.values()), codes, STATES.index("on_track")).astype(np.int8)
