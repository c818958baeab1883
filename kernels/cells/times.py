"""Times as machines write them: `2024-05-06T08:00:00`, or with a space, then up to six decimals,
then `Z`, `+02:00` or nothing."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy import int64, uint64
from numpy.typing import NDArray

from cbr.kernels.compiling import compiled
from cbr.kernels.runs import Codes, Ints

Bytes = NDArray[np.uint8]

FIRST_YEAR, YEARS = 1900, 300
_MONTHS = np.arange(f"{FIRST_YEAR}-01", f"{FIRST_YEAR + YEARS}-02", dtype="datetime64[M]")
_FIRST_DAYS = _MONTHS.astype("datetime64[D]").astype(np.int64)
_BAD = 1 << 20  # beyond any field
_ZERO, _DASH, _COLON, _DOT, _PLUS, _SPACE, _T, _Z = b"0-:.+ TZ"


def iso_times(offsets: Codes, data: Bytes) -> tuple[Ints, bool] | None:
    """Microseconds since 1970, and whether the times have a zone, and so are in UTC. None unless
    every text is such a time, in those years, and all have a zone or none has."""
    time_us = np.empty(len(offsets) - 1, np.int64)
    zoned = _read(offsets, data, time_us)
    return (time_us, zoned > 0) if zoned in (0, len(time_us)) else None


@compiled
def _two_digits(data: Bytes, at: Any) -> Any:
    tens, ones = uint64(data[uint64(at)] - _ZERO), uint64(data[uint64(at + 1)] - _ZERO)
    return int64(tens) * 10 + int64(ones) if max(tens, ones) < 10 else _BAD


@compiled
def _read(offsets: Codes, data: Bytes, time_us: Ints) -> int:
    """How many have a zone; -1 at the first that is no such time."""
    zoned: Any = 0
    for row in range(len(time_us)):
        at, stop = int64(offsets[row]), int64(offsets[row + 1])
        if stop - at < 19:
            return -1
        year = _two_digits(data, at) * 100 + _two_digits(data, at + 2) - FIRST_YEAR
        month, day = _two_digits(data, at + 5) - 1, _two_digits(data, at + 8) - 1
        hour, minute = _two_digits(data, at + 11), _two_digits(data, at + 14)
        second, between = _two_digits(data, at + 17), data[uint64(at + 10)]
        if not (
            0 <= year < YEARS
            and 0 <= month < 12
            and (hour < 24) & (minute < 60) & (second < 60)
            and (data[uint64(at + 4)] == _DASH) & (data[uint64(at + 7)] == _DASH)
            and (data[uint64(at + 13)] == _COLON) & (data[uint64(at + 16)] == _COLON)
            and (between == _T) | (between == _SPACE)
        ):
            return -1
        first = _FIRST_DAYS[uint64(12 * year + month)]
        if not 0 <= day < _FIRST_DAYS[uint64(12 * year + month + 1)] - first:
            return -1
        us, at = ((((first + day) * 24 + hour) * 60 + minute) * 60 + second) * 1_000_000, at + 19
        if at < stop and data[uint64(at)] == _DOT:
            unit, at = 100_000, at + 1
            while unit and at < stop and uint64(data[uint64(at)] - _ZERO) < 10:
                us, unit, at = us + (data[uint64(at)] - _ZERO) * unit, unit // 10, at + 1
            if unit == 100_000:
                return -1
        if stop - at == 6 and data[at + 3] == _COLON and (data[at] == _PLUS or data[at] == _DASH):
            hour, minute = _two_digits(data, at + 1), _two_digits(data, at + 4)
            if hour > 23 or minute > 59:
                return -1
            us += (hour * 60 + minute) * (60_000_000 if data[at] == _DASH else -60_000_000)
        elif at < stop and (stop - at > 1 or data[uint64(at)] != _Z):
            return -1
        time_us[row], zoned = us, zoned + (at < stop)
    return zoned
