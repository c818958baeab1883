"""Train the trees, and tune them by a self-test.

The test trains on the sample as it stood at an earlier cutoff, and forecasts what came later. That
decides which groups of features the trees use, their share of the vote, and the calibration. Each
setting leaves its default only as far as the evidence supports.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from cbr.cases.cases import Cases
from cbr.cases.deadlines import Deadline
from cbr.cases.progress import CaseProgress
from cbr.data.columns import Floats, Ints
from cbr.kernels.threads import map_in_threads, run_together
from cbr.kernels.vote import compute_weights
from cbr.measures.columns.candidates import find_features
from cbr.measures.features.target_encoding import mid_rank
from cbr.measures.learned.encoder import LearnedEncoder
from cbr.measures.learned.training import train_on_features
from cbr.measures.queries import encode
from cbr.measures.registry import LEARNED
from cbr.retrieve.search import LocalIndex
from cbr.reuse.trees import NO_TREES, SelfTest, SurvivalTrees, VoteBlend, recalibrated

from .boosting import (
    COLUMNS,
    COURSE,
    DATED,
    DATING,
    MIN_CASES,
    MOMENT,
    QUEUES,
    TEXT,
    TIME,
    QueuePopulation,
    TreeTrainer,
    import_learners,
    with_prior_weights,
)
from .calibration import LEAST_ENDED, TestForecasts
from .examples import Examples, ObservedCases
from .sample import at_equal_rates, favour_recent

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


class _TunedSettings(NamedTuple):
    """The settings that a self-test has chosen, or the defaults."""

    test: SelfTest | None = None
    groups: frozenset[str] = USUAL
    blend: VoteBlend = VoteBlend()
    strength: float = 0  # of the pressure
    slowed_only: bool = False


def train_trees(all_sampled: Cases) -> SurvivalTrees:
    """Train the trees and the queue model. A short history gives `NO_TREES`."""
    world = QueuePopulation(*at_equal_rates(all_sampled))
    sample = favour_recent(world.cases)
    if np.count_nonzero(sample.precedents().duration_us) < MIN_CASES:
        return NO_TREES
    import_learners()
    candidates = find_features(sample)
    trainer = TreeTrainer(sample, candidates, world, EXAMPLES)
    if len(np.unique(trainer.examples.outlasted)) < 2:
        return NO_TREES
    # The test mostly keeps the usual groups, so their trees grow meanwhile.
    chosen, model = run_together(
        lambda: _run_self_test(sample, candidates.left_out, world),
        lambda: trainer.grow(USUAL, ROUNDS),
    )
    if chosen.groups != USUAL:
        model = trainer.grow(chosen.groups, ROUNDS)
    queue_model = None
    if chosen.strength:
        queue_model = trainer.train_queue_model(model)
        queue_model = (
            with_prior_weights(queue_model) if chosen.slowed_only else queue_model
        ).scaled(chosen.strength)
    return replace(
        trainer.export(model), pressure=queue_model, blend=chosen.blend, test=chosen.test
    )


def _run_self_test(
    sample: Cases, left_out: dict[str, str], world: QueuePopulation
) -> _TunedSettings:
    """Run the self-test. With too few cases before or after the cutoff, return the defaults."""
    end_us = sample.log.time_us[sample.last]
    cutoff_us = int(np.sort(end_us[sample.finished])[int(EARLIER * sample.finished.sum())])
    earlier, observed = _as_of(sample, cutoff_us), ObservedCases(sample, cutoff_us)
    past = earlier.precedents()
    if np.count_nonzero(past.duration_us) < MIN_CASES / 2 or not len(observed.states):
        return _TunedSettings()
    drawn = observed.draw_examples(MOMENTS, HORIZONS)
    asked, moments = drawn.take(drawn.seen), drawn.take(slice(None, None, HORIZONS))
    case = np.unique(observed.cases.log.case[asked.rows], return_inverse=True)[1]
    candidates = find_features(earlier, left_out)
    trainer = TreeTrainer(earlier, candidates, world, TRIAL_EXAMPLES)
    answers = trainer.examples.outlasted, asked.outlasted
    if case.max(initial=0) < LEAST_TESTED or any(len(np.unique(x)) < 2 for x in answers):
        return _TunedSettings()
    values = trainer.values(observed.cases, asked)

    @cache
    def grown(groups: frozenset[str]) -> tuple[Any, Floats]:
        model = trainer.grow(groups, TRIAL_ROUNDS)
        return model, np.asarray(model.predict(values, num_threads=1))

    groups = USUAL
    tried = [group for group in (COLUMNS, TEXT, DATED, DATING) if group in trainer.groups]
    doubted = tried if case.max() >= 2 * LEAST_TESTED else []
    encoder, queued, (_, by_elapsed), _ = run_together(
        lambda: train_on_features(past, candidates, with_contrasts=False),
        lambda: trainer.measure_queues(observed.cases, moments.rows, moments.at_us),
        lambda: grown(frozenset({TIME})),
        lambda: map_in_threads(grown, [USUAL, *(USUAL ^ {group} for group in doubted[:1])]),
    )
    for group in doubted:
        if _gain(grown(groups ^ {group})[1], grown(groups)[1], asked, case) > SURE:
            groups ^= {group}
    model, by_trees = grown(groups)
    queue_model, (left_us, weight) = run_together(
        lambda: trainer.train_queue_model(model),
        lambda: _propose(encoder, past, trainer.export(model), observed.cases, moments),
    )
    # Cases in one queue fare alike, so a gain must hold for stretches of time too. A team that has
    # only just slowed cannot show that, and it is one question, not many.
    stretch = (mid_rank(asked.at_us) * STRETCHES).astype(np.int64)
    strength = 0.0
    for tested_model, units in (
        (queue_model, (case, stretch)),
        (with_prior_weights(queue_model), (case,)),
    ):
        moment_shifts = tested_model.shifts(queued, observed.cases, moments.rows, moments.idle_us)
        shifts = moment_shifts.repeat(HORIZONS)[drawn.seen]
        if moments.ended.mean() >= LEAST_ENDED and (
            strength := _strength(by_trees, shifts, asked, units)
        ):
            break
    tested = TestForecasts(
        left_us, weight, LEARNED.k, drawn, int(case.max()) + 1, moment_shifts * strength
    )
    blend = tested.best_blend()
    if blend.shift > 0:  # it makes up for the long cases that were still open; fewer may be now
        still_open = min(1, (~sample.finished).sum() / max(1, (~earlier.finished).sum()))
        blend = blend._replace(shift=round(blend.shift * float(still_open), 2))
    # The score is that of the blend alone, since the calibration was fitted to these very cases.
    blended = tested.chances(VoteBlend(blend.share))
    test = SelfTest(
        int(case.max()) + 1,
        _brier(blended, asked),
        _brier(by_elapsed, asked),
        _gain(blended, by_elapsed, asked, case) > SURE,
        blend.share,
        {group: group in groups for group in tried} | {QUEUES: strength > 0},
    )
    return _TunedSettings(test, groups, blend, strength, tested_model is not queue_model)


def _strength(by_trees: Floats, shifts: Floats, asked: Examples, units: Sequence[Ints]) -> float:
    """Return the factor for the queue model; 0 unless it helps beyond chance by each unit."""
    shifted = recalibrated(by_trees, 1, shifts)
    if min(_gain(shifted, by_trees, asked, unit) for unit in units) < SURE:
        return 0.0
    return min(
        STRENGTHS, key=lambda strength: _brier(recalibrated(by_trees, 1, strength * shifts), asked)
    )


def _as_of(sample: Cases, cutoff_us: int) -> Cases:
    """Return the sample as it stood at the cutoff."""
    time_us = sample.log.time_us
    begun = sample.take(time_us[sample.first] < cutoff_us)
    finished = begun.finished & (begun.log.time_us[begun.last] < cutoff_us)
    return replace(begun, log=begun.log.filter(begun.log.time_us < cutoff_us), finished=finished)


def _propose(
    encoder: LearnedEncoder, past: Cases, trees: SurvivalTrees, cases: Cases, moments: Examples
) -> tuple[Floats, Floats]:
    """Return the times left that precedents and then trees propose, and their weights."""
    asked = Cases.running(cases.log.take_prefixes(moments.rows), cases.rules)
    queries = encode(LEARNED, encoder, asked, moments.idle_us)
    precedents, _ = LocalIndex.build(encoder, [past]).search(queries, "cpu")
    weight = compute_weights(queries.similarity(precedents.distance), precedents.case)
    near_us = np.maximum(precedents.remaining_us - moments.idle_us[:, None], 0)
    left_us, chance = trees.predict_time_left(CaseProgress(asked, moments.idle_us, Deadline(None)))
    weight[~weight.any(axis=1), 0] = 1  # no past case waited as long
    weight /= weight.sum(axis=1, keepdims=True)
    return np.hstack([near_us, np.broadcast_to(left_us, chance.shape)]), np.hstack([weight, chance])


def _brier(chances: Floats, asked: Examples) -> float:
    return round(float(np.mean((chances - asked.outlasted) ** 2)), 6)


def _gain(new: Floats, old: Floats, asked: Examples, unit: Ints) -> float:
    """Return the gain in Brier score in standard errors, counting each unit as one observation."""
    gain = (old - asked.outlasted) ** 2 - (new - asked.outlasted) ** 2
    spread = np.sqrt((np.bincount(unit, gain - gain.mean()) ** 2).sum())
    return round(float(gain.sum() / max(spread, 1e-9)), 6)
