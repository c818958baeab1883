"""Time relations and conformance for a stack of footprints, against one log a thread.

python benchmarks/discover_stack.py                 (with a GPU)
python benchmarks/discover_stack.py --scale 0.05

The rival is the strategy that Fauzan et al. start from: a byte matrix for each log, walked by one
thread with branches. It gives the same relations, tallies and cosines.
"""

import argparse
import math
import time
from functools import partial

import numba
import numpy as np
from discover_counts import timed

from cbr.kernels import footprints as stack
from cbr.kernels.backends import has_cuda
from cbr.kernels.threads import count_threads

FOLLOWS, TRIPLE = 1, 2


def one_log(i, cells, model, model_links, relations, tallies, cosine):
    links = expected = causal = parallel = loops_one = loops_two = 0
    for a in range(len(model)):
        for b in range(len(model)):
            relation = 0
            if cells[i, a, b] & FOLLOWS:
                links += 1
                expected += model[a, b]
                if a == b:
                    loops_one += 1
                elif not cells[i, b, a] & FOLLOWS:
                    relation = 1
                    causal += 1
                elif cells[i, a, b] & cells[i, b, a] & TRIPLE:
                    relation = 1
                    causal += 1
                    loops_two += a < b
                else:
                    relation = 2
                    parallel += a < b
            relations[i, a, b] = relation
    for row, total in enumerate((links, expected, causal, parallel, loops_one, loops_two)):
        tallies[row, i] = total
    cosine[i] = expected / math.sqrt(max(float(links) * model_links, 1.0))


def rival_on_cpu(*arguments):
    each = numba.njit(one_log, inline="always")

    @numba.njit(parallel=True)
    def every(cells, model, model_links, relations, tallies, cosine):
        for i in numba.prange(len(cells)):
            each(i, cells, model, model_links, relations, tallies, cosine)

    return timed(partial(every, *arguments), 3)[0], arguments[-2:]


def rival_on_gpu(*arguments):
    from cbr.kernels.gpu import cuda

    each = cuda.jit(device=True)(one_log)

    @cuda.jit
    def every(cells, model, model_links, relations, tallies, cosine):
        if cuda.grid(1) < len(cells):
            each(cuda.grid(1), cells, model, model_links, relations, tallies, cosine)

    def run():
        every[len(held[0]) // 128 + 1, 128](*held)
        cuda.synchronize()

    held = [cuda.to_device(x) if isinstance(x, np.ndarray) else x for x in arguments]
    return timed(run, 11)[0], [x.copy_to_host() for x in held[-2:]]


def footprints(size, n):
    """Each log has most links of a model, and strays from it anywhere."""
    rng = np.random.default_rng(0)
    model = rng.random((n, n)) < 3 / n
    dice = rng.integers(0, 256, (size, n, n), np.uint8)
    follows = dice < np.where(model, 230, max(1, 128 // n)).astype(np.uint8)
    triples = follows & follows.mT & ~np.eye(n, dtype=bool) & (dice & 1 == 0)
    return follows, triples, model


def compare(size, n):
    def report(title, lap_ms, tallies, cosine):
        assert np.array_equal(tallies, wanted.tallies) and np.array_equal(cosine, wanted.cosine)
        print(f"  {title:28} {lap_ms:9.2f} ms {serial_ms / lap_ms:7.2f}x serial", flush=True)

    follows, triples, model = footprints(size, n)
    keys = [np.flatnonzero(flags) for flags in (follows, triples, model)]
    stack.build_stack(keys[0][:1], keys[1][:0], keys[2], n, size)
    start = time.perf_counter()
    packed = stack.build_stack(*keys, n, size)
    print(f"{size:,} logs x {n} activities; packed in {time.perf_counter() - start:.2f} s")
    serial_ms, wanted = timed(
        partial(stack.find_relations, packed, "serial", stack.allocate_relations(packed, np.empty))
    )
    report("stacked, serial", serial_ms, *wanted[1:])
    cpu_ms, found = timed(
        partial(stack.find_relations, packed, "cpu", stack.allocate_relations(packed, np.empty))
    )
    report(f"stacked, {count_threads()} threads", cpu_ms, *found[1:])

    cells = follows.view(np.uint8) + TRIPLE * triples.view(np.uint8)
    results = np.empty_like(cells), np.empty_like(wanted.tallies), np.empty(size)
    arguments = cells, model.view(np.uint8), len(keys[2]), *results
    if has_cuda():
        from cbr.kernels.footprints.cuda import DeviceStack

        up_ms, resident = timed(partial(DeviceStack, packed), 3)
        gpu_ms, _ = timed(resident.relate, 21)
        down_ms, found = timed(resident.fetch, 3)
        assert np.array_equal(found.planes, wanted.planes)
        report("stacked, cuda", gpu_ms, *found[1:])
        print(f"  transfer: {up_ms:.0f} ms up, {down_ms:.0f} ms down")
        lap_ms, found = rival_on_gpu(*arguments)
        report("a log a thread, cuda", lap_ms, *found)
    lap_ms, found = rival_on_cpu(*arguments)
    report(f"a log a thread, {count_threads()} threads", lap_ms, *found)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="share of the logs to use")
    scale = parser.parse_args().scale
    compare(int(1_000_000 * scale), 12)
    compare(int(100_000 * scale), 100)
