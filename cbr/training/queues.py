"""Train the `QueueModel`: a logistic regression on what the trees leave unexplained."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from cbr.cases.cases import Cases
from cbr.cases.steps import encode_column
from cbr.data.columns import Floats
from cbr.measures.features.queues import Queues
from cbr.measures.features.target_encoding import group_positions
from cbr.reuse.queues import BACKED_UP, SLOWED, QueueModel, queue_figures

from .examples import Examples

ACTIVITIES = 3
LEAST_EXAMPLES = 30  # of a queue
RIDGE = 2e-4  # for each example
STEPS = 8
SETTLED = 1e-4  # the next step would be about its square
PRIOR = 3.0  # a team that has slowed is taken to stay slow, unless the past shows otherwise
BEHIND = 2.0


def train_queue_model(
    queues: Queues, queued: Floats, cases: Cases, examples: Examples, scores: Floats
) -> QueueModel:
    """Fit the queues' weights, given the trees' log odds for the examples in `scores`."""
    from scipy.special import expit

    log, rows, usual = cases.log, examples.rows, []
    for j, column in enumerate(queues.columns):
        queue = log.latest_codes(column)[rows]
        names = log.names(column)
        observed = queue_figures(queued, j)
        known = [
            at for at in group_positions(queue) if queue[at[0]] >= 0 and len(at) >= LEAST_EXAMPLES
        ]
        medians = {names[queue[at[0]]].as_py(): np.median(observed[at], axis=0) for at in known}
        usual.append({name: medians[name].round(4).tolist() for name in sorted(medians)})
    activity, activities = encode_column(log, "activity")
    commonest = np.argsort(-np.bincount(activity[rows]), kind="stable")[:ACTIVITIES]
    draft = QueueModel(queues, usual, [activities[a] for a in commonest], [])
    terms = np.column_stack(
        [draft.terms(queued, cases, rows, examples.idle_us), np.ones(len(rows))]
    )
    prior = PRIOR * (np.arange(terms.shape[1]) == SLOWED)
    weights, ridge = prior.copy(), RIDGE * len(rows)
    with threadpool_limits(1):  # the order of floating-point sums would depend on their number
        for _ in range(STEPS):  # of Newton's method; scikit-learn takes no offset
            chance = expit(scores + terms @ weights)
            slope = terms.T @ (examples.outlasted - chance) - ridge * (weights - prior)
            scaled = terms * np.sqrt(chance * (1 - chance))[:, None]
            bend = scaled.T @ scaled + ridge * np.eye(len(weights))
            step = np.linalg.solve(bend, slope)
            weights += step / max(1, np.abs(step).max())  # a long step may overshoot
            if np.abs(step).max() < SETTLED:
                break
    return replace(draft, weights=weights[:-1].round(4).tolist())


def with_prior_weights(model: QueueModel) -> QueueModel:
    """Return a model with fixed weights, which reacts only to a team that falls behind.

    The length of its queue shows that sooner than its pace, since the slow steps have not ended
    yet.
    """
    weights = [BEHIND * (j in (BACKED_UP, SLOWED)) for j in range(len(model.weights))]
    return replace(model, weights=weights)
