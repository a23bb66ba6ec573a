"""Several datasets, merged on a shared field into one record for each of its values."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from typing import Any

from scrapy_history.errors import UsageError
from scrapy_history.exporting.export_rows import sorted_on_disk
from scrapy_history.exporting.history_tables import Table
from scrapy_history.exporting.shape import Namer, Shape, cells
from scrapy_history.exporting.writers import Column
from scrapy_history.rules.values.matching import field_matcher
from scrapy_history.rules.values.normal_form import is_empty
from scrapy_history.store.field_types import Field

_NUMBERS = ("integer", "number", "price")  # each can hold those before it

# Where an item comes from, and its values.
_Entry = tuple[dict[str, Any], dict[str, Any]]


@dataclass(frozen=True)
class CurateResult:
    """The items left out, by dataset: `unmatched` lack a value to match on, and `duplicates` repeat one."""

    path: str
    rows: int
    unmatched: dict[str, int]
    duplicates: dict[str, int]


class Merge:
    """`shapes` is in the order of precedence, and `prefer` puts a dataset first for single fields."""

    def __init__(
        self, shapes: Mapping[str, Shape], on: str, match: str | None, prefer: Mapping[str, str]
    ) -> None:
        self._shapes, self._on = shapes, on
        self._matchers = {name: field_matcher(shape.schema, on, match) for name, shape in shapes.items()}
        self._fields = _merged_fields([f for s in shapes.values() for f in s.fields if f.name != on])
        self._orders = {name: [first, *shapes] for name, first in prefer.items()}
        self.unmatched: Counter[str] = Counter()
        self.duplicates: Counter[str] = Counter()
        for name, shape in shapes.items():
            if on not in (names := [field.name for field in shape.fields]):
                raise UsageError(f"The dataset {name} has no field {on!r}. It has: {', '.join(names)}.")
        for name, first in prefer.items():
            if first not in shapes or all(f.name != name or name == on for f in shapes[first].fields):
                raise UsageError(
                    f"--prefer {name}={first} must name a field and a merged dataset that has it."
                )

    def table(self, at: int | None) -> Table:
        namer = Namer([Field(self._on, "text"), *self._fields])
        groups = groupby(sorted_on_disk(self._entries(at)), itemgetter(0))
        rows = (self._row(value, map(itemgetter(1), group)) for value, group in groups)
        return [*namer.field_columns(), *namer.own([Column("sources", "json")])], rows

    def _entries(self, at: int | None) -> Iterator[tuple[str, _Entry]]:
        for name, shape in self._shapes.items():
            for item, typed in shape.items(at):
                if value := self._matchers[name](typed.get(self._on)):
                    yield value, ({"dataset": name, "key": item.key, "version": item.version}, typed)
                else:
                    self.unmatched[name] += 1

    def _row(self, value: str, entries: Iterator[_Entry]) -> list[Any]:
        offers: dict[str, _Entry] = {}
        for entry in entries:
            if offers.setdefault(name := entry[0]["dataset"], entry) is not entry:
                self.duplicates[name] += 1
        values, sources = {}, {}
        for field in self._fields:
            for source, typed in (offers[n] for n in self._orders.get(field.name, offers) if n in offers):
                if not is_empty(typed.get(field.name)):
                    values[field.name], sources[field.name] = typed[field.name], source
                    break
        return [value, *cells(self._fields, values), sources]


def _merged_fields(fields: Sequence[Field]) -> list[Field]:
    kinds: dict[str, set[str]] = {}
    for field in fields:
        kinds.setdefault(field.name, set()).add(field.type)
    return [Field(name, _common_type(found)) for name, found in kinds.items()]


def _common_type(kinds: set[str]) -> str:
    if "price" in kinds or kinds.issubset(_NUMBERS):
        return max(kinds.intersection(_NUMBERS), key=_NUMBERS.index)
    return kinds.pop() if len(kinds) == 1 else "text"
