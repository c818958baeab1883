"""Write a process tree as a BPMN 2.0 model with a diagram, or as a workflow net in PNML."""

from __future__ import annotations

from itertools import count
from xml.etree.ElementTree import Element

from cbr.data.markup.elements import add_element, to_document, to_xml_text
from cbr.discovery.models.inductive import (
    CHOICE,
    LOOP,
    PARALLEL,
    SEQUENCE,
    SILENT,
    SKIP,
    STEP,
    ProcessTree,
)
from cbr.discovery.models.references import CBR_NAMESPACE, INVISIBLE

from .layout import LayoutEdge, LayoutNode, Point, lay_out

_BPMN_NAMESPACES = {
    "xmlns": "http://www.omg.org/spec/BPMN/20100524/MODEL",
    "xmlns:bpmndi": "http://www.omg.org/spec/BPMN/20100524/DI",
    "xmlns:dc": "http://www.omg.org/spec/DD/20100524/DC",
    "xmlns:di": "http://www.omg.org/spec/DD/20100524/DI",
    "xmlns:cbr": CBR_NAMESPACE,
}
_SHAPES = {
    "task": LayoutNode(140, 80),
    "startEvent": LayoutNode(36, 36, "circle", "source"),
    "endEvent": LayoutNode(36, 36, "circle", "sink"),
    "exclusiveGateway": LayoutNode(50, 50, "diamond"),
    "parallelGateway": LayoutNode(50, 50, "diamond"),
}
_GAPS = 30, 50  # between the elements of a column, and between columns
_MARGIN = 40
_MAX_ORTHOGONAL = 100  # nodes; routing more at right angles takes from seconds to hours
_PNML_NAMESPACE = "http://www.pnml.org/version-2009/grammar/pnml"
_PNML_GRAMMAR = "http://www.pnml.org/version-2009/grammar/ptnet"


def to_bpmn(tree: ProcessTree, step_kind: str) -> str:
    """Return a tree as a BPMN 2.0 document, with a diagram that runs from left to right."""
    root = Element(
        "definitions", _BPMN_NAMESPACES, id="model", targetNamespace=CBR_NAMESPACE, exporter="cbr"
    )
    element = add_element(
        root, "process", id="process", isExecutable="false", **{"cbr:steps": step_kind}
    )
    process = _BpmnBuilder(element)
    process.append(process.append_tree(process.add_node("startEvent"), tree), "endEvent")
    diagram = add_element(root, "bpmndi:BPMNDiagram", id="diagram")
    _draw_diagram(
        process, add_element(diagram, "bpmndi:BPMNPlane", id="plane", bpmnElement="process")
    )
    return to_document(root)


class _BpmnBuilder:
    """The nodes and flows of a BPMN process. A node is identified by its index in `nodes`."""

    def __init__(self, element: Element) -> None:
        self._element = element
        self.nodes: list[Element] = []
        self.flows: list[LayoutEdge] = []

    def append_tree(self, previous: int, tree: ProcessTree) -> int:
        """Add the nodes of a tree after `previous`, and return the last one."""
        if tree.kind == SILENT:
            return previous
        if tree.kind == STEP:
            return self.append(previous, "task", name=to_xml_text(tree.step))
        if tree.kind == SEQUENCE:
            for child in tree.children:
                previous = self.append_tree(previous, child)
            return previous
        if tree.kind == LOOP:
            return self._append_loop(previous, *tree.children)
        tag = "parallelGateway" if tree.kind == PARALLEL else "exclusiveGateway"
        split = self.append(previous, tag, gatewayDirection="Diverging")
        ends = [self.append_tree(split, child) for child in tree.children]
        join = self.add_node(tag, gatewayDirection="Converging")
        for end in ends:
            self._connect(end, join, is_detour=end == split)
        return join

    def _append_loop(self, previous: int, body: ProcessTree, way_back: ProcessTree) -> int:
        join = self.append(previous, "exclusiveGateway", gatewayDirection="Converging")
        end = self.append_tree(join, body)
        split = self.append(end, "exclusiveGateway", gatewayDirection="Diverging")
        first = len(self.flows)
        self._connect(self.append_tree(split, way_back), join, is_detour=True)
        # The way back runs against the direction of the body.
        self.flows[first:] = [
            flow._replace(backward=not flow.backward) for flow in self.flows[first:]
        ]
        return split

    def append(self, previous: int, tag: str, **attributes: str) -> int:
        node = self.add_node(tag, **attributes)
        self._connect(previous, node)
        return node

    def add_node(self, tag: str, **attributes: str) -> int:
        self.nodes.append(
            add_element(self._element, tag, None, id=f"n{len(self.nodes)}", **attributes)
        )
        return len(self.nodes) - 1

    def _connect(self, source: int, target: int, is_detour: bool = False) -> None:
        """Add a flow. A detour bends, so that the flows through the tasks can run straight."""
        key = f"f{len(self.flows)}"
        add_element(
            self._element, "sequenceFlow", id=key, sourceRef=f"n{source}", targetRef=f"n{target}"
        )
        add_element(self.nodes[source], "outgoing", key)
        self.nodes[target].insert(0, incoming := Element("incoming"))  # the schema wants them first
        incoming.text = key
        self.flows.append(LayoutEdge(source, target, weight=1 if is_detour else 20))


def _draw_diagram(process: _BpmnBuilder, plane: Element) -> None:
    """Lay the process out with Graphviz, and add its shapes and edges to the diagram."""
    shapes = {number: _SHAPES[node.tag] for number, node in enumerate(process.nodes)}
    splines = "ortho" if len(shapes) <= _MAX_ORTHOGONAL else "polyline"
    layout = lay_out(shapes, process.flows, _GAPS, rankdir="LR", splines=splines)
    for number, (width, height, *_) in shapes.items():
        key, (x, y) = f"n{number}", layout.centres[number]
        shape = add_element(plane, "bpmndi:BPMNShape", id=f"{key}-shape", bpmnElement=key)
        if process.nodes[number].tag == "exclusiveGateway":
            shape.set("isMarkerVisible", "true")
        left, top = _to_page((x - width / 2, y - height / 2))
        add_element(shape, "dc:Bounds", x=left, y=top, width=width, height=height)
    for number, path in enumerate(layout.paths):
        edge = add_element(plane, "bpmndi:BPMNEdge", id=f"f{number}-edge", bpmnElement=f"f{number}")
        corners = path.points[:-1:3]  # the curves are straight, so their control points add nothing
        for x, y in map(_to_page, [*corners, path.arrow_tip]):
            add_element(edge, "di:waypoint", x=x, y=y)


def _to_page(point: Point) -> tuple[int, int]:
    return round(point[0]) + _MARGIN, round(point[1]) + _MARGIN


def to_pnml(tree: ProcessTree, step_kind: str) -> str:
    """Return a tree as a workflow net in PNML."""
    root = Element("pnml", xmlns=_PNML_NAMESPACE)
    model = add_element(root, "net", id="net", type=_PNML_GRAMMAR)
    net = _PnmlBuilder(add_element(model, "page", id="page"))
    add_element(add_element(net.add_node("place", "source"), "initialMarking"), "text", "1")
    net.add_node("place", "sink")
    net.add_tree(tree, "source", "sink")
    for number, (source, target) in enumerate(net.arcs, 1):
        add_element(net.page, "arc", id=f"a{number}", source=source, target=target)
    add_element(add_element(model, "toolspecific", tool="cbr", version="1"), "steps", step_kind)
    final = add_element(
        add_element(add_element(model, "finalmarkings"), "marking"), "place", idref="sink"
    )
    add_element(final, "text", "1")
    return to_document(root)


class _PnmlBuilder:
    """The places, transitions and arcs of a Petri net, as they are added to a page."""

    def __init__(self, page: Element) -> None:
        self.page, self._numbers = page, count(1)
        self.arcs: list[tuple[str, str]] = []

    def add_tree(self, tree: ProcessTree, before: str, after: str) -> None:
        """Add the net of a tree between two places.

        It never puts a token on `before`, or takes one from `after`.
        """
        children = tree.children
        if tree.kind == CHOICE:
            starts, ends = [before] * len(children), [after] * len(children)
        elif tree.kind == SEQUENCE:
            between = self._add_places(len(children) - 1)
            starts, ends = [before, *between], [*between, after]
        elif tree.kind == PARALLEL:
            starts, ends = self._add_places(len(children)), self._add_places(len(children))
            self._add_transition(SKIP, [before], starts)
            self._add_transition(SKIP, ends, [after])
        elif tree.kind == LOOP:
            starts = self._add_places(2)
            ends = starts[::-1]
            self._add_transition(SKIP, [before], starts[:1])
            self._add_transition(SKIP, ends[:1], [after])
        else:
            return self._add_transition(tree, [before], [after])
        for child, start, end in zip(children, starts, ends, strict=True):
            self.add_tree(child, start, end)

    def add_node(self, tag: str, key: str, name: str | None = None) -> Element:
        node = add_element(self.page, tag, id=key)
        add_element(add_element(node, "name"), "text", name or key)
        return node

    def _add_places(self, number: int) -> list[str]:
        return [
            self.add_node("place", f"p{next(self._numbers)}").attrib["id"] for _ in range(number)
        ]

    def _add_transition(self, leaf: ProcessTree, inputs: list[str], outputs: list[str]) -> None:
        key = f"t{next(self._numbers)}"
        node = self.add_node("transition", key, leaf.step)
        if leaf.kind != STEP:
            add_element(node, "toolspecific", tool="ProM", version="6.4", activity=INVISIBLE)
        self.arcs += [(place, key) for place in inputs] + [(key, place) for place in outputs]
