"""The backends, and the threads that the CPU twins run on."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Literal, TypeVar

Backend = Literal["auto", "serial", "cpu", "cuda"]
BACKENDS = ("auto", "serial", "cpu", "cuda")

T = TypeVar("T")
R = TypeVar("R")


class BackendError(RuntimeError):
    """The backend that was asked for cannot run here."""


def require(backend: str) -> None:
    """Raise `BackendError` unless the backend can run."""
    if backend not in BACKENDS:
        raise BackendError(f"unknown backend {backend!r}: choose {', '.join(BACKENDS)}")
    if backend == "cuda" and not has_cuda():
        raise BackendError(
            "no CUDA GPU can be used: it needs an NVIDIA driver and the cuda12 or cuda13 extra; "
            "or pass --backend cpu"
        )


@cache
def has_cuda() -> bool:
    """Whether a GPU, or Numba's simulator, answers. Asking starts the driver, which is slow."""
    try:
        from .gpu import cuda

        return bool(cuda.is_available())
    except Exception:  # a missing driver or library fails in many ways
        return False


@cache
def threads() -> int:
    """The cores that this process may use, or `NUMBA_NUM_THREADS`."""
    if limit := os.environ.get("NUMBA_NUM_THREADS"):
        return max(1, int(limit))
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def in_threads(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Map a kernel that releases the interpreter lock; the caller takes the first item itself.

    Unlike Numba's own pool, this is safe when several threads call at once. Calls do not nest.
    """
    items = list(items)
    others = [_pool(os.getpid()).submit(work, item) for item in items[1:]]
    return [*map(work, items[:1]), *(other.result() for other in others)]


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """A pool for each process, since threads do not survive a fork."""
    return ThreadPoolExecutor(max(1, threads() - 1), "cbr-kernel")
