"""Time the counts on retail orders in memory: the twins against each other, and against pm4py.

python benchmarks/discover_counts.py --cases 1000000 --pm4py
python benchmarks/discover_counts.py --cases 10000000          (with a GPU)
"""

import argparse
import time
from functools import partial
from statistics import median

import numpy as np

from cbr.cases.steps import encode_column
from cbr.data.log import EventLog
from cbr.data.samples import retail
from cbr.kernels.backends import has_cuda
from cbr.kernels.count import count_pairs
from cbr.kernels.count.pairs import CodedEvents
from cbr.kernels.threads import count_threads


def timed(work, repeats=5):
    """The median milliseconds after a warm-up, and the result."""
    result, laps = work(), []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        laps.append(1e3 * (time.perf_counter() - start))
    return median(laps), result


def twins(title, kind, events):
    serial_ms, wanted = timed(partial(count_pairs, kind, events, "serial"), 3)
    cpu_ms, found = timed(partial(count_pairs, kind, events, "cpu"))
    assert all(map(np.array_equal, found, wanted))
    line = f"{title:22} {len(wanted.keys):7,} pairs  serial {serial_ms:7.1f} ms"
    line += f"  cpu {cpu_ms:6.1f} ms {serial_ms / cpu_ms:4.1f}x"
    if has_cuda():
        from cbr.kernels.count.cuda import DeviceEvents

        transfer_ms, resident = timed(partial(DeviceEvents, events), 3)
        gpu_ms, found = timed(partial(resident.count, kind), 21)
        assert all(map(np.array_equal, found, wanted))
        line += f"  cuda {gpu_ms:6.2f} ms {serial_ms / gpu_ms:4.0f}x  transfer {transfer_ms:.0f} ms"
    print(line, flush=True)


def against_pm4py(log):
    """Both start from their own sorted log in memory, and end with counts by name."""
    import pm4py

    def ours(kind, column, time_us):
        codes, names = encode_column(log, column)
        pairs = count_pairs(kind, CodedEvents(log.offsets, codes, len(names), time_us), "cpu")
        ends = zip(*np.divmod(pairs.keys, len(names)), pairs.counts, strict=True)
        return {(names[a], names[b]): int(total) for a, b, total in ends}

    def handover(frame):
        shares = pm4py.discover_handover_of_work_network(frame).connections
        links = len(frame) - len(log)
        return {pair: round(share * links) for pair, share in shares.items()}

    table = log.to_table().select(["case", "activity", "time", "resource"])
    frame = table.to_pandas().astype({"case": str, "activity": str, "resource": str})
    frame.columns = ["case:concept:name", "concept:name", "time:timestamp", "org:resource"]
    for kind, column, time_us, peer in [
        ("flow", "activity", log.time_us, lambda frame: pm4py.discover_dfg(frame)[0]),
        ("handover", "resource", log.time_us[:0], handover),
    ]:
        ours_ms, found = timed(partial(ours, kind, column, time_us))
        start = time.perf_counter()
        wanted = peer(frame)
        peer_ms = 1e3 * (time.perf_counter() - start)
        assert found == wanted
        print(f"{kind:9} cbr {ours_ms:.0f} ms  pm4py {peer_ms:.0f} ms  {peer_ms / ours_ms:.0f}x")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=1_000_000)
    parser.add_argument("--pm4py", action="store_true")
    options = parser.parse_args()
    log = EventLog.concat(list(retail.generate_orders(options.cases)))
    print(f"{len(log):,} cases, {log.offsets[-1]:,} events, {count_threads()} threads")
    codes, names = encode_column(log, "activity")
    twins("flow, with waits", "flow", CodedEvents(log.offsets, codes, len(names), log.time_us))
    twins("flow", "flow", CodedEvents(log.offsets, codes, len(names)))
    codes, names = encode_column(log, "resource")
    # The same staff at 25 sites: as many names as exhausted the GPU of Ferreira and Santos.
    site = np.random.default_rng(0).integers(0, 25, len(log), np.int32)[log.case]
    for people, n in [(codes, len(names)), (codes + site * len(names), 25 * len(names))]:
        for kind in ("handover", "together"):
            twins(f"{kind}, {n} names", kind, CodedEvents(log.offsets, people, n))
    if options.pm4py:
        against_pm4py(log)


if __name__ == "__main__":
    main()
