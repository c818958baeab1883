"""Exact top 100 on CPU threads, beside FAISS and SciPy. Needs the `bench` extra.

python benchmarks/nearest_cpu.py uniform learned igsl
"""

import argparse
from functools import partial

import faiss
import numpy as np
from nearest_inputs import retail_index, uniform
from scipy.spatial import KDTree
from timing import once, race

from cbr.kernels.nearest import find_nearest, pack_rows
from cbr.kernels.threads import count_threads, map_in_threads

K = 100
FLAT_QUERIES = 32  # a flat scan takes as long for any query, so a few are enough to time it


def scaled(work, codes):
    """The peers take no weights, so those are multiplied in, and unused columns dropped."""
    return np.ascontiguousarray((codes * work.guide.astype(np.float32))[:, work.guide > 0])


def faiss_search(work):
    points = scaled(work, work.codes)
    flat = faiss.IndexFlat(points.shape[1], faiss.METRIC_L1)
    flat.add(points)
    return lambda count: flat.search(scaled(work, work.queries.codes[:count]), K)[0]


def tree_search(work):
    """The fastest settings found: large leaves, midpoint splits, and points in the tree's order."""
    build = partial(KDTree, leafsize=100, balanced_tree=False)
    points, queries = scaled(work, work.codes), scaled(work, work.queries.codes)
    tree = build(points[build(points).indices])
    return lambda: tree.query(queries, K, p=1, workers=count_threads())[0]


def on_uniform_codes(rows):
    work = uniform(rows, 128)
    peer = faiss_search(work)
    print(f"uniform, {rows:,} x 16; ms a query")
    for count in (1, 128):
        rivals = {
            backend: partial(find_nearest, work.rows, work.first(count), K, backend)
            for backend in ("cpu", "serial")
        }
        assert np.array_equal(rivals["cpu"]().distance, peer(count))
        ms = race(rivals | {"faiss": partial(peer, count)})
        print(
            f"{count:5} at once: cpu {ms['cpu'] / count:.3f}  serial {ms['serial'] / count:.3f}"
            f"  faiss {ms['faiss'] / count:.2f} ({ms['faiss'] / ms['cpu']:.1f}x)"
            f"  {count * work.codes.size / ms['cpu'] / 1e6:.0f}G codes/s"
        )
    shares = np.array_split(work.rows.codes.reshape(-1), count_threads())
    read_ms = race({"read": partial(map_in_threads, np.max, shares)})["read"]
    print(f"reading the codes alone: {read_ms:.3f} ms")
    rank, wait = np.arange(rows, dtype=np.uint32), np.zeros(rows, np.uint32)
    pack_ms, _ = once(partial(pack_rows, work.codes, rank, wait, work.guide))
    print(f"packing them in k-d order: {pack_ms:.0f} ms")


def on_a_real_index(measure, cases, queries):
    """Totals over the index's blocks, each with the queries that fall to it."""
    total = dict.fromkeys(["cpu", "tree", "faiss", "serial", "own"], 0.0)
    for work in retail_index(measure, cases, queries):
        count = len(work.queries.codes)
        if len(work.rows) < K:
            continue
        few = min(count, FLAT_QUERIES)
        rivals = {
            "cpu": partial(find_nearest, work.rows, work.unfiltered(), K, "cpu"),
            "tree": tree_search(work),
            "faiss": partial(faiss_search(work), few),
            "serial": partial(find_nearest, work.rows, work.first(few), K, "serial"),
            "own": partial(find_nearest, work.rows, work.queries, K, "cpu"),
        }
        assert np.array_equal(rivals["cpu"]().distance, rivals["tree"]())
        for name, ms in race(rivals, rounds=3).items():
            total[name] += ms * (count / few if name in ("faiss", "serial") else 1) / queries
    print(f"{measure}, {cases:,} cases, {queries:,} queries; ms a query")
    print(
        f"  unfiltered: cpu {total['cpu']:.4f}  k-d tree {total['tree']:.3f}"
        f"  faiss {total['faiss']:.2f} ({min(total['tree'], total['faiss']) / total['cpu']:.1f}x)"
    )
    print(f"  own weights and waits: cpu {total['own']:.4f}  serial {total['serial']:.3f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", nargs="+", choices=["uniform", "learned", "igsl"])
    parser.add_argument("--size", type=int, default=1_000_000, help="rows, or retail cases")
    parser.add_argument("--queries", type=int, default=2000, help="for a real index")
    options = parser.parse_args()
    faiss.omp_set_num_threads(count_threads())
    print(f"{count_threads()} cores, top {K}")
    for name in options.inputs:
        if name == "uniform":
            on_uniform_codes(options.size)
        else:
            on_a_real_index(name, options.size, options.queries)


if __name__ == "__main__":
    main()
