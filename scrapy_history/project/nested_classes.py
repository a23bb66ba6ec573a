"""Item classes inside an item's fields, whose helpers declare what dotted names would."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Set
from dataclasses import replace
from functools import lru_cache

from scrapy_history.errors import UsageError
from scrapy_history.project.markers import annotated_classes, declarations_on, field_names
from scrapy_history.project.mixed_classes import merged
from scrapy_history.rules.values.declaration import Declaration
from scrapy_history.rules.values.nesting import holders

# Classes that all name one another would have more dotted names than can be listed.
DEEPEST = 4

# Dotted fields, each with a class that items have been seen to hold there. A `dict` only leads on to others.
Held = Set[tuple[str, type]]


def all_declarations(
    item_class: type, overrides: Mapping[str, Declaration], held: Held
) -> dict[str, Declaration]:
    """The class's own, and those of the classes in its fields under their dotted names."""
    return dict(_declarations(item_class, "", (), overrides, held))


def _has_helpers(item_class: type) -> bool:
    return bool(_read(item_class)[0])


def with_helpers(held: Held) -> Held:
    """The fields that have a class with helpers, in them or below them."""
    fields = {each for name, kind in held if _has_helpers(kind) for each in (name, *holders(name))}
    return {(name, kind) for name, kind in held if name in fields}


def ignored_on(item_class: type) -> set[str]:
    return {name for name, declaration in _read(item_class)[0].items() if declaration.role == "ignored"}


def _declarations(
    item_class: type, prefix: str, outer: tuple[type, ...], overrides: Mapping[str, Declaration], held: Held
) -> Iterator[tuple[str, Declaration]]:
    own, annotated = _read(item_class)
    names, outer = field_names(item_class), (*outer, item_class)
    inner = [(name, kind) for name, kinds in annotated.items() for kind in kinds if kind not in outer]
    for field, kind in sorted(held, key=str):
        name = field.removeprefix(prefix)
        if field.startswith(prefix) and (name in names if names else "." not in name):
            inner.append((name, kind))
    by_field: dict[str, dict[type, dict[str, Declaration]]] = defaultdict(dict)
    for name, kind in dict.fromkeys(inner) if len(outer) <= DEEPEST else ():
        holder = overrides.get(prefix + name, own.get(name))
        if holder is None or holder.role not in ("key", "ignored"):
            has_a_say = _lets_in(holder) and (kind is dict or kind not in outer)
            found = _declarations(kind, f"{prefix}{name}.", outer, overrides, held)
            by_field[prefix + name][kind] = {f: d for f, d in found if has_a_say or d.role == "ignored"}
    for field, by_class in by_field.items():
        yield from merged(field, by_class).items()
    yield from ((prefix + name, replace(each, owner=prefix[:-1] or None)) for name, each in own.items())


@lru_cache(maxsize=512)
def _read(item_class: type) -> tuple[dict[str, Declaration], dict[str, list[type]]]:
    try:
        return declarations_on(item_class), annotated_classes(item_class)
    except UsageError as error:
        raise UsageError(f"{item_class.__module__}.{item_class.__qualname__}: {error}") from None


def _lets_in(holder: Declaration | None) -> bool:
    """Any other declaration of a field speaks for all of it, but for what is ignored there."""
    return holder is None or (holder.role == "tracked" and holder.normaliser in (None, "unordered"))
