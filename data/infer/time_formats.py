"""Parse the many formats in which people write times.

A column of a million times has only a handful of *shapes*: its values with every digit replaced by
0. Patterns are matched against the shapes, and NumPy then reads each field of all values of a shape
at once.
"""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbr.data.columns import Bytes, Flags, Ints, pack_strings, to_codes, unpack_strings
from cbr.data.errors import InputError, Option
from cbr.data.text import quote_text

from .zones import DAY, EARLIEST, LATEST, MINUTE, SECOND

ORDERS = ("day-first", "month-first", "year-first")
UNITS = {"s": SECOND * 1000, "ms": SECOND, "us": 1000, "ns": 1, "excel": DAY * 1000}  # in ns
_EXCEL_EPOCH_DAYS = 25_569

# Only abbreviations with one meaning: CST, IST and BST each name several zones.
_ZONE_HOURS = {"z": 0, "utc": 0, "gmt": 0, "wet": 0, "west": 1, "cet": 1, "cest": 2, "mez": 1}
# Where two languages share a name, the earlier wins. Croatian is left out: its listopad is the
# tenth month, and that of Czech and Polish the eleventh.
_MONTH_LANGUAGES = "de de_AT fr es it pt nl sv da nb fi pl cs sk sl hu ro ca el tr ru uk bg"
_LEGACY_MONTHS = {"mrz": 3}  # as Windows and Java 8 abbreviate März
_ZONE_HOURS |= {"mesz": 2, "eet": 2, "eest": 3, "jst": 9, "est": -5, "edt": -4, "mst": -7}
_ZONE_HOURS |= {"mdt": -6, "pst": -8, "pdt": -7}

_FIELDS = {
    "Y": r"(?P<Y>0000)",
    "y": r"(?P<y>00)",
    "m": r"(?P<m>00?)",
    "d": r"(?P<d>00?)",
    "b": r"(?P<b>(?:[^\W\d_]|[\u0300-\u036f]){3,15})\.?",
    "a": r"[^\W\d]{2,10}\.?",
    "H": r"(?P<H>00?)",
    "M": r"(?P<M>00?)",
    "S": r"(?P<S>00?)",
    "f": r"(?P<f>0{1,12})",
    "p": r"(?P<p>[ap])\.? ?m\.?",
    "z": rf"(?P<Z>{'|'.join(_ZONE_HOURS)})?(?:(?P<sign>[+-])(?P<zH>00?)(?::?(?P<zM>00))?)?",
    "%": "%",
}
_FIELDS |= {new: _FIELDS[old] for new, old in zip("BhAIeZ", "bbaHdz", strict=True)}

_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)?"
_ANY_WEEKDAY = r"(?:(?:[^\W\d]|-){2,14}\.?,? +(?:den )?)?"  # safe only before a named month
_YEAR = "(?:%Y|%y)"
_CLOCK = (
    r"(?:(?:T|,? +(?:(?:at|-|à|às|um|om|a las|alle|kl\.?|klo|o|v) )?|[_:-])"
    r"%H[:.h](?P<M>00)(?:[:.](?P<S>00)(?:[.,:]%f)?)?"
    r"(?: *%p)?(?: uhr)?)?"
    r"(?(H) *%z(?:\[[\w/+-]+\]| \([\w ]+\))?|Z?)"
)
_UNAMBIGUOUS = (
    rf"{_WEEKDAY}%Y[-/.]%m[-/.]%d{_CLOCK}",
    rf"%Y\.?[-/ ]%b[-/ ]%d\.?{_CLOCK}",
    rf"%Y年%m月%d日{_CLOCK}",
    rf"{_ANY_WEEKDAY}%d(?:st|nd|rd|th|er|º|\.)?[-/ ]?(?:de |d['\u2019])?%b[-/, ]*(?:del? )?{_YEAR}"
    rf"(?: ?[r\u0433\u0440]\.)?{_CLOCK}",
    rf"{_WEEKDAY}%b[-/ ]+%d(?:st|nd|rd|th)?[-/, ]+{_YEAR}{_CLOCK}",
    rf"{_WEEKDAY}%b +%d %H:%M:%S %z ?%Y",
    r"%Y(?P<m>00)(?P<d>00)[T _](?P<H>00):?(?P<M>00)(?::?(?P<S>00)(?:[.,]%f)?)?%z",
)
_COMPACT = r"%Y(?P<m>00)(?P<d>00)(?:(?P<H>00)(?P<M>00)(?:(?P<S>00)(?:\.%f)?)?)?"
_ORDERED = {
    "day-first": rf"{_WEEKDAY}%d[-/.] ?%m[-/.] ?{_YEAR}{_CLOCK}",
    "month-first": rf"{_WEEKDAY}%m[-/.] ?%d[-/.] ?{_YEAR}{_CLOCK}",
    "year-first": rf"%y[-/.]%m[-/.]%d{_CLOCK}",
}
_NUMBER = re.compile(r"(?P<sign>-)?(?P<whole>0{1,19})(?:[.,](?P<part>0{1,20}))?")
_MAX_LENGTH = 80
_ZEROED = np.arange(256, dtype=np.uint8)
_ZEROED[ord("0") : ord("9") + 1] = ord("0")


class TimeShape(NamedTuple):
    """The values of a column that differ only in their digits.

    Attributes:
        form: Their common text, with every digit replaced by 0.
        rows: Their rows in the column.
        starts: Where each of them begins in `data`, the bytes of the column.
    """

    form: str
    rows: Ints
    starts: Ints
    data: Bytes

    def digits(self, start: int, stop: int) -> Ints:
        """Return the number that each value has between these positions of the form."""
        number = np.zeros(len(self.rows), np.int64)
        first = len(self.form[:start].encode())
        for place in range(first, first + stop - start):
            number *= 10
            number += self.data[place:][self.starts] & 15
        return number


class WrittenTimes(NamedTuple):
    """Times as written. `us` is valid only where `ok`, and is wall-clock time unless `zoned`."""

    us: Ints
    ok: Flags
    zoned: bool


def group_by_shape(values: pa.StringArray) -> Iterator[TimeShape]:
    """Group the values that are short enough to be times by their shape."""
    offsets, data = unpack_strings(values)
    sizes = np.diff(offsets)
    forms = pc.dictionary_encode(
        pack_strings(offsets, _ZEROED[data], (sizes > 0) & (sizes <= _MAX_LENGTH))
    )
    codes = to_codes(forms)
    order = np.argsort(codes, kind="stable")
    edges = np.searchsorted(codes[order], np.arange(len(forms.dictionary) + 1))
    for number, form in enumerate(forms.dictionary):
        rows = order[edges[number] : edges[number + 1]]
        yield TimeShape(form.as_py(), rows, offsets[rows].astype(np.int64), data)


def looks_like_date(value: str, pattern: str | None = None) -> bool:
    """Return whether a value has the shape of a date. A bare number does not."""
    form = re.sub("[0-9]", "0", value[: _MAX_LENGTH + 1])
    if form.count("0") < 3 or _NUMBER.fullmatch(form):
        return False
    return any(_match(form, layout) for layout in (pattern or ORDERS[0], *ORDERS))


def is_date_only(values: pa.StringArray, pattern: str | None = None) -> Flags:
    """Flag the values that are dates without a time of day."""
    flags = np.zeros(len(values), np.bool_)
    for shape in group_by_shape(values):
        matches = (_match(shape.form, layout) for layout in (pattern or ORDERS[0], *ORDERS))
        match = next(filter(None, matches), None)
        flags[shape.rows] = bool(match and not match.groupdict().get("H"))
    return flags


def find_date_order(pattern: str | None) -> str | None:
    """Return the order of day, month and year in a strptime pattern, as one of `ORDERS`."""
    first = re.search("%-?([dmYy])", pattern or "")
    return dict(zip("dmy", ORDERS, strict=True)).get(first[1]) if first else None


def parse_shape(shape: TimeShape, layout: str, guessing: bool) -> WrittenTimes | None:
    """Parse the values of one shape in a layout, or return None if it does not fit the shape.

    When `guessing`, a number is a time only if that puts it between 1980 and 2100.
    """
    if layout in UNITS:
        match = _NUMBER.fullmatch(shape.form)
        times = match and _parse_numbers(shape, match, layout)
    else:
        match = _match(shape.form, layout)
        times = match and _parse_calendar(shape, match)
    if times and guessing and _NUMBER.fullmatch(shape.form):
        plausible = (times.us >= 3_652 * DAY) & (times.us < 47_482 * DAY)
        return times._replace(ok=times.ok & plausible)
    return times


@lru_cache(maxsize=4096)
def _match(form: str, layout: str) -> re.Match[str] | None:
    layout_pattern = _compile(_ORDERED[layout]) if layout in ORDERS else compile_strptime(layout)
    patterns = (layout_pattern, *map(_compile, (*_UNAMBIGUOUS, _COMPACT)))
    form = form.replace("\u202f", " ").replace("\xa0", " ")
    matches = filter(None, (pattern.fullmatch(form) for pattern in patterns))
    return next(
        (match for match in matches if "b" not in match.re.groupindex or _find_month(match["b"])),
        None,
    )


@cache
def _compile(pattern: str) -> re.Pattern[str]:
    return re.compile(re.sub("%(.)", lambda code: _FIELDS[code[1]], pattern), re.IGNORECASE)


@cache
def compile_strptime(pattern: str) -> re.Pattern[str]:
    """Compile a strptime pattern to a regular expression for shapes, or refuse it."""
    full = re.sub("%-", "%", pattern).replace("%F", "%Y-%m-%d").replace("%T", "%H:%M:%S")
    full = re.escape(re.sub("[0-9]", "0", full)).replace(r"\ ", " +")
    try:
        compiled = _compile(full)
    except (KeyError, re.error):
        compiled = re.compile("")
    if not all(compiled.groupindex.keys() & set(part) for part in ("Yy", "mb", "d")):
        raise InputError(
            Option("time_format"),
            f" {quote_text(pattern)} is not {', '.join(ORDERS)} or a pattern with a year, a "
            "month and a day, like '%d/%m/%Y %H:%M:%S'",
        )
    return compiled


def _parse_calendar(shape: TimeShape, match: re.Match[str]) -> WrittenTimes:
    """Parse dates and clock times, given where the match found each field in the form."""
    texts = {name: text.lower() for name, text in match.groupdict().items() if text}

    def read_field(name: str, width: int = 4) -> Ints:
        start, stop = match.span(name) if name in texts else (0, 0)
        return shape.digits(start, min(stop, start + width))

    year = read_field("Y") if "Y" in texts else (read_field("y") + 31) % 100 + 1969
    month = _find_month(match["b"]) or 0 if "b" in texts else read_field("m")
    day, hour, minute, second = map(read_field, "dHMS")
    micro = read_field("f", 6) * 10 ** max(0, 6 - len(texts.get("f", "")))
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    first, last = (bound.astype("datetime64[D]").view(np.int64) for bound in (months, months + 1))
    ok = (day >= 1) & (day <= last - first) & (month >= 1) & (month <= 12)
    if "p" in texts:
        ok &= hour <= 12
        hour = hour % 12 + 12 * (texts["p"] == "p")
    ok &= (hour < 24) | ((hour == 24) & (minute + second + micro == 0))
    zone_hour, zone_minute = read_field("zH"), read_field("zM")
    ok &= (minute < 60) & (second <= 60) & (zone_hour < 24) & (zone_minute < 60)
    offset_minutes = (zone_hour * 60 + zone_minute) * (-1 if texts.get("sign") == "-" else 1)
    if "sign" not in texts:
        offset_minutes += 60 * _ZONE_HOURS.get(texts.get("Z", "z"), 0)
    us = (
        (first + day - 1) * DAY
        + (hour * 60 + minute - offset_minutes) * MINUTE
        + second * SECOND
        + micro
    )
    ok &= (us >= EARLIEST) & (us <= LATEST)
    return WrittenTimes(us, ok, "Z" in texts or "sign" in texts)


def _parse_numbers(shape: TimeShape, match: re.Match[str], unit: str) -> WrittenTimes:
    """Parse numbers as units since 1970, or as a spreadsheet's days since 1899."""
    start, stop = match.span("whole")
    if unit == "ns":
        whole, scale, part = shape.digits(start, max(start, stop - 3)), 1, 0.0
    else:
        whole, scale = shape.digits(start, stop), UNITS[unit] // 1000
        start, stop = match.span("part")
        places = min(stop - start, 15)
        part = shape.digits(start, start + places) / 10**places  # type: ignore[assignment]
    step = 1000 if unit == "excel" else 1  # a spreadsheet keeps milliseconds
    us = whole * scale + np.rint(part * scale / step).astype(np.int64) * step
    us = (-us if match["sign"] else us) - (_EXCEL_EPOCH_DAYS * DAY if unit == "excel" else 0)
    ok = (whole >= 0) & (whole <= LATEST // scale) & (us >= EARLIEST) & (us <= LATEST)
    return WrittenTimes(us, ok, unit != "excel")


@cache
def _find_month(word: str) -> int | None:
    """Return the number of a month from its name or its beginning, with or without accents."""
    word = _normalize_month(word)
    return (
        _load_months("en").get(word)
        or _LEGACY_MONTHS.get(word)
        or _load_months(_MONTH_LANGUAGES).get(word)
    )


@cache
def _load_months(languages: str) -> dict[str, int]:
    """Map the names of the months in the Unicode CLDR, and their unambiguous beginnings."""
    from babel.dates import get_month_names

    months: dict[str, int] = {}
    beginnings = defaultdict(set)
    for language in languages.split():
        for context in ("format", "stand-alone"):  # the first has the genitives
            for width in ("wide", "abbreviated"):
                for number, name in get_month_names(width, context, language).items():
                    word = _normalize_month(
                        name.replace("\u2019", " ").split()[-1]
                    )  # Catalan has "de març"
                    months.setdefault(word, number)
                    for size in range(3, len(word)):
                        beginnings[word[:size]].add(number)
    return {
        word: min(numbers) for word, numbers in beginnings.items() if len(numbers) == 1
    } | months


def _normalize_month(word: str) -> str:
    letters = unicodedata.normalize("NFD", word.casefold().replace("\u0131", "i"))
    return "".join(filter(str.isalpha, letters))
