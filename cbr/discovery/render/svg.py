"""The process map as SVG."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Mapping
from unicodedata import east_asian_width
from xml.etree.ElementTree import Element, tostring

import numpy as np

from cbr.discovery.counts import Counts
from cbr.sla.clock import Clock

from .elements import add
from .graph import END, START, Arrow, Detail, arrows, backward_arrows, readable, show_wait, steps_of
from .layout import Edge, EdgePath, Layout, Node, Point, lay_out

MARGIN, LINE, SHELF = 24.0, 16.0, 100.0
GAPS = 24, 22  # between the steps of a layer, and between layers
# Steps times links. A larger map has straight links, since routing curves can take minutes.
MOST_CURVED = 8000
INK, FAINT, PAPER, BADGE = "#1e293b", "#64748b", "#ffffff", "#7c3aed"
BUSY = ("#f1f6fc", "#c3daf5", "#1d4f91")  # a step's fill, from rare to common
SLOW = ("#8fa1b8", "#e8a23a", "#d1382c")  # a link's colour, from no wait to the longest


def to_svg(
    counts: Counts,
    min_count: int = 1,
    open_cases: Mapping[str, int] | None = None,
    clock: Clock | None = None,
    detail: Detail = "usual",
) -> str:
    """Return the map of the links that occur at least `min_count` times, as SVG.

    `open_cases` puts a badge on each step that it names, and none of those steps is left out.
    """
    all_arrows = arrows(counts, min_count)
    shown = readable(counts, all_arrows, open_cases or {}, detail)
    return _Map(counts, shown, open_cases or {}, clock or Clock()).draw(all_arrows)


class _Map:
    """Draws the chosen arrows and their steps into an SVG element."""

    def __init__(
        self, counts: Counts, shown: list[Arrow], open_cases: Mapping[str, int], clock: Clock
    ) -> None:
        self.counts, self.shown, self.open_cases, self.clock = counts, shown, open_cases, clock
        self.most = max((arrow.total for arrow in shown), default=1)
        # A rare link's wait says little, and would wash out the colours of all others.
        common = [arrow.wait_s or 0 for arrow in shown if arrow.total >= self.most / 50]
        self.longest_s = max(common, default=0) or 1
        linked = steps_of(shown)
        waiting = (step for step, name in enumerate(counts.steps) if open_cases.get(name))
        self.unlinked = [step for step in waiting if step not in linked]
        self.lines = {step: _wrapped(counts.steps[step]) for step in linked + self.unlinked}
        self.root = Element("svg", xmlns="http://www.w3.org/2000/svg", role="img")

    def draw(self, all_arrows: list[Arrow]) -> str:
        layout = self._shelve(self._lay_out())
        self._frame(layout, all_arrows)
        links = list(zip(self.shown, layout.paths, strict=True))
        for arrow, path in reversed(links):  # the commonest lie on top
            self._link(arrow, path)
        for arrow, path in links:
            self._label(arrow, path)
        for step in self.lines:
            self._step(step, layout.centres[step])
        self._terminals(layout.centres[START], layout.centres[END])
        return tostring(self.root, "unicode") + "\n"

    def _lay_out(self) -> Layout:
        nodes = {START: Node(22, 22, "circle", "source"), END: Node(22, 22, "circle", "sink")}
        nodes |= {step: _node(self.lines[step]) for step in steps_of(self.shown)}
        # Left to itself, Graphviz might break a cycle on the main path, and draw that upwards.
        backward = backward_arrows(self.shown)
        edges = [
            Edge(
                arrow.source,
                arrow.target,
                weight=1 + round(10 * arrow.total / self.most),
                label_size=(self._label_width(arrow), 24),
                backward=arrow in backward,
            )
            for arrow in self.shown
        ]
        splines = "spline" if len(nodes) * len(edges) <= MOST_CURVED else "line"
        return lay_out(nodes, edges, GAPS, splines=splines)

    def _shelve(self, layout: Layout) -> Layout:
        """Add the steps that have open cases, but no link that is shown, in rows under the rest."""
        width, height, centres = layout.width, layout.height, dict(layout.centres)
        x, y = 0.0, height + SHELF / 2 + MARGIN
        for step in self.unlinked:
            node = _node(self.lines[step])
            if x + node.width > max(layout.width, 600):
                x, y = 0.0, y + SHELF
            centres[step] = x + node.width / 2, y
            width, height = max(width, x + node.width), max(height, y + node.height / 2)
            x += node.width + MARGIN
        return Layout(width, height, centres, layout.paths)

    def _frame(self, layout: Layout, all_arrows: list[Arrow]) -> None:
        """Size the picture, centre the layout in it, and write the legend under that."""
        legend = ["Width: how often. Colour: mean wait, from grey to red."]
        if self.open_cases:
            legend.append("Badges: the open cases at a step.")
        if self.unlinked:
            legend.append("The steps at the bottom have open cases, but only rare links.")
        if len(self.shown) < len(all_arrows):
            shown, total = (
                sum(arrow.wait_s is not None for arrow in subset)
                for subset in (self.shown, all_arrows)
            )
            steps = f"{len(self.lines)} of {len({*steps_of(all_arrows), *self.lines}):,} steps"
            legend.append(f"Showing {steps} and {shown} of {total:,} links.")
        width = round(max(layout.width, *(_width(line, 11) for line in legend)) + 2 * MARGIN)
        height = round(layout.height + LINE * len(legend) + 2.5 * MARGIN)
        left, top = round((layout.width - width) / 2), -round(MARGIN)
        self.root.attrib |= {
            "width": str(width),
            "height": str(height),
            "viewBox": f"{left} {top} {width} {height}",
            "font-family": "system-ui, 'Segoe UI', Helvetica, Arial, sans-serif",
            "font-size": "11",
            "aria-label": f"Process map of {self.counts.cases:,} cases",
        }
        add(self.root, "rect", x=left, y=top, width=width, height=height, rx=8, **_paint("paper"))
        for row, line in enumerate(legend):
            y = layout.height + MARGIN + 8 + LINE * row
            add(self.root, "text", line, x=left + MARGIN, y=y, **_paint("faint"))

    def _thickness(self, arrow: Arrow) -> float:
        return 1.1 + 4.4 * (arrow.total / self.most) ** 0.7

    def _texts(self, arrow: Arrow) -> list[str]:
        waits = [] if arrow.wait_s is None else [show_wait(arrow.wait_s, self.clock)]
        return [f"{arrow.total:,}", *waits]

    def _label_width(self, arrow: Arrow) -> float:
        return 8 + max(_width(text, 11) for text in self._texts(arrow))

    def _label(self, arrow: Arrow, path: EdgePath) -> None:
        assert path.label_centre
        texts, (x, y) = self._texts(arrow), path.label_centre
        halo = add(self.root, "g", stroke=PAPER, stroke_width=3, paint_order="stroke")
        halo.set("class", "halo")
        left, top = x - self._label_width(arrow) / 2 + 6, y + 10.5 - 6.5 * len(texts)
        for row, (text, kind) in enumerate(zip(texts, ("ink", "faint"), strict=False)):
            add(halo, "text", text, x=left, y=top + 13 * row, **_paint(kind))

    def _link(self, arrow: Arrow, path: EdgePath) -> None:
        colour = _blend(SLOW, ((arrow.wait_s or 0) / self.longest_s) ** 0.6)
        group = add(self.root, "g", fill=colour)
        name = {START: "Start", END: "End"} | {step: self.counts.steps[step] for step in self.lines}
        figures = " times, mean wait ".join(self._texts(arrow))
        add(group, "title", f"{name[arrow.source]} → {name[arrow.target]}: {figures}")
        thickness = self._thickness(arrow)
        curve = f"M{_xy(path.points[0])}C{' '.join(map(_xy, path.points[1:]))}"
        line = add(group, "path", d=curve, fill="none", stroke=colour, stroke_width=thickness)
        if arrow.wait_s is None:
            line.set("stroke-dasharray", "5 3")
        add(group, "polygon", points=" ".join(map(_xy, _arrowhead(path, 3 + 0.7 * thickness))))

    def _step(self, step: int, centre: Point) -> None:
        name, total = self.counts.steps[step], self.counts.occurrences[step]
        share = total / self.counts.occurrences.max()
        # Mid-tones would suit neither dark nor light text.
        dark = share > 0.6
        fill, ink = _blend(BUSY, 0.6 + 0.4 * share if dark else share * 0.9), PAPER if dark else INK
        group = add(self.root, "g", text_anchor="middle", fill=ink)
        group.set("class", "deep" if dark else "pale")
        add(group, "title", f"{name}: {total:,} times")
        node, (x, y) = _node(self.lines[step]), centre
        left, top = x - node.width / 2, y - node.height / 2
        add(
            group, "rect", x=left, y=top, width=node.width, height=node.height, rx=8,
            fill=fill, stroke=fill if dark else "#9db8d9",
        )  # fmt: skip
        for row, line in enumerate(self.lines[step]):
            add(group, "text", line, x=x, y=top + 20 + LINE * row, font_size=13)
        add(group, "text", f"{total:,}", x=x, y=top + node.height - 10, opacity="0.8")
        if waiting := self.open_cases.get(name):
            self._badge(f"{waiting:,}", left, top)

    def _badge(self, text: str, x: float, y: float) -> None:
        width = max(20.0, _width(text, 12) + 10)
        group = add(self.root, "g", text_anchor="middle", font_weight="bold")
        add(group, "title", f"{text} open")
        add(
            group,
            "rect",
            x=x - 10,
            y=y - 11,
            width=width,
            height=20,
            rx=10,
            fill=BADGE,
            stroke=PAPER,
        )
        add(group, "text", text, x=x - 10 + width / 2, y=y + 3, fill=PAPER)

    def _terminals(self, start: Point, end: Point) -> None:
        x, y = start
        add(self.root, "circle", cx=x, cy=y, r=11, fill="#2f9e6b")
        add(self.root, "path", d=f"M{_xy((x - 3, y - 5))}l8,5l-8,5z", fill=PAPER)
        x, y = end
        add(self.root, "circle", cx=x, cy=y, r=11, **_paint("ink"))
        add(self.root, "rect", x=x - 4, y=y - 4, width=8, height=8, **_paint("paper"))


def _arrowhead(path: EdgePath, half_width: float) -> list[Point]:
    """Return the corners of the triangle between the end of a path and its tip."""
    (x, y), (tip_x, tip_y) = path.points[-1], path.arrow_tip
    angle = math.atan2(tip_y - y, tip_x - x)
    dx, dy = -half_width * math.sin(angle), half_width * math.cos(angle)
    return [path.arrow_tip, (x + dx, y + dy), (x - dx, y - dy)]


def _xy(point: Point) -> str:
    return f"{point[0]:.1f},{point[1]:.1f}"


def _paint(kind: str) -> dict[str, str]:
    """Return the class and the default fill of a colour that a page may override."""
    return {"class": kind, "fill": {"paper": PAPER, "ink": INK, "faint": FAINT}[kind]}


def _node(lines: list[str]) -> Node:
    """Return the box of a step whose name has these lines."""
    return Node(max(88, *(_width(line, 13) + 28 for line in lines)), LINE * len(lines) + 30)


def _wrapped(name: str) -> list[str]:
    spaced = name.replace("+", " +") if len(name) > 24 else name
    return textwrap.wrap(spaced, 24, max_lines=3, placeholder="…") or [""]


def _width(text: str, size: int) -> float:
    """Estimate the width of a text generously, since the reader's font is not known."""
    wide = sum(east_asian_width(letter) in "WF" for letter in text)
    capitals = sum(letter.isupper() or letter in "mw" for letter in text)
    return size * (0.57 * len(text) + 0.14 * capitals + 0.45 * wide)


def _blend(colours: tuple[str, ...], share: float) -> str:
    """Return the colour at a position from 0 to 1 along a gradient."""
    channels = np.array([list(bytes.fromhex(colour[1:])) for colour in colours]).T
    stops = np.linspace(0, 1, len(colours))
    return "#" + bytes(round(np.interp(share, stops, channel)) for channel in channels).hex()
