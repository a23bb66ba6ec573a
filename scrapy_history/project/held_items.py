"""The items that lie in an item's fields, however deep: their classes, and their values less the ignored."""

from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Mapping, MappingView, Set
from functools import lru_cache
from itertools import chain
from typing import Any

from scrapy_history.project.markers import field_names
from scrapy_history.project.nested_classes import DEEPEST, ignored_on
from scrapy_history.rules.values.codec import MAX_DEPTH
from scrapy_history.rules.values.fields import Schema
from scrapy_history.rules.values.objects import UNKNOWN, built_in_form

_PLAIN = frozenset({str, int, float, bool, type(None)})
_LISTS = (list, tuple, set, frozenset)
_BUILT_IN = frozenset({dict, *_LISTS})
_CONTAINERS = (Mapping, MappingView, Set, list, tuple, deque)


def held_in(values: Mapping[str, Any]) -> Iterable[tuple[str, type]]:
    """By dotted field, the item classes, and the dicts on the way to one."""
    return () if _PLAIN.issuperset(map(type, values.values())) else _held_in([values], 1)


def _held_in(records: list[Mapping[Any, Any]], depth: int) -> Iterator[tuple[str, type]]:
    columns = defaultdict(list)
    for record in records:
        for name, value in record.items():
            if type(value) not in _PLAIN and isinstance(name, str):
                columns[name].append(value)
    for name, column in columns.items():
        for kind, members in _by_class(column).items():
            inner = list(_held_in(members, depth + 1)) if depth < DEEPEST else []
            if inner or kind is not dict:
                yield from [(name, kind), *((f"{name}.{each}", found) for each, found in inner)]


def _by_class(values: list[Any]) -> dict[type, list[Mapping[Any, Any]]]:
    """The fields of the members, found through lists and labels."""
    found: dict[type, list[Mapping[Any, Any]]] = defaultdict(list)
    met: dict[int, Any] = {}
    is_outermost = True
    while _has_items(values):
        level, values = values, []
        for value in level:
            kind: type = type(value)
            if kind in _PLAIN or id(value) in met:
                continue
            met[id(value)], form = value, _form(value)
            if type(form) is dict and (_is_item(kind) or not _is_labelled(form, is_outermost)):
                found[kind if _is_item(kind) else dict].append(form)
            else:
                values += _inside(form)
        is_outermost = False
    return found


def _is_labelled(mapping: dict[Any, Any], is_outermost: bool) -> bool:
    """Whether it is like {"XL": Variant(), "S": False}, and not like {"name": "blue", "sizes": [Size()]}."""
    classes = Counter(kind for kind in map(type, mapping.values()) if _is_item(kind))
    if any(name in mapping for kind in classes for name in field_names(kind) or ()):
        return False
    if not is_outermost:
        return classes.total() == len(mapping)
    filled = [value for value in mapping.values() if type(value) is not bool and value is not None]
    if classes:
        return len(filled) == 1 or max(classes.values()) > 1
    # What is empty tonight may hold items tomorrow.
    return all(_has_items([value]) for value in filled if not (type(value) in _BUILT_IN and not value))


def _has_items(level: Collection[Any]) -> bool:
    """It goes level by level, so that plain data costs few steps in Python."""
    for _ in range(MAX_DEPTH):
        kinds = set(map(type, level)) - _PLAIN
        if any(map(_is_item, kinds)):
            return True
        if not (containers := set(filter(_is_container, kinds))):
            break
        distinct = {id(value): value for value in level if type(value) in containers}.values()
        level = list(chain.from_iterable(map(dict.values if containers == {dict} else _inside, distinct)))
    return False


def _inside(value: Any) -> Iterable[Any]:
    form = _form(value)
    return form.values() if type(form) is dict else form if type(form) in _LISTS else ()


def _form(value: Any) -> Any:
    kind: type = type(value)
    if kind in _BUILT_IN:
        return value
    return built_in_form(value) if _is_item(kind) or _is_container(kind) else UNKNOWN


@lru_cache(maxsize=512)
def _is_item(kind: type) -> bool:
    return bool(field_names(kind))


@lru_cache(maxsize=512)
def _is_container(kind: type) -> bool:
    return issubclass(kind, _CONTAINERS)


class _Fields(dict[Any, Any]):
    """What a frozen item becomes in a set."""

    __hash__ = object.__hash__  # type: ignore[assignment]


def without_ignored(values: Mapping[str, Any], schema: Schema) -> Mapping[str, Any]:
    """Each item inside loses what its own class ignores, also where no dotted name leads.

    A key stays whole, and so does a field that HISTORY_FIELDS gives another role.
    """
    if _PLAIN.issuperset(map(type, values.values())) or not _has_items(values.values()):
        return values
    overruled = [name for name, each in schema.fields.items() if each.role != "ignored" and not each.owner]

    def cleaned(name: str, value: Any) -> Any:
        kept = {each.rpartition(".")[2] for each in overruled if each.startswith(f"{name}.")}
        return _Cleaner(kept).clean(value, 0, False)

    return {
        name: value if type(value) in _PLAIN or name in schema.key_fields else cleaned(name, value)
        for name, value in values.items()
    }


class _Cleaner:
    def __init__(self, kept: Set[str]) -> None:
        self._kept = kept
        # Each value with its copy. Shared parts are copied once, and one that holds itself is refused later.
        self._met: dict[tuple[int, bool], tuple[Any, Any]] = {}

    def clean(self, value: Any, depth: int, in_set: bool) -> Any:
        if type(value) in _PLAIN or depth > MAX_DEPTH:
            return value
        if (place := (id(value), in_set)) not in self._met:
            self._met[place] = value, value
            self._met[place] = value, self._copy(value, depth + 1, in_set)
        return self._met[place][1]

    def _copy(self, value: Any, depth: int, in_set: bool) -> Any:
        kind: type = type(value)
        if type(form := _form(value)) in _LISTS:
            in_set |= isinstance(form, set | frozenset)
            return type(form)([self.clean(each, depth, in_set) for each in form])
        if type(form) is not dict:
            return value
        ignored = ignored_on(kind) - self._kept if _is_item(kind) else ()
        fields = {name: self.clean(each, depth, False) for name, each in form.items() if name not in ignored}
        return _Fields(fields) if in_set else fields
