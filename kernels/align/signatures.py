"""A sequence's counts of steps and its length in 16 bytes, since a GPU waits for memory.

Letters are folded into 28 counts, each kept modulo 8 in four bits, such that the bits of two counts
differ in no more places than the counts do. The last 16 bits hold the length.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import int32, uint32

from cbr.kernels.gpu import SIMULATED, cuda
from cbr.kernels.nearest.candidates import device
from cbr.kernels.nearest.rows import Words

from .sequences import LENGTH, LETTERS, Sequences

FOLDS = 28
JOHNSON = 0x8CEF7310  # the four bits of each count


def signatures(rows: Sequences) -> Words:
    words = np.zeros((4, len(rows.heads)), np.uint32)
    codes = (JOHNSON >> 4 * np.arange(8) & 15).astype(np.uint32)
    for fold in range(min(FOLDS, len(rows.counts))):
        count = rows.counts[fold::FOLDS].sum(axis=0, dtype=np.uint8) & 7
        words[fold // 8] |= codes[count] << 4 * (fold % 8)
    words[3] |= rows.heads[:, LENGTH] << 16
    return np.ascontiguousarray(words.T)


@device
def word_of(counts: Any, word: int) -> int:
    """One word of a query's signature, without the length."""
    bits = 0
    for fold in range(8 * word, min(8 * word + 8, FOLDS)):
        count = 0
        for letter in range(fold, LETTERS, FOLDS):
            count += int(counts[letter])
        bits |= (JOHNSON >> 4 * (count & 7) & 15) << 4 * (fold & 7)
    return bits


@device
def least_edits(own: Any, n: int, other: Any) -> int:
    """An edit changes two counts by one, or else one count and the length."""
    gaps = _bits(own[0] ^ other[0]) + _bits(own[1] ^ other[1]) + _bits(own[2] ^ other[2])
    gaps += _bits((own[3] ^ other[3]) & 0xFFFF)
    longer = int32(abs(int32(int32(other[3] >> 16) - n)))
    return max(int32(int32(gaps + longer + 1) >> 1), longer)


if SIMULATED:

    def _bits(word: int) -> Any:
        return int(word).bit_count()

else:

    @device
    def _bits(word: int) -> Any:
        return int32(cuda.popc(uint32(word)))
