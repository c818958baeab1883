"""Where arrays lie, and where the steps on them run: on the host, or on the GPU."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cbr.kernels.compiling import read_only

Grid = Any  # [query, ...], as a NumPy array or `Held`


class Place:
    """Holds the arrays of a vote and runs its steps. This is the CPU; `cuda.Gpu` overrides it."""

    def empty(self, shape: tuple[int, ...], dtype: type) -> Grid:
        return np.empty(shape, dtype)

    def sent(self, array: Grid, dtype: type) -> Grid:
        """Return an array in the form in which a step reads it.

        It is read-only, or Numba would compile the step for each mixture of writable and read-only
        arguments.
        """
        return read_only(array, dtype)

    def kept(self, array: Grid, dtype: type) -> Grid:
        """Do as `send`, for an array that never changes and so is copied only once."""
        return self.sent(array, dtype)

    def fetched(self, *arrays: Grid) -> list[NDArray[Any]]:
        """Return the arrays as NumPy arrays."""
        return list(arrays)

    def run(self, step: Any, queries: int, *arguments: Any) -> None:
        """Run a function of `steps` for all queries."""
        step(0, 1, *arguments)


HOST = Place()


class Held:
    """An array in GPU memory. `np.asarray` copies it to the host."""

    def __init__(self, processor: Any, array: Any) -> None:
        self.processor, self.array, self.shape = processor, array, array.shape

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.processor.fetched(self)[0], dtype)


def place_of(*arrays: Grid) -> Place:
    """Return the GPU if it holds all these arrays, and otherwise the host.

    Arrays that the host has worked on are not sent back.
    """
    return arrays[0].processor if all(isinstance(array, Held) for array in arrays) else HOST
