"""Let a user's function adjust what the precedents propose."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cbr.cases.cycles import to_case_ids
from cbr.cases.precedents import Precedents
from cbr.cases.progress import CaseProgress
from cbr.data.columns import Floats, Ints
from cbr.data.errors import InputError, Option
from cbr.data.infer.zones import SECOND
from cbr.data.text import error_text
from cbr.measures.measure import Measure

_LONGEST_S = 200 * 365 * 86_400  # longer proposals are cut to this, so that times cannot overflow


@dataclass(frozen=True)
class PrecedentProposals:
    """What the precedents of a batch of cases propose, as an `adapt` function receives it.

    Arrays are [case, precedent], with the nearest first. Those about the case itself are [case, 1],
    so that they combine with the others. Times are seconds on the SLA's clock.

    Attributes:
        remaining_s: The time that each precedent proposes is left from now.
        weight: Its weight in the vote. It is 0 where a case has fewer precedents.
        similarity: From 0 to 1.
        position: The number of the precedent's matching event, counted from 0.
        precedent_elapsed_s: The time that the precedent had used at that point.
        elapsed_s: The time that the case has used.
        allowed_s: The time that it is allowed, or NaN.

    >>> def slower(proposals):
    ...     return 1.2 * proposals.remaining_s
    >>> usual = base.explain("order-0-301").verdict
    >>> base.explain("order-0-301", adapt=slower).verdict.remaining_high_s >= usual.remaining_high_s
    True
    """

    remaining_s: Floats
    weight: Floats
    similarity: Floats
    position: Ints
    precedent_elapsed_s: Floats
    elapsed_s: Floats
    allowed_s: Floats
    _progress: CaseProgress = field(repr=False)
    _precedents: Precedents = field(repr=False)

    @cached_property
    def case(self) -> NDArray[Any]:
        """Each case's id."""
        return np.array(self._progress.cases.case_ids.to_pylist(), object)[:, None]

    @cached_property
    def precedent(self) -> NDArray[Any]:
        """Each precedent's id, or None."""
        ids = to_case_ids(self._precedents.finished.ids).to_pylist()
        return np.array([*ids, None], object)[self._precedents.case]


# Returns a new `remaining_s`, or a pair of that and a new `weight`.
Adapt = Callable[[PrecedentProposals], Any]


def apply_adapt(
    adapt: Adapt,
    progress: CaseProgress,
    measure: Measure,
    similarity: Floats,
    precedents: Precedents,
    weight: Floats,
) -> tuple[Precedents, Floats]:
    """Return the precedents with the function's times left, and their weights.

    A state's time left counts from its event, and a whole case's from its start.
    """
    elapsed_us = (progress.cases.duration_us + progress.idle_us)[:, None]
    passed_us = progress.idle_us[:, None] if measure.compares_states else elapsed_us
    is_found = precedents.case >= 0
    left_us = (precedents.remaining_us - passed_us) * is_found
    whole_us = np.append(precedents.finished.duration_us, 0)[precedents.case]
    result = adapt(
        PrecedentProposals(
            remaining_s=left_us / SECOND,
            weight=weight.copy(),
            similarity=similarity * is_found,
            position=precedents.position.astype(np.int64),
            precedent_elapsed_s=(whole_us - left_us) / SECOND,
            elapsed_s=elapsed_us / SECOND,
            allowed_s=progress.deadline_us[:, None] / SECOND,
            _progress=progress,
            _precedents=precedents,
        )
    )
    left_s, new_weight = (
        result if isinstance(result, tuple) and len(result) == 2 else (result, weight)
    )
    left_s, new_weight = (_check(values, is_found) for values in (left_s, new_weight))
    total = new_weight.sum(axis=1, keepdims=True)
    if (new_weight < 0).any() or (is_found.any(axis=1, keepdims=True) & (total == 0)).any():
        raise InputError(Option("adapt"), " must give weights from 0 up, and not all 0 for a case")
    # A case cannot end before now, though a whole precedent may have been shorter.
    new_left_us = np.maximum(np.minimum(left_s, _LONGEST_S) * SECOND, np.minimum(left_us, 0))
    remaining_us = np.where(is_found, new_left_us.round() + passed_us, precedents.remaining_us)
    new_weight *= weight.sum(axis=1, keepdims=True) / np.where(total > 0, total, 1)
    return precedents._replace(remaining_us=remaining_us.astype(np.int64)), new_weight


def _check(returned: Any, is_found: NDArray[np.bool_]) -> Floats:
    """Return an array from `adapt` with 0 where there is no precedent, or refuse it."""
    try:
        values = np.asarray(returned, float)
        fault = f"it gave the shape {values.shape}"
        if values.shape == is_found.shape:
            if not np.isnan(values[is_found]).any():
                return np.where(is_found, values, 0).clip(-1e100, 1e100)
            fault = "it gave NaN"
    except (TypeError, ValueError) as error:
        fault = error_text(error)
    wanted = f"remaining_s, or that and weight, as numbers of the shape {is_found.shape}"
    raise InputError(Option("adapt"), f" must return {wanted}; {fault}")
