import json
from collections import Counter
from itertools import combinations, pairwise, product
from math import sqrt

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from traces import MONDAY, counted, table
from twins import CUDA

from cbr import discover
from cbr.data.errors import InputError
from cbr.data.reading.read import read_log
from cbr.discovery import groups
from cbr.discovery.counts import LogCounts
from cbr.discovery.models import gateways
from cbr.discovery.result import Discovery

TRACES = st.lists(st.text("abcde", min_size=1, max_size=7), min_size=1, max_size=8)


def staffed(traces, staff):
    people = [person if person != "-" else None for team in staff for person in team]
    return table(traces).append_column("resource", pa.array(people, pa.string()))


def places(found):
    return {("".join(p["from"]), "".join(p["to"])) for p in found.to_dict()["places"]}


def test_the_sample_of_ferreira_and_santos():
    found = discover(staffed(["abdefgh", "abdgefh", "abc"], ["1367862", "2356781", "241"]))
    flow, together = counted(found.flow), counted(found.together)
    assert [flow[tuple(link)] for link in ("ab", "bd", "bc", "ef")] == [3, 2, 1, 2]
    assert [together[tuple(pair)] for pair in ("12", "13", "14")] == [3, 2, 1]
    assert ("2", "1") not in together
    assert set(found.flow["mean_wait_s"].to_pylist()) == {3600}


def test_handover_skips_missing_resources_and_counts_oneself():
    found = discover(staffed(["abcd", "ab"], ["x-xy", "-y"]))
    assert counted(found.handover) == {("x", "x"): 1, ("x", "y"): 1}


def test_splits_and_joins_of_a_textbook_log():
    found = discover(table(["abcd", "acbd", "aed"]))
    assert found.relations.parallel == [("b", "c")]
    assert found.relations.inputs["d"] == ["b", "c", "e"]
    assert found.relations.unrelated == 3
    assert places(found) == {("a", "be"), ("a", "ce"), ("be", "d"), ("ce", "d")}
    assert ("parallel split", ("a",), ("b", "c", "e")) in found.gateways
    assert ("exclusive join", ("b", "e"), ("d",)) in found.gateways


def test_short_loops_are_not_taken_for_parallel_steps():
    relations = discover(table(["sabae", "sababae", "sae", "sxxe"])).relations
    assert (relations.loops_one, relations.loops_two) == (["x"], [("a", "b")])
    assert {("a", "b"), ("b", "a")} <= set(relations.causal) and not relations.parallel


@given(TRACES)
def test_relations_and_places_follow_the_definitions(traces):
    follows = {link for trace in traces for link in pairwise(trace)}
    loop = {(a, b) for a, b in follows if a != b and any(a + b + a in t for t in traces)}
    causal = {(a, b) for a, b in follows if (b, a) not in follows or {(a, b), (b, a)} <= loop}
    found = discover(table(traces))
    assert set(found.relations.causal) == causal
    assert set(found.relations.parallel) == {(a, b) for a, b in follows - causal if a < b}

    steps = sorted(
        set("".join(traces)) - set(gateways.AlphaNet.from_relations(found.relations).side_loops)
    )
    sides = [
        set(side)
        for size in range(1, 6)
        for side in combinations(steps, size)
        if not any(a != b and (a, b) in follows for a, b in product(side, side))
    ]
    fits = [(a, b) for a, b in product(sides, sides) if set(product(a, b)) <= causal]
    maximal = [(a, b) for a, b in fits if sum(a <= x and b <= y for x, y in fits) == 1]
    assert places(found) == {("".join(sorted(a)), "".join(sorted(b))) for a, b in maximal}


def test_exploding_gateways_stop_at_a_bound_and_say_so(caplog):
    # One of each parallel pair may share the place after s: 2 ** 30 places.
    found = discover(
        table([["s", f"{a}{i}", f"{b}{i}"] for i in range(30) for a, b in ("ab", "ba")])
    )
    assert not found.gateways_complete
    assert len(found.to_dict()["places"]) == gateways.MAX_PLACES
    assert "min_count=" in caplog.text


def test_a_threshold_drops_noise_from_relations_but_not_from_counts():
    log = table(["abc"] * 93 + ["acb"] * 7)
    assert discover(log, min_share=0.07).relations.parallel == [("b", "c")]
    for found in (discover(log, min_share=0.08), discover(log, min_count=8)):
        assert found.relations.causal == [("a", "b"), ("b", "c")]
        assert counted(found.flow)["c", "b"] == 7


@given(TRACES, st.integers(0, 8))
def test_counts_of_partitions_add_up_to_the_whole(traces, cut):
    log = read_log([staffed(traces, [trace[::-1].replace("e", "-") for trace in traces])])
    first = np.arange(len(log)) < cut
    merged = LogCounts.merge(LogCounts.from_log(log.take(part), False) for part in (~first, first))
    whole = LogCounts.from_log(log, False)
    assert merged.to_rows() == whole.to_rows()
    assert Discovery(merged, "activity").to_dict() == Discovery(whole, "activity").to_dict()


@given(TRACES, TRACES)
def test_conformance_of_cases_and_groups(traces, model):
    def cosine(links):
        return len(links & expected) / (sqrt(len(links) * len(expected)) or 1)

    expected = {link for trace in [*model, "yz"] for link in pairwise(trace)}
    branches = [("north", "south", None)[i % 3] for i in range(len(traces))]
    found = discover(table(traces, branch=branches), by="branch", reference=table([*model, "yz"]))
    for row, trace in zip(found.cases.to_pylist(), traces, strict=True):
        assert row["cosine"] == cosine(set(pairwise(trace)))
        strays = [link for link in dict.fromkeys(pairwise(trace)) if link not in expected]
        assert [tuple(link.values()) for link in row["unexpected"]] == strays
    for i, row in enumerate(found.groups.to_pylist()):
        own = [t for t, branch in zip(traces, branches, strict=True) if branch == row["group"]]
        links = Counter(link for t in own for link in pairwise(t))
        detail = found.group_conformance(i)
        assert row["cases"] == len(own)
        assert row["cosine"] == detail.cosine == cosine(set(links))
        assert row["fitness"] == detail.fitness
        assert detail.unexpected == {link: n for link, n in links.items() if link not in expected}
        assert set(detail.missing) == expected - set(links)
        assert (row["unexpected"], row["missing"]) == (len(detail.unexpected), len(detail.missing))


def test_windows_begin_on_mondays_and_combine_with_a_column():
    log = table(["ab"] * 7 + ["ba"] * 3, branch="xyxyxyxyxy")
    rows = discover(log, by="branch", window="7d", reference=table(["ab"])).groups.to_pylist()
    assert [(r["group"], (r["window"] - MONDAY).days, r["cases"], r["cosine"]) for r in rows] == [
        ("x", 0, 4, 1), ("x", 7, 1, 0), ("y", 0, 3, 1), ("y", 7, 2, 0),
    ]  # fmt: skip


def test_files_keep_their_cases_apart(tmp_path):
    for name, steps in [("east", "ab"), ("west", "ac")]:
        rows = [f"1,{step},2024-01-0{day}" for day, step in enumerate(steps, 1)]
        (tmp_path / f"{name}.csv").write_text("\n".join(["case,activity,time", *rows]))
    found = discover(tmp_path, by="file")
    assert counted(found.flow) == {("a", "b"): 1, ("a", "c"): 1}
    assert [name[-8:] for name in found.groups["group"].to_pylist()] == ["east.csv", "west.csv"]


@pytest.mark.parametrize("branches", [8, 1600])
def test_the_branch_that_skips_a_step_stands_out(branches):
    rng = np.random.default_rng(0)
    branch = np.arange(12 * branches) % branches
    traces = ["abde" if b == 5 else "abcde" + "f" * (rng.random() < 0.9) for b in branch]
    rows = discover(table(traces, branch=branch.tolist()), by="branch").groups.to_pylist()
    assert [row["group"] for row in rows if row["odd"]] == ["5"]
    assert {row["cluster"] for row in rows if row["group"] in "01234"} == {0}


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=CUDA)])
def test_backends_and_parts_of_a_stack_agree(monkeypatch, backend):
    log = staffed(["abab", "acb", "abcc", "ba"], ["1231", "2-2", "3312", "11"])
    wanted = discover(log, window="2d", backend="serial")
    monkeypatch.setattr(groups, "STACK_BITS", 1)
    found = discover(log, window="2d", backend=backend)
    assert found.to_dict(cases=True) == wanted.to_dict(cases=True) | {"backend": backend}
    assert found.groups == wanted.groups


def test_a_saved_footprint_is_a_reference_with_its_threshold(tmp_path):
    discover(table(["abc", "abc", "ac"]), min_count=2).save(tmp_path / "usual.json")
    found = discover(table(["ab", "ac"]), reference=tmp_path / "usual.json").conformance
    assert (found.cosine, found.unexpected, found.missing) == (0.5, {("a", "c"): 1}, [("b", "c")])
    (tmp_path / "bad.json").write_text(json.dumps({"flow": [1]}))
    with pytest.raises(InputError, match="damaged"):
        discover(table(["ab"]), reference=tmp_path / "bad.json")


def test_lifecycles_are_steps_unless_the_reference_has_none():
    phases = pa.array(["START", "complete", "start", "COMPLETE"])
    log = table(["aabb"]).append_column("lifecycle", phases)
    assert list(discover(log).steps) == ["a+complete", "a+start", "b+complete", "b+start"]
    assert discover(log, steps="activity").steps == {"a": 2, "b": 2}
    assert discover(log, reference=table(["ab"])).conformance.cosine == 1


def test_many_steps_many_resources_and_a_long_case():
    rng = np.random.default_rng(0)
    lengths = [10_000] + [10] * 3000
    traces = [[f"s{code}" for code in rng.integers(0, 1400, n)] for n in lengths]
    staff = [[f"r{code}" for code in rng.integers(0, 20_000 if n < 99 else 99, n)] for n in lengths]
    found = discover(staffed(traces, staff))
    assert counted(found.flow) == Counter(link for trace in traces for link in pairwise(trace))
    assert counted(found.together) == Counter(
        pair for team in staff for pair in combinations(sorted(set(team)), 2)
    )
    assert "of 1,400 steps" in found.to_svg() and not found.gateways_complete


@pytest.mark.parametrize(
    ("mistake", "flag"),
    [
        ({"by": "nothing"}, "by="),
        ({"window": "often"}, "window="),
        ({"window": "0d"}, "window="),
        ({"min_count": 0}, "min_count="),
        ({"min_share": float("nan")}, "min_share="),
        ({"steps": "all"}, "steps="),
        ({"reference": table(["a"])}, "reference="),
    ],
)
def test_a_mistake_names_its_keyword(mistake, flag):
    with pytest.raises(InputError, match=flag):
        discover(table(["ab"]), **mistake)
