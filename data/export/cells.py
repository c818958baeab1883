"""Lines of text from columns, without a Python object for a cell."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from cbr.data.columns import strings, trimmed


def joined(columns: Sequence[pa.Array | str], separator: str = "") -> pa.StringArray:
    """Join the texts of each row, without a Python object for each cell. Null counts as empty."""
    texts = [
        strings([column])[0] if isinstance(column, str) else column
        for column in (*columns, separator)
    ]
    return pc.binary_join_element_wise(*texts, null_handling="replace")


def changed(column: pa.DictionaryArray, change: Callable[[pa.StringArray], pa.Array]) -> pa.Array:
    """Apply `change` once to each distinct value of a text column, and return all rows."""
    if len(column.dictionary) > len(column):
        column = trimmed(column)
    return change(column.dictionary).take(column.indices)
