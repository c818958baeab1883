"""Every fit by its name: one for each measure, and the trees."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from typing import Any, NamedTuple

from cbr.measures.registry import MEASURES
from cbr.model.cases import Cases
from cbr.model.rules import Rules
from cbr.reuse.trees import TREES, Survival

from .boosting import learn_survival


class Learner(NamedTuple):
    learn: Callable[[Cases], Any]
    from_data: Callable[[dict[str, Any]], Any]
    uses_open_cases: bool = False

    def training_cases(self, cases: Cases) -> Cases:
        return cases.take(cases.whole) if self.uses_open_cases else cases.precedents()


LEARNERS = {name: Learner(one.learn, one.from_data) for name, one in MEASURES.items()}
LEARNERS[TREES] = Learner(learn_survival, Survival.from_data, uses_open_cases=True)


def fit_name(name: str, rules: Rules) -> str:
    """Under which an SLA's fit is kept. It can name a file."""
    return f"{name}-{hashlib.sha256(rules.name.encode()).hexdigest()[:12]}" if rules.scope else name
