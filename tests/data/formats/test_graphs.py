"""Cases in and out as node-link graphs, with networkx as the oracle."""

import json
import shutil
from datetime import timedelta

import pytest
from making import START, at, read, table, tickets

import cbr

nx = pytest.importorskip("networkx")


def path(steps="abc", waits=(60, 3600), key="duration_s", **shared):
    graph = nx.DiGraph(**shared)
    graph.add_nodes_from((i, {"activity": step}) for i, step in reversed(list(enumerate(steps))))
    graph.add_edges_from((i, i + 1, {key: wait}) for i, wait in enumerate(waits))
    return graph


def as_json(graph, **changes):
    return json.dumps(nx.node_link_data(graph, edges="links") | changes)


def timeline(events):
    return [(one["activity"], (one["time"] - events[0]["time"]).total_seconds()) for one in events]


@pytest.mark.parametrize("name", ["all.json", "all.jsonl", "all.graphml"])
def test_a_base_comes_back_from_its_graphs(name, base, tmp_path):
    odd = {"id": "7", "Timestamp": "x", "label": "<&>", "cbr:x": "é\n"}
    events = [("NA", "a", 1 / 3.6e9, odd), ("NA", "b", 1), ("NA", "a", 1), ("007", "alone", 5)]
    base.load(table(*tickets(20), *events))
    base.export(tmp_path / name)
    (again := cbr.CaseBase(":memory:")).load(tmp_path / name)
    assert again.events().to_pylist() == base.events().to_pylist()


def test_networkx_reads_what_is_written_and_it_is_the_same_case(base, run, tmp_path):
    base.load(
        table(*tickets(30), ("x", "open", 0), ("x", "work", 2), ("x", "close", 2.5)), end="close"
    )
    assert [
        run("export", base.path, tmp_path / n, "x").status for n in ("x.json", "x.graphml")
    ] == [0, 0]
    data = json.loads((tmp_path / "x.json").read_text())
    for graph in (
        base.graph("x"),
        nx.node_link_graph(data, edges="edges"),
        nx.read_graphml(tmp_path / "x.graphml"),
    ):
        assert [step for _, step in graph.nodes(data="activity")] == ["open", "work", "close"]
        assert [wait for _, _, wait in graph.edges(data="duration_s")] == [7200, 1800]
        graph.graph["case"] = "copy"
        nearest = base.classify(graph, measure="graph")[0].precedents[0]
        assert (nearest.case, nearest.similarity) == ("x", 1)
    assert "there is no case 'y'" in run("export", base.path, tmp_path / "y.json", "y").err


@pytest.mark.parametrize(
    ("key", "waits"),
    [
        ("time", (60, 3600.0)),
        ("weight", ("60", "3.6e3")),
        ("Duration", ("1 min", "0.5h 30m")),
        ("duration", ("PT1M", "P0DT1H")),
        ("wait", ("00:01:00", "0 days 01:00:00")),
        ("duration_min", (1, 60)),
    ],
)
def test_link_times_in_the_spellings_that_people_use(key, waits, tmp_path, caplog):
    nx.write_graphml(graph := path(waits=waits, key=key), tmp_path / "saved")
    for text in (as_json(graph), (tmp_path / "saved").read_text()):
        cases = read(tmp_path, text, "case 7.json")
        assert timeline(cases["case 7"]) == [("a", 0), ("b", 60), ("c", 3660)]
    assert "1 January 2001" in caplog.text


def test_nodes_may_have_the_times_and_be_named_by_their_steps(base):
    graph = nx.DiGraph([("open", "close")], name="t", kind="hard")
    nx.set_node_attributes(graph, {"open": at(0), "close": at(3)}, "time")
    other = path("ab", [timedelta(hours=2)], start=START)
    assert base.load(graph, nx.node_link_data(other, edges="edges"), end=["close", "b"]).cases == 2
    rows = [(row["activity"], row["time"], row["kind"]) for row in base.events().to_pylist()]
    assert rows == [
        ("a", at(0), None),
        ("b", at(2), None),
        ("open", at(0), "hard"),
        ("close", at(3), "hard"),
    ]


@pytest.mark.parametrize("zipped", [False, True])
def test_graphs_load_beside_a_log_and_a_drawing_does_no_harm(zipped, tmp_path):
    def count_cases():
        source = shutil.make_archive(folder, "zip", folder) if zipped else folder
        return cbr.CaseBase(":memory:").load(source).cases

    (folder := tmp_path / "cases").mkdir()
    for name in "ab":
        nx.write_graphml(path(), folder / f"{name}.graphml")
    assert count_cases() == 2
    (folder / "log.csv").write_text("case,activity,time\nc,open,2024-01-01\n")
    nx.write_graphml(nx.DiGraph([("open", "close", {"weight": 7})]), folder / "flow.graphml")
    assert count_cases() == 3


def linked(*pairs):
    return {"links": [{"source": a, "target": b, "time": 1} for a, b in pairs]}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (as_json(path(), **linked((0, 1), (0, 2))), "no sequence of steps: the node '0' branches"),
        (as_json(path(), **linked((0, 2), (1, 2))), "'2' is reached twice"),
        (as_json(path(), **linked((0, 1), (1, 2), (2, 0))), "form a circle"),
        (as_json(path(), **linked((0, 1))), "no links lead from '2' to '0'"),
        (as_json(path(), **linked((0, 9))), "the node '9' is missing"),
        (as_json(path(), directed=False), "no direction"),
        (as_json(nx.DiGraph()), "no nodes"),
        (as_json(path(key="colour")), "the link from '0' to '1' has no time"),
        (as_json(path(waits=(1, -5))), "the link from '1' to '2' takes '-5'"),
        (as_json(path(waits=(1, "2024-05-06"))), "takes '2024-05-06'"),
        (as_json(path(waits=(1, 1e300))), "over 300 years"),
        (as_json(path(start="soon")), "cannot read 'soon' as a time"),
        (as_json(path(), nodes=[0, 1, 2]), "names no step"),
        (as_json(path(), links=[[0, 1]]), "each with a source and a target"),
        (f"[{as_json(path(case='a'))}, {as_json(path(case='a'))}]", "two graphs are named 'a'"),
        ("<graphml><graph><node id='a'>", "not valid XML"),
    ],
    ids=lambda value: value if len(value) < 60 else "",
)
def test_what_is_no_case_is_refused_by_its_cause(text, said, tmp_path):
    with pytest.raises(cbr.InputError, match=said):
        read(tmp_path, text, "case.json")


def test_graphs_of_one_name_do_not_merge(base):
    for twins in ([path(name="a"), path(waits=(1, 2), name="a")], [path(), path()]):
        with pytest.raises(cbr.InputError, match="two graphs are named"):
            base.load(twins)
