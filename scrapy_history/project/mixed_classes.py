"""One set of declarations for a field whose members are of several classes.

A stored member has no class. So where the classes disagree on a name, the role that keeps the most wins.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from scrapy_history.project.markers import field_names
from scrapy_history.rules.values.declaration import Declaration

_BY_WHAT_IS_KEPT = ("key", "tracked", "overwritten", "ignored")


def merged(field: str, by_class: Mapping[type, Mapping[str, Declaration]]) -> dict[str, Declaration]:
    """`by_class` has each class's declarations, under their dotted names."""
    roles: dict[str, list[Declaration]] = defaultdict(list)
    for declared in by_class.values():
        for name, declaration in declared.items():
            roles[name].append(declaration)
    classes = {kind: names for kind in by_class if (names := field_names(kind))}
    choosy = [
        kind
        for kind in classes
        if any(each.owner == field and each.role == "tracked" for each in by_class[kind].values())
    ]
    for kind, names in classes.items():
        for name in {f"{field}.{each}" for each in names} - by_class[kind].keys():
            if kind in choosy:
                if name in roles:
                    roles[name].append(Declaration("overwritten", owner=field))
            elif choosy:  # whose helpers would leave it untracked
                roles[name].append(Declaration("tracked", optional=True, owner=field))
            elif all(each.role != "key" for each in roles.get(name, ())):
                roles.pop(name, None)
    found = {}
    for name, declarations in roles.items():
        kept = min(declarations, key=lambda each: _BY_WHAT_IS_KEPT.index(each.role))
        is_key = kept.role == "key" and kept.owner == field
        is_lacking = is_key and any(name not in by_class[kind] for kind in classes)
        found[name] = replace(kept, optional=True) if is_lacking else kept
    return found
