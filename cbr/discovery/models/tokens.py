"""The footprint of a model, from the moves that its tokens can make."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from cbr.discovery.relations import Link

MOST_STATES = 100_000
FEW_STATES = 2000  # a model of ours with more is read from its structure

Tokens = tuple[int, ...]  # the numbers of the flows or places that hold one, sorted


class Move(NamedTuple):
    takes: Tokens
    gives: Tokens
    task: str | None


class Playable(NamedTuple):
    starts: list[Tokens]  # the states in which a case can begin
    moves: list[Move]
    steps: str | None  # what a step is, in a model that we wrote


class UnusableError(Exception):
    """Why a model cannot be a reference."""


def parsed(path: Path) -> Any:
    from lxml import etree

    parser = etree.XMLParser(resolve_entities=False, no_network=True)
    try:
        return etree.fromstring(path.read_bytes(), parser)
    except etree.XMLSyntaxError as error:
        raise UnusableError(f"is not XML ({error.msg})") from None


def links_of(model: Playable) -> set[Link]:
    """The pairs of tasks that can directly follow each other."""
    links = play(model, FEW_STATES if model.steps else MOST_STATES)
    if links is None and not model.steps:
        raise UnusableError(f"has too many parallel branches (over {MOST_STATES:,} states)")
    return by_structure(model.moves) if links is None else links


def play(model: Playable, most_states: int) -> set[Link] | None:
    """Carry to each state the tasks that may have been the last, until nothing is added."""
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
        if len(last) > most_states:
            return None
    return {(a, b) for b, tasks in before.items() for a in tasks}


def _successors(state: Tokens, by_flow: dict[int, list[Move]]) -> Iterator[tuple[Move, Tokens]]:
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
    """For a sound model of nested blocks. After a task, tokens lie on its outflows and anywhere in
    the branches beside it; silent moves spread them, and the tasks that they enable may follow."""
    by_flow = defaultdict(list)
    for move in moves:
        for flow in move.takes:
            by_flow[flow].append(move)
    beside, links = _beside(moves, by_flow), set()
    for before in (move for move in moves if move.task):
        held = _beside_move(before, beside) | set(before.gives)
        pending = list(held)
        while pending:
            for move in (one for one in by_flow[pending.pop()] if held.issuperset(one.takes)):
                if move.task and before.task:
                    links.add((before.task, move.task))
                else:
                    pending += set(move.gives) - held
                    held.update(move.gives)
    return links


def _beside(moves: list[Move], by_flow: dict[int, list[Move]]) -> dict[int, set[int]]:
    """Which flows can hold tokens at once, by the fixed point of Kovalyov and Esparza."""
    beside: dict[int, set[int]] = defaultdict(set)
    pending = [(a, b) for move in moves for a in move.gives for b in move.gives if a != b]
    while pending:
        a, b = pending.pop()
        if b not in beside[a]:
            beside[a].add(b)
            pending.append((b, a))
            for move in (one for one in by_flow[b] if beside[a].issuperset(one.takes)):
                pending += [(a, flow) for flow in move.gives]
    return beside


def _beside_move(move: Move, beside: dict[int, set[int]]) -> set[int]:
    return set.intersection(*(beside[flow] for flow in move.takes))
