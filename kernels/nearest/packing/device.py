"""The GPU kernels of `pack`. A level of the tree is a counting sort of all its nodes at once.

A node is divided into stretches, and a block of one warp takes each. The arrays are

    nodes   int64[nodes, 4]          start and stop of its rows, and of its stretches
    owners  int64[stretches]         its node
    plans   int64[nodes, 3]          the column to sort by; or -1, the first rank and the last
    counts  uint32[stretches, KEYS]  its rows with a key; then those of its node's earlier stretches
    ends    uint32[nodes, KEYS]      where the run of each key ends
"""

from __future__ import annotations

from typing import Any

from numba import int64, uint8, uint32

from cbr.kernels.gpu import SIMULATED, cached_kernel, cuda
from cbr.kernels.nearest.candidates import device
from cbr.kernels.nearest.ptx import LANES, equal_lanes, sync_warp, warp_min
from cbr.kernels.nearest.rows import NO_RANK, TILE

from . import cpu

KEYS = 256
STRETCH = 300 if SIMULATED else 4096
SHARED_BYTES = 4 * KEYS
_EACH = TILE // LANES  # rows of a tile for a thread

_widest_column, _cut = device(cpu.widest_column.py_func), device(cpu.cut.py_func)


@cached_kernel
def number_rows(order: Any) -> None:
    start = cuda.blockIdx.x * STRETCH
    for at in range(start + cuda.threadIdx.x, min(start + STRETCH, len(order)), LANES):
        order[at] = at


@cached_kernel
def choose_columns(codes: Any, weights: Any, order: Any, nodes: Any, plans: Any) -> None:
    node = cuda.grid(1)
    if node < len(nodes):
        plans[node, 0] = _widest_column(codes, weights, order[nodes[node, 0] : nodes[node, 1]])
        plans[node, 1], plans[node, 2] = NO_RANK, 0


@cached_kernel
def span_ranks(rank: Any, order: Any, nodes: Any, owners: Any, plans: Any) -> None:
    if cuda.blockIdx.x >= len(owners):
        return
    node, start, stop = _stretch(nodes, owners)
    if plans[node, 0] < 0:
        first, last = uint32(NO_RANK), uint32(0)
        for at in range(start + cuda.threadIdx.x, stop, LANES):
            first, last = min(first, rank[order[at]]), max(last, rank[order[at]])
        least, greatest = int64(warp_min(first)), int64(_warp_max(last))
        if cuda.threadIdx.x == 0:
            cuda.atomic.min(plans, (node, 1), least)
            cuda.atomic.max(plans, (node, 2), greatest)


@cached_kernel
def count_keys(
    codes: Any,
    rank: Any,
    order: Any,
    nodes: Any,
    owners: Any,
    plans: Any,
    spare: Any,
    keys: Any,
    counts: Any,
) -> None:
    """It also leaves each row in `spare`, and its key in `keys`."""
    if cuda.blockIdx.x >= len(owners):
        return
    (node, start, stop), own = _stretch(nodes, owners), cuda.shared.array(0, uint32)
    column, first, last = plans[node, 0], plans[node, 1], plans[node, 2]
    scale = 255 / (last - first + 1)
    for key in range(cuda.threadIdx.x, KEYS, LANES):
        own[key] = 0
    sync_warp()
    for at in range(start + cuda.threadIdx.x, stop, LANES):
        spare[at] = row = order[at]
        keys[at] = code = codes[row, column] if column >= 0 else uint8((rank[row] - first) * scale)
        cuda.atomic.add(own, code, 1)
    sync_warp()
    for key in range(cuda.threadIdx.x, KEYS, LANES):
        counts[cuda.blockIdx.x, key] = own[key]


@cached_kernel
def cut_nodes(nodes: Any, counts: Any, ends: Any, cuts: Any) -> None:
    """A block sums the counts of a node."""
    node = cuda.blockIdx.x
    if node >= len(nodes):
        return
    for key in range(cuda.threadIdx.x, KEYS, int64(cuda.blockDim.x)):
        total = int64(0)
        for stretch in range(nodes[node, 2], nodes[node, 3]):
            counts[stretch, key], total = total, total + counts[stretch, key]
        ends[node, key] = total
    cuda.syncthreads()
    if cuda.threadIdx.x == 0:
        total = int64(0)
        for key in range(KEYS):
            ends[node, key] = total = total + ends[node, key]
        cuts[node] = _cut(nodes[node, 0], nodes[node, 1], ends[node])


@cached_kernel
def move_rows(
    spare: Any, keys: Any, nodes: Any, owners: Any, counts: Any, ends: Any, order: Any
) -> None:
    """Rows with the same key keep their order."""
    if cuda.blockIdx.x >= len(owners):
        return
    (node, start, stop), places = _stretch(nodes, owners), cuda.shared.array(0, uint32)
    for key in range(cuda.threadIdx.x, KEYS, LANES):
        run = nodes[node, 0] + (int64(ends[node, key - 1]) if key else 0)
        places[key] = run + counts[cuda.blockIdx.x, key]
    for first in range(start, stop, LANES):
        at = first + cuda.threadIdx.x
        key = int64(keys[at]) if at < stop else KEYS
        earlier, equal = equal_lanes(key)
        sync_warp()
        if at < stop:
            order[places[key] + earlier] = spare[at]
        sync_warp()
        if at < stop and earlier == 0:
            places[key] += equal


@cached_kernel
def fill_tiles(
    codes: Any,
    rank: Any,
    wait: Any,
    order: Any,
    tiled_codes: Any,
    tiled_rank: Any,
    tiled_wait: Any,
    low: Any,
    high: Any,
    first: Any,
    longest: Any,
) -> None:
    """A warp fills a tile and its box. The last row repeats, but without its rank."""
    tile, lane = cuda.blockIdx.x, int64(cuda.threadIdx.x)
    if tile >= len(tiled_codes):
        return
    rows = cuda.local.array(_EACH, uint32)
    least, most = uint32(NO_RANK), uint32(0)
    for i in range(_EACH):
        slot = i * LANES + lane
        rows[i] = order[min(tile * TILE + slot, len(order) - 1)]
        own = rank[rows[i]] if tile * TILE + slot < len(order) else uint32(NO_RANK)
        tiled_rank[tile, slot], tiled_wait[tile, slot] = own, wait[rows[i]]
        least, most = min(least, own), max(most, wait[rows[i]])
    first[tile], longest[tile] = warp_min(least), _warp_max(most)
    for column in range(codes.shape[1]):
        least, most = uint32(255), uint32(0)
        for i in range(_EACH):
            tiled_codes[tile, column, i * LANES + lane] = code = codes[rows[i], column]
            least, most = min(least, uint32(code)), max(most, uint32(code))
        low[tile, column], high[tile, column] = warp_min(least), _warp_max(most)


@device
def _stretch(nodes: Any, owners: Any) -> tuple[int, int, int]:
    """This block's node, and the start and stop of its rows."""
    node = owners[cuda.blockIdx.x]
    start = nodes[node, 0] + (cuda.blockIdx.x - nodes[node, 2]) * STRETCH
    return node, start, min(start + STRETCH, nodes[node, 1])


@device
def _warp_max(word: int) -> int:
    return uint32(NO_RANK - warp_min(NO_RANK - word))
