"""A process tree as a BPMN 2.0 model, with a diagram. Each block grows down from its first row."""

from __future__ import annotations

from typing import NamedTuple
from xml.etree.ElementTree import Element

from cbr.discovery.models.bpmn import OURS
from cbr.discovery.models.cuts import LOOP, PARALLEL, SEQUENCE
from cbr.discovery.models.inductive import SILENT, STEP, Tree

from .elements import add, document, printable

_NAMESPACES = {
    "xmlns": "http://www.omg.org/spec/BPMN/20100524/MODEL",
    "xmlns:bpmndi": "http://www.omg.org/spec/BPMN/20100524/DI",
    "xmlns:dc": "http://www.omg.org/spec/DD/20100524/DC",
    "xmlns:di": "http://www.omg.org/spec/DD/20100524/DI",
    "xmlns:cbr": OURS,
}
_SIZES = {"task": (140, 80), "startEvent": (36, 36), "endEvent": (36, 36)}
GATEWAY, GAP, ROW = 50, 40, 110

Point = tuple[int, int]


class _Node(NamedTuple):
    element: Element
    left: Point
    right: Point
    bottom: Point


class _Drawn(NamedTuple):
    """A flow that is yet to get its target, and the free corner of all that led to it."""

    source: _Node
    points: list[Point]
    x: int
    lowest: int  # the middle of the lowest row


def to_bpmn(tree: Tree, step_kind: str) -> str:
    root = Element("definitions", _NAMESPACES, id="model", targetNamespace=OURS, exporter="cbr")
    process = add(root, "process", id="process", isExecutable="false", **{"cbr:steps": step_kind})
    diagram = add(root, "bpmndi:BPMNDiagram", id="diagram")
    model = _Model(process, add(diagram, "bpmndi:BPMNPlane", id="plane", bpmnElement="process"))
    start = model.node("startEvent", GAP, ROW)
    model.follow(model.draw(tree, _after(start), ROW), "endEvent", ROW)
    return document(root)


def _after(node: _Node) -> _Drawn:
    return _Drawn(node, [node.right], node.right[0] + GAP, node.right[1])


def _below(node: _Node, y: int) -> _Drawn:
    return _Drawn(node, [node.bottom, (node.bottom[0], y)], node.right[0] + GAP, y)


class _Model(NamedTuple):
    process: Element
    plane: Element

    def draw(self, tree: Tree, at: _Drawn, y: int) -> _Drawn:
        if tree.kind == SILENT:
            return at
        if tree.kind == STEP:
            return _after(self.follow(at, "task", y, name=printable(tree.step)))
        if tree.kind == SEQUENCE:
            lowest = y
            for child in tree.children:
                at = self.draw(child, at, y)
                lowest = max(lowest, at.lowest)
            return at._replace(lowest=lowest)
        return self._loop(tree, at, y) if tree.kind == LOOP else self._branches(tree, at, y)

    def _branches(self, tree: Tree, at: _Drawn, y: int) -> _Drawn:
        tag = "parallelGateway" if tree.kind == PARALLEL else "exclusiveGateway"
        split, rows = self.follow(at, tag, y, gatewayDirection="Diverging"), [y]
        ends = [self.draw(tree.children[0], _after(split), y)]
        for child in tree.children[1:]:
            rows.append(ends[-1].lowest + ROW)
            ends.append(self.draw(child, _below(split, rows[-1]), rows[-1]))
        widest = ends[0]._replace(x=max(end.x for end in ends))
        join = self.follow(widest, tag, y, gatewayDirection="Converging")
        for end, row in zip(ends[1:], rows[1:], strict=True):
            self._flow(end, join, [(join.bottom[0], row), join.bottom])
        return _after(join)._replace(lowest=ends[-1].lowest)

    def _loop(self, tree: Tree, at: _Drawn, y: int) -> _Drawn:
        join = self.follow(at, "exclusiveGateway", y, gatewayDirection="Converging")
        body = self.draw(tree.children[0], _after(join), y)
        split = self.follow(body, "exclusiveGateway", y, gatewayDirection="Diverging")
        lowest, x = body.lowest + ROW, split.right[0] + GAP
        back, turn = _below(split, lowest), []
        if tree.children[1].kind != SILENT:
            back = self.draw(tree.children[1], _below(split, y + ROW), y + ROW)
            lowest, x = max(lowest, back.lowest + ROW), back.x + GAP
            turn = [(back.x, y + ROW), (back.x, lowest)]
        self._flow(back, join, [*turn, (join.bottom[0], lowest), join.bottom])
        return _after(split)._replace(x=x, lowest=lowest)

    def follow(self, at: _Drawn, tag: str, y: int, **attributes: str) -> _Node:
        node = self.node(tag, at.x, y, **attributes)
        self._flow(at, node, [node.left])
        return node

    def node(self, tag: str, x: int, y: int, **attributes: str) -> _Node:
        key, (width, height) = f"n{len(self.process)}", _SIZES.get(tag, (GATEWAY, GATEWAY))
        element = add(self.process, tag, None, id=key, **attributes)
        shape = add(self.plane, "bpmndi:BPMNShape", id=f"{key}-shape", bpmnElement=key)
        if tag == "exclusiveGateway":
            shape.set("isMarkerVisible", "true")
        add(shape, "dc:Bounds", x=x, y=y - height // 2, width=width, height=height)
        return _Node(element, (x, y), (x + width, y), (x + width // 2, y + height // 2))

    def _flow(self, at: _Drawn, target: _Node, points: list[Point]) -> None:
        key, source = f"f{len(self.process)}", at.source.element
        ends = {"sourceRef": source.attrib["id"], "targetRef": target.element.attrib["id"]}
        add(self.process, "sequenceFlow", None, id=key, **ends)
        add(source, "outgoing", key)
        target.element.insert(0, incoming := Element("incoming"))  # the schema wants them first
        incoming.text = key
        edge = add(self.plane, "bpmndi:BPMNEdge", id=f"{key}-edge", bpmnElement=key)
        for x, y in at.points + points:
            add(edge, "di:waypoint", x=x, y=y)
