"""Item classes that no annotation names, and that only an item shows to lie in its fields.

The store remembers them after the item's own class, so that a night with no variants, a rebuild and an import
go by the same declarations.
"""

import json
import sys
from collections.abc import Iterator, Mapping
from functools import lru_cache, reduce
from typing import Any

from scrapy_history.project.markers import field_names
from scrapy_history.project.nested_classes import DEEPEST, Held, has_helpers
from scrapy_history.rules.values.objects import fields_of

_PLAIN = frozenset({str, int, float, bool, type(None)})


def held_in(values: Mapping[str, Any], outer: tuple[type, ...]) -> Iterator[tuple[str, type]]:
    """Those with helpers, and those on the way to one. A list's first member speaks for it, to be quick."""
    if _PLAIN.issuperset(map(type, values.values())) or len(outer) > DEEPEST:
        return
    for name, value in values.items():
        members = (
            value.values() if type(value) is dict else value if type(value) in (list, tuple) else [value]
        )
        member = next((each for each in members if each is not None), None)
        kind: type = type(member)
        if _has_fields(kind) and kind not in outer and isinstance(name, str):
            inner = [(f"{name}.{each}", found) for each, found in held_in(fields_of(member), (*outer, kind))]
            if inner or has_helpers(kind):
                yield from [(name, kind), *inner]


@lru_cache(maxsize=512)
def _has_fields(kind: type) -> bool:
    return bool(field_names(kind))


def describe(item_class: type, held: Held) -> str | None:
    """Like `shop.items:Product {"variants": "shop.items:Variant"}`. None for a dict that holds none."""
    if held:
        paths = {name: path_of(kind) for name, kind in held.items()}
        return f"{path_of(item_class)} {json.dumps(paths, sort_keys=True)}"
    return None if item_class is dict else path_of(item_class)


def own_path(described: str | None) -> str:
    return (described or path_of(dict)).partition(" ")[0]


def held_of(described: str | None) -> dict[str, type]:
    """Without those that the project no longer has."""
    paths = json.loads((described or "").partition(" ")[2] or "{}")
    return {name: kind for name, path in paths.items() if (kind := loaded_class(path))}


def path_of(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def loaded_class(path: str) -> type | None:
    module, _, name = path.partition(":")
    found: Any = reduce(lambda on, part: getattr(on, part, None), name.split("."), sys.modules.get(module))
    return found if isinstance(found, type) else None
