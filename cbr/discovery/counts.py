"""The counts that discovery takes from a log, and which of its links are frequent.

The counts of disjoint sets of cases add up exactly, so a log can be counted in parts.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbr.cases.steps import encode_column, encode_steps
from cbr.data.columns import (
    Codes,
    Flags,
    Ints,
    combine_chunks,
    find_positions,
    to_arrow,
    to_numpy,
    to_strings,
)
from cbr.data.infer.zones import SECOND
from cbr.data.log import EventLog
from cbr.kernels.backends import Backend
from cbr.kernels.count import count_links, count_pairs
from cbr.kernels.count.pairs import CodedEvents, PairCounts, sum_pairs
from cbr.sla.clock import Clock

SCHEMA = pa.schema(
    [(name, pa.string()) for name in ("kind", "from", "to")]
    + [(name, pa.int64()) for name in ("count", "wait_s", "wait_us")]
)
_STEP_KINDS = ("occurrences", "starts", "ends")
_LINK_KINDS = ("flow", "triples")
_RESOURCE_KINDS = ("handover", "together")
COVERED_PERCENT = 98
COMMON_PERCENT = 5  # of the commonest link's count


@dataclass(frozen=True, eq=False)
class LogCounts:
    """How often each step, link and pair of resources occurs in a log.

    A pair has the key `a * len(names) + b`, where `names` is the sorted list of steps or of
    resources.
    """

    steps: list[str]
    resources: list[str]
    occurrences: Ints  # of each step
    starts: Ints  # the cases that begin with each step
    ends: Ints
    flow: PairCounts
    triples: PairCounts
    handover: PairCounts
    together: PairCounts

    @staticmethod
    def from_log(
        log: EventLog, with_lifecycle: bool, backend: Backend = "auto", clock: Clock | None = None
    ) -> LogCounts:
        """Count a log. Waits are measured on `clock`."""
        codes, names = encode_steps(log, with_lifecycle)
        resource_codes, resources = encode_column(log, "resource")
        step_events = CodedEvents(log.offsets, codes, len(names))
        resource_events = CodedEvents(log.offsets, resource_codes, len(resources))
        chosen = (codes, codes[log.offsets[:-1]], codes[log.offsets[1:] - 1])
        occurrences, starts, ends = (
            np.bincount(step_codes, minlength=len(names)) for step_codes in chosen
        )
        timed = step_events._replace(time_us=(clock or Clock()).read(log.time_us))
        return LogCounts(
            names, resources, occurrences, starts, ends,
            flow=count_pairs("flow", timed, backend),
            triples=count_pairs("triple", step_events, backend),
            handover=count_pairs("handover", resource_events, backend),
            together=count_pairs("together", resource_events, backend),
        )  # fmt: skip

    @staticmethod
    def merge(parts: Iterable[LogCounts]) -> LogCounts:
        """Add up the counts of disjoint sets of cases."""
        tables = [SCHEMA.empty_table(), *(part.to_rows() for part in parts)]
        return LogCounts.from_rows(pa.concat_tables(tables))

    @property
    def cases(self) -> int:
        return int(self.starts.sum())

    def to_table(self, kind: str) -> pa.Table:
        """Return one kind of pair with names, commonest first. The flow also has `mean_wait_s`."""
        pairs: PairCounts = getattr(self, kind)
        columns = {**self._name_pairs(kind), "count": to_arrow(pairs.counts)}
        if kind == "flow":
            columns["mean_wait_s"] = to_arrow(mean_wait_s(pairs))
        return pa.table(columns).take(to_arrow(np.argsort(-pairs.counts, kind="stable")))

    def to_rows(self) -> pa.Table:
        """Return all counts as one table with `SCHEMA`.

        Any engine can merge such tables, by summing the rows that agree in kind, from and to.
        """
        names, zeros = to_strings(self.steps), np.zeros(len(self.steps), np.int64)
        parts = [(kind, names, names, getattr(self, kind), zeros, zeros) for kind in _STEP_KINDS]
        for kind in _LINK_KINDS + _RESOURCE_KINDS:
            ends, pairs = self._name_pairs(kind), getattr(self, kind)
            parts.append(
                (kind, ends["from"], ends["to"], pairs.counts, pairs.wait_s, pairs.wait_us)
            )
        return pa.concat_tables(
            pa.table([pa.repeat(kind, len(a)), a, b, *map(to_arrow, sums)], schema=SCHEMA)
            for kind, a, b, *sums in parts
        )

    @staticmethod
    def from_rows(rows: pa.Table) -> LogCounts:
        """Read a table from `to_rows`, adding up repeated rows."""
        rows = rows.select(SCHEMA.names).cast(SCHEMA)
        by_kind = {
            kind: rows.filter(pc.equal(rows["kind"], kind))
            for kind in _STEP_KINDS + _LINK_KINDS + _RESOURCE_KINDS
        }
        names = _collect_names(by_kind["occurrences"])
        resources = _collect_names(by_kind["handover"])
        occurrences, starts, ends = (
            _encode_pairs(by_kind[kind], names).counts for kind in _STEP_KINDS
        )
        return LogCounts(
            names.to_pylist(), resources.to_pylist(), occurrences, starts, ends,
            *(_encode_pairs(by_kind[kind], names) for kind in _LINK_KINDS),
            *(_encode_pairs(by_kind[kind], resources) for kind in _RESOURCE_KINDS),
        )  # fmt: skip

    def _name_pairs(self, kind: str) -> dict[str, pa.StringArray]:
        """Return the `from` and `to` names of one kind of pair."""
        names = to_strings(self.resources if kind in _RESOURCE_KINDS else self.steps)
        a, b = np.divmod(getattr(self, kind).keys, max(len(names), 1))
        return {"from": names.take(to_arrow(a)), "to": names.take(to_arrow(b))}


def mean_wait_s(flow: PairCounts) -> np.ndarray:
    """Return the mean wait on each link."""
    return (flow.wait_s + flow.wait_us / SECOND) / flow.counts


def decode_keys(keys: Ints, names: list[str]) -> list[tuple[str, str]]:
    """Convert keys of pairs to pairs of names."""
    return [(names[key // len(names)], names[key % len(names)]) for key in keys.tolist()]


def _collect_names(rows: pa.Table) -> pa.StringArray:
    return pc.unique(
        pa.concat_arrays([combine_chunks(rows["from"]), combine_chunks(rows["to"])])
    ).sort()


def _encode_pairs(rows: pa.Table, names: pa.StringArray) -> PairCounts:
    a, b = (
        find_positions(combine_chunks(rows[end]), names).astype(np.int64) for end in ("from", "to")
    )
    return sum_pairs(
        [PairCounts(a * len(names) + b, *(to_numpy(rows[column]) for column in SCHEMA.names[3:]))]
    )


def flag_frequent(counts: Ints) -> Flags:
    """Flag the commonest links, which make up 98% of all occurrences, and any other common one."""
    if not len(counts):
        return np.zeros(0, np.bool_)
    ranked = np.sort(counts)[::-1]
    covered = np.cumsum(ranked)
    min_count = ranked[np.searchsorted(100 * covered, COVERED_PERCENT * covered[-1])]
    return (counts >= min_count) | (100 * counts >= COMMON_PERCENT * ranked[0])


def find_frequent_links(offsets: Ints, codes: Codes, n: int) -> Ints:
    """Return the sorted keys `a * n + b` of the frequent links, to serve as a reference."""
    keys, counts = count_links(offsets, codes, n)
    return keys[flag_frequent(counts)]
