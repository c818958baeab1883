"""What an attribute's text holds: numbers, as people write them, dates, or prose."""

from __future__ import annotations

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbr.data.columns import Flags, Floats, matching, to_arrow, to_numpy
from cbr.data.infer.attributes import AFTER, BEFORE
from cbr.data.infer.missing import is_missing, is_no_time
from cbr.data.infer.times import parse_times
from cbr.data.infer.zones import DAY
from cbr.data.log import EventLog
from cbr.model.clock import Clock
from cbr.model.due import written_us

MISSING = -1e300  # sorts before every number
_PLAIN = r"^[-+]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][-+]?\d{1,2})?$"
_GROUPED = "[1-9]\\d{0,2}((,\\d\\d)*(,\\d{3})+|([ '\u2019]\\d{3})+)"
_WITH_POINT = rf"{BEFORE}(0|[1-9]\d*|{_GROUPED})(\.\d+)?{AFTER}"
_WITH_COMMA = rf"{BEFORE}((0|[1-9]\d*|[1-9]\d{{0,2}}([. ]\d{{3}})+),\d+){AFTER}"
_DATE = r"^\d{4}-\d\d-\d\d|^\d\d?[./]\d\d?[./]\d{2,4}"
_ISO_DATE = r"^(19[89]|20[0-8])\d-\d\d-\d\d"  # as loading writes them, and no placeholder
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"


def name_words(name: str) -> str:
    """`OnTime_Status` as `on time status`."""
    return re.sub(r"[\W_]+", " ", re.sub(r"([a-z])([A-Z])", r"\1 \2", name)).lower().strip()


def used_values(log: EventLog, name: str) -> pa.StringArray:
    return log.names(name).take(to_arrow(np.flatnonzero(np.bincount(log.codes(name) + 1)[1:])))


def numbers(values: pa.StringArray) -> tuple[Floats, Flags]:
    """Text as numbers, and which entries are numbers: `$1,250.50` is one, and `007` a name."""
    result, found = np.full(len(values), MISSING), matching(values, _PLAIN)
    plain = values if found.all() else values.filter(to_arrow(found))
    result[found] = to_numpy(plain.cast(pa.float64()))
    for pattern, mark in ((_WITH_POINT, "."), (_WITH_COMMA, ",")):
        if found.all():
            break
        if (amounts := matching(values, pattern) & ~found).any():
            written = values.filter(to_arrow(amounts))
            digits = pc.replace_substring_regex(written, f"[^0-9{mark}]", "")
            size = to_numpy(pc.replace_substring(digits, ",", ".").cast(pa.float64()))
            result[amounts] = np.where(matching(written, "[-\u2212]|^\\(.*\\)$"), -size, size)
            found = found | amounts
    return result, found


def are_numbers(values: pa.StringArray) -> bool:
    """Apart from words like NA."""
    found = numbers(values)[1]
    return bool(found.any() and (found | is_missing(values)).all())


def are_dates(values: pa.StringArray) -> bool:
    found = matching(values, _DATE)
    return bool(found.any() and (found | is_no_time(values)).all())


def dates_us(values: pa.StringArray, zone: str) -> Floats:
    """Each value by itself, so that no other can change it. A date alone is that day's end."""
    result, found = np.full(len(values), MISSING), matching(values, _ISO_DATE)
    days = to_numpy(pc.binary_length(values)) == len("2024-05-06")
    for some, more_us in ((found & days, DAY), (found & ~days, 0)):
        if some.any():
            times = parse_times(values.filter(to_arrow(some)), zone, strict=False)
            result[some] = np.where(to_numpy(times.is_valid()), to_numpy(times) + more_us, MISSING)
    return result


def spans_us(values: pa.StringArray, clock: Clock) -> Floats:
    """Durations like `4h` or `48:00:00`."""
    result, found = np.full(len(values), MISSING), matching(values, r"^\d.{0,20}$")
    written = values.filter(to_arrow(found)).to_pylist()
    result[found] = [written_us(value, clock) or MISSING for value in written]
    return result


def is_prose(values: pa.StringArray, as_ids: bool) -> bool:
    """Whether these distinct values are phrases. A category's names may have two words too."""
    word, more = r"\pL[\pL\pM]+", 1 if as_ids else 2
    phrase = rf"{word}(\S*\s(.*\s)?\S*?{word}){{{more}}}|[{UNSPACED}]{{{2 + 2 * more}}}"
    if len(values) < 20:
        return False
    return bool(to_numpy(pc.match_substring_regex(values, f"(?s){phrase}")).mean() > 0.4)
