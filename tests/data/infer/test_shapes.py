"""Headers, and whether a row is a case or an event."""

import logging

import pytest
from listing import HEADER, MONDAY, TUESDAY, saved
from making import events_of, exported, read

from cbr import InputError
from cbr.data.formats import chunks
from cbr.data.reading.read import read_log

A, B, C = "2024-03-14 09:00", "2024-03-15 09:00", "2024-03-16 09:00"


def activities(cases):
    return {case: [event["activity"] for event in events] for case, events in cases.items()}


def test_milestones_are_found_and_said(tmp_path, caplog):
    caplog.set_level(logging.INFO, "cbr")
    cases = read(tmp_path, MONDAY)
    assert activities(cases)["moved"] == ["Created", "Resolved"]
    assert cases["moved"][0]["Status"] == "Done"
    assert "a row for each case, with the milestones 'Created', 'Resolved'" in caplog.text


@pytest.mark.parametrize(
    "name",
    [
        *("Due date", "DueDate", "sla_due", "Deadline", "Target end", "Planned delivery", "ETA"),
        *("order_estimated_delivery_date", "Promised date", "Fällig am", "Date of birth"),
        *("Updated", "last_modified", "LastUpdateDate", "Last Viewed", "Status Category Changed"),
        *("Geändert am", "Export date"),
    ],
)
def test_plans_and_updates_are_no_steps(name, tmp_path):
    cases = read(tmp_path, f"ticket,opened,{name},closed\na,{A},{B},{C}\n")
    assert activities(cases) == {"a": ["opened", "closed"]} and name in cases["a"][0]


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        (
            f"Unique Key,Closed Date,Created Date,Status\n7,{A},{A},Closed\n",
            ["Created Date", "Closed Date"],
        ),
        (
            f"SR_NUMBER,Task,CREATED_DATE,CLOSED_DATE\n7,Pothole,{A},{B}\n",
            ["CREATED_DATE", "CLOSED_DATE"],
        ),
        (f"Auftragsnummer;Eingang;Versand\n7;{A};{B}\n", ["Eingang", "Versand"]),
        (f"ticket,Status,Created,Resolved\n7,Open,{A},\n", ["Created"]),
        (f"ticket,Status,Created,Resolved\n7,Open,{A},NULL\n7,Open,{A},NULL\n", ["Created"]),
        (
            "order,created_at,paid_at,total\n7,1710406800,1710493200,1710493200\n",
            ["created_at", "paid_at"],
        ),
        (
            "order,OrderDate,ShipDate,Customer\n7,20240314,20240315,20240316\n",
            ["OrderDate", "ShipDate"],
        ),
        (
            "id,Open Date,Open Time,Close Date,Close Time\n7,14.03.2024,09:00,14.03.2024,11:00\n",
            ["Open Date", "Close Date"],
        ),
    ],
)
def test_lists_of_many_systems(text, wanted, tmp_path):
    assert activities(read(tmp_path, text)) == {"7": wanted}


def test_named_milestones_overrule_and_a_wrong_one_is_refused(tmp_path):
    assert activities(read(tmp_path, MONDAY, milestone="created"))["moved"] == ["Created", "Done"]
    with pytest.raises(InputError, match="milestone= 'Shipped' is not among the columns"):
        read(tmp_path, MONDAY, milestone=["Created", "Shipped"])
    with pytest.raises(InputError, match="either milestone= for a row for each case, or activity="):
        read(tmp_path, MONDAY, milestone="Created", activity="Status")
    assert activities(read(tmp_path, MONDAY, activity="Status"))["moved"] == ["Done"]


def test_a_bad_cell_is_a_bad_row_and_does_not_hide_its_milestone(tmp_path):
    with pytest.raises(InputError, match="line 3: cannot read the time 'soon'"):
        read(tmp_path, f"ticket,opened,closed\na,{A},{B}\nb,{A},soon\nc,{A},{C}\n")


def test_a_date_alone_does_not_come_before_the_same_days_earlier_step(tmp_path, caplog):
    text = f"order,ordered,shipped,received\na,{A},2024-03-14,2024-03-14\n"
    assert activities(read(tmp_path, text)) == {"a": ["ordered", "shipped", "received"]}
    assert "lies before" not in caplog.text
    read(tmp_path, text.replace("14,", "13,"))
    assert "a later milestone lies before the first in 1 row" in caplog.text


def test_two_lists_in_one_file_are_no_history(tmp_path):
    text = f"Issue key,Status,Created,Resolved\na,Open,{A},\na,Done,{A},{B}\n"
    with pytest.raises(InputError, match="for the latest row alone milestone="):
        read(tmp_path, text)


def history(count):
    """Sorted by status, so that no id repeats in its first half."""
    rows = [
        f"P-{i},{step},red,{A},{at},{B}\n"
        for step, at in (("Open", A), ("Done", B))
        for i in range(count)
    ]
    return HEADER + "".join(rows)


def test_a_history_is_no_list_though_its_first_blocks_look_like_one(tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 300)
    assert set(map(tuple, activities(read(tmp_path, history(30))).values())) == {("Open", "Done")}


@pytest.mark.parametrize("order", [1, -1])
def test_a_batch_of_a_history_is_no_list_in_one_load(order, tmp_path):
    files = saved(tmp_path, all=history(3), day=HEADER + f"P-9,Open,red,{A},{A},\n")
    assert activities(events_of(read_log(files[::order])))["P-9"] == ["Open"]


def test_a_batch_of_a_history_is_no_list_the_next_day(base, tmp_path):
    for path in saved(tmp_path, all=history(3), day=HEADER + f"P-9,Open,red,{A},{A},\n"):
        base.load(path)
    assert activities(exported(base))["P-9"] == ["Open"]


@pytest.mark.parametrize(
    "text",
    [
        f"case,activity,started_at,completed_at\n7,pack,{A},{B}\n",
        f"ticket,task,start_time,end_time\n7,pack,{A},{B}\n",
        f"processInstanceKey,elementName,startDate,endDate\n7,pack,{A},{B}\n",
        f"ticket,status,start,end\n7,pack,{A},{B}\n8,pack,{A},{B}\n8,ship,{B},{C}\n",
    ],
)
def test_a_start_and_a_completion_of_a_named_activity_are_no_milestones(text, tmp_path):
    assert activities(read(tmp_path, text))["7"] == ["pack", "pack"]


def test_a_few_repeated_ids_are_ambiguous_until_the_base_knows_the_header(base, tmp_path, caplog):
    rows = "".join(f"P-{i},Open,red,{A},{A},\n" for i in range(60))
    known, doubtful = saved(tmp_path, a=TUESDAY, b=f"{HEADER}P-1,Done,red,{A},{B},{B}\n{rows}")
    with pytest.raises(InputError, match=r"1 of 60 cases has several rows.*activity=.*milestone="):
        base.load(doubtful)
    base.load(known)
    base.load(doubtful)
    assert activities(exported(base))["P-1"] == ["Created", "Resolved"]
    assert "the latest counts" in caplog.text


def test_the_id_of_a_row_is_not_taken_for_the_cases(tmp_path):
    rows = [
        f"{2 * i + n},T{i},{step},2024-03-1{i},{B},{C}\n"
        for i in range(4)
        for n, step in enumerate("xy")
    ]
    with pytest.raises(InputError, match="name it with case="):
        read(tmp_path, "id,parent_ref,status,created,updated,closed\n" + "".join(rows))


@pytest.mark.parametrize(
    "top", ["", "Report;;;\nExported;2024-03-14;;\n\n", "Start of the case list\n"]
)
@pytest.mark.parametrize("time", [A, "1710406800"])
def test_an_unfamiliar_header_is_kept(top, time, tmp_path):
    text = f"{top}Vorgang;Schritt;Wann;Notiz\na;start;{time};one, two, three, four, five\n"
    text += f"a;complete;{time};task\n"
    with pytest.raises(InputError, match="among 'Vorgang', 'Schritt', 'Wann', 'Notiz'; name them"):
        read(tmp_path, text)
