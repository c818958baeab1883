"""Timing that the benchmarks share."""

import time
from statistics import median


def race(rivals, rounds=7, warm_up_s=0.05):
    """The median milliseconds of each function in a dict.

    Rivals take turns, so that a machine whose speed drifts treats them alike. Each turn warms up
    first, which also lets the previous rival's threads stop spinning.
    """
    laps = {name: [] for name in rivals}
    for work in rivals.values():
        work()
    for _ in range(rounds):
        for name, work in rivals.items():
            laps[name].append(median(_laps(work, 2 * warm_up_s)))
    return {name: 1e3 * median(seconds) for name, seconds in laps.items()}


def once(work):
    """The milliseconds of one call, and its result."""
    start = time.perf_counter()
    result = work()
    return 1e3 * (time.perf_counter() - start), result


def _laps(work, seconds):
    """The later half of the laps that fit into some seconds; at least one."""
    laps = []
    while sum(laps) < seconds:
        laps.append(once(work)[0] / 1e3)
    return laps[len(laps) // 2 :]
