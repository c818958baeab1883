"""Make hard logs from real ones, each with a trait that misleads a forecast.

Every function takes a log whose finished cases end with the activity `END`, and returns another.
"""

from pathlib import Path

import numpy as np
import pyarrow as pa

from cbr.cases.cases import Cases
from cbr.data.columns import TIME, from_codes, to_strings
from cbr.evaluate.backtest.run import read_history
from cbr.sla.clock import FOREVER
from cbr.sla.rules import Rules

END = "End of the case"
RULES = Rules(end=(END,))
CASES = 3000  # of a hard log, at most
# The other shared logs name their ends themselves, or have none but each case's last event.
ENDS = {
    "bpic2012": ["A_ACTIVATED", "A_CANCELLED", "A_DECLINED"],
    "bpic2020_domestic": ["Payment Handled"],
    "bpic2020_international": ["Payment Handled"],
    "helpdesk": ["Closed"],
    "road_fines": ["Payment", "Send for Credit Collection"],
    "sepsis": [f"Release {letter}" for letter in "ABCDE"],
}


def log_name(path):
    return Path(path).name.partition(".")[0]


def read_with_named_end(path):
    """Read a log, and rename the last event of each finished case to `END`."""
    log, rules = read_history([path], {"end": ENDS.get(log_name(path))})
    cases = Cases.at(log, rules, FOREVER)
    cases = cases.take(cases.whole)
    log, ends = cases.log, cases.last[cases.finished]
    activity, lifecycle = log.codes("activity").copy(), log.codes("lifecycle").copy()
    activity[ends], lifecycle[ends] = len(log.names("activity")), -1
    names = to_strings([*log.names("activity").to_pylist(), END])
    log = log.with_column("activity", from_codes(activity, names))
    return log.with_column("lifecycle", from_codes(lifecycle, log.names("lifecycle")))


def starts_us(log):
    return log.time_us[log.offsets[:-1]]


def ends_us(log):
    return log.time_us[log.offsets[1:] - 1]


def thin(log, rng, count=CASES):
    return log.take(np.sort(rng.permutation(len(log))[:count]))


def with_times(log, time_us):
    return log.with_column("time", pa.array(time_us.astype(np.int64)).view(TIME))


def young(log, rng):
    """A desk that opened lately: its whole life is two and a half times a slow case's."""
    opened_us = np.quantile(starts_us(log), rng.uniform(0.1, 0.3))
    until_us = opened_us + 2.5 * np.quantile(ends_us(log) - starts_us(log), 0.7)
    log = log.take(starts_us(log) >= opened_us)
    return thin(log.filter(log.time_us <= max(until_us, np.sort(starts_us(log))[200])), rng, 900)


def small(log, rng):
    """A desk with few cases."""
    return thin(log, rng, 300)


def window(log, rng):
    """An export of the cases that were active within a window."""
    since_us, until_us = np.quantile(starts_us(log), [rng.uniform(0.3, 0.4), 0.8])
    log = log.take(ends_us(log) >= since_us)
    return thin(log.filter(log.time_us <= until_us), rng)


def change_pace(log, rng, factor):
    """Stretch all the time that cases wait after the middle of the log."""
    log = thin(log, rng)
    since_us = np.maximum(starts_us(log), np.median(starts_us(log)))[log.case]
    stretched_us = log.time_us + np.maximum(log.time_us - since_us, 0) * (factor - 1)
    return with_times(log, stretched_us).filter(stretched_us <= log.time_us.max())


def slower(log, rng):
    return change_pace(log, rng, 2)


def faster(log, rng):
    return change_pace(log, rng, 0.4)


def backlog(log, rng):
    """A quarter of the cases stop at some event, and never finish."""
    log = thin(log, rng)
    kept = np.where(rng.random(len(log)) < 0.25, rng.random(len(log)) * (log.lengths - 1), np.inf)
    return log.filter(np.arange(len(log.case)) - log.offsets[log.case] <= kept[log.case])


def bulk_closed(log, rng):
    """A quarter of the older cases are forgotten, and then closed together."""
    log = thin(log, rng)
    closed_us, time_us = np.quantile(starts_us(log), 0.6), log.time_us.copy()
    is_forgotten = (rng.random(len(log)) < 0.25) & (ends_us(log) < closed_us) & (log.lengths > 1)
    time_us[log.offsets[1:][is_forgotten] - 1] = closed_us
    return with_times(log, time_us)


VARIANTS = {f.__name__: f for f in (young, small, window, slower, faster, backlog, bulk_closed)}
