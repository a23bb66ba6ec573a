"""The names of a dataset's views and columns. Once given, a name and a column's place never change."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count
from typing import NamedTuple

from scrapy_history.rules.values.codec import is_storable
from scrapy_history.store.field_types import Field

VIEWS = ("current", "archived", "versions", "changes")
# Goes up whenever the views' SQL changes, so that stores make them again.
REVISION = 2
OWN_COLUMNS = frozenset(
    """key version kind first_seen last_seen missing_since removed_at archived_at valid_from valid_to
    window_from removed run page_url page_host body_sha256 extractor record""".split()  # noqa: SIM905
)
# PostgreSQL allows 1,600 columns, and cuts names at 63 bytes.
MOST_COLUMNS = 500
_LONGEST_STEM = 46


class ViewColumn(NamedTuple):
    name: str
    field: str
    type: str
    tracked: bool


@dataclass(frozen=True)
class Layout:
    prefix: str
    columns: tuple[ViewColumn, ...] = ()
    made_for: str = ""

    def view(self, kind: str) -> str:
        """No table or index has two underscores in a row, and no prefix has."""
        return f"{self.prefix}__{kind}"

    def to_json(self) -> str:
        return json.dumps([self.prefix, self.columns, self.made_for])

    @classmethod
    def from_json(cls, text: str) -> "Layout":
        prefix, columns, made_for = json.loads(text)
        return cls(prefix, tuple(map(ViewColumn._make, columns)), made_for)

    def with_fields(self, fields: Sequence[Field], keep_types: bool = False) -> "Layout":
        columns = {(c.field, c.type == "currency"): c for c in self.columns}
        taken = {*OWN_COLUMNS, *(column.name for column in self.columns)}

        def put(field: Field, kind: str, wanted_name: str) -> None:
            place = (field.name, kind == "currency")
            if old := columns.get(place):
                columns[place] = old._replace(type=old.type if keep_types else kind, tracked=field.tracked)
            elif len(columns) < MOST_COLUMNS:
                taken.add(name := _free(wanted_name, taken.__contains__))
                columns[place] = ViewColumn(name, field.name, kind, field.tracked)

        fields = [field for field in fields if is_storable(field.name)]
        # A field whose name is fit for a column gets that name before any other can.
        for field in sorted(fields, key=lambda field: _stem(field.name, "field") != field.name):
            kind = "number" if field.type in ("integer", "price") else field.type
            put(field, kind, _stem(field.name, "field"))
        for field in fields:
            if field.type == "price" and (amount := columns.get((field.name, False))):
                put(field, "currency", f"{amount.name}_currency")
        return replace(self, columns=tuple(columns.values()))


def new_layout(dataset: str, is_taken: Callable[[Layout], bool]) -> Layout:
    stem = _stem(dataset, "dataset")
    if re.match(r"(sqlite|pg)(_|$)", stem):  # the databases keep these for themselves
        stem = _stem(f"dataset_{stem}", "")
    return Layout(_free(stem, lambda prefix: is_taken(Layout(prefix))))


def _stem(name: str, fallback: str) -> str:
    words = re.findall(r"[^\W_]+", name.lower())
    if not words or words[0][0].isdigit():
        words.insert(0, fallback)
    return "_".join(words).encode()[:_LONGEST_STEM].decode(errors="ignore").rstrip("_")


def _free(stem: str, is_taken: Callable[[str], bool]) -> str:
    return next(name for name in chain([stem], (f"{stem}_{n}" for n in count(2))) if not is_taken(name))
