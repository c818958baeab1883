"""Where arrays lie, and where the steps on them run: on the host, or on the GPU."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cbr.kernels.compiling import read_only

Grid = Any  # [query, ...], as a NumPy array or `Held`


class Place:
    """The host. `cuda.Device` is the other."""

    def empty(self, shape: tuple[int, ...], dtype: type) -> Grid:
        return np.empty(shape, dtype)

    def sent(self, array: Grid, dtype: type) -> Grid:
        """As a step reads it. All are read-only, or Numba would compile it for each mixture."""
        return read_only(array, dtype)

    def kept(self, array: Grid, dtype: type) -> Grid:
        """The same for an array that never changes, which is sent only once."""
        return self.sent(array, dtype)

    def fetched(self, *arrays: Grid) -> list[NDArray[Any]]:
        return list(arrays)

    def run(self, step: Any, queries: int, *arguments: Any) -> None:
        step(0, 1, *arguments)


HOST = Place()


class Held:
    """An array on the GPU, which `np.asarray` fetches."""

    def __init__(self, place: Any, array: Any) -> None:
        self.place, self.array, self.shape = place, array, array.shape

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.place.fetched(self)[0], dtype)


def place_of(*arrays: Grid) -> Place:
    """The GPU only if all lie there: what the host has worked on does not go back."""
    return arrays[0].place if all(isinstance(one, Held) for one in arrays) else HOST
