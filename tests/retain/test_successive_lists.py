"""Lists that are loaded one after another: their pauses, their columns and their missing rows."""

import pytest
from planted import RULES, hourly_lists, invented, wall
from ticketing import LIST, ends, export, finished, hour, precedents

import cbr


def unresolved(*keys, at, team="red", created=0):
    return export(LIST, *((key, "Open", team, created, at, None) for key in keys))


@pytest.mark.parametrize("pause", ["Pending", "pending", "Status=Pending"])
def test_a_pause_seen_on_monday_counts_on_friday(base, pause):
    base.load(export(LIST, *finished(), ("a", "Pending", "red", 0, 2, None)), pause=pause)
    base.load(export(LIST, ("a", "Pending", "blue", 0, 20, None)))
    base.load(export(LIST, ("a", "In Progress", "blue", 0, 100, None)))
    [verdict] = base.classify(deadline="8h")
    assert (verdict.paused, verdict.due) == (False, hour(106))
    assert base.classify(deadline="8h", at=hour(50))[0].paused


def test_features_have_the_team_of_their_time(base):
    teams = ["red", "blue", "green"]
    for later in range(3):
        rows = [
            (
                f"t{i}",
                "Done" if later == 2 else "Open",
                teams[(i + later) % 3],
                i,
                i + later * (1 + i % 3),
            )
            for i in range(60)
        ]
        base.load(
            export(LIST, *((*row, row[4] if later == 2 else None) for row in rows)), use="Team"
        )
    features = base.features().to_pandas()
    assert features[features["case"] == "t0"]["Team"].tolist() == teams


def test_a_ticket_that_was_resolved_again_between_two_lists_ends_at_the_later_time(base):
    base.load(export(LIST, ("a", "Done", "red", 0, 2, 2)))
    base.load(export(LIST, ("a", "Done", "red", 0, 9, 9)))
    assert ends(base) == {"a": 9}


@pytest.mark.parametrize("lacking", [["Resolved"], ["Status"], ["Team"], ["Resolved", "Status"]])
def test_a_list_that_lacks_columns_erases_nothing(base, lacking):
    base.load(export(LIST, ("a", "Done", "red", 0, 2, 2), ("b", "Open", "red", 0, 1, None)))
    newer = export(LIST, ("a", "Done", "red", 0, 5, 2), ("b", "Open", "red", 0, 5, None))
    base.load(newer.drop(columns=lacking))
    assert ends(base) == {"a": 2, "b": None}
    assert base.classify(show="Team")[0].shown == {"Team": "red"}


def test_a_single_list_gives_bounds_where_there_are_pauses(base, run):
    rows = [*finished(), ("a", "Open", "red", 0, 9, None), ("b", "Pending", "red", 8, 9, None)]
    base.load(export(LIST, *rows), deadline="2h")
    assert base.outlook()[0].exact and "at most" not in run("outlook", base.path).out
    base.config(pause="Pending")
    assert not base.outlook()[0].exact and not base.classify().exact
    outlook = run("outlook", base.path).out
    assert "at most 1" in outlook and "at least 48% of 21" in outlook
    assert "at most 1 dormant" in run("classify", base.path).out


def test_missing_tickets_need_one_answer_for_their_source(base):
    base.load(export(LIST, *finished()), unresolved("a", "b", "c", at=1))
    base.load(unresolved("x", "y", at=1, team="blue"))
    with pytest.raises(cbr.InputError, match=r"lacks 1 .* 'c'.*missing='closed'.*missing='keep'"):
        base.load(unresolved("a", "b", at=24))
    assert base.info().events == 45
    base.load(unresolved("a", "b", at=24), missing="closed")
    base.load(unresolved("a", at=48))
    assert ends(base) == {"a": None, "b": 48, "c": 24, "x": None, "y": None}
    assert not precedents(base) & {"b", "c"} and base.outlook()[0].finished == 20
    with pytest.raises(cbr.InputError, match="'y'"):
        base.load(unresolved("x", at=48, team="blue"))
    base.load(unresolved("x", at=48, team="blue"), missing="keep")
    base.load(unresolved("x", at=72, team="blue"))
    assert ends(base)["y"] is None and not base.check()


def test_a_list_with_finished_tickets_may_lack_open_ones(base):
    base.load(unresolved("a", "b", "c", at=1))
    base.load(export(LIST, ("a", "Done", "red", 0, 5, 5), ("b", "Open", "red", 0, 5, None)))
    assert ends(base) == {"a": 5, "b": None, "c": None}


def test_a_later_row_says_what_became_of_a_missing_ticket(base):
    base.load(unresolved("a", "b", "c", at=1), missing="closed")
    base.load(unresolved("a", at=24))
    base.load(export(LIST, ("b", "Done", "red", 0, 7, 7)))
    base.load(export(LIST, ("a", "Open", "red", 0, 48, None), ("c", "Open", "red", 0, 1, None)))
    assert ends(base) == {"a": None, "b": 7, "c": None} and precedents(base) == {"b"}


def test_an_older_list_ends_and_revives_nothing(base):
    monday = unresolved("a", "b", at=1)
    base.load(monday, missing="closed")
    base.load(export(LIST, ("a", "Open", "red", 0, 1, None), ("new", "Open", "red", 24, 24, None)))
    base.load(monday)
    assert ends(base) == {"a": None, "b": 24, "new": None}


def test_the_pages_of_one_export_are_one_list(base):
    base.load(unresolved("a", "b", "c", "d", at=1))
    base.load(unresolved("a", "b", at=24), unresolved("c", "d", at=24))
    assert set(ends(base).values()) == {None}


def test_a_folder_of_daily_lists_gives_what_daily_loads_give(base):
    days = [unresolved(*keys, at=24 * day) for day, keys in enumerate(["abcd", "abc", "ac"], 1)]
    base.load(days[::-1], missing="closed")
    assert ends(base) == {"a": None, "b": 72, "c": None, "d": 48}


def both_teams(keys, at):
    return export(LIST, *((k, "Open", "red" if k < "x" else "blue", 0, at, None) for k in keys))


def test_each_teams_part_of_a_wider_export_covers_only_that_team(base):
    base.load(both_teams("abcxyz", 1))
    base.load(both_teams("ab", 24), missing="closed")
    base.load(both_teams("x", 24))
    base.load(both_teams("ab", 48))
    assert ends(base) == {"a": None, "b": None, "c": 24, "x": None, "y": 24, "z": 24}


def test_two_teams_lists_in_one_load_need_no_second_answer(base):
    base.load(both_teams("abcxyz", 1))
    base.load(both_teams("abc", 24), both_teams("xyz", 24), missing="closed")
    base.load(both_teams("abc", 48), both_teams("x", 48))
    assert {case for case, end in ends(base).items() if end} == {"y", "z"}


def test_a_full_export_between_daily_lists_changes_no_source(base):
    for keys in ("ab", "xy"):
        base.load(unresolved(*keys, at=1).drop(columns="Team"), missing="closed")
    full = export(LIST, *finished(), *((key, "Open", "red", 0, 2, None) for key in "abxyq"))
    base.load(full.drop(columns="Team"))
    base.load(unresolved("a", at=24).drop(columns="Team"))
    assert {case for case, end in ends(base).items() if end} == {"b"}


def test_a_cancelled_ticket_among_the_unresolved_does_not_undo_the_answer(base):
    base.load(unresolved(*"abcd", at=1), missing="closed")
    rows = [(key, "Canceled" if key == "a" else "Open", "red", 0, 24, None) for key in "abc"]
    base.load(export(LIST, *rows))
    assert ends(base) == {"a": 24, "b": None, "c": None, "d": 24}


def test_a_team_that_has_cleared_its_queue_is_still_the_same_source(base):
    base.load(unresolved("a", at=1), unresolved("x", at=1, team="blue"), missing="closed")
    base.load(export(LIST, *finished()), unresolved("b", at=24, created=20), missing="closed")
    assert ends(base) == {"a": 24, "b": None, "x": None}


@pytest.mark.parametrize(("damage", "ended"), [("a cell too many", {"d"}), ("cut off", set())])
def test_a_skipped_row_is_not_missing(base, tmp_path, damage, ended):
    base.load(unresolved(*"abcd", at=1), missing="closed")
    text = unresolved(*"abc", at=24).to_csv(index=False)
    text = text[: text.index("\nb,") + 8] if damage == "cut off" else text.replace("\nb,", "\nb,,,")
    (path := tmp_path / "list.csv").write_text(text)
    base.load(path, skip_bad_rows=True, rejects=tmp_path / "rejects.csv")
    assert {case for case, end in ends(base).items() if end} == ended


def test_a_single_list_gives_bounds_for_a_first_response(base):
    rows = [*finished(), ("a", "In Progress", "red", 0, 9, None)]
    base.load(export(LIST, *rows), sla={"response": {"to": ["In Progress"], "deadline": "1h"}})
    assert [row.exact for row in base.outlook(sla="response")] == [False]


def test_a_forgotten_ticket_returns_neither_under_a_new_key_nor_when_it_is_resolved(base):
    def listed(key, resolved=None):
        row = key, "Done" if resolved else "Open", "red", 0, resolved or 1, resolved, "10001"
        return export([*LIST, "Issue id"], row, ("b", "Open", "red", 0, 1, None, "10002"))

    base.load(listed("OLD-1"))
    base.forget("OLD-1")
    for log in (listed("NEW-1"), listed("OLD-1", "2090-01-01 00:00")):
        assert base.load(log).cases == 1
    base.forget("OLD-1", lift_tombstones=True)
    assert base.load(listed("NEW-1")).cases == 2


def test_a_ticket_that_moves_to_another_teams_export_stays_open(base):
    base.load(unresolved("a", "b", "m", at=1), missing="closed")
    base.load(unresolved("x", "y", at=1, team="blue"), missing="closed")
    base.load(unresolved("a", "b", at=24))
    base.load(unresolved("x", "y", "m", at=20, team="blue"))
    base.load(unresolved("a", "b", at=48))
    assert set(ends(base).values()) == {None}


def test_hourly_lists_tell_which_tickets_were_late(base):
    _, events, truth = invented(0)
    lists = list(hourly_lists(events, hours=80))
    rules = {name: RULES[name] for name in ("hours", "pause", "deadline")}
    for first in range(0, len(lists), 40):
        base.load(*lists[first : first + 40], **rules)
    verdicts = base.classify(base.events(), state="finished").to_pandas().set_index("case")
    late = truth.late[truth.resolved <= wall(80)]
    assert len(late) > 200 and late.sum() > 20
    assert ((verdicts.delay[late.index] != "none") == late).mean() >= 0.99
