"""Naming the fields that a file lacks, each with the field of the file that may be meant."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches


def near_match(name: str, others: Collection[str]) -> str | None:
    folded = {other.casefold(): other for other in others}
    wanted = name.casefold()
    containing = [other for other in folded if wanted in other or (len(other) > 2 and other in wanted)]
    found = get_close_matches(wanted, containing or folded, 1, 0 if containing else 0.6)
    return folded[found[0]] if found else None


def name_lacking(names: Iterable[str], others: Collection[str]) -> str:
    return ", ".join(
        f"{name!r} (is it {near!r}?)" if (near := near_match(name, others)) else repr(name) for name in names
    )
