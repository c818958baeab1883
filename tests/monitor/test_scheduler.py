"""The scheduler, the scorer and the alerter, each without threads."""

from contextlib import closing

import pytest
from making import table

from cbr.db import ledger
from cbr.db.writer import SharedWriter
from cbr.monitor.alerter import Alerter
from cbr.monitor.options import MonitorOptions
from cbr.monitor.scheduler import Scheduler
from cbr.monitor.scorer import Scorer
from cbr.service.scoring import ScoringOptions

NOW = 400


class FakeClock:
    now_s = 100.0

    def __call__(self):
        return self.now_s


@pytest.fixture
def clock():
    return FakeClock()


def finish_round(scheduler, version, took_s=2.0):
    assert scheduler.begin_tick(version) and scheduler.in_round
    scheduler.note_scoring(took_s, ends_round=True, is_first=False)


def test_in_real_time_a_round_is_followed_by_four_times_as_long_a_rest(clock):
    scheduler = Scheduler(True, clock)
    finish_round(scheduler, 1)
    clock.now_s += 7.9
    assert not scheduler.begin_tick(1) and scheduler.is_up_to_date()
    clock.now_s += 0.2
    assert scheduler.begin_tick(1) and scheduler.round == 2


def test_on_the_events_clock_only_a_change_starts_a_round(clock):
    scheduler = Scheduler(False, clock)
    finish_round(scheduler, 1)
    clock.now_s += 1000
    assert not scheduler.begin_tick(1)
    assert scheduler.begin_tick(2) and scheduler.round == 2


def test_new_events_are_scored_during_a_rest_and_a_round_follows_once_they_stop(clock):
    scheduler = Scheduler(False, clock)
    finish_round(scheduler, 1)
    assert scheduler.begin_tick(2) and not scheduler.in_round and not scheduler.is_up_to_date()
    assert scheduler.begin_tick(2) and scheduler.in_round


def test_the_inbox_is_compacted_when_it_is_large_or_old(clock):
    scheduler = Scheduler(True, clock)
    assert scheduler.is_compaction_due(2000) and not scheduler.is_compaction_due(1999)
    clock.now_s += 6
    assert scheduler.is_compaction_due(1) and not scheduler.is_compaction_due(0)
    scheduler.note_compaction()
    assert not scheduler.is_compaction_due(1)


def test_a_replay_is_over_after_half_a_minute_without_a_step(clock):
    scheduler = Scheduler(False, clock)
    assert [scheduler.note_step() for _ in range(10)] == [False] * 9 + [True]
    assert scheduler.is_replaying()
    clock.now_s += 31
    assert not scheduler.is_replaying()


def score(scorer, base, round_number):
    def read(history):
        result = scorer.score(history, history.rules, [history.current_stores()], round_number)
        scorer.accept(result)
        return result

    return base._read(read)


def test_a_tick_scores_the_changed_cases_and_a_slice_of_the_others(desk, monkeypatch):
    monkeypatch.setattr("cbr.monitor.scorer.SLICE_CASES", 2)
    desk.load(table(*((case, "open", NOW) for case in "abcde")))
    scorer = Scorer(ScoringOptions(), since_us=0)
    assert score(scorer, desk, 1).is_first
    desk.load(table(("e", "work", NOW + 1), ("d", "close", NOW + 1)))
    update = score(scorer, desk, 2).slas["default"]
    assert len(update.verdicts) == 3 and "e" in update.verdicts["case"].to_pylist()
    assert update.closed.to_pylist() == ["d"] and len(update.board.table) == 4
    assert not update.ends_round and score(scorer, desk, 2).slas["default"].ends_round


def test_the_alerter_raises_an_alert_once_and_none_from_before_an_erasure(desk):
    scorer = Scorer(ScoringOptions(), since_us=0)
    with closing(SharedWriter(desk.path)) as shared:
        alerter = Alerter(shared, MonitorOptions(clock="events"))

        def overdue():
            with shared.reading() as snapshot:
                rows = ledger.find_alerts(snapshot.connection, 10, kind="overdue")[1]
            return [row.case_id for row in rows]

        assert alerter.record(score(scorer, desk, 1))
        desk.load(table(("late", "open", NOW - 30), ("new", "open", NOW)))
        assert alerter.record(score(scorer, desk, 2)) and alerter.record(score(scorer, desk, 3))
        assert overdue() == ["late"]
        desk.load(table(("secret", "open", NOW - 30)))
        result = score(scorer, desk, 4)
        desk.forget("secret")
        assert not alerter.record(result) and overdue() == ["late"]
