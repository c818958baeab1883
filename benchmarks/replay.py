"""The share of traces that pm4py replays on our Petri nets, with no threshold for noise.

python benchmarks/replay.py LOG...

It adds generated orders: all delivered, and then with open ones, which `end` keeps out.
"""

import sys
import tempfile
import warnings
from pathlib import Path

import pm4py
from timing import once

import cbr


def report(name, log, folder, end=None):
    mining_ms, _ = once(
        lambda: cbr.discover(log, end=end, steps="activity").save(folder / "n.pnml")
    )
    net = pm4py.read_pnml(str(folder / "n.pnml"))
    (base := cbr.CaseBase(":memory:")).load(log)
    cases = base.events().group_by("case", use_threads=False).aggregate([("activity", "list")])
    traces = [t for t in cases["activity_list"].to_pylist() if not end or end in t]
    events = pm4py.parse_event_log_string(["\t".join(trace) for trace in traces], sep="\t")
    share = pm4py.fitness_token_based_replay(events, *net)["perc_fit_traces"]
    shown = sum(one.label is not None for one in net[0].transitions)
    print(
        f"| {name} | {len(traces):,} | {share:.1f}% | {shown} + {len(net[0].transitions) - shown} "
        f"| {mining_ms / 1e3:.1f} |"
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print("| Log | Traces | Replayed | Transitions, named + silent | Read and mined, s |")
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        report("orders", cbr.generate(folder / "a.csv", 5000), folder)
        with_open = cbr.generate(folder / "b.csv", 5000, running=500)
        report("orders, 500 more open, `--end`", with_open, folder, "Deliver")
        report("the same without `--end`", with_open, folder)
        for log in sys.argv[1:]:
            report(Path(log).name.partition(".")[0], log, folder)
