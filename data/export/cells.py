"""Lines of text from columns, without a Python object for a cell."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from cbr.data.columns import strings, trimmed


def joined(columns: Sequence[pa.Array | str], separator: str = "") -> pa.StringArray:
    """Each row's texts, end to end; null counts as empty."""
    texts = [strings([c])[0] if isinstance(c, str) else c for c in (*columns, separator)]
    return pc.binary_join_element_wise(*texts, null_handling="replace")


def changed(column: pa.DictionaryArray, change: Callable[[pa.StringArray], pa.Array]) -> pa.Array:
    """A text column, with `change` made to each distinct value once."""
    if len(column.dictionary) > len(column):
        column = trimmed(column)
    return change(column.dictionary).take(column.indices)
