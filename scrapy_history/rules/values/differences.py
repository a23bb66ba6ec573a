"""A record's tracked values one by one, and those in which two records differ."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from scrapy_history.rules.values.declaration import Declaration
from scrapy_history.rules.values.fields import Schema
from scrapy_history.rules.values.normal_form import load_normal


class Side(NamedTuple):
    """A record: its values as scraped, their normal form, and the kind of file that it was imported from."""

    values: Mapping[str, Any]
    normal: Mapping[str, Any]
    origin: str | None = None


class Leaf(NamedTuple):
    """A tracked value. `field` is the name that declarations and rules know it by."""

    field: str
    scraped: Any = None
    normal: Any = None
    declaration: Declaration | None = None


# By the name of each value that differs, what it was and what it became.
Differences = dict[str, tuple[Leaf, Leaf]]


def side_of(values: Mapping[str, Any], normal: str, origin: str | None = None) -> Side:
    return Side(values, load_normal(normal), origin)


def leaves(schema: Schema, side: Side) -> dict[str, Leaf]:
    """The tracked values that are filled, by name."""
    return {name: _leaf(schema, side, name) for name in side.normal}


def differences(schema: Schema, old: Side | None, new: Side | None) -> Differences:
    """Against no record, all that are filled differ."""
    if old and new:
        origins = old.origin, new.origin
        names = schema.changed_fields(old.values, old.normal, new.values, new.normal, origins)
        return {name: (_leaf(schema, old, name), _leaf(schema, new, name)) for name in names}
    found = leaves(schema, side) if (side := old or new) else {}
    return {
        name: (leaf, Leaf(leaf.field)) if old else (Leaf(leaf.field), leaf) for name, leaf in found.items()
    }


def _leaf(schema: Schema, side: Side, name: str) -> Leaf:
    scraped = side.values.get(name)
    return Leaf(name, scraped, side.normal.get(name, scraped), schema.fields.get(name))
