"""Relations and conformance of a stack of footprints, in one pass (Fauzan et al.).

A footprint is bits, one for each unordered pair of steps a <= b that occurs anywhere in the stack.
Both directions of a pair take the same bit of two planes, so nothing is transposed, and the alpha+
relations of 64 pairs are a few logical operations without a branch. Arrays are indexed by plane,
word and footprint, so that neighbouring footprints fill a vector register or a warp.
"""

from __future__ import annotations

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .backends import Backend, in_threads, require, threads
from .compiling import compiled
from .pairs import Codes, Ints

Words = NDArray[np.uint64]

WORDS_PER_THREAD = 100_000  # fewer do not repay waking a thread
TILE = 1024  # footprints whose tallies stay in the first-level cache
TALLIES = ("links", "expected", "causal", "parallel", "loops_one", "loops_two")


class Stack(NamedTuple):
    pairs: Ints  # the key a * n + b of each bit
    planes: Words  # b follows a; a follows b; a, b, a occurs; b, a, b occurs
    model: Words  # by plane and word: the reference has a, b; it has b, a; a is b
    reference_links: int


class Related(NamedTuple):
    planes: Words  # a causes b; b causes a; they are parallel. The first two make a loop of two.
    tallies: Codes  # a row for each of `TALLIES`
    cosine: NDArray[np.float64]


def pack(links: Ints, triples: Ints, reference: Ints, n: int, size: int) -> Stack:
    """Stack `size` footprints, from the keys that `count` gives and the keys of a reference."""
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
    return Stack(pairs, planes, model[:3, :, 0], len(reference))


def flagged(stack: Stack, words: Words) -> Ints:
    """The pairs whose bits are set in one footprint's words of a plane."""
    bits = np.unpackbits(words.astype("<u8").view(np.uint8), bitorder="little")
    return stack.pairs[np.flatnonzero(bits)]


def relate(stack: Stack, backend: Backend = "auto", out: Related | None = None) -> Related:
    """Each footprint's relations, their tallies, and its cosine to the reference."""
    require(backend)
    if backend == "cuda":
        from .stack_cuda import Resident

        return Resident(stack).relate().fetch()
    _, words, size = stack.planes.shape
    out = out or blank(stack, np.empty)
    parts = 1 if backend == "serial" else max(1, min(threads(), words * size // WORDS_PER_THREAD))
    runs = pairwise(size * part // parts for part in range(parts + 1))
    in_threads(lambda run: _relate(*run, *stack[1:], *out), runs)
    return out


def blank(stack: Stack, allocate: Any) -> Related:
    _, words, size = stack.planes.shape
    return Related(
        allocate((3, words, size), np.uint64),
        allocate((len(TALLIES), size), np.int32),
        allocate(size, np.float64),
    )


def alpha_plus(ab: Any, ba: Any, aba: Any, bab: Any, same: Any) -> tuple[Any, Any, Any]:
    """a causes b if b follows it, unless a follows b too and they do not form a loop of two."""
    parallel = ab & ba & ~(aba & bab)
    return ab & ~parallel & ~same, ba & ~parallel, parallel


_alpha_plus = compiled(alpha_plus)


@compiled
def _ones(word: Any) -> Any:
    """The compiler turns this into the processor's population count."""
    word -= (word >> np.uint64(1)) & np.uint64(0x5555555555555555)
    twos = np.uint64(0x3333333333333333)
    word = (word & twos) + ((word >> np.uint64(2)) & twos)
    word = (word + (word >> np.uint64(4))) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return np.int32((word * np.uint64(0x0101010101010101)) >> np.uint64(56))


@compiled
def _set_bits(keys: Ints, n: int, pairs: Ints, planes: Words) -> None:
    for key in keys:
        footprint, link = divmod(key, n * n)
        a, b = divmod(link, n)
        pair = min(a, b) * n + max(a, b)
        bit = np.searchsorted(pairs, pair)
        if bit < len(pairs) and pairs[bit] == pair:
            planes[int(a > b), bit >> 6, footprint] |= np.uint64(1) << np.uint64(bit & 63)


@compiled
def _relate(
    first: int, last: int, planes: Words, model: Words, reference_links: int,
    relations: Words, tallies: Codes, cosine: Any,
) -> None:  # fmt: skip
    for start in range(first, last, TILE):
        tile = slice(start, min(start + TILE, last))
        tallies[:, tile] = 0
        for word in range(planes.shape[1]):
            ab, ba = planes[0, word, tile], planes[1, word, tile]
            aba, bab = planes[2, word, tile], planes[3, word, tile]
            forward, backward = relations[0, word, tile], relations[1, word, tile]
            parallel = relations[2, word, tile]
            model_ab, model_ba, same = model[0, word], model[1, word], model[2, word]
            # Short loops, because the compiler vectorises none that touches many arrays.
            for i in range(len(ab)):
                forward[i], backward[i], parallel[i] = _alpha_plus(
                    ab[i], ba[i], aba[i], bab[i], same
                )
            links, expected, loops_one = tallies[0, tile], tallies[1, tile], tallies[4, tile]
            for i in range(len(ab)):
                links[i] += _ones(ab[i]) + _ones(ba[i])
                expected[i] += _ones(ab[i] & model_ab) + _ones(ba[i] & model_ba)
                loops_one[i] += _ones(ab[i] & same)
            causal, parallels, loops_two = tallies[2, tile], tallies[3, tile], tallies[5, tile]
            for i in range(len(ab)):
                causal[i] += _ones(forward[i]) + _ones(backward[i])
                parallels[i] += _ones(parallel[i])
                loops_two[i] += _ones(forward[i] & backward[i])
        for i in range(tile.start, tile.stop):
            cosine[i] = tallies[1, i] / np.sqrt(max(float(tallies[0, i]) * reference_links, 1.0))
