"""Sort text as people expect: in any letter case, and with T-9 before T-10."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbr.data.columns import is_not_null, pack_strings, to_numpy, to_strings, unpack_strings

_ZERO, _NINE = b"09"
_MOST_DIGITS = 127  # so that a number's length is one ASCII character


def to_natural_keys(values: pa.StringArray) -> pa.StringArray:
    """Return texts whose plain order is the natural order of the values.

    Each number loses its leading zeros, and is preceded by a 0 and its length.
    """
    offsets, data = unpack_strings(pc.utf8_lower(values))
    digits = np.flatnonzero((data >= _ZERO) & (data <= _NINE))
    begins_value = np.zeros(len(data) + 1, np.bool_)
    begins_value[offsets] = True
    firsts = np.flatnonzero((np.diff(digits, prepend=-2) > 1) | begins_value[digits])
    stops = np.append(firsts, len(digits))[1:]
    significant = np.append(np.flatnonzero(data[digits] != _ZERO), len(digits))
    lengths = np.maximum(stops - significant[significant.searchsorted(firsts)], 0)

    starts, copies = digits[firsts], np.ones(len(data), np.int64)
    is_padding = np.arange(len(digits)) < np.repeat(stops - lengths, stops - firsts)
    copies[digits[is_padding]] = 0
    copies[starts] += 2
    keys, moved = np.repeat(data, copies), np.append(0, copies.cumsum())
    keys[moved[starts]], keys[moved[starts] + 1] = _ZERO, np.minimum(lengths, _MOST_DIGITS)
    return pack_strings(moved[offsets], keys, is_not_null(values))


def sort_naturally(texts: Sequence[str]) -> list[str]:
    """Return the texts in natural order.

    >>> sort_naturally(["T-10", "t-9", "T-011", "S-20"])
    ['S-20', 't-9', 'T-10', 'T-011']
    """
    return [texts[i] for i in to_numpy(pc.sort_indices(to_natural_keys(to_strings(texts))))]
