"""Print results to stdout, and progress and notices to stderr, with control characters escaped."""

from __future__ import annotations

import logging
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from cbr.data.errors import Message, to_flag
from cbr.data.text import sanitize, to_json

Cell = str | tuple[str, str]  # text, or text and its style


def print_error(message: str) -> None:
    print(f"error: {sanitize(message)}", file=sys.stderr)


def print_notice(message: str) -> None:
    print(sanitize(message), file=sys.stderr)


def print_line(line: str = "") -> None:
    print(sanitize(line))


class _NoticeHandler(logging.Handler):
    """Prints log records as notices, with options spelled as flags.

    A command prints each notice once. The monitor's are `stamped` with the time, and may recur.
    """

    stamped = False

    def __init__(self) -> None:
        super().__init__()
        self._printed: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        text = record.msg.spell(to_flag) if isinstance(record.msg, Message) else record.getMessage()
        if not self.stamped:
            if text not in self._printed:
                self._printed.add(text)
                print_notice(("warning: " if record.levelno >= logging.WARNING else "") + text)
            return
        time = datetime.fromtimestamp(record.created).astimezone().isoformat(timespec="seconds")
        print_notice(f"{time} {record.levelname} {text.strip()}")
        if record.exc_info:
            traceback.print_exception(record.exc_info[1])


@contextmanager
def stamp_notices() -> Iterator[None]:
    """Add times and levels to notices, and show the web server's too."""
    server, handler = logging.getLogger("uvicorn"), _NoticeHandler()
    server.addHandler(handler)
    _NoticeHandler.stamped = True
    try:
        yield
    finally:
        _NoticeHandler.stamped = False
        server.removeHandler(handler)


@contextmanager
def show_notices() -> Iterator[None]:
    """Print the package's log records while a command runs."""
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):  # a name that the terminal cannot show is no crash
            if not stream.isatty():  # and Windows would double the line ends within a cell
                stream.reconfigure(encoding="utf-8", newline="\n")
            stream.reconfigure(errors="backslashreplace")
    logger, handler = logging.getLogger("cbr"), _NoticeHandler()
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int | None], None] | None]:
    """Show a bar of the bytes read, if stderr is a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich import progress
    from rich.console import Console

    columns = progress.SpinnerColumn(), "{task.description}", progress.BarColumn()
    timing = progress.DownloadColumn(), progress.TimeElapsedColumn()
    with progress.Progress(*columns, *timing, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def print_json(value: Any) -> None:
    """Print a value as JSON. A list gets a line for each item."""
    if isinstance(value, list) and value:
        print("[\n" + ",\n".join(map(to_json, value)) + "\n]")
    else:
        print(to_json(value, indent=2))


def print_table(
    headers: Sequence[str], rows: Iterable[Sequence[Cell]], right: Sequence[str] = ()
) -> None:
    """Print a table, with the columns in `right` aligned right. Nothing is cut off."""
    from rich.cells import cell_len
    from rich.console import Console
    from rich.text import Text

    styled = [[(h, "bold") for h in headers]] if any(headers) else []
    styled += [[(c, "") if isinstance(c, str) else c for c in row] for row in rows]
    cells = [[(sanitize(text), style) for text, style in row] for row in styled]
    widths = [max(cell_len(text) for text, _ in column) for column in zip(*cells, strict=True)]
    console = Console(soft_wrap=True, highlight=False)
    for row in cells:
        line = Text()
        for (text, style), header, width in zip(row, headers, widths, strict=True):
            gap = " " * (width - cell_len(text))
            line.append(gap + text if header in right else text + gap, style).append("  ")
        line.rstrip()
        console.print(line) if console.is_terminal else print(line.plain)
