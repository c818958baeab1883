"""Every twin of `nearest` against a NumPy oracle, bit for bit."""

import gc
import os
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from cbr.kernels import nearest as nearest_module
from cbr.kernels.backends import BackendError, has_cuda
from cbr.kernels.nearest import (
    QueryBatch,
    TiledRows,
    choose_search_backend,
    find_nearest,
    pack_rows,
    run_on_best_backend,
)
from cbr.kernels.nearest import cpu as nearest_cpu
from cbr.kernels.nearest.packing import cpu as nearest_pack

SIMULATED = os.environ.get("NUMBA_ENABLE_CUDASIM") == "1"
layouts = pytest.mark.parametrize("boxed", [False, True], ids=["plain", "boxed"])


@pytest.fixture(params=["serial", "cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def backend(request):
    return request.getfixturevalue("gpu") if request.param == "cuda" else request.param


@pytest.fixture
def gpu():
    if not has_cuda():
        pytest.skip("no GPU; test_simulator.py runs this in the simulator")
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)  # the simulator's barriers spin while holding the interpreter lock
    yield "cuda"
    sys.setswitchinterval(interval)


def sized(full, simulated):
    return simulated if SIMULATED else full


def oracle(codes, rank, wait, queries, k):
    distances, ranks = np.full((2, len(queries.codes), k), -1)
    for i, (code, weights, min_wait) in enumerate(zip(*queries, strict=True)):
        distance = np.abs(codes.astype(np.int32) - code) @ weights.astype(np.int32)
        rows = np.flatnonzero(wait >= min_wait)
        if len(rows) > k:
            rows = rows[distance[rows] <= np.partition(distance[rows], k)[k]]
        rows = rows[np.lexsort((rank[rows], distance[rows]))][:k]
        distances[i, : len(rows)], ranks[i, : len(rows)] = distance[rows], rank[rows]
    return distances, ranks


def draw_rows(rng, count, columns, values=256):
    levels = rng.permutation(256).astype(np.uint8)[:values]
    rank = rng.permutation(count) * ((2**32 - 2) // max(1, count - 1))
    wait = rng.integers(0, 2**32, count, np.uint32)
    return levels[rng.integers(0, values, (count, columns), np.uint8)], rank.astype(np.uint32), wait


def draw_queries(rng, count, columns):
    """Each has its own weights, and every other one a minimum wait."""
    weights = rng.multinomial(256, rng.dirichlet(np.ones(columns), count)).clip(max=255)
    min_wait = rng.integers(0, 2**32, count) * (np.arange(count) % 2)
    codes = rng.integers(0, 256, (count, columns), np.uint8)
    return QueryBatch(codes, weights.astype(np.uint8), min_wait.astype(np.uint32))


def packed(data, boxed):
    return pack_rows(*data, np.ones(data[0].shape[1], np.uint8) if boxed else None)


def check(rows, data, queries, k, backend):
    found = find_nearest(rows, queries, k, backend)
    distances, ranks = oracle(*data, queries, k)
    assert (found.distance.dtype, found.rank.dtype) == (np.int32, np.int64)
    np.testing.assert_array_equal(found.distance, distances)
    np.testing.assert_array_equal(found.rank, ranks)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@layouts
@pytest.mark.parametrize("seed", range(sized(24, 2)))
def test_random_shapes_match_the_oracle(backend, boxed, seed):
    rng = np.random.default_rng(seed)
    count, columns = int(2 ** rng.uniform(7, sized(15, 10))), rng.integers(1, sized(30, 9))
    data = draw_rows(rng, count, columns, rng.choice([2, 5, 256]))
    rows = packed(data, boxed)
    for batch in (1, sized(70, 5)):
        k = int(2 ** rng.uniform(0, sized(10, 4)))
        check(rows, data, draw_queries(rng, batch, columns), k, backend)


@pytest.mark.parametrize("columns", sized([1, 2, 3, 4, 5, 63, 255, 256], [1, 5, 256]))
def test_any_width(backend, rng, columns):
    data = draw_rows(rng, sized(3000, 20), columns)
    check(packed(data, False), data, draw_queries(rng, 1, columns), 3, backend)
    check(packed(data, True), data, draw_queries(rng, sized(40, 5), columns), 3, backend)


@layouts
@pytest.mark.parametrize("count", sized([0, 1, 255, 256, 257], [0, 1, 40]))
def test_k_above_the_number_of_rows_leaves_slots_unfilled(backend, rng, boxed, count):
    data = draw_rows(rng, count, 3)
    rows = packed(data, boxed)
    assert len(rows) == count
    check(rows, data, draw_queries(rng, 2, 3), 300, backend)


def test_no_queries(backend, rng):
    found = find_nearest(packed(draw_rows(rng, 9, 3), True), draw_queries(rng, 0, 3), 4, backend)
    assert found.distance.shape == found.rank.shape == (0, 4)


@layouts
def test_k_in_the_thousands(backend, rng, boxed):
    data = draw_rows(rng, sized(20_000, 300), 4, 6)
    check(packed(data, boxed), data, draw_queries(rng, sized(33, 2), 4), sized(5000, 70), backend)


@layouts
def test_ties_go_to_the_smaller_rank(backend, rng, boxed):
    count = 3_000_000 if backend == "cuda" and not SIMULATED else sized(100_000, 600)
    data = draw_rows(rng, count, 2, 2)
    rows, queries = packed(data, boxed), draw_queries(rng, 3, 2)
    queries.weights[0] = 0
    check(rows, data, queries, sized(100, 6), backend)
    repeated = QueryBatch(*(np.concatenate([array] * sized(12, 2)) for array in queries))
    found, once = (find_nearest(rows, some, sized(100, 6), backend) for some in (repeated, queries))
    np.testing.assert_array_equal(found.rank[-3:], once.rank)


@layouts
@pytest.mark.parametrize("direction", [1, -1])
def test_sorted_rows(backend, rng, boxed, direction):
    """Farthest first, every row displaces an earlier one."""
    codes, rank, wait = draw_rows(rng, sized(300_000, 1300), 1)
    data = np.sort(codes, axis=0)[::direction], np.sort(rank)[::direction], wait
    query = QueryBatch(np.uint8([[0]]), np.uint8([[255]]), np.uint32([0]))
    check(packed(data, boxed), data, query, sized(700, 5), backend)


@layouts
def test_the_greatest_distance_rank_and_wait(backend, boxed):
    data = np.uint8([[255, 255]] * 2), np.uint32([2**32 - 2, 0]), np.uint32([2**32 - 1, 0])
    weights = np.uint8([[255, 1]] * 2)
    queries = QueryBatch(np.zeros((2, 2), np.uint8), weights, np.uint32([0, 2**32 - 1]))
    found = find_nearest(packed(data, boxed), queries, 2, backend)
    assert found.distance.tolist() == [[65280, 65280], [65280, -1]]
    assert found.rank.tolist() == [[0, 2**32 - 2], [2**32 - 2, -1]]


@layouts
def test_only_rows_that_waited_long_enough_count(backend, rng, boxed):
    data = draw_rows(rng, sized(70_000, 600), 4)
    longest = np.sort(data[2])[::-1]
    min_wait = np.tile(np.uint32([longest[0] + 1, *longest[[0, 2, 3, 400]]]), sized(8, 1))
    queries = draw_queries(rng, len(min_wait), 4)._replace(min_wait=min_wait)
    check(packed(data, boxed), data, queries, 4, backend)


def test_rows_reopen_from_read_only_files(backend, rng, tmp_path):
    data = draw_rows(rng, 300, 3)
    for boxed in (False, True):
        arrays = {}
        for name, array in packed(data, boxed).arrays().items():
            np.save(path := tmp_path / f"{name}-{boxed}.npy", array)
            arrays[name] = np.load(path, mmap_mode="r")
        check(TiledRows(**arrays), data, draw_queries(rng, 2, 3), 3, backend)
    assert (
        len(nearest_cpu._search_with_boxes.signatures) <= 1
        and len(nearest_cpu._scan.signatures) <= 1
    )


def test_threads_can_pack_and_search_at_once(backend):
    def work(seed):
        rng = np.random.default_rng(seed)
        data = draw_rows(rng, sized(70_000, 50), 4)
        check(packed(data, seed % 2), data, draw_queries(rng, sized(20, 1), 4), 4, backend)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(sized(8, 3))))


@layouts
@pytest.mark.parametrize("count", [1, 3, 200])
def test_results_do_not_depend_on_the_number_of_threads(rng, monkeypatch, boxed, count):
    for module in (nearest_cpu, nearest_pack):
        monkeypatch.setattr(module, "count_threads", lambda: 7)
    monkeypatch.setattr(nearest_cpu, "BYTES_PER_THREAD", 1)
    monkeypatch.setattr(nearest_pack, "ROWS_PER_THREAD", 1)
    for rows in (700, 20_000):
        data = draw_rows(rng, rows, 5, 4)
        check(packed(data, boxed), data, draw_queries(rng, count, 5), 300, "cpu")


def test_boxes_separate_few_valued_columns(rng):
    codes = rng.choice(np.uint8([0, 100, 255]), (200_000, 2), p=[0.7, 0.2, 0.1])
    rows = packed((codes, *draw_rows(rng, len(codes), 1)[1:]), True)
    mixed_tiles = (rows.box_low != rows.box_high).any(axis=1).sum()
    assert mixed_tiles < 9  # only where two of the nine kinds of row meet


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("count", "columns", "levels"),
    sized(
        [(0, 1, 1), (1, 1, 1), (256, 2, 3), (257, 256, 256), (300_001, 11, 256), (500_000, 3, 2)],
        [(0, 1, 1), (1, 1, 1), (700, 3, 256), (2100, 1, 2)],
    ),
)
def test_the_gpu_packs_the_same_bytes(gpu, rng, count, columns, levels):
    data = *draw_rows(rng, count, columns, levels), rng.integers(1, 9, columns, np.uint8)
    with ThreadPoolExecutor(4) as pool:
        wanted, *packings = pool.map(partial(pack_rows, *data), ["cpu", *[gpu] * sized(3, 1)])
    for rows in packings:
        np.testing.assert_equal(rows.arrays(), wanted.arrays())


@pytest.mark.cuda
@layouts
def test_rows_larger_than_the_gpu_pass_through_in_pieces(gpu, rng, monkeypatch, boxed):
    from cbr.kernels.nearest import cuda as nearest_cuda

    data = draw_rows(rng, sized(200_000, 600), 4, 9)
    rows = packed(data, boxed)
    nearest_cuda._get_max_bounds()
    monkeypatch.setattr(nearest_cuda, "_free_bytes", lambda: rows.codes.nbytes * 2)
    check(rows, data, draw_queries(rng, sized(40, 5), 4), sized(1500, 3), gpu)
    assert rows not in nearest_cuda._resident


@pytest.mark.cuda
def test_more_ties_than_a_block_can_hold(gpu, rng):
    data = draw_rows(rng, sized(20_000, 900), 1, 1)
    check(packed(data, False), data, draw_queries(rng, 1, 1), sized(50, 3), gpu)


@pytest.mark.cuda
def test_a_recorded_search_answers_each_new_query(gpu, rng):
    data = draw_rows(rng, sized(50_000, 20), 5)
    rows = packed(data, True)
    for count in sized(
        [2] * 4 + [5000] + [70] * 4 + [2] * 4 + [1] * 4, [1, 1]
    ):  # 5,000 grow buffers
        check(rows, data, draw_queries(rng, count, 5), 3, gpu)


@pytest.mark.cuda
def test_a_large_batch_is_divided(gpu, rng, monkeypatch):
    from cbr.kernels.nearest import cuda as nearest_cuda

    monkeypatch.setattr(nearest_cuda, "BATCH_QUERIES", sized(200, 4))
    data = draw_rows(rng, sized(3000, 20), 2)
    check(packed(data, False), data, draw_queries(rng, sized(503, 9), 2), 2, gpu)


@pytest.mark.cuda
def test_the_device_copy_lives_as_long_as_the_rows(gpu, rng):
    from cbr.kernels.nearest import cuda as nearest_cuda

    rows, queries = packed(draw_rows(rng, 9, 2), False), draw_queries(rng, 1, 2)
    find_nearest(rows, queries, 1, gpu)
    copy = weakref.ref(nearest_cuda._resident[rows].tiles)
    find_nearest(rows, queries, 1, gpu)
    assert nearest_cuda._resident[rows].tiles is copy()
    del rows
    gc.collect()
    assert copy() is None


def test_bad_arguments_are_refused(rng):
    codes, rank, wait = data = draw_rows(rng, 9, 2)
    rows, queries = packed(data, True), draw_queries(rng, 1, 2)
    refusals = {
        "k must": lambda: find_nearest(rows, queries, 0, "cpu"),
        "sum to": lambda: find_nearest(
            rows, queries._replace(weights=np.uint8([[255, 2]])), 1, "cpu"
        ),
        r"uint8\[1, 2\]": lambda: find_nearest(rows, draw_queries(rng, 1, 3), 1, "cpu"),
        "codes must": lambda: pack_rows(codes.astype(int), rank, wait),
        "wait must": lambda: pack_rows(codes, rank, wait[1:]),
        "ranks must": lambda: pack_rows(codes, np.full(9, 2**32 - 1, np.uint32), wait),
        "1 to 256": lambda: pack_rows(np.zeros((9, 257), np.uint8), rank, wait),
        "rank must": lambda: TiledRows(**rows.arrays() | {"rank": rows.rank[:0]}),
    }
    for message, call in refusals.items():
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(BackendError, match="unknown backend"):
        choose_search_backend("gpu", 1, 1)


def test_small_work_does_not_import_cuda():
    script = (
        "import sys; from cbr.kernels.nearest import choose_search_backend as choose;"
        "print(choose('auto', 10**6, 100), 'cbr.kernels.gpu' in sys.modules)"
    )
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert run.stdout.split() == ["cpu", "False"]


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("columns", "levels"), sized([(1, 256), (5, 3), (16, 256)], [(1, 256), (5, 3)])
)
def test_many_queries_walk_boxes_over_boxes(gpu, rng, monkeypatch, columns, levels):
    monkeypatch.setattr("cbr.kernels.nearest.cuda._search_batch", None)
    monkeypatch.setattr("cbr.kernels.nearest.cuda.WALK_KEYS", sized(30_000, 30))
    monkeypatch.setattr("cbr.kernels.nearest.cuda.ORDER_FROM_QUERIES", sized(100, 7))
    monkeypatch.setattr("cbr.kernels.nearest.cuda.ORDER_FROM_TILES", 1)
    data = draw_rows(rng, sized(70_001, 1100), columns, levels)
    for k in sized([1, 16, 401, 1024], [1, 7]):
        check(packed(data, True), data, draw_queries(rng, sized(203, 7), columns), k, gpu)


@pytest.mark.cuda
def test_keys_may_stay_on_the_device(gpu, rng):
    from cbr.kernels.gpu import cuda

    data, count = draw_rows(rng, sized(70_001, 300), 3), sized(20_000, 7)
    rows, queries = packed(data, True), draw_queries(rng, count, 3)
    found, out = find_nearest(rows, queries, 2, gpu), cuda.device_array(2 * count, np.int64)
    assert nearest_module.find_nearest_on_device(rows, queries, 2, out)
    keys = out.copy_to_host().reshape(-1, 2)[found.rank >= 0]
    assert np.array_equal(
        keys, (found.distance.astype(np.int64) << 32 | found.rank)[found.rank >= 0]
    )


def test_auto_goes_on_with_the_cpu_when_the_gpu_fails(rng, monkeypatch, caplog):
    def full(*_):
        raise RuntimeError("[2] Call to cuMemAlloc results in CUDA_ERROR_OUT_OF_MEMORY")

    home, real = "cbr.kernels.nearest", nearest_module.load_twin
    monkeypatch.setattr(
        f"{home}.load_twin", lambda *a: SimpleNamespace(search=full) if a[1] == "cuda" else real(*a)
    )
    for module in (home, "cbr.kernels.backends"):
        monkeypatch.setattr(f"{module}.has_cuda", lambda: True)
    monkeypatch.setattr(f"{home}._failed", set())
    rows, queries = packed(draw_rows(rng, 9, 2), True), draw_queries(rng, 1, 2)
    work = partial(find_nearest, rows, queries, 3)
    with pytest.raises(BackendError, match="the GPU is out of memory"):
        run_on_best_backend("cuda", 10**7, 10**7, work)
    found, used = run_on_best_backend("auto", 10**7, 10**7, work)
    assert (
        used == choose_search_backend("auto", 10**7, 10**7) == "cpu"
        and "the CPU goes on" in caplog.text
    )
    assert np.array_equal(found.rank, work("serial").rank)


def test_auto_packs_many_rows_on_a_gpu_and_goes_on_when_it_is_full(rng, monkeypatch, caplog):
    def full(*_):
        raise MemoryError

    home, real = "cbr.kernels.nearest", nearest_module.load_twin
    monkeypatch.setattr(
        f"{home}.load_twin", lambda *a: SimpleNamespace(pack=full) if a[1] == "cuda" else real(*a)
    )
    for module in (home, "cbr.kernels.backends"):
        monkeypatch.setattr(f"{module}.has_cuda", lambda: True)
    for name, value in (("_failed", set()), ("_forgone_s", 9.0), ("count_threads", lambda: 1)):
        monkeypatch.setattr(f"{home}.{name}", value)
    few, many = ((*draw_rows(rng, count, 2), np.uint8([1, 1])) for count in (1000, 100_000))
    with pytest.raises(BackendError, match="the GPU is out of memory"):
        pack_rows(*few, "cuda")
    assert len(pack_rows(*few, "auto")) == 1000 and not caplog.text
    np.testing.assert_equal(pack_rows(*many, "auto").arrays(), pack_rows(*many).arrays())
    assert "the CPU goes on" in caplog.text


@pytest.mark.cuda
def test_a_gpu_too_old_for_our_instructions_is_not_used(gpu, monkeypatch):
    monkeypatch.setattr("cbr.kernels.gpu.capability", lambda: (6, 0))
    monkeypatch.setattr("cbr.kernels.backends.has_cuda", has_cuda.__wrapped__)
    with pytest.raises(BackendError, match=r"compute capability 6\.1 or later"):
        choose_search_backend("cuda", 1, 1)


def test_auto_starts_the_gpu_once_many_searches_have_cost_as_much(monkeypatch):
    monkeypatch.setattr("cbr.kernels.nearest.has_cuda", lambda: True)
    monkeypatch.setattr("cbr.kernels.nearest.count_threads", lambda: 16)
    monkeypatch.setattr("cbr.kernels.nearest._forgone_s", 0.0)
    monkeypatch.setattr("cbr.kernels.nearest._failed", set())
    for name in ("cuda", "packing.cuda"):
        monkeypatch.delitem(sys.modules, f"cbr.kernels.nearest.{name}", raising=False)
    assert {run_on_best_backend("auto", 10**7, 1, str)[1] for _ in range(1000)} == {"cpu"}
    used = [run_on_best_backend("auto", 10**7, 20_000, str)[1] for _ in range(50)]
    assert used[0] == "cpu" and set(used[20:]) == {"cuda"}
