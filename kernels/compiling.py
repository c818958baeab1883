"""Compile a kernel with Numba's disk cache, where a cache folder can be written."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray


def compiled(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Compile a function like `numba.njit`, with the disk cache and without the GIL.

    The cache does not notice edits to a callee in another file, so keep a kernel beside its
    callees.
    """
    if function is None:
        return lambda function: compiled(function, **options)
    try:
        return numba.njit(cache=True, nogil=True, **options)(function)
    except RuntimeError:  # no writable cache folder
        return numba.njit(nogil=True, **options)(function)


def to_read_only(array: Any, dtype: type | None = None) -> NDArray[Any]:
    """Return a contiguous, read-only view of an array.

    Numba compiles a kernel separately for writable and read-only arrays. With this view,
    memory-mapped and new arrays share one compilation.
    """
    view: NDArray[Any] = np.ascontiguousarray(array, dtype).view()
    view.setflags(write=False)
    return view


def list_cached_kernels() -> set[tuple[Path, int]]:
    """Return the files in Numba's disk cache, with their modification times.

    The result changes whenever any process compiles a kernel.
    """
    folder = compiled(list_cached_kernels).stats.cache_path  # all others lie under its parent
    files = Path(folder).parent.rglob("*.nbc") if folder else ()
    return {(path, path.stat().st_mtime_ns) for path in files}
