"""A field's values in a record, tracked or not: its only one, or one for each variant."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from scrapy_history.rules.values.differences import Leaf, Side
from scrapy_history.rules.values.fields import Schema
from scrapy_history.rules.values.nesting import Part, stored_members
from scrapy_history.rules.values.normal_form import is_empty
from scrapy_history.rules.values.normalisers import apply

# Each list on the way to a value, with the name of its member: (("colours", "blue"), ("colours.sizes", "L")).
Members = tuple[tuple[str, str], ...]

_MEMBER = re.compile(r'\[((?:"(?:[^"\\]|\\.)*"|[^\]])*)\]')


class FieldPath(NamedTuple):
    """`variants[XL].price` is the field `variants.price`, in `only` one member."""

    field: str
    only: Members = ()


class Found(NamedTuple):
    leaf: Leaf
    members: Members


def parse_path(name: str) -> FieldPath:
    pieces = _MEMBER.split(name)
    only = (("".join(pieces[:at:2]), pieces[at]) for at in range(1, len(pieces), 2))
    return FieldPath("".join(pieces[::2]), tuple(only))


def find_values(schema: Schema, side: Side, path: FieldPath) -> list[Found]:
    """A record or a member that lacks the field has an empty value."""
    field, declared = path.field, schema.fields.get(path.field)
    normalises = declared is not None and declared.role == "tracked" and declared.normaliser is not None

    def walk(
        parts: Mapping[str, Part], values: Mapping[str, Any], stored: Mapping[str, Any], members: Members
    ) -> Iterator[Found]:
        for name, part in parts.items():
            if part.members is not None and field.startswith(f"{part.field}."):
                normals = stored_members(stored.get(name))
                for label, member in part.members.items():
                    way = (*members, (part.field, label))
                    yield from walk(member.parts, member.part_values(), normals.get(label, {}), way)
                return
        name = next((name for name, part in parts.items() if part.field == field), field)
        scraped = normal = parts[name].value if name in parts else None if members else values.get(name)
        if declared and normalises and not is_empty(scraped):
            # Only the project can call a normaliser of its own, so that one's result is taken from the store.
            normal = apply(declared.named, scraped)[0] if declared.named else stored.get(name, scraped)
        yield Found(Leaf(field, scraped, normal, declared, (values, side.values)), members)

    parts = schema.nesting.open(side.values) if schema.nesting and "." in field else {}
    return [each for each in walk(parts, side.values, side.normal, ()) if set(path.only) <= set(each.members)]
