"""What the twins of `find_relations` share: their bit planes, and the rule of alpha+."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cbr.kernels.events import Codes, Ints

Words = NDArray[np.uint64]
TALLIES = ("links", "expected", "causal", "parallel", "loops_one", "loops_two")


class FootprintStack(NamedTuple):
    """Footprints and their reference, as planes of bits."""

    pairs: Ints  # the key a * n + b of each bit
    planes: Words  # four planes: the links ab and ba, and the triples aba and bab
    model: Words  # [plane, word]: the reference's links ab and ba, and the pairs where a is b
    reference_links: int


class StackRelations(NamedTuple):
    """The relations of each footprint in a stack, with their totals."""

    planes: Words  # a causes b; b causes a; parallel. A loop of length two sets the first two.
    tallies: Codes  # a row for each of `TALLIES`
    cosine: NDArray[np.float64]


def allocate_relations(stack: FootprintStack, allocate: Any) -> StackRelations:
    """Return uninitialised results for a stack, from an allocator like `np.empty`."""
    _, words, size = stack.planes.shape
    return StackRelations(
        allocate((3, words, size), np.uint64),
        allocate((len(TALLIES), size), np.int32),
        allocate(size, np.float64),
    )


def apply_alpha_plus(ab: Any, ba: Any, aba: Any, bab: Any, same: Any) -> tuple[Any, Any, Any]:
    """Return the bits for "a causes b", "b causes a" and "a and b are parallel".

    a causes b if b follows a, unless a also follows b and they do not form a loop of length two.
    """
    parallel = ab & ba & ~(aba & bab)
    return ab & ~parallel & ~same, ba & ~parallel, parallel
