"""The CUDA twin: the sequences stay on the device, and a search is one launch."""

from __future__ import annotations

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from cbr.kernels.gpu import SIMULATED, cuda
from cbr.kernels.nearest.rows import Keys

from . import device
from .sequences import Costs, Queries, Sequences

BLOCKS = 2 if SIMULATED else 1024  # those that find no query left return at once
FEW_BLOCKS = 1 if SIMULATED else 128  # Numba warns of smaller grids

_resident: WeakKeyDictionary[Sequences, list[Any]] = WeakKeyDictionary()


def search(rows: Sequences, queries: Queries, costs: Costs, k: int) -> Keys:
    if rows not in _resident:
        _resident[rows] = _upload(rows)
    count = len(queries.min_wait)
    blocks = max(FEW_BLOCKS, min(BLOCKS, count))
    order = np.argsort(-np.diff(queries.offsets).astype(np.int16), kind="stable")  # longest first
    given = (*queries, np.array(costs, np.int64), order, np.zeros(1, np.int32))
    buffers = cuda.device_array((blocks, 1 << (2 * k + device.STRETCH).bit_length()), np.int64)
    out = cuda.device_array((count, k), np.int64)
    device.search[blocks, device.THREADS](*_resident[rows], *map(_sent, given), buffers, out)
    return out.copy_to_host()


def _upload(rows: Sequences) -> list[Any]:
    letters, size = rows.counts.shape
    counts = np.zeros((-(-letters // 4), size + -size % device.EACH, 4), np.uint8)
    for letter in range(letters):
        counts[letter // 4, :size, letter % 4] = rows.counts[letter]
    arrays = rows.arrays() | {"counts": counts.view(np.uint32)[..., 0]}
    return [_sent(array) for array in arrays.values()]


def _sent(array: Any) -> Any:
    """Writable, since the kernel would be compiled again for arrays that are not."""
    return cuda.to_device(np.require(array, requirements=["C", "W"]))
