"""The process map: which steps and links it shows, and its text as DOT or SVG.

The SVG has no script, style sheet or id, so a page can embed it as it is. A page may give other
colours to the classes `paper`, `halo`, `ink`, `faint` and `pale`.
"""

from __future__ import annotations

import math
import textwrap
from collections.abc import Container, Mapping
from typing import Literal, NamedTuple
from unicodedata import east_asian_width
from xml.etree.ElementTree import Element, tostring

import numpy as np

from cbr.data.infer.zones import SECOND
from cbr.data.markup.elements import add_element, to_xml_text
from cbr.discovery.counts import LogCounts, mean_wait_s
from cbr.sla.clock import Clock

from .layout import EdgePath, GraphLayout, LayoutEdge, LayoutNode, Point, lay_out

START, END = -1, -2
MAX_WANTED = 80
Detail = Literal["least", "usual", "more", "most"]
# The maximum number of steps, the share of cases below which a step is rare, and links per step.
_DETAILS = {
    "least": (12, 0.05, 0),
    "usual": (36, 0.002, 2),
    "more": (50, 0.0005, 3),
    "most": (64, 0.0, 5),
}
MARGIN, LINE_HEIGHT, UNLINKED_ROW_HEIGHT = 24.0, 16.0, 100.0
GAPS = 24, 22  # between the steps of a layer, and between layers
# Steps times links. A larger map has straight links, since routing curves can take minutes.
MAX_CURVED = 8000
INK, FAINT, PAPER, BADGE = "#1e293b", "#64748b", "#ffffff", "#7c3aed"
BUSY = ("#f1f6fc", "#c3daf5", "#1d4f91")  # a step's fill, from rare to common
SLOW = ("#8fa1b8", "#e8a23a", "#d1382c")  # a link's colour, from no wait to the longest


class MapArrow(NamedTuple):
    """A link on the map, with how often it occurs and its mean wait."""

    source: int  # the code of a step, or START
    target: int  # or END
    total: int
    wait_s: float | None = None


def list_arrows(counts: LogCounts, min_count: int) -> list[MapArrow]:
    """Return the links, starts and ends that occur at least `min_count` times, commonest first."""
    a, b = np.divmod(counts.flow.keys, max(len(counts.steps), 1))
    columns = a, b, counts.flow.counts, mean_wait_s(counts.flow)
    result = list(
        map(MapArrow, *(column[counts.flow.counts >= min_count].tolist() for column in columns))
    )
    result += [
        MapArrow(START, step, total)
        for step, total in enumerate(counts.starts.tolist())
        if total >= min_count
    ]
    result += [
        MapArrow(step, END, total)
        for step, total in enumerate(counts.ends.tolist())
        if total >= min_count
    ]
    return sorted(result, key=lambda arrow: -arrow.total)


def _collect_steps(shown: list[MapArrow]) -> list[int]:
    """Return the steps that these arrows touch, in ascending order."""
    return sorted({end for arrow in shown for end in arrow[:2]} - {START, END})


def _choose_arrows(
    counts: LogCounts, all_arrows: list[MapArrow], wanted: Container[str], detail: Detail = "usual"
) -> list[MapArrow]:
    """Choose as many arrows as a reader can follow.

    Each step's main way in and main way out come first, and then the commonest arrows. Rare steps
    are left out, unless they are `wanted`.
    """
    max_steps, rare_share, links_per_step = _DETAILS[detail]
    rare = counts.occurrences < rare_share * min(counts.cases, counts.occurrences.max(initial=0))
    ranked = sorted(_collect_steps(all_arrows), key=lambda step: -counts.occurrences[step])
    steps = {step for step in ranked[:max_steps] if not rare[step]}
    steps.update([step for step in ranked if counts.steps[step] in wanted][:MAX_WANTED])
    ends = {START, END, *steps}
    candidates = [arrow for arrow in all_arrows if arrow.source in ends and arrow.target in ends]
    backbone = dict.fromkeys(
        _find_spanning_tree(candidates, START, 0) + _find_spanning_tree(candidates, END, 1)
    )
    budget = max(len(backbone), links_per_step * min(max(13, len(steps)), max_steps))
    return list(backbone | dict.fromkeys(candidates[:budget]))[:budget]


def _find_spanning_tree(ranked: list[MapArrow], root: int, side: int) -> list[MapArrow]:
    """Return a tree of the heaviest arrows from the root (`side` 0), or to the root (1)."""
    reached = {root}
    tree: list[MapArrow] = []
    while True:
        onward = (a for a in ranked if a[side] in reached and a[1 - side] not in reached)
        if (arrow := next(onward, None)) is None:
            return tree
        reached.update(arrow[:2])
        tree.append(arrow)


def _find_backward_arrows(shown: list[MapArrow]) -> set[MapArrow]:
    """Return the arrows that lead back to an earlier step: of each cycle, the last in `shown`."""
    reachable = {step: {step} for step in [START, END, *_collect_steps(shown)]}
    backward = set()
    for arrow in shown:
        earlier, later = arrow[:2]
        if earlier != later and earlier in reachable[later]:
            backward.add(arrow)
            continue
        for steps in reachable.values():
            if earlier in steps:
                steps |= reachable[later]
    return backward


def format_wait(wait_s: float, clock: Clock) -> str:
    """Format a wait for a label."""
    return "<1s" if 0 < wait_s < 1 else clock.format_duration(wait_s * SECOND)


def to_dot(counts: LogCounts, min_count: int = 1, clock: Clock | None = None) -> str:
    """Return the map in Graphviz's DOT. Unlike the SVG, it includes every link."""
    shown, clock = list_arrows(counts, min_count), clock or Clock()
    key = {START: "start", END: "end"} | {step: f"s{step}" for step in _collect_steps(shown)}
    lines = [
        "digraph process {",
        '  node [shape=box, style="rounded,filled", fillcolor="#e3edf9", fontname="sans-serif"];',
        '  edge [color="#64748b", fontname="sans-serif", fontsize=10];',
        '  start [shape=circle, label=""];',
        '  end [shape=doublecircle, label=""];',
    ]
    for step in _collect_steps(shown):
        name = _escape_dot(counts.steps[step])
        lines.append(f'  {key[step]} [label="{name}\\n{counts.occurrences[step]:,}"];')
    for source, target, total, wait_s in shown:
        label = f"{total:,}" + ("" if wait_s is None else f"\\n{format_wait(wait_s, clock)}")
        width = 1 + 4 * total / shown[0].total
        lines.append(f'  {key[source]} -> {key[target]} [label="{label}", penwidth={width:.1f}];')
    return "\n".join([*lines, "}", ""])


def _escape_dot(text: str) -> str:
    """Escape a text for a quoted string in DOT."""
    text = " ".join(to_xml_text(text).split())
    return text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")


def to_svg(
    counts: LogCounts,
    min_count: int = 1,
    open_cases: Mapping[str, int] | None = None,
    clock: Clock | None = None,
    detail: Detail = "usual",
) -> str:
    """Return the map of the links that occur at least `min_count` times, as SVG.

    `open_cases` puts a badge on each step that it names, and none of those steps is left out.
    """
    all_arrows = list_arrows(counts, min_count)
    shown = _choose_arrows(counts, all_arrows, open_cases or {}, detail)
    return _SvgMap(counts, shown, open_cases or {}, clock or Clock()).draw(all_arrows)


class _SvgMap:
    """Draws the chosen arrows and their steps into an SVG element."""

    def __init__(
        self, counts: LogCounts, shown: list[MapArrow], open_cases: Mapping[str, int], clock: Clock
    ) -> None:
        self.counts, self.shown, self.open_cases, self.clock = counts, shown, open_cases, clock
        self.max_total = max((arrow.total for arrow in shown), default=1)
        # A rare link's wait says little, and would wash out the colours of all others.
        common = [arrow.wait_s or 0 for arrow in shown if arrow.total >= self.max_total / 50]
        self.longest_s = max(common, default=0) or 1
        linked = _collect_steps(shown)
        waiting = (step for step, name in enumerate(counts.steps) if open_cases.get(name))
        self.unlinked = [step for step in waiting if step not in linked]
        self.lines = {step: _wrap_name(counts.steps[step]) for step in linked + self.unlinked}
        self.root = Element("svg", xmlns="http://www.w3.org/2000/svg", role="img")

    def draw(self, all_arrows: list[MapArrow]) -> str:
        layout = self._place_unlinked(self._lay_out())
        self._draw_frame(layout, all_arrows)
        links = list(zip(self.shown, layout.paths, strict=True))
        for arrow, path in reversed(links):  # the commonest lie on top
            self._draw_link(arrow, path)
        for arrow, path in links:
            self._draw_label(arrow, path)
        for step in self.lines:
            self._draw_step(step, layout.centres[step])
        self._draw_terminals(layout.centres[START], layout.centres[END])
        return tostring(self.root, "unicode") + "\n"

    def _lay_out(self) -> GraphLayout:
        nodes = {
            START: LayoutNode(22, 22, "circle", "source"),
            END: LayoutNode(22, 22, "circle", "sink"),
        }
        nodes |= {step: _make_box(self.lines[step]) for step in _collect_steps(self.shown)}
        # Left to itself, Graphviz might break a cycle on the main path, and draw that upwards.
        backward = _find_backward_arrows(self.shown)
        edges = [
            LayoutEdge(
                arrow.source,
                arrow.target,
                weight=1 + round(10 * arrow.total / self.max_total),
                label_size=(self._measure_label(arrow), 24),
                backward=arrow in backward,
            )
            for arrow in self.shown
        ]
        splines = "spline" if len(nodes) * len(edges) <= MAX_CURVED else "line"
        return lay_out(nodes, edges, GAPS, splines=splines)

    def _place_unlinked(self, layout: GraphLayout) -> GraphLayout:
        """Add the steps that have open cases, but no link that is shown, in rows under the rest."""
        width, height, centres = layout.width, layout.height, dict(layout.centres)
        x, y = 0.0, height + UNLINKED_ROW_HEIGHT / 2 + MARGIN
        for step in self.unlinked:
            node = _make_box(self.lines[step])
            if x + node.width > max(layout.width, 600):
                x, y = 0.0, y + UNLINKED_ROW_HEIGHT
            centres[step] = x + node.width / 2, y
            width, height = max(width, x + node.width), max(height, y + node.height / 2)
            x += node.width + MARGIN
        return GraphLayout(width, height, centres, layout.paths)

    def _draw_frame(self, layout: GraphLayout, all_arrows: list[MapArrow]) -> None:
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
            steps = (
                f"{len(self.lines)} of {len({*_collect_steps(all_arrows), *self.lines}):,} steps"
            )
            legend.append(f"Showing {steps} and {shown} of {total:,} links.")
        width = round(
            max(layout.width, *(_estimate_width(line, 11) for line in legend)) + 2 * MARGIN
        )
        height = round(layout.height + LINE_HEIGHT * len(legend) + 2.5 * MARGIN)
        left, top = round((layout.width - width) / 2), -round(MARGIN)
        self.root.attrib |= {
            "width": str(width),
            "height": str(height),
            "viewBox": f"{left} {top} {width} {height}",
            "font-family": "system-ui, 'Segoe UI', Helvetica, Arial, sans-serif",
            "font-size": "11",
            "aria-label": f"Process map of {self.counts.cases:,} cases",
        }
        add_element(
            self.root, "rect", x=left, y=top, width=width, height=height, rx=8, **_paint("paper")
        )
        for row, line in enumerate(legend):
            y = layout.height + MARGIN + 8 + LINE_HEIGHT * row
            add_element(self.root, "text", line, x=left + MARGIN, y=y, **_paint("faint"))

    def _get_thickness(self, arrow: MapArrow) -> float:
        return 1.1 + 4.4 * (arrow.total / self.max_total) ** 0.7

    def _format_label(self, arrow: MapArrow) -> list[str]:
        waits = [] if arrow.wait_s is None else [format_wait(arrow.wait_s, self.clock)]
        return [f"{arrow.total:,}", *waits]

    def _measure_label(self, arrow: MapArrow) -> float:
        return 8 + max(_estimate_width(text, 11) for text in self._format_label(arrow))

    def _draw_label(self, arrow: MapArrow, path: EdgePath) -> None:
        assert path.label_centre
        texts, (x, y) = self._format_label(arrow), path.label_centre
        halo = add_element(self.root, "g", stroke=PAPER, stroke_width=3, paint_order="stroke")
        halo.set("class", "halo")
        left, top = x - self._measure_label(arrow) / 2 + 6, y + 10.5 - 6.5 * len(texts)
        for row, (text, kind) in enumerate(zip(texts, ("ink", "faint"), strict=False)):
            add_element(halo, "text", text, x=left, y=top + 13 * row, **_paint(kind))

    def _draw_link(self, arrow: MapArrow, path: EdgePath) -> None:
        colour = _blend(SLOW, ((arrow.wait_s or 0) / self.longest_s) ** 0.6)
        group = add_element(self.root, "g", fill=colour)
        name = {START: "Start", END: "End"} | {step: self.counts.steps[step] for step in self.lines}
        figures = " times, mean wait ".join(self._format_label(arrow))
        add_element(group, "title", f"{name[arrow.source]} → {name[arrow.target]}: {figures}")
        thickness = self._get_thickness(arrow)
        curve = f"M{_format_point(path.points[0])}C{' '.join(map(_format_point, path.points[1:]))}"
        line = add_element(
            group, "path", d=curve, fill="none", stroke=colour, stroke_width=thickness
        )
        if arrow.wait_s is None:
            line.set("stroke-dasharray", "5 3")
        add_element(
            group,
            "polygon",
            points=" ".join(map(_format_point, _compute_arrowhead(path, 3 + 0.7 * thickness))),
        )

    def _draw_step(self, step: int, centre: Point) -> None:
        name, total = self.counts.steps[step], self.counts.occurrences[step]
        share = total / self.counts.occurrences.max()
        # Mid-tones would suit neither dark nor light text.
        dark = share > 0.6
        fill, ink = _blend(BUSY, 0.6 + 0.4 * share if dark else share * 0.9), PAPER if dark else INK
        group = add_element(self.root, "g", text_anchor="middle", fill=ink)
        group.set("class", "deep" if dark else "pale")
        add_element(group, "title", f"{name}: {total:,} times")
        node, (x, y) = _make_box(self.lines[step]), centre
        left, top = x - node.width / 2, y - node.height / 2
        add_element(
            group, "rect", x=left, y=top, width=node.width, height=node.height, rx=8,
            fill=fill, stroke=fill if dark else "#9db8d9",
        )  # fmt: skip
        for row, line in enumerate(self.lines[step]):
            add_element(group, "text", line, x=x, y=top + 20 + LINE_HEIGHT * row, font_size=13)
        add_element(group, "text", f"{total:,}", x=x, y=top + node.height - 10, opacity="0.8")
        if waiting := self.open_cases.get(name):
            self._draw_badge(f"{waiting:,}", left, top)

    def _draw_badge(self, text: str, x: float, y: float) -> None:
        width = max(20.0, _estimate_width(text, 12) + 10)
        group = add_element(self.root, "g", text_anchor="middle", font_weight="bold")
        add_element(group, "title", f"{text} open")
        add_element(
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
        add_element(group, "text", text, x=x - 10 + width / 2, y=y + 3, fill=PAPER)

    def _draw_terminals(self, start: Point, end: Point) -> None:
        x, y = start
        add_element(self.root, "circle", cx=x, cy=y, r=11, fill="#2f9e6b")
        add_element(self.root, "path", d=f"M{_format_point((x - 3, y - 5))}l8,5l-8,5z", fill=PAPER)
        x, y = end
        add_element(self.root, "circle", cx=x, cy=y, r=11, **_paint("ink"))
        add_element(self.root, "rect", x=x - 4, y=y - 4, width=8, height=8, **_paint("paper"))


def _compute_arrowhead(path: EdgePath, half_width: float) -> list[Point]:
    """Return the corners of the triangle between the end of a path and its tip."""
    (x, y), (tip_x, tip_y) = path.points[-1], path.arrow_tip
    angle = math.atan2(tip_y - y, tip_x - x)
    dx, dy = -half_width * math.sin(angle), half_width * math.cos(angle)
    return [path.arrow_tip, (x + dx, y + dy), (x - dx, y - dy)]


def _format_point(point: Point) -> str:
    return f"{point[0]:.1f},{point[1]:.1f}"


def _paint(kind: str) -> dict[str, str]:
    """Return the class and the default fill of a colour that a page may override."""
    return {"class": kind, "fill": {"paper": PAPER, "ink": INK, "faint": FAINT}[kind]}


def _make_box(lines: list[str]) -> LayoutNode:
    """Return the box of a step whose name has these lines."""
    return LayoutNode(
        max(88, *(_estimate_width(line, 13) + 28 for line in lines)), LINE_HEIGHT * len(lines) + 30
    )


def _wrap_name(name: str) -> list[str]:
    spaced = name.replace("+", " +") if len(name) > 24 else name
    return textwrap.wrap(spaced, 24, max_lines=3, placeholder="…") or [""]


def _estimate_width(text: str, size: int) -> float:
    """Estimate the width of a text generously, since the reader's font is not known."""
    wide = sum(east_asian_width(letter) in "WF" for letter in text)
    capitals = sum(letter.isupper() or letter in "mw" for letter in text)
    return size * (0.57 * len(text) + 0.14 * capitals + 0.45 * wide)


def _blend(colours: tuple[str, ...], share: float) -> str:
    """Return the colour at a position from 0 to 1 along a gradient."""
    channels = np.array([list(bytes.fromhex(colour[1:])) for colour in colours]).T
    stops = np.linspace(0, 1, len(colours))
    return "#" + bytes(round(np.interp(share, stops, channel)) for channel in channels).hex()
