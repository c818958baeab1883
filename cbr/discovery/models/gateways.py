"""The maximal splits and joins of alpha+, which are the places of the discovered Petri net."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from cbr.discovery.relations import Relations

MAX_PLACES = 1000
MAX_WORK = 3_000_000  # operations on sets of steps: a few seconds


class NetPlace(NamedTuple):
    """A place of a Petri net: after any one of `sources`, one of `targets` follows."""

    sources: tuple[str, ...]
    targets: tuple[str, ...]


class Gateway(NamedTuple):
    """A point at which the process splits into `targets`, or joins from `sources`."""

    kind: str  # "exclusive" or "parallel", then "split" or "join"
    sources: tuple[str, ...]
    targets: tuple[str, ...]


@dataclass(frozen=True)
class AlphaNet:
    """The Petri net that the alpha+ algorithm finds."""

    places: list[NetPlace]
    side_loops: dict[str, NetPlace]  # steps that repeat, or are skipped, between these steps
    complete: bool  # False if the search for places stopped at its bound

    @staticmethod
    def from_relations(relations: Relations, max_places: int = MAX_PLACES) -> AlphaNet:
        """Find the places of the net, stopping at `max_places`."""
        side_loops = _find_side_loops(relations)
        steps = [step for step in relations.steps if step not in side_loops]
        places: list[NetPlace] = []
        complete = True
        for members in _iter_cliques(_build_graph(steps, relations)):
            if members is None or len(places) == max_places:
                complete = False
                break
            sides = members & ((1 << len(steps)) - 1), members >> len(steps)
            places.append(NetPlace(*(tuple(steps[i] for i in _iter_bits(side)) for side in sides)))
        return AlphaNet(sorted(places), side_loops, complete)

    @property
    def gateways(self) -> list[Gateway]:
        """The splits and joins of the net.

        A place with several steps on one side is exclusive. A step with several places on one side
        is parallel.
        """
        gateways = []
        after: dict[str, list[NetPlace]] = {}
        before: dict[str, list[NetPlace]] = {}
        for place in self.places:
            if len(place.targets) > 1:
                gateways.append(Gateway("exclusive split", *place))
            if len(place.sources) > 1:
                gateways.append(Gateway("exclusive join", *place))
            for step in place.sources:
                after.setdefault(step, []).append(place)
            for step in place.targets:
                before.setdefault(step, []).append(place)
        for step, places in after.items():
            if targets := _find_branches([place.targets for place in places]):
                gateways.append(Gateway("parallel split", (step,), targets))
        for step, places in before.items():
            if sources := _find_branches([place.sources for place in places]):
                gateways.append(Gateway("parallel join", sources, (step,)))
        return gateways


def _find_branches(sides: list[tuple[str, ...]]) -> tuple[str, ...]:
    """Return the steps of all these sides, or none if one side has them all, so nothing forks."""
    steps = tuple(sorted({step for side in sides for step in side}))
    return () if steps in sides else steps


def _find_side_loops(relations: Relations) -> dict[str, NetPlace]:
    """Return the loops of length one that alpha+ removes from the log, each with its place.

    Counts cannot show what follows what once a step is gone, so a step is removed only if the links
    that bypass it already occur. Any other stays in the net, as a step that may repeat.
    """
    inputs, outputs, follows = relations.inputs, relations.outputs, set(relations.follows)
    loops, outer = set(relations.loops_one), {*relations.starts, *relations.ends}
    side_loops = {}
    for step in sorted(loops - outer):
        before, after = set(inputs[step]), set(outputs[step])
        sources, targets = sorted(before - after), sorted(after - before)
        bypassed = all((a, b) in follows for a in sources for b in targets)
        if sources and targets and bypassed and loops.isdisjoint(sources + targets):
            side_loops[step] = NetPlace(tuple(sources), tuple(targets))
    return side_loops


def _build_graph(steps: list[str], relations: Relations) -> list[int]:
    """Return the graph whose maximal cliques are the places, with a bit set for each vertex.

    Each step has two vertices: one as a source, and one as a target. Two vertices may share a place
    if they are unrelated steps on the same side, or causally related steps on opposite sides.
    """
    n, number = len(steps), {step: i for i, step in enumerate(steps)}
    unrelated = [((1 << n) - 1) ^ (1 << i) for i in range(n)]
    for a, b in relations.follows:
        if a in number and b in number:
            unrelated[number[a]] &= ~(1 << number[b])
            unrelated[number[b]] &= ~(1 << number[a])
    graph = unrelated + [others << n for others in unrelated]
    for a, b in relations.causal:
        if a in number and b in number:
            graph[number[a]] |= 1 << (n + number[b])
            graph[n + number[b]] |= 1 << number[a]
    return graph


def _iter_cliques(graph: list[int]) -> Iterator[int | None]:
    """Yield the maximal cliques that have a source and a target, by Bron and Kerbosch.

    Yield None and stop if the work exceeds `MAX_WORK`.
    """
    n, work = len(graph) // 2, 0
    for a in range(n):
        for b in _iter_bits(graph[a] >> n << n):
            # A clique is found once: from its first source and its first target.
            common, earlier = graph[a] & graph[b], ((1 << a) - 1) | ((1 << b) - (1 << n))
            pending = [(1 << a | 1 << b, common & ~earlier, common & earlier)]
            while pending:
                members, candidates, tried = pending.pop()
                if not candidates | tried:
                    yield members
                    continue
                work += (candidates | tried).bit_count()
                if work > MAX_WORK:
                    yield None
                    return
                left = (candidates & ~graph[pivot] for pivot in _iter_bits(candidates | tried))
                for i in _iter_bits(min(left, key=int.bit_count)):
                    pending.append((members | 1 << i, candidates & graph[i], tried & graph[i]))
                    candidates, tried = candidates ^ 1 << i, tried | 1 << i


def _iter_bits(members: int) -> Iterator[int]:
    """Yield the positions of the set bits."""
    while members:
        lowest = members & -members
        yield lowest.bit_length() - 1
        members ^= lowest
