"""Whether a list goes on past the page where a run stopped reading it."""

from collections.abc import Hashable
from functools import cache

from scrapy_history.rules.outlines import Outline, masked
from scrapy_history.rules.probing import holds_other_items, is_as_full, points_on
from scrapy_history.rules.url_forms import path_of
from scrapy_history.store.bodies import BodyStore, BodyUnavailable
from scrapy_history.store.database import Tx
from scrapy_history.store.probes.choosing import Probe
from scrapy_history.store.settling.answers import Answers
from scrapy_history.store.settling.looks import Line, load_lines, read_outline
from scrapy_history.store.snapshots import Snapshot

_PAGES_COMPARED = 30


class Lists:
    def __init__(self, bodies: BodyStore, tx: Tx) -> None:
        self._bodies, self._tx = bodies, tx
        self._by_kind = cache(self._load)
        self._outline = cache(self._read)
        self.ends_early, self.is_still_filled = cache(self._ends_early), cache(self._is_still_filled)

    def _load(self, snapshot: Snapshot) -> dict[Hashable, list[Line]]:
        found: dict[Hashable, list[Line]] = {}
        for line in load_lines(self._tx, snapshot, "f.items > 1 AND f.body IS NOT NULL ORDER BY f.at"):
            found.setdefault(_kind(line.url), []).append(line)
        return found

    def _read(self, sha256: bytes | None) -> Outline:
        return read_outline(self._bodies, sha256, None)

    def _ends_early(self, probe: Probe) -> bool:
        """Whether the run stopped at a full page that doesn't look as the list's last one did."""
        now, then = (self._by_kind(s).get(_kind(probe.url), []) for s in (probe.snapshot, probe.trail))
        full = min((line.items for line in then if line.leads), default=None)
        stops = [line for line in now if not line.leads and full is not None and line.items >= full]
        try:
            ends = [self._outline(line.sha256) for line in then if not line.leads][:_PAGES_COMPARED]
            return any(points_on(self._outline(line.sha256), ends) for line in stops[:_PAGES_COMPARED])
        except BodyUnavailable:
            return bool(stops)

    def _is_still_filled(self, probe: Probe, page: Outline) -> bool:
        """For a page that has lost the items which it had: they may have been pushed further on."""
        now, then = (self._by_kind(s).get(_kind(probe.url), []) for s in (probe.snapshot, probe.trail))
        old = next((line for line in then if line.page == probe.page), None)
        # A first page often has an address of another form.
        path = [answer.page for answer in Answers().path(self._tx, probe.trail, probe.page)]
        above = load_lines(
            self._tx, probe.snapshot, "f.items > 1 AND f.page IN ?", [0, *path[-_PAGES_COMPARED:]]
        )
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
