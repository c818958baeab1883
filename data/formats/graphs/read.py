"""Graphs from networkx, its node-link JSON, and GraphML, as pieces of a log."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import PurePath
from typing import Any

import numpy as np

from cbr.data import limits
from cbr.data.columns import TIME, strings, to_arrow, to_numpy
from cbr.data.errors import InputError
from cbr.data.formats.raw import Piece, RawTable, table_of
from cbr.data.formats.streams import Stream
from cbr.data.infer.roles import Roles, likeness
from cbr.data.infer.times import parse_times
from cbr.data.log import CORE
from cbr.data.options import ReadOptions
from cbr.data.rawtext import from_list
from cbr.data.text import first_line, quoted

from .chain import Attributes, Graph, chain_of, is_time_key, name_of

GRAPHML = re.compile(rb"<([\w.-]+:)?graphml[\s>]")
NO_START = "2001-01-01T00:00:00Z"  # a Monday
UNDATED = "undated graphs"
_BLOCK = 10_000


def is_node_link(item: Any, options: ReadOptions) -> bool:
    """Return whether a JSON value is a graph in node-link form, and not an event."""
    if not isinstance(item, Mapping) or not isinstance(item.get("nodes"), list):
        return False
    graph_keys = {"links", "edges", "adjacency", "directed"} & item.keys()
    return bool(graph_keys) and likeness(list(item), options) < 2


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
    _once([name_of(_graph(item), None) for item in items])


def _once(names: list[str]) -> None:
    if duplicates := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"two graphs are named {quoted(duplicates[0])}: give each its own case")


def pieces(items: Sequence[Any], options: ReadOptions) -> Iterator[Piece]:
    """Split networkx graphs, node-link data or `NodeLinkGraph`s into chunks."""
    for start in range(0, len(items), _BLOCK):
        graphs = [_graph(item) for item in items[start : start + _BLOCK]]
        yield Piece(partial(_rows, graphs, options, len(items) == 1), has_roles=True)


def in_file(chunk: Piece, path: PurePath) -> Piece:
    """Tell a chunk of graphs its file, after which a single unnamed graph is named."""
    if getattr(chunk.parser, "func", None) is not _rows:
        return chunk
    stem = re.sub(r"(\.\w+)?(\.(gz|bz2|xz))?$", "", path.name, count=1)
    return chunk._replace(parser=partial(chunk.parser, file=stem))


def graphml_pieces(stream: Stream, options: ReadOptions) -> Iterator[Piece]:
    """Split a GraphML document into chunks."""
    from lxml import etree

    stream.notes.append("GraphML")
    parser = etree.XMLParser(resolve_entities=False, no_network=True, encoding="utf-8")
    try:
        root = etree.fromstring(stream.read_all(limits.DOCUMENT_BYTES).lstrip(), parser)
    except etree.XMLSyntaxError as error:
        raise InputError(f"not valid XML ({first_line(error)})") from None
    if root.getroottree().docinfo.internalDTD is not None and list(root.iter(etree.Entity)):
        raise InputError("the XML declares entities, which are never expanded; remove them")
    keys = {key.get("id"): key for key in root.iterfind("{*}key")}
    return pieces([_of_graphml(graph, keys) for graph in root.iterfind("{*}graph")], options)


def _of_graphml(graph: Any, keys: dict[str, Any]) -> Graph:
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
    return Graph(
        attributes,
        [(node.get("id"), read_data(node, "node")) for node in graph.iterfind("{*}node")],
        [(edge.get("source"), edge.get("target"), read_data(edge, "edge")) for edge in edges],
        all(edge.get("directed", default_directed) in ("true", "1") for edge in edges),
    )


def _graph(item: Any) -> Graph:
    """Convert a networkx graph or node-link data to a `NodeLinkGraph`."""
    if isinstance(item, Graph):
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
        return Graph(_without(shared), nodes, links, item.is_directed())
    try:
        node_items = [node if isinstance(node, Mapping) else {"id": node} for node in item["nodes"]]
        links = [
            (
                _id(link["source"]),
                _id(link["target"]),
                _without(link, "source", "target", "key", "id"),
            )
            for link in item["links" if "links" in item else "edges"]
        ]
        nodes = [
            (_id(node.get("id", str(i))), _without(node, "id")) for i, node in enumerate(node_items)
        ]
        outer = _without(item, "directed", "multigraph", "graph", "nodes", "links", "edges")
        shared = _without(dict(item.get("graph") or {}), "node_default", "edge_default")
        return Graph(outer | shared, nodes, links, item.get("directed") is not False)
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError):
        raise InputError(
            "a node-link graph needs a list of nodes, each with an id, and one of links or edges, "
            "each with a source and a target"
        ) from None


def _id(value: Any) -> str:
    return value if isinstance(value, str) else repr(value)


def _without(attributes: Mapping[Any, Any], *names: str) -> Attributes:
    return {str(name): value for name, value in attributes.items() if name not in names}


def _rows(graphs: list[Graph], options: ReadOptions, is_alone: bool, file: str = "") -> RawTable:
    """Convert graphs to a row for each event, with its time in UTC."""
    records, times, after_us, numbers, undated = [], [], [], [], 0
    names = [name_of(graph, file if is_alone else None) for graph in graphs]
    _once(names)
    for number, (name, graph) in enumerate(zip(names, graphs, strict=True), 1):
        try:
            events, start, offsets_us = chain_of(graph, options)
        except InputError as error:
            raise InputError(f"the graph {quoted(name)}: ", error.message) from None
        undated += bool(offsets_us and not start)
        times += [start if offsets_us else event["time"] for event in events]
        after_us += offsets_us or [0] * len(events)
        records += [event | {"case": name} for event in events]
        numbers += [number] * len(events)
    table = table_of(records).drop_columns("time")
    parsed_times = parse_times(from_list(times), options.timezone, options.time_format)
    time_us = to_numpy(parsed_times, int(to_numpy(parse_times(strings([NO_START])))[0])) + after_us
    is_same_graph = np.diff(numbers) == 0
    if len(back := np.flatnonzero(is_same_graph & (np.diff(time_us) < 0))):
        name = quoted(names[numbers[back[0]] - 1])
        raise InputError(
            f"the graph {name}: a link leads back in time, from {quoted(times[back[0]] or '')}"
        )
    table = table.append_column("time", to_arrow(time_us).view(TIME))
    remarks = Counter({UNDATED: undated} if undated else {})
    rows = RawTable(table, lambda: numbers, "graph", Roles(*CORE), sparse=True, remarks=remarks)
    in_two_zones = (
        parse_times(from_list(times), zone, options.time_format) for zone in ("UTC", "+01")
    )
    rows.has_local_times = bool(np.not_equal(*map(to_numpy, in_two_zones)).all())
    return rows
