"""Loading what the store has for the requests that are on their way out."""

from typing import NamedTuple

from scrapy_history.recording.session import Session
from scrapy_history.recording.stored_bodies import StoredBodies
from scrapy_history.rules.http.disputes import LastRequest
from scrapy_history.rules.http.urls import host_of
from scrapy_history.rules.schedule.known_page import Check, KnownPage
from scrapy_history.scheduling.decider import Scheduling
from scrapy_history.store import audit_rows, known_pages
from scrapy_history.store.interning import Page
from scrapy_history.store.stored_pages import StoredResponse, load_stored_responses


class PageQuery(NamedTuple):
    requested: bytes
    on_the_wire: Page
    revalidates: bool
    has_claims: bool  # a feed gave it a date, or the spider gave it data


class StoredPage(NamedTuple):
    """It has a `response` only if the store has that one's body. `body` is None if it wasn't read ahead."""

    page: KnownPage | None = None
    response: StoredResponse | None = None
    body: bytes | None = None
    revalidates: bool = False
    last: LastRequest | None = None

    @property
    def check(self) -> Check | None:
        known = self.page or self.last
        return None if known is None else known.check


def load_stored(
    session: Session, scheduling: Scheduling, bodies: StoredBodies, queries: list[PageQuery]
) -> dict[PageQuery, StoredPage]:
    """A page is skipped, and validators go out, only with the body in the store."""
    store, every, now = session.store, session.config.full_refetch, session.now()
    with store.db.read() as tx:
        responses = load_stored_responses(tx, [query.on_the_wire for query in queries])
        requested = [query.requested for query in queries] if scheduling.is_on else []
        pages = {p.identity: p for p in scheduling.plan.prepare(tx, known_pages.by_identity(tx, requested))}
        scheduling.plan.load_hosts(tx, {host_of(response.page.url) for response in responses.values()})
        doubted = [q for q in queries if _is_in_doubt(q, responses.get(q.on_the_wire.identity), scheduling)]
        last = audit_rows.last_requests(tx, [query.requested for query in doubted])
    found, wanted = {}, []
    for query in queries:
        page, response = pages.get(query.requested), responses.get(query.on_the_wire.identity)
        revalidates = query.revalidates and response is not None and _can_revalidate(response, now, every)
        if response is not None and (revalidates or (page is not None and page.must_be_asked_for() is None)):
            wanted.append(response)
        found[query] = page, response, revalidates
    there = bodies.look_ahead(wanted)
    return {
        query: StoredPage(page, response, there[response.sha256], revalidates, last.get(query.requested))
        if response is not None and response.sha256 in there
        else StoredPage(page)
        for query, (page, response, revalidates) in found.items()
    }


def _is_in_doubt(query: PageQuery, response: StoredResponse | None, scheduling: Scheduling) -> bool:
    """Whether its last request is needed. With scheduling on, an audit has the known page to go by."""
    if not query.revalidates or response is None:
        return False
    return query.has_claims or (
        not scheduling.is_on and scheduling.plan.audits.may_take(query.requested, response)
    )


def _can_revalidate(response: StoredResponse, now: int, full_refetch: int | None) -> bool:
    return (
        bool(response.validators.etag or response.validators.last_modified)
        and not response.personal
        and (full_refetch is None or now - response.fetched_at < full_refetch)
    )
