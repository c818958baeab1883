import gc
from collections import Counter

import numpy as np
import pyarrow.csv
import pytest
from making import at, exported, table, tickets, until

import cbr
from cbr.cases.cases import Cases
from cbr.data.samples import retail
from cbr.kernels.backends import has_cuda

EVENTS = tickets(300)
NOW = 590


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    base = cbr.CaseBase(tmp_path_factory.mktemp("desk") / "desk.db")
    base.load(table(*until(EVENTS, NOW), ("abandoned", "open", 0)), end="close", deadline="1d")
    return base


def test_verdicts_can_be_ordered_by_state_and_agree_with_themselves(desk):
    verdicts = desk.classify(sort="state,-p_late,due")
    order = ["at_risk", "overdue", "on_track", "dormant"]
    assert list(dict.fromkeys(v.state for v in verdicts)) == order
    assert verdicts.at == max(at(e[2]) for e in until(EVENTS, NOW))
    assert (verdicts[-1].case, verdicts[-1].p_late, verdicts[-1].precedents) == (
        "abandoned",
        None,
        (),
    )
    risks = [v.p_late for v in verdicts if v.state == "at_risk"]
    assert risks == sorted(risks, reverse=True)
    for v in verdicts[:-1]:
        assert (v.state == "overdue") == (v.due < verdicts.at) == (v.p_late == 1)
        assert (v.delay != "none") == (v.p_late > 0.5) == (v.expected_finish > v.due)
        assert 0 <= v.remaining_low_s <= v.remaining_s <= v.remaining_high_s
        assert len({p.case for p in v.precedents} - {v.case}) == 5


def test_the_attribute_that_causes_delay_is_learned_and_explained(desk):
    log = table(*[(kind, "open", NOW, {"kind": kind}) for kind in ("hard", "easy")])
    hard, easy = desk.classify(log, sort="-p_late")
    assert (hard.case, hard.state, easy.state) == ("hard", "at_risk", "on_track")
    found = desk.explain("hard", log)
    assert found.verdict == hard
    assert (found.features[0].feature, set(found.features[0].precedents)) == ("kind", {"hard"})
    assert f"{found.late} of 100 precedents ran late" in found.reasons[0]
    assert sum(t.precedents for t in found.vote) == len(found.precedents) == 100
    assert found.next_steps[0].step == "work"
    assert (found.next_steps[0].late_cases, found.next_steps[0].on_time_cases) == (
        found.late,
        100 - found.late,
    )
    assert found.lost_time.late_mean_s > found.lost_time.on_time_mean_s


def test_events_after_the_moment_change_no_verdict(desk, base):
    altered = [
        (c, "close" if h % 2 else "odd", h + 7, {"kind": "new"})
        for c, _, h, *_ in EVENTS
        if h > 400
    ]
    base.load(
        table(*until(EVENTS, 400), ("abandoned", "open", 0), *altered), end="close", deadline="1d"
    )
    assert len(desk.classify(at=at(400))) > 5
    for measure in ("learned", "igsl"):
        assert list(base.classify(at=at(400), measure=measure)) == list(
            desk.classify(at=at(400), measure=measure)
        )


def test_a_past_moment_equals_a_base_that_ends_there(desk, base):
    base.load(table(*until(EVENTS, 400), ("abandoned", "open", 0)), end="close", deadline="1d")
    assert list(base.classify(at=at(400))) == list(desk.classify(at=at(400)))


def test_idle_cases_grow_riskier(desk):
    risks = [{v.case: v.p_late for v in desk.classify(at=at(NOW + h))} for h in (0, 4, 8)]
    cases = [case for case in risks[0] if all(one[case] is not None for one in risks)]
    means = [np.mean([one[case] for case in cases]) for one in risks]
    assert means[0] < means[1] < means[2]


def test_a_given_case_joins_its_open_namesake_and_nothing_is_stored(desk):
    before, case = exported(desk), desk.classify(state="on_track")[0]
    (joined,) = desk.classify(table((case.case, "work", NOW + 1)))
    assert (joined.started, joined.last_event) == (case.started, at(NOW + 1))
    (apart,) = desk.classify(table(("t0", "open", NOW)))
    assert (apart.started, "t0" in {p.case for p in apart.precedents}) == (at(NOW), False)
    assert exported(desk) == before


def test_last_event_asks_each_case_at_its_own_time(desk):
    log = table(("old", "open", 3, {"kind": "easy"}))
    assert desk.classify(log)[0].state == "dormant"
    assert desk.classify(log, at="last-event")[0].state == "on_track"


def test_a_finished_case_gets_its_true_class(desk):
    (done,) = desk.classify(table(("x", "open", 0), ("x", "close", 31)))
    assert (done.state, done.delay, done.p_late, done.remaining_s) == ("finished", "moderate", 1, 0)


def test_with_nothing_to_go_by_the_estimates_are_null(base, desk):
    base.load(table(("a", "open", 0)), end="close")
    no_links = desk.classify(table(("a", "open", NOW)), measure="igsl")[0]
    for v in (base.classify()[0], base.classify(measure="igsl")[0], no_links):
        assert (v.delay, v.p_late, v.remaining_s, v.precedents) == (None, None, None, ())


@pytest.mark.parametrize("measure", ["learned", "igsl"])
def test_the_serial_and_cpu_backends_agree(desk, measure):
    serial, cpu = (desk.classify(measure=measure, backend=name) for name in ("serial", "cpu"))
    assert (serial.backend, cpu.backend, list(serial)) == ("serial", "cpu", list(cpu))


@pytest.mark.cuda
@pytest.mark.skipif(not has_cuda(), reason="needs a GPU or the simulator")
def test_the_cuda_backend_agrees(base):
    base.load(table(*until(tickets(12), 26)), end="close")
    cuda = base.classify(backend="cuda", k=4)
    assert (cuda.backend, list(cuda)) == ("cuda", list(base.classify(backend="serial", k=4)))


def test_revisions_take_effect_at_once(base):
    base.load(table(*until(tickets(60), 110)), end="close")
    case = base.classify(state="on_track")[0]
    first, second = (p.case for p in case.precedents[:2])
    base.revise(first, barred=True)
    base.revise(second, delay="severe", note="called the supplier")
    now = base.explain(case.case).precedents
    assert (now[0].case, now[0].delay, now[0].note) == (second, "severe", "called the supplier")
    assert first not in {p.case for p in now}
    base.revise(first, barred=False)
    assert base.explain(case.case).precedents[0].case == first
    with pytest.raises(cbr.InputError, match="no case 'nobody'"):
        base.revise("nobody", note="?")


def test_hindsight_ids_and_dates_are_left_out(base):
    events = tickets(80)
    took = {case: hours - 2 * int(case[1:]) for case, _, hours, _ in events}
    extra = [
        (
            c,
            a,
            h,
            more
            | {"days_open": took[c] // 3, "Variant": a, "ref": f"x{c}", "seen": at(h), "site": "A"},
        )
        for c, a, h, more in events
    ]
    base.load(table(*extra), end="close", ignore="kind")
    assert base.info().left_out == {
        "Variant": "hindsight, by its name",
        "days_open": "hindsight: it tracks the duration",
        "kind": "--ignore",
        "ref": "an id",
        "seen": "a date",
        "site": "constant",
    }


def labels_of(path):
    orders = pyarrow.csv.read_csv(path)
    return dict(zip(orders["case"].to_pylist(), orders["delay"].to_pylist(), strict=True))


def test_igsl_labels_unseen_retail_orders(base, tmp_path):
    base.load(cbr.generate(tmp_path / "past.csv", 100_000), end="Deliver", label="delay")
    (new,) = cbr.generate(tmp_path / "new.csv", 3000, seed=1)
    truth, verdicts = labels_of(new), base.classify(new)
    assert {v.measure for v in verdicts} == {"igsl"}
    right, total = (
        Counter(v.delay for v in verdicts if v.delay == truth[v.case]),
        Counter(truth.values()),
    )
    assert right.total() >= 0.9 * 3000
    assert all(right[name] >= 0.7 * total[name] for name in total)


def test_retail_orders_follow_their_rules(base, tmp_path):
    files = cbr.generate(tmp_path / "orders", 5000, files=3, running=50, seed=4)
    assert base.load(files, end="Deliver") == cbr.Counts(
        5050, 50, pytest.approx(45_800, abs=300), 10
    )
    labels, agreeing = Counter(), 0
    for events in exported(base).values():
        label = events[0].get("delay")
        assert (label is None) == (events[-1]["activity"] != "Deliver")
        hours = (events[-1]["time"] - events[0]["time"]).total_seconds() / 3600
        agreeing += label == retail.VALUES["delay"][sum(hours > h for h in (96, 132, 192))]
        labels[label] += 1
    assert 0.95 * 5000 <= agreeing < 5000
    assert min(labels[name] for name in ("none", "minor", "moderate", "severe")) >= 0.03 * 5000
    again = cbr.generate(tmp_path / "again", 5000, files=3, running=50, seed=4)
    assert [path.read_bytes() for path in again] == [path.read_bytes() for path in files]
    assert (
        not labels_of(files[0]).keys() & labels_of(cbr.generate(tmp_path / "o.csv", 99)[0]).keys()
    )


def test_a_base_without_open_cases_gives_an_empty_table_of_the_usual_types(base):
    base.load(table(*tickets(10)), end="close")
    nothing = base.classify().to_arrow()
    assert nothing.num_rows == 0
    assert nothing.schema == base.classify(table(("new", "open", 100))).to_arrow().schema
    assert base.outlook()[0].open == 0


@pytest.mark.parametrize("moment", [None, "2024-01-10"])
def test_a_forecast_frees_its_cases_without_the_garbage_collector(desk, moment):
    def count_cases():
        return sum(type(item) is Cases for item in gc.get_objects())

    desk.classify(at=moment)  # fills the caches
    gc.disable()
    try:
        before = count_cases()
        desk.classify(at=moment)
        assert count_cases() <= before
    finally:
        gc.enable()
