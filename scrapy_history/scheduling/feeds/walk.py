"""Following indexes and paged feeds, so that every walk ends."""

from typing import NamedTuple

from scrapy_history.scheduling.feeds.feed import MAX_FILES, MAX_INDEX_DEPTH, MAX_PAGES, Feed


class _Place(NamedTuple):
    depth: int = 0
    page: int = 1
    page_before: int | None = None  # a hash of its entries


class FeedWalk:
    """One run's walk. Each address is handed out once."""

    def __init__(self) -> None:
        self._places: dict[str, _Place] = {}

    def follow(self, url: str, feed: Feed) -> tuple[list[str], list[str]]:
        """The files to read next, and warnings. `url` is the address asked for, before any redirect."""
        place = self._places.setdefault(url, _Place())
        onward: dict[str, _Place] = {}
        warnings = []
        if feed.sitemaps and place.depth >= MAX_INDEX_DEPTH:
            warnings.append(f"Indexes are nested over {MAX_INDEX_DEPTH} deep, and were not followed further.")
        else:
            onward = {child.url: _Place(place.depth + 1) for child in feed.sitemaps}
        if feed.next_page:
            entries = hash(tuple(entry.url for entry in feed.entries))
            if entries == place.page_before:
                warnings.append("It repeats the page before it, so later pages were not read.")
            elif place.page >= MAX_PAGES:
                warnings.append(f"It has over {MAX_PAGES:,} pages, and the rest were not read.")
            else:
                onward[feed.next_page] = _Place(place.depth, place.page + 1, entries)
        new = [address for address in onward if address not in self._places]
        room = max(0, MAX_FILES - len(self._places))
        if len(new) > room:
            warnings.append(f"The run has over {MAX_FILES:,} sitemaps and feeds, and the rest were not read.")
            del new[room:]
        self._places.update((address, onward[address]) for address in new)
        return new, warnings
