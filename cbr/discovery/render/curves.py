"""The curves that edges take through a layout."""

from __future__ import annotations

from itertools import pairwise

from .layout import Box

Point = tuple[float, float]


def waypoints(routes: list[list[Box]]) -> list[list[Point]]:
    """The points of each route. Edges meet a node side by side, in the order they arrive."""
    paths = []
    for top, *between, bottom in routes:
        leaves, enters = _port(top, top.below, between[0]), _port(bottom, bottom.above, between[-1])
        points = [(leaves, top.y + top.height / 2), (leaves, top.y + top.reach)]
        for box in between:
            # Beside a node or its own label, an edge must keep to its lane.
            lane = 0.6 * box.reach if box.height or _bends(box) else 0
            points += [(box.x, box.y - lane), (box.x, box.y + lane)]
        points += [(enters, bottom.y - bottom.reach), (enters, bottom.y - bottom.height / 2)]
        paths.append(points)
    return paths


def _bends(box: Box) -> bool:
    """Whether an edge swerves here, as it does round a node."""
    return abs(box.above[0][0].x + box.below[0][0].x - 2 * box.x) > 20


def curve(points: list[Point]) -> str:
    """A smooth path through the points that never overshoots, upright at both ends."""
    chords = [(x1 - x0) / (y1 - y0) for (x0, y0), (x1, y1) in pairwise(points)]
    slopes = [0, *(2 * a * b / (a + b) if a * b > 0 else 0 for a, b in pairwise(chords)), 0]
    path = f"M{xy(points[0])}"
    for ((x0, y0), s0), ((x1, y1), s1) in pairwise(zip(points, slopes, strict=True)):
        dy = 0.45 * (y1 - y0)
        path += f"C{xy((x0 + s0 * dy, y0 + dy))} {xy((x1 - s1 * dy, y1 - dy))} {xy((x1, y1))}"
    return path


def _port(node: Box, neighbours: list[tuple[Box, float]], own: Box) -> float:
    """As near under or over `own` as the node's width and the other edges allow."""
    others = sorted((box for box, _ in neighbours), key=lambda box: box.x)
    half = max(node.left - 16, 0)
    gap = min(16.0, 2 * half / len(others))
    place = others.index(own)
    lowest, highest = node.x - half + gap * place, node.x + half - gap * (len(others) - 1 - place)
    return min(max(own.x, lowest), highest)


def xy(point: Point) -> str:
    return f"{point[0]:.1f},{point[1]:.1f}"
