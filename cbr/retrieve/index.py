"""The index: finished cases, coded by a fit and packed for the kernel. It is built in parts."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cbr.data import rawtext
from cbr.data.columns import Codes, Ints, stable_hash, to_arrow, to_numpy
from cbr.data.log import offsets_of, ranges
from cbr.kernels.align import Sequences
from cbr.kernels.nearest import TiledRows, pack
from cbr.kernels.ordered import hash_spans
from cbr.kernels.threads import in_threads, threads, together
from cbr.kernels.vote import HOST
from cbr.measures.graph.fit import Graph, Named
from cbr.measures.measure import Bytes, Fit, States
from cbr.model.cases import Cases
from cbr.model.deadlines import Deadline
from cbr.model.precedents import Finished
from cbr.model.rules import Rules

from .cache import digest
from .chains import LaidOut, sequences_in

_HALF, _LOW = np.uint64(32), np.uint64(2**32 - 1)
_SORTED_BY_A_THREAD = 200_000
_ROWS = ("codes", "rank", "wait", "box_low", "box_high", "box_rank", "box_wait")


class IndexBlock(NamedTuple):
    """Rows for the kernel, and what each rank stands for."""

    rows: TiledRows | Sequences
    case: Codes
    position: Codes
    remaining_us: Ints
    pause_us: Ints
    repeats: float  # rows for each case, on average


class Coded(NamedTuple):
    """Some finished cases on their way into a part."""

    finished: Finished
    states: dict[int, States]  # by block
    hashes: NDArray[np.uint64]
    chains: Named | None  # under `graph`, whose rows are places in these

    @staticmethod
    def of(fit: Fit, cases: Cases) -> Coded:
        states = dict(enumerate(fit.code(cases)))
        chains = fit.chains(cases) if isinstance(fit, Graph) else None
        return Coded(Finished.of(cases), states, stable_hash(cases.log.ids), chains)


class Part:
    """An immutable share of the index, as named arrays that may be mapped from a file."""

    def __init__(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        self.arrays = arrays
        ids = rawtext.pack(arrays["id_offsets"], arrays["id_text"])
        self.finished = Finished(ids, *(arrays[name] for name in Finished._fields[1:]))
        self._blocks: dict[int, IndexBlock] = {}

    def __len__(self) -> int:
        return len(self.finished.ids)

    def places(self, ids: pa.StringArray) -> Ints:
        """Where these cases stand among the part's; -1 for any other."""
        keys, found = self.arrays["id_keys"], np.full(len(ids), -1)
        first, counts = np.empty((2, len(ids)), np.int64)
        hash_spans(HOST.sent(keys, np.uint64), stable_hash(ids), first, counts)
        if not counts.any():
            return found
        asked = np.repeat(np.arange(len(ids)), counts)
        cases = (keys[ranges(first, counts)] & _LOW).astype(np.int64)
        equal = to_numpy(
            pc.equal(self.finished.ids.take(to_arrow(cases)), ids.take(to_arrow(asked)))
        )
        found[asked[equal]] = cases[equal]
        return found

    def block(self, number: int) -> IndexBlock:
        if number not in self._blocks:
            rows = (
                sequences_in(self.arrays, number)
                if "steps" in self.arrays
                else TiledRows(**{name: self.arrays[f"{number}.{name}"] for name in _ROWS})
            )
            case, position, remaining_us, pause_us, repeats = (
                self.arrays[f"{number}.{name}"] for name in IndexBlock._fields[1:]
            )
            self._blocks[number] = IndexBlock(
                rows, case, position, remaining_us, pause_us, float(repeats[0])
            )
        return self._blocks[number]


@lru_cache(64)
def index_key(fit_key: str, rules: Rules) -> str:
    """An index holds the deadlines that a column states, and answers any other."""
    varies = Deadline.parse(rules, None).column or rules.calendars.columns
    return digest(fit_key, rules.shaping(), rules.deadline if varies else None)


def build(fit: Fit, pieces: Sequence[Coded]) -> Part:
    """One part from at least one piece. It keeps their order, and uses up their states."""
    finished = Finished.concat([piece.finished for piece in pieces])
    ids = finished.ids
    arrays = {name: getattr(finished, name) for name in Finished._fields[1:]}
    arrays["id_offsets"], arrays["id_text"] = rawtext.unpack(ids)
    case_rank = np.empty(len(ids), np.int64)
    starts = offsets_of(np.array([len(piece.finished.ids) for piece in pieces])).tolist()

    def rank_cases() -> None:
        case_rank[newest_first(finished.end_us, ids)] = np.arange(len(ids))

    def key_ids() -> None:
        """Half of an id's hash, and then its case."""
        hashes = np.concatenate([piece.hashes for piece in pieces])
        arrays["id_keys"] = np.sort(hashes >> _HALF << _HALF | np.arange(len(ids), dtype=np.uint64))

    def block(number: int) -> dict[str, NDArray[Any]]:
        own = [piece.states.pop(number) for piece in pieces]
        own = [s._replace(case=s.case + start) for s, start in zip(own, starts, strict=False)]
        states = States(*in_threads(np.concatenate, zip(*own, strict=True)))
        del own
        rows = partial(laid.rows, states) if laid else partial(_tiled, states, guides[number])
        return {f"{number}.{k}": v for k, v in _packed(states, case_rank, rows).items()}

    together(rank_cases, key_ids)
    guides, chains = fit.guides(), [piece.chains for piece in pieces if piece.chains]
    if laid := LaidOut.of(chains, case_rank) if chains else None:
        arrays |= laid.arrays()
    for packed in in_threads(block, range(len(guides))):
        arrays |= packed
    return Part(arrays)


def newest_first(end_us: Ints, ids: pa.StringArray) -> Ints:
    """The order that breaks ties between equally near cases: the later end, then the id."""
    if (parts := min(threads(), len(ids) // _SORTED_BY_A_THREAD)) < 2:
        return _newest_first(end_us, ids)
    some = np.sort(end_us[:: len(ids) // 1000 + 1])
    edges = [np.iinfo(np.int64).min, *some[np.arange(1, parts) * len(some) // parts], None]

    def period(span: tuple[Any, Any]) -> Ints:
        at = np.flatnonzero((end_us >= span[0]) & (span[1] is None or end_us < span[1]))
        return at[_newest_first(end_us[at], ids.take(to_arrow(at)))]

    return np.concatenate(in_threads(period, pairwise(edges))[::-1])


def _newest_first(end_us: Ints, ids: pa.StringArray) -> Ints:
    order = np.argsort(-end_us)
    same = np.diff(end_us[order]) == 0
    if same.any():
        tied = np.flatnonzero(np.append(same, False) | np.append(False, same))
        table = pa.table(
            {"end": to_arrow(-end_us[order[tied]]), "id": ids.take(to_arrow(order[tied]))}
        )
        by_id = pc.sort_indices(table, [("end", "ascending"), ("id", "ascending")])
        order[tied] = order[tied][to_numpy(by_id)]
    return order


def _tiled(states: States, guide: Bytes | None, rank: NDArray[Any]) -> dict[str, NDArray[Any]]:
    return pack(states.codes, rank, states.wait_s, guide).arrays()


def _packed(states: States, case_rank: Ints, rows: Callable[..., Any]) -> dict[str, NDArray[Any]]:
    count = len(states.case)
    order = np.sort(case_rank[states.case] << 32 | np.arange(count)) & 0xFFFFFFFF
    rank = np.empty(count, np.uint32)
    rank[order] = np.arange(count, dtype=np.uint32)
    cases = np.count_nonzero(np.diff(states.case)) + 1
    columns = {
        name: getattr(states, name) for name in ("case", "position", "remaining_us", "pause_us")
    }
    jobs = [partial(rows, rank)]
    jobs += [partial(_by_rank, name, column, order) for name, column in columns.items()]
    arrays = {name: array for some in together(*jobs) for name, array in some.items()}
    return arrays | {"repeats": np.array([max(1, count / cases)])}


def _by_rank(name: str, column: NDArray[Any], order: Ints) -> dict[str, NDArray[Any]]:
    return {name: column[order] if column.size else column}
