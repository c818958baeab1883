"""An invented desk with planted causes of delay: are they found, named, and known in time?"""

from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
from planted import RULES, dated, invented, wall
from sklearn.metrics import roc_auc_score

import cbr

PLANTED, EVENTS, TRUTH = invented(3)
NOW = wall(196 * 8)  # three weeks after a team has slowed
FIRST = EVENTS[EVENTS.Status == "Open"]


def loaded(events):
    base = cbr.CaseBase(":memory:")
    base.load(events, **RULES)
    return base


@pytest.fixture(scope="module")
def now():
    return loaded(EVENTS[EVENTS.Updated <= NOW])


def test_the_word_the_queue_and_the_slowed_team_are_found(now):
    fresh = FIRST[FIRST.Updated.between(NOW - timedelta(days=90), NOW)]
    fresh = fresh.assign(**{"Issue key": "new " + fresh["Issue key"]})
    said = now.classify(fresh, at="last-event").to_pandas()
    found = TRUTH.join(said.set_index(said.case.str[4:]).p_late, how="inner")
    assert roc_auc_score(found.late, found.p_late) > 0.78
    assert found.p_late[found.word].mean() > 0.75
    assert found.p_late[found.queue > 40].mean() > 0.6
    lately = found.opened > NOW - timedelta(days=3)
    assert found.p_late[found.drifted & lately].mean() > 0.7
    test = now.info().self_test
    assert test.beats_elapsed and test.groups["queues"] and test.groups["text"]


def ticket(name, **columns):
    usual = {"Issue key": name, "Updated": NOW, "Priority": "P3", "Summary": "printer slow"}
    return FIRST[:1].assign(**usual | columns)


def test_the_reasons_name_the_word_and_the_queue(now):
    word, team = PLANTED["word"], PLANTED["drift"]
    found = now.explain("q", ticket("q", Summary=f"printer slow after {word}", Team=team))
    assert any(f"It has “{word}” in Summary" in one for one in found.reasons)
    assert any(f"cases wait with Team “{team}”" in one for one in found.reasons)
    assert not any("came next" in one for one in found.reasons)  # all go on alike
    summaries = next(one for one in found.features if one.feature == "Summary").precedents
    assert all(word in one for one in summaries)
    texts = FIRST.set_index("Issue key").Summary
    alike = texts[[one.case for one in found.precedents[:20]]].str.contains("printer|slow")
    assert alike.mean() > 2 * texts.str.contains("printer|slow").mean()


def test_other_cases_of_a_log_join_no_queue(now):
    crowd = pd.concat([ticket(f"q{i}", Updated=NOW - timedelta(minutes=i)) for i in range(80)])
    alone = now.classify(crowd[:1])[0]
    assert alone == next(one for one in now.classify(crowd) if one.case == "q0")


def test_later_events_and_the_order_of_loading_change_nothing(now):
    whole = loaded(EVENTS.sample(frac=1, random_state=0))
    assert list(whole.classify(at=NOW, backend="serial")) == list(now.classify(at=NOW))


def test_the_outlook_reports_the_slowed_team_and_no_other_slow_work(now):
    rows = {row.group: row.bottleneck or "" for row in now.outlook(by="Team")}
    assert [team for team, said in rows.items() if "“In Progress” has slowed" in said] == [
        PLANTED["drift"]
    ]
    assert "backing up" in rows[PLANTED["drift"]]


def test_the_time_allowed_tells_who_will_miss_a_due_date(base):
    events = pd.DataFrame(
        dated(np.random.default_rng(0)), columns=["case", "activity", "time", "due", "team"]
    )
    cutoff, last = pd.Timestamp("2025-08-01"), events.groupby("case").last()
    base.load(events[events.time < cutoff], end="Resolved", deadline="due")
    later = events[(events.activity == "Open") & (events.time > cutoff)]
    said = base.classify(later, at="last-event").to_pandas().set_index("case")
    assert roc_auc_score((last.time > last.due)[said.index], said.p_late) > 0.85
    assert {"time to due", "time allowed by due"} & set(list(base.info().features)[:2])
