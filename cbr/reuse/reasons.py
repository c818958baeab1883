"""Reasons in sentences: only differences beyond chance, and the largest first."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

import numpy as np

from cbr.data.columns import Flags, Floats, Ints
from cbr.data.infer.zones import SECOND
from cbr.data.log import ranges
from cbr.measures.learned.fit import Learned
from cbr.model.cases import Cases
from cbr.model.steps import lifecycle_varies, steps

from .forecast import Forecast

BY_CHANCE = 0.01  # for all the differences of one kind that were looked at
FEW = 3  # precedents
HOUR = 3600 * SECOND
MOST = 3  # reasons of one kind
LEAST_SHIFT = 0.4  # of the log odds, by queues


@dataclass(frozen=True)
class Loss:
    """The step before which late precedents lost most time. Means are over each whole group."""

    step: str
    late_cases: int
    on_time_cases: int
    late_mean_s: float
    on_time_mean_s: float


def setting_apart(forecast: Forecast, fit: Learned) -> list[str]:
    """The case's own values and queues, beside those of all cases at its step."""
    cases = forecast.standing.cases
    show, found = cases.rules.clock.show, _queues(forecast)
    silence_us = forecast.standing.silence_us[0]
    as_of = f" (as of its last event, {show(silence_us)} ago)" if silence_us > HOUR else ""
    for what, one in fit.apart(cases, forecast.queries.rows)[:MOST]:
        said = (
            f"{what}{as_of}: from this step, {one.cases:,} such cases typically took another "
            f"{show(one.left_us)}, against {show(one.others_us)} for the others."
        )
        found.append((6 * abs(one.rank), said))  # about the shift of the log odds
    return [said for _, said in sorted(found, key=lambda pair: -pair[0])]


def _queues(forecast: Forecast) -> list[tuple[float, str]]:
    pressed, cases = forecast.pressed, forecast.standing.cases
    if not pressed.by or abs(shift := float(pressed.shifts[0])) < LEAST_SHIFT:
        return []
    terms = pressed.by.terms(pressed.queued, cases, cases.last, forecast.standing.idle_us)
    columns = pressed.by.queues.columns
    shares = (terms[0] * pressed.by.weights).reshape(-1, len(columns), pressed.by.TERMS).sum((0, 2))
    j = int(np.argmax(shares * shift))
    name = cases.log.names(columns[j])[int(cases.log.latest(columns[j])[-1])].as_py()
    (waiting, _, pace), (length, _, usual) = pressed.queued[0, j], pressed.by.usual[j][name]
    where = f"at “{name}”" if columns[j] == "activity" else f"with {columns[j]} “{name}”"
    said = f"{waiting:,.0f} cases wait {where}, where {pressed.by.waiting(length):,.0f} are usual"
    if abs(pace - usual) > np.log(1.2):
        said += f", and their steps have lately taken {np.exp(pace - usual):.1f} times as long"
    return [
        (abs(shift), f"{said}: queues make its odds of delay {np.exp(shift):.1f} times as high.")
    ]


def loss_of(past: Cases, rows: Ints, late: Flags) -> Loss | None:
    """Without on-time precedents to compare with, where the late ones spent most."""
    from scipy.stats import mannwhitneyu

    if late.sum() < FEW:
        return None
    names, waited_s, reached = _later_steps(past, rows)
    slow, quick = (waited_s[group].sum(axis=0) / max(1, group.sum()) for group in (late, ~late))
    lost = slow - quick
    if not late.all():
        chance = mannwhitneyu(
            waited_s[late], waited_s[~late], alternative="greater", method="asymptotic"
        ).pvalue
        lost = lost * (chance * reached.any(axis=0).sum() < BY_CHANCE)
    if lost[worst := int(np.argmax(lost))] <= 0:
        return None
    counts = int(reached[late, worst].sum()), int(reached[~late, worst].sum())
    return Loss(names[worst], *counts, float(slow[worst]), float(quick[worst]))


def waited_at(past: Cases, rows: Ints, late: Flags, before: str) -> str:
    """The step at which the late precedents stood for most of their time before another."""
    step, names = steps(past.log, lifecycle_varies(past.log))
    later = ranges(rows[late] + 1, (past.last - rows)[late])
    waits = later[step[later] == names.index(before)] - 1
    return names[int(np.bincount(step[waits], past.wait_us[waits]).argmax())]


def done_otherwise(past: Cases, rows: Ints, late: Flags) -> list[str]:
    """Next steps, those who took them, and later steps, in which on-time precedents differ."""
    from scipy.stats import hypergeom

    slow, quick = int(late.sum()), int((~late).sum())
    if min(slow, quick) < FEW:
        return []
    step, names = steps(past.log, lifecycle_varies(past.log))
    resources, reached = past.log.column("resource").to_pylist(), _later_steps(past, rows)[2]
    cases: dict[str, set[int]] = {}
    for case in np.flatnonzero(rows < past.last).tolist():
        row = rows[case] + 1
        said = [f"“{names[step[row]]}” came next"]
        said += [f"“{names[step[row]]}” by {resources[row]} came next"] * bool(resources[row])
        said += [f"“{names[j]}” came later" for j in np.flatnonzero(reached[case])]
        for one in said:
            cases.setdefault(one, set()).add(case)
    found, seen = [], Counter[frozenset[int]]()
    for what, some in cases.items():
        seen[frozenset(some)] += 1
        lates = int(late[list(some)].sum())
        draws = slow + quick, slow, len(some)
        chance = 2 * min(hypergeom.cdf(lates, *draws), hypergeom.sf(lates - 1, *draws))
        if chance * len(cases) < BY_CHANCE and seen[frozenset(some)] == 1:
            counts = f"{len(some) - lates} of the {quick} on-time precedents, and in {lates}"
            gap = abs(lates / slow - (len(some) - lates) / quick)
            found.append((-gap, f"{what} in {counts} of the {slow} late ones."))
    return [said for _, said in sorted(found)[:MOST]]


def _later_steps(past: Cases, rows: Ints) -> tuple[list[str], Floats, Flags]:
    """The steps; and for each case and step, the time spent before it, and whether it came."""
    step, names = steps(past.log, lifecycle_varies(past.log))
    later = ranges(rows + 1, past.last - rows)
    cell, size = past.log.case[later] * len(names) + step[later], len(past) * len(names)
    waited_s = np.bincount(cell, past.wait_us[later - 1] / SECOND, size).reshape(len(past), -1)
    return (
        names,
        waited_s.astype(float),
        np.bincount(cell, minlength=size).reshape(len(past), -1) > 0,
    )
