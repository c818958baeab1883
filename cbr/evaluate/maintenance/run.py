"""Examine a base's precedents, and bar those that a test shows to be dispensable."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from cbr.cases.cases import Cases
from cbr.data.columns import is_in, stable_hash, to_strings
from cbr.data.errors import InputError
from cbr.data.log import EventLog
from cbr.data.markup.notebook import display, to_data_frame
from cbr.db.writer import Writer, write
from cbr.kernels.backends import Backend
from cbr.measures.learned.encoder import LearnedEncoder
from cbr.measures.registry import LEARNED
from cbr.retain.history import SqliteHistory
from cbr.retain.settings import unpin_models
from cbr.service.scoring import stored_deadline

from .competence import MisleadingPrecedent, SparseRegion, list_candidates, measure_competence
from .trial import KINDS, BarringTest, try_barring

MOST_EVENTS = 200_000  # of the cases that are examined
LEAST_CASES = 50
LISTED = 10  # rows in each table of the report

_log = logging.getLogger("cbr")


@dataclass(frozen=True)
class MaintenanceReport:
    """What `maintain` found, and what it barred.

    Attributes:
        cases: The finished cases in the base.
        examined: Those that were solved with the others. A large base has a sample examined.
        brier: The Brier score of the precedents' vote on them.
        similarity: The mean similarity of their precedents.
        misleading: The precedents that mislead, outliers first, and then by their wrong votes.
        redundant: The ids of the examined cases that many newer ones resemble at every step.
        sparse_regions: Where more cases are needed, the most pressing first.
        tests: What barring did to the forecasts of later cases, when it was tried at a past cutoff.
        recommended: What is safe to bar: "misleading", "redundant", "both" or None.
        barred: How many cases this call has barred.
    """

    cases: int
    examined: int
    brier: float | None
    similarity: float
    misleading: list[MisleadingPrecedent]
    redundant: list[str]
    sparse_regions: list[SparseRegion]
    tests: list[BarringTest]
    recommended: str | None
    barred: int = 0

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as plain data, as in the JSON output."""
        return asdict(self)

    def to_pandas(self) -> Any:
        """Return the misleading precedents as a pandas DataFrame."""
        return to_data_frame(self.misleading, MisleadingPrecedent)

    def _repr_html_(self) -> str:
        return display(*describe(self))


def examine(history: SqliteHistory, backend: Backend) -> MaintenanceReport:
    """Examine the precedents that are not barred, under the default SLA and the default measure."""
    stores, rules, snapshot = history.current_stores(), history.rules, history.snapshot
    infos = snapshot.list_segments()
    rate = min(1.0, MOST_EVENTS / max(1, sum(info.events for info in infos)))
    barred = to_strings(
        [case for case, revision in stores.cases.revisions.items() if revision.barred]
    )

    def sample(log: EventLog) -> EventLog:
        is_drawn = stable_hash(log.ids) / 2.0**64 <= rate
        return log.take(is_drawn & ~is_in(log.ids, barred)).trim_dictionaries()

    log = EventLog.concat(list(map(sample, snapshot.iter_cases(infos))))
    # The test draws cases by position, so their order must not depend on how they were stored.
    log = log.take(np.argsort(stable_hash(log.ids), kind="stable"))
    past = Cases.at(log, rules, stores.cases.at_us).precedents()
    if np.count_nonzero(past.duration_us) < LEAST_CASES:
        raise InputError(
            f"maintenance needs at least {LEAST_CASES} finished cases that took some time"
        )

    model, index = stores.prepare(LEARNED, False, backend)
    assert isinstance(model.encoder, LearnedEncoder)
    _log.info("solving %s finished cases with the others", f"{len(past):,}")
    competence = measure_competence(
        model.encoder, index, past, stored_deadline(history, rules), rate, backend
    )
    tests = []
    if any(list_candidates(competence.misleading, competence.redundant).values()):
        _log.info("testing at a past cutoff")
        try:
            tests = try_barring(log, rules, backend)
        except InputError as error:
            _log.warning("barring cannot be tested: %s", error)
    recommended = next((test.barred for test in tests if test.is_harmless), None)
    return MaintenanceReport(
        history.count_finished(),
        len(past),
        **competence._asdict(),
        tests=tests,
        recommended=recommended,
    )


def apply(path: Path, result: MaintenanceReport) -> MaintenanceReport:
    """Bar the recommended precedents, and return the result with their number."""
    if not result.recommended:
        return result
    ids = list_candidates(result.misleading, result.redundant)
    reasons = {case: kind for kind in KINDS[result.recommended] for case in ids[kind]}
    return replace(result, barred=_change_bars(path, lambda writer: writer.bar(reasons)))


def undo(path: Path) -> int:
    """Lift all the bars that `apply` has set, and return their number."""
    return _change_bars(path, Writer.lift_bars)


def _change_bars(path: Path, change: Callable[[Writer], int]) -> int:
    def run(writer: Writer) -> int:
        if count := change(writer):
            unpin_models(writer)  # so that a monitor trains on the right cases
        return count

    return write(path, run)


def describe(result: MaintenanceReport) -> list[str | list[list[str]]]:
    """Return the report as sentences and tables. A table's first row is its header."""

    def format_score(score: float | None) -> str:
        return "-" if score is None else f"{score:.3f}"

    def format_change(change: list[float] | None) -> str:
        return "{:+.1%} [{:+.1%}, {:+.1%}]".format(*change) if change else "-"

    misleading, regions = result.misleading[:LISTED], result.sparse_regions[:LISTED]
    examples = f", such as {', '.join(result.redundant[:3])}" if result.redundant else ""
    return [
        f"{result.examined:,} of {result.cases:,} finished cases were each solved with the others. "
        f"Their precedents' vote has a Brier score of {format_score(result.brier)}, at a mean "
        f"similarity of {result.similarity:.3f}.",
        f"Misleading precedents, which are wrong where most are right: {len(result.misleading):,}. "
        f"Of these, {sum(row.is_outlier for row in result.misleading):,} nearly always are.",
        [["precedent", "votes", "wrong", "harm"]]
        + [[row.case, f"{row.votes:,}", f"{row.wrong:,}", f"{row.harm:.3f}"] for row in misleading],
        f"Redundant precedents, which newer ones repeat: {len(result.redundant):,}{examples}.",
        f"Regions with too few precedents: {len(result.sparse_regions):,}.",
        [["region", "cases", "similarity", "Brier"]]
        + [
            [
                f"{row.column} = {row.value}",
                f"{row.cases:,}",
                f"{row.similarity:.3f}",
                format_score(row.brier),
            ]
            for row in regions
        ],
        *["Barring was tried at a past cutoff, on the later cases. Less is better."]
        * bool(result.tests),
        [["barring", "cases", "Brier", "time error", "search time", "result"]]
        + [
            [
                test.barred,
                f"{test.cases:,}",
                *map(format_change, (test.brier_change, test.error_change)),
                f"{test.search_time:.2f}x",
                _judge(test),
            ]
            for test in result.tests
        ],
        _conclude(result),
    ]


def _judge(test: BarringTest) -> str:
    """Return a test's result in words. It is worse if a whole interval lies above 0."""
    is_worse = any(change and change[1] > 0 for change in (test.brier_change, test.error_change))
    return "no harm" if test.is_harmless else "worse" if is_worse else "inconclusive"


def _conclude(result: MaintenanceReport) -> str:
    if not any(list_candidates(result.misleading, result.redundant).values()):
        return "There is nothing to bar."
    if not result.recommended:
        return "No test shows that barring would do no harm, so nothing is barred."
    kinds = " and ".join(KINDS[result.recommended])
    if result.barred:
        return f"The {kinds} precedents are now barred: {result.barred:,}."
    return f"It is safe to bar the {kinds} precedents."
