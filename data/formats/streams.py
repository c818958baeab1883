"""Byte streams that can be looked into and unpacked as they are read."""

from __future__ import annotations

from collections.abc import Callable

from cbr.data import limits
from cbr.data.errors import InputError
from cbr.data.text import first_line

from . import raw


class Stream:
    """Reads in full, and takes back what was read too early."""

    def __init__(self, read: Callable[[int], bytes], notes: list[str]) -> None:
        self.notes = notes  # what was detected
        self.block_bytes = raw.BLOCK_BYTES
        self._read = read
        self._ahead = b""

    def read(self, size: int) -> bytes:
        parts, missing = [self._ahead] if self._ahead else [], size - len(self._ahead)
        while missing > 0 and (part := self._read(missing)):
            parts.append(part)
            missing -= len(part)
        data = b"".join(parts)
        self._ahead = data[size:]
        return data[:size]

    def read_all(self, limit: int) -> bytes:
        parts = []
        while part := self.read(self.block_bytes):
            parts.append(part)
            if (len(parts) - 1) * self.block_bytes + len(part) > limit:
                raise InputError(f"a document of this format is limited to {limit >> 20} MB")
        return b"".join(parts)

    def unread(self, data: bytes) -> None:
        self._ahead = data + self._ahead

    def peek(self, size: int) -> bytes:
        if len(self._ahead) < size:
            self.unread(self.read(size))
        return self._ahead[:size]


def unpacked(read: Callable[[int], bytes], packed: Callable[[], int], notes: list[str]) -> Stream:
    """A decompressor's output, refused once it outgrows the `packed` bytes beyond reason."""
    total = 0

    def checked(size: int) -> bytes:
        nonlocal total
        try:
            data = read(min(size, 1 << 24))
        except InputError:
            raise
        except Exception as error:  # each decompressor has errors of its own
            raise InputError(f"the archive is damaged or cut off: {first_line(error)}") from None
        total += len(data)
        check_expansion(total, packed())
        return data

    return Stream(checked, notes)


def check_expansion(size: int, packed: int) -> None:
    if size > max(limits.EXPANSION_FREE_BYTES, limits.EXPANSION * packed):
        raise InputError(
            f"it expands over {limits.EXPANSION} times when decompressed, which is the limit; "
            "if it is a real log, unpack it first"
        )
