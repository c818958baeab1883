"""`Counts`: all that discovery takes from a log. The counts of disjoint cases add up exactly."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbr.cases.steps import encode_column, encode_steps
from cbr.data.columns import Ints, places, single, strings, to_arrow, to_numpy
from cbr.data.infer.zones import SECOND
from cbr.data.log import EventLog
from cbr.kernels.backends import Backend
from cbr.kernels.count import count
from cbr.kernels.count.pairs import Events, Pairs, summed
from cbr.sla.clock import Clock

SCHEMA = pa.schema(
    [(name, pa.string()) for name in ("kind", "from", "to")]
    + [(name, pa.int64()) for name in ("count", "wait_s", "wait_us")]
)
_OF_STEPS = ("occurrences", "starts", "ends")
_OF_LINKS = ("flow", "triples")
_OF_RESOURCES = ("handover", "together")


@dataclass(frozen=True, eq=False)
class Counts:
    """How often each step, link and pair of resources occurs in a log.

    A pair has the key `a * len(names) + b`, where `names` is the sorted list of steps or of
    resources.
    """

    steps: list[str]
    resources: list[str]
    occurrences: Ints  # of each step
    starts: Ints  # the cases that begin with each step
    ends: Ints
    flow: Pairs
    triples: Pairs
    handover: Pairs
    together: Pairs

    @staticmethod
    def of(
        log: EventLog, with_lifecycle: bool, backend: Backend = "auto", clock: Clock | None = None
    ) -> Counts:
        """Count a log. Waits are measured on `clock`."""
        codes, names = encode_steps(log, with_lifecycle)
        resource_codes, resources = encode_column(log, "resource")
        step_events = Events(log.offsets, codes, len(names))
        resource_events = Events(log.offsets, resource_codes, len(resources))
        chosen = (codes, codes[log.offsets[:-1]], codes[log.offsets[1:] - 1])
        occurrences, starts, ends = (
            np.bincount(step_codes, minlength=len(names)) for step_codes in chosen
        )
        timed = step_events._replace(time_us=(clock or Clock()).read(log.time_us))
        return Counts(
            names, resources, occurrences, starts, ends,
            flow=count("flow", timed, backend),
            triples=count("triple", step_events, backend),
            handover=count("handover", resource_events, backend),
            together=count("together", resource_events, backend),
        )  # fmt: skip

    @staticmethod
    def merge(parts: Iterable[Counts]) -> Counts:
        """Add up the counts of disjoint sets of cases."""
        tables = [SCHEMA.empty_table(), *(part.to_rows() for part in parts)]
        return Counts.from_rows(pa.concat_tables(tables))

    @property
    def cases(self) -> int:
        return int(self.starts.sum())

    def table(self, kind: str) -> pa.Table:
        """Return one kind of pair with names, commonest first. The flow also has `mean_wait_s`."""
        pairs: Pairs = getattr(self, kind)
        columns = {**self._ends(kind), "count": to_arrow(pairs.counts)}
        if kind == "flow":
            columns["mean_wait_s"] = to_arrow(mean_wait_s(pairs))
        return pa.table(columns).take(to_arrow(np.argsort(-pairs.counts, kind="stable")))

    def to_rows(self) -> pa.Table:
        """Return all counts as one table with `SCHEMA`.

        Any engine can merge such tables, by summing the rows that agree in kind, from and to.
        """
        names, zeros = strings(self.steps), np.zeros(len(self.steps), np.int64)
        parts = [(kind, names, names, getattr(self, kind), zeros, zeros) for kind in _OF_STEPS]
        for kind in _OF_LINKS + _OF_RESOURCES:
            ends, pairs = self._ends(kind), getattr(self, kind)
            parts.append(
                (kind, ends["from"], ends["to"], pairs.counts, pairs.wait_s, pairs.wait_us)
            )
        return pa.concat_tables(
            pa.table([pa.repeat(kind, len(a)), a, b, *map(to_arrow, sums)], schema=SCHEMA)
            for kind, a, b, *sums in parts
        )

    @staticmethod
    def from_rows(rows: pa.Table) -> Counts:
        """Read a table from `to_rows`, adding up repeated rows."""
        rows = rows.select(SCHEMA.names).cast(SCHEMA)
        by_kind = {
            kind: rows.filter(pc.equal(rows["kind"], kind))
            for kind in _OF_STEPS + _OF_LINKS + _OF_RESOURCES
        }
        names, resources = _names(by_kind["occurrences"]), _names(by_kind["handover"])
        occurrences, starts, ends = (_pairs(by_kind[kind], names).counts for kind in _OF_STEPS)
        return Counts(
            names.to_pylist(), resources.to_pylist(), occurrences, starts, ends,
            *(_pairs(by_kind[kind], names) for kind in _OF_LINKS),
            *(_pairs(by_kind[kind], resources) for kind in _OF_RESOURCES),
        )  # fmt: skip

    def _ends(self, kind: str) -> dict[str, pa.StringArray]:
        """Return the `from` and `to` names of one kind of pair."""
        names = strings(self.resources if kind in _OF_RESOURCES else self.steps)
        a, b = np.divmod(getattr(self, kind).keys, max(len(names), 1))
        return {"from": names.take(to_arrow(a)), "to": names.take(to_arrow(b))}


def mean_wait_s(flow: Pairs) -> np.ndarray:
    """Return the mean wait on each link."""
    return (flow.wait_s + flow.wait_us / SECOND) / flow.counts


def named(keys: Ints, names: list[str]) -> list[tuple[str, str]]:
    """Convert keys of pairs to pairs of names."""
    return [(names[key // len(names)], names[key % len(names)]) for key in keys.tolist()]


def _names(rows: pa.Table) -> pa.StringArray:
    return pc.unique(pa.concat_arrays([single(rows["from"]), single(rows["to"])])).sort()


def _pairs(rows: pa.Table, names: pa.StringArray) -> Pairs:
    a, b = (places(single(rows[end]), names).astype(np.int64) for end in ("from", "to"))
    return summed(
        [Pairs(a * len(names) + b, *(to_numpy(rows[column]) for column in SCHEMA.names[3:]))]
    )
