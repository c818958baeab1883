"""`--measure graph`, from the front door."""

import json
import math

import numpy as np
import pytest
from aligning import cost
from making import at, table, tickets, until
from traces import table as letters

import cbr


def random_cases(rng, count, prefix):
    """Events of short cases over four steps, which all end with z."""
    events = []
    for number in range(count):
        steps = [*rng.choice(list("abcd"), rng.integers(1, 7)), "z"]
        hours = number + np.cumsum(rng.choice([1, 2, 5, 30], len(steps)))
        events += [(f"{prefix}{number}", *event) for event in zip(steps, hours, strict=True)]
    return events


def by_case(events):
    cases = {}
    for case, step, hours in events:
        cases.setdefault(case, []).append((step, hours))
    return cases


@pytest.mark.parametrize(
    ("seed", "weights", "costs"),
    [
        (0, None, (255,) * 4),
        (1, {"insert": 1, "drop": 5, "replace": 3, "time": 4}, (51, 255, 153, 204)),
    ],
)
def test_the_nearest_are_those_of_a_plain_alignment_in_any_order(seed, weights, costs, tmp_path):
    rng = np.random.default_rng(seed)
    events = random_cases(rng, 90, "p")
    past, asked = by_case(events), by_case(random_cases(rng, 16, "q"))
    for case in list(asked)[::2]:  # running, and idle for up to 20 hours at the hour 500
        shift = 500 - rng.choice([0, 2, 20]) - asked[case][-2][1]
        asked[case] = [(step.replace("d", "new"), h + shift) for step, h in asked[case][:-1]]
    given = table(*((case, *event) for case, own in asked.items() for event in own))
    scale = np.quantile([own[-1][1] - own[0][1] for own in past.values()], 0.999)

    def coded(own):
        waits = np.diff([hours for _, hours in own], prepend=own[0][1])
        return [
            (s, round(255 * math.sqrt(min(1, w / scale))))
            for (s, _), w in zip(own, waits, strict=True)
        ]

    wanted = []
    for case, own in sorted(asked.items()):
        best = []
        for other, its in past.items():
            each = list(enumerate(cost(coded(own), coded(its), *costs)))
            if own[-1][0] == "z":
                fit = each[-1:]
            else:
                fit = [
                    (j, c) for j, c in each[:-1] if its[j + 1][1] - its[j][1] >= 500 - own[-1][1]
                ]
            best += sorted((c, -its[-1][1], other, j) for j, c in fit)[:1]
        wanted += [
            (case, o, j, max(0, 1 - c / (255 * len(own)))) for c, _, o, j in sorted(best)[:7]
        ]

    for name, loads in {"once": [events], "twice": [events[200:][::-1], events[:200]]}.items():
        base = cbr.CaseBase(tmp_path / name)
        for some in loads:
            base.load(table(*some), end="z")
        found = base.similar(None, given, at=at(500), measure="graph", weights=weights, k=7)
        rows = found.select(["case", "precedent", "position", "similarity"]).to_pylist()
        assert [tuple(row.values()) for row in rows] == wanted

    for case in ("q0", "q1"):
        reasons = base.explain(
            case, given, at=at(500), measure="graph", weights=weights, deadline="99d"
        )
        assert len(reasons.alignments) == 5
        for one, precedent, position in zip(
            reasons.alignments, reasons.precedents, reasons.positions, strict=False
        ):
            assert precedent.similarity == pytest.approx(max(0, 1 - one.cost / len(asked[case])))
            assert [m.step for m in one.moves if m.step] == [step for step, _ in asked[case]]
            theirs = [m.precedent_step for m in one.moves if m.precedent_step]
            assert theirs == [step for step, _ in past[one.case][: position + 1]]


def test_order_counts_and_equal_cases_have_similarity_1(base, run):
    base.load(letters(["abacad", "acabad", "abacad", "abacd"]))

    def nearest(measure):
        ran = run("similar", base.path, "c00000", "--measure", measure, "--format", "json")
        return {row["precedent"]: row["similarity"] for row in json.loads(ran.out)}

    assert nearest("igsl")["c00001"] == 1
    assert nearest("graph") == pytest.approx({"c00002": 1, "c00003": 5 / 6, "c00001": 4 / 6})
    assert "1.000" in run("similar", base.path, "c00000", "--measure", "graph", "-k", "1").out
    assert "there is no case 'c9'" in run("similar", base.path, "c9").err
    # Without a way to end, a given case counts as running, and may still equal a whole one.
    again = base.classify(
        table(*(("x", s, i) for i, s in enumerate("acabad"))), measure="graph", deadline="99d"
    )
    assert (again[0].precedents[0].case, again[0].precedents[0].similarity) == ("c00001", 1)


def test_the_alignment_is_printed(base, run):
    base.load(letters(["abcdez", "axce"]), end="z", deadline="9d")
    ran = run("classify", base.path, "--measure", "graph", "--explain", "c00001")
    lines = [line.split() for line in ran.out.partition("Alignment with c00000")[2].splitlines()]
    assert [line[0] for line in lines[2:]] == ["match", "replace", "match", "drop"]
    assert lines[3][1::2] == ["x", "b", "1.00"]


def test_a_very_long_case_stops_no_other(base, caplog):
    long = [(case, "ab"[i % 2], i / 100) for case in ("old", "stuck") for i in range(1001)]
    short = [("short", "a", 10), ("short", "b", 10.01), ("p", "c", 0), ("p", "z", 1)]
    base.load(table(*long, ("old", "z", 10.01), *short), end="z", deadline="9d")
    verdicts = {verdict.case: verdict for verdict in base.classify(measure="graph")}
    assert verdicts["stuck"].p_late is None and "'stuck': more than 1,000 steps" in caplog.text
    assert (verdicts["short"].precedents[0].case, verdicts["short"].precedents[0].similarity) == (
        "old",
        1,
    )
    assert "1,000 steps" in base.explain("stuck", measure="graph").reasons[0]
    assert not base.similar(["p", "old"], measure="graph").num_rows


def test_finished_cases_vote_by_their_labels_and_barred_ones_do_not(base):
    traces, labels = ["abz", "baz"] * 20, ["none", "severe"] * 20
    base.load(letters(traces, delay=labels), end="z", label="delay")
    base.revise("c00039", barred=True)
    given = table(*((trace, step, i) for trace in traces[:2] for i, step in enumerate(trace)))
    verdicts = base.classify(given, measure="graph")
    assert [(one.case, one.delay) for one in verdicts] == [("baz", "severe"), ("abz", "none")]
    assert verdicts[0].precedents[0].case == "c00037"


def test_the_next_step_follows_from_the_order(base):
    base.load(letters(["abcxz", "bacyz"] * 60 + ["abc", "bac"]), end="z")
    found = base.predict(target="next", measure="graph", at="last-event")
    assert [(one.prediction, one.precedents[0].similarity) for one in found] == [("x", 1), ("y", 1)]
    with pytest.raises(cbr.InputError, match="learned or graph"):
        base.predict(target="next", measure="igsl")


def test_an_empty_history_gives_no_estimate(base):
    base.load(table(*until(tickets(3), 1)), end="open")
    base.config(end="", quiet_after="9d")
    assert [verdict.p_late for verdict in base.classify(measure="graph")] == [None]
