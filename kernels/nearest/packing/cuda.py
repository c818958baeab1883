"""The CUDA twin: the rows stay on the device from the first split to the boxes."""

from __future__ import annotations

from typing import Any

import numpy as np

from cbr.kernels.gpu import SIMULATED, blocks_for, cuda, one_at_a_time
from cbr.kernels.nearest.ptx import LANES
from cbr.kernels.nearest.rows import TILE, Codes, TiledRows, Words
from cbr.kernels.threads import in_threads

from . import device
from .cpu import Nodes, empty_boxes, grow_tree, shares_of, with_boxes
from .device import KEYS, STRETCH

THREADS = 2 if SIMULATED else KEYS  # the simulator starts a thread for each of ours
PAGE_BYTES = 4096


def pack(codes: Codes, rank: Words, wait: Words, weights: Codes) -> TiledRows:
    tiles, columns = -(-len(codes) // TILE), codes.shape[1]
    tiled = [np.empty((tiles, columns, TILE), np.uint8), *np.empty((2, tiles, TILE), np.uint32)]
    boxes = empty_boxes(tiles, columns)

    def touch(share: slice) -> None:
        for array in tiled:
            array[share].reshape(-1)[:: PAGE_BYTES // array.itemsize] = 0

    in_threads(touch, shares_of(tiles, len(codes)))  # the driver would fault pages in one by one
    with one_at_a_time:
        rows = [cuda.to_device(array) for array in (codes, rank, wait)]
        order = _order_like_a_tree(rows[0], rows[1], cuda.to_device(weights))
        made = [cuda.device_array(a.shape, a.dtype) for a in tiled] + [*map(cuda.to_device, boxes)]
        device.fill_tiles[blocks_for(tiles, 1), LANES](*rows, order, *made)
        for there, here in zip(made, (*tiled, *boxes), strict=True):
            there.copy_to_host(here)
    return with_boxes(tiled, boxes)


def _order_like_a_tree(codes: Any, rank: Any, weights: Any) -> Any:
    count = len(codes)
    most = count // TILE + 1  # nodes in a level, since each holds an edge between two tiles
    order, spare = cuda.device_array(count, np.uint32), cuda.device_array(count, np.uint32)
    keys, plans = cuda.device_array(count, np.uint8), cuda.device_array((most, 3), np.int64)
    counts = cuda.device_array((most + count // STRETCH, KEYS), np.uint32)
    ends, cuts = cuda.device_array((most, KEYS), np.uint32), cuda.device_array(most, np.int64)

    def split(spans: Nodes) -> Nodes:
        lengths = -(-(spans[:, 1] - spans[:, 0]) // STRETCH)
        last = np.cumsum(lengths)
        nodes = cuda.to_device(np.column_stack([spans, last - lengths, last]))
        owners = cuda.to_device(np.repeat(np.arange(len(spans)), lengths))
        warps = blocks_for(len(owners), 1), LANES, 0, device.SHARED_BYTES
        device.choose_columns[blocks_for(len(spans), LANES), LANES](
            codes, weights, order, nodes, plans
        )
        device.span_ranks[warps](rank, order, nodes, owners, plans)
        device.count_keys[warps](codes, rank, order, nodes, owners, plans, spare, keys, counts)
        device.cut_nodes[blocks_for(len(spans), 1), THREADS](nodes, counts, ends, cuts)
        device.move_rows[warps](spare, keys, nodes, owners, counts, ends, order)
        return cuts.copy_to_host()[: len(spans)]

    device.number_rows[blocks_for(count, STRETCH), LANES](order)
    grow_tree(count, split)
    return order
