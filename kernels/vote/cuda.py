"""The GPU as a place for one batch of queries. Batches of several threads overlap on it."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cbr.kernels.gpu import SIMULATED, blocks_for, cuda
from cbr.kernels.nearest import explained

from . import device
from .places import Held, Place

FROM_QUERIES = 6 if SIMULATED else 4096  # the host is through with fewer before they are sent
THREADS = 2 if SIMULATED else 128
SLAB_BYTES = 64 << 20
_ALIGN = 256

# Allocating takes longer than a step, and freeing waits for all streams, so both are used again.
_idle_slabs: list[Any] = []
_idle_streams: list[Any] = []
_resident: dict[int, Any] = {}
_sending = threading.Lock()


class Device(Place):
    """Its arrays are cut from slabs, which pass to another batch once none is in use."""

    def __init__(self) -> None:
        with explained("cuda"):
            self.stream = _idle(_idle_streams, cuda.stream)
        self._slabs: list[Any] = []
        self._address = self._left = 0
        weakref.finalize(self, _give_back, self.stream, self._slabs).atexit = False

    def empty(self, shape: tuple[int, ...], dtype: type) -> Held:
        size = -(-prod(shape) * np.dtype(dtype).itemsize // _ALIGN) * _ALIGN
        with explained("cuda"):
            if SIMULATED or not 0 < size <= SLAB_BYTES:
                return Held(self, cuda.device_array(shape, dtype))
            if size > self._left:
                self._slabs.append(_idle(_idle_slabs, lambda: cuda.device_array(SLAB_BYTES, "u1")))
                self._address = self._slabs[-1].__cuda_array_interface__["data"][0]
                self._left = SLAB_BYTES
            self._left -= size
            data, kind = (self._address + self._left, False), np.dtype(dtype).str
            layout = {"shape": shape, "typestr": kind, "data": data, "version": 3}
            return Held(self, cuda.from_cuda_array_interface(layout, self._slabs[-1]))

    def sent(self, array: Any, dtype: type) -> Held:
        if isinstance(array, Held):
            return array
        held = self.empty(array.shape, dtype)
        self._copy(array, held.array)
        return held

    def _copy(self, array: NDArray[Any], target: Any) -> None:
        """The driver has read pageable memory when it returns."""
        if array.size:
            with explained("cuda"):
                target.copy_to_device(np.ascontiguousarray(array, target.dtype), stream=self.stream)

    def kept(self, array: NDArray[Any], dtype: type) -> Held:
        with _sending, explained("cuda"):
            if id(array) not in _resident:
                sent = cuda.device_array(array.shape, dtype)
                self._copy(array, sent)
                self.stream.synchronize()
                _resident[id(array)] = sent
                weakref.finalize(array, _resident.pop, id(array)).atexit = False
            return Held(self, _resident[id(array)])

    def fetched(self, array: Any) -> NDArray[Any]:
        found = np.empty(array.shape, array.dtype)
        if not found.size:
            return found
        found.fill(0)  # other threads would wait while the driver touches new pages
        with explained("cuda"):
            self.stream.synchronize()
            array.copy_to_host(found, stream=self.stream)
            self.stream.synchronize()
        return found

    def run(self, step: Any, queries: int, *arguments: Any) -> None:
        blocks = 1 if SIMULATED else blocks_for(queries, THREADS)
        with explained("cuda"):
            getattr(device, step.__name__)[blocks, THREADS, self.stream](_bare(arguments))


def has_room(arrays: list[NDArray[Any]]) -> bool:
    """Whether these can stay on the device, and leave the search the most of it."""
    size = sum(array.nbytes for array in arrays if id(array) not in _resident)
    with explained("cuda"):
        return not size or 4 * size + 8 * SLAB_BYTES < cuda.current_context().get_memory_info().free


def _bare(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_bare, value))
    return value.array if isinstance(value, Held) else value


def _idle(things: list[Any], new: Callable[[], Any]) -> Any:
    try:
        return things.pop()
    except IndexError:
        return new()


def _give_back(stream: Any, slabs: list[Any]) -> None:
    """A batch ends by fetching its results, so its stream has nothing left to do."""
    _idle_streams.append(stream)
    _idle_slabs.extend(slabs)
