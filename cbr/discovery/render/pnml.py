"""A process tree as a workflow net in PNML."""

from __future__ import annotations

from itertools import count
from xml.etree.ElementTree import Element

from cbr.discovery.models.cuts import CHOICE, LOOP, PARALLEL, SEQUENCE
from cbr.discovery.models.inductive import SKIP, STEP, Tree
from cbr.discovery.models.petri import INVISIBLE

from .elements import add, document

_NAMESPACE = "http://www.pnml.org/version-2009/grammar/pnml"
_GRAMMAR = "http://www.pnml.org/version-2009/grammar/ptnet"


def to_pnml(tree: Tree, step_kind: str) -> str:
    """Return a tree as a workflow net in PNML."""
    root = Element("pnml", xmlns=_NAMESPACE)
    model = add(root, "net", id="net", type=_GRAMMAR)
    net = _Net(add(model, "page", id="page"))
    add(add(net.named("place", "source"), "initialMarking"), "text", "1")
    net.named("place", "sink")
    net.draw(tree, "source", "sink")
    for number, (source, target) in enumerate(net.arcs, 1):
        add(net.page, "arc", id=f"a{number}", source=source, target=target)
    add(add(model, "toolspecific", tool="cbr", version="1"), "steps", step_kind)
    final = add(add(add(model, "finalmarkings"), "marking"), "place", idref="sink")
    add(final, "text", "1")
    return document(root)


class _Net:
    """The places, transitions and arcs of a Petri net, as they are added to a page."""

    def __init__(self, page: Element) -> None:
        self.page, self._numbers = page, count(1)
        self.arcs: list[tuple[str, str]] = []

    def draw(self, tree: Tree, before: str, after: str) -> None:
        """Add the net of a tree between two places.

        It never puts a token on `before`, or takes one from `after`.
        """
        children = tree.children
        if tree.kind == CHOICE:
            starts, ends = [before] * len(children), [after] * len(children)
        elif tree.kind == SEQUENCE:
            between = self._places(len(children) - 1)
            starts, ends = [before, *between], [*between, after]
        elif tree.kind == PARALLEL:
            starts, ends = self._places(len(children)), self._places(len(children))
            self._transition(SKIP, [before], starts)
            self._transition(SKIP, ends, [after])
        elif tree.kind == LOOP:
            starts = self._places(2)
            ends = starts[::-1]
            self._transition(SKIP, [before], starts[:1])
            self._transition(SKIP, ends[:1], [after])
        else:
            return self._transition(tree, [before], [after])
        for child, start, end in zip(children, starts, ends, strict=True):
            self.draw(child, start, end)

    def named(self, tag: str, key: str, name: str | None = None) -> Element:
        node = add(self.page, tag, id=key)
        add(add(node, "name"), "text", name or key)
        return node

    def _places(self, number: int) -> list[str]:
        return [self.named("place", f"p{next(self._numbers)}").attrib["id"] for _ in range(number)]

    def _transition(self, leaf: Tree, inputs: list[str], outputs: list[str]) -> None:
        key = f"t{next(self._numbers)}"
        node = self.named("transition", key, leaf.step)
        if leaf.kind != STEP:
            add(node, "toolspecific", tool="ProM", version="6.4", activity=INVISIBLE)
        self.arcs += [(place, key) for place in inputs] + [(key, place) for place in outputs]
