"""The functions of `steps` as GPU kernels, with a thread for each query.

`Gpu.run` finds a kernel by the name of its step, so the names must match.
"""

from __future__ import annotations

from typing import Any

from cbr.kernels.gpu import cached_kernel, cuda, device_function

from . import steps

_clear_lists = device_function(steps.clear_lists.py_func)
_extend_lists = device_function(steps.extend_lists.py_func)
_compute_similarities = device_function(steps.compute_similarities.py_func)
_compute_weights = device_function(steps.compute_weights.py_func)
_make_proposals = device_function(steps.make_proposals.py_func)
_tally_votes = device_function(steps.tally_votes.py_func)
_compute_quantiles = device_function(steps.compute_quantiles.py_func)
_cite_precedents = device_function(steps.cite_precedents.py_func)


@cached_kernel
def clear_lists(arguments: Any) -> None:
    _clear_lists(cuda.grid(1), cuda.gridsize(1), *arguments)


@cached_kernel
def extend_lists(arguments: Any) -> None:
    _extend_lists(cuda.grid(1), cuda.gridsize(1), *arguments)


@cached_kernel
def compute_similarities(arguments: Any) -> None:
    _compute_similarities(cuda.grid(1), cuda.gridsize(1), *arguments)


@cached_kernel
def compute_weights(arguments: Any) -> None:
    _compute_weights(cuda.grid(1), cuda.gridsize(1), *arguments)


@cached_kernel
def make_proposals(arguments: Any) -> None:
    _make_proposals(cuda.grid(1), cuda.gridsize(1), *arguments)


@cached_kernel
def tally_votes(arguments: Any) -> None:
    _tally_votes(cuda.grid(1), cuda.gridsize(1), *arguments)


@cached_kernel
def compute_quantiles(arguments: Any) -> None:
    _compute_quantiles(cuda.grid(1), cuda.gridsize(1), *arguments)


@cached_kernel
def cite_precedents(arguments: Any) -> None:
    _cite_precedents(cuda.grid(1), cuda.gridsize(1), *arguments)
