"""Draw a directed graph in layers, top to bottom, in the manner of Sugiyama."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import combinations, pairwise
from typing import NamedTuple

GAP_X, GAP_Y = 16.0, 17.0


@dataclass(eq=False)
class Box:
    """A node, or a point that an edge passes. It reaches `left` and `right` of its `x`."""

    left: float = 0.0
    right: float = 0.0
    height: float = 0.0
    x: float = 0.0
    y: float = 0.0
    reach: float = 0.0  # half the height of its layer
    above: list[tuple[Box, float]] = field(default_factory=list)
    below: list[tuple[Box, float]] = field(default_factory=list)


class Edge(NamedTuple):
    source: Box
    target: Box
    weight: float  # a heavy edge runs straight
    label: Box


def arrange(nodes: list[Box], edges: list[Edge]) -> list[list[Box]]:
    """Place the nodes and labels, and return the boxes along each edge from top to bottom.

    The last node goes below all others. Earlier edges are the last to run upwards.
    """
    downwards = _acyclic(nodes, edges)
    rank = _ranks(nodes, downwards)
    rank[nodes[-1]] = max(rank[node] for node in nodes[:-1]) + 1
    # Nodes take the even layers, which leaves room for labels between them.
    layers: list[list[Box]] = [[] for _ in range(2 * max(rank.values()) + 1)]
    for node in nodes:
        layers[2 * rank[node]].append(node)
    routes = [_route(edge, rank, layers) for edge in downwards]
    _order(layers)
    _spread(layers)
    y = 0.0
    for layer in layers:
        reach = max((box.height for box in layer), default=0) / 2
        for box in layer:
            box.y, box.reach = y + reach, reach
        y += 2 * reach + GAP_Y + 2 * min(len(layer), 8)
    return routes


def _acyclic(nodes: list[Box], edges: list[Edge]) -> list[Edge]:
    """The edges, with the last of each cycle turned round."""
    reaches = {node: {node} for node in nodes}
    turned = list(edges)
    for i, edge in enumerate(edges):
        if edge.source in reaches[edge.target]:
            turned[i] = edge._replace(source=edge.target, target=edge.source)
            continue
        for reached in reaches.values():
            if edge.source in reached:
                reached |= reaches[edge.target]
    return turned


def _ranks(nodes: list[Box], edges: list[Edge]) -> dict[Box, int]:
    """By longest path; then a node that leads to more than it follows sinks as far as it can."""
    rank = dict.fromkeys(nodes, 0)
    for _ in nodes:
        for edge in edges:
            rank[edge.target] = max(rank[edge.target], rank[edge.source] + 1)
    for node in sorted(nodes, key=lambda node: -rank[node]):
        onward = [edge for edge in edges if edge.source is node]
        if sum(e.weight for e in onward) > sum(e.weight for e in edges if e.target is node):
            rank[node] = min(rank[edge.target] for edge in onward) - 1
    return rank


def _route(edge: Edge, rank: dict[Box, int], layers: list[list[Box]]) -> list[Box]:
    top, bottom = rank[edge.source], rank[edge.target]
    route = [edge.source]
    for layer in range(2 * top + 1, 2 * bottom):
        route.append(edge.label if layer == (top + bottom - 1) | 1 else Box())
        layers[layer].append(route[-1])
    route.append(edge.target)
    for upper, lower in pairwise(route):
        inner = upper is not edge.source and lower is not edge.target
        pull = edge.weight * (4 if inner else 1)
        upper.below.append((lower, pull))
        lower.above.append((upper, pull))
    return route


def _order(layers: list[list[Box]]) -> None:
    """Sort each layer by its neighbours' places, down and up; keep the order that crosses least."""
    best, fewest = layers, float("inf")
    for layer in layers:
        _number(layer)
    for sweep in range(16):
        for layer in layers[:: -1 if sweep % 2 else 1]:
            layer.sort(key=lambda box: _centre(box, box.below if sweep % 2 else box.above))
            _number(layer)
        for layer in layers:
            _swap_neighbours(layer)
        pairs = (pair for layer in layers for pair in combinations(layer, 2))
        if (total := sum(_crossings(a.below, b.below) for a, b in pairs)) < fewest:
            best, fewest = [list(layer) for layer in layers], total
    layers[:] = best


def _number(layer: list[Box]) -> None:
    for place, box in enumerate(layer):
        box.x = place - len(layer) / 2


def _centre(box: Box, neighbours: list[tuple[Box, float]]) -> float:
    pull = sum(weight for _, weight in neighbours)
    return sum(other.x * weight for other, weight in neighbours) / pull if pull else box.x


def _crossings(left: list[tuple[Box, float]], right: list[tuple[Box, float]]) -> int:
    return sum(a.x > b.x for a, _ in left for b, _ in right)


def _swap_neighbours(layer: list[Box]) -> None:
    def cost(a: Box, b: Box) -> int:
        return _crossings(a.above, b.above) + _crossings(a.below, b.below)

    for i in range(len(layer) - 1):
        if cost(layer[i + 1], layer[i]) < cost(layer[i], layer[i + 1]):
            layer[i], layer[i + 1] = layer[i + 1], layer[i]
    _number(layer)


def _spread(layers: list[list[Box]]) -> None:
    for sweep in range(80):
        for layer in layers[:: -1 if sweep % 2 else 1]:
            _settle(layer)


def _settle(layer: list[Box]) -> None:
    """Move each box towards its neighbours; boxes that would overlap move as one block."""
    shifts = [0.0]
    for a, b in pairwise(layer):
        shifts.append(shifts[-1] + a.right + GAP_X + b.left)
    blocks: list[tuple[float, float, int]] = []  # position, weight, boxes
    for box, shift in zip(layer, shifts, strict=False):
        neighbours = box.above + box.below
        x, weight, size = _centre(box, neighbours) - shift, sum(w for _, w in neighbours) or 1, 1
        while blocks and blocks[-1][0] > x:
            other_x, other_weight, other_size = blocks.pop()
            x = (x * weight + other_x * other_weight) / (weight + other_weight)
            weight, size = weight + other_weight, size + other_size
        blocks.append((x, weight, size))
    positions = (x for x, _, size in blocks for _ in range(size))
    for box, x, shift in zip(layer, positions, shifts, strict=False):
        box.x = x + shift
