"""Measure the precedents' competence, by solving each past case with the others (leave-one-out).

Each state of a finished case is a problem: will the case be late? Its precedents vote as they would
for an open case, but without the curve and the trees.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cbr.cases.cases import Cases
from cbr.cases.deadlines import Deadline
from cbr.data.columns import (
    Flags,
    Floats,
    Ints,
    combine_chunks,
    is_in,
    to_arrow,
    to_numpy,
    to_strings,
)
from cbr.kernels.backends import Backend
from cbr.kernels.nearest import run_with_cpu_fallback
from cbr.kernels.vote import compute_weights
from cbr.measures.features.target_encoding import group_positions
from cbr.measures.learned.encoder import LearnedEncoder, PastStates
from cbr.measures.queries import EncodedQueries
from cbr.measures.registry import LEARNED
from cbr.retrieve.search import Index

BATCH_STATES = 20_000
LEAST_VOTES = 10  # that a precedent must have cast to count as misleading
LEAST_WRONG, OUTLIER_WRONG = 0.5, 0.9  # of a precedent's votes, where most of the others were right
TWINS, TWIN_SIMILARITY = 50, 0.98  # a redundant case has so many newer ones at each of its states
LEAST_REGION, WORSE_REGION = 3, 2.5  # cases, and standard errors
FAR_SHARE = 0.05  # of all states have precedents that count as far


@dataclass(frozen=True)
class MisleadingPrecedent:
    """A past case that mostly votes wrongly where the other precedents are right.

    Attributes:
        votes: How often it was a precedent.
        wrong: How often it voted wrongly where most of the vote was right.
        harm: What it added to the Brier scores of those forecasts, in total. If that is not above
            0, it stands for a real risk.
        is_outlier: Whether it was nearly always wrong. Only then may it be barred.
    """

    case: str
    votes: int
    wrong: int
    harm: float
    is_outlier: bool


@dataclass(frozen=True)
class SparseRegion:
    """A step or a value that few past cases have, and whose cases are hard to forecast.

    Attributes:
        cases: The number of finished cases in it, as estimated from any sample.
        similarity: The mean similarity of their precedents.
        brier: The Brier score of the precedents' vote on them, or None if all were overdue.
    """

    column: str
    value: str
    cases: int
    similarity: float
    brier: float | None


def list_candidates(
    misleading: list[MisleadingPrecedent], redundant: list[str]
) -> dict[str, list[str]]:
    """Return the ids that may be barred, by the reason."""
    return {
        "misleading": [precedent.case for precedent in misleading if precedent.is_outlier],
        "redundant": redundant,
    }


class Competence(NamedTuple):
    """What solving some cases showed. `similarity` and `brier` are means over all their states."""

    misleading: list[MisleadingPrecedent]
    redundant: list[str]
    sparse_regions: list[SparseRegion]
    similarity: float
    brier: float | None


class _SolvedStates(NamedTuple):
    """For each state: its precedents' mean similarity, its squared error or NaN, and its twins."""

    similarity: Floats
    error: Floats
    has_twins: Flags


def measure_competence(
    encoder: LearnedEncoder,
    index: Index,
    past: Cases,
    deadline: Deadline,
    rate: float,
    backend: Backend,
) -> Competence:
    """Solve every state of `past`, which is the share `rate` of the index's cases."""
    rows = PastStates.from_cases(past).rows
    batches = np.array_split(rows, -(-len(rows) // BATCH_STATES))
    solved, tallies = zip(
        *(_solve(encoder, index, past, batch, deadline, backend) for batch in batches), strict=True
    )
    states = _SolvedStates._make(map(np.concatenate, zip(*solved, strict=True)))
    names = ["votes", "wrong", "harm"]
    by_case = pa.concat_tables(tallies).group_by("case", use_threads=False)
    totals = by_case.aggregate([(name, "sum") for name in names])
    ids = combine_chunks(totals["case"])
    votes, wrong, harm = (to_numpy(totals[f"{name}_sum"]) for name in names)

    misleads = np.flatnonzero((votes >= LEAST_VOTES) & (wrong >= LEAST_WRONG * votes))
    columns = (
        ids.take(to_arrow(misleads)).to_pylist(),
        *(total[misleads].tolist() for total in (votes, wrong, harm)),
    )
    misleading = [
        MisleadingPrecedent(
            case=case,
            votes=int(votes),
            wrong=int(wrong),
            harm=round(harm, 4),
            is_outlier=wrong >= OUTLIER_WRONG * votes,
        )
        for case, votes, wrong, harm in zip(*columns, strict=True)
    ]
    misleading.sort(
        key=lambda precedent: (not precedent.is_outlier, -precedent.wrong, precedent.case)
    )
    # Redundancy goes by age and not by outcome, or barring would shift the vote of what remains.
    case = past.log.case[rows]
    is_redundant = np.bincount(case, ~states.has_twins, len(past)) == 0
    is_redundant &= np.bincount(case, minlength=len(past)) > 0
    outliers = [precedent.case for precedent in misleading if precedent.is_outlier]
    is_redundant &= ~is_in(past.log.ids, to_strings(outliers))
    return Competence(
        misleading=misleading,
        redundant=sorted(past.log.ids.filter(to_arrow(is_redundant)).to_pylist()),
        sparse_regions=_find_sparse_regions(encoder, past, rows, states, rate),
        similarity=round(float(states.similarity.mean()), 4),
        brier=_average(states.error),
    )


def _solve(
    encoder: LearnedEncoder,
    index: Index,
    past: Cases,
    rows: Ints,
    deadline: Deadline,
    backend: Backend,
) -> tuple[_SolvedStates, pa.Table]:
    """Solve some states, and return them with a tally for each precedent that voted."""
    first, last = past.log.case[rows[[0, -1]]].tolist()
    cases, rows = past.slice(first, last + 1), rows - past.first[first]
    case, no_wait = cases.log.case[rows], np.zeros(len(rows), np.uint32)
    blocks = encoder.encode_queries(cases, rows)
    queries = EncodedQueries(
        ids=cases.log.ids.take(to_arrow(case)),
        rows=rows,
        blocks=list(blocks),
        min_wait_s=no_wait,
        k=LEARNED.k,
        min_precedents=0,
        top_up_block=0,
    )
    precedents = run_with_cpu_fallback(backend, lambda: index.search(queries, backend)[0].compact())
    is_found, similarity = precedents.case >= 0, queries.similarity(precedents.distance)
    weight = compute_weights(similarity, precedents.case)

    is_dated = deadline.is_date(cases, rows)
    left_us = (
        deadline.allowed_us(cases, rows) - cases.elapsed_us[rows] - cases.paused_us[rows] * is_dated
    )
    counted_us = cases.reading_us[cases.last[case]] - cases.reading_us[rows]
    counted_us += (cases.paused_us[cases.last[case]] - cases.paused_us[rows]) * is_dated
    proposed_us = precedents.remaining_us
    if precedents.waiting_us.shape[1]:
        proposed_us = (
            proposed_us + (precedents.pausing_us + precedents.waiting_us) * is_dated[:, None]
        )
    is_wrong = (proposed_us > left_us[:, None]) != (counted_us > left_us)[:, None]

    # The error of a vote is the share of its weight that is wrong.
    total, wrong = (values.sum(axis=1, keepdims=True) for values in (weight, weight * is_wrong))
    error = wrong / np.maximum(total, 1e-9)
    is_scored = (left_us >= 0) & (is_found.sum(axis=1) > 1)
    is_counted = is_found & is_scored[:, None]
    error_without_voter = (wrong - weight * is_wrong) / np.maximum(total - weight, 1e-9)
    harm, voter = (error**2 - error_without_voter**2)[is_counted], precedents.case[is_counted]
    figures = {"votes": None, "wrong": (is_wrong & (error < 0.5))[is_counted], "harm": harm}
    size = len(precedents.finished.ids)
    tally = {
        name: to_arrow(np.bincount(voter, values, size).astype(float))
        for name, values in figures.items()
    }

    ended_us = np.append(precedents.finished.end_us, 0)[precedents.case]
    is_twin = is_found & (similarity >= TWIN_SIMILARITY)
    is_twin &= ended_us > cases.log.time_us[cases.last[case]][:, None]
    solved = _SolvedStates(
        similarity=(similarity * is_found).sum(axis=1) / np.maximum(is_found.sum(axis=1), 1),
        error=np.where(is_scored, error[:, 0] ** 2, np.nan),
        has_twins=is_twin.sum(axis=1) >= TWINS,
    )
    return solved, pa.table({"case": precedents.finished.ids, **tally})


def _find_sparse_regions(
    encoder: LearnedEncoder, past: Cases, rows: Ints, states: _SolvedStates, rate: float
) -> list[SparseRegion]:
    """Find the steps and values with fewer cases than a vote takes, and poor precedents."""
    log, case, regions = past.log, past.log.case[rows], []
    far_similarity = np.quantile(states.similarity, FAR_SHARE)
    usual_brier = _average(states.error) or 0
    spread = np.sqrt(_average((states.error - usual_brier) ** 2) or 0)
    for column in ("activity", *encoder.vocabulary.values):
        codes = log.latest_codes(column)[rows]
        for members in group_positions(codes):
            count = len(np.unique(case[members]))
            if codes[members[0]] < 0 or not LEAST_REGION <= count < LEARNED.k * rate:
                continue
            similarity = float(states.similarity[members].mean())
            brier = _average(states.error[members])
            is_worse = (brier or 0) > usual_brier + WORSE_REGION * spread / np.sqrt(count)
            if similarity < far_similarity or is_worse:
                value = log.names(column)[int(codes[members[0]])].as_py()
                regions.append(
                    SparseRegion(
                        column=column,
                        value=value,
                        cases=round(count / rate),
                        similarity=round(similarity, 4),
                        brier=brier,
                    )
                )
    return sorted(
        regions,
        key=lambda region: (
            -region.cases * ((region.brier or usual_brier) - usual_brier),
            region.similarity,
            region.value,
        ),
    )


def _average(errors: Floats) -> float | None:
    """Return the rounded mean of the errors that are not NaN, or None if all are."""
    known = errors[~np.isnan(errors)]
    return round(float(known.mean()), 4) if len(known) else None
