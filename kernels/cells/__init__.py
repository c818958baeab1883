"""Kernels for reading large text files."""

from .json_values import quote_values
from .splitting import PADDING, split
from .times import iso_times

__all__ = ["PADDING", "iso_times", "quote_values", "split"]
