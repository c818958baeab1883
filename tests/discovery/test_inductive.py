"""The mined model is sound, replays its log, and can be a reference."""

import json
from itertools import combinations, pairwise
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pytest
from traces import table

import cbr
from cbr.discovery.models.references import (
    find_links_by_playing,
    find_links_by_structure,
    parse_xml,
    read_bpmn,
    read_pnml,
)

pytestmark = pytest.mark.filterwarnings("ignore")


class Net:
    """A safe net's reachable markings, worked out from the file alone."""

    def __init__(self, text):
        root = ElementTree.fromstring(text)
        arcs = [(arc.get("source"), arc.get("target")) for arc in root.iterfind(".//{*}arc")]
        self.transitions = [
            (
                one.findtext("{*}name/{*}text") if one.find("{*}toolspecific") is None else None,
                {a for a, b in arcs if b == one.get("id")},
                {b for a, b in arcs if a == one.get("id")},
            )
            for one in root.iterfind(".//{*}transition")
        ]

    def moves(self, marking):
        for number, (step, takes, gives) in enumerate(self.transitions):
            if takes <= marking:
                assert not (marking - takes) & gives
                yield number, step, marking - takes | gives

    def reach(self, markings, silently):
        found, pending = set(markings), list(markings)
        while pending:
            for _, step, after in self.moves(pending.pop()):
                if not (silently and step) and after not in found:
                    found.add(after)
                    pending.append(after)
        return found

    def replays(self, trace):
        markings = self.reach({frozenset(["source"])}, True)
        for wanted in trace:
            after = {m for one in markings for _, step, m in self.moves(one) if step == wanted}
            markings = self.reach(after, True)
        return {"sink"} in markings

    def is_sound(self):
        moves = {m: list(self.moves(m)) for m in self.reach({frozenset(["source"])}, False)}
        ending = {frozenset(["sink"])}
        while more := {m for m in moves.keys() - ending if any(x[2] in ending for x in moves[m])}:
            ending |= more
        fired = {number for some in moves.values() for number, _, _ in some}
        proper = all(m == {"sink"} for m in moves if "sink" in m)
        return ending == set(moves) and len(fired) == len(self.transitions) and proper


def random_log(rng):
    """Edits of one trace, from few to many, so that every cut and every fall-through occurs."""
    usual, traces = list("abcdef"[: rng.integers(2, 7)]), []
    for _ in range(rng.integers(1, 9)):
        trace = usual.copy()
        for _ in range(rng.integers(4)):
            a, b = sorted(rng.integers(len(trace) + 1, size=2))
            middle = [[], trace[a:b] * 2, trace[a:b][::-1], [rng.choice(list("xy"))]][
                rng.integers(4)
            ]
            trace = trace[:a] + middle + trace[b:] or usual
        traces.append(trace)
    return traces


@pytest.mark.parametrize("seed", range(4))
def test_any_log_gives_a_sound_model_that_replays_it_and_is_its_reference(seed, tmp_path):
    rng = np.random.default_rng(seed)
    for turn in range(15):
        traces, noise = random_log(rng), 0.4 * (turn % 3 == 2)
        found = cbr.discover(table(traces), noise=noise, backend="cpu")
        net = Net(found.to_pnml())
        assert net.is_sound() and (noise or all(map(net.replays, traces))), traces
        links = []
        for name, read in {"m.pnml": read_pnml, "m.bpmn": read_bpmn}.items():
            found.save(tmp_path / name)
            model = read(parse_xml(tmp_path / name))
            links += [find_links_by_playing(model, 10**6), find_links_by_structure(model.moves)]
        assert all(some == links[0] for some in links), traces
        assert noise or links[0] >= {link for trace in traces for link in pairwise(trace)}
    assert cbr.discover(table(traces[::-1]), noise=noise).to_pnml() == found.to_pnml()


def test_an_optional_step_is_no_parallel_one():
    net = Net(cbr.discover(table(["abcde", "ade", "adfe"])).to_pnml())
    assert net.replays("abcdfe") and not any(map(net.replays, ["abde", "acde", "adbce", "afde"]))


def test_the_threshold_drops_what_is_rare(run):
    traces = ["abcd"] * 50 + ["acbd", "abd", "abbcd", "dabc"]
    exact, clean = (Net(cbr.discover(table(traces), noise=n).to_pnml()) for n in (0, 0.2))
    assert all(map(exact.replays, traces))
    assert [step for step, _, _ in clean.transitions] == list("abcd") and clean.replays("abcd")
    assert "--noise is a share from 0 to 1" in run("discover", "log.csv", "--noise", "20").err


def test_only_finished_cases_teach_the_model(base):
    log = table(["abz", "acz", "ab", "ax"])
    base.load(log, end="z")
    for found in (cbr.discover(log, end="z"), cbr.discover(base)):
        assert found.to_pnml() == cbr.discover(table(["abz", "acz"])).to_pnml()
        assert ("a", "x") in found.relations.causal
    with pytest.raises(cbr.InputError, match="no case has finished"):
        cbr.discover(log, quiet_after="99d").to_bpmn()


@pytest.mark.parametrize("name", ["model.pnml", "model.bpmn"])
def test_a_model_with_lifecycles_and_many_branches_is_a_reference(name, run, tmp_path):
    steps = [f"step  {i}" for i in range(20)]
    orders = [
        steps,
        steps[::-1],
        *([a, b, *(s for s in steps if s not in (a, b))] for a, b in combinations(steps[:4], 2)),
    ]
    log = table([["a", "a", *order] for order in orders])
    phases = ["start" if i % 22 == 0 else "complete" for i in range(log.num_rows)]
    log = log.append_column("lifecycle", pa.array(phases))
    cbr.discover(log).save(tmp_path / name)
    found = cbr.discover(log, reference=tmp_path / name)
    assert (found.step_kind, found.conformance.fitness) == ("lifecycle", 1)
    backwards = log.set_column(
        log.column_names.index("time"), "time", log["time"].take(list(range(log.num_rows))[::-1])
    )
    assert cbr.discover(backwards, reference=tmp_path / name).conformance.unexpected


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("<text>1</text>", "<text>0</text>", "initial marking"),
        ('source="source"', 'source="nowhere"', "loose end"),
        ("</pnml>", "", "is not XML"),
    ],
)
def test_a_net_that_cannot_be_played_is_refused(old, new, said, tmp_path):
    (tmp_path / "net.pnml").write_text(cbr.discover(table(["ab"])).to_pnml().replace(old, new))
    with pytest.raises(cbr.InputError, match=said):
        cbr.discover(table(["ab"]), reference=tmp_path / "net.pnml")


def test_the_diagram_has_every_element_and_no_overlap():
    root = ElementTree.fromstring(
        cbr.discover(table(["abcdz", "acbdxbcdz", "aez", "az"])).to_bpmn()
    )
    drawn = sorted(one.get("bpmnElement") for one in root.find(".//{*}BPMNPlane"))
    assert drawn == sorted(one.get("id") for one in root.find("{*}process"))
    boxes = [
        [int(b.get(n)) for n in ("x", "y", "width", "height")]
        for b in root.iterfind(".//{*}Bounds")
    ]
    for (x0, y0, w0, h0), (x1, y1, w1, h1) in combinations(boxes, 2):
        assert x0 + w0 < x1 or x1 + w1 < x0 or y0 + h0 < y1 or y1 + h1 < y0


@pytest.mark.parametrize("name", ["orders", "helpdesk"])
def test_pm4py_replays_every_trace(name, request, run, tmp_path):
    pm4py = pytest.importorskip("pm4py")
    if name == "orders":
        log, ends = cbr.generate(tmp_path / "orders.csv", 300, running=40)[0], ["--end", "Deliver"]
    else:
        log, ends = request.getfixturevalue("shared") / "logs" / f"{name}.xes.gz", []
    outs = "--out", tmp_path / "net.pnml", "--out", tmp_path / "net.bpmn"
    assert json.loads(run("discover", log, *ends, *outs, "--format", "json").out)["cases"] > 300
    (base := cbr.CaseBase(":memory:")).load(log)
    traces = base.events().group_by("case", use_threads=False).aggregate([("activity", "list")])
    traces = {
        ",".join(t) for t in traces["activity_list"].to_pylist() if not ends or t[-1] == ends[1]
    }
    nets = [pm4py.read_pnml(str(outs[1]))]
    nets += [pm4py.convert_to_petri_net(pm4py.read_bpmn(str(outs[3])))] * (name == "orders")
    for net in nets:
        fitness = pm4py.fitness_token_based_replay(pm4py.parse_event_log_string(list(traces)), *net)
        assert fitness["perc_fit_traces"] == 100
