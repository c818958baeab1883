"""Read cases from graphs: networkx objects, node-link JSON and GraphML.

Each graph is one case. It has a node for each step, and a link with the time to the next step.
"""

from __future__ import annotations

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import timedelta
from functools import partial
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np

from cbr.data import limits
from cbr.data.columns import TIME, to_arrow, to_nullable_strings, to_numpy, to_strings
from cbr.data.errors import InputError, Option
from cbr.data.infer.cells import render_value
from cbr.data.infer.roles import Roles, count_role_names
from cbr.data.infer.times import parse_times
from cbr.data.log import CORE
from cbr.data.options import ReadOptions
from cbr.data.text import error_text, quote_text

from .chunks import ParsedChunk, RawChunk, records_to_table
from .streams import ByteStream

GRAPHML = re.compile(rb"<([\w.-]+:)?graphml[\s>]")
DEFAULT_START = "2001-01-01T00:00:00Z"  # a Monday
UNDATED = "undated graphs"
_CHUNK_GRAPHS = 10_000
Attributes = dict[str, Any]
Record = dict[str, str | None]

ESCAPE_PREFIX = "cbr:"  # put before an attribute's name that would be taken for something else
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


def is_node_link(item: Any, options: ReadOptions) -> bool:
    """Return whether a JSON value is a graph in node-link form, and not an event."""
    if not isinstance(item, Mapping) or not isinstance(item.get("nodes"), list):
        return False
    graph_keys = {"links", "edges", "adjacency", "directed"} & item.keys()
    return bool(graph_keys) and count_role_names(list(item), options) < 2


def is_graph(source: Any) -> bool:
    """Return whether an object is a networkx graph or node-link data."""
    return is_node_link(source, ReadOptions()) or all(
        hasattr(source, name) for name in ("nodes", "edges", "graph", "is_directed")
    )


def is_drawing(read: Callable[[int], bytes]) -> bool:
    """Return whether a GraphML file declares no times or durations, and so holds no cases."""
    head = read(1 << 16)
    names = re.findall(r"""attr\.name\s*=\s*["']([^"']*)""", head.decode(errors="replace"))
    return bool(GRAPHML.search(head)) and not any(map(is_time_key, names))


def check_names(items: Sequence[Any]) -> None:
    """Refuse graphs that share a name, since they would be merged into one case."""
    _check_unique([_name_case(_to_graph(item), None) for item in items])


def _check_unique(names: list[str]) -> None:
    if duplicates := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(
            f"two graphs are named {quote_text(duplicates[0])}: give each its own case"
        )


def split_graphs(items: Sequence[Any], options: ReadOptions) -> Iterator[RawChunk]:
    """Split networkx graphs, node-link data or `NodeLinkGraph`s into chunks."""
    for start in range(0, len(items), _CHUNK_GRAPHS):
        graphs = [_to_graph(item) for item in items[start : start + _CHUNK_GRAPHS]]
        yield RawChunk(partial(_parse_graphs, graphs, options, len(items) == 1), has_roles=True)


def with_file_name(chunk: RawChunk, path: PurePath) -> RawChunk:
    """Tell a chunk of graphs its file, after which a single unnamed graph is named."""
    if getattr(chunk.parser, "func", None) is not _parse_graphs:
        return chunk
    stem = re.sub(r"(\.\w+)?(\.(gz|bz2|xz))?$", "", path.name, count=1)
    return chunk._replace(parser=partial(chunk.parser, file=stem))


def split_graphml(stream: ByteStream, options: ReadOptions) -> Iterator[RawChunk]:
    """Split a GraphML document into chunks."""
    from lxml import etree

    stream.notes.append("GraphML")
    parser = etree.XMLParser(resolve_entities=False, no_network=True, encoding="utf-8")
    try:
        root = etree.fromstring(stream.read_all(limits.DOCUMENT_BYTES).lstrip(), parser)
    except etree.XMLSyntaxError as error:
        raise InputError(f"not valid XML ({error_text(error)})") from None
    if root.getroottree().docinfo.internalDTD is not None and list(root.iter(etree.Entity)):
        raise InputError("the XML declares entities, which are never expanded; remove them")
    keys = {key.get("id"): key for key in root.iterfind("{*}key")}
    return split_graphs(
        [_from_graphml(graph, keys) for graph in root.iterfind("{*}graph")], options
    )


def _from_graphml(graph: Any, keys: dict[str, Any]) -> NodeLinkGraph:
    defaults = [(key, text) for key in keys.values() if (text := key.findtext("{*}default"))]

    def read_data(element: Any, kind: str) -> Attributes:
        values = {
            key.get("attr.name", key.get("id")): text
            for key, text in defaults
            if key.get("for", "all") in (kind, "all")
        }
        for entry in element.iterfind("{*}data"):
            if not len(entry):
                values[keys.get(entry.get("key"), {}).get("attr.name", entry.get("key", ""))] = (
                    entry.text
                )
            elif label := entry.findtext(".//{*}NodeLabel"):  # as yEd draws it
                values.setdefault("label", label.strip())
        return values

    if graph.find("{*}hyperedge") is not None or graph.find("{*}node/{*}graph") is not None:
        raise InputError("a graph with hyperedges or nested graphs is no sequence of steps")
    attributes, edges = read_data(graph, "graph"), graph.findall("{*}edge")
    if graph.get("id", "G") != "G":  # "G" is the default id of many tools
        attributes.setdefault("id", graph.get("id"))
    default_directed = "false" if graph.get("edgedefault") == "undirected" else "true"
    return NodeLinkGraph(
        attributes,
        [(node.get("id"), read_data(node, "node")) for node in graph.iterfind("{*}node")],
        [(edge.get("source"), edge.get("target"), read_data(edge, "edge")) for edge in edges],
        all(edge.get("directed", default_directed) in ("true", "1") for edge in edges),
    )


def _to_graph(item: Any) -> NodeLinkGraph:
    """Convert a networkx graph or node-link data to a `NodeLinkGraph`."""
    if isinstance(item, NodeLinkGraph):
        return item
    if hasattr(item, "is_directed"):
        shared = {
            name: value
            for name, value in item.graph.items()
            if name not in ("node_default", "edge_default")
        }
        nodes = [(node, _without(attributes)) for node, attributes in item.nodes(data=True)]
        links = [
            (source, target, _without(attributes))
            for source, target, attributes in item.edges(data=True)
        ]
        return NodeLinkGraph(_without(shared), nodes, links, item.is_directed())
    try:
        node_items = [node if isinstance(node, Mapping) else {"id": node} for node in item["nodes"]]
        links = [
            (
                _to_node_id(link["source"]),
                _to_node_id(link["target"]),
                _without(link, "source", "target", "key", "id"),
            )
            for link in item["links" if "links" in item else "edges"]
        ]
        nodes = [
            (_to_node_id(node.get("id", str(i))), _without(node, "id"))
            for i, node in enumerate(node_items)
        ]
        outer = _without(item, "directed", "multigraph", "graph", "nodes", "links", "edges")
        shared = _without(dict(item.get("graph") or {}), "node_default", "edge_default")
        return NodeLinkGraph(outer | shared, nodes, links, item.get("directed") is not False)
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError):
        raise InputError(
            "a node-link graph needs a list of nodes, each with an id, and one of links or edges, "
            "each with a source and a target"
        ) from None


def _to_node_id(value: Any) -> str:
    return value if isinstance(value, str) else repr(value)


def _without(attributes: Mapping[Any, Any], *names: str) -> Attributes:
    return {str(name): value for name, value in attributes.items() if name not in names}


def _parse_graphs(
    graphs: list[NodeLinkGraph], options: ReadOptions, is_alone: bool, file: str = ""
) -> ParsedChunk:
    """Convert graphs to a row for each event, with its time in UTC."""
    records, times, after_us, numbers, undated = [], [], [], [], 0
    names = [_name_case(graph, file if is_alone else None) for graph in graphs]
    _check_unique(names)
    for number, (name, graph) in enumerate(zip(names, graphs, strict=True), 1):
        try:
            events, start, offsets_us = _to_chain(graph, options)
        except InputError as error:
            raise InputError(f"the graph {quote_text(name)}: ", error.message) from None
        undated += bool(offsets_us and not start)
        times += [start if offsets_us else event["time"] for event in events]
        after_us += offsets_us or [0] * len(events)
        records += [event | {"case": name} for event in events]
        numbers += [number] * len(events)
    table = records_to_table(records).drop_columns("time")
    parsed_times = parse_times(to_nullable_strings(times), options.timezone, options.time_format)
    time_us = (
        to_numpy(parsed_times, int(to_numpy(parse_times(to_strings([DEFAULT_START])))[0]))
        + after_us
    )
    is_same_graph = np.diff(numbers) == 0
    if len(back := np.flatnonzero(is_same_graph & (np.diff(time_us) < 0))):
        name = quote_text(names[numbers[back[0]] - 1])
        raise InputError(
            f"the graph {name}: a link leads back in time, from {quote_text(times[back[0]] or '')}"
        )
    table = table.append_column("time", to_arrow(time_us).view(TIME))
    remarks = Counter({UNDATED: undated} if undated else {})
    rows = ParsedChunk(table, lambda: numbers, "graph", Roles(*CORE), sparse=True, remarks=remarks)
    in_two_zones = (
        parse_times(to_nullable_strings(times), zone, options.time_format)
        for zone in ("UTC", "+01")
    )
    rows.has_local_times = bool(np.not_equal(*map(to_numpy, in_two_zones)).all())
    return rows


_LINK_KEYS |= {unit: n for unit, n in _SECONDS.items() if len(unit) > 3} | {"weight": 1}
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
_MAX_DURATION_S = 1e10


class NodeLinkGraph(NamedTuple):
    """A graph from any of the supported formats, with its attributes, nodes and links."""

    attributes: Attributes
    nodes: list[tuple[Any, Attributes]]
    links: list[tuple[Any, Any, Attributes]]
    directed: bool


class EventChain(NamedTuple):
    """The events of a graph, in order.

    Either each event has its own `time`, or `after_us` gives their distances from `start`.
    """

    events: list[Record]
    start: str | None
    after_us: list[int] | None


def _name_case(graph: NodeLinkGraph, default: str | None) -> str:
    """Return a graph's case id: its own name, or else `default`, or else a hash of its content."""
    return (
        render_value(graph.attributes.get(_find_attribute(graph.attributes, CASE_KEYS) or ""))
        or default
        or f"graph-{hashlib.sha256(ascii(graph).encode()).hexdigest()[:10]}"
    )


def is_reserved(name: str) -> bool:
    """Return whether a node's attribute of this name would be read as something else."""
    roles = (key for role in ("time", "resource", "lifecycle") for key in NODE_KEYS[role])
    return (
        name == "id"
        or name.startswith(ESCAPE_PREFIX)
        or _normalize_key(name) in ("activity", *roles)
    )


def is_time_key(name: str) -> bool:
    """Return whether an attribute of this name is clearly a node's time or a link's duration."""
    return _normalize_key(name) in {*NODE_KEYS["time"], *_LINK_KEYS} - {"weight"}


def _to_chain(graph: NodeLinkGraph, options: ReadOptions) -> EventChain:
    """Convert a graph to the events of a case. It must be one chain of steps with times."""
    order, links = _follow_links(graph)
    shared = dict(graph.attributes)
    shared.pop(_find_attribute(shared, CASE_KEYS) or "", None)
    start = render_value(shared.pop(_find_attribute(shared, START_KEYS) or "", None))
    keys = [_find_attribute(link, _LINK_KEYS) for link in links]
    inherited = [shared]  # each node but the first also gets the attributes of its incoming link
    for link, key in zip(links, keys, strict=True):
        inherited.append(shared | {name: value for name, value in link.items() if name != key})
    events = [
        _to_event(node, attributes, extra, options)
        for (node, attributes), extra in zip(order, inherited, strict=True)
    ]
    if all(event["time"] for event in events) and not (start and all(keys)):
        return EventChain(events, None, None)
    after_us = [0]
    for i, (link, key) in enumerate(zip(links, keys, strict=True)):
        named = f"the link from {_quote_node(order[i][0])} to {_quote_node(order[i + 1][0])}"
        if key is None:
            raise InputError(
                f"{named} has no time: give every link a duration_s, or every node a time"
            )
        after_us.append(
            after_us[-1] + _parse_duration_us(link[key], _LINK_KEYS[_normalize_key(key)], named)
        )
    if after_us[-1] > _MAX_DURATION_S * 1e6:
        raise InputError("its links take over 300 years: a bare number counts seconds")
    return EventChain(events, start or events[0]["time"], after_us)


def _follow_links(graph: NodeLinkGraph) -> tuple[list[tuple[Any, Attributes]], list[Attributes]]:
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
                raise refuse(
                    f"the node {_quote_node(node)} {fault if node in nodes else 'is missing'}"
                )
    reached, links = {target for target, _ in successors.values()}, []
    order = [node for node in nodes if node not in reached][:1]
    while order and order[-1] in successors:
        node, link = successors[order[-1]]
        order.append(node)
        links.append(link)
    if not order:
        raise refuse("its links form a circle; give each repeat its own node")
    if unreached := nodes.keys() - set(order):
        raise refuse(
            f"no links lead from {_quote_node(order[0])} to {min(map(_quote_node, unreached))}"
        )
    return [(node, nodes[node]) for node in order], links


def _to_event(
    node: Any, attributes: Attributes, inherited: Attributes, options: ReadOptions
) -> Record:
    """Convert a node to an event. `inherited` has the attributes of its graph and incoming link."""
    attributes, core = dict(attributes), {}
    for role, keys in NODE_KEYS.items():
        wanted = getattr(options, role)
        keys = (_normalize_key(wanted), *keys) if isinstance(wanted, str) else keys
        core[role] = render_value(attributes.pop(_find_attribute(attributes, keys) or "", None))
    if not core["activity"]:
        if not isinstance(node, str) or re.fullmatch(r"n?\d*", node):
            raise InputError(
                f"the node {_quote_node(node)} names no step: give it an activity, or see ",
                Option("activity"),
            )
        core["activity"] = node
    others = {
        name.removeprefix(ESCAPE_PREFIX): render_value(value)
        for name, value in (inherited | attributes).items()
    }
    return others | {role: value or others.get(role) for role, value in core.items()}


def _parse_duration_us(value: Any, unit_s: float, link: str) -> int:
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
            f"{link} takes {quote_text(str(value))}: give seconds from 0 up, or text like 2h"
        )
    return round(min(seconds, 2 * _MAX_DURATION_S) * 1e6)


def _find_attribute(attributes: Attributes, keys: Any) -> str | None:
    """Return the name of the first of `keys` that has a value, however the name is spelled."""
    filled = {
        _normalize_key(name): name
        for name, value in attributes.items()
        if render_value(value) not in (None, "")
    }
    return next((filled[key] for key in keys if key in filled), None)


def _normalize_key(name: str) -> str:
    return re.sub("[ _-]", "", name.lower())


def _quote_node(node: Any) -> str:
    return quote_text(str(node))
