"""The declarations that a dataset's runs support."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from scrapy_history.rules.guessing import shapes
from scrapy_history.rules.guessing.candidates import Key, Table
from scrapy_history.rules.guessing.choosing import first_key
from scrapy_history.rules.guessing.guess import ADDRESS, WHOLE_RECORD, Guess, show_path
from scrapy_history.rules.guessing.guesswork import Guesswork, why_key
from scrapy_history.rules.guessing.noise import NEARLY_ALL, Noise
from scrapy_history.rules.guessing.samples import Sample
from scrapy_history.rules.history.advice import count_of
from scrapy_history.rules.values.declaration import option_text
from scrapy_history.rules.values.fields import Schema
from scrapy_history.rules.values.normal_form import is_empty
from scrapy_history.rules.values.normalisers import NAMED, apply, as_text
from scrapy_history.rules.values.prices import Price

# What stands for a normaliser, and for a field, that HISTORY_FIELDS has no text for.
FUNCTION = "(function)"
REQUESTED = "(address)"
_MOST_VALUES = 200
_READS = {
    "price": "prices",
    "decimal": "numbers",
    "date": "dates",
    "datetime": "times",
    "url": "addresses",
}


@dataclass(frozen=True)
class Suggestion:
    """`declared` says that the field has this declaration already, and `paste` that it can be declared."""

    dataset: str
    field: str
    role: str
    normaliser: str | None
    reason: str
    declared: bool = False
    paste: bool = True


def suggest(dataset: str, declared: Schema, work: Guesswork, samples: Sequence[Sample]) -> list[Suggestion]:
    """`samples` are of the latest runs, oldest first. `work` has a key if the declared one won't do."""
    declared = declared.with_guess(Guess(inner_keys=work.inner_keys))
    key = work.key or Key(declared.key_parts)
    tables = [Table(sample, declared, work.guess) for sample in samples]
    rows_for_key = work.key is not None or declared.guesses_key
    if rows_for_key and _has_failed(key, tables):
        key = first_key(tables[-1]).key
    names = sorted({name for sample in samples for name in sample.fields} | set(declared.fields))
    changes = _count_changes(key, tables)
    mixed = _with_noisy_parts(declared, work)
    rows = list(_key(dataset, key, names)) if rows_for_key else []
    for name in (name for name in names if not (rows_for_key and name in key.fields)):
        values = [r.values.get(name) for sample in reversed(samples) for r in sample.records[:_MOST_VALUES]]
        reader = "unordered" if name in work.guess.unordered else _reader(name, values)
        own = declared.fields.get(name)
        if own is None and declared.nesting and name in declared.nesting.branches:
            continue  # its parts are declared
        if own is not None and (own.role != "key" or work.key is None or name in work.inner_keys):
            named = FUNCTION if callable(own.normaliser) else own.normaliser
            named = named and named + option_text(own.option)
            if named or own.role != "tracked" or not reader:
                reason = "as you declared it"
                rows.append(Suggestion(dataset, name, own.role, named, reason, True, named != FUNCTION))
                continue
        elif name in mixed:
            reason = (
                f"its part {mixed[name]} is noise, and is left out only while no field is declared tracked"
            )
            rows.append(Suggestion(dataset, name, "tracked", None, reason, paste=False))
            continue
        elif noise := [path for path in work.guess.noise if path[0] == name]:
            part = f"its part {show_path(noise[0])} is noise: " * (len(noise[0]) > 1)
            rows.append(Suggestion(dataset, name, "overwritten", None, part + work.noise[noise[0]].clause))
            continue
        if name == WHOLE_RECORD:
            continue
        count = changes[name]
        reason = f"it changed {count_of(count, 'time')}" if count else "it hasn't changed"
        reason = (
            f"{reason} in the last {len(samples)} runs" if samples[1:] else "one run shows no noise in it"
        )
        if not (count or declared.is_tracked(name) or name in declared.key_fields):
            rows.append(Suggestion(dataset, name, "overwritten", None, reason))
            continue
        if reader:
            reason += (
                f", and its values read as {_READS[reader]}" if reader in _READS else ", but for its order"
            )
        rows.append(Suggestion(dataset, name, "tracked", reader, reason, paste=not mixed))
    return sorted(rows, key=lambda row: ("key", "tracked", "overwritten", "ignored").index(row.role))


def _has_failed(key: Key, tables: Sequence[Table]) -> bool:
    """One run that lacks it may have had a broken selector."""
    fits = [table.fit(key) for table in tables[-2:]]
    return not fits[-1].is_tolerable and (fits[-1].clashes > 0 or not fits[0].is_tolerable)


def _with_noisy_parts(declared: Schema, work: Guesswork) -> dict[str, str]:
    """A media pipeline's results only follow its addresses."""
    paths = (path for path in work.guess.noise if path[1:] and work.noise[path] is not Noise.MEDIA)
    return {
        path[0]: show_path(path)
        for path in paths
        if declared.tracks_undeclared and path[0] not in declared.fields
    }


def _key(dataset: str, key: Key, names: Sequence[str]) -> Iterator[Suggestion]:
    if ADDRESS in key.fields and ADDRESS not in names:
        beside = "".join(f" with {name!r}" for name in key.fields if name != ADDRESS)
        reason = f"the page's address{beside} tells the items apart; to declare it, give them a `url` field"
        yield Suggestion(dataset, REQUESTED, "key", None, reason, paste=False)
    elif key.fields == (WHOLE_RECORD,):
        reason = (
            "no field or pair of fields is filled and unique; better declare three or more that are, "
            "or give each kind of item a class of its own"
        )
        yield Suggestion(dataset, WHOLE_RECORD, "key", None, reason)
    else:
        for name in key.fields:
            yield Suggestion(
                dataset, name, "key", "url" if name == ADDRESS and not key.fragment else None, why_key(key)
            )


def _count_changes(key: Key, tables: Sequence[Table]) -> Counter[str]:
    changes: Counter[str] = Counter()
    for old, new in pairwise(tables):
        for a, b in new.matches(old, key):
            changes.update(new.differing(old, a, b))
    return changes


def _reader(name: str, values: Sequence[Any]) -> str | None:
    """The named normaliser that reads nearly all of them, where it would make a difference."""
    filled = [value for value in values if not is_empty(value)]

    def read(normaliser: str) -> list[Any]:
        results = [result for result, was_read in (apply(NAMED[normaliser], v) for v in filled) if was_read]
        return results if len(results) >= NEARLY_ALL * len(filled) else []

    prices = read("price")
    if prices and (shapes.is_named_price(name) or any(isinstance(p, Price) and p.currency for p in prices)):
        return "price"
    texts = [as_text(value) for value in filled if isinstance(value, str | list)]
    if not texts or shapes.identifier_rank(name):
        return None
    if all(text.startswith(("http://", "https://")) for text in texts):
        return "url"
    if read("datetime"):
        return "datetime" if any(":" in text for text in texts) else "date"
    # A code may have a leading zero, and a version a trailing one, which a number would lose.
    is_code = shapes.is_numbering(name) or shapes.is_version(name)
    is_code |= any(text[0] in "0+" and text[1:2].isdigit() for text in texts)
    return "decimal" if read("decimal") and not is_code else None
