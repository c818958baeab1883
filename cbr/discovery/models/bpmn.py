"""A BPMN 2.0 model, as moves of tokens."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from .tokens import Move, Playable, Tokens, UnusableError

OURS = "urn:cbr:model"  # the namespace of the attributes that cbr adds to a model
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


def bpmn_moves(root: Any) -> Playable:
    """Convert a BPMN 2.0 document to a token game."""
    process = _process(root)
    _refuse_unsupported(process)
    return Playable(*_moves(process), process.get(f"{{{OURS}}}steps"))


def _process(root: Any) -> Any:
    """Return the document's only process that has tasks."""
    processes = [
        process
        for process in root.iterfind("{*}process")
        if any(_tag(node) in _TASKS for node in process.iter())
    ]
    if len(processes) != 1:
        raise UnusableError(f"holds {len(processes)} BPMN processes with tasks, not one")
    return processes[0]


def _tag(node: Any) -> str:
    return node.tag.rpartition("}")[2] if isinstance(node.tag, str) else ""


def _name(node: Any) -> str:
    """Return a node's name, without the line breaks that modelling tools put in it.

    In a model that cbr wrote, the names are exactly those of the log, and stay as they are.
    """
    if node.getparent() is not None and node.getparent().get(f"{{{OURS}}}steps"):
        return node.get("name", "")
    return " ".join(node.get("name", "").split())


def _refuse_unsupported(process: Any) -> None:
    def describe(what: str, node: Any) -> str:
        return f"{what} {_name(node) or node.get('id')!r}"

    problems = [describe(_tag(node), node) for node in process.iter() if _tag(node) in _UNSUPPORTED]
    problems += [
        describe("unnamed task", node)
        for node in process
        if _tag(node) in _TASKS and not _name(node)
    ]
    choices = {node.get("id") for node in process if _tag(node) in _CHOICES}
    problems += [
        describe("a condition without an exclusive gateway on the flow", flow)
        for flow in process.iterfind("{*}sequenceFlow")
        if flow.findtext("{*}conditionExpression", "").strip()
        and flow.get("sourceRef") not in choices
    ]
    if problems:
        raise UnusableError(f"uses what is not supported ({', '.join(problems)})")


def _moves(process: Any) -> tuple[list[Tokens], list[Move]]:
    """Return the states in which a case can begin, and the moves of all nodes."""
    nodes = {node.get("id"): node for node in process if _tag(node) in _NODES}
    inflows: dict[str, Tokens] = defaultdict(tuple)
    outflows: dict[str, Tokens] = defaultdict(tuple)
    for number, flow in enumerate(process.iterfind("{*}sequenceFlow")):
        if not {flow.get("sourceRef"), flow.get("targetRef")} <= nodes.keys():
            raise UnusableError(f"has a loose end at the flow {flow.get('id')!r}")
        outflows[flow.get("sourceRef")] += (number,)
        inflows[flow.get("targetRef")] += (number,)
    starts = [outflows[key] for key, node in nodes.items() if _tag(node) == "startEvent"]
    if not starts:
        raise UnusableError("has no start event")
    moves = (_node_moves(node, inflows[key], outflows[key]) for key, node in nodes.items())
    return starts, [move for node_moves in moves for move in node_moves if move.takes]


def _node_moves(node: Any, inflows: Tokens, outflows: Tokens) -> Iterator[Move]:
    task = _name(node) if _tag(node) in _TASKS else None
    if _tag(node) == "parallelGateway":
        yield Move(inflows, outflows, None)
        return
    for inflow in inflows:
        if _tag(node) in _CHOICES:
            yield from (Move((inflow,), (outflow,), None) for outflow in outflows)
        else:
            yield Move((inflow,), outflows, task)
        if any(_tag(child) in _REPEATS for child in node):
            yield Move((inflow,), (inflow,), task)
