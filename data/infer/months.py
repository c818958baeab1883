"""The names of the months, from the Unicode CLDR."""

from __future__ import annotations

import unicodedata
from collections import defaultdict
from functools import cache

# Where two languages share a name, the earlier wins. Croatian is left out: its listopad is the
# tenth month, and that of Czech and Polish the eleventh.
_LANGUAGES = "de de_AT fr es it pt nl sv da nb fi pl cs sk sl hu ro ca el tr ru uk bg"
_BEFORE_CLDR = {"mrz": 3}  # as Windows and Java 8 abbreviate März


@cache
def month_named(word: str) -> int | None:
    """Return the number of a month from its name or its beginning, with or without accents."""
    word = _plain(word)
    return _months("en").get(word) or _BEFORE_CLDR.get(word) or _months(_LANGUAGES).get(word)


@cache
def _months(languages: str) -> dict[str, int]:
    """Map the names of the months in the Unicode CLDR, and their unambiguous beginnings."""
    from babel.dates import get_month_names

    months: dict[str, int] = {}
    beginnings = defaultdict(set)
    for language in languages.split():
        for context in ("format", "stand-alone"):  # the first has the genitives
            for width in ("wide", "abbreviated"):
                for number, name in get_month_names(width, context, language).items():
                    word = _plain(name.replace("\u2019", " ").split()[-1])  # Catalan has "de març"
                    months.setdefault(word, number)
                    for size in range(3, len(word)):
                        beginnings[word[:size]].add(number)
    return {
        word: min(numbers) for word, numbers in beginnings.items() if len(numbers) == 1
    } | months


def _plain(word: str) -> str:
    letters = unicodedata.normalize("NFD", word.casefold().replace("\u0131", "i"))
    return "".join(filter(str.isalpha, letters))
