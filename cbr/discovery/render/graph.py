"""What a process map shows, and its text in Graphviz's DOT."""

from __future__ import annotations

from collections.abc import Container
from typing import Literal, NamedTuple

import numpy as np

from cbr.data.infer.zones import SECOND
from cbr.discovery.counts import Counts, mean_wait_s
from cbr.sla.clock import Clock

from .elements import printable

START, END = -1, -2
MOST_WANTED = 80
Detail = Literal["least", "usual", "more", "most"]
# The maximum number of steps, the share of cases below which a step is rare, and links per step.
_DETAILS = {
    "least": (12, 0.05, 0),
    "usual": (36, 0.002, 2),
    "more": (50, 0.0005, 3),
    "most": (64, 0.0, 5),
}


class Arrow(NamedTuple):
    """A link on the map, with how often it occurs and its mean wait."""

    source: int  # the code of a step, or START
    target: int  # or END
    total: int
    wait_s: float | None = None


def arrows(counts: Counts, min_count: int) -> list[Arrow]:
    """Return the links, starts and ends that occur at least `min_count` times, commonest first."""
    a, b = np.divmod(counts.flow.keys, max(len(counts.steps), 1))
    columns = a, b, counts.flow.counts, mean_wait_s(counts.flow)
    result = list(
        map(Arrow, *(column[counts.flow.counts >= min_count].tolist() for column in columns))
    )
    result += [
        Arrow(START, step, total)
        for step, total in enumerate(counts.starts.tolist())
        if total >= min_count
    ]
    result += [
        Arrow(step, END, total)
        for step, total in enumerate(counts.ends.tolist())
        if total >= min_count
    ]
    return sorted(result, key=lambda arrow: -arrow.total)


def steps_of(shown: list[Arrow]) -> list[int]:
    """Return the steps that these arrows touch, in ascending order."""
    return sorted({end for arrow in shown for end in arrow[:2]} - {START, END})


def readable(
    counts: Counts, all_arrows: list[Arrow], wanted: Container[str], detail: Detail = "usual"
) -> list[Arrow]:
    """Choose as many arrows as a reader can follow.

    Each step's main way in and main way out come first, and then the commonest arrows. Rare steps
    are left out, unless they are `wanted`.
    """
    max_steps, rare_share, links_per_step = _DETAILS[detail]
    rare = counts.occurrences < rare_share * min(counts.cases, counts.occurrences.max(initial=0))
    ranked = sorted(steps_of(all_arrows), key=lambda step: -counts.occurrences[step])
    steps = {step for step in ranked[:max_steps] if not rare[step]}
    steps.update([step for step in ranked if counts.steps[step] in wanted][:MOST_WANTED])
    ends = {START, END, *steps}
    candidates = [arrow for arrow in all_arrows if arrow.source in ends and arrow.target in ends]
    backbone = dict.fromkeys(_spanning(candidates, START, 0) + _spanning(candidates, END, 1))
    budget = max(len(backbone), links_per_step * min(max(13, len(steps)), max_steps))
    return list(backbone | dict.fromkeys(candidates[:budget]))[:budget]


def _spanning(ranked: list[Arrow], root: int, side: int) -> list[Arrow]:
    """Return a tree of the heaviest arrows from the root (`side` 0), or to the root (1)."""
    reached = {root}
    tree: list[Arrow] = []
    while True:
        onward = (a for a in ranked if a[side] in reached and a[1 - side] not in reached)
        if (arrow := next(onward, None)) is None:
            return tree
        reached.update(arrow[:2])
        tree.append(arrow)


def backward_arrows(shown: list[Arrow]) -> set[Arrow]:
    """Return the arrows that lead back to an earlier step: of each cycle, the last in `shown`."""
    reachable = {step: {step} for step in [START, END, *steps_of(shown)]}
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


def show_wait(wait_s: float, clock: Clock) -> str:
    """Format a wait for a label."""
    return "<1s" if 0 < wait_s < 1 else clock.format_duration(wait_s * SECOND)


def to_dot(counts: Counts, min_count: int = 1, clock: Clock | None = None) -> str:
    """Return the map in Graphviz's DOT. Unlike the SVG, it includes every link."""
    shown, clock = arrows(counts, min_count), clock or Clock()
    key = {START: "start", END: "end"} | {step: f"s{step}" for step in steps_of(shown)}
    lines = [
        "digraph process {",
        '  node [shape=box, style="rounded,filled", fillcolor="#e3edf9", fontname="sans-serif"];',
        '  edge [color="#64748b", fontname="sans-serif", fontsize=10];',
        '  start [shape=circle, label=""];',
        '  end [shape=doublecircle, label=""];',
    ]
    for step in steps_of(shown):
        name = _quoted(counts.steps[step])
        lines.append(f'  {key[step]} [label="{name}\\n{counts.occurrences[step]:,}"];')
    for source, target, total, wait_s in shown:
        label = f"{total:,}" + ("" if wait_s is None else f"\\n{show_wait(wait_s, clock)}")
        width = 1 + 4 * total / shown[0].total
        lines.append(f'  {key[source]} -> {key[target]} [label="{label}", penwidth={width:.1f}];')
    return "\n".join([*lines, "}", ""])


def _quoted(text: str) -> str:
    """Escape a text for a quoted string in DOT."""
    text = " ".join(printable(text).split())
    return text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
