"""Files that trip other loaders, and files as other tools write them."""

import json
import re
from pathlib import Path

import pytest
from making import exported

import cbr

INPUTS = Path(__file__).parent / "inputs"
EXPECTED = json.loads((INPUTS / "expected.json").read_text(encoding="utf-8"))
CAUSES = {"web_page.xes": "not an XES", "unclosed_quote.csv": "line 2: an unclosed quote"}


@pytest.mark.parametrize("name", sorted(EXPECTED.keys() - CAUSES.keys()))
def test_each_input_gives_its_expected_cases(name, base, run):
    wanted = EXPECTED[name]
    flags = [f"--{k.replace('_', '-')}={v}" for k, v in wanted.get("options", {}).items()]
    ran = run("load", base.path, INPUTS / name, *flags, "--format", "json")
    counts = json.loads(ran.out)
    assert (counts["cases"], counts["events"]) == (wanted["case_count"], wanted["event_count"])
    assert wanted["cases"] == {
        case: {
            "order": [event["activity"] for event in events],
            "duration_s": (events[-1]["time"] - events[0]["time"]).total_seconds(),
        }
        for case, events in exported(base).items()
    }
    untimed = re.findall(r"left out (\d+) events? without a time", ran.err)
    assert sum(map(int, untimed)) == wanted.get("events_without_time_reported", 0)


@pytest.mark.parametrize("name", CAUSES)
def test_a_broken_input_is_refused_and_nothing_is_stored(name, base, run):
    ran = run("load", base.path, INPUTS / name)
    assert "error" in EXPECTED[name]
    assert ran.status == 2 and CAUSES[name] in ran.err and not base.path.exists()


def test_lifecycles_give_each_activity_its_service_time(base):
    base.load(INPUTS / "lifecycle.xes")
    started, served = {}, []
    for event in exported(base)["a"]:
        activity, phase = event["activity"], event.get("lifecycle", "complete").lower()
        if phase == "start":
            started[activity] = event["time"]
        elif phase == "complete":
            service = event["time"] - started.get(activity, event["time"])
            served.append({"activity": activity, "service_s": service.total_seconds()})
    assert served == EXPECTED["lifecycle.xes"]["activity_instances"]


def test_business_hours_shorten_the_duration(base):
    wanted = EXPECTED["business_hours.csv"]
    calendar = wanted["calendar"]
    base.load(INPUTS / "business_hours.csv", hours=calendar["hours"], holidays=calendar["holidays"])
    running = base.path.with_name("running.csv")
    running.write_text("case,activity,time\nb,open,2025-01-06T10:00Z\n")
    assert base.classify(running)[0].precedents[0].duration_s == wanted["business_duration_s"]


@pytest.mark.parametrize(
    ("name", "cases", "events"),
    [
        ("running-example.csv", 6, 42),
        ("running-example.xes", 6, 42),
        ("running-example.parquet", 6, 42),
        ("running_example_semicolon.csv", 6, 42),
        ("running-example.mxml", 7, 51),
        ("cycle10.mxml.gz", 1000, 19_760),
        ("disco_production.csv", 225, 2 * 4953),
        ("disco_callcenter_ExampleLog.csv", 3885, 2 * 7548),
        ("celonis_Pizza_Event.csv", 1826, 15_809),
        ("LoanApp_simplified_train.csv.gz", 1000, 2 * 7544),
        ("apromore_2traces.xes.zip", 2, 8),
        ("apromore_L1_complete_events_only_with_resources_missing_timestamps.xes", 6, 22),
        ("apromore_L1_start_complete_overlapping.xes", 6, 49),
        ("apromore_test1-valid.csv", 2, 6),
        ("apromore_test1-valid.xlsx", 2, 6),
    ],
)
def test_exports_of_other_tools_load_with_no_flags(name, cases, events, base, shared):
    counts = base.load(shared / "formats" / name)
    assert (counts.cases, counts.events) == (cases, events)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("apromore_L1_empty_log.xes", "no events"),
        ("apromore_test11-encoding.csv", "encoding="),
        ("apromore_test3-invalid-end-timestamp.csv", "line 5: cannot read the time"),
        ("apromore_test9-differentiate-dates.csv", "line 7: cannot read the time '2019-19-12"),
        ("celonis_Pizza_Case.csv", "no activity or time column"),
        ("camunda_payment.bpmn", "not an XES or MXML log"),
    ],
)
def test_the_rest_are_refused_for_their_cause(name, cause, base, shared):
    with pytest.raises(cbr.InputError, match=cause):
        base.load(shared / "formats" / name)


def test_a_table_of_cases_gives_attributes(base, shared):
    folder = shared / "formats"
    base.load(
        folder / "celonis_Pizza_Event.csv", case_attributes=str(folder / "celonis_Pizza_Case.csv")
    )
    assert exported(base)["895"][0]["Pizza Type"] == "Funghi"
