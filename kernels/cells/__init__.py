"""The cells of large, regular CSV, several times sooner than Arrow reads them."""

from .splitting import PADDING, split
from .times import iso_times

__all__ = ["PADDING", "iso_times", "split"]
