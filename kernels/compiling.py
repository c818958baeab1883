"""Compile a kernel with Numba's disk cache, where a cache folder can be written."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray


def compiled(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Like `numba.njit`, but cached and without the interpreter lock.

    The cache misses edits to a callee in another file, so keep a kernel beside its callees.
    """
    if function is None:
        return lambda function: compiled(function, **options)
    try:
        return numba.njit(cache=True, nogil=True, **options)(function)
    except RuntimeError:  # no writable cache folder
        return numba.njit(nogil=True, **options)(function)


def read_only(array: Any, dtype: type | None = None) -> NDArray[Any]:
    """A contiguous view, so that Numba compiles once for files and for fresh arrays."""
    view: NDArray[Any] = np.ascontiguousarray(array, dtype).view()
    view.setflags(write=False)
    return view


def cached_kernels() -> set[tuple[Path, int]]:
    """The files in the disk cache, and their times. They change when any process compiles one."""
    folder = compiled(cached_kernels).stats.cache_path  # all others lie under its parent
    files = Path(folder).parent.rglob("*.nbc") if folder else ()
    return {(path, path.stat().st_mtime_ns) for path in files}
