"""Write files that keep case data private, and that are not left behind by a killed process.

A file that holds data of a base is never more readable than the base itself.
"""

from __future__ import annotations

import os
import pickle
import secrets
import stat
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from glob import escape
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any, TypeVar

from . import parallel
from .errors import InputError

PRIVATE = 0o600
# Standard input ends when the parent dies. The pattern includes SQLite's journals.
_CLEANER = """
import signal, sys
signal.signal(signal.SIGTERM, signal.SIG_IGN)
sys.stdin.read()
import glob, os, shutil
for path in glob.glob(glob.escape(sys.argv[1]) + "*"):
    shutil.rmtree(path, ignore_errors=True) if os.path.isdir(path) else os.unlink(path)
"""
T = TypeVar("T")


def derive_mode(base: Path | None, is_folder: bool = False) -> int:
    """Return the mode for a file or folder that holds data of `base`; private without one."""
    mode = PRIVATE | (base.stat().st_mode & 0o066 if base and base.exists() else 0)
    return mode | (mode & 0o444) >> 2 if is_folder else mode


def copy_owner(base: Path, target: Path | int) -> bool:
    """Give `target` the group of `base`, or make it private and return False if that is refused.

    Under root it also gets the owner of `base`, who could not open it otherwise.
    """
    if sys.platform != "win32" and base.exists():
        status = base.stat()
        try:
            os.chown(target, status.st_uid if os.geteuid() == 0 else -1, status.st_gid)
        except OSError:
            make_private(target)
            return False
    return True


def copy_permissions(base: Path, target: Path) -> None:
    """Give `target` the mode and the group of `base`, whatever the umask. Links are left alone."""
    if not target.is_symlink() and copy_owner(base, target):
        with suppress(OSError):  # the file system has no modes
            target.chmod(derive_mode(base, target.is_dir()))


def make_private(target: Path | int) -> None:
    """Take away all access by the group and by others."""
    with suppress(OSError):  # it is another user's, or the file system has no modes
        os.chmod(target, stat.S_IMODE(os.stat(target).st_mode) & 0o700)


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """Create a private folder for files that need a name, as those of SQLite do."""
    with (
        TemporaryDirectory(prefix="cbr-", ignore_cleanup_errors=True) as name,
        _remove_if_killed(Path(name)),
    ):
        yield Path(name)


@contextmanager
def draft_file(path: Path, base: Path | None = None) -> Iterator[Path]:
    """Create an empty, hidden file beside `path`, and remove it afterwards.

    The file is as readable as `base`, or private if there is no base.
    """
    with _hidden_file(path, derive_mode(base)) as temporary:
        if base:
            copy_owner(base, temporary)
        yield temporary


@contextmanager
def atomic_write(path: Path, base: Path | None = None) -> Iterator[IO[bytes]]:
    """Open a file that takes the place of `path` once it is complete.

    Until then it has no name, or a hidden one. With a `base`, it is no more readable than that.
    """
    mode = derive_mode(base) if base else 0o666
    try:
        descriptor = os.open(path.parent, os.O_TMPFILE | os.O_WRONLY, mode)
    except (AttributeError, OSError):  # only Linux can name a file later, and not on NFS
        with _hidden_file(path, mode) as temporary:
            if base:
                copy_owner(base, temporary)
            with temporary.open("wb") as file:
                yield file
            temporary.replace(path)
        return
    with open(descriptor, "wb") as file:
        if base:
            copy_owner(base, descriptor)
        yield file
        file.flush()
        temporary = _make_draft_path(path)  # a link cannot replace a file
        try:
            # Python follows the link in /proc only if it is given some `src_dir_fd`.
            os.link(f"/proc/self/fd/{descriptor}", temporary, src_dir_fd=descriptor)
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)


def remove_dead_drafts(path: Path) -> None:
    """Remove the drafts of `path` whose process is gone, as after a power cut."""
    if os.name != "posix":  # elsewhere, sending signal 0 is not harmless
        return
    for old in path.parent.glob(f".{escape(path.name[:100])}.*.*.draft*"):
        try:
            os.kill(int(old.name.split(".")[-3]), 0)
        except ProcessLookupError:
            old.unlink(missing_ok=True)
        except (ValueError, PermissionError):
            continue


def _make_draft_path(path: Path) -> Path:
    return path.with_name(f".{path.name[:100]}.{os.getpid()}.{secrets.token_hex(4)}.draft")


@contextmanager
def _hidden_file(path: Path, mode: int) -> Iterator[Path]:
    if not path.parent.is_dir():
        raise InputError(f"cannot write {path}: there is no folder {path.parent}")
    remove_dead_drafts(path)
    with _remove_if_killed(temporary := _make_draft_path(path)):
        try:
            temporary.touch(mode, exist_ok=False)
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}") from None
        try:
            yield temporary
        finally:
            temporary.unlink(missing_ok=True)


@contextmanager
def _remove_if_killed(path: Path) -> Iterator[None]:
    """Keep a small process waiting, which removes `path` if this one dies inside the block."""
    command = [sys.executable, "-I", "-S", "-c", _CLEANER, str(path)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as cleaner:
        try:
            yield
        finally:
            cleaner.kill()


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
