"""Every fit by its name: one for each measure, and the trees."""

from __future__ import annotations

import hashlib
import logging
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from cbr.data.errors import Message, Option
from cbr.data.text import quoted
from cbr.measures.columns.hindsight import HINDSIGHT
from cbr.measures.measure import Measure
from cbr.measures.registry import MEASURES
from cbr.model.cases import Cases
from cbr.model.rules import Rules
from cbr.reuse.trees import TREES, Survival

from .sample import recent
from .selftest import learn_survival


class Learner(NamedTuple):
    learn: Callable[[Cases], Any]  # from the pool
    from_data: Callable[[dict[str, Any]], Any]
    uses_open_cases: bool


def _learn_measure(measure: Measure, pool: Cases) -> Any:
    past = recent(pool.precedents())
    if not measure.by_state:
        return measure.learn(past)
    fit: Any = measure.learn(Cases.concat([past, pool.take(~pool.finished)], pool.rules))
    for name, reason in fit.left_out.items():
        if reason.startswith(HINDSIGHT):
            said = (
                f"{quoted(name)} may have been filled in afterwards, and is left out ({reason}); "
            )
            logging.getLogger("cbr").warning(Message(said, Option("use", name), " overrules"))
    return fit


LEARNERS = {
    name: Learner(partial(_learn_measure, one), one.from_data, one.by_state)
    for name, one in MEASURES.items()
}
LEARNERS[TREES] = Learner(learn_survival, Survival.from_data, uses_open_cases=True)


def fit_name(name: str, rules: Rules) -> str:
    """Under which an SLA's fit is kept. It can name a file."""
    return f"{name}-{hashlib.sha256(rules.name.encode()).hexdigest()[:12]}" if rules.scope else name
