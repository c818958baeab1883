"""Keep spreadsheets from running exported text as a formula.

Text that begins like a formula gets a leading apostrophe, and so does text that looks guarded
already. Reading a CSV file takes one off again, so every value survives the round trip.
"""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbr.data.columns import single, to_arrow, to_numpy
from cbr.data.rawtext import first_bytes

_FORMULA = r"^[\s']*[=+\-@]|^'*[\t\r]"
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_SUSPECT = np.isin(np.arange(256), list(b"=+-@' \t\r\n\f"))


def guard(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Keep spreadsheets from running the values of a text column as formulas.

    Text that begins like a formula gets a leading apostrophe, and so does text that looks guarded
    already. Reading a CSV file takes one off again, so every value survives the round trip. Signed
    numbers stay as they are.
    """
    column = single(column)
    if pa.types.is_dictionary(column.type):
        return pa.DictionaryArray.from_arrays(column.indices, guard(column.dictionary), safe=False)
    column = column.cast(pa.string())
    if not _SUSPECT[first_bytes(column)].any():
        return column
    risky = to_numpy(pc.match_substring_regex(column, _FORMULA), False)
    risky = risky & ~to_numpy(pc.match_substring_regex(column, _NUMBER), False)
    return pc.if_else(to_arrow(risky), pc.binary_replace_slice(column, 0, 0, "'"), column)


def unguard(values: pa.StringArray) -> pa.StringArray:
    """Remove the apostrophes that `guard_formulas` adds."""
    if not (first_bytes(values) == ord("'")).any():
        return values
    rest = pc.utf8_slice_codeunits(values, 1)
    guarded = pc.and_(pc.starts_with(values, "'"), pc.match_substring_regex(rest, _FORMULA))
    return pc.if_else(guarded, rest, values)
