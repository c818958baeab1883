"""Build the index: finished cases, encoded by a measure and laid out for the search kernels.

An index consists of immutable parts, so that new cases can be added without rebuilding it.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import fields
from functools import cached_property, lru_cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cbr.cases.cases import Cases
from cbr.cases.cycles import to_case_ids
from cbr.cases.deadlines import Deadline
from cbr.cases.precedents import FinishedCases
from cbr.data import columns as rawtext
from cbr.data.columns import Codes, Flags, Ints, stable_hash, to_arrow, to_numpy
from cbr.data.log import to_offsets
from cbr.kernels.align import SequenceIndex, group_rows, lay_out_chains
from cbr.kernels.align.sequences import ChainEvents
from cbr.kernels.backends import Backend
from cbr.kernels.coding import count_rows, rank_rows
from cbr.kernels.compiling import to_read_only
from cbr.kernels.nearest import TiledRows, pack_rows
from cbr.kernels.sorted_search import find_texts
from cbr.kernels.threads import count_threads, map_in_threads, run_together, start_in_threads
from cbr.measures.graph import GraphEncoder, NamedChains
from cbr.measures.measure import Bytes, Encoder, States
from cbr.sla.rules import Rules

from .cache import Arrays, digest

_LOW = np.uint64(2**32 - 1)
_GPU_FROM_ROWS = 100_000
_ROWS = ("codes", "rank", "wait", "box_low", "box_high", "box_rank", "box_wait")
_ROWS_FOR_A_THREAD = 200_000


class IndexBlock(NamedTuple):
    """The rows that the kernel searches, and by rank, the state that each stands for."""

    rows: TiledRows | SequenceIndex
    case: Codes
    position: Codes
    remaining_us: Ints
    pause_us: Ints
    repeats: float  # rows for each case, on average


class EncodedCases(NamedTuple):
    """Some finished cases, encoded but not yet laid out as a part."""

    finished: FinishedCases
    states: dict[int, States]  # by block
    hashes: NDArray[np.uint64]
    chains: NamedChains | None  # under `graph`, whose rows are places in these

    @staticmethod
    def from_cases(encoder: Encoder, cases: Cases) -> EncodedCases:
        states = dict(enumerate(encoder.encode_precedents(cases)))
        chains = encoder.chains(cases) if isinstance(encoder, GraphEncoder) else None
        return EncodedCases(
            FinishedCases.from_cases(cases), states, stable_hash(cases.log.ids), chains
        )


class IndexPart:
    """An immutable part of an index, as named arrays that may be mapped from a file."""

    def __init__(self, arrays: Arrays) -> None:
        self.arrays = arrays
        ids = rawtext.pack_strings(arrays["id_offsets"], arrays["id_text"])
        self.finished = FinishedCases(ids, *(arrays[name] for name in FinishedCases._fields[1:]))
        self._blocks: dict[int, IndexBlock] = {}

    @staticmethod
    def from_arrays(groups: Iterable[Arrays]) -> IndexPart:
        return IndexPart({name: array for group in groups for name, array in group.items()})

    def __len__(self) -> int:
        return len(self.finished.ids)

    @cached_property
    def case_ids(self) -> pa.StringArray:
        """For each cycle in the part, the id of its case."""
        return to_case_ids(self.finished.ids)

    def find(self, ids: pa.StringArray) -> Ints:
        """Return the positions of these cases in the part; -1 for any that it lacks."""
        keys = to_read_only(self.arrays["id_keys"], np.uint64)
        positions = np.empty(len(ids), np.int64)
        stored = (self.arrays["id_offsets"], self.arrays["id_text"])
        asked = rawtext.unpack_strings(ids)
        texts = (tuple(map(to_read_only, text, (np.int32, np.uint8))) for text in (stored, asked))
        find_texts(keys, *texts, positions)
        return positions

    def block(self, number: int) -> IndexBlock:
        """Return one block, whose arrays are checked when it is first used."""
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
def index_key(encoder_key: str, rules: Rules) -> str:
    """Return the cache key of an index.

    The index holds the deadlines that vary by case, so only such a deadline rule is part of the
    key.
    """
    varies = Deadline.parse(rules, None).column or rules.calendars.columns
    return digest(encoder_key, rules.training_settings(), rules.deadline if varies else None)


def build_part(encoder: Encoder, pieces: Sequence[EncodedCases]) -> IndexPart:
    """Build a part from at least one piece, in their order. This empties the pieces' states."""
    return IndexPart.from_arrays(build_arrays(encoder, pieces, "cpu"))


def max_arrays(encoder: Encoder) -> int:
    """Return an upper bound on the number of arrays in a part."""
    return 20 * (1 + len(encoder.typical_weights()))


def build_arrays(
    encoder: Encoder, pieces: Sequence[EncodedCases], backend: Backend
) -> Iterator[Arrays]:
    """Yield a part's arrays in groups, while threads work on the next ones."""
    ids, *columns = zip(*(piece.finished for piece in pieces), strict=True)
    ids, *columns = run_together(
        partial(pa.concat_arrays, ids), *(partial(concatenate_in_threads, c) for c in columns)
    )
    arrays = dict(zip(FinishedCases._fields[1:], columns, strict=True))
    arrays["id_offsets"], arrays["id_text"] = rawtext.unpack_strings(ids)
    starts = to_offsets(np.array([len(piece.hashes) for piece in pieces])).tolist()
    weights, chains = encoder.typical_weights(), [piece.chains for piece in pieces if piece.chains]

    def block(number: int) -> dict[str, NDArray[Any]]:
        states = RankedStates.from_pieces(
            [piece.states.pop(number) for piece in pieces], starts, case_rank
        )
        rows = layout.rows(states) if layout else _pack_tiles(states, weights[number], backend)
        return {f"{number}.{name}": array for name, array in (rows | states.by_rank).items()}

    case_rank, arrays["id_keys"] = run_together(
        partial(_case_ranks, arrays["end_us"], ids), partial(_id_keys, pieces)
    )
    if layout := ChainLayout.from_chains(chains, case_rank.astype(np.int64)) if chains else None:
        arrays |= layout.arrays()
    blocks = start_in_threads(block, range(len(weights)))
    yield arrays
    yield from blocks


def _case_ranks(end_us: Ints, ids: pa.StringArray) -> NDArray[np.uint32]:
    rank = np.empty(len(ids), np.uint32)
    rank[newest_first(end_us, ids)] = np.arange(len(ids), dtype=np.uint32)
    return rank


def _id_keys(pieces: Sequence[EncodedCases]) -> NDArray[np.uint64]:
    """Return sorted keys for looking up ids: half of the id's hash, then the case number."""
    keys = concatenate_in_threads([piece.hashes for piece in pieces])
    keys &= ~_LOW
    keys |= np.arange(len(keys), dtype=np.uint32)
    keys.sort()
    return keys


def _pack_tiles(
    states: RankedStates, typical_weights: Bytes | None, backend: Backend
) -> dict[str, NDArray[Any]]:
    backend = backend if len(states.rank) >= _GPU_FROM_ROWS else "cpu"
    return pack_rows(states.codes, states.rank, states.wait_s, typical_weights, backend).arrays()


class ChainLayout(NamedTuple):
    """A part's chains of steps under `graph`. The rows of its blocks point into them."""

    names: list[str]
    offsets: Ints
    events: ChainEvents
    begins: Flags

    @staticmethod
    def from_chains(pieces: Sequence[NamedChains], case_rank: Ints) -> ChainLayout:
        names, chains = NamedChains.concat(pieces)
        return ChainLayout(names, chains.offsets, *lay_out_chains(chains, case_rank))

    def arrays(self) -> dict[str, NDArray[Any]]:
        names = np.frombuffer(json.dumps(self.names).encode(), np.uint8)
        return self.events._asdict() | {"step_names": names}

    def rows(self, states: RankedStates) -> dict[str, NDArray[Any]]:
        """Return the arrays of one block, with its rows grouped by their sequence of steps."""
        rank, by_rank = states.rank, states.by_rank
        first, length = self.offsets[by_rank["case"][rank]], by_rank["position"][rank] + 1
        arrays = group_rows(self.events, self.begins, first, length, rank, states.wait_s).arrays()
        return {name: array for name, array in arrays.items() if name not in ChainEvents._fields}


def sequences_in(arrays: Arrays, block: int) -> SequenceIndex:
    """Return one block of a part under `graph`."""
    names = (field.name for field in fields(SequenceIndex))
    return SequenceIndex(
        *(arrays[n if n in ChainEvents._fields else f"{block}.{n}"] for n in names)
    )


def step_names_in(arrays: Arrays) -> list[str]:
    return json.loads(arrays["step_names"].tobytes())


class RankedStates(NamedTuple):
    """The states of one block with their ranks: newer cases first, then earlier states."""

    codes: Bytes
    wait_s: NDArray[np.uint32]
    rank: NDArray[np.uint32]
    by_rank: dict[str, NDArray[Any]]  # the fields of `IndexBlock`

    @staticmethod
    def from_pieces(
        pieces: list[States], starts: list[int], case_rank: NDArray[np.uint32]
    ) -> RankedStates:
        """Join and rank pieces of a block. `starts` has the number of each piece's first case."""
        ends, places = np.zeros(len(case_rank), np.uint32), range(len(pieces))
        edges = to_offsets(np.array([len(piece.case) for piece in pieces])).tolist()
        _run_in_parallel(
            lambda i: count_rows(pieces[i].case, case_rank[starts[i] :], ends), places, edges[-1]
        )
        repeats = max(1, edges[-1] / max(1, np.count_nonzero(ends)))
        np.cumsum(ends, out=ends)
        merged = States._make(np.empty((edges[-1], *x.shape[1:]), x.dtype) for x in pieces[0])
        ranks = np.empty(edges[-1], np.uint32)

        def place(i: int) -> None:
            piece, at = pieces[i], slice(edges[i], edges[i + 1])
            ranks[at] = rank = rank_rows(piece.case, case_rank[starts[i] :], ends)
            merged.codes[at], merged.wait_s[at] = piece.codes, piece.wait_s
            merged.case[rank], merged.position[rank] = piece.case + starts[i], piece.position
            merged.remaining_us[rank] = piece.remaining_us
            if piece.pause_us.size:
                merged.pause_us[rank] = piece.pause_us

        _run_in_parallel(place, places, edges[-1])
        by_rank = {
            name: getattr(merged, name) for name in ("case", "position", "remaining_us", "pause_us")
        }
        return RankedStates(
            merged.codes, merged.wait_s, ranks, by_rank | {"repeats": np.array([repeats])}
        )


def _run_in_parallel(work: Callable[[int], Any], places: range, rows: int) -> None:
    """Call `work` for each position, on as many threads as the number of rows justifies."""
    parts = max(1, min(count_threads(), rows // _ROWS_FOR_A_THREAD))
    spans = pairwise(len(places) * part // parts for part in range(parts + 1))
    map_in_threads(lambda span: [work(i) for i in places[span[0] : span[1]]], spans)


def concatenate_in_threads(arrays: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """Concatenate arrays on several threads, which share the cost of touching new memory."""
    edges = to_offsets(np.array([len(array) for array in arrays])).tolist()
    out = np.empty(edges[-1], arrays[0].dtype)
    _run_in_parallel(
        lambda i: np.copyto(out[edges[i] : edges[i + 1]], arrays[i]), range(len(arrays)), len(out)
    )
    return out


def newest_first(end_us: Ints, ids: pa.StringArray) -> Ints:
    """Return the order that breaks ties between cases: the later end, then the id."""
    if (parts := min(count_threads(), len(ids) // _ROWS_FOR_A_THREAD)) < 2:
        return _newest_first(end_us, ids)
    sampled = np.sort(end_us[:: len(ids) // 1000 + 1])
    edges = [np.iinfo(np.int64).min, *sampled[np.arange(1, parts) * len(sampled) // parts], None]

    def period(span: tuple[Any, Any]) -> Ints:
        at = np.flatnonzero((end_us >= span[0]) & (span[1] is None or end_us < span[1]))
        return at[_newest_first(end_us[at], ids.take(to_arrow(at)))]

    return np.concatenate(map_in_threads(period, pairwise(edges))[::-1])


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
