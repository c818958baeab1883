"""The trees that hold half of the vote."""

import numpy as np
import pytest
from making import table, tickets, until
from sklearn.ensemble import HistGradientBoostingClassifier

import cbr
from cbr.fitting.boosting import exported
from cbr.kernels.trees import Trees, sums


@pytest.mark.parametrize("seed", range(3))
def test_the_kernel_gives_what_scikit_learn_predicts(seed):
    rng = np.random.default_rng(seed)

    def with_horizon(values, ahead):
        return np.column_stack([values, values[:, -1] + ahead, np.broadcast_to(ahead, len(values))])

    values = rng.integers(0, 20, (1500, 5)) * np.array([1.0, 0, 1, 1, 1])
    ahead = rng.integers(0, 40, 1500)
    outlasts = values[:, 0] + values[:, 3] + rng.normal(0, 5, 1500) > ahead + values[:, -1] / 2
    model = HistGradientBoostingClassifier(max_iter=15).fit(with_horizon(values, ahead), outlasts)
    used, baseline, nodes = exported(model, 3)
    horizons = np.sort(rng.choice(90, 1 + 20 * seed, replace=False)) / 2  # some on a threshold
    own = np.ascontiguousarray(values[:, [*used, 3, 4]])
    found = baseline + sums(Trees._make(map(np.array, nodes)), own, values[:, 4].copy(), horizons)
    wanted = [model.decision_function(with_horizon(values, horizon)) for horizon in horizons]
    assert 1 not in used and np.allclose(found, np.column_stack(wanted), atol=1e-9)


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
    assert "other half of the vote" in taught.reasons[1]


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
