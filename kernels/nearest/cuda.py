"""The host's side of the CUDA twin: it keeps rows on the device, and launches the kernels.

Two streams, numbered 0 and 1, each have their own buffers, so that copies and searches can overlap.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from cbr.kernels.compiling import compiled
from cbr.kernels.gpu import SIMULATED, CudaGraph, count_blocks, cuda, gpu_lock
from cbr.kernels.threads import count_threads, map_in_threads

from . import device, walk
from .candidates import GROUP
from .device import BOUND_THREADS, GROUPS_IN_BLOCK, THREADS
from .ptx import LANES
from .rows import TILE, Codes, Keys, QueryBatch, StoreKeys, TiledRows, Words

BATCH_QUERIES = 4096
WALK_KEYS = 1 << 21  # in one launch of `walk`
WALK_FROM_QUERIES = 6 if SIMULATED else 200  # fewer warps would leave most of the GPU idle
ORDER_FROM_QUERIES = 1 << 12  # fewer queries all run at once, so their order is irrelevant
ORDER_FROM_TILES = 1 << 13  # fewer tiles fit in the cache
BATCH_BOUNDS = 1 << 26  # pairs of query and tile in one launch
BATCH_KEYS = 1 << 20
SCRATCH_BYTES = 8  # for each such pair: its bound, and its place in a list of tiles
BOXES_FROM_QUERIES = 5 if SIMULATED else 32  # fewer blocks would leave most of the GPU idle


class DeviceRows(NamedTuple):
    """Tiles in GPU memory, in the layout that `device` describes."""

    tiles: Any
    boxes: Any
    branches: Any  # boxes around the boxes, for `walk`; None if the rows have no boxes
    recent: dict[tuple[int, ...], CudaGraph | None]  # a repeated search is recorded


_resident: WeakKeyDictionary[TiledRows, DeviceRows] = WeakKeyDictionary()
_busy_streams: list[int] = []  # streams that `search_into` may still be using, the latest last


def search(rows: TiledRows, queries: QueryBatch, k: int, store: StoreKeys) -> None:
    """Find the k smallest keys of each query, and pass them to `store`."""
    with gpu_lock:
        while _busy_streams:
            _get_stream(_busy_streams.pop()).synchronize()
        if rows not in _resident:
            tile_bytes = 4 * (_count_words(rows.columns) + 2) * (TILE + 2) + GROUP * SCRATCH_BYTES
            room = _free_bytes() // tile_bytes
            if len(rows.codes) > room * 0.8:
                return store(0, _search_in_pieces(rows, queries, k, max(1, int(room * 0.4))))
            _resident[rows] = _upload(rows, slice(0, len(rows.codes)))
        for start, keys in _search_in_batches(_resident[rows], queries, k):
            store(start, keys)


def search_into(rows: TiledRows, queries: QueryBatch, k: int, out: Any) -> bool:
    """Leave the keys in the flat device array `out`, or return False if `walk` cannot be used.

    The searches of several threads alternate between the two streams.
    """
    device_rows = _resident.get(rows)
    if device_rows is None or not _can_walk(device_rows, len(queries.codes), k):
        return False
    with gpu_lock:
        stream_id = 1 - _busy_streams[-1] if _busy_streams else 0
        _busy_streams[:] = [*_busy_streams[-1:], stream_id]
        _get_stream(stream_id).synchronize()
        _launch_walk(device_rows, queries, k, stream_id, out)
    _get_stream(stream_id).synchronize()
    return True


def _free_bytes() -> float:
    return min(cuda.current_context().get_memory_info().free, 2.0**60)  # the simulator's is inf


def _search_in_pieces(rows: TiledRows, queries: QueryBatch, k: int, tiles: int) -> Keys:
    """Search rows that do not fit on the device, by uploading `tiles` tiles at a time."""
    keys = np.empty((len(queries.codes), 0), np.int64)
    for start in range(0, len(rows.codes), tiles):
        share = slice(start, min(start + tiles, len(rows.codes)))
        more = np.concatenate(
            [
                batch_keys.copy()
                for _, batch_keys in _search_in_batches(_upload(rows, share), queries, k)
            ]
        )
        keys = np.sort(np.concatenate([keys, more], axis=1))[:, :k]
    return keys


def _count_words(columns: int) -> int:
    """Return the number of 32-bit words that hold the codes of a row."""
    return -(-columns // 4)


def _upload(rows: TiledRows, share: slice) -> DeviceRows:
    """Copy a range of tiles and their boxes to the device."""
    codes, rank, wait = rows.codes[share], rows.rank[share], rows.wait[share]
    tiles = np.zeros((len(codes), _count_words(rows.columns) + 2, TILE), np.uint32)

    def fill(part: slice) -> None:
        _interleave(codes[part], tiles[part])
        tiles[part, -2], tiles[part, -1] = rank[part], wait[part]

    step = max(TILE, -(-len(codes) // count_threads()))
    map_in_threads(fill, [slice(start, start + step) for start in range(0, len(codes), step)])
    boxes = _lay_out_boxes(rows)[:, share] if rows.has_boxes else rank.min(axis=1).reshape(1, -1)
    boxes = np.ascontiguousarray(boxes)
    branches = cuda.to_device(_build_branches(boxes)) if rows.has_boxes else None
    return DeviceRows(cuda.to_device(tiles), cuda.to_device(boxes), branches, {})


def _build_branches(boxes: Words) -> Words:
    """Return a box around every `FAN` consecutive boxes."""
    starts, words = np.arange(0, boxes.shape[1], walk.FAN), (len(boxes) - 2) // 2
    low, high = (corner.view(np.uint8).reshape(words, -1, 4) for corner in np.split(boxes[2:], 2))
    codes = np.concatenate(
        [np.minimum.reduceat(low, starts, 1), np.maximum.reduceat(high, starts, 1)]
    )
    first, longest = np.minimum.reduceat(boxes[0], starts), np.maximum.reduceat(boxes[1], starts)
    return np.vstack([first, longest, np.ascontiguousarray(codes).view(np.uint32)[..., 0]])


def _interleave(codes: Codes, words: Words) -> None:
    """Pack the codes of four columns into each word."""
    as_bytes = words.view(np.uint8)
    for byte in range(4):
        columns = codes[:, byte::4]
        as_bytes[:, : columns.shape[1], byte::4] = columns


def _lay_out_boxes(rows: TiledRows) -> Words:
    """Return the boxes in the layout that `device` describes."""
    words = _count_words(rows.columns)
    boxes = np.zeros((len(rows.box_low), 2 + 2 * words, TILE), np.uint32)
    boxes[:, 0], boxes[:, 1] = rows.box_rank, rows.box_wait
    _interleave(rows.box_low, boxes[:, 2:])
    _interleave(rows.box_high, boxes[:, 2 + words :])
    return boxes.transpose(1, 0, 2).reshape(2 + 2 * words, -1)


def _search_in_batches(
    device_rows: DeviceRows, queries: QueryBatch, k: int
) -> Iterable[tuple[int, Keys]]:
    """Search in batches, and return the first query and the keys of each.

    The keys are a view of a buffer that the next batch overwrites.
    """
    if _can_walk(device_rows, len(queries.codes), k):
        return _search_by_walking(device_rows, queries, k)
    batch = min(BATCH_QUERIES, _get_max_bounds() // len(device_rows.tiles), BATCH_KEYS // k)
    if len(queries.codes) <= batch:
        return [(0, _search_batch(device_rows, queries, k))]
    return (
        (start, _search_batch(device_rows, part, k))
        for start, part in _split_queries(queries, batch)
    )


def _can_walk(device_rows: DeviceRows, count: int, k: int) -> bool:
    walks = device_rows.branches is not None and device_rows.branches.shape[1] <= walk.MAX_BRANCHES
    return walks and count >= WALK_FROM_QUERIES and k <= walk.MAX_K


def _split_queries(queries: QueryBatch, size: int) -> Iterator[tuple[int, QueryBatch]]:
    size = max(1, size // GROUP) * GROUP
    for start in range(0, len(queries.codes), size):
        yield start, queries.take(slice(start, start + size))


def _search_by_walking(
    device_rows: DeviceRows, queries: QueryBatch, k: int
) -> Iterator[tuple[int, Keys]]:
    """Search with `walk` on alternating streams, so the GPU works while the host reads keys."""
    previous = None
    for turn, (start, part) in enumerate(_split_queries(queries, WALK_KEYS // k)):
        launched = start, _launch_walk(device_rows, part, k, turn % 2)
        if previous:
            _get_stream(1 - turn % 2).synchronize()
            yield previous
        previous = launched
    _get_stream(turn % 2).synchronize()
    yield launched


def _launch_walk(
    device_rows: DeviceRows, queries: QueryBatch, k: int, stream_id: int, out: Any = None
) -> Keys:
    """Start `walk` on a stream. Return the host buffer that it fills, unless `out` is given."""
    count = len(queries.codes)
    device_queries, pinned = _stage_queries(queries, stream_id)
    device_queries.copy_to_device(pinned, stream=_get_stream(stream_id))
    out, results = (
        _results[stream_id].reserve(count * k) if out is None else (out, np.empty(0, np.int64))
    )
    launch = walk.walk[
        count_blocks(count, 1),
        LANES,
        _get_stream(stream_id),
        walk.count_shared_bytes(k, device_rows.branches.shape[1]),
    ]
    launch(
        *device_rows[:3],
        device_queries,
        *_order_queries(device_rows, device_queries, count, stream_id),
        count,
        k,
        *walk.choose_buffer_size(k),
        out,
    )
    return results[: count * k].reshape(-1, k)


def _order_queries(
    device_rows: DeviceRows, device_queries: Any, count: int, stream_id: int
) -> tuple[Any, bool]:
    """Sort the queries by their nearest branch, if that is worthwhile.

    Return the buffer for the order, and whether it will be filled.
    """
    (sizes, homes, order), stream = _orders[stream_id].reserve(count), _get_stream(stream_id)
    if ordered := count >= ORDER_FROM_QUERIES and len(device_rows.tiles) >= ORDER_FROM_TILES:
        sizes.copy_to_device(np.zeros(len(sizes), np.int32), stream=stream)
        walk.find_homes[count_blocks(count, 1), LANES, stream](
            device_rows.branches, device_queries, count, sizes, homes
        )
        walk.order_by_homes[count_blocks(count, LANES), LANES, stream](homes, count, sizes, order)
    return order, ordered


@cache
def _get_max_bounds() -> int:
    """Return the most bounds in a launch, so that they take about a tenth of the free memory."""
    return int(min(BATCH_BOUNDS, _free_bytes() // (20 * SCRATCH_BYTES)))


def _search_batch(device_rows: DeviceRows, queries: QueryBatch, k: int) -> Keys:
    """Search with the two launches of `device`, and return the keys."""
    count, tiles, stream = len(queries.codes), len(device_rows.tiles), _get_stream(0)
    groups = -(-count // GROUP)
    device_queries, pinned = _stage_queries(queries, 0)
    bounds, todo = _scratch.reserve(groups * GROUP * device.pad_tile_count(tiles))
    out, results = _results[0].reserve(count * k)

    def launch(stream: Any) -> None:
        device_queries.copy_to_device(pinned, stream=stream)  # warps would stall on host memory
        exact = len(device_rows.boxes) == 1 or count < BOXES_FROM_QUERIES
        if exact:
            grid = count_blocks(tiles * LANES, BOUND_THREADS), -(-groups // GROUPS_IN_BLOCK)
            device.bound_by_rows[grid, BOUND_THREADS, stream](
                *device_rows[:2], device_queries, count, bounds
            )
        else:
            grid = count_blocks(tiles, BOUND_THREADS), groups
            device.bound_by_boxes[grid, BOUND_THREADS, stream](
                device_rows.boxes, device_queries, bounds
            )
        visit = device.visit_tiles[count_blocks(count, 1), THREADS, stream, device.SHARED_BYTES]
        visit(device_rows.tiles, device_queries, count, bounds, exact, todo, k, out)

    # Buffers are replaced only to grow, so their sizes tell whether a recording still holds.
    shape = count, k, len(bounds), len(out)
    if SIMULATED or shape not in device_rows.recent:
        device_rows.recent.clear()
        device_rows.recent[shape] = None
        launch(stream)
    else:
        replay = device_rows.recent[shape] = device_rows.recent[shape] or CudaGraph(launch, stream)
        replay()
    stream.synchronize()
    return results[: count * k].reshape(count, k)


def _stage_queries(queries: QueryBatch, stream_id: int) -> tuple[Any, Words]:
    """Return a device buffer for the queries, and a pinned host buffer that holds them."""
    groups, words = -(-len(queries.codes) // GROUP), _count_words(queries.codes.shape[1])
    device_queries, pinned = _get_query_buffers(1 << (groups - 1).bit_length(), words, stream_id)
    _lay_out_queries(*queries, pinned[:groups])
    return device_queries, pinned


@compiled
def _lay_out_queries(codes: Codes, weights: Codes, min_wait: Words, groups: Words) -> None:
    """Write the queries to `groups`, in the layout that `device` describes."""
    words = groups.shape[1] // 2
    groups[:] = 0
    for query in range(len(codes)):
        query_words = groups[query // GROUP, :, query % GROUP]
        for column in range(codes.shape[1]):
            query_words[column // 4] |= codes[query, column] << column % 4 * 8
            query_words[words + column // 4] |= weights[query, column] << column % 4 * 8
        query_words[2 * words] = min_wait[query]


@cache
def _get_query_buffers(groups: int, words: int, stream_id: int) -> tuple[Any, Words]:
    shape = (groups, 2 * words + 1, GROUP)
    return cuda.device_array(shape, np.uint32), cuda.pinned_array(shape, np.uint32)


@cache
def _get_stream(stream_id: int) -> Any:
    return cuda.stream()


class _GrowingBuffers:
    """Buffers that are kept between searches, since allocating takes longer than a search."""

    def __init__(self, allocate: Any) -> None:
        self._allocate, self._size, self._buffers = allocate, 0, ()

    def reserve(self, size: int) -> Any:
        if size > self._size:
            self._size, self._buffers = 0, ()  # make room first
            size = 1 << (size - 1).bit_length()
            self._size, self._buffers = size, self._allocate(size)
        return self._buffers


def _allocate_scratch(size: int) -> tuple[Any, Any]:
    return cuda.device_array(size, np.uint32), cuda.device_array(size, np.uint32)


def _allocate_order(size: int) -> list[Any]:
    return [cuda.device_array(shape, np.int32) for shape in (walk.MAX_BRANCHES, (size, 2), size)]


def _allocate_results(size: int) -> tuple[Any, Any]:
    """Allocate mapped host memory, and return the device's view and the host's view of it."""
    mapped = cuda.mapped_array(size, np.int64)
    return mapped if SIMULATED else cuda.as_cuda_array(mapped), np.asarray(mapped)


_scratch = _GrowingBuffers(_allocate_scratch)
_orders = [_GrowingBuffers(_allocate_order) for _ in range(2)]
_results = [_GrowingBuffers(_allocate_results) for _ in range(2)]
