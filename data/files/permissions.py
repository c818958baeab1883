"""Keep the files that hold a base's data from being more readable than the base itself."""

from __future__ import annotations

import os
import stat
import sys
from contextlib import suppress
from pathlib import Path

PRIVATE = 0o600


def mode_like(base: Path | None, is_folder: bool = False) -> int:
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
            target.chmod(mode_like(base, target.is_dir()))


def make_private(target: Path | int) -> None:
    """Take away all access by the group and by others."""
    with suppress(OSError):  # it is another user's, or the file system has no modes
        os.chmod(target, stat.S_IMODE(os.stat(target).st_mode) & 0o700)
