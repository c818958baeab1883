"""A fit tests itself: it learns from the sample as it stood once, and forecasts what came later.

That decides which groups of features the trees use, their share of the vote, and the calibration.
Each leaves its default only as far as the evidence carries it.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from cbr.data.columns import Floats, Ints
from cbr.measures.columns.extras import screened
from cbr.measures.encode import encode
from cbr.measures.features.effects import mid_rank
from cbr.measures.learned.fit import Learned
from cbr.measures.learned.learning import learn_from
from cbr.measures.registry import LEARNED
from cbr.model.cases import Cases
from cbr.model.deadlines import Deadline
from cbr.model.standing import Standing
from cbr.retrieve.index import Coded, build
from cbr.retrieve.search import search
from cbr.reuse.trees import NO_TREES, Blend, SelfTest, Survival, recalibrated
from cbr.reuse.vote import weights

from .boosting import (
    COLUMNS,
    COURSE,
    DATED,
    DATING,
    LEAST_CASES,
    MOMENT,
    QUEUES,
    TEXT,
    TIME,
    Training,
    World,
)
from .calibrate import Tested
from .examples import Examples, Lives
from .sample import even, recent

EARLIER = 0.7  # of the finished cases had ended when the test begins
LEAST_TESTED = 50  # cases; to overrule the usual groups takes twice as many
MOMENTS, HORIZONS = 2000, 6
EXAMPLES, ROUNDS = 60_000, 150
TRIAL_EXAMPLES, TRIAL_ROUNDS = 25_000, 60
USUAL = frozenset({COURSE, MOMENT, TIME, COLUMNS, DATED, TEXT})
LEAST_ENDED = 0.25  # with fewer, queues are only filling up, as at the start of an export
STRETCHES = 12
STRENGTHS = (1, 1.25, 1.5, 1.75)  # of the pressure: the trees have taken up some of it by chance
SURE = 2.0  # standard errors


def learn_survival(pool: Cases) -> Survival:
    world = World(*even(pool))
    sample = recent(world.cases)
    if np.count_nonzero(sample.precedents().duration_us) < LEAST_CASES:
        return NO_TREES
    found = screened(sample)
    training = Training(sample, found, world, EXAMPLES)
    if len(np.unique(training.examples.outlasted)) < 2:
        return NO_TREES
    tested = _test(sample, found.left_out, world)
    test, groups, blend, strength = tested or (None, USUAL, Blend(), 0)
    model = training.grow(groups, ROUNDS)
    pressure = training.pressure(model).times(strength) if strength else None
    return replace(training.survival(model), pressure=pressure, blend=blend, test=test)


def _test(
    sample: Cases, left_out: dict[str, str], world: World
) -> tuple[SelfTest, frozenset[str], Blend, float] | None:
    """None where too little came before the cutoff, or after it."""
    end_us = sample.log.time_us[sample.last]
    cutoff_us = int(np.sort(end_us[sample.finished])[int(EARLIER * sample.finished.sum())])
    earlier, lives = _before(sample, cutoff_us), Lives(sample, cutoff_us)
    if np.count_nonzero(earlier.precedents().duration_us) < LEAST_CASES / 2 or not len(
        lives.states
    ):
        return None
    drawn = lives.examples(MOMENTS, HORIZONS)
    asked = drawn.take(drawn.seen)
    case = np.unique(lives.cases.log.case[asked.rows], return_inverse=True)[1]
    found = screened(earlier, left_out)
    training = Training(earlier, found, world, TRIAL_EXAMPLES)
    answers = training.examples.outlasted, asked.outlasted
    if case.max(initial=0) < LEAST_TESTED or any(len(np.unique(x)) < 2 for x in answers):
        return None
    values = training.values(lives.cases, asked)

    @cache
    def grown(groups: frozenset[str]) -> tuple[Any, Floats]:
        model = training.grow(groups, TRIAL_ROUNDS)
        return model, np.asarray(model.predict(values, num_threads=1))

    def gain(new: Floats, old: Floats, unit: Ints = case) -> float:
        return _certainty((old - asked.outlasted) ** 2 - (new - asked.outlasted) ** 2, unit)

    def brier(chances: Floats) -> float:
        return round(float(np.mean((chances - asked.outlasted) ** 2)), 6)

    groups = USUAL
    tried = [one for one in (COLUMNS, TEXT, DATED, DATING) if one in training.groups]
    for group in tried if case.max() >= 2 * LEAST_TESTED else ():
        if gain(grown(groups ^ {group})[1], grown(groups)[1]) > SURE:
            groups ^= {group}
    model, by_trees = grown(groups)
    past, trees = earlier.precedents(), training.survival(model)
    moments = drawn.take(slice(None, None, HORIZONS))
    queued = training.queued(lives.cases, moments.rows, moments.at_us)
    pressed = training.pressure(model).shifts(queued, lives.cases, moments.rows, moments.idle_us)
    # Cases in one queue fare alike, so here a stretch of time counts as one observation.
    stretch = (mid_rank(asked.at_us) * STRETCHES).astype(np.int64)
    shifts = pressed.repeat(HORIZONS)[drawn.seen]
    tries = {strength: recalibrated(by_trees, 1, strength * shifts) for strength in STRENGTHS}
    strength = min(tries, key=lambda one: brier(tries[one]))
    if (
        min(gain(tries[1], by_trees, one) for one in (case, stretch)) < SURE
        or moments.ended.mean() < LEAST_ENDED
    ):
        strength = 0
    groups |= {QUEUES} if strength else set()
    ballots = _ballots(learn_from(past, found), past, trees, lives.cases, moments)
    tested = Tested(*ballots, LEARNED.k, drawn, int(case.max()) + 1, pressed * strength)
    blend = tested.best()
    # The score is that of the blend alone, since the calibration was fitted to these very cases.
    said, by_elapsed = tested.chances(Blend(blend.share)), grown(frozenset({TIME}))[1]
    briers = brier(said), brier(by_elapsed)
    beats, used = (
        gain(said, by_elapsed) > SURE,
        {group: group in groups for group in (*tried, QUEUES)},
    )
    return (
        SelfTest(int(case.max()) + 1, briers[0], briers[1], beats, blend.share, used),
        groups,
        blend,
        strength,
    )


def _before(sample: Cases, cutoff_us: int) -> Cases:
    """As it stood then."""
    time_us = sample.log.time_us
    begun = sample.take(time_us[sample.first] < cutoff_us)
    finished = begun.finished & (begun.log.time_us[begun.last] < cutoff_us)
    return replace(begun, log=begun.log.filter(begun.log.time_us < cutoff_us), finished=finished)


def _ballots(
    fit: Learned, past: Cases, trees: Survival, cases: Cases, moments: Examples
) -> tuple[Floats, Floats]:
    """The times left by the precedents and then by the trees, and their weights."""
    asked = Cases.running(cases.log.prefixes(moments.rows), cases.rules)
    queries = encode(LEARNED, fit, asked, moments.idle_us)
    found = search(build(fit, [Coded.of(fit, past)]), np.zeros(len(past), np.bool_), queries, "cpu")
    weight = weights(queries.similarity(found.distance), found.case >= 0)
    near_us = np.maximum(found.remaining_us - moments.idle_us[:, None], 0)
    left_us, chance = trees.ballots(Standing(asked, moments.idle_us, Deadline(None)))
    weight[~weight.any(axis=1), 0] = 1  # no past case waited as long
    weight /= weight.sum(axis=1, keepdims=True)
    return np.hstack([near_us, np.broadcast_to(left_us, chance.shape)]), np.hstack([weight, chance])


def _certainty(gain: Floats, case: Ints) -> float:
    """A mean gain in standard errors. The examples of one case count as one observation."""
    spread = np.sqrt((np.bincount(case, gain - gain.mean()) ** 2).sum())
    return round(float(gain.sum() / max(spread, 1e-9)), 6)
