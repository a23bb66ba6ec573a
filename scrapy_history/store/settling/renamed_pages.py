"""Finding the page of an earlier run that a page stands for, where tokens or cursors differ every night."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from functools import cache
from typing import NamedTuple

from sqlalchemy import Connection, Executable, bindparam, case, func, select

from scrapy_history.rules.history.absences import is_listing
from scrapy_history.rules.http.url_forms import path_of
from scrapy_history.store import tables as t


class Place(NamedTuple):
    """So many links below the nearest page that both runs fetched, or below the start."""

    anchor: int | None
    depth: int


class _Page(NamedTuple):
    parent: int | None
    method: str
    url: str
    listing: bool


def names_of(method: str, url: str) -> Iterator[Hashable]:
    """The more exact first."""
    yield method, url
    yield method, path_of(url), "?"


@cache
def _pages_of_one_run_only() -> Executable:
    f, p, other = t.fetches.c, t.pages.c, t.fetches.alias().c
    listing = func.max(case((is_listing(f.item_count, f.links), 1), else_=0))
    in_other = select(other.page).where(other.run == bindparam("other"), other.page == f.page).exists()
    return (
        select(f.page, func.min(f.parent), p.method, p.url, listing)
        .outerjoin_from(t.fetches, t.pages, p.id == f.page)
        .where(f.run == bindparam("run"), p.method.is_not(None), ~in_other)
        .group_by(f.page, p.method, p.url)
    )


class _OwnPages:
    """The pages of one run that the other didn't fetch."""

    def __init__(self, tx: Connection, run: int, other: int) -> None:
        rows = tx.execute(_pages_of_one_run_only(), {"run": run, "other": other}).all()
        self.pages = {page: _Page(*rest) for page, *rest in rows}
        self.places: dict[int, Place] = {}
        self.named: dict[Hashable, list[int]] = defaultdict(list)
        self.placed: dict[Place, list[int]] = defaultdict(list)
        self.listings: dict[Place, list[int]] = defaultdict(list)
        for number, page in sorted(self.pages.items()):
            (self.listings if page.listing else self.placed)[self._place(number)].append(number)
            for name in names_of(page.method, page.url):
                self.named[name].append(number)

    def _place(self, page: int) -> Place:
        path: dict[int, None] = {}
        above: int | None = page
        while above is not None and above in self.pages and above not in self.places and above not in path:
            path[above] = None
            above = self.pages[above].parent
        place = self.places.get(above or 0, Place(None if above in path else above, 0))
        for step in reversed(path):
            place = self.places[step] = Place(place.anchor, place.depth + 1)
        return self.places[page]


class RenamedPages:
    def __init__(self, tx: Connection, now: int, then: int) -> None:
        self._new, self._old = _OwnPages(tx, now, then), _OwnPages(tx, then, now)

    def place(self, page: int) -> Place | None:
        return self._new.places.get(page)

    def name(self, page: int) -> Hashable | None:
        """The address, or failing that the path, that it alone shares with one page of the earlier run."""
        found = self._new.pages.get(page)
        for name in names_of(found.method, found.url) if found else ():
            if len(self._new.named[name]) == 1 == len(self._old.named.get(name, ())):
                return name
        return None

    def earlier_name(self, page: int) -> int | None:
        name = self.name(page)
        return None if name is None else self._old.named[name][0]

    def later_name(self, old: int) -> int | None:
        """The reverse of `earlier_name`."""
        found = self._old.pages.get(old)
        for name in names_of(found.method, found.url) if found else ():
            for new in self._new.named.get(name, ())[:1]:
                if self.earlier_name(new) == old:
                    return new
        return None

    def stand_in(self, page: int) -> int | None:
        """For a page that gave nothing: its earlier name, or else one that stood in its place."""
        if (earlier_name := self.earlier_name(page)) or (place := self.place(page)) is None:
            return earlier_name
        listings = self._old.listings.get(place, [])
        if len(listings) > len(self._new.listings.get(place, ())):
            return listings[0]
        return next(iter(self._old.placed.get(place, ())), None)
