"""In a table with a row for each case: which columns are its steps, its id and its last update."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from cbr.data.infer.times import layouts_for, readings
from cbr.data.options import ReadOptions
from cbr.data.profiles.vocabulary import Stage, is_named, is_related, stage_of
from cbr.data.text import key, words

from .clocks import find_join
from .sample import Sample

_NAMES_A_TIME = re.compile(r"(ed|\bat|\bon|date|datum|dat|timestamp|\bts|\bdt)$|^date\b")
_NAMES_AN_ID = re.compile(r"(\b(id|key|no|nr|num|ref|reference|code)|number|nummer)$")
_NAMES_A_ROW = re.compile(r"\b(row|event|history|change|log|audit|line|entry)")


def time_columns(sample: Sample, options: ReadOptions, taken: Sequence[str | None]) -> list[str]:
    """Return the columns that hold times. An empty one counts if it is named like a step."""
    return [
        name for name in sample.names if name not in taken and _holds_times(sample, name, options)
    ]


def _holds_times(sample: Sample, name: str, options: ReadOptions) -> bool:
    values, name_words = sample.values(name), words(name)
    if is_named("no_time", name) and not is_named("due", name):
        return False
    if not len(values):
        is_time = _NAMES_A_TIME.search(name_words) or key(name) == "endtime"
        return bool(
            (is_time or find_join(name, sample)) and (is_step(name) or is_named("updated", name))
        )
    if not any(re.search(r"\d\d", value) for value in values[:20].to_pylist()):
        return False
    # A number is more often an id, an amount or a duration.
    is_number = re.fullmatch(r"\d+([.,]\d+)?", first := values[0].as_py())
    if is_number and not (_NAMES_A_TIME.search(name_words) or (is_step(name) and len(first) >= 10)):
        return False
    layouts = readings(values, layouts_for(options), None).values()
    return max(reading.ok.mean() for reading in layouts) >= 0.5


def is_step(name: str) -> bool:
    """Return whether a column is named like something that happens to a case."""
    return stage_of(name) is not None and may_be_step(name)


def is_creation(name: str) -> bool:
    return stage_of(name) == Stage.OPENING


def may_be_step(name: str) -> bool:
    """Return whether nothing in a column's name rules out that it is a milestone."""
    kinds = "due", "planned", "updated", "no_step", "no_time"
    return not (is_related(name) or any(is_named(kind, name) for kind in kinds))


def in_order(steps: Sequence[str]) -> tuple[str, ...]:
    """Sort milestones by their stage, and within a stage keep the order of the columns.

    This order decides between steps that share a time, so that a case opens first and closes last.
    """
    stages = {name: Stage.MIDDLE if (stage := stage_of(name)) is None else stage for name in steps}
    return tuple(sorted(steps, key=stages.__getitem__))


def last_update(times: Sequence[str]) -> str | None:
    """Return the column with the time of the row's last update, if there is one.

    The shortest name wins, so that 'Updated' is chosen over 'Assignee updated'.
    """
    updates = (name for name in times if is_named("updated", name) and not is_related(name))
    return min(updates, key=len, default=None)


def id_column(sample: Sample, first_step: str) -> str | None:
    """Return the first column that is named like an id, if it can be the case id.

    It cannot if rows with one id differ in their first step. Nor can it if the rows of some other
    id share their first step, as those of a status history do.
    """
    names = [name for name in sample.names if _NAMES_AN_ID.search(words(name))]
    if not names or _NAMES_A_ROW.search(words(names[0])):
        return None
    for name in names[1:]:
        varying, cases = sample.varying(name, [first_step])
        if not varying and 1 < cases < 0.8 * np.count_nonzero(sample.codes(name) >= 0):
            return None
    return None if sample.varying(names[0], [first_step])[0] else names[0]
