"""Write generated retail orders to files."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path

from cbr.data.errors import InputError, Option
from cbr.data.export import write_log
from cbr.data.log import EventLog
from cbr.data.samples import retail


def generate(
    out: str | os.PathLike[str], cases: int, files: int = 1, running: int = 0, seed: int = 0
) -> list[Path]:
    """Write `cases` delivered orders and `running` open ones, and return the files."""
    out, total = Path(out), cases + running
    if min(cases, running, seed) < 0 or not 1 <= files <= total:
        raise InputError(
            Option("cases"),
            ", ",
            Option("running"),
            " and ",
            Option("seed"),
            " cannot be negative, and each of ",
            Option("files"),
            " needs an order",
        )
    orders = retail.generate_orders(cases, running, seed)
    if out.name.lower().endswith((".csv", ".parquet", ".xes", ".gz")):
        if files > 1:
            raise InputError(Option("files"), f" {files} needs a folder, not {out}")
        write_log(orders, out, retail.ATTRIBUTES)
        return [out]
    paths = [out / f"orders-{i + 1:0{len(str(files))}}.csv" for i in range(files)]
    if others := set(out.glob("orders-*.csv")) - set(paths):
        raise InputError(f"{min(others)} would mix with the new orders: name an empty folder")
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot create the folder {out}: {error.strerror}") from None
    for number, pieces in groupby(_split_among_files(orders, total, files), lambda piece: piece[0]):
        write_log((log for _, log in pieces), paths[number], retail.ATTRIBUTES)
    return paths


def _split_among_files(
    logs: Iterable[EventLog], total: int, files: int
) -> Iterator[tuple[int, EventLog]]:
    """Yield the logs in pieces, each with the number of the file that it belongs in."""
    done = 0
    for log in logs:
        while len(log):
            number = done * files // total
            size = min(len(log), -(-(number + 1) * total // files) - done)
            yield number, log.slice(0, size)
            log, done = log.slice(size, len(log)), done + size
