"""What the search index holds of an item: its words, and the ranks of its values."""

import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from typing import Any, NamedTuple
from zlib import crc32

from scrapy_history.rules.guessing.guess import without
from scrapy_history.rules.values import codec
from scrapy_history.rules.values.fields import Schema
from scrapy_history.rules.values.keys import show_key
from scrapy_history.rules.values.nesting import Part
from scrapy_history.rules.values.normal_form import is_empty
from scrapy_history.rules.values.normalisers import as_text, normalised
from scrapy_history.rules.values.ranks import rank_of, tracked_ranks
from scrapy_history.rules.values.search_words import words_of

_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d[\d:.,+\-Z ]*")
_LONGEST_CODE = 40


class Entry(NamedTuple):
    """`ranks` are of the `tracked` fields, of keys, and of codes. Fields `left_out` hold other values."""

    words: list[str]
    ranks: list[tuple[str, bytes]]
    tracked: tuple[str, ...]
    left_out: tuple[str, ...]

    def checksum(self) -> int:
        names, ranks = zip(*self.ranks, strict=True) if self.ranks else ((), ())
        text = "\0".join([*self.words, *names, *self.tracked]).encode(errors="surrogatepass")
        return crc32(text + b"\0".join(ranks)) - 2**31


def entry_of(schema: Schema, key: str, values: Mapping[str, Any], normal: Mapping[str, Any]) -> Entry:
    ranks = tracked_ranks(normal)
    tracked, left_out = dict(ranks), []
    steady = _steady(schema, values, normal)
    for field, value in _flat(schema, steady):
        if field in tracked or is_empty(value):
            continue
        declared = schema.fields.get(field)
        if declared and declared.role == "key":
            ranks.append((field, rank_of(as_text(normalised(declared.named, value)))))
        elif field in schema.key_fields or _is_code(value):
            ranks.append((field, rank_of(as_text(value))))
        else:
            left_out.append(field)
    if len(steady) < len(values):
        left_out += values.keys() - steady.keys()
    return Entry(sorted(_words(key, steady)), ranks, tuple(tracked), tuple(left_out))


def item_words(schema: Schema, key: str, values: Mapping[str, Any], normal: Mapping[str, Any]) -> set[str]:
    return _words(key, _steady(schema, values, normal))


def _steady(schema: Schema, values: Mapping[str, Any], normal: Mapping[str, Any]) -> Mapping[str, Any]:
    """Without noise and untracked times, for whose sake each crawl would index every item again."""
    for path in schema.guess.noise:
        values = without(values, path)
    if times := [name for name in values.keys() - normal.keys() if _is_time(values[name])]:
        return {
            name: value for name, value in values.items() if name not in times or name in schema.key_fields
        }
    return values


def _is_time(value: Any) -> bool:
    if type(value) is list and len(value) == 1:
        value = value[0]
    return bool(_TIMESTAMP.fullmatch(value)) if type(value) is str else isinstance(value, datetime)


def _flat(schema: Schema, values: Mapping[str, Any]) -> Iterable[tuple[str, Any]]:
    if schema.nesting and (parts := schema.nesting.open(values)):
        return [*((name, value) for name, value in values.items() if name not in parts), *_inside(parts)]
    return values.items()


def _inside(parts: Mapping[str, Part]) -> Iterator[tuple[str, Any]]:
    for part in parts.values():
        if part.members is not None:
            for member in part.members.values():
                yield from _inside(member.parts)
        elif not part.is_spread:
            yield part.field, part.value


def _is_code(value: Any) -> bool:
    """Like "ab-12", "AB 12" or 4006381333931. Prose has both spaces and small letters."""
    if type(value) is list and len(value) == 1:
        value = value[0]
    if type(value) is not str:
        return type(value) is int or (type(value) is float and value.is_integer())
    code = value.strip()
    return len(code) <= _LONGEST_CODE and "://" not in code and (" " not in code or code == code.upper())


def _words(key: str, values: Mapping[str, Any]) -> set[str]:
    """Of the values alone: a search for "price" shouldn't find every item that has the field."""
    texts: list[str] = []
    _add_texts(texts, [show_key(key), *values.values()])
    return words_of(" ".join(dict.fromkeys(texts)))


def _add_texts(texts: list[str], values: Iterable[Any]) -> None:
    for value in values:
        kind = type(value)
        if kind is str:
            texts.append(value)
        elif kind is dict or kind is list:
            _add_texts(texts, value.values() if kind is dict else value)
        elif kind is float or kind is bool:
            texts.append(str(value))
        elif value is not None and kind is not bytes:
            plain = codec.plain(value)
            _add_texts(texts, [plain if isinstance(plain, list | dict) else str(plain)])
