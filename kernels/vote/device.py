"""The functions of `steps` as GPU kernels, with a thread for each query.

`Gpu.run` finds a kernel by the name of its step, so the names must match.
"""

from __future__ import annotations

from typing import Any

from cbr.kernels.gpu import cached_kernel, cuda, device_function

from . import steps

_blank, _sift = device_function(steps.blank.py_func), device_function(steps.sift.py_func)
_liken, _weigh = device_function(steps.liken.py_func), device_function(steps.weigh.py_func)
_propose, _tally = device_function(steps.propose.py_func), device_function(steps.tally.py_func)
_quantiles, _cite = device_function(steps.quantiles.py_func), device_function(steps.cite.py_func)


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
