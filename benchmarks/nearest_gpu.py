"""Exact top 100 on the GPU, host to host, beside torch.compile and the card's own limits.

python benchmarks/nearest_gpu.py
"""

import argparse
from functools import partial

import numpy as np
from nearest_inputs import retail_index, uniform
from timing import once, race

from cbr.kernels.gpu import cuda
from cbr.kernels.nearest import TiledRows, find_nearest, pack_rows
from cbr.kernels.nearest.ptx import add_distance
from cbr.kernels.threads import count_threads

K, BATCH, TORCH_BATCH = 100, 1024, 64  # torch holds every distance of its batch at once


def torch_search(work):
    """One fused kernel from the same bytes to int32 distances, then `topk`."""
    import torch

    codes = torch.tensor(work.codes, device="cuda")
    weights = torch.tensor(work.queries.weights[0], device="cuda").int()

    @torch.compile(dynamic=False)
    def distances(queries):
        gaps = (codes.int()[None] - queries.int()[:, None]).abs()
        return (gaps * weights).sum(-1, dtype=torch.int32)

    def search(count):
        queries = torch.from_numpy(work.queries.codes[:count]).cuda()
        found = distances(queries).topk(K, largest=False)
        return found.values.cpu().numpy(), found.indices.cpu().numpy()

    return search


def against_torch(work):
    """Gives our milliseconds for a query, alone and in a batch."""
    peer, ours_ms = torch_search(work), []
    for count, peer_count in ((1, 1), (BATCH, TORCH_BATCH)):
        ours = partial(find_nearest, work.rows, work.first(count), K, "cuda")
        cpu = partial(find_nearest, work.rows, work.first(count), K, "cpu")
        assert all(map(np.array_equal, ours(), cpu()))
        assert np.array_equal(ours().distance[:peer_count], peer(peer_count)[0])
        ms = race({"cuda": ours, "torch": partial(peer, peer_count), "cpu": cpu}, rounds=3)
        cuda_ms, torch_ms = ms["cuda"] / count, ms["torch"] / peer_count
        print(
            f"{count:5} queries, ms each: cuda {cuda_ms:.4f}  torch {torch_ms:.4f}"
            f" ({torch_ms / cuda_ms:.1f}x)  cpu {ms['cpu'] / count:.4f}"
        )
        ours_ms.append(cuda_ms)
    return ours_ms


@cuda.jit
def arithmetic_alone(words, rounds):
    """The two instructions that measure four codes, with nothing to load."""
    sums = cuda.local.array(32, np.uint32)
    weights = words[32]
    for i in range(32):
        sums[i] = words[i]
    for _ in range(rounds):
        for i in range(32):
            sums[i] = add_distance(sums[i], weights, weights, sums[i])
    for i in range(32):
        words[33 + i] = sums[i]


def limits(work, single_ms, batched_ms):
    """The least time for a query, by memory (alone) and by instructions (in a batch)."""
    blocks, block, rounds = 1 << 14, 256, 256
    words = cuda.to_device(np.arange(65, dtype=np.uint32))
    source, target = (cuda.to_device(np.tile(work.codes, (4, 1))) for _ in range(2))
    ms = race(
        {
            "copy": lambda: (target.copy_to_device(source), cuda.synchronize()),
            "sums": lambda: (arithmetic_alone[blocks, block](words, rounds), cuda.synchronize()),
        },
        rounds=3,
    )
    bytes_per_ms = 2 * source.nbytes / ms["copy"]
    codes_per_ms = blocks * block * rounds * 32 * 4 / ms["sums"]
    rates = (("memory", bytes_per_ms, single_ms), ("instructions", codes_per_ms, batched_ms))
    for name, rate, ours_ms in rates:
        limit_ms = work.codes.size / rate
        print(
            f"limit by {name}: {rate / 1e9:.1f}T codes/s, {limit_ms:.4f} ms a query;"
            f" cuda takes {ours_ms / limit_ms:.2f} times that"
        )


def packing(work):
    """The k-d order, the tiles and their boxes."""
    rank = np.arange(len(work.codes), dtype=np.uint32)
    rivals = {
        on: partial(pack_rows, work.codes, rank, rank, work.guide, on) for on in ("cuda", "cpu")
    }
    np.testing.assert_equal(*(rival().arrays() for rival in rivals.values()))
    print("packing, ms:", "  ".join(f"{on} {ms:.0f}" for on, ms in race(rivals, rounds=3).items()))


def skipping_tiles(measure, cases, queries):
    """A real index with and without its boxes; totals over its blocks."""
    total = dict.fromkeys(["cuda", "cuda without boxes", "cpu"], 0.0)
    for work in retail_index(measure, cases, queries):
        tiles = work.rows.arrays()
        plain = TiledRows(
            **{name: a[:0] if name.startswith("box") else a for name, a in tiles.items()}
        )
        rivals = {
            "cuda": partial(find_nearest, work.rows, work.queries, K, "cuda"),
            "cuda without boxes": partial(find_nearest, plain, work.queries, K, "cuda"),
            "cpu": partial(find_nearest, work.rows, work.queries, K, "cpu"),
        }
        wanted = rivals["cpu"]()
        assert all(all(map(np.array_equal, rival(), wanted)) for rival in rivals.values())
        for name, ms in race(rivals, rounds=3, warm_up_s=0.015).items():
            total[name] += ms / queries
    figures = "  ".join(f"{name} {ms:.5f}" for name, ms in total.items())
    print(f"{measure}, {cases:,} cases, {queries:,} queries, ms each: {figures}")
    print(
        f"  cuda is {total['cpu'] / total['cuda']:.1f} times as fast as {count_threads()} threads"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--cases", type=int, default=1_000_000, help="for the real indexes")
    parser.add_argument("--queries", type=int, default=100_000, help="to the real indexes")
    options = parser.parse_args()
    tiny = uniform(1, 1)
    start_ms, _ = once(partial(find_nearest, tiny.rows, tiny.queries, K, "cuda"))
    print(
        f"{cuda.get_current_device().name}, {count_threads()} cores, {options.rows:,} x 16, top {K}"
    )
    work = uniform(options.rows, BATCH)
    transfer_ms, _ = once(partial(find_nearest, work.rows, work.first(1), K, "cuda"))
    print(
        f"starting the GPU: {start_ms:.0f} ms; a first search, with transfer: {transfer_ms:.0f} ms"
    )
    limits(work, *against_torch(work))
    packing(work)
    for measure in ("igsl", "learned"):
        skipping_tiles(measure, options.cases, options.queries)


if __name__ == "__main__":
    main()
