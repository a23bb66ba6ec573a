"""Whether a list goes on past the page where a run stopped reading it."""

from collections.abc import Hashable, Iterator
from functools import cache

from sqlalchemy import Connection

from scrapy_history.rules.history.outlines import Outline, masked
from scrapy_history.rules.history.probing import holds_other_items, is_as_full, points_on, repeats
from scrapy_history.rules.http.url_forms import path_of
from scrapy_history.store.bodies import BodyStore, BodyUnavailable
from scrapy_history.store.probes.page_choice import Probe
from scrapy_history.store.settling.doubting.responses import Response, load_responses, read_outline
from scrapy_history.store.settling.judging.answers import Answers
from scrapy_history.store.snapshots import Snapshot

_PAGES_COMPARED = 30


class Pagination:
    def __init__(self, bodies: BodyStore, tx: Connection) -> None:
        self._bodies, self._tx = bodies, tx
        self._answers = Answers()
        self._by_kind = cache(self._load)
        self._outline = cache(self._read)
        self._stuck: dict[Hashable, bool] = {}
        self.ends_early, self.is_still_filled = cache(self._ends_early), cache(self._is_still_filled)

    def _load(self, snapshot: Snapshot) -> dict[Hashable, list[Response]]:
        found: dict[Hashable, list[Response]] = {}
        for response in load_responses(
            self._tx, snapshot, "f.items > 1 AND f.body IS NOT NULL ORDER BY f.at"
        ):
            found.setdefault(_kind(response.url), []).append(response)
        return found

    def _read(self, sha256: bytes | None) -> Outline:
        return read_outline(self._bodies, sha256, None)

    def _pages(self, probe: Probe) -> Iterator[list[Response]]:
        """Those of its list in the run, and in the one that last had the items."""
        return (self._by_kind(s).get(_kind(probe.url), []) for s in (probe.snapshot, probe.seen_in))

    def _ends_early(self, probe: Probe) -> bool:
        now, then = self._pages(probe)
        if all(response.page != probe.page for response in now) and self._stops_short(now, then):
            return True
        which = probe.snapshot.id, probe.seen_in.id, _kind(probe.url)
        if which not in self._stuck:
            self._stuck[which] = self._is_stuck(probe, now, then)
        return self._stuck[which]

    def _stops_short(self, now: list[Response], then: list[Response]) -> bool:
        """Whether the run stopped at a full page that doesn't look as the list's last one did."""
        full = min((response.items for response in then if response.links), default=None)
        stops = [
            response for response in now if not response.links and full is not None and response.items >= full
        ]
        try:
            ends = [self._outline(response.sha256) for response in then if not response.links][
                :_PAGES_COMPARED
            ]
            return any(
                points_on(self._outline(response.sha256), ends) for response in stops[:_PAGES_COMPARED]
            )
        except BodyUnavailable:
            return bool(stops)

    def _is_stuck(self, probe: Probe, now: list[Response], then: list[Response]) -> bool:
        """Whether the site ignores which page is asked for, so that each is full and repeats another."""
        full = max((response.items for response in then), default=0)
        pages = {
            response.page: response for response in (*self._above(probe), *now) if response.items == full
        }
        if len(pages) < 2:
            return False
        # In this order each has its like beside it, so one more than are compared will do.
        responses = sorted(pages.values(), key=lambda response: (masked(response.url), response.url))[
            : _PAGES_COMPARED + 1
        ]
        try:
            outlines = [self._outline(response.sha256) for response in responses]
        except BodyUnavailable:
            return False
        for n, page in enumerate(outlines[:_PAGES_COMPARED]):
            if not any(repeats(page, other, full) for other in outlines[:n] + outlines[n + 1 :]):
                return False
        short = load_responses(self._tx, probe.snapshot, "f.items > 0 AND f.items < :full", full=full)
        return {masked(response.url) for response in responses}.isdisjoint(
            masked(response.url) for response in short
        )

    def _above(self, probe: Probe) -> list[Response]:
        """The run's listings on the way to the page. A first page often has an address of another form."""
        path = [answer.page for answer in self._answers.path(self._tx, probe.seen_in, probe.page)]
        where = "f.items > 1 AND f.page IN :pages"
        return load_responses(self._tx, probe.snapshot, where, pages=[0, *path[-_PAGES_COMPARED:]])

    def _is_still_filled(self, probe: Probe, page: Outline) -> bool:
        """For a page that has lost the items which it had: they may have been pushed further on."""
        now, then = self._pages(probe)
        old = next((response for response in then if response.page == probe.page), None)
        above = self._above(probe)
        try:
            crawled = [self._outline(n.sha256) for n in (*above, *now[:1], *now[-_PAGES_COMPARED:])]
            if old is None or not is_as_full(page, was := self._outline(old.sha256), old.items):
                return False
            # A page that repeats another lies past the list's end, or the list has new addresses.
            return holds_other_items(page, was, old.items, crawled) or self.ends_early(probe)
        except BodyUnavailable:
            return True


def _kind(url: str) -> Hashable:
    return masked(path_of(url))
