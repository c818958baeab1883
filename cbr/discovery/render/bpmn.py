"""A process tree as a BPMN 2.0 model, with a diagram that Graphviz lays out from left to right."""

from __future__ import annotations

from xml.etree.ElementTree import Element

from cbr.discovery.models.bpmn import OURS
from cbr.discovery.models.cuts import LOOP, PARALLEL, SEQUENCE
from cbr.discovery.models.inductive import SILENT, STEP, Tree

from .elements import add, document, printable
from .layout import Edge, Node, Point, lay_out

_NAMESPACES = {
    "xmlns": "http://www.omg.org/spec/BPMN/20100524/MODEL",
    "xmlns:bpmndi": "http://www.omg.org/spec/BPMN/20100524/DI",
    "xmlns:dc": "http://www.omg.org/spec/DD/20100524/DC",
    "xmlns:di": "http://www.omg.org/spec/DD/20100524/DI",
    "xmlns:cbr": OURS,
}
_SHAPES = {
    "task": Node(140, 80),
    "startEvent": Node(36, 36, "circle", "source"),
    "endEvent": Node(36, 36, "circle", "sink"),
    "exclusiveGateway": Node(50, 50, "diamond"),
    "parallelGateway": Node(50, 50, "diamond"),
}
_GAPS = 30, 50  # between the elements of a column, and between columns
_MARGIN = 40
_MOST_ORTHOGONAL = 100  # nodes; routing more at right angles takes from seconds to hours


def to_bpmn(tree: Tree, step_kind: str) -> str:
    """Return a tree as a BPMN 2.0 document, with a diagram that runs from left to right."""
    root = Element("definitions", _NAMESPACES, id="model", targetNamespace=OURS, exporter="cbr")
    element = add(root, "process", id="process", isExecutable="false", **{"cbr:steps": step_kind})
    process = _Process(element)
    process.append(process.append_tree(process.add_node("startEvent"), tree), "endEvent")
    diagram = add(root, "bpmndi:BPMNDiagram", id="diagram")
    _draw(process, add(diagram, "bpmndi:BPMNPlane", id="plane", bpmnElement="process"))
    return document(root)


class _Process:
    """The nodes and flows of a BPMN process. A node is identified by its index in `nodes`."""

    def __init__(self, element: Element) -> None:
        self._element = element
        self.nodes: list[Element] = []
        self.flows: list[Edge] = []

    def append_tree(self, previous: int, tree: Tree) -> int:
        """Add the nodes of a tree after `previous`, and return the last one."""
        if tree.kind == SILENT:
            return previous
        if tree.kind == STEP:
            return self.append(previous, "task", name=printable(tree.step))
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

    def _append_loop(self, previous: int, body: Tree, way_back: Tree) -> int:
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
        self.nodes.append(add(self._element, tag, None, id=f"n{len(self.nodes)}", **attributes))
        return len(self.nodes) - 1

    def _connect(self, source: int, target: int, is_detour: bool = False) -> None:
        """Add a flow. A detour bends, so that the flows through the tasks can run straight."""
        key = f"f{len(self.flows)}"
        add(self._element, "sequenceFlow", id=key, sourceRef=f"n{source}", targetRef=f"n{target}")
        add(self.nodes[source], "outgoing", key)
        self.nodes[target].insert(0, incoming := Element("incoming"))  # the schema wants them first
        incoming.text = key
        self.flows.append(Edge(source, target, weight=1 if is_detour else 20))


def _draw(process: _Process, plane: Element) -> None:
    """Lay the process out with Graphviz, and add its shapes and edges to the diagram."""
    shapes = {number: _SHAPES[node.tag] for number, node in enumerate(process.nodes)}
    splines = "ortho" if len(shapes) <= _MOST_ORTHOGONAL else "polyline"
    layout = lay_out(shapes, process.flows, _GAPS, rankdir="LR", splines=splines)
    for number, (width, height, *_) in shapes.items():
        key, (x, y) = f"n{number}", layout.centres[number]
        shape = add(plane, "bpmndi:BPMNShape", id=f"{key}-shape", bpmnElement=key)
        if process.nodes[number].tag == "exclusiveGateway":
            shape.set("isMarkerVisible", "true")
        left, top = _on_page((x - width / 2, y - height / 2))
        add(shape, "dc:Bounds", x=left, y=top, width=width, height=height)
    for number, path in enumerate(layout.paths):
        edge = add(plane, "bpmndi:BPMNEdge", id=f"f{number}-edge", bpmnElement=f"f{number}")
        corners = path.points[:-1:3]  # the curves are straight, so their control points add nothing
        for x, y in map(_on_page, [*corners, path.arrow_tip]):
            add(edge, "di:waypoint", x=x, y=y)


def _on_page(point: Point) -> tuple[int, int]:
    return round(point[0]) + _MARGIN, round(point[1]) + _MARGIN
