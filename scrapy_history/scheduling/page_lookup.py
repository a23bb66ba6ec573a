"""Loading what the store has for the requests that are on their way out."""

from typing import NamedTuple

from scrapy_history.recording.session import Session
from scrapy_history.rules.http.urls import host_of
from scrapy_history.rules.schedule.known_page import KnownPage
from scrapy_history.scheduling.decider import Scheduling
from scrapy_history.store import known_pages
from scrapy_history.store.interning import Page
from scrapy_history.store.stored_pages import StoredResponse, load_stored_responses


class Question(NamedTuple):
    requested: bytes
    on_the_wire: Page
    revalidates: bool


class Stored(NamedTuple):
    page: KnownPage | None = None
    copy: StoredResponse | None = None
    body: bytes | None = None
    revalidates: bool = False


def load_stored(
    session: Session, scheduling: Scheduling, questions: list[Question]
) -> dict[Question, Stored]:
    """A page is skipped, and validators go out, only with the body in hand."""
    store, every, now = session.store, session.config.full_refetch, session.now()
    with store.db.read() as tx:
        copies = load_stored_responses(tx, [question.on_the_wire for question in questions])
        requested = [question.requested for question in questions] if scheduling.is_on else []
        pages = {p.identity: p for p in scheduling.plan.complete(tx, known_pages.by_identity(tx, requested))}
        scheduling.plan.load_hosts(tx, {host_of(copy.page.url) for copy in copies.values()})
    found, wanted = {}, set()
    for question in questions:
        page, copy = pages.get(question.requested), copies.get(question.on_the_wire.identity)
        revalidates = question.revalidates and copy is not None and _can_revalidate(copy, now, every)
        if copy is not None and (revalidates or (page is not None and page.must_be_asked_for() is None)):
            wanted.add(copy.sha256)
        found[question] = Stored(page, copy, None, revalidates)
    bodies = store.bodies.get_many(wanted) if wanted else {}
    for question, stored in found.items():
        body = bodies.get(stored.copy.sha256) if stored.copy else None
        if isinstance(body, bytes):
            found[question] = stored._replace(body=body)
        elif body is not None and body.reason == "damaged":
            session.warn_once("damaged", f"{body} Its page is fetched in full.")
    return found


def _can_revalidate(copy: StoredResponse, now: int, full_refetch: int | None) -> bool:
    return (
        bool(copy.validators.etag or copy.validators.last_modified)
        and not copy.personal
        and (full_refetch is None or now - copy.fetched_at < full_refetch)
    )
