"""Work in other processes, whose results come back by way of files. Taking megabytes from a pipe
would keep the writer from the interpreter, and arrays in a file need no copy: they are mapped."""

from __future__ import annotations

import os
import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from itertools import chain, islice
from tempfile import NamedTemporaryFile, TemporaryDirectory
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa

from cbr.data.parallel import in_order
from cbr.data.reading.shares import IrregularError
from cbr.kernels.threads import submit

Job = TypeVar("Job")
Result = TypeVar("Result")

_ALIGN = 64


class _Filed(NamedTuple):
    name: str
    spans: list[tuple[int, int]]  # of the arrays; the pickle comes after them
    size: int


def in_processes(
    work: Callable[[Job], Result], jobs: Sequence[Job], workers: int
) -> Iterator[Result]:
    """This process does the first job while the others start, and so loads its kernels too."""
    with TemporaryDirectory(prefix="cbr-", ignore_cleanup_errors=True) as folder:
        files = in_order(partial(_into_file, work, folder), jobs[1:], workers, lambda _: True)
        with closing(files):  # type: ignore[type-var]
            own, second = submit(partial(work, jobs[0])), list(islice(files, 1))
            yield own.result()
            yield from map(_from_file, chain(second, files))


def _into_file(work: Callable[[Job], Any], folder: str, job: Job) -> _Filed:
    arrays: list[pickle.PickleBuffer] = []
    pickled, spans = pickle.dumps(work(job), 5, buffer_callback=arrays.append), []
    try:
        with NamedTemporaryFile(dir=folder, delete=False) as file:
            for array in arrays:
                start = file.seek(-file.tell() % _ALIGN, os.SEEK_CUR)
                spans.append((start, start + file.write(array.raw())))
            size = file.seek(1, os.SEEK_CUR)  # nothing cannot be mapped
            file.write(pickled)
    except OSError as error:
        raise IrregularError(str(error)) from None
    return _Filed(file.name, spans, size)


def _from_file(filed: _Filed) -> Any:
    with open(filed.name, "r+b") as file:
        file.seek(filed.size)
        pickled = file.read()
        file.truncate(filed.size)
    with pa.memory_map(filed.name) as file:  # unlike `mmap`, this keeps no descriptor open
        mapped = file.read_buffer()
    with suppress(OSError):  # Windows deletes no mapped file
        os.unlink(filed.name)
    return pickle.loads(pickled, buffers=[mapped[start:stop] for start, stop in filed.spans])
