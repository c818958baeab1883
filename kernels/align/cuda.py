"""The CUDA twin: the sequences stay on the device, and a search is one launch."""

from __future__ import annotations

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from cbr.kernels.gpu import SIMULATED, cuda
from cbr.kernels.nearest import Nearest
from cbr.kernels.nearest.rows import Words

from . import device
from .passed import STRETCH, THREADS
from .sequences import Chains, Costs, Sequences
from .signatures import signatures

BLOCKS = 1 if SIMULATED else 1024  # those that find no query left return at once
FEW_BLOCKS = 1 if SIMULATED else 128  # Numba warns of smaller grids

_resident: WeakKeyDictionary[Sequences, list[Any]] = WeakKeyDictionary()


def search(rows: Sequences, chains: Chains, min_wait: Words, costs: Costs, k: int) -> Nearest:
    if rows not in _resident:
        arrays = rows.arrays() | {"counts": signatures(rows)}
        _resident[rows] = [_sent(array) for array in arrays.values()]
    lengths = np.diff(chains.offsets)
    order = np.argsort(-lengths.astype(np.int16), kind="stable")  # the longest take longest
    asked = np.zeros((2 + len(order), 4), np.int64)
    asked[0], asked[2:, 0] = costs, order
    for column, values in enumerate((chains.offsets, lengths, min_wait), 1):
        asked[2:, column] = values[order]
    blocks = max(FEW_BLOCKS, min(BLOCKS, len(order)))
    buffers = cuda.device_array((blocks, 1 << (2 * k + STRETCH).bit_length()), np.int64)
    out = cuda.device_array((2, len(order), k), np.int32)
    given = map(_sent, (chains.steps, chains.times, asked))
    device.search[blocks, THREADS](*_resident[rows], *given, buffers, out)
    return Nearest(*out.copy_to_host())


def _sent(array: Any) -> Any:
    """Writable, since the kernel would be compiled again for arrays that are not."""
    return cuda.to_device(np.require(array, requirements=["C", "W"]))
