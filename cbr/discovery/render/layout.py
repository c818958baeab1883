"""Lay out a directed graph in layers, with Graphviz's `dot` engine.

Graphviz is given sizes and no text. So a user's text is never parsed as DOT or as an HTML-like
label, and a layout does not depend on the installed fonts.
"""

from __future__ import annotations

import json
import subprocess
import sys
from collections.abc import Mapping, Sequence
from functools import lru_cache
from math import ceil
from typing import Any, NamedTuple

Point = tuple[float, float]  # in pixels from the top left corner

_PIXELS_PER_INCH = 72
# Bounds on the search for positions and for few crossings. Without them, it can take minutes.
_EFFORT = {"nslimit": 5, "mclimit": 0.5}
_PROGRAM = (
    "import sys, pygraphviz;"
    "graph = pygraphviz.AGraph(string=sys.stdin.read());"
    "sys.stdout.buffer.write(graph.draw(format='json0', prog='dot'))"
)


class LayoutNode(NamedTuple):
    """The size in pixels and the shape of a node to place."""

    width: float
    height: float
    shape: str = "box"
    rank: str | None = None  # `source` puts it before all others, and `sink` after them


class LayoutEdge(NamedTuple):
    """An edge to route, between the keys of two nodes."""

    source: int
    target: int
    weight: int = 1  # a heavier edge is kept shorter and straighter
    label_size: tuple[float, float] | None = None
    backward: bool = False  # whether it runs against the direction of the layout


class EdgePath(NamedTuple):
    """The route of an edge, from source to target.

    `points` holds the start, and then three points for each cubic Bézier curve.
    """

    points: list[Point]
    arrow_tip: Point
    label_centre: Point | None


class GraphLayout(NamedTuple):
    """The size of a laid-out graph, and the positions of its nodes and edges."""

    width: float
    height: float
    centres: dict[int, Point]
    paths: list[EdgePath]  # in the order of the edges


def lay_out(
    nodes: Mapping[int, LayoutNode],
    edges: Sequence[LayoutEdge],
    gaps: tuple[float, float],
    **attributes: Any,
) -> GraphLayout:
    """Place the nodes and route the edges.

    `gaps` are the pixels between the nodes of a layer, and between layers. `attributes` are
    Graphviz's attributes of a graph.
    """
    nodesep, ranksep = (gap / _PIXELS_PER_INCH for gap in gaps)
    statements = [
        f"graph {_format_attributes(nodesep=nodesep, ranksep=ranksep, **_EFFORT, **attributes)}",
        'node [label="" fixedsize=true]',
        *(_format_node(key, node) for key, node in nodes.items()),
        *(_format_edge(number, edge) for number, edge in enumerate(edges)),
    ]
    return _read_layout(json.loads(_run_graphviz(f"digraph {{{';'.join(statements)}}}")), edges)


@lru_cache(8)  # the dashboard asks again and again for a map that has hardly changed
def _run_graphviz(dot: str) -> bytes:
    """Return the layout of a graph as Graphviz's JSON.

    It runs in a process of its own, since Graphviz is not thread-safe, and pygraphviz holds the
    interpreter's lock throughout, which would stall a monitor for seconds.
    """
    command = [sys.executable, "-P", "-c", _PROGRAM]
    return subprocess.run(command, input=dot.encode(), stdout=subprocess.PIPE, check=True).stdout


def _format_attributes(**attributes: Any) -> str:
    return "[" + " ".join(f'{name}="{value}"' for name, value in attributes.items()) + "]"


def _format_node(key: int, node: LayoutNode) -> str:
    width, height = node.width / _PIXELS_PER_INCH, node.height / _PIXELS_PER_INCH
    statement = f"{key} {_format_attributes(width=width, height=height, shape=node.shape)}"
    return f"{{rank={node.rank}; {statement}}}" if node.rank else statement


def _format_edge(number: int, edge: LayoutEdge) -> str:
    statement = f"{edge.source} -> {edge.target}"
    if edge.backward:
        statement = f"{edge.target} -> {edge.source} [dir=back]"
    if edge.label_size:  # an empty table keeps the room free
        width, height = map(ceil, edge.label_size)
        size = f'FIXEDSIZE="TRUE" WIDTH="{width}" HEIGHT="{height}"'
        statement += f" [label=<<TABLE {size}><TR><TD></TD></TR></TABLE>>]"
    return f"{statement} {_format_attributes(id=number, weight=edge.weight)}"


def _read_layout(graph: dict[str, Any], edges: Sequence[LayoutEdge]) -> GraphLayout:
    left, bottom, right, top = map(float, graph["bb"].split(","))

    def point(text: str) -> Point:
        x, y = map(float, text.split(",")[-2:])
        return x - left, top - y

    paths = []
    routed = sorted(graph.get("edges", []), key=lambda route: int(route["id"]))
    for edge, route in zip(edges, routed, strict=True):
        tip, *points = map(point, route["pos"].split())
        label_centre = point(route["lp"]) if edge.label_size else None
        paths.append(EdgePath(points[::-1] if edge.backward else points, tip, label_centre))
    nodes = graph["objects"][graph["_subgraph_cnt"] :]
    centres = {int(node["name"]): point(node["pos"]) for node in nodes}
    return GraphLayout(right - left, top - bottom, centres, paths)
