"""The steps as GPU kernels, with a thread for each query."""

from __future__ import annotations

from typing import Any

from cbr.kernels.gpu import cached_kernel, cuda

from . import steps

_device = cuda.jit(device=True)
_blank, _sift = _device(steps.blank.py_func), _device(steps.sift.py_func)
_liken, _weigh = _device(steps.liken.py_func), _device(steps.weigh.py_func)
_propose, _tally = _device(steps.propose.py_func), _device(steps.tally.py_func)
_quantiles, _cite = _device(steps.quantiles.py_func), _device(steps.cite.py_func)


@cached_kernel
def blank(arguments: Any) -> None:
    _blank(cuda.grid(1), cuda.gridsize(1), *arguments)


@cached_kernel
def sift(arguments: Any) -> None:
    _sift(cuda.grid(1), cuda.gridsize(1), *arguments)


@cached_kernel
def liken(arguments: Any) -> None:
    _liken(cuda.grid(1), cuda.gridsize(1), *arguments)


@cached_kernel
def weigh(arguments: Any) -> None:
    _weigh(cuda.grid(1), cuda.gridsize(1), *arguments)


@cached_kernel
def propose(arguments: Any) -> None:
    _propose(cuda.grid(1), cuda.gridsize(1), *arguments)


@cached_kernel
def tally(arguments: Any) -> None:
    _tally(cuda.grid(1), cuda.gridsize(1), *arguments)


@cached_kernel
def quantiles(arguments: Any) -> None:
    _quantiles(cuda.grid(1), cuda.gridsize(1), *arguments)


@cached_kernel
def cite(arguments: Any) -> None:
    _cite(cuda.grid(1), cuda.gridsize(1), *arguments)
