"""The discovered model as a Petri net in PNML."""

from __future__ import annotations

from xml.etree.ElementTree import Element, indent, tostring

from cbr.discovery.models.gateways import Net, Place
from cbr.discovery.relations import Relations

from .elements import add

_GRAMMAR = "http://www.pnml.org/version-2009/grammar/ptnet"


def to_pnml(relations: Relations, net: Net) -> str:
    places = {"source": Place((), tuple(relations.starts))}
    places |= {f"p{number}": place for number, place in enumerate(net.places, 1)}
    places["sink"] = Place(tuple(relations.ends), ())
    root = Element("pnml")
    model = add(root, "net", id="net", type=_GRAMMAR)
    page = add(model, "page", id="page")
    for key in places:
        place = _named(page, "place", key, key)
        if key == "source":
            add(add(place, "initialMarking"), "text", "1")
    arcs = []
    for number, (step, inputs, outputs) in enumerate(_transitions(relations, net, places), 1):
        key = f"t{number}"
        _named(page, "transition", key, step)
        arcs += [(place, key) for place in inputs] + [(key, place) for place in outputs]
    for number, (source, target) in enumerate(arcs, 1):
        add(page, "arc", id=f"a{number}", source=source, target=target)
    final = add(add(add(model, "finalmarkings"), "marking"), "place", idref="sink")
    add(final, "text", "1")
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, "unicode")}\n'


def _transitions(
    relations: Relations, net: Net, places: dict[str, Place]
) -> list[tuple[str, list[str], list[str]]]:
    """Each step with the places that it takes from and gives to. A loop gives back what it took."""
    transitions, repeating = [], set(relations.loops_one)
    for step in relations.steps:
        if around := net.side_loops.get(step):
            held = [key for key, place in places.items() if _within(around, place)]
            transitions.append((step, held, held))
            continue
        inputs = [key for key, place in places.items() if step in place.targets]
        outputs = [key for key, place in places.items() if step in place.sources]
        transitions.append((step, inputs, outputs))
        if step in repeating:
            transitions.append((step, outputs, outputs))
    return transitions


def _within(inner: Place, outer: Place) -> bool:
    return set(inner.sources) <= set(outer.sources) and set(inner.targets) <= set(outer.targets)


def _named(page: Element, tag: str, key: str, name: str) -> Element:
    node = add(page, tag, id=key)
    add(add(node, "name"), "text", name)
    return node
