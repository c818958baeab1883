"""Measure the plan's breaches against the truth, on invented desks or on real logs.

PYTHONPATH=tests/support python benchmarks/plan.py --seeds 100 101 ... [--kinds plain pauses ...]
PYTHONPATH=tests/support python benchmarks/plan.py LOG...

A desk runs for 160 days, and its next four weeks are planned. The truth is the mean of many real
continuations. A log is planned a week ahead at several past moments, each time with only the events
up to then. Its deadline is the time within which 70% of its finished cases ended.
"""

import argparse
import logging

import hard_logs
import numpy as np
import pandas as pd
import staffed
from joblib import Parallel, delayed

import cbr

DAYS, CONTINUATIONS = 160, 40
KINDS = {
    "plain": {},
    "earliest due": {"order": staffed.earliest_due},
    "priority": {"order": staffed.by_priority},
    "no order": {"order": staffed.at_random},
    "pauses": {"pauses": 0.4},
    "shared": {"shared": True},
    "three at once": {"at_once": 3},
    "breaks": {"breaks": 0.25},
    "triage": {"triage": 1.5},
}
WHAT_IFS = {
    "as it is": ({}, {}),
    "+1 in each team": ({"staff": "+1"}, {"staff": dict.fromkeys(staffed.TEAMS, 1)}),
    "+20% arrivals": ({"arrivals": "+20%"}, {"factor": 1.2}),
}


def score_desk(kind, seed):
    """Return the planned and the true breaches of each what-if."""
    desk, base = staffed.Desk(seed, **KINDS[kind]).run(DAYS), cbr.CaseBase(":memory:")
    base.load(desk.events(), **desk.rules)
    at, figures = str(staffed.wall(desk.now)), []
    for asked, done in WHAT_IFS.values():
        futures = (desk.branch(number, **done).run(20) for number in range(CONTINUATIONS))
        truth = np.mean([future.count_breaches(desk.now) for future in futures])
        figures.append((sum(row.breaches for row in base.plan(at=at, **asked)), truth))
    return figures


def report_desks(kinds, seeds):
    print(f"| Desk | {' | '.join(WHAT_IFS)} |\n|---|---|---|---|")
    for kind in kinds:
        figures = np.array(Parallel(-1)(delayed(score_desk)(kind, seed) for seed in seeds))
        cells = [
            f"{planned.sum() / true.sum() - 1:+.0%} "
            f"({min(planned / true) - 1:+.0%} to {max(planned / true) - 1:+.0%})"
            for planned, true in figures.transpose(1, 2, 0)
        ]
        print(f"| {kind} | {' | '.join(cells)} |", flush=True)


def score_log(path, moments):
    """Return the plan, its range, the four-week mean and the truth for each moment."""
    logging.getLogger("cbr").setLevel(logging.ERROR)
    log, base = hard_logs.read_with_named_end(path), cbr.CaseBase(":memory:")
    start_us, end_us = hard_logs.starts_us(log), hard_logs.ends_us(log)
    activity = np.array(log.names("activity").to_pylist())[log.codes("activity")]
    is_finished = activity[log.offsets[1:] - 1] == hard_logs.END
    allowed_s = int(np.quantile((end_us - start_us)[is_finished], 0.7) / 1e6)
    base.load(log.to_plain_table(), end=hard_logs.END, deadline=f"{allowed_s}s")
    due_us = start_us + allowed_s * 10**6
    breach_us, week_us, rows = due_us[~is_finished | (end_us > due_us)], 7 * 86_400 * 10**6, []
    last_us = min(np.quantile(start_us, 0.95), start_us.max() - week_us)
    for at_us in np.linspace(np.quantile(start_us, 0.5), last_us, moments).astype(int):
        (row,) = base.plan(at=pd.Timestamp(at_us, unit="us", tz="UTC"), weeks=1)
        weeks = (breach_us - at_us) // week_us
        rival, truth = np.isin(weeks, range(-4, 0)).sum() / 4, (weeks == 0).sum()
        rows.append((row.breaches, row.low, row.high, rival, truth))
    return row.method, np.array(rows).T


def report_logs(paths, moments):
    print(
        "| Log | Method | Breaches | Error | Four-week mean | Ratio | In range |\n"
        + "|---" * 7
        + "|"
    )
    results, summary = Parallel(-1)(delayed(score_log)(path, moments) for path in paths), []
    for path, (method, (ours, low, high, rival, truth)) in zip(paths, results, strict=True):
        errors = [np.abs(forecast - truth).mean() for forecast in (ours, rival)]
        summary.append((errors[0] / errors[1], np.mean((low <= truth) & (truth <= high))))
        cells = "{:.1f} | {:.1f} | {:.1f} | {:.2f} | {:.0%}".format(
            truth.mean(), *errors, *summary[-1]
        )
        print(f"| {hard_logs.log_name(path)} | {method} | {cells} |")
    print(
        "\nIn the mean, the ratio is {:.2f}, and {:.0%} are in range".format(*np.mean(summary, 0))
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="*")
    parser.add_argument("--moments", type=int, default=10)
    parser.add_argument("--seeds", type=int, nargs="+", default=[])
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    options = parser.parse_args()
    if options.seeds:
        report_desks(options.kinds, options.seeds)
    if options.logs:
        report_logs(options.logs, options.moments)
