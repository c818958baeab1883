"""The process map as SVG. It has no script, style sheet or id, so a page can embed it as it is.

A page may give other colours to the classes `paper`, `halo`, `ink`, `faint` and `pale`.
"""

from __future__ import annotations

import textwrap
from collections.abc import Mapping
from unicodedata import east_asian_width
from xml.etree.ElementTree import Element, tostring

import numpy as np

from cbr.discovery.counts import Counts
from cbr.model.clock import Clock

from .curves import Point, curve, waypoints, xy
from .elements import add
from .graph import END, START, Arrow, Detail, arrows, readable, show_wait, steps_of
from .layout import Box, Edge, arrange

MARGIN, LINE, LOOP, SHELF = 24.0, 16.0, 24.0, 100.0
INK, FAINT, PAPER, BADGE = "#1e293b", "#64748b", "#ffffff", "#7c3aed"
BUSY = ("#f1f6fc", "#c3daf5", "#1d4f91")  # a step's fill, from rare to common
SLOW = ("#8fa1b8", "#e8a23a", "#d1382c")  # a link's colour, from no wait to the longest


def to_svg(
    counts: Counts,
    least: int = 1,
    open_cases: Mapping[str, int] | None = None,
    clock: Clock | None = None,
    detail: Detail = "usual",
) -> str:
    """Map what occurs at least `least` times. `open_cases` puts a badge on the steps it names,
    and none of those is left out."""
    every = arrows(counts, least)
    shown = readable(counts, every, open_cases or {}, detail)
    return _Map(counts, shown, open_cases or {}, clock or Clock()).draw(every)


class _Map:
    def __init__(
        self, counts: Counts, shown: list[Arrow], open_cases: Mapping[str, int], clock: Clock
    ) -> None:
        self.counts, self.shown, self.open_cases, self.clock = counts, shown, open_cases, clock
        self.most = max((arrow.total for arrow in shown), default=1)
        # A rare link's wait says little, and would wash out the colours of all others.
        common = [arrow.wait_s or 0 for arrow in shown if arrow.total >= self.most / 50]
        self.longest_s = max(common, default=0) or 1
        self.lines = {step: _wrapped(counts.steps[step]) for step in steps_of(shown)}
        self.boxes = {START: Box(11, 11, 22)}
        self.boxes |= {step: _box(lines) for step, lines in self.lines.items()}
        self.boxes[END] = Box(11, 11, 22)
        waiting = (step for step, name in enumerate(counts.steps) if open_cases.get(name))
        self.unlinked = [step for step in waiting if step not in self.lines]
        self.root = Element("svg", xmlns="http://www.w3.org/2000/svg", role="img")

    def draw(self, every: list[Arrow]) -> str:
        loops = [arrow for arrow in self.shown if arrow.source == arrow.target]
        links = [arrow for arrow in self.shown if arrow.source != arrow.target]
        for loop in loops:
            self.boxes[loop.source].right += LOOP + self._label_box(loop).right
        edges = [self._edge(arrow) for arrow in links]
        routes = arrange(list(self.boxes.values()), edges)
        linked = [*self.boxes.values(), *(box for route in routes for box in route)]
        self._frame(linked + self._shelve(linked), every)
        paths = waypoints(routes)
        for arrow, edge, route, path in reversed(
            list(zip(links, edges, routes, paths, strict=True))
        ):
            self._link(arrow, path if route[0] is edge.source else path[::-1])
        for loop in loops:
            self._loop(loop)
        for arrow, edge in zip(links, edges, strict=True):
            self._label(arrow, edge.label.x + 2, edge.label.y)
        for step in self.lines:
            self._step(step)
        self._terminals()
        return tostring(self.root, "unicode") + "\n"

    def _edge(self, arrow: Arrow) -> Edge:
        source, target = self.boxes[arrow.source], self.boxes[arrow.target]
        return Edge(source, target, 0.1 + arrow.total / self.most, self._label_box(arrow))

    def _shelve(self, linked: list[Box]) -> list[Box]:
        """Put the steps that have open cases, but no link that is shown, in rows under the rest."""
        left, right = min(b.x - b.left for b in linked), max(b.x + b.right for b in linked)
        x, y = left, max(box.y + box.reach for box in linked) + SHELF / 2 + MARGIN
        for step in self.unlinked:
            self.lines[step] = _wrapped(self.counts.steps[step])
            self.boxes[step] = box = _box(self.lines[step])
            if x + 2 * box.left > max(right, left + 600):
                x, y = left, y + SHELF
            box.x, box.y, box.reach, x = x + box.left, y, box.height / 2, x + 2 * box.left + MARGIN
        return [self.boxes[step] for step in self.unlinked]

    def _frame(self, boxes: list[Box], every: list[Arrow]) -> None:
        """Size the picture, move the boxes into it, and write the legend under them."""
        legend = ["Width: how often. Colour: mean wait, from grey to red."]
        if self.open_cases:
            legend.append("Badges: the open cases at a step.")
        if self.unlinked:
            legend.append("The steps at the bottom have open cases, but only rare links.")
        if len(self.shown) < len(every):
            shown, total = (sum(a.wait_s is not None for a in some) for some in (self.shown, every))
            steps = f"{len(self.lines)} of {len({*steps_of(every), *self.lines}):,} steps"
            legend.append(f"Showing {steps} and {shown} of {total:,} links.")
        left, right = min(b.x - b.left for b in boxes), max(b.x + b.right for b in boxes)
        width = round(max(right - left, *(_width(line, 11) for line in legend)) + 2 * MARGIN)
        for box in set(boxes):
            box.x, box.y = box.x + (width - left - right) / 2, box.y + MARGIN
        bottom = max(box.y + box.reach for box in boxes) + MARGIN
        height = round(bottom + LINE * len(legend) + MARGIN / 2)
        self.root.attrib |= {
            "width": str(width),
            "height": str(height),
            "viewBox": f"0 0 {width} {height}",
            "font-family": "system-ui, 'Segoe UI', Helvetica, Arial, sans-serif",
            "font-size": "11",
            "aria-label": f"Process map of {self.counts.cases:,} cases",
        }
        add(self.root, "rect", width=width, height=height, rx=8, **_paint("paper"))
        for row, line in enumerate(legend):
            add(self.root, "text", line, x=MARGIN, y=bottom + 8 + LINE * row, **_paint("faint"))

    def _thickness(self, arrow: Arrow) -> float:
        return 1.1 + 4.4 * (arrow.total / self.most) ** 0.7

    def _texts(self, arrow: Arrow) -> list[str]:
        waits = [] if arrow.wait_s is None else [show_wait(arrow.wait_s, self.clock)]
        return [f"{arrow.total:,}", *waits]

    def _label_box(self, arrow: Arrow) -> Box:
        return Box(2, 8 + max(_width(text, 11) for text in self._texts(arrow)), 24)

    def _label(self, arrow: Arrow, x: float, y: float) -> None:
        texts = self._texts(arrow)
        halo = add(self.root, "g", stroke=PAPER, stroke_width=3, paint_order="stroke")
        halo.set("class", "halo")
        top = y + 10.5 - 6.5 * len(texts)
        for row, (text, kind) in enumerate(zip(texts, ("ink", "faint"), strict=False)):
            add(halo, "text", text, x=x + 5, y=top + 13 * row, **_paint(kind))

    def _stroke(self, arrow: Arrow, path: str, tip: Point, heading: Point) -> None:
        """Draw a path that stops short of its tip, and the arrowhead that reaches it."""
        colour = _blend(SLOW, ((arrow.wait_s or 0) / self.longest_s) ** 0.6)
        group = add(self.root, "g", fill=colour)
        name = {START: "Start", END: "End"} | {s: self.counts.steps[s] for s in self.lines}
        figures = " times, mean wait ".join(self._texts(arrow))
        add(group, "title", f"{name[arrow.source]} → {name[arrow.target]}: {figures}")
        thickness = self._thickness(arrow)
        line = add(group, "path", d=path, fill="none", stroke=colour, stroke_width=thickness)
        if arrow.wait_s is None:
            line.set("stroke-dasharray", "5 3")
        (x, y), (dx, dy), half = tip, heading, 3 + 0.7 * thickness
        wings = [(x - 9 * dx + side * dy, y - 9 * dy + side * dx) for side in (half, -half)]
        add(group, "polygon", points=" ".join(map(xy, [tip, *wings])))

    def _link(self, arrow: Arrow, points: list[Point]) -> None:
        tip, down = points[-1], 1 if points[-1][1] > points[0][1] else -1
        stop = tip[1] - 8 * down
        points = [(x, min(y, stop) if down > 0 else max(y, stop)) for x, y in points]
        self._stroke(arrow, curve(list(dict.fromkeys(points))), tip, (0, down))

    def _loop(self, arrow: Arrow) -> None:
        box = self.boxes[arrow.source]
        x, top, bottom = box.x + box.left, box.y - 10, box.y + 10
        path = f"M{xy((x, top))}h12a10,10 0 0 1 0,20h-4"
        self._stroke(arrow, path, (x, bottom), (-1, 0))
        self._label(arrow, x + LOOP - 1, box.y)

    def _step(self, step: int) -> None:
        box, name, total = self.boxes[step], self.counts.steps[step], self.counts.occurrences[step]
        share = total / self.counts.occurrences.max()
        # Mid-tones would suit neither dark nor light text.
        dark = share > 0.6
        fill, ink = _blend(BUSY, 0.6 + 0.4 * share if dark else share * 0.9), PAPER if dark else INK
        group = add(self.root, "g", text_anchor="middle", fill=ink)
        group.set("class", "deep" if dark else "pale")
        add(group, "title", f"{name}: {total:,} times")
        top = box.y - box.height / 2
        add(
            group, "rect", x=box.x - box.left, y=top, width=2 * box.left, height=box.height, rx=8,
            fill=fill, stroke=fill if dark else "#9db8d9",
        )  # fmt: skip
        for row, line in enumerate(self.lines[step]):
            add(group, "text", line, x=box.x, y=top + 20 + LINE * row, font_size=13)
        add(group, "text", f"{total:,}", x=box.x, y=top + box.height - 10, opacity="0.8")
        if waiting := self.open_cases.get(name):
            self._badge(f"{waiting:,}", box.x - box.left, top)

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

    def _terminals(self) -> None:
        start, end = self.boxes[START], self.boxes[END]
        add(self.root, "circle", cx=start.x, cy=start.y, r=11, fill="#2f9e6b")
        add(self.root, "path", d=f"M{xy((start.x - 3, start.y - 5))}l8,5l-8,5z", fill=PAPER)
        add(self.root, "circle", cx=end.x, cy=end.y, r=11, **_paint("ink"))
        add(self.root, "rect", x=end.x - 4, y=end.y - 4, width=8, height=8, **_paint("paper"))


def _paint(kind: str) -> dict[str, str]:
    return {"class": kind, "fill": {"paper": PAPER, "ink": INK, "faint": FAINT}[kind]}


def _box(lines: list[str]) -> Box:
    half = max(44, *(_width(line, 13) / 2 + 14 for line in lines))
    return Box(half, half, LINE * len(lines) + 30)


def _wrapped(name: str) -> list[str]:
    spaced = name.replace("+", " +") if len(name) > 24 else name
    return textwrap.wrap(spaced, 24, max_lines=3, placeholder="…") or [""]


def _width(text: str, size: int) -> float:
    """A generous guess, since the reader's font is not known."""
    wide = sum(east_asian_width(letter) in "WF" for letter in text)
    capitals = sum(letter.isupper() or letter in "mw" for letter in text)
    return size * (0.57 * len(text) + 0.14 * capitals + 0.45 * wide)


def _blend(colours: tuple[str, ...], share: float) -> str:
    channels = np.array([list(bytes.fromhex(colour[1:])) for colour in colours]).T
    stops = np.linspace(0, 1, len(colours))
    return "#" + bytes(round(np.interp(share, stops, channel)) for channel in channels).hex()
