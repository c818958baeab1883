"""Exports that load with no options, and take their usual ends."""

import json

import pytest
from listing import past, saved
from making import exported, read

import cbr

A, B, C = "2024-03-14 09:00:00", "2024-03-15 09:00:00", "2024-03-16 09:00:00"


def camunda(header, kinds):
    rows = [("begin", "", 0, A, A), ("inner", "", 2, A, A), ("t", "Check", 1, A, B)]
    rows = [("1", *row) for row in [*rows, ("end", "Paid", 2, B, B)]] + [
        ("2", "t", "Check", 1, A, None)
    ]
    return [
        dict(zip(header.split(), (case, id_, name, kinds[kind], start, end), strict=True))
        for case, id_, name, kind, start, end in rows
    ]


def as_csv(rows):
    return (
        "\n".join(
            ",".join(cell or "" for cell in row) for row in [rows[0], *map(dict.values, rows)]
        )
        + "\n"
    )


SEVEN, EIGHT = ("startEvent", "userTask", "noneEndEvent"), ("START_EVENT", "USER_TASK", "END_EVENT")
# In each, case 1 is finished and case 2 is open.
EXPORTS = {
    "Jira list": (
        "Summary,Issue key,Issue id,Status,Sprint,Sprint,Created,Updated,Last Viewed,"
        "Resolved,Due date\n"
        "x,1,101,Done,a,b,14/Mar/24 9:00 AM,15/Mar/24 9:00 AM,16/Mar/24 9:00 AM,"
        "15/Mar/24 9:00 AM,\n"
        "y,2,102,Open,a,,14/Mar/24 9:00 AM,14/Mar/24 9:00 AM,,,20/Mar/24 12:00 AM\n",
        ["Resolved"],
    ),
    "Jira list for Excel": (
        f"Key,Summary,Issue Type,Status,Created,Resolved\n"
        f"1,x,Bug,Done,{A},{B}\n2,y,Bug,Open,{A},\n",
        ["Resolved"],
    ),
    "Jira search": (
        json.dumps(
            {
                "total": 2,
                "issues": [
                    {
                        "id": "10" + key,
                        "key": key,
                        "fields": {"created": A, "updated": B, "resolutiondate": end},
                    }
                    for key, end in (("1", B), ("2", None))
                ],
            }
        ),
        ["fields.resolutiondate"],
    ),
    "Jira history": (
        f"Issue key,Status,Updated,Assignee\n1,Open,{A},\n1,Done,{B},me\n"
        f"2,Resolved,{A},me\n2,Reopened,{B},me\n",
        ["Done", "Resolved"],
    ),
    "ServiceNow list": (
        "number,state,closed_at,opened_at,resolved_at,sys_updated_on,sla_due\n"
        f"1,7,{C},{A},{B},{C},{C}\n2,2,,{A},,{A},UNKNOWN\n",
        ["closed_at", "resolved_at"],
    ),
    "ServiceNow list with labels": (
        f"Number,Opened,Short description,State,Updated,Resolved\n"
        f"1,{A},x,Resolved,{B},{B}\n2,{A},y,New,{A},\n",
        ["Resolved"],
    ),
    "ServiceNow history": (
        "number,incident_state,opened_at,sys_updated_at,resolved_at\n"
        f"1,New,{A},{A},{B}\n1,Resolved,{A},{B},{B}\n2,New,{A},{A},?\n",
        ["Resolved"],
    ),
    "ServiceNow history with labels": (
        f"Number,State,Updated\n1,New,{A}\n1,Closed,{B}\n2,On Hold,{A}\n",
        ["Closed"],
    ),
    "ServiceNow metrics": (
        f"inc_number,mi_value,mi_start,mi_end\n1,New,{A},{B}\n1,Resolved,{B},\n2,New,{A},\n",
        ["Resolved"],
    ),
    "Zendesk": (
        "Id,Requester,Requester id,Status,Created at,Updated at,Assigned at,Solved at,"
        "Resolution time\n"
        f"1,Al,5,Solved,{A},{B},{A},{B},24\n2,Al,5,Open,{A},{A},,,\n",
        ["Solved at"],
    ),
    "Zendesk updates": (
        f"Ticket ID,Update - Timestamp,Update ticket status\n1,{A},New\n1,{B},Solved\n2,{A},New\n",
        ["Solved"],
    ),
    "Camunda 7": (
        json.dumps(
            camunda(
                "processInstanceId activityId activityName activityType startTime endTime", SEVEN
            )
        ),
        ["Paid"],
    ),
    "Camunda 7 table": (
        as_csv(camunda("PROC_INST_ID_ ACT_ID_ ACT_NAME_ ACT_TYPE_ START_TIME_ END_TIME_", SEVEN)),
        ["Paid"],
    ),
    "Camunda 8": (
        json.dumps(
            {
                "items": camunda(
                    "processInstanceKey flowNodeId flowNodeName type startDate endDate", EIGHT
                ),
                "sortValues": [4],
            }
        ),
        ["Paid"],
    ),
    "Camunda 8 instances": (
        f"processInstanceKey,state,startDate,endDate\n1,COMPLETED,{A},{B}\n2,ACTIVE,{A},\n",
        ["endDate"],
    ),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_a_new_base_takes_the_usual_ends_and_says_so(name, base, run, tmp_path):
    text, ends = EXPORTS[name]
    ran = run("load", base.path, *saved(tmp_path, log=text))
    assert f"using the usual ends for {name.split()[0]}: --end " in ran.err
    assert base.config()["end"] == ends and sorted(exported(base)) == ["1", "2"]
    assert [verdict.case for verdict in base.classify()] == ["2"]


@pytest.mark.parametrize(
    ("rules", "ends", "reopens"),
    [
        ({}, ["Done", "Resolved"], ["Reopened"]),
        ({"end": "Done"}, ["Done"], []),
        ({"end": ""}, [], []),
        ({"quiet_after": "9d"}, [], []),
        ({"reopen": "Open"}, ["Done", "Resolved"], ["Open"]),
    ],
)
def test_the_users_rules_win_and_a_later_load_changes_none(rules, ends, reopens, base, tmp_path):
    [log] = saved(tmp_path, log=EXPORTS["Jira history"][0])
    base.load(log, **rules)
    base.load(log)
    assert (base.config()["end"], base.config()["reopen"]) == (ends, reopens)


def test_a_list_of_open_issues_alone_knows_its_end(base, tmp_path):
    assert base.load(saved(tmp_path, log=f"Issue key,Created,Resolved\n1,{A},\n")).open == 1


def test_jiras_midnight_is_a_whole_day(base, tmp_path):
    base.load(saved(tmp_path, log=EXPORTS["Jira list"][0]), deadline="Due date")
    assert base.classify()[0].due.isoformat() == "2024-03-21T00:00:00+00:00"


def test_a_backtest_takes_the_usual_ends(quick_backtests, tmp_path):
    still_open = "".join(f"O-{i},Open,red,2023-11-15 09:00,2023-11-15 09:00,\n" for i in range(7))
    [log] = saved(tmp_path, log=past(200) + still_open)
    assert cbr.backtest(log, queries=50).open_at_cutoff >= 7


@pytest.mark.parametrize(
    ("name", "counts"),
    [("jira_hadoop.csv", (2503, 4236)), ("servicenow_incidents.zip", (24918, 141712))],
)
def test_real_exports_need_no_options(name, counts, shared, base):
    loaded = base.load(shared / "logs" / name)
    assert (loaded.cases, loaded.events) == counts and "Resolved" in base.config()["end"]
    assert len(base.classify(measure="igsl")) == loaded.open


def test_an_activity_that_still_runs_has_only_begun(tmp_path):
    row = {"processInstanceKey": 1, "elementName": "Check", "startDate": A}
    [event] = read(tmp_path, json.dumps([row]))["1"]
    assert (event["activity"], event["lifecycle"]) == ("Check", "start")


def test_a_table_of_cases_is_joined_by_the_products_id(tmp_path):
    [more] = saved(tmp_path, more="Issue key,Site\n1,north\n2,south\n")
    assert read(tmp_path, EXPORTS["Jira list"][0], case_attributes=more)["2"][0]["Site"] == "south"
