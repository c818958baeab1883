"""What is found on the invented desk of the tests, at each ticket's first event.

PYTHONPATH=tests/support python benchmarks/planted_desk.py SEED...

The fit is from day 140, and the queues move on. For the slowed team it is from three weeks after
the change.
"""

import sys

import numpy as np
import pandas as pd
from planted import DAYS, DRIFT_DAY, RULES, dated, invented, wall
from sklearn.metrics import roc_auc_score

import cbr
from cbr.cases.cases import Cases
from cbr.cases.deadlines import Deadline
from cbr.cycle import Moment, forecast
from cbr.data.reading.read import read_log
from cbr.retrieve.search import LocalIndex
from cbr.sla.clock import FOREVER
from cbr.sla.rules import Rules
from cbr.training.sample import Sample, draw_sample
from cbr.training.targets import TargetPredictor
from cbr.training.train import train


def asked(log, truth, since, until):
    rules, start_us = Rules().with_changes(RULES), log.time_us[log.offsets[:-1]]
    since_us, until_us = (wall(8 * day).value // 1000 for day in (since, until))
    world = Cases.at(log, rules, FOREVER)
    known = [Cases.at(log, rules, since_us)]
    rows = log.offsets[:-1][(start_us > since_us) & (start_us < until_us)]
    new, model = Cases.running(log.take_prefixes(rows), rules), train(known, rules)
    moment = Moment(None, Deadline.parse(rules, None), queues=model.observe_queues(world))
    result = forecast(model, LocalIndex.build(model.encoder, known), new, moment)
    predictor = TargetPredictor(Sample(draw_sample(known, rules)), "reaches:Reopened", {})
    reopens = predictor.predict(new, result.progress.idle_us, None, "cpu")
    return truth.loc[new.log.ids.to_pylist()].assign(
        p_late=result.outcome.p_late, p_reopened=reopens.chances[:, 1]
    )


def dated_auc(seed):
    columns, cutoff = ["case", "activity", "time", "due", "team"], pd.Timestamp("2025-08-27")
    events = pd.DataFrame(dated(np.random.default_rng(seed)), columns=columns)
    base = cbr.CaseBase(":memory:")
    base.load(events[events.time < cutoff], end="Resolved", deadline="due")
    later = events[(events.activity == "Open") & (events.time > cutoff)]
    last = events.groupby("case").last()
    said = base.classify(later, at="last-event").to_pandas().set_index("case")
    return roc_auc_score((last.time > last.due)[said.index], said.p_late)


if __name__ == "__main__":
    for seed in map(int, sys.argv[1:]):
        _, events, truth = invented(seed)
        log = read_log([events])
        early, late = asked(log, truth, 140, DRIFT_DAY), asked(log, truth, DRIFT_DAY + 15, DAYS)
        figures = [
            roc_auc_score(early.late, early.p_late),
            early.p_late[early.word].mean(),
            early.p_late[early.queue > 40].mean(),
            late.p_late[late.drifted].mean(),
            roc_auc_score(early.reopened, early.p_reopened),
            dated_auc(seed),
        ]
        print(f"| {seed} | {' | '.join(f'{x:.2f}' for x in figures)} |", flush=True)
