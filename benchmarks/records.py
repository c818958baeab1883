"""The error of the remaining time, in days, on the split of the published records.

python benchmarks/records.py LOG...

Cases of three events or more are ordered by start. The last fifth is the test, and the others are
known whole. Up to 6,000 prefixes are asked about: of two events or more, and never a whole case.
"""

import sys
from pathlib import Path

import numpy as np

from cbr.cases.cases import Cases
from cbr.cases.deadlines import Deadline
from cbr.cycle import Moment, forecast
from cbr.data.reading.read import read_log
from cbr.retrieve.search import LocalIndex
from cbr.sla.clock import FOREVER
from cbr.sla.rules import Rules
from cbr.training.train import train


def error_days(log):
    log, rules = log.take(log.lengths >= 3), Rules()
    order = np.argsort(log.time_us[log.offsets[:-1]], kind="stable")
    past, test = (
        Cases.at(log.take(x), rules, FOREVER) for x in np.split(order, [len(log) * 4 // 5])
    )
    rows = np.delete(np.arange(len(test.log.case)), np.append(test.first, test.last))
    rows = np.sort(np.random.default_rng(0).permutation(rows)[:6000])
    asked, model = Cases.running(test.log.take_prefixes(rows), rules), train([past], rules)
    moment = Moment(None, Deadline(None), queues=model.observe_queues(past))
    result = forecast(model, LocalIndex.build(model.encoder, [past]), asked, moment)
    said_us = result.outcome.remaining_us[:, 0]
    left_us = test.duration_us[test.log.case[rows]] - test.elapsed_us[rows]
    return np.abs(said_us - left_us).mean() / 86_400e6


if __name__ == "__main__":
    for path in sys.argv[1:]:
        print(
            f"{Path(path).name.partition('.')[0]}: {error_days(read_log([path])):.2f}", flush=True
        )
