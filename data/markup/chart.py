"""A line chart as SVG."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import ceil, floor, log10
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, tostring

from .elements import add_element

WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 480, 340, 62, 20, 58, 48
COLOURS = ("#1d4f91", "#d97706", "#0f8a6a", "#b3365f", "#64748b", "#7c3aed", "#78350f")
LEGEND_COLUMNS = 3
DASHES = ("none", "7 3", "2 3", "9 3 2 3", "1 4")


class Axis(NamedTuple):
    title: str
    ticks: Mapping[float, str]
    log: bool = False

    @staticmethod
    def up_to(title: str, highest: float) -> Axis:
        """Return an axis of counts, with round ticks from zero to at least `highest`."""
        power = 10 ** floor(log10(max(highest / 5, 1)))
        step = next(power * factor for factor in (1, 2, 5, 10) if 5 * power * factor >= highest)
        return Axis(
            title, {i * step: f"{i * step:,}" for i in range(max(ceil(highest / step), 1) + 1)}
        )

    def share(self, value: float) -> float:
        """Return where a value lies, from 0 at the lowest tick to 1 at the highest."""
        scale = log10 if self.log else float
        low, high = scale(min(self.ticks)), scale(max(self.ticks))
        return (scale(value) - low) / (high - low)


def draw_chart(
    title: str, x: Axis, y: Axis, lines: Mapping[str, Sequence[tuple[float, float]]]
) -> Element:
    """Draw named lines of (x, y) points, with a legend."""

    def to_x(value: float) -> float:
        return LEFT + x.share(value) * (WIDTH - LEFT - RIGHT)

    def to_y(value: float) -> float:
        return HEIGHT - BOTTOM - y.share(value) * (HEIGHT - TOP - BOTTOM)

    root = Element("svg", xmlns="http://www.w3.org/2000/svg", role="img", fill="#1e293b")
    root.attrib |= {"width": str(WIDTH), "height": str(HEIGHT), "aria-label": title}
    root.attrib |= {"font-family": "system-ui, sans-serif", "font-size": "12"}
    add_element(root, "rect", width=WIDTH, height=HEIGHT, fill="#ffffff")
    add_element(root, "text", title, x=LEFT, y=20, font_weight=600, font_size=14)
    for value, label in x.ticks.items():
        at = to_x(value)
        add_element(root, "line", x1=at, x2=at, y1=TOP, y2=HEIGHT - BOTTOM, stroke="#e2e8f0")
        add_element(root, "text", label, x=at, y=HEIGHT - BOTTOM + 18, text_anchor="middle")
    for value, label in y.ticks.items():
        at = to_y(value)
        add_element(root, "line", x1=LEFT, x2=WIDTH - RIGHT, y1=at, y2=at, stroke="#e2e8f0")
        add_element(root, "text", label, x=LEFT - 8, y=at + 4, text_anchor="end")
    middle = (WIDTH + LEFT - RIGHT) / 2
    add_element(root, "text", x.title, x=middle, y=HEIGHT - 8, text_anchor="middle")
    turn = f"translate(13 {(HEIGHT + TOP - BOTTOM) // 2}) rotate(-90)"
    add_element(root, "text", y.title, transform=turn, text_anchor="middle")
    for i, (name, points) in enumerate(lines.items()):
        pen: dict[str, Any] = {
            "stroke": COLOURS[i % len(COLOURS)],
            "stroke_width": 2,
            "stroke_dasharray": DASHES[i % len(DASHES)],
        }
        path = " ".join(f"{to_x(a):.1f},{to_y(b):.1f}" for a, b in points)
        add_element(root, "polyline", points=path, fill="none", **pen)
        for a, b in points:
            add_element(root, "circle", cx=to_x(a), cy=to_y(b), r=2.5, fill=pen["stroke"])
        left, top = LEFT + 120 * (i % LEGEND_COLUMNS), 30 + 14 * (i // LEGEND_COLUMNS)
        add_element(root, "line", x1=left, x2=left + 20, y1=top, y2=top, **pen)
        add_element(root, "text", name, x=left + 24, y=top + 4)
    return root


def join_charts(charts: Sequence[Element]) -> str:
    root = Element("svg", xmlns="http://www.w3.org/2000/svg")
    root.attrib |= {"width": str(WIDTH * len(charts)), "height": str(HEIGHT)}
    for i, element in enumerate(charts):
        element.set("x", str(WIDTH * i))
        root.append(element)
    return tostring(root, "unicode") + "\n"
