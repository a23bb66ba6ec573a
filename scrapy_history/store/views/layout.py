"""The names of a dataset's views and columns. Once given, a name and a column's place never change."""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count
from typing import NamedTuple

from scrapy_history.rules.values.codec import is_storable
from scrapy_history.store.field_types import Field, item_fields, member_fields, member_names

VIEWS = ("current", "archived", "versions", "changes")
# Only a dataset whose items have members has these.
VARIANT_VIEWS = ("variants", "variant_log")
# Goes up whenever the views' SQL changes, so that stores make them again.
REVISION = 3
OWN_COLUMNS = frozenset(
    """key version kind first_seen last_seen missing_since removed_at archived_at valid_from valid_to
    window_from removed run page_url page_host body_sha256 extractor record""".split()  # noqa: SIM905
)
_OWN_OF_MEMBERS = (
    "key",
    "version",
    "last_seen",
    "missing_since",
    "valid_from",
    "valid_to",
    "run",
    "field",
    "variant",
)
# PostgreSQL allows 1,600 columns, and cuts names at 63 bytes.
MOST_COLUMNS = 500
_LONGEST_STEM = 46


class ViewColumn(NamedTuple):
    """A nested field's `holder` is its list, or else the record's field that it lies in."""

    name: str
    field: str
    type: str
    tracked: bool
    holder: str | None = None


@dataclass(frozen=True)
class Layout:
    prefix: str
    columns: tuple[ViewColumn, ...] = ()
    made_for: str = ""
    lists: tuple[str, ...] = ()
    member_columns: tuple[ViewColumn, ...] = ()

    @property
    def kinds(self) -> tuple[str, ...]:
        return (*VIEWS, *VARIANT_VIEWS) if self.lists else VIEWS

    def view(self, kind: str) -> str:
        """No table or index has two underscores in a row, and no prefix has."""
        return f"{self.prefix}__{kind}"

    def to_json(self) -> str:
        return json.dumps([self.prefix, self.columns, self.made_for, self.lists, self.member_columns])

    @classmethod
    def from_json(cls, text: str) -> "Layout":
        prefix, columns, made_for, *later = json.loads(text)
        lists, of_members = later or ((), ())
        own, members = (tuple(ViewColumn(*column) for column in each) for each in (columns, of_members))
        return cls(prefix, own, made_for, tuple(lists), members)

    def with_fields(self, fields: Sequence[Field], keep_types: bool = False) -> "Layout":
        """`fields` include the nested ones. Of members, a normal form has the keys and the tracked fields."""
        fields = [field for field in fields if is_storable(field.name)]
        own, members = item_fields(fields), [f for f in member_fields(fields) if f.tracked or f.is_key]
        return replace(
            self,
            columns=_columns(self.columns, own, {f.name: f.name for f in own}, OWN_COLUMNS, keep_types),
            lists=tuple(sorted({*self.lists, *(f.name for f in fields if f.has_members and f.tracked)})),
            member_columns=_columns(
                self.member_columns, members, member_names(members), _OWN_OF_MEMBERS, keep_types
            ),
        )


def _columns(
    known: Sequence[ViewColumn],
    fields: Sequence[Field],
    names: Mapping[str, str],
    reserved: Iterable[str],
    keep_types: bool,
) -> tuple[ViewColumn, ...]:
    columns = {(c.field, c.type == "currency"): c for c in known}
    taken = {*reserved, *(column.name for column in known)}

    def put(field: Field, kind: str, wanted_name: str) -> None:
        place, holder = (field.name, kind == "currency"), field.member_of or field.holder
        if old := columns.get(place):
            columns[place] = old._replace(
                type=old.type if keep_types else kind, tracked=field.tracked, holder=holder
            )
        elif len(columns) < MOST_COLUMNS:
            taken.add(name := _free(wanted_name, taken.__contains__))
            columns[place] = ViewColumn(name, field.name, kind, field.tracked, holder)

    # A field whose name is fit for a column gets that name before any other can.
    for field in sorted(fields, key=lambda field: _stem(names[field.name], "field") != names[field.name]):
        kind = "number" if field.type in ("integer", "price") else field.type
        put(field, kind, _stem(names[field.name], "field"))
    for field in fields:
        if field.type == "price" and (amount := columns.get((field.name, False))):
            put(field, "currency", f"{amount.name}_currency")
    return tuple(columns.values())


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
