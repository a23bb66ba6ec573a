"""Telling a start request that has only got a new token from one that asks for something else."""

import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping
from typing import NamedTuple

from scrapy_history.rules.http.url_forms import parameters_of, path_of
from scrapy_history.rules.http.urls import origin_of

# A part of a path that may be a token, a date or a build's id.
_TOKEN = re.compile(r"/(?:[^/]*\d[^/]*|[^/]{16,}(?=/))")


class Start(NamedTuple):
    """A start request, and the number of items that it reaches. `roams`: its address has varied before."""

    method: str
    url: str
    items: int = 0
    roams: bool = False

    @property
    def form(self) -> Hashable:
        origin = origin_of(self.url)
        return (
            self.method,
            origin,
            _TOKEN.sub("/*", path_of(self.url)[len(origin) :]),
            parameters_of(self.url),
        )


def pair_by_items(
    fresh: Mapping[int, Start], lapsed: Mapping[int, Start], shared: Mapping[tuple[int, int], int]
) -> dict[int, int]:
    """Maps new pages to those that they carry on. `shared` counts the items that both of a pair reach.

    Another address may be a filter, so there the two must each have most of the other's items.
    """
    pairs: dict[int, int] = {}
    taken = set()
    for (page, earlier), count in sorted(shared.items(), key=lambda entry: (-entry[1], entry[0])):
        new, old = fresh[page], lapsed[earlier]
        whole = new.items if new.url == old.url or old.roams else max(new.items, old.items)
        if new.form == old.form and 2 * count > whole and page not in pairs and earlier not in taken:
            pairs[page] = earlier
            taken.add(earlier)
    return pairs


def pair_the_rest(
    fresh: Mapping[int, Start], lapsed: Mapping[int, Start], kept: Collection[Hashable], renewed: bool
) -> dict[int, int]:
    """Those that reached nothing, as on a night that failed, or all where others are known to be `renewed`.

    `kept` has the forms of unchanged requests. A new token changes every request of its form, which a list of
    addresses that gains one doesn't.
    """
    sides: dict[Hashable, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for side, starts in enumerate((fresh, lapsed)):
        for page, start in sorted(starts.items(), key=lambda entry: (entry[1].url, entry[0])):
            sides[start.form][side].append(page)
    return {
        page: earlier
        for form, (new, old) in sides.items()
        if len(new) == len(old) and form not in kept
        for page, earlier in zip(new, old, strict=True)
        if (renewed or not fresh[page].items) and _may_be_one(fresh[page], lapsed[earlier], renewed)
    }


def _may_be_one(new: Start, old: Start, renewed: bool) -> bool:
    """The pages of two products have addresses of one form too."""
    same = path_of(new.url) == path_of(old.url) if renewed else new.url == old.url
    return same or old.items != 1 or old.roams
