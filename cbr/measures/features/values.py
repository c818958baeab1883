"""Interpret an attribute's text as numbers, dates, durations or prose."""

from __future__ import annotations

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbr.data.columns import Flags, Floats, match_pattern, to_arrow, to_numpy
from cbr.data.infer.attributes import AMOUNT_PREFIX, AMOUNT_SUFFIX
from cbr.data.infer.cells import is_missing, is_no_time
from cbr.data.infer.times import parse_times
from cbr.data.infer.zones import DAY
from cbr.data.log import EventLog
from cbr.sla.clock import Clock
from cbr.sla.due_values import parse_duration_us

MISSING = -1e300  # sorts before every number
_PLAIN = r"^[-+]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][-+]?\d{1,2})?$"
_GROUPED = "[1-9]\\d{0,2}((,\\d\\d)*(,\\d{3})+|([ '\u2019]\\d{3})+)"
_WITH_POINT = rf"{AMOUNT_PREFIX}(0|[1-9]\d*|{_GROUPED})(\.\d+)?{AMOUNT_SUFFIX}"
_WITH_COMMA = rf"{AMOUNT_PREFIX}((0|[1-9]\d*|[1-9]\d{{0,2}}([. ]\d{{3}})+),\d+){AMOUNT_SUFFIX}"
_DATE = r"^\d{4}-\d\d-\d\d|^\d\d?[./]\d\d?[./]\d{2,4}"
_ISO_DATE = r"^(19[89]|20[0-8])\d-\d\d-\d\d"  # as loading writes them, and no placeholder
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"


def name_words(name: str) -> str:
    """Split a name like `OnTime_Status` into `on time status`."""
    return re.sub(r"[\W_]+", " ", re.sub(r"([a-z])([A-Z])", r"\1 \2", name)).lower().strip()


def used_values(log: EventLog, name: str) -> pa.StringArray:
    """Return the distinct values that occur in a column."""
    return log.names(name).take(to_arrow(np.flatnonzero(np.bincount(log.codes(name) + 1)[1:])))


def parse_numbers(values: pa.StringArray) -> tuple[Floats, Flags]:
    """Parse text as numbers, and flag the successes. `$1,250.50` is one, but not `007`."""
    result, is_number = np.full(len(values), MISSING), match_pattern(values, _PLAIN)
    plain = values if is_number.all() else values.filter(to_arrow(is_number))
    result[is_number] = to_numpy(plain.cast(pa.float64()))
    for pattern, mark in ((_WITH_POINT, "."), (_WITH_COMMA, ",")):
        if is_number.all():
            break
        if (amounts := match_pattern(values, pattern) & ~is_number).any():
            written = values.filter(to_arrow(amounts))
            digits = pc.replace_substring_regex(written, f"[^0-9{mark}]", "")
            size = to_numpy(pc.replace_substring(digits, ",", ".").cast(pa.float64()))
            result[amounts] = np.where(match_pattern(written, "[-\u2212]|^\\(.*\\)$"), -size, size)
            is_number = is_number | amounts
    return result, is_number


def are_numbers(values: pa.StringArray) -> bool:
    """Return whether all values are numbers, apart from words like NA."""
    is_number = parse_numbers(values)[1]
    return bool(is_number.any() and (is_number | is_missing(values)).all())


def are_dates(values: pa.StringArray) -> bool:
    is_date = match_pattern(values, _DATE)
    return bool(is_date.any() and (is_date | is_no_time(values)).all())


def parse_dates_us(values: pa.StringArray, zone: str) -> Floats:
    """Parse ISO dates, each on its own. A date without a time means the end of that day."""
    result, is_date = np.full(len(values), MISSING), match_pattern(values, _ISO_DATE)
    days = to_numpy(pc.binary_length(values)) == len("2024-05-06")
    for chosen, more_us in ((is_date & days, DAY), (is_date & ~days, 0)):
        if chosen.any():
            times = parse_times(values.filter(to_arrow(chosen)), zone, strict=False)
            result[chosen] = np.where(
                to_numpy(times.is_valid()), to_numpy(times) + more_us, MISSING
            )
    return result


def parse_durations_us(values: pa.StringArray, clock: Clock) -> Floats:
    """Parse durations like `4h` or `48:00:00`."""
    result, may_be_duration = np.full(len(values), MISSING), match_pattern(values, r"^\d.{0,20}$")
    written = values.filter(to_arrow(may_be_duration)).to_pylist()
    result[may_be_duration] = [parse_duration_us(value, clock) or MISSING for value in written]
    return result


def is_prose(values: pa.StringArray, as_ids: bool) -> bool:
    """Return whether these distinct values are phrases rather than names of categories."""
    word, more = r"\pL[\pL\pM]+", 1 if as_ids else 2
    phrase = rf"{word}(\S*\s(.*\s)?\S*?{word}){{{more}}}|[{UNSPACED}]{{{2 + 2 * more}}}"
    if len(values) < 20:
        return False
    return bool(to_numpy(pc.match_substring_regex(values, f"(?s){phrase}")).mean() > 0.4)
