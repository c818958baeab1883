"""The alpha+ relations and the conformance of many footprints in one pass (Fauzan et al.).

A footprint is the set of links that a group of cases takes. A stack holds many footprints as bits,
with one bit for each unordered pair of steps a <= b that occurs anywhere in the stack.

The two directions of a pair use the same bit in two separate planes. So nothing needs to be
transposed, and the relations of 64 pairs take a few logical operations without a branch. Arrays are
indexed by [plane, word, footprint], so that neighbouring footprints fill a vector register or a
warp.
"""

from __future__ import annotations

import numpy as np

from cbr.kernels.backends import Backend, load_twin, require_backend
from cbr.kernels.compiling import compiled
from cbr.kernels.events import Ints
from cbr.kernels.threads import count_threads

from . import cpu
from .planes import TALLIES, FootprintStack, StackRelations, Words, allocate_relations

__all__ = [
    "TALLIES",
    "FootprintStack",
    "StackRelations",
    "build_stack",
    "decode_pairs",
    "find_relations",
]


def build_stack(links: Ints, triples: Ints, reference: Ints, n: int, size: int) -> FootprintStack:
    """Build a stack of `size` footprints over `n` steps.

    `links` and `triples` are keys from `count_pairs`, with a group for each footprint. `reference`
    has the keys of the links to compare with.
    """
    known = links % max(n * n, 1)
    if n * n < len(known):  # then a histogram is smaller than the keys, and faster than sorting
        known = np.flatnonzero(np.bincount(known))
    known = np.union1d(known, reference)
    pairs = np.unique(np.minimum(known, known % max(n, 1) * n + known // max(n, 1)))
    words = len(pairs) // 64 + 1
    planes, model = np.zeros((4, words, size), np.uint64), np.zeros((4, words, 1), np.uint64)
    _set_bits(links, n, pairs, planes[:2])
    _set_bits(triples, n, pairs, planes[2:])
    _set_bits(reference, n, pairs, model[:2])
    _set_bits(np.arange(n) * (n + 1), n, pairs, model[2:])
    return FootprintStack(pairs, planes, model[:3, :, 0], len(reference))


def decode_pairs(stack: FootprintStack, words: Words) -> Ints:
    """Return the keys of the pairs whose bits are set in one footprint's words of a plane."""
    bits = np.unpackbits(words.astype("<u8").view(np.uint8), bitorder="little")
    return stack.pairs[np.flatnonzero(bits)]


def find_relations(
    stack: FootprintStack, backend: Backend = "auto", out: StackRelations | None = None
) -> StackRelations:
    """Return each footprint's relations, their totals, and its cosine to the reference."""
    require_backend(backend)
    if backend == "cuda":
        return load_twin(__name__, "cuda").DeviceStack(stack).relate().fetch()
    return cpu.find_relations(
        stack,
        out or allocate_relations(stack, np.empty),
        1 if backend == "serial" else count_threads(),
    )


@compiled
def _set_bits(keys: Ints, n: int, pairs: Ints, planes: Words) -> None:
    for key in keys:
        footprint, link = divmod(key, n * n)
        a, b = divmod(link, n)
        pair = min(a, b) * n + max(a, b)
        bit = np.searchsorted(pairs, pair)
        if bit < len(pairs) and pairs[bit] == pair:
            planes[int(a > b), bit >> 6, footprint] |= np.uint64(1) << np.uint64(bit & 63)
