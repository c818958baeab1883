"""Rows of field, old value and new value, as events with a column for each field."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbr.data.columns import (
    TEXT,
    codes_of,
    from_codes,
    is_given,
    repeated_text,
    trimmed,
    with_values,
)
from cbr.data.formats.raw import check_size
from cbr.data.infer.cells import coded_text
from cbr.data.infer.mapping.plan import ChangeColumns
from cbr.data.infer.roles import Roles
from cbr.data.log import CLEARED, UPDATE
from cbr.data.profiles.vocabulary import CHANGES, first_of
from cbr.data.text import key


def with_changed_fields(table: pa.Table, changes: ChangeColumns, roles: Roles) -> pa.Table:
    """Convert rows of field, old value and new value to events with a column for each field.

    The activity takes the place of the new values. Only a change of the status and the ticket's
    creation are steps, and all other rows are updates.
    """
    fields, new_values, old_values = (
        coded_text(table[name]) if name in table.column_names else pa.nulls(len(table), TEXT)
        for name in changes
    )
    names, codes = fields.dictionary.to_pylist(), codes_of(fields)
    check_size(len(table), table.num_columns + len(names))
    status, creation = (first_of(CHANGES[role], names) for role in ("status", "creation"))
    columns = {name: table[name] for name in table.column_names if name not in changes}
    activity = from_codes(np.where(codes >= 0, 0, -1), repeated_text(UPDATE, 1).dictionary)
    for code, name in enumerate(names):
        rows = np.flatnonzero(codes == code)
        if status and key(name) == key(status):
            rows = rows[is_given(new_values)[rows]]
            activity = with_values(activity, rows, _only(new_values, rows).drop_null())
            columns["From status"] = _only(old_values, rows)
        elif name == creation:
            activity = with_values(activity, rows, repeated_text(name, len(rows)))
        elif name not in (roles.case, roles.time, roles.activity):
            emptied = rows[~is_given(new_values)[rows]]
            values = _only(new_values, rows)
            values = with_values(values, emptied, repeated_text(CLEARED, len(emptied)))
            if name in columns:
                values = pc.coalesce(
                    *(coded_text(column).cast("string") for column in (values, columns[name]))
                )
            columns[name] = values
    return pa.table(columns | {changes.new_value: trimmed(activity)})


def _only(column: pa.DictionaryArray, rows: np.ndarray) -> pa.DictionaryArray:
    """Return the column with null in all but these rows."""
    codes = np.full(len(column), -1, np.int32)
    codes[rows] = codes_of(column)[rows]
    return trimmed(from_codes(codes, column.dictionary))
