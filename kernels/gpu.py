"""The one import of Numba's CUDA target."""

from collections.abc import Callable
from typing import Any

import numpy as np

if not hasattr(np, "row_stack"):  # numba-cuda 0.30 uses it, and NumPy 2.5 removed it
    setattr(np, "row_stack", np.vstack)  # noqa: B010

from numba import config, cuda

SIMULATED = bool(config.ENABLE_CUDASIM)

__all__ = ["SIMULATED", "cached_kernel", "cuda"]


def cached_kernel(function: Callable[..., None]) -> Any:
    """Like `cuda.jit`, with the disk cache where a cache folder can be written."""
    try:
        return cuda.jit(cache=True)(function)
    except RuntimeError:  # no writable cache folder
        return cuda.jit(function)
