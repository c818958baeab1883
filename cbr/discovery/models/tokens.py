"""The footprint of a model, from the moves that its tokens can make."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from cbr.discovery.relations import Link

MOST_STATES = 100_000
FEW_STATES = 2000  # a model that cbr wrote is read from its structure if it has more

Tokens = tuple[int, ...]  # the sorted numbers of the flows or places that hold a token


class Move(NamedTuple):
    """One way in which a node or transition can fire. `task` is None if it is silent."""

    takes: Tokens
    gives: Tokens
    task: str | None


class Playable(NamedTuple):
    """A process model, reduced to the moves that its tokens can make."""

    starts: list[Tokens]  # the states in which a case can begin
    moves: list[Move]
    steps: str | None  # the kind of step, in a model that cbr wrote


class UnusableError(Exception):
    """A model cannot serve as a reference. The message continues the name of its file."""


def parsed(path: Path) -> Any:
    """Parse an XML file without resolving entities, and return its root."""
    from lxml import etree

    parser = etree.XMLParser(resolve_entities=False, no_network=True)
    try:
        return etree.fromstring(path.read_bytes(), parser)
    except etree.XMLSyntaxError as error:
        raise UnusableError(f"is not XML ({error.msg})") from None


def links_of(model: Playable) -> set[Link]:
    """Return the pairs of tasks that can directly follow each other."""
    links = play(model, FEW_STATES if model.steps else MOST_STATES)
    if links is None and not model.steps:
        raise UnusableError(f"has too many parallel branches (over {MOST_STATES:,} states)")
    return by_structure(model.moves) if links is None else links


def play(model: Playable, max_states: int) -> set[Link] | None:
    """Find the links by visiting every state. Return None if there are over `max_states`.

    Each state collects the tasks that may have been the last before it, until nothing more is
    added.
    """
    by_flow = defaultdict(list)
    for move in model.moves:
        by_flow[move.takes[0]].append(move)
    last: dict[Tokens, set[str]] = {state: set() for state in model.starts}
    pending, waiting = deque(last), set(last)
    before: dict[str, set[str]] = defaultdict(set)
    while pending:
        state = pending.popleft()
        waiting.remove(state)
        for move, reached in _successors(state, by_flow):
            if move.task:
                before[move.task] |= last[state]
            carried = {move.task} if move.task else last[state]
            if reached not in last or not carried <= last[reached]:
                last.setdefault(reached, set()).update(carried)
                if reached not in waiting:
                    waiting.add(reached)
                    pending.append(reached)
        if len(last) > max_states:
            return None
    return {(a, b) for b, tasks in before.items() for a in tasks}


def _successors(state: Tokens, by_flow: dict[int, list[Move]]) -> Iterator[tuple[Move, Tokens]]:
    """Yield each move that a state enables, with the state that it leads to."""
    held = set(state)
    for move in (move for flow in held for move in by_flow[flow] if held.issuperset(move.takes)):
        tokens = list(state)
        for flow in move.takes:
            tokens.remove(flow)
        tokens += move.gives
        if any(tokens.count(flow) > 8 for flow in move.gives):
            raise UnusableError("piles up tokens, as a parallel split without its join does")
        yield move, tuple(sorted(tokens))


def by_structure(moves: list[Move]) -> set[Link]:
    """Find the links of a sound, block-structured model, without visiting its states.

    After a task, tokens lie on its outflows and anywhere in the branches parallel to it. Silent
    moves spread them, and every task that they enable may follow.
    """
    by_flow = defaultdict(list)
    for move in moves:
        for flow in move.takes:
            by_flow[flow].append(move)
    concurrent, links = _beside(moves, by_flow), set()
    for before in (move for move in moves if move.task):
        held = _beside_move(before, concurrent) | set(before.gives)
        pending = list(held)
        while pending:
            for move in (
                candidate
                for candidate in by_flow[pending.pop()]
                if held.issuperset(candidate.takes)
            ):
                if move.task and before.task:
                    links.add((before.task, move.task))
                else:
                    pending += set(move.gives) - held
                    held.update(move.gives)
    return links


def _beside(moves: list[Move], by_flow: dict[int, list[Move]]) -> dict[int, set[int]]:
    """Return the flows that can hold a token at the same time as each flow.

    This is the fixed-point algorithm of Kovalyov and Esparza.
    """
    concurrent: dict[int, set[int]] = defaultdict(set)
    pending = [(a, b) for move in moves for a in move.gives for b in move.gives if a != b]
    while pending:
        a, b = pending.pop()
        if b not in concurrent[a]:
            concurrent[a].add(b)
            pending.append((b, a))
            for move in (
                candidate for candidate in by_flow[b] if concurrent[a].issuperset(candidate.takes)
            ):
                pending += [(a, flow) for flow in move.gives]
    return concurrent


def _beside_move(move: Move, concurrent: dict[int, set[int]]) -> set[int]:
    """Return the flows that can hold a token while a move fires."""
    return set.intersection(*(concurrent[flow] for flow in move.takes))
