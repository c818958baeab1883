"""Events of a case that share a time follow the log's sorting column, if it has one."""

from __future__ import annotations

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbr.data.columns import Codes, Floats, Ints, codes_of, to_numpy

# Celonis has _SORTING, UiPath Event_order, ServiceNow sys_mod_count and Camunda SEQUENCE_COUNTER_.
_SORTING = re.compile(
    "sort(ing|ierung)?(order|key|index|column|no|nr|number)?|reihenfolge|sysmodcount"
    "|(event|activity|step)?seq(uence)?(no|nr|num|number|counter|id)?"
    "|(event|activity|step)(order|index|sorting)|event(no|nr|number)"
)


def by_sorting_column(
    order: Ints, case: Codes, time_us: Ints, columns: dict[str, pa.Array]
) -> Ints:
    """Reorder the events of a case that share a time by the log's sorting column, if any.

    If one of the tied events has no number there, they keep their order of arrival.
    """
    if not _sorting_name(columns):
        return order
    tied = (np.diff(case[order]) == 0) & (np.diff(time_us[order]) == 0)
    positions = np.flatnonzero(np.append(tied, False) | np.append(False, tied))
    if not len(positions):
        return order
    tie = np.cumsum(np.append(True, ~tied)[positions])
    numbers = sorting_numbers(columns)
    assert numbers is not None
    sort_keys = numbers[order[positions]]
    sort_keys[np.isin(tie, tie[np.isnan(sort_keys)])] = 0
    order[positions] = order[positions][np.lexsort((sort_keys, tie))]
    return order


def sorting_numbers(columns: dict[str, pa.Array]) -> Floats | None:
    """Return each event's number in the sorting column, or NaN. None if there is no such column."""
    if not (name := _sorting_name(columns)):
        return None
    values = columns[name].dictionary
    is_number = pc.match_substring_regex(values, r"^-?[0-9]+(\.[0-9]+)?$")
    numbers = np.full(len(is_number) + 1, np.nan)
    numbers[:-1][to_numpy(is_number)] = to_numpy(values.filter(is_number).cast(pa.float64()))
    return numbers[codes_of(columns[name])]


def _sorting_name(columns: dict[str, pa.Array]) -> str | None:
    names = [name for name in columns if _SORTING.fullmatch(re.sub(r"[\W_]", "", name.lower()))]
    return min(names, key=lambda name: ("sort" not in name.lower(), name), default=None)
