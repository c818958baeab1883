"""Features, trees, blend and pauses against their definitions, and the twins in every bit."""

import numpy as np
import pytest
from making import table
from twins import count_queries

from cbr.cases.cases import Cases
from cbr.data.reading.read import read_log
from cbr.kernels.vote import HOST
from cbr.kernels.vote.blend import PACE_FLOOR, BlendQueries, BlendSettings, CurveArrays, blend
from cbr.kernels.vote.features import KINDS
from cbr.kernels.vote.pauses import PauseQueries, compute_breach_lags, propose_pauses
from cbr.kernels.vote.trees import AHEAD, LEAF, TreeArrays, predict_survival
from cbr.measures.columns.candidates import find_basic_features
from cbr.measures.features.prefixes import CATEGORIES, PrefixFeatures
from cbr.reuse.trees import SurvivalTrees, with_moment_features
from cbr.sla.rules import Rules

K, HORIZONS = 9, np.array([0.0, 3, 10, 25, 60, 150, 400, 1000])


def on_both(place, work):
    """Return what the host computes, after checking that the other processor gives the same."""
    ours, wanted = ([np.asarray(array) for array in work(p)] for p in (place, HOST))
    assert all(map(np.array_equal, ours, wanted))
    return wanted


def random_trees(rng):
    nodes = []

    def add(depth):
        if not depth or rng.random() < 0.2:
            nodes.append((LEAF, rng.normal(0, 0.5), 0, 0))
        else:
            column, children = rng.choice([0, 1, AHEAD, AHEAD - 1]), [add(depth - 1) for _ in "lr"]
            nodes.append((column, float(rng.integers(100)), *children))
        return len(nodes) - 1

    roots = [add(4) for _ in range(6)]
    return TreeArrays(np.array(roots), *map(np.array, zip(*nodes, strict=True)))


@pytest.mark.parametrize("seed", range(2))
def test_the_trees_give_the_least_chance_up_to_each_horizon(place, seed):
    rng, count = np.random.default_rng(seed), count_queries(place)
    trees, (values, offsets) = random_trees(rng), rng.integers(100, size=(2, 2, count)) * 1.0
    (chances,) = on_both(place, lambda p: [predict_survival(p, trees, values, offsets, HORIZONS)])

    def leaf(node, query, horizon):
        while (column := trees.column[node]) != LEAF:
            value = (
                values[column, query] if column >= 0 else offsets[AHEAD - column, query] + horizon
            )
            node = trees.left[node] if value <= trees.number[node] else trees.right[node]
        return trees.number[node]

    for query in range(0, count, 7):
        odds = np.exp([sum(leaf(root, query, h) for root in trees.roots) for h in HORIZONS])
        assert np.allclose(chances[query], np.minimum.accumulate(odds / (1 + odds)), atol=5e-4)


def random_inputs(rng, count, reach):
    case = np.where(
        np.arange(K) < rng.integers(K + 1, size=(count, 1)), rng.integers(50, size=K), -1
    )
    idle = rng.integers(20, size=count)
    remaining = idle[:, None] + rng.integers(300, size=(count, K))
    found = case.astype(np.int32), remaining, rng.uniform(0.5, 2, (count, K)) * (case >= 0)
    queries = BlendQueries(
        rng.integers(80, size=count), idle, np.arange(count) != 1, np.ones(count)
    )
    ages = np.append(-1.0, np.geomspace(1, 5000, 30))
    tables = (np.append(1, np.cumprod(rng.uniform(0.75, 1, 30))) for _ in range(3))
    by_trees = np.cumprod(rng.uniform(0.5, 1, (count, reach)), axis=1)
    return found, rng.integers(400, size=50), queries, by_trees, CurveArrays(ages, *tables)


def run_blend(place, found, durations, queries, by_trees, curve, settings):
    def work(processor):
        sent = map(processor.send, found, (np.int32, np.int64, np.float64))
        return blend((*sent, durations), queries, by_trees, HORIZONS, curve, settings)

    return on_both(place, work)


@pytest.mark.parametrize("reach", [0, 5])
def test_the_weights_give_the_mixed_chance_of_outlasting_each_horizon(place, reach):
    rng, count = np.random.default_rng(reach), count_queries(place)
    found, durations, queries, by_trees, curve = inputs = random_inputs(rng, count, reach)
    curve = curve._replace(recent=curve.usual)
    settings = BlendSettings(0.3, 0.3 * bool(reach), 0.7 - 0.3 * bool(reach), 200, 4)
    weight, duration, label, _ = run_blend(place, *inputs[:4], curve, settings)
    assert (label == -1).all() and (weight >= 0).all()
    assert np.array_equal(weight[1], np.append(found[2][1], np.zeros(len(HORIZONS) + 1)))
    for i in np.flatnonzero(queries.is_open):
        age, used = queries.so_far_us[i] + queries.idle_us[i], found[0][i] >= 0
        left, near = found[1][i, used] - queries.idle_us[i], found[2][i, used]

        def by_curve(ahead, age=age):
            return np.interp(age + ahead, *curve[:2]) / np.interp(age - 1, *curve[:2])

        other, middles = by_curve(HORIZONS), duration[i, K:-1] - age
        slowest = left.max() if used.any() else max(200 - age, age)
        if reach:
            other = np.append(by_trees[i], by_trees[i, -1] * other[reach:] / other[reach - 1])
            beyond = np.append(1, other)[(middles <= slowest).sum()]
            if (middles <= slowest).sum() > reach:
                beyond = other[-1] * by_curve(slowest) / by_curve(HORIZONS[-1])
        else:
            near = near / np.interp(durations[found[0][i, used]], curve.ages_us, curve.followed)
            beyond = by_curve(max(slowest, 200 - age))
        share = settings.precedents * len(left) / (len(left) + 1)
        assert weight[i].sum() == pytest.approx(max(len(left), 4))
        for span, middle in enumerate(middles):
            by_near = near[left > middle].sum() / max(near.sum(), 1e-9)
            wanted = share * ((1 - beyond) * by_near + min(other[span], beyond))
            wanted += (0.7 - share) * other[span] + 0.3 * by_curve(HORIZONS[span])
            longer = weight[i, duration[i] - age > middle].sum() / weight[i].sum()
            assert longer == pytest.approx(wanted, abs=1e-6)


def test_the_pace_and_the_queues_multiply_the_odds(place):
    rng, count = np.random.default_rng(2), count_queries(place)
    found, durations, queries, by_trees, curve = random_inputs(rng, count, 0)
    steady, settings = curve._replace(recent=curve.usual), BlendSettings(1, 0, 0, 200, 1)

    def outlasting(curve, queue_odds):
        asked = queries._replace(queue_odds=np.full(count, queue_odds))
        weight = run_blend(place, found, durations, asked, by_trees, curve, settings)[0][2:]
        return (weight[:, K + 1 :].sum(axis=1) / weight.sum(axis=1))[:, None], weight

    usual, recent = (outlasting(c, 1)[0] for c in (steady, curve._replace(usual=curve.recent)))
    pace = (recent + PACE_FLOOR) / (1 + PACE_FLOOR - recent)
    pace /= (usual + PACE_FLOOR) / (1 + PACE_FLOOR - usual)
    assert np.allclose(outlasting(curve, 1)[0], usual * pace / (usual * pace + 1 - usual))
    slower, weight = outlasting(steady, 3.0)
    assert (slower > usual).all() and (slower <= 3 * usual / (2 * usual + 1) + 1e-9).all()
    assert (weight >= 0).all()


@pytest.mark.parametrize("compares_states", [True, False])
def test_proposals_borrow_the_precedents_pauses_in_turn(place, compares_states):
    rng, count = np.random.default_rng(3), count_queries(place)
    case = random_inputs(rng, count, 0)[0][0]
    pausing, waiting = rng.integers(40, size=(2, count, K))
    queries = PauseQueries(*rng.integers(40, size=(3, count)), *rng.random((3, count)) < 0.6)
    proposed, weight = rng.uniform(0, 99, (2, count, K + 5))
    votes, due_in = rng.integers(2, size=weight.shape).astype(np.int8), rng.uniform(-9, 60, count)

    def work(processor):
        found = tuple(map(processor.send, (case, pausing, waiting), (np.int32, np.int64, np.int64)))
        duration, pauses = propose_pauses(
            found, queries, processor.send(proposed, float), compares_states
        )
        voted = processor.send(weight, float), duration, processor.send(votes, np.int8)
        return duration, *pauses, *compute_breach_lags(voted, pauses, queries.age_us, due_in)

    duration, present, later, whole, lag, late_weight = on_both(place, work)
    assert np.allclose(whole, duration + present + later)
    assert ((present <= lag) & (lag <= present + later + 1e-9)).all()
    assert np.array_equal(late_weight[votes.any(axis=1)], (weight * votes)[votes.any(axis=1)])
    for i, (age, paused, silence, is_paused, is_open, is_dated) in enumerate(
        zip(*queries, strict=True)
    ):
        used = np.flatnonzero((case[i] >= 0) & is_open)
        now, then = (np.resize(x[i, used], K + 5) for x in (pausing, waiting))
        counted = duration[i] - np.maximum(proposed[i], age) - paused * is_dated
        total = np.round(counted + present[i] + later[i])
        if not compares_states:
            assert np.array_equal(total, np.maximum(now + then - paused, 0))
        elif is_paused and (now > silence).any():
            assert set(total - then + silence) <= set(now[now > silence])
            assert np.array_equal((total - then + silence)[now > silence], now[now > silence])
        else:
            assert np.array_equal(total, now * is_paused + then)
        assert not (present[i] + later[i] if is_dated else counted.round()).any()


@pytest.mark.parametrize("seed", range(2))
def test_the_features_at_the_last_event_are_those_of_training(place, seed):
    rng, events = np.random.default_rng(seed), []
    for case in range(count_queries(place)):
        for hours in np.sort(rng.uniform(0, 200, rng.integers(1, 12))):
            values = {"resource": rng.choice([None, *"xyz"]), "size": str(rng.integers(9))}
            events.append((f"c{case}", rng.choice(list("abcde")), hours, values))
    rules = Rules().with_changes({"hours": "Mon-Fri 9-17", "pause": "b"})
    cases = Cases.running(read_log([table(*events)]), rules)
    known = cases.log.filter(cases.log.codes("activity") > 0)  # so that one step is unknown
    vocabulary, features, _ = find_basic_features(Cases.running(known, rules), {})
    effects = [
        rng.random(vocabulary.size(f) + 1).tolist() if f.kind in CATEGORIES else None
        for f in features
    ]
    trees, idle = (
        SurvivalTrees(vocabulary, features, effects, [], []),
        rng.integers(9, size=len(cases)),
    )
    assert {feature.kind for feature in features} > set(KINDS[1:])
    values, _ = on_both(place, lambda processor: trees.describe(cases, idle, processor))
    prefixes = PrefixFeatures(cases, vocabulary)
    columns = [trees.values(prefixes, j, cases.last) for j in range(len(features))]
    assert np.array_equal(values, with_moment_features(columns, cases, cases.last, idle))
