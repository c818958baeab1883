"""Temporary files and folders that do not outlive this process, even if it is killed."""

from __future__ import annotations

import os
import secrets
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from glob import escape
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

from cbr.data.errors import InputError

from .permissions import copy_owner, mode_like

# Standard input ends when the parent dies. The pattern includes SQLite's journals.
_CLEANER = """
import signal, sys
signal.signal(signal.SIGTERM, signal.SIG_IGN)
sys.stdin.read()
import glob, os, shutil
for path in glob.glob(glob.escape(sys.argv[1]) + "*"):
    shutil.rmtree(path, ignore_errors=True) if os.path.isdir(path) else os.unlink(path)
"""


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """Create a private folder for files that need a name, as those of SQLite do."""
    with (
        TemporaryDirectory(prefix="cbr-", ignore_cleanup_errors=True) as name,
        _removed_if_killed(Path(name)),
    ):
        yield Path(name)


@contextmanager
def draft(path: Path, base: Path | None = None) -> Iterator[Path]:
    """Create an empty, hidden file beside `path`, and remove it afterwards.

    The file is as readable as `base`, or private if there is no base.
    """
    with _hidden_file(path, mode_like(base)) as temporary:
        if base:
            copy_owner(base, temporary)
        yield temporary


@contextmanager
def atomic_write(path: Path, base: Path | None = None) -> Iterator[IO[bytes]]:
    """Open a file that takes the place of `path` once it is complete.

    Until then it has no name, or a hidden one. With a `base`, it is no more readable than that.
    """
    mode = mode_like(base) if base else 0o666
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
        temporary = _draft_name(path)  # a link cannot replace a file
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


def _draft_name(path: Path) -> Path:
    return path.with_name(f".{path.name[:100]}.{os.getpid()}.{secrets.token_hex(4)}.draft")


@contextmanager
def _hidden_file(path: Path, mode: int) -> Iterator[Path]:
    if not path.parent.is_dir():
        raise InputError(f"cannot write {path}: there is no folder {path.parent}")
    remove_dead_drafts(path)
    with _removed_if_killed(temporary := _draft_name(path)):
        try:
            temporary.touch(mode, exist_ok=False)
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}") from None
        try:
            yield temporary
        finally:
            temporary.unlink(missing_ok=True)


@contextmanager
def _removed_if_killed(path: Path) -> Iterator[None]:
    """Keep a small process waiting, which removes `path` if this one dies inside the block."""
    command = [sys.executable, "-I", "-S", "-c", _CLEANER, str(path)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as cleaner:
        try:
            yield
        finally:
            cleaner.kill()
