"""The names of the backends, and checks of whether they can run on this machine."""

from __future__ import annotations

from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Literal

Backend = Literal["auto", "serial", "cpu", "cuda"]
OLDEST_GPU = (6, 1)  # the first with the instruction dp4a
BACKENDS = ("auto", "serial", "cpu", "cuda")


class BackendError(RuntimeError):
    """The backend that was asked for cannot run here."""


def require_backend(backend: str) -> None:
    """Raise `BackendError` unless the backend can run."""
    if backend not in BACKENDS:
        raise BackendError(f"unknown backend {backend!r}: choose {', '.join(BACKENDS)}")
    if backend == "cuda" and not has_cuda():
        raise BackendError(
            "no CUDA GPU can be used: it needs an NVIDIA driver, the cuda12 or cuda13 extra, and "
            f"compute capability {'.'.join(map(str, OLDEST_GPU))} or later; "
            "or else choose the backend cpu"
        )


@cache
def has_cuda() -> bool:
    """Return whether a GPU, or Numba's simulator, is usable.

    The first call starts the driver, which is slow.
    """
    try:
        gpu = load_twin(__package__, "gpu")
        return bool(gpu.cuda.is_available()) and gpu.capability() >= OLDEST_GPU
    except Exception:  # a missing driver or library fails in many ways
        return False


@cache
def load_twin(package: str, backend: str) -> ModuleType:
    """Import and return the module of `package` that implements a backend.

    Modules are imported on first use, because CUDA is optional.
    """
    return import_module(f"{package}.{backend}")


def get_gpu_name() -> str:
    gpu = load_twin(__package__, "gpu")
    return "CUDA simulator" if gpu.SIMULATED else str(gpu.cuda.get_current_device().name)


def get_gpu_bytes() -> int:
    """Return the size of the GPU's memory."""
    gpu = load_twin(__package__, "gpu")
    return 1 << 30 if gpu.SIMULATED else int(gpu.cuda.current_context().get_memory_info().total)
