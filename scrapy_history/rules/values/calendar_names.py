"""The names of months and weekdays in the major languages, from Babel's copy of Unicode's CLDR."""

import pickle
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

# Loading them all takes half a second, so a group is loaded when those before it lack a name.
# Languages in which one name means two months must share a group.
LANGUAGES = (
    "en de de_AT fr es es_PE it pt nl",
    "pl cs sk hr sl ru uk tr sv da no fi",
    "ro hu el bg sr sr_Latn bs mk be lt lv et sq ca gl is af az kk uz id ms fil sw",
    "ja zh zh_Hant ko vi th ar ar_DZ ar_MA ar_SY fa he ur hi bn mr gu pa ta te kn ml am hy ka",
)
_SHORTEST_CUT = 4
_ACCENTS = re.compile("[\u0300-\u036f]")
_CYRILLIC = re.compile("[\u0400-\u04ff]")
# Catalan's names include their "of".
_OF = re.compile(r"^(?:de |d')")


class Month(NamedTuple):
    number: int
    language: str


class _Names(NamedTuple):
    months: dict[str, set[Month]]
    # The languages that have each name.
    weekdays: dict[str, set[str]]


def fold(text: str) -> str:
    """Sites drop accents, above all in capitals."""
    text = text.casefold()
    if text.isascii():
        return text
    text = _ACCENTS.sub("", unicodedata.normalize("NFD", text))
    return unicodedata.normalize("NFC", text).replace("ı", "i").replace("’", "'").replace("ʼ", "'")


def _key(name: str) -> str:
    return re.sub(r"[-. ॰]", "", _OF.sub("", fold(name)))


def months_named(name: str) -> set[Month]:
    key = _key(name)
    return next((found for group in LANGUAGES if (found := _names(group).months.get(key))), set())


def is_weekday(name: str) -> bool:
    key = _key(name)
    return any(key in _names(group).weekdays for group in LANGUAGES)


def has_weekday(language: str, name: str) -> bool:
    group = next(group for group in LANGUAGES if language in group.split())
    return language in _names(group).weekdays.get(_key(name), ())


@cache
def _names(group: str) -> _Names:
    from babel.localedata import resolve_locale_filename

    months: dict[str, set[Month]] = defaultdict(set)
    weekdays: dict[str, set[str]] = defaultdict(set)
    for language in group.split():
        # A babel.Locale would keep a megabyte for each language, for as long as the process lives.
        with open(resolve_locale_filename(language), "rb") as file:
            data = pickle.load(file)
        for number, name in _each_name(data["months"]):
            for key in _spellings(name, group):
                months[key].add(Month(number, language))
            if _CYRILLIC.match(name):  # C's and PHP's "ноя", where CLDR has "нояб."
                months[_key(name)[:3]].add(Month(number, language))
        for _, name in _each_name(data["days"]):
            for key in _spellings(name, group):
                weekdays[key].add(language)
            weekdays[_key(name.partition("-")[0])].add(language)  # "quarta" for "quarta-feira"
    return _Names(dict(months), dict(weekdays))


def _spellings(name: str, group: str) -> list[str]:
    """Sites cut names where they like: "Tues", "juill.". Beyond the first group, such cuts would clash."""
    key = _key(name)
    return [key, *(key[:cut] for cut in range(_SHORTEST_CUT, len(key)) if group == LANGUAGES[0])]


def _each_name(contexts: dict[str, Any]) -> Iterator[tuple[int, str]]:
    """Both the name that stands alone and the one that is declined in a date."""
    for widths in contexts.values():
        for width in ("wide", "abbreviated", "short"):
            if isinstance(names := widths.get(width), dict):
                yield from names.items()
