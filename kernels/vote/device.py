"""The steps of the vote as GPU kernels, with a thread for each query.

`Gpu.run` finds a kernel by the name of its step, so the names must match.
"""

from __future__ import annotations

from typing import Any

from cbr.kernels.gpu import cached_kernel, cuda, device_function

from . import blend, features, pauses, steps, trees

_clear_lists = device_function(steps.clear_lists.py_func)
_extend_lists = device_function(steps.extend_lists.py_func)
_compute_similarities = device_function(steps.compute_similarities.py_func)
_compute_weights = device_function(steps.compute_weights.py_func)
_make_proposals = device_function(steps.make_proposals.py_func)
_tally_votes = device_function(steps.tally_votes.py_func)
_compute_quantiles = device_function(steps.compute_quantiles.py_func)
_cite_precedents = device_function(steps.cite_precedents.py_func)
_fill_features = device_function(features.fill_features.py_func)
_walk_trees = device_function(trees.walk_trees.py_func)
_blend_proposals = device_function(blend.blend_proposals.py_func)
_add_pauses = device_function(pauses.add_pauses.py_func)
_find_breach_lags = device_function(pauses.find_breach_lags.py_func)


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


@cached_kernel
def fill_features(arguments: Any) -> None:
    _fill_features(cuda.grid(1), cuda.gridsize(1), *arguments)


@cached_kernel
def walk_trees(arguments: Any) -> None:
    _walk_trees(cuda.grid(1), cuda.gridsize(1), *arguments)


@cached_kernel
def blend_proposals(arguments: Any) -> None:
    _blend_proposals(cuda.grid(1), cuda.gridsize(1), *arguments)


@cached_kernel
def add_pauses(arguments: Any) -> None:
    _add_pauses(cuda.grid(1), cuda.gridsize(1), *arguments)


@cached_kernel
def find_breach_lags(arguments: Any) -> None:
    _find_breach_lags(cuda.grid(1), cuda.gridsize(1), *arguments)
