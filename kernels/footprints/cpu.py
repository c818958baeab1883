"""The serial and CPU twins of `find_relations`."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np

from cbr.kernels.compiling import compiled
from cbr.kernels.events import Codes
from cbr.kernels.threads import map_in_threads

from .planes import FootprintStack, StackRelations, Words, apply_alpha_plus

WORDS_PER_THREAD = 100_000  # fewer are not worth waking a thread
TILE = 1024  # footprints whose tallies stay in the first-level cache


def find_relations(stack: FootprintStack, out: StackRelations, max_threads: int) -> StackRelations:
    """Fill and return `out`, with a range of footprints for each thread."""
    _, words, size = stack.planes.shape
    parts = max(1, min(max_threads, words * size // WORDS_PER_THREAD))
    runs = pairwise(size * part // parts for part in range(parts + 1))
    map_in_threads(lambda run: _find_relations(*run, *stack[1:], *out), runs)
    return out


_alpha_plus = compiled(apply_alpha_plus)


@compiled
def _count_bits(word: Any) -> Any:
    """Count the set bits of a word. The compiler turns this into one instruction."""
    word -= (word >> np.uint64(1)) & np.uint64(0x5555555555555555)
    twos = np.uint64(0x3333333333333333)
    word = (word & twos) + ((word >> np.uint64(2)) & twos)
    word = (word + (word >> np.uint64(4))) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return np.int32((word * np.uint64(0x0101010101010101)) >> np.uint64(56))


@compiled
def _find_relations(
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
                links[i] += _count_bits(ab[i]) + _count_bits(ba[i])
                expected[i] += _count_bits(ab[i] & model_ab) + _count_bits(ba[i] & model_ba)
                loops_one[i] += _count_bits(ab[i] & same)
            causal, parallels, loops_two = tallies[2, tile], tallies[3, tile], tallies[5, tile]
            for i in range(len(ab)):
                causal[i] += _count_bits(forward[i]) + _count_bits(backward[i])
                parallels[i] += _count_bits(parallel[i])
                loops_two[i] += _count_bits(forward[i] & backward[i])
        for i in range(tile.start, tile.stop):
            cosine[i] = tallies[1, i] / np.sqrt(max(float(tallies[0, i]) * reference_links, 1.0))
