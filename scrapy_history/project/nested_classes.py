"""Item classes inside an item's fields, whose helpers declare what dotted names would."""

from collections.abc import Iterator, Mapping
from functools import lru_cache

from scrapy_history.errors import UsageError
from scrapy_history.project.markers import annotated_classes, declarations_on, field_names
from scrapy_history.rules.values.declaration import Declaration

# Classes that all name one another would have more dotted names than can be listed.
DEEPEST = 4

# By dotted field, the class that items have been seen to hold there.
Held = Mapping[str, type]


def all_declarations(
    item_class: type, overrides: Mapping[str, Declaration], held: Held
) -> dict[str, Declaration]:
    """The class's own, and those of the classes in its fields under their dotted names."""
    return dict(_declarations(item_class, "", (), overrides, held))


def has_helpers(item_class: type) -> bool:
    return bool(_read(item_class)[0])


def _declarations(
    item_class: type, prefix: str, outer: tuple[type, ...], overrides: Mapping[str, Declaration], held: Held
) -> Iterator[tuple[str, Declaration]]:
    own, annotated = _read(item_class)
    seen = {name.removeprefix(prefix): [kind] for name, kind in held.items() if name.startswith(prefix)}
    names = field_names(item_class)
    inner = {n: kinds for n, kinds in seen.items() if (n in names if names else "." not in n)} | annotated
    outer = (*outer, item_class)
    for name, classes in inner.items() if len(outer) <= DEEPEST else ():
        if _lets_in(overrides.get(prefix + name, own.get(name))):
            for each in (each for each in classes if each not in outer):
                yield from _declarations(each, f"{prefix}{name}.", outer, overrides, held)
    yield from ((prefix + name, declaration) for name, declaration in own.items())


@lru_cache(maxsize=512)
def _read(item_class: type) -> tuple[dict[str, Declaration], dict[str, list[type]]]:
    try:
        return declarations_on(item_class), annotated_classes(item_class)
    except UsageError as error:
        raise UsageError(f"{item_class.__module__}.{item_class.__qualname__}: {error}") from None


def _lets_in(holder: Declaration | None) -> bool:
    """Any other declaration of a field speaks for all of it."""
    return holder is None or (holder.role == "tracked" and holder.normaliser in (None, "unordered"))
