"""The keys that could tell a sample's items apart, best first."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from enum import IntEnum, auto
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

from scrapy_history.rules.guessing import shapes
from scrapy_history.rules.guessing.guess import ADDRESS, WHOLE_RECORD, Guess
from scrapy_history.rules.guessing.samples import Sample, Sampled
from scrapy_history.rules.history.verdicts import UNKEYED_SHARE
from scrapy_history.rules.times import DAY, MINUTE, SECOND
from scrapy_history.rules.values.fields import Schema
from scrapy_history.rules.values.normal_form import normal_json
from scrapy_history.rules.values.normalisers import as_text

# Of a wide record's fields, the best so many are tried in pairs.
_MOST_PAIRED = 20
Parts = tuple[str, ...]


class Key(NamedTuple):
    fields: tuple[str, ...] = (ADDRESS,)
    fragment: bool = False

    @property
    def is_identifier(self) -> bool:
        """Whether it is made to identify, so that a new value means a new item."""
        return all(name == ADDRESS or shapes.identifier_rank(name) for name in self.fields)

    @property
    def is_own_identifier(self) -> bool:
        """As `id` and `sku` are, while `seller_id` may be that of something else."""
        rank = shapes.identifier_rank(self.fields[0])
        return len(self.fields) == 1 and rank is not None and not rank[0]


class Fit(NamedTuple):
    """`clashes` are records that share their key with a different one, and `on_one_page` if any did there."""

    keyless: int
    clashes: int
    on_one_page: bool
    total: int

    @property
    def is_perfect(self) -> bool:
        return not (self.keyless or self.clashes)

    @property
    def is_tolerable(self) -> bool:
        return self.keyless + self.clashes <= UNKEYED_SHARE * (self.total - self.clashes)


class Table:
    """A sample as columns of text, without the noise that `guess` names."""

    def __init__(self, sample: Sample, declared: Schema, guess: Guess) -> None:
        # Not with_guess(): noise in fields that aren't tracked makes no versions, but would mislead a choice.
        schema = Schema(declared.fields, guess=replace(guess, key=(ADDRESS,)))
        self.sample, self._schema = sample, schema
        self.records = sample.records
        self._values = [schema.without_noise(record.values) for record in self.records]
        self._columns: dict[tuple[str, bool], list[str]] = {}
        self._fits: dict[Key, Fit] = {}

    @cached_property
    def contents(self) -> list[frozenset[tuple[str, str]]]:
        return [
            frozenset((name, text) for name, value in values.items() if (text := normal_json(value)))
            for values in self._values
        ]

    def column(self, name: str, fragment: bool = False) -> list[str]:
        fragment &= name == ADDRESS
        if (name, fragment) not in self._columns:
            self._columns[name, fragment] = [self._cell(n, name, fragment) for n in range(len(self.records))]
        return self._columns[name, fragment]

    def _cell(self, row: int, name: str, fragment: bool) -> str:
        if name == ADDRESS:
            return self._schema.address_of(self._values[row], self.records[row].address, fragment)
        return (
            repr(sorted(self.contents[row])) if name == WHOLE_RECORD else as_text(self._values[row].get(name))
        )

    def rows_by(self, key: Key) -> dict[Parts, list[int]]:
        rows = defaultdict(list)
        for row, parts in enumerate(zip(*(self.column(n, key.fragment) for n in key.fields), strict=True)):
            if all(parts):
                rows[parts].append(row)
        return rows

    def fit(self, key: Key) -> Fit:
        if key not in self._fits:
            groups = self.rows_by(key).values()
            keyless, clashes, on_one_page = len(self.records) - sum(map(len, groups)), 0, False
            for rows in (rows for rows in groups if len(rows) > 1):
                clashes += len({self.contents[row] for row in rows}) - 1
                sightings = {(self.records[row].page, self.contents[row]) for row in rows}
                on_one_page |= len(sightings) > len({page for page, _ in sightings})
            self._fits[key] = Fit(keyless, clashes, on_one_page, len(groups) + clashes + keyless)
        return self._fits[key]

    def matches(self, earlier: "Table", key: Key) -> list[tuple[int, int]]:
        """The rows, there and here, that the key takes for one item."""
        old, new = earlier._distinct(key), self._distinct(key)
        return [(old[parts], row) for parts, row in new.items() if parts in old]

    def differing(self, earlier: "Table", old: int, new: int) -> set[str]:
        """The fields in which that row there and this one here differ."""
        return {name for name, _ in earlier.contents[old] ^ self.contents[new]}

    def _distinct(self, key: Key) -> dict[Parts, int]:
        return {
            parts: rows[0]
            for parts, rows in self.rows_by(key).items()
            if len(rows) == 1 or len({self.contents[row] for row in rows}) == 1
        }

    @cached_property
    def counters(self) -> set[str]:
        return {name for name in self.sample.fields if shapes.is_counter(self.column(name))}

    @cached_property
    def varying(self) -> set[str]:
        """The fields that say something of an item: not the same in all, and no position."""
        values = Counter(name for name, _ in frozenset().union(*self.contents))
        return {name for name, count in values.items() if count > 1} - self.counters

    def candidates(self) -> Iterator[Key]:
        """An identifier that a few records share or lack is still better than a text that may be edited."""
        routed = any("#/" in url or "#!" in url for url in self.column(ADDRESS, fragment=True))
        addresses = [Key(fragment=True)] if routed else [Key(), Key(fragment=True)]
        ranks = self._ranks()
        singles = [Key((name,)) for name, rank in ranks.items() if rank.stands_alone]
        named = [key for key in singles if key.is_identifier]
        plain = [key for key in singles if not key.is_identifier]
        near = [key for key in addresses if not self.fit(key).on_one_page] + named
        near = [key for key in near if self.fit(key).is_tolerable]
        yield from self._perfect(addresses + named)
        for key in (key for key in near if key in named and self.fit(key).on_one_page):
            yield from self._perfect(self._pairs(ranks, routed, key.fields))
        yield from near
        yield from self._perfect(plain)
        yield from self._perfect(self._pairs(ranks, routed))
        yield from self._perfect(
            [Key((name,)) for name, rank in ranks.items() if rank.kind is _Kind.QUANTITY]
        )
        yield from (key for key in (*addresses, *plain) if self.fit(key).is_tolerable)
        yield from (key for key in self._pairs(ranks, routed) if self.fit(key).is_tolerable)

    def _perfect(self, keys: Collection[Key]) -> Iterator[Key]:
        return (key for key in keys if self.fit(key).is_perfect)

    def _pairs(self, ranks: dict[str, "_Rank"], fragment: bool, holding: Collection[str] = ()) -> list[Key]:
        """Of fields that don't do alone. Items move from one listing to the next, so its address is last."""
        names = [name for name in ranks if not self.fit(Key((name,))).is_perfect][:_MOST_PAIRED]
        is_own = 10 * len({record.page for record in self.records}) > len(self.records)
        names.insert(0 if is_own else len(names), ADDRESS)
        pairs = sorted(combinations(names, 2), key=lambda pair: sum(map(names.index, pair)))
        return [
            Key(tuple(sorted(pair)), fragment and ADDRESS in pair)
            for pair in pairs
            if set(holding) <= set(pair) and all(len(set(self.column(name))) > 1 for name in pair)
        ]

    def _ranks(self) -> dict[str, "_Rank"]:
        """A field that has a declaration has another role."""
        names = (n for n in self.sample.fields if n not in (ADDRESS, WHOLE_RECORD, *self._schema.fields))
        ranks = {name: rank for name in names if (rank := self._rank(name))}
        return dict(sorted(ranks.items(), key=lambda entry: entry[1]))

    def _rank(self, name: str) -> "_Rank | None":
        """None for a structure, a price, a position or what may be the time of scraping."""
        texts = [text for text in self.column(name) if text]
        if len(texts) < (1 - UNKEYED_SHARE) * len(self.records) or any(map(_is_structure, self._raw(name))):
            return None
        size = sum(map(len, texts)) // len(texts)
        if identifier := shapes.identifier_rank(name):
            return _Rank(_Kind.IDENTIFIER, (all(map(shapes.is_uuid, texts)), *identifier), size)
        if shapes.is_position(texts) or all(self._may_be_now(value) for value in self._raw(name)):
            return None
        kind = _kind_of(name, texts[:50])
        return None if kind is None else _Rank(kind, (), size)

    def are_links(self, key: Key) -> bool:
        return all(shapes.is_link(text) for name in key.fields for text in self.column(name) if text)

    def are_tokens(self, key: Key) -> bool:
        return any(all(map(shapes.is_token, self.column(name))) for name in key.fields)

    def _raw(self, name: str) -> Iterator[Any]:
        return (values[name] for values in self._values if values.get(name) is not None)

    def _may_be_now(self, value: Any) -> bool:
        """On any clock, in any zone."""
        value = value[0] if isinstance(value, list) and value else value
        moment = shapes.moment_of(value, self.sample.started_at)
        if moment is None or not moment % MINUTE:
            return False
        return bool(moment % SECOND) or abs(moment - self.sample.started_at) <= DAY + self.sample.duration


class _Kind(IntEnum):
    """Best first."""

    IDENTIFIER = auto()
    CODE = auto()
    LABEL = auto()
    TEXT = auto()
    DATE = auto()
    NUMBER = auto()
    QUANTITY = auto()


class _Rank(NamedTuple):
    kind: _Kind
    among_identifiers: tuple[int, ...]
    size: int

    @property
    def stands_alone(self) -> bool:
        """A number that happens to be unique may be a count or a price."""
        return self.kind < _Kind.NUMBER


def _kind_of(name: str, texts: list[str]) -> _Kind | None:
    def most(holds: Callable[[str], object]) -> bool:
        return 2 * sum(bool(holds(text)) for text in texts) > len(texts)

    if shapes.is_numbering(name) or all(map(shapes.is_link, texts)):
        return _Kind.CODE
    if shapes.is_named_price(name):
        return None
    if most(lambda text: shapes.amount_of(text) is not None):
        return _Kind.NUMBER if all(text.isdigit() for text in texts) else None
    if shapes.is_label(name):
        return _Kind.LABEL
    if most(shapes.moment_of):
        return _Kind.DATE
    if shapes.is_quantity(texts):
        return None if most(shapes.has_currency) else _Kind.QUANTITY
    return None if most(lambda text: len(text) < 20 and shapes.has_currency(text)) else _Kind.TEXT


def _is_structure(value: Any) -> bool:
    if isinstance(value, list | tuple | set | frozenset):
        return len(value) > 1 or any(map(_is_structure, value))
    return isinstance(value, dict)


def by_order(earlier: Table, later: Table) -> Iterator[tuple[Sampled, Sampled]]:
    """With no key to go by: one body gives its items in one order."""
    old: dict[tuple[int, object], list[Sampled]] = defaultdict(list)
    new = old.copy()
    for found, table in ((old, earlier), (new, later)):
        for record in table.records:
            found[record.page, record.input].append(record)
    for (page, given), records in new.items():
        if given is not None and len(old[page, given]) == len(records):
            yield from zip(old[page, given], records, strict=True)
