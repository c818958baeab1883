"""The value of `--follow`: a source, with or without a name."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

from cbr.data.text import sanitize

from .addresses import Address


class SourceSpec(NamedTuple):
    """A value of `--follow`. `branch` is the source's name."""

    branch: str
    location: str  # a path or a URL
    address: Address | None  # None for a path

    @staticmethod
    def parse(text: str) -> SourceSpec:
        """Parse SOURCE or NAME=SOURCE. The default name is the last part of the path."""
        match = re.fullmatch(r"([^=/\\]+)=(.+)", text)
        location = match[2] if match else text
        address = Address.parse(location) if re.match(r"[\w+]{2,}://", location) else None
        stem = Path(address.shown if address else location).name.partition(".")[0]
        return SourceSpec(sanitize(match[1] if match else stem), location, address)
