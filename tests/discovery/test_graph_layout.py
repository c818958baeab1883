"""Maps and BPMN diagrams, as Graphviz lays them out."""

import os
import random
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from xml.etree import ElementTree

import pytest
from traces import table

from cbr import discover
from cbr.discovery.render import layout
from cbr.discovery.render.process_map import to_svg


@pytest.fixture(autouse=True)
def without_cache(monkeypatch):
    monkeypatch.setattr(layout, "_run_graphviz", layout._run_graphviz.__wrapped__)


def step_boxes(svg):
    """Return the left, top, width and height of each step, by its name."""
    return {
        group.findtext("{*}text"): [float(box.get(name)) for name in ("x", "y", "width", "height")]
        for group in ElementTree.fromstring(svg)
        if (box := group.find("{*}rect[@rx='8']")) is not None
    }


def is_near(point, box):
    (x, y), (left, top, width, height) = point, box
    return left - 3 <= x <= left + width + 3 and top - 3 <= y <= top + height + 3


def test_the_main_path_runs_downwards_and_each_arrow_joins_its_steps():
    svg = discover(table(["dcba"] * 20 + ["adcba", "bbadcba", "dcbcba"])).to_svg()
    boxes = step_boxes(svg)
    assert all(boxes[upper][1] < boxes[lower][1] for upper, lower in pairwise("dcba"))
    links = {
        tuple(group.findtext("{*}title").partition(":")[0].split(" → ")): group
        for group in ElementTree.fromstring(svg).iterfind("{*}g/{*}polygon/..")
    }
    for source, target in ("dc", "ad", "bb", "bc"):
        start = links[source, target].find("{*}path").get("d")[1:].partition("C")[0]
        tip = links[source, target].find("{*}polygon").get("points").split()[0]
        assert is_near(map(float, start.split(",")), boxes[source])
        assert is_near(map(float, tip.split(",")), boxes[target])


def test_each_bpmn_flow_joins_its_elements():
    root = ElementTree.fromstring(discover(table(["abcdz", "acbdxbcdz", "aez", "az"])).to_bpmn())
    drawn = {element.get("bpmnElement"): element for element in root.find(".//{*}BPMNPlane")}
    flows = root.findall(".//{*}sequenceFlow")
    assert len(flows) > 10
    for flow in flows:
        waypoints = drawn[flow.get("id")]
        for waypoint, end in ((waypoints[0], "sourceRef"), (waypoints[-1], "targetRef")):
            box = [int(drawn[flow.get(end)][0].get(name)) for name in ("x", "y", "width", "height")]
            assert is_near([int(waypoint.get(axis)) for axis in "xy"], box)


def test_names_that_mean_something_to_graphviz_stay_text():
    names = ["<<B>bold</B>>", r"\N\G\l", 'x" -> "y', "{a|b}", "&#65;", "node", "日本語"]
    discovery = discover(table([names]))
    assert step_boxes(discovery.to_svg()).keys() == set(names)
    tasks = ElementTree.fromstring(discovery.to_bpmn()).iterfind(".//{*}task")
    assert [task.get("name") for task in tasks] == names


def test_threads_draw_the_same_map_without_any_program_on_the_path(monkeypatch):
    monkeypatch.setenv("PATH", "")
    discovery = discover(table(["abcd", "acbd", "aeed", "abcabd"]))
    with ThreadPoolExecutor(4) as pool:
        maps = set(pool.map(lambda _: discovery.to_svg(), range(4)))
    assert maps == {discovery.to_svg()}


def test_a_long_process_with_hundreds_of_steps_and_thousands_of_links_takes_seconds():
    rng, steps = random.Random(0), [f"step {number}" for number in range(300)]
    traces = [steps] * 5 + [rng.choices(steps, k=8) for _ in range(600)]
    discovery = discover(table(traces))
    assert discovery.flow.num_rows > 4000
    start_s = sum(os.times()[:4])  # of the processor, so that a busy machine does not count
    svg = to_svg(discovery._counts, open_cases=dict.fromkeys(steps, 1), detail="most")
    assert sum(os.times()[:4]) - start_s < 30 and len(step_boxes(svg)) == 300
