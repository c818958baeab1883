"""Find what sets a case and its late precedents apart, and put it in sentences.

Only differences beyond chance are reported, the largest first.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

import numpy as np

from cbr.cases.cases import Cases
from cbr.cases.steps import encode_steps, lifecycle_varies
from cbr.data.columns import Flags, Floats, Ints
from cbr.data.infer.zones import SECOND
from cbr.data.log import concat_ranges
from cbr.measures.learned.encoder import LearnedEncoder

from .forecast import Forecast

BY_CHANCE = 0.01  # for all the differences of one kind that were looked at
FEW = 3  # precedents
HOUR = 3600 * SECOND
MAX_REASONS = 3  # reasons of one kind
LEAST_SHIFT = 0.4  # of the log odds, by queues


@dataclass(frozen=True)
class LostTime:
    """The step before which late precedents lost most time. Means are over each whole group."""

    step: str
    late_cases: int
    on_time_cases: int
    late_mean_s: float
    on_time_mean_s: float


def describe_differences(forecast: Forecast, encoder: LearnedEncoder) -> list[str]:
    """Describe the case's values and queues that differ from the usual at its step."""
    cases = forecast.progress.cases
    show, reasons = cases.rules.clock.format_duration, _describe_queues(forecast)
    silence_us = forecast.progress.silence_us[0]
    as_of = f" (as of its last event, {show(silence_us)} ago)" if silence_us > HOUR else ""
    for what, contrast in encoder.describe_contrasts(cases, forecast.queries.rows)[:MAX_REASONS]:
        sentence = (
            f"{what}{as_of}: from this step, {contrast.cases:,} such cases typically took another "
            f"{show(contrast.left_us)}, against {show(contrast.others_us)} for the others."
        )
        reasons.append((6 * abs(contrast.rank), sentence))  # about the shift of the log odds
    return [sentence for _, sentence in sorted(reasons, key=lambda pair: -pair[0])]


def _describe_queues(forecast: Forecast) -> list[tuple[float, str]]:
    """Describe the queue with the largest effect, if any matters, with the effect's size."""
    adjustment, cases = forecast.queue_adjustment, forecast.progress.cases
    if not adjustment.model or abs(shift := float(adjustment.shifts[0])) < LEAST_SHIFT:
        return []
    terms = adjustment.model.terms(adjustment.queued, cases, cases.last, forecast.progress.idle_us)
    columns = adjustment.model.queues.columns
    shares = (
        (terms[0] * adjustment.model.weights)
        .reshape(-1, len(columns), adjustment.model.TERMS)
        .sum((0, 2))
    )
    j = int(np.argmax(shares * shift))
    name = cases.log.names(columns[j])[int(cases.log.latest_codes(columns[j])[-1])].as_py()
    (waiting, _, pace), (length, _, usual) = (
        adjustment.queued[0, j],
        adjustment.model.usual[j][name],
    )
    where = f"at “{name}”" if columns[j] == "activity" else f"with {columns[j]} “{name}”"
    usual_count = adjustment.model.waiting(length)
    sentence = f"{waiting:,.0f} cases wait {where}, where {usual_count:,.0f} are usual"
    if abs(pace - usual) > np.log(1.2):
        sentence += f", and their steps have lately taken {np.exp(pace - usual):.1f} times as long"
    return [
        (
            abs(shift),
            f"{sentence}: queues make its odds of delay {np.exp(shift):.1f} times as high.",
        )
    ]


def find_lost_time(past: Cases, rows: Ints, late: Flags) -> LostTime | None:
    """Find where the late precedents lost most time, or if all were late, spent most."""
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
    return LostTime(names[worst], *counts, float(slow[worst]), float(quick[worst]))


def find_waiting_step(past: Cases, rows: Ints, late: Flags, before: str) -> str:
    """Return the step at which late precedents waited longest before the step `before`."""
    step, names = encode_steps(past.log, lifecycle_varies(past.log))
    later = concat_ranges(rows[late] + 1, (past.last - rows)[late])
    waits = later[step[later] == names.index(before)] - 1
    return names[int(np.bincount(step[waits], past.wait_us[waits]).argmax())]


def describe_later_steps(past: Cases, rows: Ints, late: Flags) -> list[str]:
    """Describe the later steps in which on-time precedents differ from late ones."""
    from scipy.stats import hypergeom

    slow, quick = int(late.sum()), int((~late).sum())
    if min(slow, quick) < FEW:
        return []
    step, names = encode_steps(past.log, lifecycle_varies(past.log))
    resources, reached = past.log.column("resource").to_pylist(), _later_steps(past, rows)[2]
    cases: dict[str, set[int]] = {}
    for case in np.flatnonzero(rows < past.last).tolist():
        row = rows[case] + 1
        phrases = [f"“{names[step[row]]}” came next"]
        phrases += [f"“{names[step[row]]}” by {resources[row]} came next"] * bool(resources[row])
        phrases += [f"“{names[j]}” came later" for j in np.flatnonzero(reached[case])]
        for phrase in phrases:
            cases.setdefault(phrase, set()).add(case)
    reasons, seen = [], Counter[frozenset[int]]()
    for what, members in cases.items():
        seen[frozenset(members)] += 1
        late_count = int(late[list(members)].sum())
        draws = slow + quick, slow, len(members)
        chance = 2 * min(hypergeom.cdf(late_count, *draws), hypergeom.sf(late_count - 1, *draws))
        if chance * len(cases) < BY_CHANCE and seen[frozenset(members)] == 1:
            on_time_count = len(members) - late_count
            counts = f"{on_time_count} of the {quick} on-time precedents, and in {late_count}"
            gap = abs(late_count / slow - on_time_count / quick)
            reasons.append((-gap, f"{what} in {counts} of the {slow} late ones."))
    return [sentence for _, sentence in sorted(reasons)[:MAX_REASONS]]


def _later_steps(past: Cases, rows: Ints) -> tuple[list[str], Floats, Flags]:
    """Return the step names, and as [case, step] the wait before it and whether it came."""
    step, names = encode_steps(past.log, lifecycle_varies(past.log))
    later = concat_ranges(rows + 1, past.last - rows)
    cell, size = past.log.case[later] * len(names) + step[later], len(past) * len(names)
    waited_s = np.bincount(cell, past.wait_us[later - 1] / SECOND, size).reshape(len(past), -1)
    return (
        names,
        waited_s.astype(float),
        np.bincount(cell, minlength=size).reshape(len(past), -1) > 0,
    )
