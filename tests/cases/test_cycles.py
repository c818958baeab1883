"""Named SLAs that start and stop at conditions and repeat, against a plain walk over events."""

import random
import re
import shutil

import pytest
from making import at, table
from monitoring import alerts, eventually, post, running, settled

import cbr
from cbr.cases.cases import Cases
from cbr.service.bases import read_base

NEXT = {
    "from": "role=customer",
    "to": "role=agent & visibility=public",
    "repeat": True,
    "deadline": "2h",
}
PUBLIC, INTERNAL = {"visibility": "public"}, {"visibility": "internal"}
KINDS = [
    ("work", {}),
    ("wait", {}),
    ("note", {"role": "agent", **INTERNAL}),
    ("note", {"role": "customer", **PUBLIC}),
    ("reply", {"role": "agent", **PUBLIC}),
    ("reply", {"role": "customer", **PUBLIC}),
    ("reply", {"role": "bot", **PUBLIC}),
]


def draw_events(seed, count=60):
    rng, events = random.Random(seed), []
    for number in range(count):
        hour = number * 5
        events.append((f"t{number}", "open", hour, {}))
        for _ in range(rng.randint(0, 12)):
            step, values = rng.choice(KINDS)
            events.append((f"t{number}", step, hour := hour + rng.randint(1, 3), values))
        events += [(f"t{number}", "close", hour + 1, {})] * (number % 4 > 0)
    return events


def walk(events, repeats):
    """Yield each cycle's case, start, hours counted, and whether it has stopped."""
    for case in dict.fromkeys(event[0] for event in events):
        start, counted, is_paused, last, has_stopped = None, 0, False, 0, False
        for _, step, hour, values in (event for event in events if event[0] == case):
            counted, last = counted + (hour - last) * (not is_paused), hour
            is_paused = step == "wait" or (is_paused and step == "note")
            if start is not None and (step == "close" or values == {"role": "agent", **PUBLIC}):
                yield case, start, counted, True
                start, has_stopped = None, True
            elif (
                start is None and values.get("role") == "customer" and (repeats or not has_stopped)
            ):
                start, counted = hour, 0
        if start is not None:
            yield case, start, counted, False


@pytest.mark.parametrize("repeats", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_cycles_equal_a_walk_over_the_events(base, seed, repeats):
    events, sla = draw_events(seed), {"next": NEXT | {"repeat": repeats}}
    base.load(table(*events), end="close", pause="wait", keep_paused="note", sla=sla)
    log, rules = read_base(base.path)
    cases = Cases.at(log, rules.for_sla("next"), 2**62)
    starts = cases.log.events["time"].take(cases.first).to_pylist()
    found = zip(
        cases.case_ids.to_pylist(), starts, cases.duration_us / 3.6e9, cases.finished, strict=True
    )
    assert sorted(found) == sorted(
        (case, at(start), *rest) for case, start, *rest in walk(events, repeats)
    )


def test_users_see_only_the_ids_of_cases(base):
    events = draw_events(0)
    base.load(table(*events), end="close", sla={"next": NEXT})
    ids = {event[0] for event in events}
    verdicts = base.classify(sla="next")
    assert {verdict.case for verdict in verdicts} == {
        case for case, *_, stopped in walk(events, True) if not stopped
    }
    latest = max(verdicts, key=lambda verdict: verdict.started)
    explanation = base.explain(latest.case, sla="next", at="last-event")
    named = [precedent.case for precedent in explanation.precedents]
    assert len(named) > len(set(named)) and set(named) <= ids
    assert set(base.similar(sla="next")["precedent"].to_pylist()) <= ids
    assert set(base.features(sla="next")["case"].to_pylist()) <= ids
    assert len(base.classify(table(*events), sla="next")) == len(list(walk(events, True)))
    twice = max(named, key=named.count)
    base.revise(twice, barred=True)
    assert twice not in {
        p.case for p in base.explain(latest.case, sla="next", at="last-event").precedents
    }


def test_each_cycle_has_its_own_alerts_and_outcome(base):
    history = [event for event in draw_events(1, 40) if int(event[0][1:]) % 4]
    base.load(table(*history), end="close", deadline="999h", sla={"next": NEXT})
    customer, agent = {"role": "customer", **PUBLIC}, {"role": "agent", **PUBLIC}
    with running(base, alert_at=1) as client:
        for batch in (
            [("q", "open", 300), ("q", "reply", 301, customer)],
            [("q", "reply", 304, customer)],
            [("q", "reply", 305, agent), ("q", "reply", 306, customer)],  # the next cycle at once
            [("q", "reply", 307, agent)],
            [("q", "reply", 308, customer), ("q", "reply", 311, agent)],  # never seen open
        ):
            post(client, *batch)
            settled(client)
        overdue = eventually(
            lambda: len(found := alerts(client, kind="overdue", sla="next")) > 1 and found
        )
        assert overdue == [("overdue", "q")] * 2
        record = client.get("/record", params={"sla": "next"}).json()
        assert (record["finished"], record["late"], record["unscored"]) == (2, 1, 1)
        assert (
            client.get("/cases/q", params={"sla": "next"}).json()["sla_outcomes"]["next"]["took_s"]
            == 10800
        )


def test_an_update_is_no_step_and_an_implied_creation_no_reply(base, tmp_path):
    (log := tmp_path / "jira.csv").write_text(
        "Issue key,Status,Updated,Created,role\n"
        "SD-1,Open,2025-01-06 10:00,2025-01-06 09:00,agent\n"
        "SD-1,(update),2025-01-06 11:00,2025-01-06 09:00,customer\n"
        "SD-1,Pending,2025-01-06 12:00,2025-01-06 09:00,\n"
        "SD-1,Comment,2025-01-06 13:00,2025-01-06 09:00,\n"
        "SD-1,Done,2025-01-06 15:00,2025-01-06 09:00,\n"
    )
    slas = {
        "first": {"to": "role=agent"},
        "open": {"from": "Open", "to": "role=customer", "repeat": True},
    }
    base.load(
        log, pause="Pending", sla={name: sla | {"deadline": "9h"} for name, sla in slas.items()}
    )
    assert {row.sla: (row.opened, row.median_s / 3600) for row in base.report(sla="all")} == {
        "default": (1, 3),
        "first": (1, 1),
        "open": (1, 1),
    }


def test_slas_with_one_clock_share_their_model(base, caplog):
    events = [
        (*event[:3], event[3] | {"team": f"T{int(event[0][1:]) % 3}"}) for event in draw_events(2)
    ]
    slas = {f"T{n}": NEXT | {"where": f"team=T{n}", "deadline": f"{n + 1}h"} for n in range(3)}
    base.load(table(*events), end="close", sla=slas | {"short": {"deadline": "1h"}})
    with caplog.at_level("INFO", "cbr"):
        together = [verdict for verdict in base.classify(sla="all") if verdict.sla == "T1"]
    assert caplog.text.count("training the survival model") == 2
    base.config(sla={"T1": slas["T1"]})
    shutil.rmtree(f"{base.path}.index")
    assert together and together == list(cbr.CaseBase(base.path).classify(sla="T1"))
    assert {int(p.case[1:]) % 3 for verdict in together for p in verdict.precedents} <= {1}


@pytest.mark.parametrize(
    ("rules", "problem"),
    [
        (
            {"sla": {"next": {"to": "reply", "repeat": True, "deadline": "1h"}}},
            "needs both from and to",
        ),
        ({"sla": {"next": NEXT | {"repeat": "no"}}}, "without quotes"),
        ({"sla": {"next": NEXT | {"to": "rol=agent"}}}, "'rol' is no column.*'role'"),
        (
            {"sla": {"next": NEXT | {"to": "role=agent & visibility=publik"}}},
            "did you mean 'public'",
        ),
        ({"pause": "wait", "keep_paused": "nnote"}, "did you mean 'note'"),
        ({"holidays": "2024-12-26..2024-12-24"}, "end before they begin"),
        ({"holidays": "2024-12-24 13:00"}, "13:00..2024-12-26"),
        ({"holidays": "2024-12-24 25:00..2024-12-26"}, "unknown holidays"),
    ],
)
def test_a_mistaken_rule_is_refused(base, rules, problem):
    with pytest.raises(cbr.InputError, match=problem):
        base.load(table(*draw_events(0)), end="close", **rules)


def test_the_rules_of_a_repeating_sla_are_printed(base, run):
    base.load(table(*draw_events(1, 10)), end="close", sla={"next": NEXT})
    assert re.search(r"sla.next.repeat +true", run("config", base.path).out)
