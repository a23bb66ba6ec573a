"""Reading what is compared: a snapshot's responses, the records that they gave, and their bodies."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

from sqlalchemy import Connection

from scrapy_history.rules.history.absences import MOVED_FOR_GOOD, REFRESH
from scrapy_history.rules.history.doubts import ScrapedPage, Streak, Values
from scrapy_history.rules.history.outlines import Outline
from scrapy_history.rules.http.url_forms import is_sequel
from scrapy_history.rules.schedule.known_page import hops
from scrapy_history.rules.terms import Doubt, Flag, Outcome
from scrapy_history.rules.times import EARLIEST
from scrapy_history.rules.values import codec
from scrapy_history.rules.values.normal_form import is_empty
from scrapy_history.store import bulk
from scrapy_history.store.bodies import BodyStore, BodyUnavailable
from scrapy_history.store.doubt_rows import Conclusion
from scrapy_history.store.records import load_records
from scrapy_history.store.settling.doubting.item_ranges import ItemRanges
from scrapy_history.store.settling.settle_context import SettleContext, load_texts
from scrapy_history.store.snapshots import Snapshot

# So many of a page's records are enough to know it by.
_SAMPLE = 50
_SPOILED = Flag.CHALLENGE | Flag.TRUNCATED | Flag.UNTRACKED
_SELECT = """
    SELECT f.page, f.visit, f.at, f.parent, f.status, f.outcome, f.flags, f.items, f.leads, b.sha256, b.size,
        f.headers, (SELECT text FROM texts WHERE id = f.redirects), p.method, p.url, p.host,
        (SELECT url FROM pages WHERE id = f.parent),
        (SELECT address FROM pages WHERE id = COALESCE(f.final, f.page)),
        d.kind, d.since, d.runs, d.good, d.good_page, d.lifted
    FROM fetches f LEFT JOIN pages p ON p.id = f.page LEFT JOIN bodies b ON b.id = f.body
    LEFT JOIN doubts d ON d.run = f.run AND d.page = f.page AND d.visit = f.visit AND d.snapshot = :snapshot
    WHERE f.run = :manifest AND f.status IS NOT NULL AND p.method IS NOT NULL
"""
# A page's responses are of four kinds: sound or not, and with or without something to give.
_ONE_OF_EACH_KIND = f"""
    d.kind IS NOT NULL OR (f.page, f.at) IN (
        SELECT e.page, {{end}}(e.at) FROM fetches e
        WHERE e.run = :manifest AND e.page IN :pages AND e.at < :before AND e.status IS NOT NULL
        AND NOT EXISTS (
            SELECT 1 FROM doubts
            WHERE run = e.run AND page = e.page AND visit = e.visit AND snapshot = :snapshot
        )
        GROUP BY e.page, e.items + e.leads > 0, e.outcome = {Outcome.ANSWERED.value} AND e.status < 400
            AND e.status <> 304 AND (e.flags & {_SPOILED}) = 0
    )
"""
_OBSERVATIONS = bulk.text(
    "SELECT page, visit, item, record FROM observations "
    "WHERE snapshot = :snapshot AND item BETWEEN :first AND :last AND visit IN :keys ORDER BY item"
)


class Response(NamedTuple):
    """An answered fetch. `url_hash` is that of the page after redirects."""

    snapshot: Snapshot
    page: int
    visit: int
    at: int
    parent: int | None
    status: int
    outcome: int
    flags: int
    items: int
    links: int
    sha256: bytes | None
    size: int | None
    headers: int | None
    redirects: str | None
    method: str
    url: str
    host: str
    parent_url: str | None
    url_hash: int | None
    conclusion: Conclusion | None

    @property
    def key(self) -> tuple[int, int]:
        return self.page, self.visit

    @property
    def gave(self) -> bool:
        return bool(self.items or self.links)

    @property
    def has_ended(self) -> bool:
        return self.conclusion is not None and self.conclusion.kind == Doubt.END

    @property
    def is_sequel(self) -> bool:
        return (
            self.parent != self.page and self.parent_url is not None and is_sequel(self.url, self.parent_url)
        )

    @property
    def is_sound(self) -> bool:
        """As far as the crawl could tell."""
        spoiled = self.flags & _SPOILED
        return self.outcome == Outcome.ANSWERED and self.status < 400 and self.status != 304 and not spoiled

    @property
    def is_stranded(self) -> bool:
        """It redirects to where the dupefilter or the offsite filter didn't let it go."""
        return 300 <= self.status < 400 or (self.redirects is not None and self.sha256 is None)

    @property
    def was_reloaded(self) -> bool:
        return self.method != "GET" and [REFRESH, self.url] in self.hops

    @property
    def hops(self) -> list[list[str]]:
        return hops(self.redirects)

    @property
    def moved_for_good(self) -> bool:
        return bool(self.redirects) and all(why in map(str, MOVED_FOR_GOOD) for why, _ in self.hops)


def load_responses(tx: Connection, snapshot: Snapshot, where: str, **params: object) -> list[Response]:
    """`where` is a condition on the fetch `f` and its page `p`."""
    params |= {"snapshot": snapshot.id, "manifest": snapshot.manifest}
    rows = tx.execute(bulk.text(f"{_SELECT} AND {where}"), params).all()
    return [
        Response._make(
            (snapshot, *own, None if kind is None else Conclusion(kind, since, runs, good, page, lifted))
        )
        for *own, kind, since, runs, good, page, lifted in rows
    ]


def visits_of(
    tx: Connection, snapshot: Snapshot, pages: Collection[int], since: int, end: Literal["MIN", "MAX"] = "MAX"
) -> dict[int, list[Response]]:
    """In order, all from `since` on. A long crawl has too many before that to read them all.

    So of those it gives the ones with a conclusion, and the last of each kind, or with "MIN" the first.
    """
    visits = defaultdict(list)
    lately = "" if since == EARLIEST else f"AND (f.at >= :before OR {_ONE_OF_EACH_KIND.format(end=end)})"
    where = f"f.page IN :pages {lately} ORDER BY f.page, f.at, f.visit"
    for response in load_responses(tx, snapshot, where, pages=list(pages), before=since) if pages else ():
        visits[response.page].append(response)
    return visits


def read_outline(bodies: BodyStore, sha256: bytes | None, headers: str | None) -> Outline:
    """Raises BodyUnavailable, also for a body in the cold store: settling doesn't wait for that."""
    body = bodies.get_many([sha256 or b""])[sha256 or b""]
    if isinstance(body, BodyUnavailable):
        raise body
    return Outline(body, next(iter(json.loads(headers or "{}").get("content-type", ())), None))


class PageReader:
    """For a batch of responses. Records are read at once, and a body only if a comparison needs it."""

    def __init__(
        self,
        context: SettleContext,
        bodies: BodyStore,
        ranges: ItemRanges,
        tx: Connection,
        responses: Iterable[Response],
    ) -> None:
        self._context, self._bodies = context, bodies
        self._gave: dict[tuple[int, int, int], dict[int, int]] = {}
        giving, headers = defaultdict(list), set()
        for response in responses:
            headers.add(response.headers or 0)
            if response.items:
                giving[response.snapshot].append(response)
                self._gave[response.snapshot.id, *response.key] = {}
        self._headers = load_texts(tx, headers)
        for snapshot, wanted in giving.items():
            first, last = ranges.of(tx, snapshot, (response.page for response in wanted))
            visits = {response.visit for response in wanted}
            rows = bulk.among(tx, _OBSERVATIONS, visits, snapshot=snapshot.id, first=first, last=last)
            for page, visit, item, record in rows:
                if (gave := self._gave.get((snapshot.id, page, visit))) is not None and len(gave) < _SAMPLE:
                    gave[item] = record
        self._records = load_records(tx, {n for gave in self._gave.values() for n in gave.values()})

    def outline(self, response: Response) -> Outline:
        return read_outline(self._bodies, response.sha256, self._headers.get(response.headers or 0))

    def scraped(self, response: Response) -> ScrapedPage:
        records: dict[int, Values] = {}
        tracked: dict[int, Values] = {}
        for item, number in self._gave.get((response.snapshot.id, *response.key), {}).items():
            record = self._records[number]
            values = records[item] = codec.decode(record.data)
            chosen = self._context.schemas[record.schema].tracked_values(values)
            tracked[item] = {name: value for name, value in chosen.items() if not is_empty(value)}
        outline, extractor = partial(self.outline, response), response.snapshot.extractor
        return ScrapedPage(
            outline, records, tracked, response.items, response.links, extractor, response.moved_for_good
        )


@dataclass(slots=True, eq=False)
class Case:
    """A response in question. `shown` is the same, with its redirect target's body if it got none."""

    response: Response
    shown: Response
    good: Response | None
    streak: Streak | None
    doubt: Doubt | None = None
    undecided: bool = False

    @property
    def is_new_page(self) -> bool:
        return self.good is None or (self.response.gave and not self.good.gave)


def is_as_whole(response: Response, other: Response) -> bool:
    """As far as its size and its flags tell."""
    if not (response.size and other.size) or response.status >= 300 or response.redirects != other.redirects:
        return False
    if (response.flags | other.flags) & Flag.OPEN_ENDED or response.flags & ~other.flags & Flag.COMPLAINS:
        return False
    return other.size < 1.25 * response.size < 2.5 * other.size
