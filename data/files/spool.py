"""Hold values in memory up to a limit, and any further ones in a file without a name."""

from __future__ import annotations

import pickle
import tempfile
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO, Any, TypeVar

from cbr.data import parallel
from cbr.data.errors import InputError

T = TypeVar("T")


class Spool:
    """A store for what a load has read but not yet written. Threads may share it.

    Values stay in memory up to a limit, and any further ones go to a file without a name.
    """

    def __init__(self, folder: Path | None = None) -> None:
        self._folder, self._lock = folder, threading.Lock()
        self._file: IO[bytes] | None = None
        self.size = 0  # of all values, in bytes

    def hold(self, value: T) -> Callable[[], T]:
        """Store a value, and return a function that retrieves it."""
        arrays: list[pickle.PickleBuffer] = []  # so that measuring the value copies nothing
        parts = [memoryview(pickle.dumps(value, 5, buffer_callback=arrays.append))]
        parts += [array.raw() for array in arrays]
        with self._lock:
            self.size += sum(map(len, parts))
            if self.size <= parallel.MEMORY_BYTES:
                return lambda: value
            try:
                self._file = self._file or tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
                start = self._file.seek(0, 2)
                self._file.writelines(parts)
                self._file.flush()
            except OSError as error:
                folder = self._folder or tempfile.gettempdir()
                raise InputError(
                    f"cannot write temporary data in {folder} ({error.strerror}); nothing changed"
                ) from error
        return partial(self._read, start, list(map(len, parts)))

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _read(self, start: int, sizes: list[int]) -> Any:
        assert self._file
        with self._lock:
            self._file.seek(start)
            pickled, *arrays = map(self._file.read, sizes)
        return pickle.loads(pickled, buffers=arrays)
