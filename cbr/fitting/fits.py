"""Every fit by its name: one for each measure, and the trees."""

from __future__ import annotations

import hashlib
import json
import logging
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any, NamedTuple

from cbr.data.errors import Message, Option
from cbr.data.text import quoted
from cbr.kernels.threads import submit
from cbr.measures.columns.hindsight import HINDSIGHT
from cbr.measures.learned.weighing import Weighed, weighed
from cbr.measures.measure import Measure
from cbr.measures.registry import LEARNED, MEASURES
from cbr.measures.weights import Weights
from cbr.model.cases import Cases
from cbr.model.rules import Rules
from cbr.reuse.trees import TREES, Survival

from .boosting import import_learners
from .sample import recent
from .selftest import learn_survival


class Learner(NamedTuple):
    learn: Callable[[Cases], Any]  # from the pool
    from_data: Callable[[dict[str, Any]], Any]
    uses_open_cases: bool


def _learn_measure(measure: Measure, pool: Cases) -> Any:
    past = recent(pool.precedents())
    if not measure.with_trees:
        return measure.learn(past)
    fit: Any = measure.learn(Cases.concat([past, pool.take(~pool.finished)], pool.rules))
    for name, reason in fit.left_out.items():
        if reason.startswith(HINDSIGHT):
            said = (
                f"{quoted(name)} may have been filled in afterwards, and is left out ({reason}); "
            )
            logging.getLogger("cbr").warning(Message(said, Option("use", name), " overrules"))
    return fit


def _learn_weighed(weights: Weights, pool: Cases) -> Any:
    return weighed(_learn_measure(LEARNED, pool), recent(pool.precedents()), weights)


class _Learners(dict[str, Learner]):
    def __missing__(self, name: str) -> Learner:
        """The name that `Measure.fitted` gives to `learned` under weights holds them."""
        weights = Weights(tuple(map(tuple, json.loads(name.partition(" ")[2]))))
        return Learner(partial(_learn_weighed, weights), Weighed.from_data, uses_open_cases=True)


LEARNERS = _Learners(
    (name, Learner(partial(_learn_measure, one), one.from_data, one.with_trees))
    for name, one in MEASURES.items()
)
LEARNERS[TREES] = Learner(learn_survival, Survival.from_data, uses_open_cases=True)


def learn_aside(name: str, pool: Cases) -> Future[Any]:
    import_learners()
    return submit(partial(LEARNERS[name].learn, pool))


def fit_name(name: str, rules: Rules) -> str:
    """Under which an SLA's fit is kept. It can name a file."""
    name, _, weights = name.partition(" ")
    particulars = filter(None, [weights, rules.name if rules.scope else ""])
    return "-".join([name, *(hashlib.sha256(p.encode()).hexdigest()[:12] for p in particulars)])
