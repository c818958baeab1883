"""The footprint of a BPMN 2.0 model, found by playing its tokens through every reachable state."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from cbr.data.errors import InputError, Option
from cbr.discovery.relations import Link

MOST_STATES = 100_000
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

Tokens = tuple[int, ...]  # the numbers of the sequence flows that hold one, sorted


class _Move(NamedTuple):
    takes: Tokens
    gives: Tokens
    task: str | None


class _Unusable(Exception):
    """Why a model cannot be a reference."""


def model_links(path: Path) -> set[Link]:
    """The pairs of tasks that can directly follow each other."""
    try:
        process = _process(path)
        _refuse_unsupported(process)
        return _play(*_moves(process))
    except _Unusable as error:
        raise InputError(
            f"{path.name} {error}: give ",
            Option("reference"),
            " a model of named tasks with exclusive and parallel gateways, or a log",
        ) from None


def _process(path: Path) -> Any:
    from lxml import etree

    parser = etree.XMLParser(resolve_entities=False, no_network=True)
    try:
        root = etree.fromstring(path.read_bytes(), parser)
    except etree.XMLSyntaxError as error:
        raise _Unusable(f"is not XML ({error.msg})") from None
    processes = [
        process
        for process in root.iterfind("{*}process")
        if any(_tag(node) in _TASKS for node in process.iter())
    ]
    if len(processes) != 1:
        raise _Unusable(f"holds {len(processes)} BPMN processes with tasks, not one")
    return processes[0]


def _tag(node: Any) -> str:
    return node.tag.rpartition("}")[2] if isinstance(node.tag, str) else ""


def _name(node: Any) -> str:
    """Modellers break lines inside names."""
    return " ".join(node.get("name", "").split())


def _refuse_unsupported(process: Any) -> None:
    def shown(what: str, node: Any) -> str:
        return f"{what} {_name(node) or node.get('id')!r}"

    found = [shown(_tag(node), node) for node in process.iter() if _tag(node) in _UNSUPPORTED]
    found += [shown("unnamed task", n) for n in process if _tag(n) in _TASKS and not _name(n)]
    choices = {node.get("id") for node in process if _tag(node) in _CHOICES}
    found += [
        shown("a condition without an exclusive gateway on the flow", flow)
        for flow in process.iterfind("{*}sequenceFlow")
        if flow.findtext("{*}conditionExpression", "").strip()
        and flow.get("sourceRef") not in choices
    ]
    if found:
        raise _Unusable(f"uses what is not supported ({', '.join(found)})")


def _moves(process: Any) -> tuple[list[Tokens], list[_Move]]:
    """The states in which a case can begin, and what each node does to tokens."""
    nodes = {node.get("id"): node for node in process if _tag(node) in _NODES}
    inflows: dict[str, Tokens] = defaultdict(tuple)
    outflows: dict[str, Tokens] = defaultdict(tuple)
    for number, flow in enumerate(process.iterfind("{*}sequenceFlow")):
        if not {flow.get("sourceRef"), flow.get("targetRef")} <= nodes.keys():
            raise _Unusable(f"has a loose end at the flow {flow.get('id')!r}")
        outflows[flow.get("sourceRef")] += (number,)
        inflows[flow.get("targetRef")] += (number,)
    starts = [outflows[key] for key, node in nodes.items() if _tag(node) == "startEvent"]
    if not starts:
        raise _Unusable("has no start event")
    moves = (_node_moves(node, inflows[key], outflows[key]) for key, node in nodes.items())
    return starts, [move for some in moves for move in some if move.takes]


def _node_moves(node: Any, inflows: Tokens, outflows: Tokens) -> Iterator[_Move]:
    task = _name(node) if _tag(node) in _TASKS else None
    if _tag(node) == "parallelGateway":
        yield _Move(inflows, outflows, None)
        return
    for inflow in inflows:
        if _tag(node) in _CHOICES:
            yield from (_Move((inflow,), (outflow,), None) for outflow in outflows)
        else:
            yield _Move((inflow,), outflows, task)
        if any(_tag(child) in _REPEATS for child in node):
            yield _Move((inflow,), (inflow,), task)


def _play(starts: list[Tokens], moves: list[_Move]) -> set[Link]:
    """Carry to each state the tasks that may have been the last, until nothing is added."""
    by_flow = defaultdict(list)
    for move in moves:
        by_flow[move.takes[0]].append(move)
    last: dict[Tokens, set[str]] = {state: set() for state in starts}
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
        if len(last) > MOST_STATES:
            raise _Unusable(f"has too many parallel branches (over {MOST_STATES:,} states)")
    return {(a, b) for b, tasks in before.items() for a in tasks}


def _successors(state: Tokens, by_flow: dict[int, list[_Move]]) -> Iterator[tuple[_Move, Tokens]]:
    held = set(state)
    for move in (move for flow in held for move in by_flow[flow] if held.issuperset(move.takes)):
        tokens = list(state)
        for flow in move.takes:
            tokens.remove(flow)
        tokens += move.gives
        if any(tokens.count(flow) > 8 for flow in move.gives):
            raise _Unusable("piles up tokens, as a parallel split without its join does")
        yield move, tuple(sorted(tokens))
