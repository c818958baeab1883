"""A cache of models and indexes in a folder beside the base.

Everything in it can be rebuilt, so any doubt about an entry counts as a miss. A file is a JSON
header followed by raw arrays, which are memory-mapped and checked on first use.
"""

from __future__ import annotations

import hashlib
import json
import logging
import mmap
import shutil
import stat
import struct
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cbr.data.errors import InputError
from cbr.data.files import atomic_write, copy_permissions, derive_mode
from cbr.kernels.threads import map_in_threads

VERSION = 13  # raise it whenever the same cases would give another model or index
_HEAD = struct.Struct("<8sQI")  # mark, size and checksum of the header
_MARK = b"cbrcache"
_ALIGN = 64
_LISTED_BYTES = 128  # of an array in the header, at most
_PIECE = 16 << 20

Arrays = Mapping[str, NDArray[Any]]


class DamagedCacheError(Exception):
    """An array does not match its checksum."""


def digest(*things: Any) -> str:
    """Return a cache key for these JSON values."""
    return hashlib.sha256(json.dumps([VERSION, things], sort_keys=True).encode()).hexdigest()


class Cache:
    """Keeps one entry under each name, which is valid only for its key.

    `hold` and `recall` keep objects in memory. `write` and `read` keep JSON data and arrays on
    disk, and do nothing without a writable folder.
    """

    def __init__(self, base: Path | None) -> None:
        self._base = base
        self.folder = base.with_name(f"{base.name}.index") if base else None
        self._held: dict[str, tuple[str, Any]] = {}

    def recall(self, name: str, key: str) -> Any:
        """Return the object held under this name if it has the same key, or else None."""
        held_key, value = self._held.get(name, (None, None))
        return value if held_key == key else None

    def hold(self, name: str, key: str, value: Any) -> Any:
        """Keep an object in memory, and return it."""
        self._held[name] = key, value
        return value

    def fork(self, held: bool = True) -> Cache:
        """Return a cache on the same folder for another thread, by default with these objects."""
        other = Cache(self._base)
        other.folder, other._held = self.folder, self._held.copy() if held else {}
        return other

    def read(self, name: str, key: str | None, is_fresh: bool = False) -> tuple[Any, Arrays] | None:
        """Return an entry's data and arrays, or None. `is_fresh` skips the checksums."""
        if not self.folder:
            return None
        self._match_permissions()
        try:
            with open(self.folder / name, "rb") as file:
                data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            mark, size, checksum = _HEAD.unpack_from(data)
        except (OSError, ValueError, struct.error):
            return None
        text = data[_HEAD.size : _HEAD.size + size]
        if mark != _MARK or zlib.crc32(text) != checksum or not size:
            return None
        header = json.loads(text)
        if key not in (None, header["key"]):
            return None
        return header["data"], _MappedArrays(
            data, _aligned(_HEAD.size + size), header["arrays"], is_fresh
        )

    def write(self, name: str, key: str, data: Any, arrays: Arrays) -> None:
        self.stream(name, key, data, [arrays], len(arrays))

    def stream(self, name: str, key: str, data: Any, groups: Iterable[Arrays], most: int) -> bool:
        """Write groups of arrays as they come, and return whether that worked.

        `most` bounds the number of arrays, so that space can be reserved for the header.
        """
        if not self.folder:
            return False
        header: dict[str, Any] = {"key": key, "data": data, "arrays": {}}
        room = len(json.dumps(header)) + most * _LISTED_BYTES
        try:
            self.folder.mkdir(0o700, exist_ok=True)
            self._match_permissions()
            with atomic_write(self.folder / name, self._base) as file:
                start = file.seek(_aligned(_HEAD.size + room))
                for label, array in chain.from_iterable(group.items() for group in groups):
                    place = file.tell() - start, _checksum(raw := _bytes(array))
                    header["arrays"][label] = array.dtype.str, array.shape, *place
                    file.writelines([raw, bytes(-len(raw) % _ALIGN)])
                text = json.dumps(header).encode().ljust(room)
                assert len(text) == room
                file.seek(0)
                file.write(_HEAD.pack(_MARK, room, zlib.crc32(text)) + text)
        except (OSError, InputError) as error:
            logging.getLogger("cbr").warning("cannot keep the index in %s: %s", self.folder, error)
            return False
        return True

    def _match_permissions(self) -> None:
        """Give the folder and its files the permissions of the base, which may have changed."""
        if not self._base or not self.folder or self.folder.is_symlink():
            return
        with suppress(OSError):  # there is no index yet, or no base
            folder, base = self.folder.stat(), self._base.stat()
            wanted = derive_mode(self._base, is_folder=True), base.st_uid, base.st_gid
            if (stat.S_IMODE(folder.st_mode), folder.st_uid, folder.st_gid) != wanted:
                for path in (self.folder, *self.folder.iterdir()):
                    copy_permissions(self._base, path)

    def distrust(self) -> None:
        """Clear the cache after damage, and stop using a folder that cannot be deleted."""
        self.clear()
        if self.folder and self.folder.exists():
            self.folder = None

    def drop_damaged(self) -> None:
        """Check every file, and clear the cache if any is damaged."""
        for path in self.folder.glob("[!.]*") if self.folder else ():
            try:
                if (entry := self.read(path.name, None)) is None:
                    raise DamagedCacheError(path.name)
                list(entry[1].values())
            except DamagedCacheError:
                logging.getLogger("cbr").warning("%s was damaged; it will be built again", path)
                return self.clear()

    def clear(self) -> None:
        self._held.clear()
        if self.folder:
            shutil.rmtree(self.folder, ignore_errors=True)


class _MappedArrays(Arrays):
    """The arrays of a cache file, each checked against its checksum on first use."""

    def __init__(self, data: mmap.mmap, start: int, layout: dict[str, Any], is_fresh: bool) -> None:
        self._is_fresh = is_fresh
        self._data, self._start, self._layout = data, start, layout
        self._checked: dict[str, NDArray[Any]] = {}

    def __getitem__(self, name: str) -> NDArray[Any]:
        if name not in self._checked:
            dtype, shape, offset, checksum = self._layout[name]
            start, size = self._start + offset, int(np.prod(shape)) * np.dtype(dtype).itemsize
            raw = memoryview(self._data)[start : start + size]
            if len(raw) != size or not (self._is_fresh or _checksum(raw) == checksum):
                raise DamagedCacheError(name)
            self._checked[name] = np.frombuffer(raw, dtype).reshape(shape)
        return self._checked[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._layout)

    def __len__(self) -> int:
        return len(self._layout)


def _checksum(data: memoryview) -> int:
    """Return a checksum of the checksums of the pieces, which threads compute."""
    pieces = (data[at : at + _PIECE] for at in range(0, len(data), _PIECE))
    return zlib.crc32(np.array(map_in_threads(zlib.crc32, pieces), "<u4").tobytes())


def _bytes(array: NDArray[Any]) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def _aligned(size: int) -> int:
    return -(-size // _ALIGN) * _ALIGN
