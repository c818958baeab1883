"""The cycle of case-based reasoning: retrieve, reuse, revise and retain.

`forecast` runs the first three steps on arrays, for many cases at once. It reads no file and trains
nothing: `cbr.training.train` gives it a model, and `cbr.stores` keeps models and indexes. The
fourth step happens when a case finishes, and `cbr.retain` stores it as a new precedent.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from cbr.cases.cases import Cases
from cbr.cases.deadlines import Deadline
from cbr.cases.precedents import Precedents
from cbr.cases.progress import CaseProgress
from cbr.cases.verdicts import SHOWN
from cbr.data.columns import Ints
from cbr.data.log import EventLog
from cbr.db.snapshot import CaseRevision
from cbr.kernels.backends import Backend
from cbr.kernels.nearest import run_with_cpu_fallback
from cbr.kernels.vote import AnyArray, compute_weights
from cbr.measures.features.queues import QueueHistory
from cbr.measures.measure import Encoder, Measure
from cbr.measures.queries import EncodedQueries, encode
from cbr.retrieve.search import Index
from cbr.reuse.adapt import adapt, has_corrections, with_corrected_labels, with_corrected_proposals
from cbr.reuse.custom import Adapt, apply_adapt
from cbr.reuse.forecast import Forecast
from cbr.reuse.queues import QueueAdjustment, QueueModel
from cbr.reuse.survival import SurvivalModel
from cbr.reuse.vote import assign_states, select_cited, vote


@dataclass(frozen=True)
class Model:
    """Everything that training produces for one measure.

    Attributes:
        encoder: Turns cases into queries, and finished cases into the rows of an index.
        survival: The curve and the trees that vote on open cases, if the measure has them.
    """

    measure: Measure
    encoder: Encoder
    survival: SurvivalModel | None = None

    @property
    def queue_model(self) -> QueueModel | None:
        return self.survival.queues if self.survival else None

    def observe_queues(self, active: Cases) -> QueueHistory | None:
        """Return the history of these cases' queues, if the model goes by queues."""
        return self.queue_model.queues.observe(active) if self.queue_model else None


@dataclass(frozen=True)
class Moment:
    """When a forecast is made, and what is known then apart from the cases' own events.

    Attributes:
        time_us: The time, or None to forecast each case at its last event.
        revisions: What people have said about past cases.
        queues: What `Model.observe_queues` gives for the open and the lately finished cases.
        silence_us: In a backtest, how long after its last event each case is forecast.
    """

    time_us: int | None
    deadline: Deadline
    revisions: Mapping[str, CaseRevision] = field(default_factory=dict)
    queues: QueueHistory | None = None
    silence_us: Ints | None = None

    def progress_of(self, cases: Cases) -> CaseProgress:
        """Measure how far these cases have come."""
        if self.silence_us is None:
            return CaseProgress.at(cases, self.time_us, self.deadline)
        return CaseProgress(cases, self.silence_us, self.deadline)


@dataclass(frozen=True)
class SearchOptions:
    """How to search for precedents, and a user's own changes to them.

    Attributes:
        k: The number of precedents, or None for the measure's default.
        rerank: Takes the cases, their precedents and the similarities, and returns new ones.
        adapt: Adjusts what the precedents propose.
    """

    k: int | None = None
    backend: Backend = "auto"
    rerank: Callable[[EventLog, Precedents, AnyArray], tuple[Precedents, AnyArray]] | None = None
    adapt: Adapt | None = None


class Retrieval(NamedTuple):
    """The queries, what they found, and the backend on which the search ran."""

    queries: EncodedQueries
    precedents: Precedents
    similarity: AnyArray
    backend: str


_DEFAULT_SEARCH = SearchOptions()


def forecast(
    model: Model,
    index: Index,
    cases: Cases,
    moment: Moment,
    options: SearchOptions = _DEFAULT_SEARCH,
) -> Forecast:
    """Forecast each case's delay and time left from its nearest past cases in the index."""
    progress, measure = moment.progress_of(cases), model.measure
    survival = None if cases.finished.all() else model.survival

    def run() -> Forecast:
        # Retrieve the nearest past cases.
        queries, precedents, similarity, backend = retrieve(
            model, index, progress, moment.revisions, options
        )

        # Reuse them: each proposes a duration. So do the curve and the trees, and queues adjust it.
        adjustment = _adjust_for_queues(survival, progress, moment.queues)
        reused = precedents, compute_weights(similarity, precedents.case)
        if options.adapt and len(precedents.finished.ids):
            reused = apply_adapt(options.adapt, progress, measure, similarity, *reused)
        proposals = adapt(progress, measure, *reused, survival, adjustment.shifts)

        # Revise the proposals of the precedents that people have corrected, and count the vote.
        if measure.compares_states:
            proposals = with_corrected_proposals(proposals, progress, precedents, moment.revisions)
        outcome = vote(progress, measure, proposals)
        state = assign_states(progress, outcome.p_late, model.encoder.dormant_us)
        cited = select_cited(progress, precedents, similarity, proposals, outcome, state, SHOWN)
        return Forecast(
            progress, measure, model.encoder, survival, queries, precedents, similarity, backend,
            adjustment, proposals, outcome, state, cited,
        )  # fmt: skip

    return run_with_cpu_fallback(options.backend, run)


def retrieve(
    model: Model,
    index: Index,
    progress: CaseProgress,
    revisions: Mapping[str, CaseRevision],
    options: SearchOptions,
) -> Retrieval:
    """Find each case's precedents. Those of a large batch may stay in GPU memory."""
    queries = encode(model.measure, model.encoder, progress.cases, progress.idle_us, options.k)
    precedents, backend = index.search(queries, options.backend)
    if options.rerank or options.adapt or has_corrections(revisions):
        precedents = with_corrected_labels(precedents.compact(), revisions)
    similarity = queries.similarity(precedents.distance)
    if options.rerank and len(precedents.finished.ids):
        precedents, similarity = options.rerank(progress.cases.log, precedents, similarity)
    return Retrieval(queries, precedents, similarity, backend)


def _adjust_for_queues(
    survival: SurvivalModel | None, progress: CaseProgress, queues: QueueHistory | None
) -> QueueAdjustment:
    cases = progress.cases
    if not survival or not survival.queues:
        return QueueAdjustment(np.zeros(len(cases)))
    if queues is None:
        raise ValueError("this model goes by queues, so the moment needs them")
    queued = queues.measure(cases, cases.last, progress.at_us)
    shifts = survival.queues.shifts(queued, cases, cases.last, progress.idle_us)
    return QueueAdjustment(survival.without_recent_pace(shifts), queued, survival.queues)
