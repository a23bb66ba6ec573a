"""A record's tracked values one by one, and those in which two records differ.

A nested value has a name like `variants[XL].price` or `offer.price`, and a member one like `variants[XL]`.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from scrapy_history.rules.values.declaration import Declaration
from scrapy_history.rules.values.fields import Schema
from scrapy_history.rules.values.normal_form import is_empty, load_normal
from scrapy_history.rules.values.placing import Placed


class Side(NamedTuple):
    """A record: its values as scraped, their normal form, and the kind of file that it was imported from."""

    values: Mapping[str, Any]
    normal: Mapping[str, Any]
    origin: str | None = None


@dataclasses.dataclass(slots=True)
class Leaf:
    """A tracked value. `field` is the name that declarations and rules know it by.

    `beside` has the values of its member, if any, and those of its record.
    """

    field: str
    scraped: Any = None
    normal: Any = None
    declaration: Declaration | None = None
    beside: Sequence[Mapping[str, Any]] = dataclasses.field(default=(), compare=False, repr=False)


# By the name of each value that differs, what it was and what it became.
Differences = dict[str, tuple[Leaf, Leaf]]


def side_of(values: Mapping[str, Any], normal: str, origin: str | None = None) -> Side:
    return Side(values, load_normal(normal), origin)


def leaves(schema: Schema, side: Side) -> dict[str, Leaf]:
    """The tracked values that are filled, by name. A member that has none stands for itself."""
    if not schema.nesting:
        return {name: _flat_leaf(schema, side, name) for name in side.normal}
    placed = schema.placed(side.values, side.normal)
    filled = {
        name: each for name, each in sorted(placed.items()) if each.is_member or not is_empty(each.scraped)
    }
    with_content = {each.within for each in filled.values()}
    return {name: _leaf(schema, side, each) for name, each in filled.items() if name not in with_content}


def differences(schema: Schema, old: Side | None, new: Side | None) -> Differences:
    """Against no record, all that are filled differ. A member that comes or goes is one difference."""
    if old and new:
        changed = schema.changed_values(
            old.values, old.normal, new.values, new.normal, (old.origin, new.origin)
        )
        return {
            name: (
                _leaf(schema, old, was) if was else _nothing(schema, now),
                _leaf(schema, new, now) if now else _nothing(schema, was),
            )
            for name, (was, now) in changed.items()
        }
    found = leaves(schema, side) if (side := old or new) else {}
    return {
        name: (leaf, Leaf(leaf.field)) if old else (Leaf(leaf.field), leaf) for name, leaf in found.items()
    }


def _leaf(schema: Schema, side: Side, placed: Placed) -> Leaf:
    if placed.field == placed.holder and not placed.is_member:
        return _flat_leaf(schema, side, placed.field)
    normal = placed.scraped if placed.normal is None else placed.normal
    beside = placed.siblings or {}, side.values
    return Leaf(placed.field, placed.scraped, normal, schema.fields.get(placed.field), beside)


def _flat_leaf(schema: Schema, side: Side, name: str) -> Leaf:
    scraped = side.values.get(name)
    return Leaf(name, scraped, side.normal.get(name, scraped), schema.fields.get(name), (side.values,))


def _nothing(schema: Schema, other: Placed | None) -> Leaf:
    assert other
    return Leaf(other.field, declaration=None if other.is_member else schema.fields.get(other.field))
