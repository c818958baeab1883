"""Inductive mining (Leemans, Fahland and van der Aalst), which finds a sound process tree.

The miner looks for a cut: a partition of the steps of the directly-follows graph into a choice, a
sequence, parallel branches or a loop. It splits the traces accordingly, and mines each part in the
same way. Without a noise threshold, the tree can replay every trace.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from cbr.data.columns import Flags, Ints
from cbr.data.log import to_offsets

from .variants import Variants

STEP, SILENT = "step", "silent"
# Beyond these limits, steps may come in any order. The model still fits, but is less precise.
MAX_STEPS = 1000
MAX_DEPTH = 100
MAX_TRIALS = 20_000_000  # events and links to examine in the search for one parallel step
CHOICE, SEQUENCE, PARALLEL, LOOP = "choice", "sequence", "parallel", "loop"


class ProcessTree(NamedTuple):
    """A node of a process tree. A loop has two children: its body, and the way back."""

    kind: str
    children: tuple[ProcessTree, ...] = ()
    step: str = ""


SKIP = ProcessTree(SILENT)


@dataclass(frozen=True, eq=False)
class _Traces:
    """A set of traces, as arrays with an element for each event.

    They hold the event's step, whether it begins a trace, and how many cases took that trace.
    """

    step: Ints
    begins: Flags
    cases: Ints
    empty: int = 0  # the cases without an event here

    @cached_property
    def count(self) -> int:
        """The number of cases that have events here."""
        return int(self.cases[self.begins].sum())

    @cached_property
    def trace(self) -> Ints:
        """The number of each event's trace."""
        return np.cumsum(self.begins) - 1

    @cached_property
    def steps(self) -> Ints:
        """The distinct steps, in ascending order."""
        return np.flatnonzero(np.bincount(self.step))

    @cached_property
    def step_index(self) -> Ints:
        """The index of each event's step in `steps`."""
        return self.steps.searchsorted(self.step)

    @cached_property
    def follows(self) -> FollowsGraph:
        size, index, later = len(self.steps), self.step_index, np.flatnonzero(~self.begins)
        links = np.bincount(index[later - 1] * size + index[later], self.cases[later], size * size)
        edges = self.begins, np.roll(self.begins, -1)
        starts, ends = (np.bincount(index[at], self.cases[at], size) for at in edges)
        return FollowsGraph(links.reshape(size, size), starts, ends)

    def select(self, kept: Flags, count_empty: bool = True) -> _Traces:
        """Return the traces with only the `kept` events.

        Traces that lose all their events are counted in `empty`, if `count_empty`.
        """
        begins, cases = np.diff(self.trace[kept], prepend=-1) > 0, self.cases[kept]
        empty = self.count - int(cases[begins].sum())
        return _Traces(self.step[kept], begins, cases, empty * count_empty)

    def cut_before(self, events: Flags) -> _Traces:
        """Return the traces, split so that a new one begins at each flagged event."""
        return _Traces(self.step, self.begins | events, self.cases)


def mine_tree(variants: Variants, noise: float) -> ProcessTree:
    """Return the process tree of these variants, ignoring what is rarer than the share `noise`."""
    begins = np.zeros(len(variants.step), np.bool_)
    begins[to_offsets(variants.lengths)[:-1]] = True
    traces = _Traces(
        variants.step.astype(np.int64), begins, variants.cases.repeat(variants.lengths)
    )
    return _Miner(variants.names, noise).mine(traces, 0)


class _Miner(NamedTuple):
    names: list[str]
    noise: float

    def mine(self, traces: _Traces, depth: int) -> ProcessTree:
        """Return the tree of these traces, which is optional if enough of them are empty."""
        if not len(traces.step):
            return SKIP
        tree = self._mine_nonempty(traces, depth + 1)
        optional = traces.empty and traces.empty >= self.noise * (traces.empty + traces.count)
        return _make_node(CHOICE, [tree, SKIP]) if optional else tree

    def _mine_nonempty(self, traces: _Traces, depth: int) -> ProcessTree:
        """Return the tree of the traces that are not empty."""
        leaves = [ProcessTree(STEP, step=self.names[step]) for step in traces.steps]
        if len(leaves) == 1:
            again = int(traces.cases.sum()) - traces.count
            repeats = again and again >= self.noise * traces.count
            return ProcessTree(LOOP, (leaves[0], SKIP)) if repeats else leaves[0]
        if len(leaves) <= MAX_STEPS and depth <= MAX_DEPTH:
            cut = find_cut(traces.follows) or find_cut(traces.follows.without_noise(self.noise))
            if split := _split_traces(traces, *cut) if cut else _fall_through(traces):
                return _make_node(split[0], [self.mine(part, depth) for part in split[1]])
        return ProcessTree(LOOP, (_make_node(CHOICE, leaves), SKIP))


def _make_node(kind: str, children: list[ProcessTree]) -> ProcessTree:
    """Return a node with these children, flattening those of the same kind."""
    if kind == LOOP:
        return ProcessTree(LOOP, (*children, SKIP)[:2])
    flat = [
        grandchild
        for child in children
        for grandchild in (child.children if child.kind == kind else [child])
    ]
    flat = list(dict.fromkeys(flat))  # only a silent child can occur twice
    return ProcessTree(kind, tuple(flat)) if len(flat) > 1 else flat[0]


def _split_traces(traces: _Traces, kind: str, part: Ints) -> tuple[str, list[_Traces]]:
    """Split the traces by a cut, and return its kind and the traces of each part."""
    event_part, parts = part[traces.step_index], int(part.max()) + 1
    if kind == LOOP:
        runs = traces.cut_before(event_part != np.roll(event_part, 1))
        return kind, [runs.select(event_part == i, count_empty=False) for i in range(2)]
    if kind == SEQUENCE:
        event_part = _merge_skipped_parts(_count_events(traces, event_part, parts) > 0)[event_part]
    if kind == CHOICE:  # a noisy trace goes where most of its events do
        chosen = _count_events(traces, event_part, parts).argmax(axis=1)[traces.trace]
        event_part = np.where(event_part == chosen, event_part, -1)
    used = np.unique(event_part[event_part >= 0])
    return kind, [traces.select(event_part == i, count_empty=kind != CHOICE) for i in used]


def _count_events(traces: _Traces, part: Ints, parts: int) -> Ints:
    """Count the events of each trace in each part, as an array of [trace, part]."""
    size = (int(traces.trace[-1]) + 1) * parts
    return np.bincount(traces.trace * parts + part, minlength=size).reshape(-1, parts)


def _merge_skipped_parts(present: Flags) -> Ints:
    """Merge neighbouring parts of a sequence that are skipped together, and return their numbers.

    Parts are merged with an optional part if none of them occurs without it. So `a (b c)? d` does
    not turn into `a b? c? d`.
    """
    together = present.T.astype(np.float64) @ present
    needs = together == together.diagonal()[:, None]  # [part, what it never occurs without]
    spans = []
    for pivot in np.flatnonzero(~present.all(axis=0)).tolist():
        free = np.flatnonzero(~np.append(needs[:, pivot], False))
        spans.append((int(free[free < pivot].max(initial=-1)) + 1, int(free[free > pivot].min())))
    merged, taken = np.arange(len(needs)), np.zeros(len(needs), np.bool_)
    for start, stop in sorted(spans, key=lambda span: span[0] - span[1]):
        if not taken[start:stop].any():
            merged[start:stop], taken[start:stop] = start, True
    return merged


def _fall_through(traces: _Traces) -> tuple[str, list[_Traces]] | None:
    """Split traces that have no cut: run one step in parallel to the rest, or find a loop."""
    index, size = traces.step_index, len(traces.steps)
    in_traces = np.bincount(np.unique(traces.trace * size + index) % size)
    once = (np.bincount(index) == in_traces) & (in_traces == traces.trace[-1] + 1)
    tried = range(size if size * (len(index) + size * size) <= MAX_TRIALS else 0)
    freeing = (i for i in tried if size > 2 and find_cut(traces.select(index != i).follows))
    for step in chain(np.flatnonzero(once), freeing):
        return PARALLEL, [traces.select(index == step), traces.select(index != step)]
    starts, ends = traces.follows.starts[index] > 0, traces.follows.ends[index] > 0
    for again in (starts & np.roll(ends, 1), starts):
        if (again & ~traces.begins).any():
            return LOOP, [traces.cut_before(again)]
    return None


class FollowsGraph(NamedTuple):
    """A directly-follows graph: how often each step follows another, begins or ends a trace."""

    links: Ints  # [from, to]
    starts: Ints
    ends: Ints

    def without_noise(self, noise: float) -> FollowsGraph:
        """Drop what is rarer than the share `noise` of the commonest way on from its step."""
        least = noise * np.maximum(self.links.max(axis=1), self.ends)
        return FollowsGraph(
            self.links * (self.links >= least[:, None]),
            self.starts * (self.starts >= noise * self.starts.max()),
            self.ends * (self.ends >= least),
        )


def find_cut(follows: FollowsGraph) -> tuple[str, Ints] | None:
    """Return the first kind of cut that applies, and each step's part. A loop's body is part 0."""
    links, starts, ends = (counts > 0 for counts in follows)
    for kind, cut in (
        (CHOICE, _cut_choice),
        (SEQUENCE, _cut_sequence),
        (PARALLEL, _cut_parallel),
        (LOOP, _cut_loop),
    ):
        part = np.unique(cut(links, starts, ends), return_inverse=True)[1]
        if part.any():
            return kind, part
    return None


def _find_components(links: Flags) -> Any:
    """Return the connected component of each step, ignoring the direction of links."""
    from scipy.sparse.csgraph import connected_components

    return connected_components(links, directed=False)[1]


def _cut_choice(links: Flags, starts: Flags, ends: Flags) -> Any:
    """Partition the steps into alternatives, which have no links between them."""
    return _find_components(links)


def _cut_sequence(links: Flags, starts: Flags, ends: Flags) -> Any:
    """Partition the steps into stages. Two stay together if each reaches the other, or neither."""
    reaches = links | np.eye(len(links), dtype=np.bool_)
    for _ in range(len(links).bit_length()):
        reaches = reaches.astype(np.float32) @ reaches.astype(np.float32) > 0
    part = _find_components(reaches == reaches.T)
    return (reaches & (part[:, None] != part)).sum(axis=0)


def _cut_parallel(links: Flags, starts: Flags, ends: Flags) -> Any:
    """Partition the steps into parallel branches.

    Every branch needs a start and an end, so a part without them joins the first that has both.
    """
    part = _find_components(~(links & links.T))
    whole = np.intersect1d(part[starts], part[ends])
    return np.where(np.isin(part, whole), part, whole[0] if len(whole) else 0)


def _cut_loop(links: Flags, starts: Flags, ends: Flags) -> Any:
    """Flag the steps on the way back of a loop.

    A way back is entered from all end steps and no others, and leads to all start steps and no
    others.
    """
    body = starts | ends
    part = _find_components(links & ~body & ~body[:, None])
    entered, left = links & body[:, None], links.T & body[:, None]
    wrong = body.copy()
    for touches, wanted in ((entered, ends), (left, starts)):
        wrong |= touches.any(axis=0) & (touches != wanted[:, None]).any(axis=0)
    return ~np.isin(part, part[wrong])
