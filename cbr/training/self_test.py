"""Train the survival model, and tune it by a self-test.

The test trains on the sample as it stood at earlier cutoffs, and forecasts what came later. That
decides which groups of features the trees use, whether queues count, and how the vote is shared.
Each setting leaves its default only as far as the evidence supports.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cbr.cases.cases import Cases
from cbr.cases.deadlines import Deadline
from cbr.cases.progress import CaseProgress
from cbr.data.columns import Flags, Floats, Ints
from cbr.kernels.threads import map_in_threads, run_together
from cbr.kernels.vote import compute_weights
from cbr.measures.columns.candidates import CandidateFeatures, find_features
from cbr.measures.features.target_encoding import mid_rank
from cbr.measures.learned.encoder import LearnedEncoder
from cbr.measures.learned.training import train_on_features
from cbr.measures.queries import encode
from cbr.measures.registry import LEARNED
from cbr.retrieve.search import LocalIndex
from cbr.reuse.survival import SelfTest, SurvivalModel, VoteBlend
from cbr.sla.clock import FOREVER

from .boosting import (
    COLUMNS,
    COURSE,
    DATE_FEATURES,
    MIN_CASES,
    MOMENT,
    QUEUES,
    START_DATE_PROXIES,
    TEXT,
    TIME,
    QueuePopulation,
    TreeTrainer,
    import_learners,
    with_prior_weights,
)
from .calibration import (
    MIN_STANDARD_ERRORS,
    BlendTest,
    CutoffForecast,
    clustered_z_score,
    with_odds,
)
from .curve import censored_share, has_open_cases, train_curve
from .examples import Examples, ObservedCases
from .sample import Sample, at_equal_rates, favour_recent

if TYPE_CHECKING:
    from lightgbm import Booster

CUTOFFS = (0.5, 0.7, 0.85)  # the shares of the finished cases that had ended by each
LEAST_FINISHED = 15  # at a cutoff, and for trees
LEAST_TESTED = 50  # test cases to enable queues; changing the feature groups takes twice as many
LEAST_ENDED = 0.25  # with fewer, queues are only filling up, as at the start of an export
MOMENTS, HORIZONS = 2000, 6  # moments drawn for the test, and horizons for each moment
EXAMPLES, ROUNDS = 60_000, 150
TRIAL_EXAMPLES, TRIAL_ROUNDS = 25_000, 60
DEFAULT_GROUPS = frozenset({COURSE, MOMENT, TIME, COLUMNS, DATE_FEATURES, TEXT})
TEST_PERIODS = 12
# Factors to try for the queue model's effect. They exceed 1 because the trees have absorbed some.
STRENGTHS = (1.25, 1.5, 1.75)


class _TreeSettings(NamedTuple):
    """What the self-test has chosen for the trees and the queues, or the defaults."""

    groups: frozenset[str] = DEFAULT_GROUPS
    strength: float = 0  # of the queue model
    slowed_only: bool = False


def train_survival(drawn: Sample) -> SurvivalModel:
    """Train the curve, and as far as the history allows, the trees and the queue model."""
    population = QueuePopulation(*at_equal_rates(drawn))
    sample = favour_recent(population.cases)
    if not (curve := train_curve(population.cases)):
        return SurvivalModel()
    usual = VoteBlend(curve=censored_share(population.cases))  # unless there are trees
    if np.count_nonzero(sample.precedents().duration_us) < LEAST_FINISHED:
        return SurvivalModel(curve, blend=usual)
    if has_trees := len(sample) >= MIN_CASES:
        import_learners()
        usual = VoteBlend()
    candidates = find_features(sample, drawn.barred)

    def start_growing() -> _TreeGrower:
        grower = _TreeGrower(sample, candidates, population, EXAMPLES, ROUNDS, has_trees)
        grower.grow(DEFAULT_GROUPS)  # the test mostly keeps these groups
        return grower

    (chosen, test), grower = run_together(
        lambda: _run_self_test(sample, candidates.left_out, population), start_growing
    )
    model = SurvivalModel(curve, blend=test.best_blend(usual) if test else usual)
    used = {}
    if (trainer := grower.trainer) and (booster := grower.grow(chosen.groups)):
        model = replace(model, trees=trainer.export(booster))
        used = {group: group in chosen.groups for group in _optional_groups(trainer)}
        if chosen.strength:
            queues = trainer.train_queue_model(booster)
            queues = with_prior_weights(queues) if chosen.slowed_only else queues
            model = replace(model, queues=queues.scaled(chosen.strength))
    if not test:
        return model
    blended, by_curve = test.chances(model.blend), test.chances(VoteBlend(curve=1))
    result = SelfTest(
        int(test.case.max()) + 1,
        _brier(blended, test.outlasted),
        _brier(by_curve, test.outlasted),
        _gain(blended, by_curve, test.outlasted, test.case) > MIN_STANDARD_ERRORS,
        model.trees_share,
        used | {QUEUES: bool(model.queues)},
        model.blend.curve,
    )
    return replace(model, test=result)


class _TreeGrower:
    """Grows the trees of one sample on any groups of features, and each set of them only once.

    There are none unless they are `wanted` and the examples have both answers.
    """

    def __init__(
        self,
        sample: Cases,
        candidates: CandidateFeatures,
        population: QueuePopulation,
        examples: int,
        rounds: int,
        wanted: bool,
    ) -> None:
        trainer = TreeTrainer(sample, candidates, population, examples) if wanted else None
        has_both_answers = trainer and len(np.unique(trainer.examples.outlasted)) > 1
        self.trainer, self._rounds = trainer if has_both_answers else None, rounds
        self._grown: dict[frozenset[str], Booster | None] = {}

    def grow(self, groups: frozenset[str]) -> Booster | None:
        if self.trainer and groups not in self._grown:
            self._grown[groups] = self.trainer.grow(groups, self._rounds)
        return self._grown.get(groups)


def _run_self_test(
    sample: Cases, left_out: dict[str, str], population: QueuePopulation
) -> tuple[_TreeSettings, BlendTest | None]:
    """Run the self-test at those cutoffs that have enough cases before and after them."""
    end_us = np.sort(sample.log.time_us[sample.last][sample.finished])
    times_us = np.unique(end_us[(np.array(CUTOFFS) * len(end_us)).astype(int)]).tolist()
    earlier = {time_us: _as_of(sample, time_us) for time_us in times_us}
    times_us = [
        time_us
        for time_us, cases in earlier.items()
        if np.count_nonzero(cases.precedents().duration_us) >= LEAST_FINISHED
    ]
    if not times_us:
        return _TreeSettings(), None
    first, middle_us = earlier[times_us[0]], times_us[(len(times_us) - 1) // 2]
    candidates = cache(lambda time_us: find_features(earlier[time_us], left_out))

    @cache
    def get_grower(time_us: int) -> _TreeGrower:
        known, features = earlier[time_us], candidates(min(time_us, middle_us))
        wanted = min(len(sample), 2 * len(known)) >= MIN_CASES
        return _TreeGrower(known, features, population, TRIAL_EXAMPLES, TRIAL_ROUNDS, wanted)

    # The features' weights change slowly, so those of the first cutoff serve for all.
    chosen, encoder = run_together(
        lambda: _choose_tree_settings(get_grower(middle_us), sample, middle_us, population),
        lambda: train_on_features(
            first.precedents(), candidates(times_us[0]), with_contrasts=False
        ),
    )

    def forecast(period: tuple[int, int]) -> CutoffForecast | None:
        grower, known = get_grower(period[0]), earlier[period[0]]
        model = SurvivalModel(train_curve(known))
        if grower.trainer and (booster := grower.grow(chosen.groups)):
            model = replace(model, trees=grower.trainer.export(booster))
        return _forecast(model, encoder, known, ObservedCases(sample, *period))

    forecasts = list(filter(None, map_in_threads(forecast, pairwise([*times_us, FOREVER]))))
    return chosen, BlendTest(forecasts) if forecasts else None


def _choose_tree_settings(
    grower: _TreeGrower, sample: Cases, cutoff_us: int, population: QueuePopulation
) -> _TreeSettings:
    """Choose the groups of features and the use of queues, by all that came after one cutoff."""
    if not (trainer := grower.trainer):
        return _TreeSettings()
    observed = ObservedCases(sample, cutoff_us)
    if not len(observed.states):
        return _TreeSettings()
    drawn = observed.draw_examples(MOMENTS, HORIZONS)
    asked, moments = drawn.take(drawn.seen), drawn.take(slice(None, None, HORIZONS))
    case = np.unique(sample.log.case[asked.rows], return_inverse=True)[1]
    if (tested := case.max(initial=-1) + 1) < LEAST_TESTED or len(np.unique(asked.outlasted)) < 2:
        return _TreeSettings()
    values = trainer.values(sample, asked)

    @cache
    def predict(groups: frozenset[str]) -> Floats:
        booster = grower.grow(groups)
        assert booster
        return np.asarray(booster.predict(values, num_threads=1))

    groups = DEFAULT_GROUPS
    doubted = _optional_groups(trainer) if tested >= 2 * LEAST_TESTED else []
    map_in_threads(predict, [DEFAULT_GROUPS, *(DEFAULT_GROUPS ^ {group} for group in doubted[:1])])
    for group in doubted:
        if (
            _gain(predict(groups ^ {group}), predict(groups), asked.outlasted, case)
            > MIN_STANDARD_ERRORS
        ):
            groups ^= {group}
    booster = grower.grow(groups)
    if not booster or moments.ended.mean() < LEAST_ENDED or not has_open_cases(population.cases):
        return _TreeSettings(groups)

    # The learned queue model must help across both cases and periods, since the cases in a queue
    # are correlated. The fixed one need only help across cases: a recent slowdown has few periods.
    queued = trainer.measure_queues(sample, moments.rows, moments.at_us)
    learned = trainer.train_queue_model(booster)
    period = (mid_rank(asked.at_us) * TEST_PERIODS).astype(np.int64)
    for queues, units in ((learned, (case, period)), (with_prior_weights(learned), (case,))):
        shifts = queues.shifts(queued, sample, moments.rows, moments.idle_us).repeat(HORIZONS)
        if strength := _strength(predict(groups), shifts[drawn.seen], asked, units):
            return _TreeSettings(groups, strength, queues is not learned)
    return _TreeSettings(groups)


def _optional_groups(trainer: TreeTrainer) -> list[str]:
    return [
        group
        for group in (COLUMNS, TEXT, DATE_FEATURES, START_DATE_PROXIES)
        if group in trainer.groups
    ]


def _strength(by_trees: Floats, shifts: Floats, asked: Examples, units: Sequence[Ints]) -> float:
    """Return the factor for the queue model; 0 unless it helps beyond chance by each unit."""

    def shifted(strength: float) -> Floats:
        return with_odds(by_trees, np.exp(strength * shifts))

    if (
        min(_gain(shifted(1), by_trees, asked.outlasted, unit) for unit in units)
        < MIN_STANDARD_ERRORS
    ):
        return 0.0
    return min(STRENGTHS, key=lambda strength: _brier(shifted(strength), asked.outlasted))


def _as_of(sample: Cases, cutoff_us: int) -> Cases:
    """Return the sample as it stood at the cutoff."""
    time_us = sample.log.time_us
    begun = sample.take(time_us[sample.first] < cutoff_us)
    finished = begun.finished & (begun.log.time_us[begun.last] < cutoff_us)
    return replace(begun, log=begun.log.filter(begun.log.time_us < cutoff_us), finished=finished)


def _forecast(
    model: SurvivalModel, encoder: LearnedEncoder, known: Cases, later: ObservedCases
) -> CutoffForecast | None:
    """Draw moments after a cutoff, and find their precedents among the cases `known` then."""
    if not len(later.states):
        return None
    count = min(MOMENTS // len(CUTOFFS), 5 * len(later.states))
    examples = later.draw_examples(count, HORIZONS)
    if not examples.seen.any():
        return None
    moments, log = examples.take(slice(None, None, HORIZONS)), later.cases.log
    asked = Cases.running(log.take_prefixes(moments.rows), known.rules)
    queries = encode(LEARNED, encoder, asked, moments.idle_us)
    precedents, _ = LocalIndex.build(encoder, [known]).search(queries, "cpu")
    weight = compute_weights(queries.similarity(precedents.distance), precedents.case)
    progress = CaseProgress(asked, moments.idle_us, Deadline(None))
    case = log.case[examples.rows].astype(np.int64)
    return CutoffForecast(model, progress, precedents, weight, examples, case)


def _brier(chances: Floats, outlasted: Flags) -> float:
    return round(float(np.mean((chances - outlasted) ** 2)), 6)


def _gain(new: Floats, old: Floats, outlasted: Flags, unit: Ints) -> float:
    """Return the gain in Brier score in standard errors, counting each unit as one observation."""
    return clustered_z_score((old - outlasted) ** 2 - (new - outlasted) ** 2, unit)
