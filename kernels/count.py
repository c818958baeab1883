"""Count the pairs that occur in a log."""

from __future__ import annotations

import numpy as np

from .prefix import Codes, Ints


def link_counts(offsets: Ints, codes: Codes, n: int) -> tuple[Ints, Ints]:
    """The sorted keys `a * n + b` of the directly-follows links, and how often each occurs.

    A link to or from an unknown step (-1) is left out.
    """
    linked = (codes[:-1] >= 0) & (codes[1:] >= 0)
    linked[offsets[1:-1] - 1] = False
    return np.unique((codes[:-1].astype(np.int64) * n + codes[1:])[linked], return_counts=True)
