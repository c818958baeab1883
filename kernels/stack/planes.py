"""What the twins of `stack` share: the bit planes in and out, and the logic between them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cbr.kernels.runs import Codes, Ints

Words = NDArray[np.uint64]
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
