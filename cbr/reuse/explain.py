"""Explain a verdict: the whole vote, the case beside its precedents, and what they did next."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

import numpy as np

from cbr.data.columns import Flags, Ints, places, strings
from cbr.data.infer.zones import SECOND
from cbr.db.snapshot import Revision
from cbr.measures.graph.alignment import Alignment, alignments
from cbr.measures.graph.fit import TOO_LONG, Graph, too_long
from cbr.measures.learned.fit import Learned
from cbr.measures.measure import Fit
from cbr.model.cases import Cases
from cbr.model.rules import CLASSES
from cbr.model.steps import lifecycle_varies, steps
from cbr.model.verdicts import SHOWN, Precedent, Verdict, Verdicts

from .forecast import Forecast
from .reasons import Loss, done_otherwise, loss_of, setting_apart, waited_at
from .table import precedent_lists
from .vote import cited


@dataclass(frozen=True)
class Tally:
    """The precedents that vote for a class, and that class's share of the whole vote."""

    delay: str
    precedents: int
    share: float


@dataclass(frozen=True)
class Likeness:
    """A feature of the case, and of each of its nearest precedents at the matching state."""

    feature: str
    weight: float
    value: str | None
    precedents: tuple[str | None, ...]


@dataclass(frozen=True)
class NextStep:
    """What precedents did next, by anyone if `resource` is None. An association, not a cause."""

    step: str
    resource: str | None
    on_time_cases: int
    late_cases: int


@dataclass(frozen=True)
class Explanation:
    """`late` counts the precedents whose course would make this case late. `trees_p_late` is what
    the trees' share of the vote says; None where the precedents hold all of it."""

    verdict: Verdict
    at: datetime | None
    backend: str
    late: int
    trees_p_late: float | None
    precedents: tuple[Precedent, ...]
    positions: tuple[int, ...]  # for each precedent, its event that matches the case's last one
    vote: tuple[Tally, ...]
    features: tuple[Likeness, ...]
    lost_time: Loss | None
    next_steps: tuple[NextStep, ...]
    reasons: tuple[str, ...]  # the above, in sentences
    alignments: tuple[Alignment, ...] = ()  # under `graph`, with the nearest precedents


def explain(
    forecast: Forecast, verdicts: Verdicts, fit: Fit, past: Cases, revisions: Mapping[str, Revision]
) -> Explanation:
    """For a forecast on one case, and its verdict. `past` holds its precedents, in any order."""
    verdict = verdicts[0]
    found, said = forecast.precedents, (forecast.ballots, forecast.outcome, forecast.state)
    every = cited(forecast.standing, found, forecast.similarity, *said, forecast.queries.k)
    listed = precedent_lists(every, found.finished, revisions)[0].as_py()
    precedents = tuple(Precedent(**one) for one in listed)
    count = len(precedents)
    ids = strings([one.case for one in precedents])
    past = past.take(places(ids, past.log.ids))
    position = forecast.precedents.position[0, :count]
    votes, weight = forecast.outcome.votes[0], forecast.ballots.weight[0]
    late = votes[:count] > 0
    vote = tuple(
        Tally(name, int((votes[:count] == c).sum()), float(weight[votes == c].sum() / weight.sum()))
        for c, name in enumerate(CLASSES)
        if count and verdict.delay
    )
    by_trees = weight[forecast.queries.k :]
    trees_p_late = None
    if vote and by_trees.any():
        trees_p_late = float(by_trees[votes[forecast.queries.k :] > 0].sum() / by_trees.sum())
    ahead = position if forecast.measure.by_state else np.zeros(count, np.int64)
    loss = loss_of(past, past.first + ahead, late) if vote else None
    running = vote and forecast.measure.by_state and verdict.state != "finished"
    next_steps = _next_steps(past, past.first + ahead, late) if running else ()
    differences = setting_apart(forecast, fit) if running and isinstance(fit, Learned) else []
    # With one step to go, that is where any time is lost.
    if loss and (past.last - past.first - ahead > 1).any():
        at = waited_at(past, past.first + ahead, late, loss.step)
        differences.append(f"{_lost(forecast, loss, bool(late.all()))} They stood at “{at}”.")
    differences += done_otherwise(past, past.first + ahead, late) if running else []
    nearest = past.take(np.arange(min(count, SHOWN)))
    together = Cases.concat([forecast.standing.cases, nearest], past.rules)
    rows = together.first + np.append(forecast.queries.rows, position[:SHOWN])
    return Explanation(
        verdict,
        verdicts.at,
        verdicts.backend,
        int(late.sum()),
        trees_p_late,
        precedents,
        tuple(position.tolist()),
        vote,
        _likeness(fit, together, rows),
        loss,
        next_steps,
        tuple(_reasons(forecast, verdict, late, trees_p_late, differences)),
        alignments(fit, together, rows) if isinstance(fit, Graph) else (),
    )


def _likeness(fit: Fit, together: Cases, rows: Ints) -> tuple[Likeness, ...]:
    return tuple(
        Likeness(feature, weight, values[0], tuple(values[1:]))
        for feature, weight, values in fit.compare(together, rows)
    )


def _next_steps(past: Cases, rows: Ints, late: Flags) -> tuple[NextStep, ...]:
    """The commonest next steps of the on-time precedents, each with its commonest resource."""
    step, names = steps(past.log, lifecycle_varies(past.log))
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
    trees_p_late: float | None,
    differences: list[str],
) -> list[str]:
    if verdict.state == "dormant":
        return ["It is overdue, and has been idle for longer than 99% of past cases ever were."]
    if forecast.measure.name == Graph.name and too_long(forecast.standing.cases).any():
        return [f"It has {TOO_LONG}, so there is no estimate."]
    if not len(late):
        return ["No past case is comparable, so there is no estimate."]
    if verdict.p_late is None:
        return ["It has no deadline, so there is no estimate of lateness."]
    slow = int(late.sum())
    reasons = [f"{slow} of {len(late)} precedents ran late, measured by this case's deadline."]
    if (forecast.ballots.label >= 0).any():
        reasons = [f"{slow} of {len(late)} precedents ran late, by their labels."]
    if verdict.paused:
        moves = "stays" if forecast.standing.dated[0] else "moves on while it waits"
        reasons.append(f"Its clock is paused; its due time {moves}.")
    if trees_p_late is not None and (trees := forecast.trees):
        share = trees.blend.share
        reasons.append(
            "Boosted trees, which also learn from open cases, hold "
            f"{'the other half' if share == 0.5 else f'{share:.0%}'} of the vote: "
            f"they put the chance at {trees_p_late:.0%}."
        )
    if differences:
        return [
            *reasons,
            *differences,
            "These are associations among past cases; they do not show a cause.",
        ]
    if verdict.state != "finished":
        reasons.append(
            "Nothing sets this case apart, or its late precedents from the others, beyond chance."
        )
    return reasons


def _lost(forecast: Forecast, loss: Loss, all_late: bool) -> str:
    show = forecast.standing.cases.rules.clock.show
    return (
        f"The late precedents {'spent' if all_late else 'lost'} most time before “{loss.step}”, "
        f"which {loss.late_cases} of them went through: "
        f"{show(loss.late_mean_s * SECOND)} on average"
        + ("." if all_late else f", against {show(loss.on_time_mean_s * SECOND)} on time.")
    )
