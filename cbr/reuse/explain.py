"""Explain a verdict: the vote, the case beside its precedents, and what they did next."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np

from cbr.cases.cases import Cases
from cbr.cases.steps import encode_steps, lifecycle_varies
from cbr.cases.verdicts import SHOWN, Precedent, Verdict, Verdicts, tabulate_verdicts
from cbr.data.columns import Flags, Floats, Ints, find_positions, to_arrow
from cbr.data.infer.zones import SECOND
from cbr.data.log import concat_ranges
from cbr.data.markup.notebook import display, to_data_frame
from cbr.db.snapshot import CaseRevision
from cbr.measures.graph import TOO_LONG, Alignment, GraphEncoder, align_with_precedents, is_too_long
from cbr.measures.learned.encoder import LearnedEncoder
from cbr.measures.measure import Encoder
from cbr.sla.rules import CLASSES

from .forecast import Forecast, precedent_lists
from .shares import VoteShares
from .vote import select_cited

BY_CHANCE = 0.01  # for all the differences of one kind that were looked at
FEW = 3  # precedents
HOUR = 3600 * SECOND
MAX_REASONS = 3  # reasons of one kind
LEAST_SHIFT = 0.4  # of the log odds, by queues


@dataclass(frozen=True)
class ClassVotes:
    """The precedents that vote for a class, and that class's share of the whole vote."""

    delay: str
    precedents: int
    share: float


@dataclass(frozen=True)
class FeatureComparison:
    """A feature's value for the case, and for each nearest precedent at its matching state."""

    feature: str
    weight: float
    value: str | None
    precedents: tuple[str | None, ...]


@dataclass(frozen=True)
class NextStep:
    """How many precedents took a step next. A `resource` of None stands for anyone."""

    step: str
    resource: str | None
    on_time_cases: int
    late_cases: int


@dataclass(frozen=True)
class Explanation:
    """The reasons for one verdict. `reasons` gives them as sentences.

    Attributes:
        late: The number of precedents that imply that this case will be late.
        trees_p_late: The chance of lateness by the trees alone, or None if they do not vote.
        curve_p_late: The same by the survival curve alone, which knows only the case's age.
        precedents: All the precedents that voted, the nearest first.
        vote: The precedents and the share of the weight for each class of delay.
        features: The case beside its five nearest precedents.
        lost_time: The step before which the late precedents lost most time.
        next_steps: What the on-time precedents did next. This is an association, not a cause.
        placement: The last of the reasons for an open case, which explains its place in the list.
    """

    verdict: Verdict
    at: datetime | None
    backend: str
    late: int
    trees_p_late: float | None
    precedents: tuple[Precedent, ...]
    positions: tuple[int, ...]  # for each precedent, its event that matches the case's last one
    vote: tuple[ClassVotes, ...]
    features: tuple[FeatureComparison, ...]
    lost_time: LostTime | None
    next_steps: tuple[NextStep, ...]
    reasons: tuple[str, ...]  # the above, in sentences
    alignments: tuple[Alignment, ...] = ()  # under `graph`, with the nearest precedents
    curve_p_late: float | None = None
    placement: str | None = None

    def to_pandas(self) -> Any:
        """Return all the precedents that voted as a pandas DataFrame, the nearest first."""
        return to_data_frame(self.precedents, Precedent).assign(position=self.positions)

    def _repr_html_(self) -> str:
        nearest = self.verdict.precedents
        votes = [[x.delay, x.precedents, f"{x.share:.0%}"] for x in self.vote]
        features = [[x.feature, f"{x.weight:.0%}", x.value, *x.precedents] for x in self.features]
        outcomes = [[x.case, f"{x.similarity:.3f}", x.delay, x.vote, x.note] for x in nearest]
        return display(
            tabulate_verdicts([self.verdict]),
            *self.reasons,
            [["vote", "precedents", "share"], *votes],
            [["precedent", "similarity", "its delay", "votes for", "note"], *outcomes],
            [["feature", "weight", self.verdict.case, *(x.case for x in nearest)], *features],
        )


def explain(
    forecast: Forecast,
    verdicts: Verdicts,
    past: Cases,
    revisions: Mapping[str, CaseRevision],
) -> Explanation:
    """Explain a forecast for one case. `past` holds its precedents, in any order."""
    verdict, encoder = verdicts[0], forecast.encoder
    retrieved = forecast.precedents
    vote_parts = (forecast.proposals, forecast.outcome, forecast.state)
    every = select_cited(
        forecast.progress, retrieved, forecast.similarity, *vote_parts, forecast.queries.k
    )
    listed = precedent_lists(every, retrieved.finished, revisions, past.rules.repeats)[0].as_py()
    precedents = tuple(Precedent(**fields) for fields in listed)
    count = len(precedents)
    past = order_precedents(forecast, past).take(np.arange(count))
    position = forecast.precedents.position[0, :count]
    votes, weight = forecast.outcome.votes[0], forecast.proposals.weight[0]
    late = votes[:count] > 0
    vote = tuple(
        ClassVotes(
            name, int((votes[:count] == c).sum()), float(weight[votes == c].sum() / weight.sum())
        )
        for c, name in enumerate(CLASSES)
        if verdict.delay and weight.any()
    )
    shares = VoteShares.from_forecast(forecast) if verdict.p_late is not None else None
    ahead = position if forecast.measure.compares_states else np.zeros(count, np.int64)
    loss = find_lost_time(past, past.first + ahead, late) if vote else None
    running = count and vote and forecast.measure.compares_states and verdict.state != "finished"
    next_steps = _next_steps(past, past.first + ahead, late) if running else ()
    differences = (
        describe_differences(forecast, encoder)
        if running and isinstance(encoder, LearnedEncoder)
        else []
    )
    # With one step to go, that is where any time is lost.
    if loss and (past.last - past.first - ahead > 1).any():
        at = find_waiting_step(past, past.first + ahead, late, loss.step)
        differences.append(
            f"{_describe_lost_time(forecast, loss, bool(late.all()))} They stood at “{at}”."
        )
    differences += describe_later_steps(past, past.first + ahead, late) if running else []
    nearest = past.take(np.arange(min(count, SHOWN)))
    together = Cases.concat([forecast.progress.cases, nearest], past.rules)
    rows = together.first + np.append(forecast.queries.rows, position[:SHOWN])
    return Explanation(
        verdict,
        verdicts.at,
        verdicts.backend,
        int(late.sum()),
        shares.trees_p_late if shares else None,
        precedents,
        tuple(position.tolist()),
        vote,
        _compare_features(encoder, together, rows),
        loss,
        next_steps,
        tuple(_reasons(forecast, verdict, late, shares, differences)),
        align_with_precedents(encoder, together, rows) if isinstance(encoder, GraphEncoder) else (),
        shares.curve_p_late if shares else None,
    )


def order_precedents(forecast: Forecast, past: Cases) -> Cases:
    """Return the precedents of a forecast's only case from among `past`, the nearest first."""
    retrieved = forecast.precedents.on_host()
    ids = retrieved.finished.ids.take(to_arrow(retrieved.case[0][retrieved.case[0] >= 0]))
    return past.take(find_positions(ids, past.log.ids))


def _compare_features(
    encoder: Encoder, together: Cases, rows: Ints
) -> tuple[FeatureComparison, ...]:
    return tuple(
        FeatureComparison(feature, weight, values[0], tuple(values[1:]))
        for feature, weight, values in encoder.compare(together, rows)
    )


def _next_steps(past: Cases, rows: Ints, late: Flags) -> tuple[NextStep, ...]:
    """Return the on-time precedents' commonest next steps, and who usually took them."""
    step, names = encode_steps(past.log, lifecycle_varies(past.log))
    resources = past.log.column("resource").to_pylist()
    counts: tuple[Counter[tuple[str, str | None]], ...] = (Counter(), Counter())
    for row, is_late in zip(rows[rows < past.last] + 1, late[rows < past.last], strict=True):
        counts[int(is_late)].update({(names[step[row]], None), (names[step[row]], resources[row])})
    ranked = sorted(counts[0], key=lambda key: (-counts[0][key], key[0], key[1] or ""))
    chosen = []
    for name in [name for name, resource in ranked if resource is None][:2]:
        keys = [(name, None), *[key for key in ranked if key[0] == name and key[1]][:1]]
        alone = all(group[keys[0]] == group[keys[-1]] for group in counts)  # one resource did all
        chosen += keys[-1:] if alone else keys
    return tuple(NextStep(*key, counts[0][key], counts[1][key]) for key in chosen)


def _reasons(
    forecast: Forecast,
    verdict: Verdict,
    late: Flags,
    shares: VoteShares | None,
    differences: list[str],
) -> list[str]:
    """Put the vote and the differences in sentences."""
    if verdict.state == "dormant":
        return ["It is overdue, and has been idle for longer than 99% of past cases ever were."]
    if forecast.measure.name == GraphEncoder.name and is_too_long(forecast.progress.cases).any():
        return [f"It has {TOO_LONG}, so there is no estimate."]
    if not len(late) and shares:
        return ["No finished case waited as long as this one has.", *shares.describe()]
    if not len(late):
        return ["No past case is comparable, so there is no estimate."]
    if verdict.p_late is None:
        return ["It has no deadline, so there is no estimate of lateness."]
    slow = int(late.sum())
    reasons = [f"{slow} of {len(late)} precedents ran late, measured by this case's deadline."]
    if (forecast.proposals.label >= 0).any():
        reasons = [f"{slow} of {len(late)} precedents ran late, by their labels."]
    if verdict.paused:
        moves = "stays" if forecast.progress.is_due_at_date[0] else "moves on while it waits"
        reasons.append(f"Its clock is paused; its due time {moves}.")
    reasons += shares.describe() if shares else []
    if differences:
        return [
            *reasons,
            *differences,
            "These are associations among past cases; they do not show a cause.",
        ]
    if verdict.state != "finished":
        others = ", or its late precedents from the others," * (0 < slow < len(late))
        reasons.append(f"Nothing sets this case apart{others} beyond chance.")
    return reasons


def _describe_lost_time(forecast: Forecast, loss: LostTime, all_late: bool) -> str:
    show = forecast.progress.cases.rules.clock.format_duration
    return (
        f"The late precedents {'spent' if all_late else 'lost'} most time before “{loss.step}”, "
        f"which {loss.late_cases} of them went through: "
        f"{show(loss.late_mean_s * SECOND)} on average"
        + ("." if all_late else f", against {show(loss.on_time_mean_s * SECOND)} on time.")
    )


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
    verb = "is" if round(usual_count) == 1 else "are"
    sentence = f"{waiting:,.0f} cases wait {where}, where {usual_count:,.0f} {verb} usual"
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
