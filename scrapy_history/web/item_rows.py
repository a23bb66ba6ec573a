"""Items as the lines of a table: their labels, their keys, and their values in a few words."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from scrapy_history.rules.values import codec
from scrapy_history.rules.values.differences import Side
from scrapy_history.rules.values.field_paths import FieldPath, find_values
from scrapy_history.rules.values.labels import label_of
from scrapy_history.rules.values.normal_form import is_empty
from scrapy_history.rules.values.ranks import rank_of
from scrapy_history.rules.values.search_words import Term, has_terms, words_of
from scrapy_history.store.queries.item_search import ItemRow
from scrapy_history.web.words import clip, key_words, text_of

_LONGEST_KEY = 70
_LONGEST_CELL = 70
# What is kept of a long key: its start, and so much before and after each place where it differs.
_START, _BEFORE, _AFTER = 24, 14, 28
_NEAR = 8
_WORDS_BEFORE = 3
_FIELDS_QUOTED = 2


class Line(NamedTuple):
    item: ItemRow
    label: str | None
    key: str


def lines_of(rows: Sequence[ItemRow]) -> list[Line]:
    keys = [key_words(row.key) for row in rows]
    short = short_keys(keys)
    return [Line(row, label_of(row.values), short[key]) for row, key in zip(rows, keys, strict=True)]


def short_keys(keys: Sequence[str]) -> dict[str, str]:
    """A long key keeps the places where it parts from those most like it, or else its end."""
    ordered, short = sorted(set(keys)), {}
    for at, key in enumerate(ordered):
        partings = [_parting(key, other) for other in ordered[max(at - 1, 0) : at + 2] if other != key]
        spans = [(place - _BEFORE, place + _AFTER) for place in sorted(partings) if place >= _START]
        spans = spans or [(len(key) - _BEFORE - _AFTER, len(key))]
        short[key] = key if len(key) <= _LONGEST_KEY else _keep(key, [(0, _START), *spans])
    return short


def _parting(one: str, other: str) -> int:
    differing = (at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))


def _keep(text: str, spans: list[tuple[int, int]]) -> str:
    kept, done = "", 0
    for start, end in spans:
        # It is cut at a slash where one is near, so that a URL keeps whole names.
        if not start:
            end = text.find("/", end - _NEAR, end + _NEAR) + 1 or end
        elif (slash := text.find("/", start - _NEAR, start + _NEAR)) > 0:
            start = slash
        kept += f"…{text[start:end]}" if start > done + 1 else text[done:end]
        done = max(done, end)
    return kept + "…" * (done < len(text))


def cell(row: ItemRow, field: str) -> str:
    """A field of variants has each of its values once, the least first."""
    if field in row.values or "." not in field:
        return _short(text_of(row.values.get(field)))
    found = find_values(row.schema, Side(row.values, {}), FieldPath(field))
    leaves = sorted(
        (leaf for leaf, _ in found if not is_empty(leaf.scraped)), key=lambda x: rank_of(x.scraped)
    )
    return _short(" · ".join(dict.fromkeys(text_of(leaf.scraped) for leaf in leaves)))


def quoted_fields(line: Line, terms: Sequence[Term]) -> list[tuple[str, str]]:
    """Why it was found, where its label and key don't show that: fields, each from about a word that fits."""
    quoted: list[tuple[str, str]] = []
    left = _lacking(f"{line.label or ''} {line.key}", terms)
    for name, value in line.item.values.items():
        if not left or len(quoted) == _FIELDS_QUOTED:
            break
        text = " · ".join(_texts(codec.plain(value)))
        if (fewer := _lacking(text, left)) != left:
            quoted.append((name, _from_first_match(text.split(), left)))
            left = fewer
    return quoted


def _lacking(text: str, terms: Sequence[Term]) -> list[Term]:
    words = words_of(text)
    return [term for term in terms if not has_terms(words, [term])]


def _from_first_match(words: list[str], terms: list[Term]) -> str:
    low, high = 0, len(words)
    while high - low > 1:  # by halves, since a description may have thousands
        middle = (low + high) // 2
        low, high = (low, middle) if _lacking(" ".join(words[low:middle]), terms) != terms else (middle, high)
    start = max(low - _WORDS_BEFORE, 0)
    return "…" * bool(start) + _short(" ".join(words[start:]))


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _texts(member)
    elif value is not None:
        yield str(value)


def _short(text: str) -> str:
    return clip(" ".join(text[: 6 * _LONGEST_CELL].split()), _LONGEST_CELL)
