"""One graph as the events of a case, if it is one chain of steps with times."""

from __future__ import annotations

import hashlib
import re
from collections import Counter
from datetime import timedelta
from typing import Any, NamedTuple

from cbr.data.errors import InputError, Option
from cbr.data.infer.cells import render
from cbr.data.options import ReadOptions
from cbr.data.text import quoted

Attributes = dict[str, Any]
Record = dict[str, str | None]

OWN = "cbr:"  # put before an attribute's name that would be taken for something else
CASE_KEYS = ("case", "caseid", "case:concept:name", "concept:name", "name", "id")
START_KEYS = ("start", "starttime", "started", "time", "timestamp")
NODE_KEYS = {
    "activity": ("activity", "concept:name", "step", "task", "label", "name"),
    "time": ("time", "time:timestamp", "timestamp"),
    "resource": ("resource", "org:resource"),
    "lifecycle": ("lifecycle", "lifecycle:transition"),
}
_SECONDS = {
    name: seconds
    for names, seconds in [
        ("us", 1e-6),
        ("ms", 1e-3),
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", 60),
        ("h hr hrs hour hours", 3600),
        ("d day days", 86_400),
        ("w week weeks", 604_800),
    ]
    for name in names.split()
}
_WAITS = ("duration", "wait", "time", "elapsed")
_LINK_KEYS = {f"{wait}{unit}": n for wait in _WAITS for unit, n in [*_SECONDS.items(), ("", 1)]}
_LINK_KEYS |= {unit: n for unit, n in _SECONDS.items() if len(unit) > 3} | {"weight": 1}
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
_LONGEST_S = 1e10


class Graph(NamedTuple):
    """A graph from any of the supported formats, with its attributes, nodes and links."""

    attributes: Attributes
    nodes: list[tuple[Any, Attributes]]
    links: list[tuple[Any, Any, Attributes]]
    directed: bool


class Chain(NamedTuple):
    """The events of a graph, in order.

    Either each event has its own `time`, or `after_us` gives their distances from `start`.
    """

    events: list[Record]
    start: str | None
    after_us: list[int] | None


def name_of(graph: Graph, default: str | None) -> str:
    """Return a graph's case id: its own name, or else `default`, or else a hash of its content."""
    return (
        render(graph.attributes.get(_found(graph.attributes, CASE_KEYS) or ""))
        or default
        or f"graph-{hashlib.sha256(ascii(graph).encode()).hexdigest()[:10]}"
    )


def is_reserved(name: str) -> bool:
    """Return whether a node's attribute of this name would be read as something else."""
    roles = (key for role in ("time", "resource", "lifecycle") for key in NODE_KEYS[role])
    return name == "id" or name.startswith(OWN) or _plain(name) in ("activity", *roles)


def is_time_key(name: str) -> bool:
    """Return whether an attribute of this name is clearly a node's time or a link's duration."""
    return _plain(name) in {*NODE_KEYS["time"], *_LINK_KEYS} - {"weight"}


def chain_of(graph: Graph, options: ReadOptions) -> Chain:
    """Convert a graph to the events of a case. It must be one chain of steps with times."""
    order, links = _in_order(graph)
    shared = dict(graph.attributes)
    shared.pop(_found(shared, CASE_KEYS) or "", None)
    start = render(shared.pop(_found(shared, START_KEYS) or "", None))
    keys = [_found(link, _LINK_KEYS) for link in links]
    inherited = [shared]  # each node but the first also gets the attributes of its incoming link
    for link, key in zip(links, keys, strict=True):
        inherited.append(shared | {name: value for name, value in link.items() if name != key})
    events = [
        _event(node, attributes, extra, options)
        for (node, attributes), extra in zip(order, inherited, strict=True)
    ]
    if all(event["time"] for event in events) and not (start and all(keys)):
        return Chain(events, None, None)
    after_us = [0]
    for i, (link, key) in enumerate(zip(links, keys, strict=True)):
        named = f"the link from {_shown(order[i][0])} to {_shown(order[i + 1][0])}"
        if key is None:
            raise InputError(
                f"{named} has no time: give every link a duration_s, or every node a time"
            )
        after_us.append(after_us[-1] + _wait_us(link[key], _LINK_KEYS[_plain(key)], named))
    if after_us[-1] > _LONGEST_S * 1e6:
        raise InputError("its links take over 300 years: a bare number counts seconds")
    return Chain(events, start or events[0]["time"], after_us)


def _in_order(graph: Graph) -> tuple[list[tuple[Any, Attributes]], list[Attributes]]:
    """Return the nodes and the links' attributes along the chain, or refuse the graph."""

    def refuse(reason: str) -> InputError:
        return InputError(f"it is no sequence of steps: {reason}")

    nodes = dict(graph.nodes)
    successors = {source: (target, link) for source, target, link in graph.links}
    if not nodes:
        raise refuse("it has no nodes")
    if graph.links and not graph.directed:
        raise refuse("its links have no direction; make it a directed graph")
    for ids, fault in [
        ([node for node, _ in graph.nodes], "stands twice"),
        (
            [source for source, _, _ in graph.links],
            "branches; give each step, and each repeat, its own node",
        ),
        (
            [target for _, target, _ in graph.links],
            "is reached twice; give each repeat its own node",
        ),
    ]:
        for node, count in Counter(ids).items():
            if node not in nodes or count > 1:
                raise refuse(f"the node {_shown(node)} {fault if node in nodes else 'is missing'}")
    reached, links = {target for target, _ in successors.values()}, []
    order = [node for node in nodes if node not in reached][:1]
    while order and order[-1] in successors:
        node, link = successors[order[-1]]
        order.append(node)
        links.append(link)
    if not order:
        raise refuse("its links form a circle; give each repeat its own node")
    if unreached := nodes.keys() - set(order):
        raise refuse(f"no links lead from {_shown(order[0])} to {min(map(_shown, unreached))}")
    return [(node, nodes[node]) for node in order], links


def _event(
    node: Any, attributes: Attributes, inherited: Attributes, options: ReadOptions
) -> Record:
    """Convert a node to an event. `inherited` has the attributes of its graph and incoming link."""
    attributes, core = dict(attributes), {}
    for role, keys in NODE_KEYS.items():
        wanted = getattr(options, role)
        keys = (_plain(wanted), *keys) if isinstance(wanted, str) else keys
        core[role] = render(attributes.pop(_found(attributes, keys) or "", None))
    if not core["activity"]:
        if not isinstance(node, str) or re.fullmatch(r"n?\d*", node):
            raise InputError(
                f"the node {_shown(node)} names no step: give it an activity, or see ",
                Option("activity"),
            )
        core["activity"] = node
    others = {
        name.removeprefix(OWN): render(value) for name, value in (inherited | attributes).items()
    }
    return others | {role: value or others.get(role) for role, value in core.items()}


def _wait_us(value: Any, unit_s: float, link: str) -> int:
    """Parse a link's duration: a number, a timedelta, or text like 2h 30m, PT2H30M or 02:30:00."""
    if isinstance(value, timedelta):
        value, unit_s = value.total_seconds(), 1
    text = str(value).strip().lower()
    clock = re.fullmatch(r"(?:(\d+) days?,? )?(\d+):(\d\d):(\d\d(?:\.\d+)?)", text)
    spelled = re.sub(r"^p(\d+d)?t?", r"\1", text) if re.fullmatch(r"p(\d+d)?(t.+)?", text) else text
    parts = re.findall(rf"({_NUMBER})\s*([a-z]+)", spelled)
    if re.fullmatch(_NUMBER, text):
        seconds = float(text) * unit_s
    elif clock:
        seconds = sum(
            float(amount or 0) * _SECONDS[unit]
            for amount, unit in zip(clock.groups(), "dhms", strict=True)
        )
    elif "".join(map("".join, parts)) == spelled.replace(" ", "") and parts:
        seconds = sum(float(amount) * _SECONDS.get(unit, float("nan")) for amount, unit in parts)
    else:
        seconds = float("nan")
    if not 0 <= seconds < float("inf"):
        raise InputError(
            f"{link} takes {quoted(str(value))}: give seconds from 0 up, or text like 2h"
        )
    return round(min(seconds, 2 * _LONGEST_S) * 1e6)


def _found(attributes: Attributes, keys: Any) -> str | None:
    """Return the name of the first of `keys` that has a value, however the name is spelled."""
    filled = {
        _plain(name): name for name, value in attributes.items() if render(value) not in (None, "")
    }
    return next((filled[key] for key in keys if key in filled), None)


def _plain(name: str) -> str:
    return re.sub("[ _-]", "", name.lower())


def _shown(node: Any) -> str:
    return quoted(str(node))
