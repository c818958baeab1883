"""What becomes of bad rows: the first stops the read, or all go to a file."""

from __future__ import annotations

import csv
import logging
import os
import re
from functools import partial
from itertools import count
from pathlib import Path
from typing import IO

from cbr.data.columns import strings
from cbr.data.errors import Advice, InputError, Option
from cbr.data.files.permissions import PRIVATE, make_private
from cbr.data.formats.raw import BadRow
from cbr.data.infer.formulas import guard
from cbr.data.options import ReadOptions
from cbr.data.text import first_line, printable

_HEADER = "file,line,reason,row\r\n"


class Rejects:
    """The handler of bad rows: the first one stops the read, or all go to a rejects file."""

    def __init__(self, options: ReadOptions) -> None:
        self.options = options
        self.count = 0
        self._file: IO[str] | None = None

    def add(self, name: str, unit: str, rows: list[BadRow]) -> None:
        """Write a source's bad rows to the file, or raise an error if skipping is not allowed."""
        if not rows:
            return
        rows = sorted(rows, key=lambda row: row.number)
        if not self.options.skip_bad_rows:
            raise InputError(
                f"{unit} {rows[0].number}: ",
                rows[0].reason,
                Advice("; ", Option("skip_bad_rows"), " sets such rows aside"),
            )
        cells = [
            (printable(name), str(row.number), str(row.reason), printable(row.content))
            for row in rows
        ]
        columns = [guard(strings(column)).to_pylist() for column in zip(*cells, strict=True)]
        try:
            self._file = self._file or self._open(name)
            csv.writer(self._file).writerows(zip(*columns, strict=True))
            self._file.flush()
        except OSError as error:
            raise InputError(
                f"cannot write the bad rows ({first_line(error)}); choose a file with ",
                Option("rejects"),
            ) from None
        self.count += len(rows)

    def close(self) -> None:
        if self._file:
            self._file.close()
            logging.getLogger("cbr").warning(
                "skipped %s; see %s",
                f"{self.count:,} bad row{'s' * (self.count != 1)}",
                printable(str(self._file.name)),
            )

    def _open(self, name: str) -> IO[str]:
        """Open the private rejects file. Append to an earlier one, but never to another file."""
        stem = re.sub(r"[^\w-]+", "_", Path(name).name.partition(".")[0])[:100] or "log"
        path = Path(self.options.rejects or f"{stem}.rejects.csv")
        numbers = count(2)
        while not _is_ours(path):
            if self.options.rejects:
                raise InputError(
                    Option("rejects"), f" {path} exists and is no rejects file; choose another"
                )
            path = Path(f"{stem}.rejects-{next(numbers)}.csv")
        if path.is_file():
            make_private(path)
        opener = partial(os.open, mode=PRIVATE)
        file = open(path, "a", encoding="utf-8", newline="", opener=opener)  # noqa: SIM115
        if not file.seekable() or not file.tell():
            file.write(_HEADER)
        return file


def _is_ours(path: Path) -> bool:
    """Return whether a path is free to use, or already holds a rejects file."""
    if not path.is_file():
        return True
    with path.open("rb") as file:
        return file.read(len(_HEADER)) in (b"", _HEADER.encode())
