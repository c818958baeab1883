"""Let the agents of an invented desk follow cbr's list, and compare it with two usual orders.

PYTHONPATH=tests/support python benchmarks/work_order.py SEED... [--pauses SHARE]

cbr learns from 100 days in which the oldest ticket came first. For the next 60, a free agent asks
`classify` about the team's waiting tickets, and takes the first.
"""

import argparse
import logging

import numpy as np
import staffed
from joblib import Parallel, delayed

import cbr

HISTORY_DAYS, DAYS = 100, 60


def follow(desk, order):
    """Return the share of later tickets that were late, and the 99th percentile of their times."""
    desk = desk.branch(0)
    desk.order, known = order(desk), len(desk.tickets)
    desk.run(DAYS).rates.clear()
    while any(ticket.resolved == np.inf for ticket in desk.tickets):
        desk.run(1)
    used = np.array([
        1 + (ticket.resolved - ticket.due) / staffed.ALLOWED_H[ticket.priority]
        for ticket in desk.tickets[known:]
    ])  # fmt: skip
    return (used > 1).mean(), np.quantile(used, 0.99)


def score(seed, pauses):
    logging.getLogger("cbr").setLevel(logging.ERROR)
    past, base = staffed.Desk(seed, pauses=pauses).run(HISTORY_DAYS), cbr.CaseBase(":memory:")
    base.load(past.events(), **past.rules)
    orders = (
        lambda desk: staffed.by_list(desk, base),
        lambda desk: staffed.earliest_due,
        lambda desk: staffed.oldest_first,
    )
    return [follow(past, order) for order in orders]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", type=int, nargs="+")
    parser.add_argument("--pauses", type=float, default=0)
    options = parser.parse_args()
    results = np.array(Parallel(-1)(delayed(score)(seed, options.pauses) for seed in options.seeds))
    print("| Seed | Late | Earliest due | Oldest first | 99th percentile | Oldest first |")
    print("|---" * 6 + "|")
    for seed, (late, tail) in zip(options.seeds, results.transpose(0, 2, 1), strict=True):
        print("| {} | {:.1%} | {:.1%} | {:.1%} | {:.1f} | {:.1f} |".format(seed, *late, *tail[::2]))
    late, tail = results[:, 0, 0] / results[:, 1, 0], results[:, 0, 1] / results[:, 2, 1]
    print(f"\nBreaches over earliest due first's: {late.mean():.2f} in the mean")
    print(f"99th percentile over oldest first's: {tail.mean():.2f}, and at most {tail.max():.2f}")
