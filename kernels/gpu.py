"""The one import of Numba's CUDA target."""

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


class _Launched:
    """The simulator puts its own `cuda` into the module of the kernel that it launches, and into no
    other. So kernels are launched from here, and device functions of any module look here."""

    def __getattr__(self, name: str) -> Any:
        return getattr(_target, name)


cuda: Any = _Launched() if SIMULATED else _target

one_at_a_time = threading.Lock()  # searches share their buffers, and packing takes much memory

__all__ = [
    "SIMULATED",
    "Recording",
    "blocks_for",
    "cached_kernel",
    "capability",
    "cuda",
    "cut_from",
    "fetch",
    "kernel",
    "one_at_a_time",
    "send",
]


def blocks_for(items: int, in_block: int) -> int:
    """At least so many that Numba does not warn of a small grid; spare ones must return at once."""
    return max(1 if SIMULATED else 128, -(-items // in_block))


def capability() -> tuple[int, ...]:
    return (99, 0) if SIMULATED else tuple(cuda.get_current_device().compute_capability)


def kernel(function: Callable[..., None]) -> Any:
    return cuda.jit((lambda *arguments: function(*arguments)) if SIMULATED else function)


def cached_kernel(function: Callable[..., None], **options: Any) -> Any:
    """A kernel, with the disk cache where a cache folder can be written."""
    if SIMULATED:
        return kernel(function)
    try:
        return InTurn(cuda.jit(cache=True, **options)(function))
    except RuntimeError:  # no writable cache folder
        return cuda.jit(**options)(function)


class InTurn:
    """Launches a kernel for one thread at a time. One from the disk cache is bound to the device in
    its first launch, which fails if two threads make it. A launch does not wait for the GPU."""

    def __init__(self, kernel: Any) -> None:
        self._kernel, self._turn = kernel, threading.Lock()

    def __getitem__(self, configuration: Any) -> Callable[..., None]:
        def launch(*arguments: Any) -> None:
            with self._turn:
                self._kernel[configuration](*arguments)

        return launch


def cut_from(slab: Any, start: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    """An array within a device array of bytes."""
    strides = tuple(prod(shape[i + 1 :]) * dtype.itemsize for i in range(len(shape)))
    memory = slab.gpu_data.view(start, start + shape[0] * strides[0])
    return cuda.devicearray.DeviceNDArray(shape, strides, dtype, gpu_data=memory)


def send(array: Any, target: Any, stream: Any) -> None:
    """Copy in one call of the driver, which has read pageable memory when it returns."""
    if array.size and SIMULATED:
        target.copy_to_device(array)
    elif array.size:
        _copy("cuMemcpyHtoDAsync", _address(target), array.ctypes.data, array.nbytes, stream)


def fetch(array: Any, target: Any, stream: Any) -> None:
    if target.size and SIMULATED:
        array.copy_to_host(target)
    elif target.size:
        _copy("cuMemcpyDtoHAsync", target.ctypes.data, _address(array), target.nbytes, stream)


def _address(array: Any) -> int:
    return array.__cuda_array_interface__["data"][0]


def _copy(call: str, target: int, source: int, size: int, stream: Any) -> None:
    from cuda.bindings import driver

    _checked(*getattr(driver, call)(target, source, size, stream.__cuda_stream__()[1]))


class Recording:
    """The launches that a function makes on the stream it is given, as a CUDA graph to replay on
    `stream`. Numba takes longer over the arguments of one launch than the driver over them all."""

    def __init__(self, launch: Callable[[Any], None], stream: Any) -> None:
        from cuda.bindings import driver

        self._replay, self._stream = driver.cuGraphLaunch, stream.__cuda_stream__()[1]
        apart = _stream_apart()
        mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        _checked(*driver.cuStreamBeginCapture(apart.__cuda_stream__()[1], mode))
        try:
            launch(apart)
        finally:
            graph = _checked(*driver.cuStreamEndCapture(apart.__cuda_stream__()[1]))
        self._graph = _checked(*driver.cuGraphInstantiate(graph, 0))
        driver.cuGraphDestroy(graph)
        weakref.finalize(self, driver.cuGraphExecDestroy, self._graph).atexit = False

    def __call__(self) -> None:
        _checked(*self._replay(self._graph, self._stream))


@cache
def _stream_apart() -> Any:
    """Numba's streams wait for the default one, whose use by any thread would spoil a recording."""
    from cuda.bindings import driver

    flags = driver.CUstream_flags.CU_STREAM_NON_BLOCKING.value
    return cuda.external_stream(int(_checked(*driver.cuStreamCreate(flags))))


def _checked(status: Any, value: Any = None) -> Any:
    if status:
        raise RuntimeError(f"the CUDA driver answered {status!r}")
    return value
