"""Where the members are in a nested value: in lists, under labels like {"XL": {...}}, or in a mix of both."""

import json
from collections.abc import Callable, Iterator, Set
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from scrapy_history.rules.values.literals import read_literal
from scrapy_history.rules.values.normal_form import is_empty, normal_json

_LISTS = (list, tuple, set, frozenset)


class Listed(NamedTuple):
    """A member under its `labels`. The last `is_own` if it stands over this member and not over a list."""

    value: Any
    labels: tuple[Any, ...]
    is_own: bool


def content_of(value: Any) -> Any:
    """A mapping, or a list that has one. A table's cell holds them as JSON, or as Python prints them."""
    if isinstance(value, str) and value.startswith(("[", "{", "(")):
        text, value = value, read_literal(value)
        if value is None:
            with suppress(ValueError, RecursionError):
                value = json.loads(text)
    return _in_order(value) if _has_mapping(value) and not is_empty(value) else None


@dataclass(frozen=True)
class MemberFinder:
    """`names` are the members' declared fields. With `needs_names`, no other field of theirs is compared."""

    names: Set[str]
    is_keyed: bool
    needs_names: bool

    def listed(self, content: Any) -> list[Listed] | None:
        """None for a plain mapping."""
        if isinstance(content, dict) and not (self.is_keyed or self._is_labelled(content, True)):
            return None
        return list(self._walk(content, (), is_outermost=True))

    def _walk(
        self, value: Any, labels: tuple[Any, ...], is_own: bool = False, is_outermost: bool = False
    ) -> Iterator[Listed]:
        if isinstance(value, dict) and self._is_labelled(value, is_outermost):
            for label, inner in value.items():
                if not is_empty(inner):
                    yield from self._walk(inner, (*labels, label), is_own=True)
                elif not isinstance(inner, _LISTS):
                    yield Listed({}, (*labels, label), is_own=True)
        elif isinstance(value, _LISTS) and _has_mapping(value):
            for inner in _in_order(value):
                yield from () if is_empty(inner) else self._walk(inner, labels)
        else:
            yield Listed(value, labels, is_own)

    def changed(self, value: Any, change: Callable[[Any], Any], is_outermost: bool = True) -> Any:
        """A copy of the same shape, with what `change` makes of each member, or of a plain mapping."""
        if isinstance(value, dict) and self._is_labelled(value, is_outermost):
            return {label: self.changed(inner, change, False) for label, inner in value.items()}
        if isinstance(value, _LISTS) and _has_mapping(value):
            return [self.changed(inner, change, False) for inner in _in_order(value)]
        return change(value)

    def has_strays(self, members: list[Any]) -> bool:
        """Whether the declared fields are missing from a mapping among them, or from all of them."""
        if not self.needs_names:
            return False
        filled = [member for member in members if not is_empty(member)]
        mappings = [member for member in filled if isinstance(member, dict)]
        return not mappings or any(map(self.names.isdisjoint, mappings))

    def _is_labelled(self, mapping: dict[Any, Any], is_outermost: bool) -> bool:
        """Whether its names are its members', and no fields."""
        if not self.names.isdisjoint(mapping):
            return False
        if any(map(self._has_names, mapping.values())):
            return True
        are_mappings = all(isinstance(value, dict) or is_empty(value) for value in mapping.values())
        return is_outermost and self.is_keyed and (self.needs_names or are_mappings)

    def _has_names(self, value: Any) -> bool:
        if isinstance(value, dict):
            return not self.names.isdisjoint(value) or any(map(self._has_names, value.values()))
        return isinstance(value, _LISTS) and any(map(self._has_names, value))


def _has_mapping(value: Any) -> bool:
    return isinstance(value, dict) or (isinstance(value, _LISTS) and any(map(_has_mapping, value)))


def _in_order(value: Any) -> Any:
    if isinstance(value, set | frozenset):
        return sorted(value, key=lambda member: normal_json(member) or "")
    return value
