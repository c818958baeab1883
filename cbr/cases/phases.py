"""Tell the time in which someone works on a case from the time in which it only waits."""

from __future__ import annotations

import re
from functools import partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cbr.data.columns import Flags, map_values
from cbr.data.log import CATEGORY, SNAPSHOT
from cbr.data.profiles.vocabulary import find_status_column, is_comment, is_named
from cbr.data.text import fold_case, to_key
from cbr.sla.rules import Rules

from .cases import Cases
from .steps import has_values, is_activity

QUEUED, WORKING, HELD = range(3)  # a held case is paused, or waits for someone outside the desk
_STARTS_WORK = re.compile("start(ed)?|resumed?|beg[iau]n|inprogress|inprocess|running")


def find_phases(cases: Cases) -> NDArray[np.int8]:
    """Return for each event whether its case is queued, worked on or held until the next one."""
    log, rules = cases.log, cases.rules
    phases = _classify_statuses(log.column("activity"), rules)
    if rules.working:
        phases[has_values(log, rules.working)] = WORKING
    elif len(log.names("lifecycle")):
        phases[map_values(log.column("lifecycle"), _starts_work, False)] = WORKING
    first = phases[cases.first]
    phases[cases.first] = np.where(first == HELD, QUEUED, first)  # a new ticket may be "pending"
    if not phases.any() and not rules.pause:
        return phases
    phases[cases.is_end] = HELD
    is_note = map_values(log.column("activity"), is_comment, False) & (log.codes(CATEGORY) < 0)
    is_note = (is_note | is_activity(log, rules.keep_paused)) & (phases != WORKING)
    is_note[cases.first] = False
    phases = _carry_over(phases, is_note)
    # Another message ends no work either, but it may end a hold, as a customer's reply does.
    is_message = map_values(log.column("activity"), partial(is_named, "message_step"), False)
    is_message = (is_message | is_note) & (phases == QUEUED)
    is_message[cases.first] = False
    phases[is_message & (_carry_over(phases, is_message) == WORKING)] = WORKING
    phases[cases.paused] = HELD
    return phases


def find_present_phases(cases: Cases) -> NDArray[np.int8]:
    """Return each case's phase after its last event. A ticket list's status counts too."""
    log, phases = cases.log, find_phases(cases)[cases.last]
    column = find_status_column(log.attributes)
    if not column or SNAPSHOT not in log.events.column_names:
        return phases
    listed = _classify_statuses(log.column(column), cases.rules)[cases.last]
    return np.where((phases == QUEUED) & (log.codes(SNAPSHOT)[cases.last] >= 0), listed, phases)


def _classify_statuses(statuses: pa.DictionaryArray, rules: Rules) -> NDArray[np.int8]:
    """Return the phase that each status means. `rules.working` replaces the usual names of work."""
    working_names = set(map(fold_case, rules.working))
    labels = rules.profile.labels if rules.profile else {}

    def classify(status: str) -> np.int8:
        spellings = [status, *labels.get(status, [])]

        def has_name(kind: str) -> bool:
            return any(is_named(kind, name) for name in spellings)

        if not working_names.isdisjoint(map(fold_case, spellings)):
            return np.int8(WORKING)
        if has_name("queued_status"):
            return np.int8(QUEUED)
        if has_name("held_status"):
            return np.int8(HELD)
        return np.int8(WORKING if has_name("working_status") and not working_names else QUEUED)

    return map_values(statuses, classify, np.int8(QUEUED))


def _carry_over(phases: NDArray[np.int8], flags: Flags) -> NDArray[np.int8]:
    """Give each flagged event the phase of the last event before it that is not flagged."""
    return phases[np.maximum.accumulate(np.where(flags, 0, np.arange(len(phases))))]


def _starts_work(lifecycle: str) -> bool:
    return bool(_STARTS_WORK.fullmatch(to_key(lifecycle)))
