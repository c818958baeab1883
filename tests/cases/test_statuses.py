"""What the statuses of a ticket system say about its tickets, and what other logs' steps do not."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ticketing import HISTORY, LIST, ends, export, finished, history, hour, precedents

import cbr

EVENTS = ["case", "activity", "time"]
OPEN, DONE, DISCARDED = ["Open", "In Progress", "Needs parts"], ["Done", "closed"], ["Duplicate"]


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.lists(st.sampled_from(OPEN + DONE + DISCARDED), min_size=1), min_size=1))
def test_the_latest_status_decides(tickets):
    base = cbr.CaseBase(":memory:")
    base.load(
        history(a="Open,Done", **{f"t{i}": ",".join(x) for i, x in enumerate(tickets)}), end="Done"
    )
    wanted, done = {"a": 1}, {"a"}
    for i, steps in enumerate(tickets):
        end = len(steps)
        while end and steps[end - 1] not in OPEN:
            end -= 1
        wanted[f"t{i}"] = None if end == len(steps) else end
        done |= {f"t{i}"} if steps[end:] and "Duplicate" not in steps[end:] else set()
    assert ends(base) == wanted and precedents(base) == done


def test_in_other_logs_only_reopen_reopens_and_every_end_gives_a_precedent(base):
    log = history(EVENTS, a="Open,Done,In Progress", b="Open,Cancelled", c="Open,Done,Again")
    base.load(log, end=["Done", "Cancelled"], reopen="again")
    assert ends(base) == {"a": 1, "b": 1, "c": None} and precedents(base) == {"a", "b"}
    base.config(ticket_system="other")
    assert ends(base) == {"a": None, "b": 1, "c": None} and not precedents(base)


def test_a_named_end_leaves_earlier_finished_statuses_open(base):
    log = history(a="Open,Resolved,Closed", b="Open,Resolved", c="Open,Cancelled")
    base.load(log, end="Closed")
    assert ends(base) == {"a": 2, "b": None, "c": 1}
    base.config(end="Resolved")
    base.load(history(d="Open,Closed", e="Open,Resolved,Comment"))
    assert ends(base) == {"a": 1, "b": 1, "c": 1, "d": 1, "e": 1}


def test_an_end_that_is_an_open_status_is_final(base):
    base.load(history(a="Open,In Progress,Pending", b="Open"), end="In Progress")
    assert ends(base) == {"a": 1, "b": None}


@pytest.mark.parametrize("end", [None, "Resolved"])
def test_a_final_status_with_a_desks_own_name_reopens_nothing(base, end):
    old = [
        (f"t{i}", step, i + later)
        for i in range(9)
        for later, step in enumerate(["Open", "Resolved", "Signed off"])
    ]
    base.load(export(HISTORY, *old, ("new", "Open", 50)), end=end)
    assert ends(base) == {f"t{i}": i + 1 for i in range(9)} | {"new": None}


def test_discarded_tickets_neither_meet_nor_miss_their_sla(base):
    rows = [
        ("late", "Done", "red", 0, 9, 9),
        ("merged", "Merged", "red", 0, 1, None),
        ("spam", "Cancelled", "red", 0, 9, 9),
    ]
    base.load(export(LIST, *finished(3), *rows), deadline="5h")
    [row] = base.outlook()
    assert (row.open, row.finished, row.met_share) == (0, 4, 0.75)
    assert precedents(base) == {"P-0", "P-1", "P-2", "late"}


def test_a_resolution_or_a_tag_can_discard_a_ticket(base):
    header = ["Issue key", "Status", "Resolution", "Created", "Resolved"]
    base.load(export(header, ("a", "Done", "Fixed", 0, 2), ("b", "Done", "Duplicate", 0, 1)))
    assert ends(base) == {"a": 2, "b": 1} and precedents(base) == {"a"}


def test_state_codes_mean_what_their_table_says(base):
    keys = "INC1", "RITM1", "CHG1", "PRB1"
    rows = [(key, state, i) for key in keys for i, state in enumerate(["1", "3"])]
    base.load(export(["number", "state", "sys_updated_on"], *rows, ("INC2", "8", 0)))
    assert ends(base) == {"INC1": None, "RITM1": 1, "CHG1": 1, "PRB1": None, "INC2": 0}


def test_the_clock_starts_at_the_creation_even_where_a_start_is_named(base):
    header = ["Issue key", "Created", "Status", "Updated"]
    rows = [("a", 0, "New", 2), ("a", 0, "Done", 5), ("b", 10, "New", 12), ("c", 10, "New", 10)]
    base.load(export(header, *rows), start="New", deadline="8h")
    assert {verdict.started for verdict in base.classify()} == {hour(10)}
    assert precedents(base) == {"a"} and base.info().events == 4
    assert {verdict.case for verdict in base.classify(at=hour(11))} == {"b", "c"}


def test_a_change_of_another_field_is_no_step_and_ends_no_pause(base):
    header = ["Ticket", "Field", "Old value", "New value", "Changed at"]
    rows = [
        ("a", "Status", "New", "Open", 0),
        ("a", "Status", "Open", "Solved", 1),
        ("a", "Priority", "Low", "High", 2),
        ("b", "Status", "New", "Open", 0),
        ("b", "Status", "Open", "Pending", 1),
        ("b", "Priority", "Low", "High", 2),
    ]
    base.load(export(header, *rows), pause="pending", deadline="priority: HIGH=4h, *=9h")
    [verdict] = base.classify(at=hour(6))
    assert (verdict.last_activity, verdict.paused, verdict.due) == ("Pending", True, hour(9))
    assert set(cbr.discover(base).to_dict()["steps"]) == {"Open", "Pending", "Solved"}


def test_a_changelog_that_jira_has_cut_short_is_refused(base, tmp_path):
    fields = {"created": "2024-03-01T09:00:00.000+0000", "status": {"name": "Open"}}
    issue = {"key": "A-1", "fields": fields, "changelog": {"total": 120, "histories": []}}
    (log := tmp_path / "search.json").write_text(json.dumps({"issues": [issue]}))
    with pytest.raises(cbr.InputError, match="only 0 of the issue's 120 changes"):
        base.load(log)


@pytest.mark.parametrize("together", [True, False])
def test_a_moved_ticket_stays_one_case_under_its_newest_key(base, together):
    header = ["Issue id", *LIST]
    monday = export(
        header, ("7", "HD-5", "Open", "red", 0, 1, None), ("8", "HD-6", "Done", "red", 0, 1, 1)
    )
    tuesday = export(header, ("7", "NET-1", "Done", "blue", 0, 30, 30))
    if together:
        base.load(tuesday, monday)
    else:
        base.load(monday)
        base.revise("HD-5", note="asked the vendor")
        base.load(tuesday)
        base.load(monday)
        [precedent] = base.classify(export(LIST, ("q", "Open", "red", 40, 45, None)))[0].precedents[
            :1
        ]
        assert (precedent.case, precedent.note) == ("NET-1", "asked the vendor")
    assert ends(base) == {"NET-1": 30, "HD-6": 1} and not base.check()


def test_two_systems_tickets_with_one_id_stay_apart(base):
    header = ["Issue id", *LIST]
    base.load(export(header, ("7", "A-1", "Open", "red", 0, 1, None)))
    base.load(export(header, ("7", "B-1", "Open", "red", 5, 6, None)))
    assert ends(base) == {"A-1": None, "B-1": None}


def test_no_start_is_called_cut_off_where_the_creation_time_is_known(base, caplog):
    rows = [
        (f"a{i}", step, hours, 0) for i in range(9) for step, hours in [("Open", 1), ("Done", 2)]
    ]
    rows += [("b", "Open", 0, 0), ("b", "Done", 2, 0)]
    base.load(export([*HISTORY, "Created"], *rows))
    assert "unusual step" not in caplog.text and base.info().cases == 10


@pytest.mark.parametrize("pause", ["On Hold", "3"])
def test_a_rule_may_name_a_servicenow_state_by_its_label_or_its_code(base, pause):
    audit = ["documentkey", "fieldname", "oldvalue", "newvalue", "sys_created_on"]
    base.load(
        export(
            ["number", "state", "opened_at", "sys_updated_on", "resolved_at"],
            *(
                (f"INC{i}", state, 0, 49, None)
                for i, state in enumerate(["In Progress", "On Hold"])
            ),
        ),
        export(audit, ("INC0", "state", "1", "3", 1), ("INC0", "state", "3", "2", 49)),
        pause=pause,
        deadline="3d",
    )
    verdicts = {verdict.case: verdict for verdict in base.classify()}
    assert (verdicts["INC0"].due, verdicts["INC1"].paused) == (hour(120), True)


def test_a_close_time_ends_a_ticket(base):
    header = ["Ticket#", "State", "Created", "Changed", "Close Time"]
    base.load(export(header, ("1", "closed successful", 0, 90, 24), ("2", "open", 0, 5, None)))
    assert ends(base) == {"1": 24, "2": None}
