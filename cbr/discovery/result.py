"""`Discovery`, the result of process discovery, and the formats in which it is saved."""

from __future__ import annotations

import json
import logging
import os
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa

from cbr.cases import steps
from cbr.data.errors import InputError, Message, Option
from cbr.data.export import write_text
from cbr.data.log import EventLog
from cbr.data.text import sanitize
from cbr.sla.clock import Clock

from .conformance import ConformanceResult, ReferenceFootprint, compute_case_conformance
from .counts import LogCounts, decode_keys
from .groups import GroupFootprints, LinkDifference
from .models.gateways import AlphaNet, Gateway
from .models.inductive import ProcessTree, mine_tree
from .models.variants import Variants
from .relations import Relations
from .render.model_files import to_bpmn, to_pnml
from .render.process_map import to_dot, to_svg

SUFFIXES = (".svg", ".dot", ".pnml", ".bpmn", ".json")


class Discovery:
    """What `cbr.discover` found in a log: its flow, handovers, relations and conformance.

    Tables are Arrow tables. Most results are computed from the counts when they are first used.
    Only `cases`, `groups` and the process model need the events themselves.

    Attributes:
        case_count: The number of cases.
        event_count: The number of events that count as steps.
        step_kind: What a step is: "activity", "lifecycle" or "complete".
        min_count: How often a link must occur to count in the relations, the map and the
            conformance.
        reference: The name of the reference that conformance is measured against.
        backend: The backend that counted the log.

    Example:
        >>> paths = cbr.generate("orders.csv", 200)
        >>> discovery = cbr.discover("orders.csv")
        >>> discovery.case_count
        200
        >>> discovery.flow.column_names
        ['from', 'to', 'count', 'mean_wait_s']
        >>> discovery.relations.ends
        ['Deliver']
        >>> discovery.save("orders.json")
    """

    def __init__(
        self,
        counts: LogCounts,
        step_kind: str,
        backend: str = "serial",
        min_count: int = 1,
        reference: ReferenceFootprint | None = None,
        log: EventLog | None = None,
        groups: GroupFootprints | None = None,
        clock: Clock | None = None,
        variants: Callable[[], Variants] | None = None,
        noise: float = 0.0,
    ) -> None:
        self._variants, self._noise = variants, noise
        self._counts, self._log, self._groups = counts, log, groups
        self._reference = reference or ReferenceFootprint.from_frequent_links(counts)
        self._clock = clock or Clock()
        self.step_kind, self.backend, self.min_count = step_kind, backend, min_count
        self.reference = self._reference.name
        self.case_count, self.event_count = counts.cases, int(counts.occurrences.sum())

    def __repr__(self) -> str:
        return f"<Discovery of {len(self._counts.steps):,} steps in {self.case_count:,} cases>"

    @property
    def steps(self) -> dict[str, int]:
        """How often each step occurs."""
        return dict(zip(self._counts.steps, self._counts.occurrences.tolist(), strict=True))

    @property
    def flow(self) -> pa.Table:
        """Which step directly follows which: `from`, `to`, `count` and `mean_wait_s`."""
        return self._counts.to_table("flow")

    @property
    def triples(self) -> pa.Table:
        """How often a case goes `from` a step `to` another and straight back."""
        return self._counts.to_table("triples")

    @property
    def handover(self) -> pa.Table:
        """How often work passes `from` one resource `to` the next, which may be the same."""
        return self._counts.to_table("handover")

    @property
    def together(self) -> pa.Table:
        """In how many cases two resources both work. Each pair is listed once."""
        return self._counts.to_table("together")

    @cached_property
    def relations(self) -> Relations:
        """The alpha+ relations between the steps: causal, parallel, and short loops."""
        return Relations.from_counts(self._counts, self.min_count, "serial")

    @property
    def gateways(self) -> list[Gateway]:
        """The exclusive and parallel splits and joins that follow from the relations."""
        return self._net.gateways

    @property
    def gateways_complete(self) -> bool:
        """Whether `gateways` lists them all. It is False if there were too many."""
        return self._net.complete

    @cached_property
    def conformance(self) -> ConformanceResult:
        """How well the whole log agrees with the reference."""
        flow = self._counts.flow
        kept = flow.counts >= self.min_count
        links = zip(
            decode_keys(flow.keys[kept], self._counts.steps),
            flow.counts[kept].tolist(),
            strict=True,
        )
        return ConformanceResult.from_links(dict(links), self._reference)

    @cached_property
    def cases(self) -> pa.Table | None:
        """Each `case`, with its `cosine` to the reference and its `unexpected` links.

        It is None if the log was counted on Spark.
        """
        if self._log is None:
            return None
        codes, names = steps.encode_steps(self._log, self.step_kind == "lifecycle")
        return compute_case_conformance(self._log, codes, names, self._reference)

    @property
    def groups(self) -> pa.Table | None:
        """A row for each group, or None unless `by` or `window` was given."""
        return self._groups.table if self._groups else None

    def group_conformance(self, row: int) -> ConformanceResult:
        """Return how well one group agrees with the reference.

        Args:
            row: The index of the group's row in `groups`.
        """
        groups = self._require_groups()
        return groups.compute_conformance(range(groups.table.num_rows)[row])

    def group_differences(self, row: int) -> list[LinkDifference]:
        """Return the links that one group takes more or less often than the others.

        There are at most five, the largest difference first.

        Args:
            row: The index of the group's row in `groups`.
        """
        groups = self._require_groups()
        return groups.link_counts.find_differences(range(groups.table.num_rows)[row])

    def _require_groups(self) -> GroupFootprints:
        if self._groups is None:
            raise InputError("there are no groups: give ", Option("by"), " or ", Option("window"))
        return self._groups

    def to_dict(self, cases: bool = False) -> dict[str, Any]:
        """Return the results as plain data, in the form of the JSON file.

        Args:
            cases: Whether to include the conformance of each case.
        """
        conformance = {"reference": self.reference, **self.conformance.to_dict()}
        if cases and self.cases is not None:
            conformance["cases"] = self.cases.to_pylist()
        return {
            "cases": self.case_count,
            "events": self.event_count,
            "backend": self.backend,
            "step_kind": self.step_kind,
            "min_count": self.min_count,
            "steps": self.steps,
            **{
                kind: self._counts.to_table(kind).to_pylist()
                for kind in ("flow", "triples", "handover", "together")
            },
            "relations": self.relations.to_dict(),
            "places": [
                {"from": list(sources), "to": list(targets)}
                for sources, targets in self._net.places
            ],
            "gateways": [
                {"kind": kind, "from": list(sources), "to": list(targets)}
                for kind, sources, targets in self.gateways
            ],
            "gateways_complete": self.gateways_complete,
            "conformance": conformance,
            "groups": self._groups.to_dicts() if self._groups else [],
        }

    def to_svg(self, open_cases: Mapping[str, int] | None = None) -> str:
        """Return the process map as SVG. A large map leaves out rare steps and links.

        Args:
            open_cases: Numbers to show as badges, by the name of their step.
        """
        return to_svg(self._counts, self.min_count, open_cases, self._clock)

    def _repr_svg_(self) -> str:
        return self.to_svg()

    def to_pandas(self) -> Any:
        """Return `flow` as a pandas DataFrame. Each other table has its own `to_pandas`."""
        return self.flow.to_pandas()

    def to_dot(self) -> str:
        """Return the whole process map in Graphviz's DOT language."""
        return to_dot(self._counts, self.min_count, self._clock)

    def to_pnml(self) -> str:
        """Return the process model as a sound Petri net in PNML.

        The model is found by inductive mining, from the finished cases.
        """
        return to_pnml(self._tree, self.step_kind)

    def to_bpmn(self) -> str:
        """Return the same model as `to_pnml` in BPMN 2.0, with a diagram."""
        return to_bpmn(self._tree, self.step_kind)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the map, the model or all results to a file.

        Args:
            path: The file, whose suffix chooses the format: .svg or .dot for the map, .pnml or
                .bpmn for the model, or .json. The last three can serve as a `reference` later.
        """
        kind = _get_format(path)
        if kind == "json":
            text = json.dumps(self.to_dict(), indent=2) + "\n"
        else:
            text = getattr(self, f"to_{kind}")()
        write_text(path, text)

    @cached_property
    def _tree(self) -> ProcessTree:
        if self._variants is None:
            raise InputError("the cases take too many different paths to be mined on one machine")
        variants = self._variants()
        if not len(variants.cases):
            raise InputError("no case has finished, so there is no model: see ", Option("end"))
        logging.getLogger("cbr").info("mining %s finished cases", f"{variants.cases.sum():,}")
        return mine_tree(variants, self._noise)

    @cached_property
    def _net(self) -> AlphaNet:
        net = AlphaNet.from_relations(self.relations)
        if not net.complete:
            logging.getLogger("cbr").warning(
                Message(
                    f"the search for gateways hit its bound at {len(net.places)} places, so the "
                    "model is incomplete; drop rare links with ",
                    Option("min_count"),
                    " or ",
                    Option("min_share"),
                )
            )
        return net


def _get_format(path: str | os.PathLike[str]) -> str:
    """Return the format that a file's suffix names, or raise `InputError`."""
    suffix = Path(path).suffix.lower()
    if suffix not in SUFFIXES:
        name = sanitize(os.fspath(path))
        raise InputError(f"cannot write {name}: give a name ending in {', '.join(SUFFIXES)}")
    return suffix[1:]
