"""Two sets of values, compared field by field."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from scrapy_history.rules.values.text_diff import Differ, Piece, shorten
from scrapy_history.store.queries.version_list import ComparedVersion, Version
from scrapy_history.web.words import number_in, percent, text_of

# Shorter values read best whole: the old one struck out, then the new.
_SHORT = 24
_MOST = 1500


class Field(NamedTuple):
    name: str
    changed: bool
    pieces: list[Piece]
    movement: str = ""


def compare(differ: Differ, old: Mapping[str, Any] | None, new: Mapping[str, Any]) -> list[Field]:
    before = new if old is None else old
    return [field(differ, name, before.get(name), new.get(name)) for name in {**new, **before}]


def fields_of_version(
    differ: Differ, before: Version | None, version: Version, most: int = _MOST
) -> list[Field]:
    """The changed first. Values that were compared as equal are no change, however they were spelled."""
    if before is None:
        return compare(differ, None, version.values)
    changed = version.changed if isinstance(version, ComparedVersion) else None
    fields = []
    for name in {**version.values, **before.values}:
        old, new = before.normalised.get(name), version.normalised.get(name)
        if changed is not None and name not in changed:
            old = new
        was = (version if repr(old) == repr(new) else before).values.get(name)
        fields.append(
            field(differ, name, was, version.values.get(name), most)._replace(movement=_movement(old, new))
        )
    return sorted(fields, key=lambda each: not each.changed)


def field(differ: Differ, name: str, old: Any, new: Any, most: int = _MOST) -> Field:
    before, after = text_of(old), text_of(new)
    if before == after:
        return Field(name, False, shorten([Piece("same", after)] if after else [], min(most // 4, 150)))
    if max(len(before), len(after)) <= _SHORT or not (before and after):
        pieces = [Piece("old", before or "(empty)"), Piece("new", after or "(empty)")]
    else:
        pieces = differ.words(before, after)
    return Field(name, True, shorten(pieces, min(120, max(most // 25, 30)), most))


def _movement(old: Any, new: Any) -> str:
    before, after = number_in(old), number_in(new)
    if not (before and after and before[0] > 0 and before[1] == after[1] and before != after):
        return ""
    share = after[0] / before[0] - 1
    return f"{'up' if share > 0 else 'down'} {percent(abs(share))}"
