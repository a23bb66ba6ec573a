"""Item classes that no annotation names, and that only an item shows to lie in its fields.

The store remembers them after the item's own class, so that a night with no variants, a rebuild and an import
go by the same declarations.
"""

import json
import sys
from collections import defaultdict
from functools import reduce
from typing import Any

from scrapy_history.project.nested_classes import Held


def describe(item_class: type, held: Held) -> str | None:
    """Like `shop.items:Product {"variants": ["shop.items:Variant"]}`. None for a dict that holds none."""
    if not held:
        return None if item_class is dict else path_of(item_class)
    paths = defaultdict(list)
    for name, path in sorted((name, path_of(kind)) for name, kind in held):
        paths[name].append(path)
    return f"{path_of(item_class)} {json.dumps(paths)}"


def updated(held: Held, later: Held) -> Held:
    """A field has the classes that it was last seen with, or else those that it had."""
    names = {name for name, _ in later}
    found = {(name, kind) for name, kind in held if name not in names} | set(later)
    # A class that a mapping holds under its labels isn't also held by one of them.
    return {
        (name, kind) for name, kind in found if kind is dict or (name.rpartition(".")[0], kind) not in found
    }


def own_path(described: str | None) -> str:
    return (described or path_of(dict)).partition(" ")[0]


def held_of(described: str | None) -> Held:
    """Without those that the project no longer has."""
    paths = json.loads((described or "").partition(" ")[2] or "{}")
    return {(name, kind) for name in paths for path in paths[name] if (kind := loaded_class(path))}


def path_of(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def loaded_class(path: str) -> type | None:
    module, _, name = path.partition(":")
    found: Any = reduce(lambda on, part: getattr(on, part, None), name.split("."), sys.modules.get(module))
    return found if isinstance(found, type) else None
