"""A fit tests itself: it learns from the sample as it stood once, and forecasts what came later.

That decides which groups of features the trees use, their share of the vote, and the calibration.
Each leaves its default only as far as the evidence carries it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from cbr.data.columns import Floats, Ints
from cbr.kernels.threads import in_threads, together
from cbr.kernels.vote import weights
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
    import_learners,
)
from .calibrate import LEAST_ENDED, Tested
from .examples import Examples, Lives
from .pressure import slowed_only
from .sample import even, recent

EARLIER = 0.7  # of the finished cases had ended when the test begins
LEAST_TESTED = 50  # cases; to overrule the usual groups takes twice as many
MOMENTS, HORIZONS = 2000, 6
EXAMPLES, ROUNDS = 60_000, 150
TRIAL_EXAMPLES, TRIAL_ROUNDS = 25_000, 60
USUAL = frozenset({COURSE, MOMENT, TIME, COLUMNS, DATED, TEXT})
STRETCHES = 12
# Of the pressure. The trees have taken up some of it by chance, in the examples that it comes from.
STRENGTHS = (1.25, 1.5, 1.75)
SURE = 2.0  # standard errors


class _Choice(NamedTuple):
    test: SelfTest | None = None
    groups: frozenset[str] = USUAL
    blend: Blend = Blend()
    strength: float = 0  # of the pressure
    slowed_only: bool = False


def learn_survival(pool: Cases) -> Survival:
    world = World(*even(pool))
    sample = recent(world.cases)
    if np.count_nonzero(sample.precedents().duration_us) < LEAST_CASES:
        return NO_TREES
    import_learners()
    found = screened(sample)
    training = Training(sample, found, world, EXAMPLES)
    if len(np.unique(training.examples.outlasted)) < 2:
        return NO_TREES
    # The test mostly keeps the usual groups, so their trees grow meanwhile.
    chosen, model = together(
        lambda: _test(sample, found.left_out, world), lambda: training.grow(USUAL, ROUNDS)
    )
    if chosen.groups != USUAL:
        model = training.grow(chosen.groups, ROUNDS)
    pressure = None
    if chosen.strength:
        pressure = training.pressure(model)
        pressure = (slowed_only(pressure) if chosen.slowed_only else pressure).times(
            chosen.strength
        )
    return replace(
        training.survival(model), pressure=pressure, blend=chosen.blend, test=chosen.test
    )


def _test(sample: Cases, left_out: dict[str, str], world: World) -> _Choice:
    """The defaults, where too little came before the cutoff, or after it."""
    end_us = sample.log.time_us[sample.last]
    cutoff_us = int(np.sort(end_us[sample.finished])[int(EARLIER * sample.finished.sum())])
    earlier, lives = _before(sample, cutoff_us), Lives(sample, cutoff_us)
    past = earlier.precedents()
    if np.count_nonzero(past.duration_us) < LEAST_CASES / 2 or not len(lives.states):
        return _Choice()
    drawn = lives.examples(MOMENTS, HORIZONS)
    asked, moments = drawn.take(drawn.seen), drawn.take(slice(None, None, HORIZONS))
    case = np.unique(lives.cases.log.case[asked.rows], return_inverse=True)[1]
    found = screened(earlier, left_out)
    training = Training(earlier, found, world, TRIAL_EXAMPLES)
    answers = training.examples.outlasted, asked.outlasted
    if case.max(initial=0) < LEAST_TESTED or any(len(np.unique(x)) < 2 for x in answers):
        return _Choice()
    values = training.values(lives.cases, asked)

    @cache
    def grown(groups: frozenset[str]) -> tuple[Any, Floats]:
        model = training.grow(groups, TRIAL_ROUNDS)
        return model, np.asarray(model.predict(values, num_threads=1))

    groups = USUAL
    tried = [one for one in (COLUMNS, TEXT, DATED, DATING) if one in training.groups]
    doubted = tried if case.max() >= 2 * LEAST_TESTED else []
    fit, queued, (_, by_elapsed), _ = together(
        lambda: learn_from(past, found, with_contrasts=False),
        lambda: training.queued(lives.cases, moments.rows, moments.at_us),
        lambda: grown(frozenset({TIME})),
        lambda: in_threads(grown, [USUAL, *(USUAL ^ {group} for group in doubted[:1])]),
    )
    for group in doubted:
        if _gain(grown(groups ^ {group})[1], grown(groups)[1], asked, case) > SURE:
            groups ^= {group}
    model, by_trees = grown(groups)
    pressure, (left_us, weight) = together(
        lambda: training.pressure(model),
        lambda: _ballots(fit, past, training.survival(model), lives.cases, moments),
    )
    # Cases in one queue fare alike, so a gain must hold for stretches of time too. A team that has
    # only just slowed cannot show that, and it is one question, not many.
    stretch = (mid_rank(asked.at_us) * STRETCHES).astype(np.int64)
    strength = 0.0
    for tested_pressure, units in ((pressure, (case, stretch)), (slowed_only(pressure), (case,))):
        pressed = tested_pressure.shifts(queued, lives.cases, moments.rows, moments.idle_us)
        shifts = pressed.repeat(HORIZONS)[drawn.seen]
        if moments.ended.mean() >= LEAST_ENDED and (
            strength := _strength(by_trees, shifts, asked, units)
        ):
            break
    tested = Tested(left_us, weight, LEARNED.k, drawn, int(case.max()) + 1, pressed * strength)
    blend = tested.best()
    if blend.shift > 0:  # it makes up for the long cases that were still open; fewer may be now
        still_open = min(1, (~sample.finished).sum() / max(1, (~earlier.finished).sum()))
        blend = blend._replace(shift=round(blend.shift * float(still_open), 2))
    # The score is that of the blend alone, since the calibration was fitted to these very cases.
    said = tested.chances(Blend(blend.share))
    test = SelfTest(
        int(case.max()) + 1,
        _brier(said, asked),
        _brier(by_elapsed, asked),
        _gain(said, by_elapsed, asked, case) > SURE,
        blend.share,
        {group: group in groups for group in tried} | {QUEUES: strength > 0},
    )
    return _Choice(test, groups, blend, strength, tested_pressure is not pressure)


def _strength(by_trees: Floats, shifts: Floats, asked: Examples, units: Sequence[Ints]) -> float:
    """How much the queues count; not at all, unless they help beyond chance by each unit."""
    pressed = recalibrated(by_trees, 1, shifts)
    if min(_gain(pressed, by_trees, asked, unit) for unit in units) < SURE:
        return 0.0
    return min(STRENGTHS, key=lambda one: _brier(recalibrated(by_trees, 1, one * shifts), asked))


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
    weight = weights(queries.similarity(found.distance), found.case)
    near_us = np.maximum(found.remaining_us - moments.idle_us[:, None], 0)
    left_us, chance = trees.ballots(Standing(asked, moments.idle_us, Deadline(None)))
    weight[~weight.any(axis=1), 0] = 1  # no past case waited as long
    weight /= weight.sum(axis=1, keepdims=True)
    return np.hstack([near_us, np.broadcast_to(left_us, chance.shape)]), np.hstack([weight, chance])


def _brier(chances: Floats, asked: Examples) -> float:
    return round(float(np.mean((chances - asked.outlasted) ** 2)), 6)


def _gain(new: Floats, old: Floats, asked: Examples, unit: Ints) -> float:
    """In the Brier score, as standard errors. The examples of a unit count as one observation."""
    gain = (old - asked.outlasted) ** 2 - (new - asked.outlasted) ** 2
    spread = np.sqrt((np.bincount(unit, gain - gain.mean()) ** 2).sum())
    return round(float(gain.sum() / max(spread, 1e-9)), 6)
