"""Loading what the store has for the requests that are on their way out."""

from typing import NamedTuple

from scrapy_history.recording.session import Session
from scrapy_history.rules.http.urls import host_of
from scrapy_history.rules.schedule.known_page import KnownPage
from scrapy_history.scheduling.decider import Scheduling
from scrapy_history.store import known_pages
from scrapy_history.store.interning import Page
from scrapy_history.store.stored_pages import StoredResponse, load_stored_responses


class PageQuery(NamedTuple):
    requested: bytes
    on_the_wire: Page
    revalidates: bool


class StoredPage(NamedTuple):
    page: KnownPage | None = None
    response: StoredResponse | None = None
    body: bytes | None = None
    revalidates: bool = False


def load_stored(
    session: Session, scheduling: Scheduling, queries: list[PageQuery]
) -> dict[PageQuery, StoredPage]:
    """A page is skipped, and validators go out, only with the body in hand."""
    store, every, now = session.store, session.config.full_refetch, session.now()
    with store.db.read() as tx:
        responses = load_stored_responses(tx, [query.on_the_wire for query in queries])
        requested = [query.requested for query in queries] if scheduling.is_on else []
        pages = {p.identity: p for p in scheduling.plan.prepare(tx, known_pages.by_identity(tx, requested))}
        scheduling.plan.load_hosts(tx, {host_of(response.page.url) for response in responses.values()})
    found, wanted = {}, set()
    for query in queries:
        page, response = pages.get(query.requested), responses.get(query.on_the_wire.identity)
        revalidates = query.revalidates and response is not None and _can_revalidate(response, now, every)
        if response is not None and (revalidates or (page is not None and page.must_be_asked_for() is None)):
            wanted.add(response.sha256)
        found[query] = StoredPage(page, response, None, revalidates)
    bodies = store.bodies.get_many(wanted) if wanted else {}
    for query, stored in found.items():
        body = bodies.get(stored.response.sha256) if stored.response else None
        if isinstance(body, bytes):
            found[query] = stored._replace(body=body)
        elif body is not None and body.reason == "damaged":
            session.warn_once("damaged", f"{body} Its page is fetched in full.")
    return found


def _can_revalidate(response: StoredResponse, now: int, full_refetch: int | None) -> bool:
    return (
        bool(response.validators.etag or response.validators.last_modified)
        and not response.personal
        and (full_refetch is None or now - response.fetched_at < full_refetch)
    )
