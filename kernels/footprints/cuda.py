"""The CUDA twin of `find_relations`, with a thread for each footprint.

The threads of a warp read adjacent words, and all take the same path.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from cbr.kernels.gpu import SIMULATED, cuda, device_function, kernel

from .planes import FootprintStack, StackRelations, allocate_relations, apply_alpha_plus

# Numba warns the user of a launch with fewer than 128 blocks.
THREADS, FEWEST_BLOCKS = (4, 1) if SIMULATED else (128, 128)


class DeviceStack:
    """A stack and its results on the device."""

    def __init__(self, stack: FootprintStack) -> None:
        self.size, self.reference_links = stack.planes.shape[2], stack.reference_links
        self.planes = cuda.to_device(stack.planes)
        self.model = cuda.to_device(np.ascontiguousarray(stack.model))
        self.out = allocate_relations(stack, cuda.device_array)

    def relate(self) -> DeviceStack:
        blocks = max(FEWEST_BLOCKS, self.size // THREADS + 1)
        _find_relations[blocks, THREADS](self.planes, self.model, self.reference_links, *self.out)
        cuda.synchronize()
        return self

    def fetch(self) -> StackRelations:
        on_device: Any = self.out
        return StackRelations(*(array.copy_to_host() for array in on_device))


_alpha_plus = device_function(apply_alpha_plus)


@device_function
def _count_bits(word: Any) -> Any:
    if SIMULATED:  # the simulator lacks `popc`
        return int(word).bit_count()
    return np.int64(cuda.popc(word))


@kernel
def _find_relations(
    planes: Any, model: Any, reference_links: int, relations: Any, tallies: Any, cosine: Any
) -> None:
    i = cuda.grid(1)
    if i >= planes.shape[2]:
        return
    links = expected = causal = parallels = loops_one = loops_two = 0
    for word in range(planes.shape[1]):
        ab, ba, same = planes[0, word, i], planes[1, word, i], model[2, word]
        forward, backward, parallel = _alpha_plus(
            ab, ba, planes[2, word, i], planes[3, word, i], same
        )
        relations[0, word, i], relations[1, word, i] = forward, backward
        relations[2, word, i] = parallel
        links += _count_bits(ab) + _count_bits(ba)
        expected += _count_bits(ab & model[0, word]) + _count_bits(ba & model[1, word])
        causal += _count_bits(forward) + _count_bits(backward)
        parallels += _count_bits(parallel)
        loops_one += _count_bits(ab & same)
        loops_two += _count_bits(forward & backward)
    for row, total in enumerate((links, expected, causal, parallels, loops_one, loops_two)):
        tallies[row, i] = total
    cosine[i] = expected / math.sqrt(max(float(links) * reference_links, 1.0))
