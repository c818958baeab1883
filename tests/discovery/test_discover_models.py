"""Models in and out: BPMN, PNML, SVG and DOT, with pm4py as the oracle."""

from itertools import combinations, pairwise
from xml.etree import ElementTree

import pytest
from traces import counted, table

from cbr import discover
from cbr.data.errors import InputError
from cbr.data.options import ReadOptions
from cbr.service.discovery import read_reference

SVG = "{http://www.w3.org/2000/svg}"
KINDS = {"S": "startEvent", "E": "endEvent", "X": "exclusiveGateway", "P": "parallelGateway"}
KINDS["O"] = "inclusiveGateway"


@pytest.fixture(scope="module")
def pm4py():
    return pytest.importorskip("pm4py")


def model_links(path):
    return read_reference(path, ReadOptions()).reference.links


def bpmn(folder, paths):
    """Paths like "S a X1 b": small letters are tasks, and capitals are in `KINDS`."""
    paths = [path.split() for path in paths]
    nodes = [
        f'<{KINDS.get(node[0], "task")} id="{node}" name="{node}"/>'
        for node in sorted({node for path in paths for node in path})
    ]
    flows = [
        f'<sequenceFlow id="{a}-{b}" sourceRef="{a}" targetRef="{b}"/>'
        for path in paths
        for a, b in pairwise(path)
    ]
    file = folder / "model.bpmn"
    file.write_text(f"<definitions><process>{''.join(nodes + flows)}</process></definitions>")
    return file


@pytest.mark.parametrize(
    ("paths", "links"),
    [
        (["S a X1 b X2 d E", "X1 c X2", "X1 X2"], "ab ac ad bd cd"),
        (["S a P1 b c P2 e E", "P1 d P2"], "ab ad bc bd db cd dc ce de"),
        (["S X1 a X2 c E", "X2 b X1", "X2 X1"], "aa ab ba ac"),
        (["S a b E", "a c E"], "ab ac bc cb"),
        (["S X1 a P1 c E", "X1 b P1"], ""),
    ],
    ids=["choice", "parallel", "loop", "implicit split", "deadlock"],
)
def test_links_of_a_bpmn_model(tmp_path, paths, links):
    assert model_links(bpmn(tmp_path, paths)) == set(map(tuple, links.split()))


@pytest.mark.parametrize(
    ("paths", "named"),
    [
        (["S a O1 b E"], "inclusiveGateway 'O1'"),
        (["a b E"], "no start event"),
        (["S a P1 a", "P1 b E"], "piles up tokens"),
        (["S E"], "0 BPMN processes"),
    ],
)
def test_what_a_model_cannot_have_is_named(tmp_path, paths, named):
    with pytest.raises(InputError, match=named):
        model_links(bpmn(tmp_path, paths))


@pytest.mark.parametrize(
    ("log", "model"),
    [
        ("running-example.xes", "running-example.bpmn"),
        ("LoanApp_simplified_train.csv.gz", "LoanApp_simplified.bpmn"),
    ],
)
def test_logs_conform_to_their_own_models(shared, log, model):
    found = discover(shared / "formats" / log, reference=shared / "formats" / model).conformance
    assert (found.cosine, found.unexpected, found.missing) == (1, {}, [])


def test_models_of_other_tools(shared):
    assert len(model_links(shared / "formats/camunda_payment.bpmn")) == 1
    with pytest.raises(InputError, match=r"subProcess .*boundaryEvent"):
        model_links(shared / "formats/signavio_subprocess.bpmn")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["helpdesk", "sepsis", "receipt"])
def test_flow_and_footprint_equal_pm4py(shared, pm4py, name):
    path = str(shared / "logs" / f"{name}.xes.gz")
    found, frame = discover(path, steps="activity"), pm4py.read_xes(path)
    assert counted(found.flow) == pm4py.discover_dfg(frame)[0]
    footprint, relations = pm4py.discover_footprints(frame), found.relations
    # pm4py's footprint is plain alpha, which takes short loops for parallel steps.
    both = {*relations.parallel, *relations.loops_two, *((a, a) for a in relations.loops_one)}
    both |= {(b, a) for a, b in both}
    assert (set(relations.causal) - both, both) == (footprint["sequence"], footprint["parallel"])
    assert set(relations.starts) == footprint["start_activities"]
    assert set(relations.ends) == footprint["end_activities"]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("traces", "others"),
    [
        (["abcd", "acbd", "aed"], ["abd", "abed"]),
        (["ac", "abc", "abbc"], ["bac", "acb"]),
        (["abc", "abbc"], ["ac"]),
        (["sae", "sabae", "sababae"], ["sabe"]),
    ],
    ids=["gateways", "side loop", "repeated step", "loop of two"],
)
def test_pm4py_replays_the_log_on_the_saved_net(tmp_path, pm4py, traces, others):
    discover(table(traces)).save(tmp_path / "net.pnml")
    net = pm4py.read_pnml(str(tmp_path / "net.pnml"))
    log = pm4py.parse_event_log_string([",".join(trace) for trace in traces + others])
    fits = [one["fitness"] == 1 for one in pm4py.conformance_diagnostics_alignments(log, *net)]
    assert fits == [True] * len(traces) + [False] * len(others)


def test_the_map_shows_counts_waits_and_open_cases_without_overlap():
    found = discover(table(["abcd", "acbd", "aeed", "aeed"]))
    root = ElementTree.fromstring(found.to_svg({"e": 1234}))
    texts = [text.text for text in root.iter(f"{SVG}text")]
    assert {*"abcde", "1h", "1,234"} <= set(texts)
    assert "e → e: 2 times, mean wait 1h" in [title.text for title in root.iter(f"{SVG}title")]
    steps = [
        [float(rect.get(side)) for side in ("x", "y", "width", "height")]
        for rect in root.iterfind(f"{SVG}g/{SVG}rect[@rx='8']")
    ]
    assert len(steps) == 5
    for (x0, y0, w0, h0), (x1, y1, w1, h1) in combinations(steps, 2):
        assert x0 + w0 < x1 or x1 + w1 < x0 or y0 + h0 < y1 or y1 + h1 < y0


def test_names_stay_text_in_every_format():
    names = ["<script>x</script>", 'a"];b\\', "bell\x07&amp;"]
    found = discover(table([names]))
    for document in (found.to_svg(), found.to_pnml()):
        root = ElementTree.fromstring(document)
        assert {*names[:2], "bell\ufffd&amp;"} <= {node.text for node in root.iter()}
        assert "<script" not in document
    assert r'label="a\"];b\\\n1"' in found.to_dot()


@pytest.mark.parametrize("min_count", [1, 99])
def test_a_log_without_links_still_gives_every_format(min_count):
    found = discover(table(["a"]), window="1d", min_count=min_count)
    assert found.to_dict()["flow"] == [] and found.to_dot().startswith("digraph")
    assert ElementTree.fromstring(found.to_svg()).tag == f"{SVG}svg"
    assert ElementTree.fromstring(found.to_pnml()).tag.endswith("grammar/pnml}pnml")
