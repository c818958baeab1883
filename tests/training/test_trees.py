"""The trees that hold a share of the vote."""

import json

import numpy as np
import pytest
from making import table, tickets, until

import cbr
from cbr.kernels.vote import HOST
from cbr.kernels.vote.trees import TreeArrays, predict_survival
from cbr.training.boosting import export_trees, train_booster


def with_horizon(values, ahead):
    return np.column_stack([values, values[:, -1] + ahead, np.broadcast_to(ahead, len(values))])


def examples(count, seed):
    """Three features (one constant, one around zero, one with huge values), then a moment's two."""
    rng = np.random.default_rng(seed)
    values = rng.integers(0, 20, (count, 5)) * np.array([1.0, 0, 1, 1, 1]) - [3, 0, 0, 0, 0]
    values[rng.random(count) < 0.2, 2] = -1e30
    ahead = rng.integers(0, 40, count)
    left = 8 * np.sign(values[:, 0]) + values[:, 3] + 9 * (values[:, 2] < 0)
    return values, ahead, left + rng.normal(5, 5, count) > ahead + values[:, -1] / 2


def kernel_scores(model, values, horizons):
    used = np.flatnonzero(model.feature_importance("split")[:3]).tolist()
    nodes = export_trees(model, [*used, 3, 4], 2)
    trees = TreeArrays._make(map(np.array, json.loads(json.dumps(nodes, allow_nan=False))))
    offsets = np.array([values[:, 4], 0 * values[:, 4]])
    return used, predict_survival(HOST, trees, values[:, [*used, 3, 4]].T, offsets, horizons)


@pytest.mark.parametrize(("count", "seed"), [(3000, 0), (3000, 1), (3000, 2), (500, 1), (300, 1)])
def test_the_kernel_gives_what_lightgbm_predicts(count, seed):
    values, ahead, outlasts = examples(count, seed)
    model = train_booster(with_horizon(values, ahead), outlasts, 2, 150)
    splits = model.trees_to_dataframe().dropna(subset="threshold")
    assert splits.empty == (count == 300)  # too few for two leaves
    cuts = [splits.threshold[splits.split_feature == name] for name in model.feature_name()]
    for column, numbers in enumerate(cuts[:5]):
        numbers = numbers[numbers.abs() > 1e-30]  # LightGBM reads anything nearer to zero as zero
        values[: min(len(numbers), count // 2), column] = numbers[: count // 2]
    horizons = np.unique([0, *cuts[-1][: 20 * seed], *np.arange(0, 45, 7.5)[: 6 * seed]])
    used, found = kernel_scores(model, values, horizons)
    wanted = [model.predict(with_horizon(values, h)) for h in horizons]
    assert 1 not in used and np.allclose(found, np.column_stack(wanted), rtol=0, atol=5e-4)
    assert (np.diff(found, axis=1) <= 0).all()


def test_the_same_examples_give_the_same_trees():
    values, ahead, outlasts = examples(3000, 0)
    models = [train_booster(with_horizon(values, ahead), outlasts, 2, 150) for _ in range(2)]
    first, second = (export_trees(model, [0, 2, 3, 4], 2) for model in models)
    assert first == second


def test_open_cases_teach_what_finished_ones_cannot(base, tmp_path):
    """Tickets of a new kind: half close in an hour, and the rest have not closed yet."""
    past = [*until(tickets(300), 590), ("long", "open", 0), ("long", "close", 500)]
    past += [(f"s{i}", step, h) for i in range(9) for step, h in (("open", i), ("close", i + 200))]
    new = [(f"n{i}", "open", 450 + i, {"kind": "new"}) for i in range(100)]
    quick = [(case, "close", hours + 1) for case, _, hours, _ in new[::2]]
    unaware = cbr.CaseBase(tmp_path / "unaware.db")
    unaware.load(table(*past, *new[::2], *quick), end="close", deadline="20h")
    base.load(table(*past, *new, *quick), end="close", deadline="20h")
    query = table(("q", "open", 590, {"kind": "new"}))
    taught, untaught = (one.explain("q", query) for one in (base, unaware))
    assert taught.trees_p_late > untaught.trees_p_late + 0.2
    assert taught.verdict.p_late > untaught.verdict.p_late + 0.1
    assert "of the vote" in taught.reasons[1]


def test_a_status_that_an_export_stamps_on_open_cases_does_not_make_them_late(base, caplog):
    events = until(tickets(400), 700)
    closed = {event[0] for event in events if event[1] == "close"}
    statuses = {case: ("done", "dropped")[len(case) % 2] for case in closed}
    stamped = [(*e[:3], e[3] | {"status": statuses.get(e[0], "active")}) for e in events]
    base.load(table(*stamped), end="close", deadline="20h")
    query = table(("q", "open", 700, {"kind": "easy", "status": "active"}))
    assert base.explain("q", query).trees_p_late < 0.3
    assert "'status' may have been filled in afterwards" in caplog.text


def test_the_expected_finish_does_not_depend_on_the_deadline(base):
    base.load(table(*until(tickets(300), 560)), end="close")
    tight, loose = ({v.case: v for v in base.classify(deadline=d)} for d in ("15h", "40h"))
    assert tight and all(tight[c].remaining_s == loose[c].remaining_s for c in tight)
    gaps = [tight[c].p_late - loose[c].p_late for c in tight]
    assert min(gaps) >= 0 and max(gaps) > 0.1
