"""What each row of a ticket system's export says beyond its cells: its category and its columns."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cbr.data.columns import (
    Flags,
    by_value,
    codes_of,
    from_codes,
    is_given,
    strings,
    text,
    to_arrow,
    trimmed,
)
from cbr.data.formats.raw import RawTable
from cbr.data.infer.mapping.plan import Plan
from cbr.data.log import CATEGORY
from cbr.data.merge.snapshots import stated_key
from cbr.data.profiles.profile import Profile
from cbr.data.profiles.vocabulary import (
    COLUMNS,
    Category,
    category_of,
    first_of,
    is_closing,
    marked_category,
)
from cbr.data.text import key

Categories = NDArray[np.int64]
_MARKS = strings([category.name.lower() for category in Category])


def status_categories(
    columns: Mapping[str, pa.Array], has_time: Flags, plan: Plan
) -> pa.DictionaryArray | None:
    """Return the column `CATEGORY` for these rows, or None if it would be empty.

    A history needs it only where the name of a status does not tell its category.
    """
    if not (plan.profile or plan.status):
        return None
    profile, is_list = plan.profile, bool(plan.milestones)
    has_tickets = not profile or profile.has_tickets
    categories = by_name = np.zeros(len(has_time), np.int64)
    status = columns.get(plan.status or "") if is_list else columns["\0activity"]
    if status is not None and (is_list or has_tickets):
        categories = by_name = by_value(status, category_of, Category.UNKNOWN)
        if profile and profile.codes:
            categories = _with_codes(categories, status, columns, profile)
    if CATEGORY in columns:
        marked_categories = by_value(columns[CATEGORY], marked_category, Category.UNKNOWN)
        categories = np.where(marked_categories > 0, marked_categories, categories)
    may_be_over = np.full(len(categories), not (is_list or has_tickets))
    if is_list:
        closing = np.flatnonzero(list(map(is_closing, plan.milestones)))
        may_be_over = np.count_nonzero(has_time[:, closing], axis=1) > 0
        if status is not None:
            categories = _in_list(categories, status, may_be_over, columns, plan)
        may_be_over &= categories != Category.OPEN
    if profile:
        is_over = may_be_over | (categories >= Category.RESOLVED)
        discarded = is_over & _has_discard_reason(columns, profile, len(categories))
        categories = np.where(discarded, Category.DISCARDED, categories)
    marked = categories != (Category.UNKNOWN if is_list else by_name)
    if not marked.any() and not (is_list and status is not None):
        return None
    return trimmed(from_codes(np.where(marked, categories, -1), _MARKS))


def _with_codes(
    categories: Categories,
    status: pa.DictionaryArray,
    columns: Mapping[str, pa.Array],
    profile: Profile,
) -> Categories:
    """Classify the statuses that are numbers, each by the table of its ticket."""
    if not by_value(status, partial(profile.code_category, 0), Category.UNKNOWN).any():
        return categories
    ids = text(columns["\0case"])
    prefixes = text(pc.replace_substring_regex(ids.dictionary, r"\d.*", ""))
    tables = np.append(by_value(prefixes, profile.table_number, -1), -1)[codes_of(ids)]
    if name := profile.column("table", list(columns)):
        named = by_value(columns[name], profile.table_number, -1)
        tables = np.where(named >= 0, named, tables)
    for table in np.unique(tables).tolist():
        coded = by_value(status, partial(profile.code_category, max(table, 0)), Category.UNKNOWN)
        categories = np.where((tables == table) & (coded > 0), coded, categories)
    return categories


def _in_list(
    categories: Categories,
    status: pa.DictionaryArray,
    has_closing_time: Flags,
    columns: Mapping[str, pa.Array],
    plan: Plan,
) -> Categories:
    """Classify the rows of a ticket list.

    The system's own category counts first, then the status's name, then what other rows have shown
    about that status, and last the closing time.
    """
    if name := first_of(COLUMNS["status_category"], list(columns)):
        is_done = by_value(columns[name], category_of, Category.UNKNOWN) >= Category.RESOLVED
        finished = np.where(categories >= Category.RESOLVED, categories, Category.DONE)
        stated = np.where(is_done, finished, Category.OPEN)
        categories = np.where(is_given(columns[name]), stated, categories)
    custom = by_value(
        status, lambda value: marked_category(plan.statuses.get(value, "")), Category.UNKNOWN
    )
    categories = np.where(categories == Category.UNKNOWN, custom, categories)
    is_open = (categories == Category.UNKNOWN) & is_given(status) & ~has_closing_time
    return np.where(is_open, Category.OPEN, categories)


def _has_discard_reason(columns: Mapping[str, pa.Array], profile: Profile, count: int) -> Flags:
    flags = np.zeros(count, np.bool_)
    for wanted, reasons in profile.discarded_when.items():
        if name := first_of([wanted], list(columns)):
            flags |= by_value(columns[name], partial(_mentions_any, reasons), False)
    return flags


def _mentions_any(reasons: list[str], value: str) -> bool:
    return any(key(reason) in key(value) for reason in reasons)


def stated_columns(raw: RawTable, plan: Plan) -> pa.DictionaryArray:
    """Return the column `STATED`: for each row of a list, the keys of the columns that it has."""
    names = np.array(raw.table.column_names, object)
    patterns, pattern_of_row = np.ones((1, len(names)), np.bool_), np.zeros(len(raw.table), int)
    if raw.sparse:
        is_filled = np.column_stack([is_given(column) for column in raw.table.columns])
        patterns, pattern_of_row = np.unique(is_filled, axis=0, return_inverse=True)
    stated = []
    for pattern in patterns:
        keys = {stated_key(name) for name in names[pattern]}
        if plan.status in names[pattern]:
            keys.add(stated_key(CATEGORY))
        stated.append(" ".join(sorted(keys)))
    return text(strings(stated)).take(to_arrow(pattern_of_row.ravel()))
