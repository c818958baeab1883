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
    """Pairs are keyed `a * len(names) + b`, in the sorted names of steps or of resources."""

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
        codes, names = encode_steps(log, with_lifecycle)
        people, resources = encode_column(log, "resource")
        work = Events(log.offsets, codes, len(names))
        staff = Events(log.offsets, people, len(resources))
        chosen = (codes, codes[log.offsets[:-1]], codes[log.offsets[1:] - 1])
        occurrences, starts, ends = (np.bincount(some, minlength=len(names)) for some in chosen)
        timed = work._replace(time_us=(clock or Clock()).read(log.time_us))
        return Counts(
            names, resources, occurrences, starts, ends,
            flow=count("flow", timed, backend),
            triples=count("triple", work, backend),
            handover=count("handover", staff, backend),
            together=count("together", staff, backend),
        )  # fmt: skip

    @staticmethod
    def merge(parts: Iterable[Counts]) -> Counts:
        """The counts of all the parts' cases together."""
        tables = [SCHEMA.empty_table(), *(part.to_rows() for part in parts)]
        return Counts.from_rows(pa.concat_tables(tables))

    @property
    def cases(self) -> int:
        return int(self.starts.sum())

    def table(self, kind: str) -> pa.Table:
        """One kind of pair by name, commonest first. The flow has its `mean_wait_s` too."""
        pairs: Pairs = getattr(self, kind)
        columns = {**self._ends(kind), "count": to_arrow(pairs.counts)}
        if kind == "flow":
            columns["mean_wait_s"] = to_arrow(mean_wait_s(pairs))
        return pa.table(columns).take(to_arrow(np.argsort(-pairs.counts, kind="stable")))

    def to_rows(self) -> pa.Table:
        """A table of `SCHEMA`. Rows that agree in kind, from and to may be summed by any engine."""
        names, none = strings(self.steps), np.zeros(len(self.steps), np.int64)
        parts = [(kind, names, names, getattr(self, kind), none, none) for kind in _OF_STEPS]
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
        """The reverse of `to_rows`, which adds up repeated rows."""
        rows = rows.select(SCHEMA.names).cast(SCHEMA)
        of = {
            kind: rows.filter(pc.equal(rows["kind"], kind))
            for kind in _OF_STEPS + _OF_LINKS + _OF_RESOURCES
        }
        names, resources = _names(of["occurrences"]), _names(of["handover"])
        occurrences, starts, ends = (_pairs(of[kind], names).counts for kind in _OF_STEPS)
        return Counts(
            names.to_pylist(), resources.to_pylist(), occurrences, starts, ends,
            *(_pairs(of[kind], names) for kind in _OF_LINKS),
            *(_pairs(of[kind], resources) for kind in _OF_RESOURCES),
        )  # fmt: skip

    def _ends(self, kind: str) -> dict[str, pa.StringArray]:
        names = strings(self.resources if kind in _OF_RESOURCES else self.steps)
        a, b = np.divmod(getattr(self, kind).keys, max(len(names), 1))
        return {"from": names.take(to_arrow(a)), "to": names.take(to_arrow(b))}


def mean_wait_s(flow: Pairs) -> np.ndarray:
    return (flow.wait_s + flow.wait_us / SECOND) / flow.counts


def named(keys: Ints, names: list[str]) -> list[tuple[str, str]]:
    """Keys of pairs as pairs of names."""
    return [(names[key // len(names)], names[key % len(names)]) for key in keys.tolist()]


def _names(rows: pa.Table) -> pa.StringArray:
    return pc.unique(pa.concat_arrays([single(rows["from"]), single(rows["to"])])).sort()


def _pairs(rows: pa.Table, names: pa.StringArray) -> Pairs:
    a, b = (places(single(rows[end]), names).astype(np.int64) for end in ("from", "to"))
    return summed([Pairs(a * len(names) + b, *(to_numpy(rows[sum]) for sum in SCHEMA.names[3:]))])
