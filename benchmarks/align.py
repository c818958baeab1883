"""The exact top 15 under `graph`, on cases drawn from a log's sequences with noise.

python benchmarks/align.py LOG [--cases 1000000] [--queries N] [--noise 0.05]

With times ignored it runs beside RapidFuzz's `cdist`, which must find the same distances, and
beside CBRkit's sequence measures on as many cases as they bear. With times counted, CUDA runs
beside the CPU, and must find the same cases. A peer that is not installed is left out;
CBRkit is `pip install cbrkit minineedle`.
"""

import argparse
import time
from importlib.metadata import version
from importlib.util import find_spec
from itertools import pairwise

import numpy as np
from timing import once

from cbr.cases.cases import Cases
from cbr.data.reading.read import read_log
from cbr.kernels.align import EditCosts, StepChains, find_nearest_chains, group_rows, lay_out_chains
from cbr.kernels.backends import get_gpu_name, has_cuda
from cbr.kernels.threads import count_threads, map_in_threads
from cbr.measures.graph import train_graph
from cbr.sla.clock import FOREVER
from cbr.sla.rules import Rules

K = 15
ROUNDS = 3
UNTIMED, TIMED = EditCosts(255, 255, 255, 0), EditCosts(255, 255, 255, 255)
BATCH = 250  # queries in one call of cdist, whose answer has a byte for each pair
BEARABLE_S = 5


def drawn(source, count, noise, rng):
    """With the chance `noise`, a step is dropped, replaced, or followed by another of the log's.
    Each time is scaled by a factor of about 0.7 to 1.5."""
    offsets, steps, times = source.take(rng.integers(len(source.offsets) - 1, size=count))
    edit = np.where(rng.random(len(steps)) < noise, rng.integers(3, size=len(steps)), -1)
    edit[offsets[:-1]] = np.where(edit[offsets[:-1]], edit[offsets[:-1]], -1)  # a step must stay
    copies = 1 - (edit == 0) + (edit == 2)
    ends = np.cumsum(copies)
    steps, times, offsets = steps.repeat(copies), times.repeat(copies), np.append(0, ends)[offsets]
    other = ends[edit > 0] - 1
    steps[other] = rng.choice(source.steps, len(other))
    times = np.minimum(255, np.rint(times * np.sqrt(rng.lognormal(0, 0.4, len(times)))))
    times[offsets[:-1]] = 0
    return StepChains(offsets, steps, times.astype(np.uint8))


def indexed(past):
    rank = np.arange(len(past.offsets) - 1)
    first, length, waits = past.offsets[:-1], np.diff(past.offsets), np.zeros(len(rank), np.uint32)
    return group_rows(*lay_out_chains(past, rank), first, length, rank.astype(np.uint32), waits)


def search(index, asked, costs, backend):
    return find_nearest_chains(
        index, asked, np.zeros(len(asked.offsets) - 1, np.uint32), costs, K, backend
    )


def texts(chains):
    text = (chains.steps + 48).astype(np.uint8).tobytes().decode("latin-1")
    return [text[a:b] for a, b in pairwise(chains.offsets.tolist())]


def by_rapidfuzz(past, asked):
    """The seconds in `cdist` alone, and the least distances. Queries of a length go together, which
    lets it fill its vectors."""
    from rapidfuzz import distance, process

    order, spent_ms, least = np.argsort([len(one) for one in asked]), 0, np.empty((len(asked), K))
    for some in np.array_split(order, -(-len(asked) // BATCH)):
        ms, table = once(
            lambda some=some: process.cdist(
                [asked[i] for i in some],
                past,
                scorer=distance.Levenshtein.distance,
                dtype=np.uint8,
                workers=count_threads(),
            )
        )
        spent_ms += ms
        least[some] = map_in_threads(lambda row: np.sort(row, kind="stable")[:K].copy(), table)
    return spent_ms, least


def beside_cbrkit(past, asked):
    """Its functions are called directly, a pair at a time, which spares it its retrieval's work."""
    from cbrkit.sim import collections

    some, queries = texts(past.take(np.arange(min(100_000, len(past.offsets) - 1)))), texts(asked)
    measures = {"sequence_mapping": collections.sequence_mapping(lambda a, b: float(a == b))}
    if find_spec("minineedle"):
        measures["smith_waterman"] = collections.smith_waterman()
    for name, measure in measures.items():
        start, count = time.perf_counter(), 0
        while count < len(some) and time.perf_counter() - start < BEARABLE_S:
            for query in queries:
                measure(list(some[count]), list(query))
            count += 1
        theirs = 1e3 * (time.perf_counter() - start) / len(queries)
        index = indexed(past.take(np.arange(count)))
        ours = timed(index, asked, UNTIMED, "serial")[0]
        print(
            f"CBRkit {version('cbrkit')} {name}, one core, {count:,} cases in {BEARABLE_S} s: "
            f"{theirs:,.1f} ms a query, ours {ours:.3f}: {theirs / ours:,.0f} times"
        )


def timed(index, asked, costs, backend):
    """The median milliseconds of a query, and what was found."""
    search(index, asked.take(np.arange(2)), costs, backend)
    laps = [once(lambda: search(index, asked, costs, backend)) for _ in range(ROUNDS)]
    return np.median([ms for ms, _ in laps]) / (len(asked.offsets) - 1), laps[0][1]


def main(options):
    cases = Cases.at(read_log([options.log]), Rules(), FOREVER)
    source, rng = train_graph(cases).chains(cases).chains, np.random.default_rng(0)
    past, asked = (drawn(source, n, options.noise, rng) for n in (options.cases, options.queries))
    indexed(source)
    index_ms, index = once(lambda: indexed(past))
    print(
        f"{options.cases:,} cases, {len(past.steps):,} events, {len(index.heads):,} distinct "
        f"sequences, indexed in {index_ms / 1e3:.1f} s; {options.queries:,} queries, "
        f"{count_threads()} threads"
    )
    ours, found = timed(index, asked, UNTIMED, "cpu")
    print(f"times ignored: cpu {ours:.4f} ms a query")
    if find_spec("rapidfuzz"):
        spent_ms, least = by_rapidfuzz(texts(past), texts(asked)[: options.compared])
        assert np.array_equal(found.distance[: len(least)], 255 * least)
        theirs = spent_ms / len(least)
        print(
            f"RapidFuzz {version('rapidfuzz')} cdist, {len(least):,} queries, without choosing the "
            f"top: {theirs:.3f} ms a query, the same distances: {theirs / ours:.1f} times"
        )
    ours, found = timed(index, asked, TIMED, "cpu")
    print(f"times counted: cpu {ours:.4f} ms a query")
    if has_cuda():
        gpu, same = timed(index, asked, TIMED, "cuda")
        assert all(map(np.array_equal, found, same))
        print(f"{get_gpu_name()}: {gpu:.5f} ms a query, the same cases: {ours / gpu:.1f} times")
    if find_spec("cbrkit"):
        beside_cbrkit(past, asked.take(np.arange(10)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log")
    parser.add_argument("--cases", type=int, default=1_000_000)
    parser.add_argument("--queries", type=int, default=100_000 if has_cuda() else 2000)
    parser.add_argument("--compared", type=int, default=2000, help="the most for RapidFuzz")
    parser.add_argument("--noise", type=float, default=0.05)
    main(parser.parse_args())
