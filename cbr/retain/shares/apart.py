"""Run jobs in worker processes, and map their results from files.

Reading megabytes from a pipe would keep the writer from the interpreter, and mapped arrays need no
copy. The files have no name, so a kill leaves nothing. Workers open them through Linux's /proc.
"""

from __future__ import annotations

import os
import pickle
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from functools import partial
from itertools import chain, islice
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple, TypeVar

import pyarrow as pa

from cbr.data.parallel import in_order
from cbr.data.reading.shares import IrregularError
from cbr.kernels.threads import submit

Job = TypeVar("Job")
Result = TypeVar("Result")

_ALIGN = 64


class _Layout(NamedTuple):
    spans: list[tuple[int, int]]  # of the arrays; the pickle comes after them
    size: int


def in_processes(
    work: Callable[[Job], Result], jobs: Sequence[Job], workers: int
) -> Iterator[Result]:
    """Yield the result of each job, in order.

    This process does the first job while the workers start, and so loads its kernels too.
    """
    files: deque[IO[bytes]] = deque()

    def with_file(job: Job) -> tuple[Job, str]:
        files.append(stack.enter_context(TemporaryFile()))  # noqa: SIM115
        return job, _path_of(files[-1])

    with ExitStack() as stack:
        tasks = map(with_file, jobs[1:])
        layouts = in_order(partial(_write_result, work), tasks, workers, lambda _: True)
        with closing(layouts):  # type: ignore[type-var]
            first, second = submit(partial(work, jobs[0])), list(islice(layouts, 1))
            yield first.result()
            for layout in chain(second, layouts):
                yield _read_result(files.popleft(), layout)


def _path_of(file: IO[bytes]) -> str:
    return f"/proc/{os.getpid()}/fd/{file.fileno()}"


def _write_result(work: Callable[[Job], Any], task: tuple[Job, str]) -> _Layout:
    job, path = task
    arrays: list[pickle.PickleBuffer] = []
    spans = []
    try:
        with open(path, "r+b") as file:
            pickled = pickle.dumps(work(job), 5, buffer_callback=arrays.append)
            for array in arrays:
                start = file.seek(-file.tell() % _ALIGN, os.SEEK_CUR)
                spans.append((start, start + file.write(array.raw())))
            size = file.seek(1, os.SEEK_CUR)  # an empty file cannot be mapped
            file.write(pickled)
    except OSError as error:
        raise IrregularError(str(error)) from None
    return _Layout(spans, size)


def _read_result(file: IO[bytes], layout: _Layout) -> Any:
    with file:
        file.seek(layout.size)
        pickled = file.read()
        file.truncate(layout.size)
        with pa.memory_map(_path_of(file)) as mapping:  # unlike `mmap`, it keeps no descriptor
            mapped = mapping.read_buffer()
    return pickle.loads(pickled, buffers=[mapped[start:stop] for start, stop in layout.spans])
