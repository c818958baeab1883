"""Helpers for CUDA kernels. All other modules get Numba's CUDA target from here."""

import threading
import weakref
from collections.abc import Callable
from functools import cache
from math import prod
from typing import Any

import numpy as np

if not hasattr(np, "row_stack"):  # numba-cuda 0.30 uses it, and NumPy 2.5 removed it
    setattr(np, "row_stack", np.vstack)  # noqa: B010

from numba import config
from numba import cuda as _target

SIMULATED = bool(config.ENABLE_CUDASIM)


class _SimulatorProxy:
    """A stand-in for `numba.cuda` that lets device functions of any module run in the simulator.

    The simulator replaces `cuda` only in the module of the kernel that it launches. So all kernels
    are launched from this module, and this object forwards to the replacement.
    """

    def __getattr__(self, name: str) -> Any:
        return getattr(_target, name)


cuda: Any = _SimulatorProxy() if SIMULATED else _target

device_function = cuda.jit(device=True)
gpu_lock = threading.Lock()  # searches share buffers, and packing needs much memory

__all__ = [
    "SIMULATED",
    "CudaGraph",
    "cached_kernel",
    "capability",
    "count_blocks",
    "cuda",
    "device_function",
    "fetch",
    "gpu_lock",
    "kernel",
    "send",
    "view_slab",
]


def count_blocks(items: int, per_block: int) -> int:
    """Return the number of blocks to launch for `items`, with `per_block` in each.

    It is at least 128, because Numba warns of smaller grids. Spare blocks must return at once.
    """
    return max(1 if SIMULATED else 128, -(-items // per_block))


def capability() -> tuple[int, ...]:
    """Return the compute capability of the current GPU."""
    return (99, 0) if SIMULATED else tuple(cuda.get_current_device().compute_capability)


def kernel(function: Callable[..., None]) -> Any:
    """Compile a CUDA kernel, without the disk cache."""
    return cuda.jit((lambda *arguments: function(*arguments)) if SIMULATED else function)


def cached_kernel(function: Callable[..., None], **options: Any) -> Any:
    """Compile a CUDA kernel, with the disk cache if a cache folder can be written."""
    if SIMULATED:
        return kernel(function)
    try:
        return LockedKernel(cuda.jit(cache=True, **options)(function))
    except RuntimeError:  # no writable cache folder
        return cuda.jit(**options)(function)


class LockedKernel:
    """A kernel that only one thread launches at a time.

    A kernel from the disk cache is bound to the device at its first launch, which fails if two
    threads make it at once. The lock costs little, since a launch does not wait for the GPU.
    """

    def __init__(self, kernel: Any) -> None:
        self._kernel, self._lock = kernel, threading.Lock()

    def __getitem__(self, configuration: Any) -> Callable[..., None]:
        def launch(*arguments: Any) -> None:
            with self._lock:
                self._kernel[configuration](*arguments)

        return launch


def view_slab(slab: Any, start: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    """Return a device array that is a view of the bytes of `slab`, from `start` on."""
    strides = tuple(prod(shape[i + 1 :]) * dtype.itemsize for i in range(len(shape)))
    memory = slab.gpu_data.view(start, start + shape[0] * strides[0])
    return cuda.devicearray.DeviceNDArray(shape, strides, dtype, gpu_data=memory)


def send(array: Any, target: Any, stream: Any) -> None:
    """Copy an array to the device, in one call of the driver.

    The driver has read pageable memory by the time it returns, so the array may be freed.
    """
    if array.size and SIMULATED:
        target.copy_to_device(array)
    elif array.size:
        _copy("cuMemcpyHtoDAsync", _get_address(target), array.ctypes.data, array.nbytes, stream)


def fetch(array: Any, target: Any, stream: Any) -> None:
    """Copy a device array to the host. Synchronize the stream before reading `target`."""
    if target.size and SIMULATED:
        array.copy_to_host(target)
    elif target.size:
        _copy("cuMemcpyDtoHAsync", target.ctypes.data, _get_address(array), target.nbytes, stream)


def _get_address(array: Any) -> int:
    return array.__cuda_array_interface__["data"][0]


def _copy(call: str, target: int, source: int, size: int, stream: Any) -> None:
    from cuda.bindings import driver

    _check_status(*getattr(driver, call)(target, source, size, stream.__cuda_stream__()[1]))


class CudaGraph:
    """A recorded series of kernel launches, which is replayed on `stream` when called.

    `launch` makes the launches on the stream that it is given. Replaying is worthwhile because
    Numba takes longer over the arguments of one launch than the driver takes over the whole graph.
    """

    def __init__(self, launch: Callable[[Any], None], stream: Any) -> None:
        from cuda.bindings import driver

        self._replay, self._stream = driver.cuGraphLaunch, stream.__cuda_stream__()[1]
        capture = _get_capture_stream()
        mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        _check_status(*driver.cuStreamBeginCapture(capture.__cuda_stream__()[1], mode))
        try:
            launch(capture)
        finally:
            graph = _check_status(*driver.cuStreamEndCapture(capture.__cuda_stream__()[1]))
        self._graph = _check_status(*driver.cuGraphInstantiate(graph, 0))
        driver.cuGraphDestroy(graph)
        weakref.finalize(self, driver.cuGraphExecDestroy, self._graph).atexit = False

    def __call__(self) -> None:
        _check_status(*self._replay(self._graph, self._stream))


@cache
def _get_capture_stream() -> Any:
    """Return a non-blocking stream to record on.

    Numba's own streams wait for the default stream, so any thread that used it would spoil a
    recording.
    """
    from cuda.bindings import driver

    flags = driver.CUstream_flags.CU_STREAM_NON_BLOCKING.value
    return cuda.external_stream(int(_check_status(*driver.cuStreamCreate(flags))))


def _check_status(status: Any, value: Any = None) -> Any:
    """Return the value of a driver call, or raise an error if its status is a failure."""
    if status:
        raise RuntimeError(f"the CUDA driver answered {status!r}")
    return value
