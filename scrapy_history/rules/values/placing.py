"""Where each tracked value stands in its record, under the name by which its change is told."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from scrapy_history.rules.values.nesting import Nesting, Part, stored_members


class Placed(NamedTuple):
    """A tracked value or a member, in its record.

    It lies in the record's field `holder`, and `within` a member, if any, whose values are its `siblings`.
    `normal` is None if the record's normal form lacks it.
    """

    field: str
    scraped: Any
    normal: Any
    holder: str
    within: str | None = None
    is_member: bool = False
    siblings: Mapping[str, Any] | None = None


def place(
    nesting: Nesting,
    name: str,
    part: Part,
    normal: Any,
    holder: str,
    within: str | None = None,
    siblings: Mapping[str, Any] | None = None,
) -> Iterator[tuple[str, Placed]]:
    if part.role != "tracked" or part.is_spread:
        return
    if part.members is None:
        yield name, Placed(part.field, part.value, normal, holder, within, siblings=siblings)
        return
    stored = stored_members(normal)
    for label, member in part.members.items():
        own, normals = f"{name}[{label}]", stored.get(label, {})
        shown = nesting.compared_of(part.field, member)
        yield own, Placed(part.field, shown, None, holder, within, is_member=True)
        values = member.part_values()
        for inner, each in member.parts.items():
            yield from place(nesting, f"{own}.{inner}", each, normals.get(inner), holder, own, values)
