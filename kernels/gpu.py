"""The one import of Numba's CUDA target."""

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

if not hasattr(np, "row_stack"):  # numba-cuda 0.30 uses it, and NumPy 2.5 removed it
    setattr(np, "row_stack", np.vstack)  # noqa: B010

from numba import config, cuda

SIMULATED = bool(config.ENABLE_CUDASIM)

__all__ = ["SIMULATED", "Recording", "cached_kernel", "capability", "cuda"]


def capability() -> tuple[int, ...]:
    return (99, 0) if SIMULATED else tuple(cuda.get_current_device().compute_capability)


def cached_kernel(function: Callable[..., None]) -> Any:
    """Like `cuda.jit`, with the disk cache where a cache folder can be written."""
    try:
        return cuda.jit(cache=True)(function)
    except RuntimeError:  # no writable cache folder
        return cuda.jit(function)


class Recording:
    """The launches that a function makes on a stream, as a CUDA graph. Numba takes longer over
    the arguments of one launch than the driver does to replay them all."""

    def __init__(self, launch: Callable[[], None], stream: Any) -> None:
        from cuda.bindings import driver

        self._replay, self._stream = driver.cuGraphLaunch, stream.__cuda_stream__()[1]
        mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        _checked(*driver.cuStreamBeginCapture(self._stream, mode))
        try:
            launch()
        finally:
            graph = _checked(*driver.cuStreamEndCapture(self._stream))
        self._graph = _checked(*driver.cuGraphInstantiate(graph, 0))
        driver.cuGraphDestroy(graph)
        weakref.finalize(self, driver.cuGraphExecDestroy, self._graph).atexit = False

    def __call__(self) -> None:
        _checked(*self._replay(self._graph, self._stream))


def _checked(status: Any, value: Any = None) -> Any:
    if status:
        raise RuntimeError(f"the CUDA driver answered {status!r}")
    return value
