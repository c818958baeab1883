"""The command line: a thin layer over the API."""

from .app import main

__all__ = ["main"]
