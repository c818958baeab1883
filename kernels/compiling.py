"""Compile a kernel with Numba's disk cache, where a cache folder can be written."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numba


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
