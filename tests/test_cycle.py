"""Training and forecasting are separate steps, which need no base."""

import numpy as np
import pytest
from making import at, table, tickets, until

from cbr.cases.cases import Cases
from cbr.cases.deadlines import Deadline
from cbr.cycle import Moment, forecast
from cbr.data.reading.read import read_log
from cbr.measures.registry import MEASURES
from cbr.retrieve.search import LocalIndex
from cbr.sla.rules import Rules
from cbr.training.train import train

RULES = {"end": "close", "deadline": "20h"}


@pytest.mark.parametrize("measure", MEASURES)
def test_a_model_and_an_index_in_memory_give_the_verdicts_of_a_base(base, measure):
    events, rules = table(*until(tickets(330), 640)), Rules().with_changes(RULES)
    now_us = int(at(640).timestamp()) * 10**6
    cases = Cases.at(read_log([events]), rules, now_us)
    model = train([cases], rules, MEASURES[measure])
    moment = Moment(now_us, Deadline.parse(rules, None), queues=model.observe_queues(cases))
    open_cases = cases.take(~cases.finished)
    result = forecast(model, LocalIndex.build(model.encoder, [cases]), open_cases, moment)

    base.load(events, **RULES)
    stored = {row.case: row.p_late for row in base.classify(at=at(640), measure=measure)}
    expected = np.array([stored[case] for case in open_cases.log.ids.to_pylist()], float)
    assert np.isfinite(expected).any()
    np.testing.assert_array_equal(result.outcome.p_late, expected)
