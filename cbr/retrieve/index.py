"""The index: finished cases, coded by a fit and packed for the kernel. It is built in parts."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cbr.data import rawtext
from cbr.data.columns import Codes, Ints, stable_hash
from cbr.data.log import offsets_of
from cbr.kernels.align import Sequences
from cbr.kernels.backends import Backend
from cbr.kernels.compiling import read_only
from cbr.kernels.nearest import TiledRows, pack
from cbr.kernels.ordered import find_texts
from cbr.kernels.threads import begun, together
from cbr.measures.graph.fit import Graph, Named
from cbr.measures.measure import Bytes, Fit, States
from cbr.model.cases import Cases
from cbr.model.deadlines import Deadline
from cbr.model.precedents import Finished
from cbr.model.rules import Rules

from .cache import Arrays, digest
from .chains import LaidOut, sequences_in
from .ranking import Ranked, joined, newest_first

_LOW = np.uint64(2**32 - 1)
_GPU_FROM_ROWS = 100_000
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

    def __init__(self, arrays: Arrays) -> None:
        self.arrays = arrays
        ids = rawtext.pack(arrays["id_offsets"], arrays["id_text"])
        self.finished = Finished(ids, *(arrays[name] for name in Finished._fields[1:]))
        self._blocks: dict[int, IndexBlock] = {}

    @staticmethod
    def of(groups: Iterable[Arrays]) -> Part:
        return Part({name: array for group in groups for name, array in group.items()})

    def __len__(self) -> int:
        return len(self.finished.ids)

    def places(self, ids: pa.StringArray) -> Ints:
        """Where these cases stand among the part's; -1 for any other."""
        keys, found = read_only(self.arrays["id_keys"], np.uint64), np.empty(len(ids), np.int64)
        own, asked = (self.arrays["id_offsets"], self.arrays["id_text"]), rawtext.unpack(ids)
        texts = (tuple(map(read_only, one, (np.int32, np.uint8))) for one in (own, asked))
        find_texts(keys, *texts, found)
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
    return Part.of(built(fit, pieces, "cpu"))


def most_arrays(fit: Fit) -> int:
    return 20 * (1 + len(fit.guides()))


def built(fit: Fit, pieces: Sequence[Coded], backend: Backend) -> Iterator[Arrays]:
    """That part's arrays, some at a time. Threads work on the next ones meanwhile."""
    ids, *columns = zip(*(piece.finished for piece in pieces), strict=True)
    ids, *columns = together(partial(pa.concat_arrays, ids), *(partial(joined, c) for c in columns))
    arrays = dict(zip(Finished._fields[1:], columns, strict=True))
    arrays["id_offsets"], arrays["id_text"] = rawtext.unpack(ids)
    starts = offsets_of(np.array([len(piece.hashes) for piece in pieces])).tolist()
    guides, chains = fit.guides(), [piece.chains for piece in pieces if piece.chains]

    def block(number: int) -> dict[str, NDArray[Any]]:
        states = Ranked.of([piece.states.pop(number) for piece in pieces], starts, case_rank)
        rows = laid.rows(states) if laid else _tiled(states, guides[number], backend)
        return {f"{number}.{name}": array for name, array in (rows | states.by_rank).items()}

    case_rank, arrays["id_keys"] = together(
        partial(_case_ranks, arrays["end_us"], ids), partial(_id_keys, pieces)
    )
    if laid := LaidOut.of(chains, case_rank.astype(np.int64)) if chains else None:
        arrays |= laid.arrays()
    blocks = begun(block, range(len(guides)))
    yield arrays
    yield from blocks


def _case_ranks(end_us: Ints, ids: pa.StringArray) -> NDArray[np.uint32]:
    rank = np.empty(len(ids), np.uint32)
    rank[newest_first(end_us, ids)] = np.arange(len(ids), dtype=np.uint32)
    return rank


def _id_keys(pieces: Sequence[Coded]) -> NDArray[np.uint64]:
    """Half of an id's hash, and then its case."""
    keys = joined([piece.hashes for piece in pieces])
    keys &= ~_LOW
    keys |= np.arange(len(keys), dtype=np.uint32)
    keys.sort()
    return keys


def _tiled(states: Ranked, guide: Bytes | None, backend: Backend) -> dict[str, NDArray[Any]]:
    backend = backend if len(states.rank) >= _GPU_FROM_ROWS else "cpu"
    return pack(states.codes, states.rank, states.wait_s, guide, backend).arrays()
