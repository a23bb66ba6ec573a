"""The normal form of a record's nested values, and what they turn out to hold."""

from collections.abc import Callable, Mapping
from typing import Any

from scrapy_history.rules.values import codec
from scrapy_history.rules.values.nesting import MEMBER_NAME, STRAYS, Nesting, Part, stored_members
from scrapy_history.rules.values.normal_form import TYPE_NAMES, is_empty, normal_json, object_json
from scrapy_history.rules.values.normalisers import as_text

Known = Mapping[str, Any] | None
# Given a field, its value, a stored normal form and its name there: the result, and whether it was read.
Normalise = Callable[[str, Any, Known, str], tuple[Any, bool]]


class NestedReading:
    """Of one record. `normal` has the JSON text of each part that is compared."""

    def __init__(
        self, nesting: Nesting, normalise: Normalise, parts: Mapping[str, Part], known: Known
    ) -> None:
        self._branches, self._normalise = nesting.branches, normalise
        self.types: dict[str, str] = {}
        self.unreadable: set[str] = set()
        self.nested: set[str] = set()
        self.unmatched: set[str] = set()
        self.filled = 0
        self.normal = self._parts(parts, known)

    def _parts(self, parts: Mapping[str, Part], known: Known) -> dict[str, str]:
        normal = {}
        text: str | None
        for name, part in parts.items():
            if part.has_strays:
                self.unmatched.add(part.field + STRAYS)
            if part.members is not None:
                text = self._members(part, stored_members(known and known.get(name)))
            elif part.is_spread:
                self.types.setdefault(part.field, "mapping")
                self.nested.add(part.field)
                self.filled += self._branches[part.field].counts_whole
                continue
            else:
                text = None if is_empty(part.value) else self._value(name, part, known)
            if text and part.is_compared:
                normal[name] = text
        return normal

    def _members(self, part: Part, known: Mapping[str, Mapping[str, Any]]) -> str:
        self.types[part.field] = "list"
        self.nested.add(part.field)
        texts = []
        for name, member in sorted((part.members or {}).items()):
            normal = self._parts(member.parts, known.get(name))
            texts.append(object_json(normal | {MEMBER_NAME: codec.scalar_json(name)}))
            if not member.is_matched:
                self.unmatched.add(part.field)
        self.filled += self._branches[part.field].counts_whole
        return f"[{','.join(texts)}]"

    def _value(self, name: str, part: Part, known: Known) -> str | None:
        field = part.field
        value, was_read = self._normalise(field, part.value, known, name)
        if part.role == "key":
            value = as_text(value)
        if not was_read:
            self.unreadable.add(field)
        kind = TYPE_NAMES.get(type(value), "other")
        if self.types.setdefault(field, kind) == "integer" and kind == "number":
            self.types[field] = kind
        # What is compared only because it doesn't fit is no sign that the extraction worked.
        branch = self._branches.get(field)
        self.filled += part.role == "tracked" and not (branch and branch.catches_misfits)
        return normal_json(value) if part.is_compared else None
