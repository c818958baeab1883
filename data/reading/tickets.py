"""The columns that are derived for exports of ticket systems.

They hold each status's category, the columns that a row had, and the fields that a row changed.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cbr.data.columns import (
    TEXT,
    Flags,
    encode_text,
    from_codes,
    is_not_null,
    map_values,
    repeat_text,
    to_arrow,
    to_codes,
    to_strings,
    trim_dictionary,
    with_values,
)
from cbr.data.formats.chunks import ParsedChunk, check_size
from cbr.data.infer.cells import to_coded_text
from cbr.data.infer.mapping.plan import ChangeColumns, MappingPlan
from cbr.data.infer.roles import Roles
from cbr.data.log import CATEGORY, CLEARED, UPDATE
from cbr.data.merge.snapshots import to_stated_key
from cbr.data.profiles.profile import Profile
from cbr.data.profiles.vocabulary import (
    CHANGES,
    COLUMNS,
    Category,
    classify_status,
    find_first_column,
    is_closing,
    parse_category,
)
from cbr.data.text import to_key

Categories = NDArray[np.int64]
_CATEGORY_NAMES = to_strings([category.name.lower() for category in Category])


def build_category_column(
    columns: Mapping[str, pa.Array], has_time: Flags, plan: MappingPlan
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
        categories = by_name = map_values(status, classify_status, Category.UNKNOWN)
        if profile and profile.codes:
            categories = _classify_codes(categories, status, columns, profile)
    if CATEGORY in columns:
        marked_categories = map_values(columns[CATEGORY], parse_category, Category.UNKNOWN)
        categories = np.where(marked_categories > 0, marked_categories, categories)
    may_be_over = np.full(len(categories), not (is_list or has_tickets))
    if is_list:
        closing = np.flatnonzero(list(map(is_closing, plan.milestones)))
        may_be_over = np.count_nonzero(has_time[:, closing], axis=1) > 0
        if status is not None:
            categories = _classify_list_rows(categories, status, may_be_over, columns, plan)
        may_be_over &= categories != Category.OPEN
    if profile:
        is_over = may_be_over | (categories >= Category.RESOLVED)
        discarded = is_over & _has_discard_reason(columns, profile, len(categories))
        categories = np.where(discarded, Category.DISCARDED, categories)
    marked = categories != (Category.UNKNOWN if is_list else by_name)
    if not marked.any() and not (is_list and status is not None):
        return None
    return trim_dictionary(from_codes(np.where(marked, categories, -1), _CATEGORY_NAMES))


def _classify_codes(
    categories: Categories,
    status: pa.DictionaryArray,
    columns: Mapping[str, pa.Array],
    profile: Profile,
) -> Categories:
    """Classify the statuses that are numbers, each by the table of its ticket."""
    if not map_values(status, partial(profile.classify_code, 0), Category.UNKNOWN).any():
        return categories
    ids = encode_text(columns["\0case"])
    prefixes = encode_text(pc.replace_substring_regex(ids.dictionary, r"\d.*", ""))
    tables = np.append(map_values(prefixes, profile.find_table_number, -1), -1)[to_codes(ids)]
    if name := profile.find_column("table", list(columns)):
        named = map_values(columns[name], profile.find_table_number, -1)
        tables = np.where(named >= 0, named, tables)
    for table in np.unique(tables).tolist():
        coded = map_values(status, partial(profile.classify_code, max(table, 0)), Category.UNKNOWN)
        categories = np.where((tables == table) & (coded > 0), coded, categories)
    return categories


def _classify_list_rows(
    categories: Categories,
    status: pa.DictionaryArray,
    has_closing_time: Flags,
    columns: Mapping[str, pa.Array],
    plan: MappingPlan,
) -> Categories:
    """Classify the rows of a ticket list.

    The system's own category counts first, then the status's name, then what other rows have shown
    about that status, and last the closing time.
    """
    if name := find_first_column(COLUMNS["status_category"], list(columns)):
        is_done = map_values(columns[name], classify_status, Category.UNKNOWN) >= Category.RESOLVED
        finished = np.where(categories >= Category.RESOLVED, categories, Category.DONE)
        stated = np.where(is_done, finished, Category.OPEN)
        categories = np.where(is_not_null(columns[name]), stated, categories)
    custom = map_values(
        status, lambda value: parse_category(plan.statuses.get(value, "")), Category.UNKNOWN
    )
    categories = np.where(categories == Category.UNKNOWN, custom, categories)
    is_open = (categories == Category.UNKNOWN) & is_not_null(status) & ~has_closing_time
    return np.where(is_open, Category.OPEN, categories)


def _has_discard_reason(columns: Mapping[str, pa.Array], profile: Profile, count: int) -> Flags:
    flags = np.zeros(count, np.bool_)
    for wanted, reasons in profile.discarded_when.items():
        if name := find_first_column([wanted], list(columns)):
            flags |= map_values(columns[name], partial(_mentions_any, reasons), False)
    return flags


def _mentions_any(reasons: list[str], value: str) -> bool:
    return any(to_key(reason) in to_key(value) for reason in reasons)


def build_stated_column(raw: ParsedChunk, plan: MappingPlan) -> pa.DictionaryArray:
    """Return the column `STATED`: for each row of a list, the keys of the columns that it has."""
    names = np.array(raw.table.column_names, object)
    patterns, pattern_of_row = np.ones((1, len(names)), np.bool_), np.zeros(len(raw.table), int)
    if raw.sparse:
        is_filled = np.column_stack([is_not_null(column) for column in raw.table.columns])
        patterns, pattern_of_row = np.unique(is_filled, axis=0, return_inverse=True)
    stated = []
    for pattern in patterns:
        keys = {to_stated_key(name) for name in names[pattern]}
        if plan.status in names[pattern]:
            keys.add(to_stated_key(CATEGORY))
        stated.append(" ".join(sorted(keys)))
    return encode_text(to_strings(stated)).take(to_arrow(pattern_of_row.ravel()))


def with_changed_fields(table: pa.Table, changes: ChangeColumns, roles: Roles) -> pa.Table:
    """Convert rows of field, old value and new value to events with a column for each field.

    The activity takes the place of the new values. Only a change of the status and the ticket's
    creation are steps, and all other rows are updates.
    """
    fields, new_values, old_values = (
        to_coded_text(table[name]) if name in table.column_names else pa.nulls(len(table), TEXT)
        for name in changes
    )
    names, codes = fields.dictionary.to_pylist(), to_codes(fields)
    check_size(len(table), table.num_columns + len(names))
    status, creation = (find_first_column(CHANGES[role], names) for role in ("status", "creation"))
    columns = {name: table[name] for name in table.column_names if name not in changes}
    activity = from_codes(np.where(codes >= 0, 0, -1), repeat_text(UPDATE, 1).dictionary)
    for code, name in enumerate(names):
        rows = np.flatnonzero(codes == code)
        if status and to_key(name) == to_key(status):
            rows = rows[is_not_null(new_values)[rows]]
            activity = with_values(activity, rows, _keep_rows(new_values, rows).drop_null())
            columns["From status"] = _keep_rows(old_values, rows)
        elif name == creation:
            activity = with_values(activity, rows, repeat_text(name, len(rows)))
        elif name not in (roles.case, roles.time, roles.activity):
            emptied = rows[~is_not_null(new_values)[rows]]
            values = _keep_rows(new_values, rows)
            values = with_values(values, emptied, repeat_text(CLEARED, len(emptied)))
            if name in columns:
                values = pc.coalesce(
                    *(to_coded_text(column).cast("string") for column in (values, columns[name]))
                )
            columns[name] = values
    return pa.table(columns | {changes.new_value: trim_dictionary(activity)})


def _keep_rows(column: pa.DictionaryArray, rows: np.ndarray) -> pa.DictionaryArray:
    """Return the column with null in all but these rows."""
    codes = np.full(len(column), -1, np.int32)
    codes[rows] = to_codes(column)[rows]
    return trim_dictionary(from_codes(codes, column.dictionary))
