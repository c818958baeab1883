"""The GPU as the processor of a batch of queries. Batches of several threads overlap on it."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cbr.kernels.gpu import SIMULATED, count_blocks, cuda, fetch, send, view_slab
from cbr.kernels.nearest import translate_gpu_errors

from . import GpuArray, Processor, device

FROM_QUERIES = 6 if SIMULATED else 4096  # the host finishes fewer before they could be sent
THREADS = 2 if SIMULATED else 128
SLAB_BYTES = 128 << 20
_ALIGN = 256

# Allocating takes longer than a step, and freeing waits for all streams, so both are reused.
_idle_slabs: list[Any] = []
_idle_streams: list[Any] = []
_resident: dict[int, Any] = {}
_send_lock = threading.Lock()


class Gpu(Processor):
    """The GPU memory and the stream of one batch.

    Arrays are views of large slabs, which pass to another batch once none of the arrays is in use.
    Numba's own allocations and copies would each take a lock and ask the driver for the context,
    and at every such call the threads queue for the GIL.
    """

    def __init__(self) -> None:
        with translate_gpu_errors("cuda"):
            cuda.current_context()  # for this thread
            self.stream = _take_or_create(_idle_streams, cuda.stream)
        self._slabs: list[Any] = []
        self._left = 0
        weakref.finalize(self, _release, self.stream, self._slabs).atexit = False

    def empty(self, shape: tuple[int, ...], dtype: type) -> GpuArray:
        size = prod(shape) * np.dtype(dtype).itemsize
        with translate_gpu_errors("cuda"):
            if SIMULATED or not 0 < size <= SLAB_BYTES:
                return GpuArray(self, cuda.device_array(shape, dtype))
            if size > self._left:
                self._slabs.append(
                    _take_or_create(_idle_slabs, lambda: cuda.device_array(SLAB_BYTES, "u1"))
                )
                self._left = SLAB_BYTES
            self._left = (self._left - size) // _ALIGN * _ALIGN
            return GpuArray(self, view_slab(self._slabs[-1], self._left, shape, np.dtype(dtype)))

    def send(self, array: Any, dtype: type) -> GpuArray:
        if isinstance(array, GpuArray):
            return array
        on_gpu = self.empty(array.shape, dtype)
        with translate_gpu_errors("cuda"):
            send(np.ascontiguousarray(array, dtype), on_gpu.array, self.stream)
        return on_gpu

    def send_once(self, array: NDArray[Any], dtype: type) -> GpuArray:
        if id(array) not in _resident:
            with _send_lock, translate_gpu_errors("cuda"):
                if id(array) not in _resident:
                    on_gpu = cuda.device_array(array.shape, dtype)
                    send(np.ascontiguousarray(array, dtype), on_gpu, self.stream)
                    self.stream.synchronize()
                    _resident[id(array)] = on_gpu
                    weakref.finalize(array, _resident.pop, id(array)).atexit = False
        return GpuArray(self, _resident[id(array)])

    def fetch(self, *arrays: GpuArray) -> list[NDArray[Any]]:
        # Fill the arrays first, or other threads would wait while the driver touches new pages.
        copies = [np.full(array.shape, 0, array.array.dtype) for array in arrays]
        with translate_gpu_errors("cuda"):
            self.stream.synchronize()
            for array, target in zip(arrays, copies, strict=True):
                fetch(array.array, target, self.stream)
            self.stream.synchronize()
        return copies

    def run(self, step: Any, queries: int, *arguments: Any) -> None:
        blocks = 1 if SIMULATED else count_blocks(queries, THREADS)
        with translate_gpu_errors("cuda"):
            getattr(device, step.__name__)[blocks, THREADS, self.stream](_unwrap(arguments))

    run_on_all_cores = run


def has_room(arrays: list[NDArray[Any]]) -> bool:
    """Return whether these arrays fit on the device, leaving most of its memory for the search."""
    size = sum(array.nbytes for array in arrays if id(array) not in _resident)
    if not size:
        return True
    with translate_gpu_errors("cuda"):
        return 4 * size + 16 * SLAB_BYTES < cuda.current_context().get_memory_info().free


def _unwrap(value: Any) -> Any:
    """Replace each `GpuArray` in nested tuples by its device array."""
    if isinstance(value, tuple):
        return tuple(map(_unwrap, value))
    return value.array if isinstance(value, GpuArray) else value


def _take_or_create(pool: list[Any], create: Callable[[], Any]) -> Any:
    """Take an idle item from a pool, or create one if there is none."""
    try:
        return pool.pop()
    except IndexError:
        return create()


def _release(stream: Any, slabs: list[Any]) -> None:
    """Return the stream and the slabs of a finished batch to their pools.

    A batch ends by fetching its results, so its stream has nothing left to do.
    """
    _idle_streams.append(stream)
    _idle_slabs.extend(slabs)
