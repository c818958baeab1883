"""A Petri net in PNML, as moves of tokens."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from .tokens import Move, Playable, Tokens, UnusableError

INVISIBLE = "$invisible$"  # how ProM and pm4py mark a silent transition


def petri_moves(root: Any) -> Playable:
    """Convert a PNML document to a token game."""
    nets = root.findall("{*}net")
    if len(nets) != 1:
        raise UnusableError(f"holds {len(nets)} Petri nets, not one")
    places = [place for place in nets[0].iter("{*}place") if place.get("id")]
    number = {place.get("id"): i for i, place in enumerate(places)}
    transitions = {transition.get("id"): transition for transition in nets[0].iter("{*}transition")}
    takes: dict[str, Tokens] = defaultdict(tuple)
    gives: dict[str, Tokens] = defaultdict(tuple)
    for arc in nets[0].iter("{*}arc"):
        source, target = arc.get("source"), arc.get("target")
        weight, kind = _text(arc, "inscription"), _text(arc, "arctype")
        if weight not in ("", "1") or kind not in ("", "normal"):
            raise UnusableError(
                f"uses what is not supported (the weight or kind of arc {arc.get('id')!r})"
            )
        if source in number and target in transitions:
            takes[target] = tuple({*takes[target], number[source]})
        elif source in transitions and target in number:
            gives[source] += (number[target],)
        else:
            raise UnusableError(f"has a loose end at the arc {arc.get('id')!r}")
    if free := [key for key in transitions if not takes[key]]:
        raise UnusableError(f"has the transition {free[0]!r}, which takes no token")
    marks = [_text(place, "initialMarking") for place in places]
    if "1" not in marks or set(marks) - {"", "0", "1"}:
        raise UnusableError("needs an initial marking, with at most one token in a place")
    moves = [
        Move(takes[key], gives[key], _task(transition)) for key, transition in transitions.items()
    ]
    step_kind = nets[0].find("{*}toolspecific[@tool='cbr']/{*}steps")
    start = tuple(i for i, mark in enumerate(marks) if mark == "1")
    return Playable([start], moves, None if step_kind is None else step_kind.text)


def _text(node: Any, label: str) -> str:
    return node.findtext(f"{{*}}{label}/{{*}}text", "").strip()


def _task(transition: Any) -> str | None:
    """Return the name of a transition, or None if it is silent."""
    silent = any(
        extension.get("activity") == INVISIBLE
        for extension in transition.iterfind("{*}toolspecific")
    )
    return None if silent else _text(transition, "name") or None
