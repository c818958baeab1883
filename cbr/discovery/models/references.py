"""Read a BPMN model or a Petri net in PNML, and find the links that it allows.

Both kinds of model become a `TokenGame`: a set of moves, each of which takes tokens from some flows
or places and puts tokens on others. Playing the game shows which tasks can directly follow each
other.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from cbr.discovery.relations import Link

MAX_STATES = 100_000
FEW_STATES = 2000  # a model that cbr wrote is read from its structure if it has more

Tokens = tuple[int, ...]  # the sorted numbers of the flows or places that hold a token
CBR_NAMESPACE = "urn:cbr:model"  # the namespace of the attributes that cbr adds to a model
_TASKS = {
    "task", "userTask", "serviceTask", "manualTask", "scriptTask", "sendTask", "receiveTask",
    "businessRuleTask", "callActivity",
}  # fmt: skip
_CHOICES = {"exclusiveGateway", "eventBasedGateway"}
_EVENTS = {"startEvent", "endEvent", "intermediateCatchEvent", "intermediateThrowEvent"}
_REPEATS = {"standardLoopCharacteristics", "multiInstanceLoopCharacteristics"}
_NODES = _TASKS | _CHOICES | _EVENTS | {"parallelGateway"}
_UNSUPPORTED = {
    "inclusiveGateway", "complexGateway", "subProcess", "adHocSubProcess", "transaction",
    "boundaryEvent", "linkEventDefinition", "compensateEventDefinition",
}  # fmt: skip
INVISIBLE = "$invisible$"  # how ProM and pm4py mark a silent transition


class TokenMove(NamedTuple):
    """One way in which a node or transition can fire. `task` is None if it is silent."""

    takes: Tokens
    gives: Tokens
    task: str | None


class TokenGame(NamedTuple):
    """A process model, reduced to the moves that its tokens can make."""

    starts: list[Tokens]  # the states in which a case can begin
    moves: list[TokenMove]
    steps: str | None  # the kind of step, in a model that cbr wrote


class UnusableModelError(Exception):
    """A model cannot serve as a reference. The message continues the name of its file."""


def parse_xml(path: Path) -> Any:
    """Parse an XML file without resolving entities, and return its root."""
    from lxml import etree

    parser = etree.XMLParser(resolve_entities=False, no_network=True)
    try:
        return etree.fromstring(path.read_bytes(), parser)
    except etree.XMLSyntaxError as error:
        raise UnusableModelError(f"is not XML ({error.msg})") from None


def find_model_links(model: TokenGame) -> set[Link]:
    """Return the pairs of tasks that can directly follow each other."""
    links = find_links_by_playing(model, FEW_STATES if model.steps else MAX_STATES)
    if links is None and not model.steps:
        raise UnusableModelError(f"has too many parallel branches (over {MAX_STATES:,} states)")
    return find_links_by_structure(model.moves) if links is None else links


def find_links_by_playing(model: TokenGame, max_states: int) -> set[Link] | None:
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
        for move, reached in _iter_successors(state, by_flow):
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


def _iter_successors(
    state: Tokens, by_flow: dict[int, list[TokenMove]]
) -> Iterator[tuple[TokenMove, Tokens]]:
    """Yield each move that a state enables, with the state that it leads to."""
    held = set(state)
    for move in (move for flow in held for move in by_flow[flow] if held.issuperset(move.takes)):
        tokens = list(state)
        for flow in move.takes:
            tokens.remove(flow)
        tokens += move.gives
        if any(tokens.count(flow) > 8 for flow in move.gives):
            raise UnusableModelError("piles up tokens, as a parallel split without its join does")
        yield move, tuple(sorted(tokens))


def find_links_by_structure(moves: list[TokenMove]) -> set[Link]:
    """Find the links of a sound, block-structured model, without visiting its states.

    After a task, tokens lie on its outflows and anywhere in the branches parallel to it. Silent
    moves spread them, and every task that they enable may follow.
    """
    by_flow = defaultdict(list)
    for move in moves:
        for flow in move.takes:
            by_flow[flow].append(move)
    concurrent, links = _find_concurrent_flows(moves, by_flow), set()
    for before in (move for move in moves if move.task):
        held = _find_concurrent_with(before, concurrent) | set(before.gives)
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


def _find_concurrent_flows(
    moves: list[TokenMove], by_flow: dict[int, list[TokenMove]]
) -> dict[int, set[int]]:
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


def _find_concurrent_with(move: TokenMove, concurrent: dict[int, set[int]]) -> set[int]:
    """Return the flows that can hold a token while a move fires."""
    return set.intersection(*(concurrent[flow] for flow in move.takes))


def read_bpmn(root: Any) -> TokenGame:
    """Convert a BPMN 2.0 document to a token game."""
    process = _find_process(root)
    _refuse_unsupported(process)
    return TokenGame(*_build_bpmn_moves(process), process.get(f"{{{CBR_NAMESPACE}}}steps"))


def _find_process(root: Any) -> Any:
    """Return the document's only process that has tasks."""
    processes = [
        process
        for process in root.iterfind("{*}process")
        if any(_get_tag(node) in _TASKS for node in process.iter())
    ]
    if len(processes) != 1:
        raise UnusableModelError(f"holds {len(processes)} BPMN processes with tasks, not one")
    return processes[0]


def _get_tag(node: Any) -> str:
    return node.tag.rpartition("}")[2] if isinstance(node.tag, str) else ""


def _get_name(node: Any) -> str:
    """Return a node's name, without the line breaks that modelling tools put in it.

    In a model that cbr wrote, the names are exactly those of the log, and stay as they are.
    """
    if node.getparent() is not None and node.getparent().get(f"{{{CBR_NAMESPACE}}}steps"):
        return node.get("name", "")
    return " ".join(node.get("name", "").split())


def _refuse_unsupported(process: Any) -> None:
    def describe(what: str, node: Any) -> str:
        return f"{what} {_get_name(node) or node.get('id')!r}"

    problems = [
        describe(_get_tag(node), node) for node in process.iter() if _get_tag(node) in _UNSUPPORTED
    ]
    problems += [
        describe("unnamed task", node)
        for node in process
        if _get_tag(node) in _TASKS and not _get_name(node)
    ]
    choices = {node.get("id") for node in process if _get_tag(node) in _CHOICES}
    problems += [
        describe("a condition without an exclusive gateway on the flow", flow)
        for flow in process.iterfind("{*}sequenceFlow")
        if flow.findtext("{*}conditionExpression", "").strip()
        and flow.get("sourceRef") not in choices
    ]
    if problems:
        raise UnusableModelError(f"uses what is not supported ({', '.join(problems)})")


def _build_bpmn_moves(process: Any) -> tuple[list[Tokens], list[TokenMove]]:
    """Return the states in which a case can begin, and the moves of all nodes."""
    nodes = {node.get("id"): node for node in process if _get_tag(node) in _NODES}
    inflows: dict[str, Tokens] = defaultdict(tuple)
    outflows: dict[str, Tokens] = defaultdict(tuple)
    for number, flow in enumerate(process.iterfind("{*}sequenceFlow")):
        if not {flow.get("sourceRef"), flow.get("targetRef")} <= nodes.keys():
            raise UnusableModelError(f"has a loose end at the flow {flow.get('id')!r}")
        outflows[flow.get("sourceRef")] += (number,)
        inflows[flow.get("targetRef")] += (number,)
    starts = [outflows[key] for key, node in nodes.items() if _get_tag(node) == "startEvent"]
    if not starts:
        raise UnusableModelError("has no start event")
    moves = (_iter_node_moves(node, inflows[key], outflows[key]) for key, node in nodes.items())
    return starts, [move for node_moves in moves for move in node_moves if move.takes]


def _iter_node_moves(node: Any, inflows: Tokens, outflows: Tokens) -> Iterator[TokenMove]:
    task = _get_name(node) if _get_tag(node) in _TASKS else None
    if _get_tag(node) == "parallelGateway":
        yield TokenMove(inflows, outflows, None)
        return
    for inflow in inflows:
        if _get_tag(node) in _CHOICES:
            yield from (TokenMove((inflow,), (outflow,), None) for outflow in outflows)
        else:
            yield TokenMove((inflow,), outflows, task)
        if any(_get_tag(child) in _REPEATS for child in node):
            yield TokenMove((inflow,), (inflow,), task)


def read_pnml(root: Any) -> TokenGame:
    """Convert a PNML document to a token game."""
    nets = root.findall("{*}net")
    if len(nets) != 1:
        raise UnusableModelError(f"holds {len(nets)} Petri nets, not one")
    places = [place for place in nets[0].iter("{*}place") if place.get("id")]
    number = {place.get("id"): i for i, place in enumerate(places)}
    transitions = {transition.get("id"): transition for transition in nets[0].iter("{*}transition")}
    takes: dict[str, Tokens] = defaultdict(tuple)
    gives: dict[str, Tokens] = defaultdict(tuple)
    for arc in nets[0].iter("{*}arc"):
        source, target = arc.get("source"), arc.get("target")
        weight, kind = _get_label(arc, "inscription"), _get_label(arc, "arctype")
        if weight not in ("", "1") or kind not in ("", "normal"):
            raise UnusableModelError(
                f"uses what is not supported (the weight or kind of arc {arc.get('id')!r})"
            )
        if source in number and target in transitions:
            takes[target] = tuple({*takes[target], number[source]})
        elif source in transitions and target in number:
            gives[source] += (number[target],)
        else:
            raise UnusableModelError(f"has a loose end at the arc {arc.get('id')!r}")
    if free := [key for key in transitions if not takes[key]]:
        raise UnusableModelError(f"has the transition {free[0]!r}, which takes no token")
    marks = [_get_label(place, "initialMarking") for place in places]
    if "1" not in marks or set(marks) - {"", "0", "1"}:
        raise UnusableModelError("needs an initial marking, with at most one token in a place")
    moves = [
        TokenMove(takes[key], gives[key], _get_transition_task(transition))
        for key, transition in transitions.items()
    ]
    step_kind = nets[0].find("{*}toolspecific[@tool='cbr']/{*}steps")
    start = tuple(i for i, mark in enumerate(marks) if mark == "1")
    return TokenGame([start], moves, None if step_kind is None else step_kind.text)


def _get_label(node: Any, label: str) -> str:
    return node.findtext(f"{{*}}{label}/{{*}}text", "").strip()


def _get_transition_task(transition: Any) -> str | None:
    """Return the name of a transition, or None if it is silent."""
    silent = any(
        extension.get("activity") == INVISIBLE
        for extension in transition.iterfind("{*}toolspecific")
    )
    return None if silent else _get_label(transition, "name") or None
