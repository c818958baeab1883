"""`Forecast`: all that one turn of the cycle found. Verdicts and explanations only read it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cbr.kernels.vote import Cited, Grid
from cbr.measures.encode import EncodedQueries
from cbr.measures.measure import Measure
from cbr.model.precedents import Precedents
from cbr.model.standing import Standing

from .pressure import Pressed
from .trees import Survival
from .vote import Ballots, Outcome


@dataclass(frozen=True, eq=False)
class Forecast:
    standing: Standing
    measure: Measure
    queries: EncodedQueries
    precedents: Precedents
    similarity: Grid  # [case, precedent]
    ballots: Ballots
    outcome: Outcome
    state: NDArray[np.int8]  # places in STATES
    shown: Cited  # the precedents that a verdict names
    trees: Survival | None
    pressed: Pressed
