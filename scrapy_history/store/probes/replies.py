"""Keeping the answers to probes as facts, with what each shows of the missing items."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from hashlib import sha256

from sqlalchemy import Connection, text

from scrapy_history.rules.history.absences import OUT_OF_RANGE
from scrapy_history.rules.history.outlines import Outline
from scrapy_history.rules.history.probing import Reply, Sought, shows, whereabouts
from scrapy_history.rules.http.urls import host_of
from scrapy_history.rules.terms import Doubt, Whereabouts
from scrapy_history.rules.values import codec
from scrapy_history.store import bulk
from scrapy_history.store import tables as t
from scrapy_history.store.bodies import BodyUnavailable, NewBody
from scrapy_history.store.datasets import load_schemas
from scrapy_history.store.interning import body_ids, url_hash_of
from scrapy_history.store.probes.page_choice import Probe
from scrapy_history.store.probes.pagination import Pagination
from scrapy_history.store.settling.doubting.responses import read_outline
from scrapy_history.store.store import Store
from scrapy_history.store.stored_pages import note_bodies

_LIST_END_STATUSES = text(
    "SELECT DISTINCT f.status FROM doubts d JOIN fetches f ON f.run = d.run AND f.page = d.page "
    f"AND f.visit = d.visit WHERE d.run = :run AND d.kind = {Doubt.END.value}"
)
_GAVE_ANYTHING = text(
    "SELECT 1 FROM pages p CROSS JOIN fetches f WHERE p.address = :url_hash AND f.run = :run "
    "AND f.page = p.id AND f.items + f.leads > 0 LIMIT 1"
)
_HEADERS = text("SELECT t.text FROM pages p JOIN texts t ON t.id = p.headers WHERE p.id = :page")
_LAST_SEEN = bulk.text(
    "SELECT i.id, i.dataset, r.schema, r.data, b.sha256 FROM items i "
    "LEFT JOIN records r ON r.id = i.record LEFT JOIN bodies b ON b.id = i.body WHERE i.id IN :keys"
)


@dataclass(frozen=True)
class Answered:
    """`url` is where its redirects ended. With no `status`, it got no answer."""

    at: int
    url: str
    status: int | None = None
    body: bytes | None = None
    content_type: str | None = None


def keep_answers(store: Store, run: int, answers: Mapping[Probe, Answered], largest_body: int) -> None:
    hashes = {p: sha256(a.body).digest() for p, a in answers.items() if a.body is not None}
    sizes, bodies = {}, []
    for probe, each in hashes.items():
        body = answers[probe].body or b""
        sizes[each], kept = len(body), body if len(body) <= largest_body else None
        bodies.append(NewBody(each, len(body), kept, probe.url, host_of(probe.url), answers[probe].at))
    with store.db.read() as tx:
        found = list(_read_answers(store, tx, run, answers))
    store.bodies.put_many(bodies)
    with store.db.write() as tx:
        ids = body_ids(tx, sizes)
        note_bodies(tx, [(probe.page, answers[probe].at, ids[each]) for probe, each in hashes.items()])
        rows = [
            (
                *(run, item, p.page, int(p.askable), answers[p].at, answers[p].status),
                *(ids.get(hashes.get(p, b"")), where.value),
            )
            for p, item, where in found
        ]
        columns = ("run", "item", "page", "asked", "at", "status", "body", "answer")
        bulk.insert(tx, t.probes, columns, rows, "ignore")


def _read_answers(
    store: Store, tx: Connection, run: int, answers: Mapping[Probe, Answered]
) -> Iterator[tuple[Probe, int, Whereabouts]]:
    replies = {probe: _reply(tx, run, probe, answer) for probe, answer in answers.items()}
    listings = [reply for probe, reply in replies.items() if probe.listed]
    list_ends = tx.scalars(_LIST_END_STATUSES, {"run": run}).all()
    lists = Pagination(store.bodies, tx)
    for probe, reply in replies.items():
        if not probe.askable:
            yield from (
                (probe, item, Whereabouts.FURTHER_ON) for item in probe.items if lists.ends_early(probe)
            )
            continue
        for item, sought in _sought(store, tx, probe):
            # A list's items move from page to page.
            if any(shows(each, sought) for each in (listings if probe.listed else [reply])):
                yield probe, item, Whereabouts.THERE
                continue
            where = whereabouts(reply, sought, list_ends)
            expired = probe.may_expire if where is Whereabouts.GONE else reply.status in OUT_OF_RANGE
            if probe.listed and expired:
                where = Whereabouts.FURTHER_ON if lists.ends_early(probe) else Whereabouts.NOT_SHOWN
            elif probe.listed and where is Whereabouts.NOT_SHOWN and lists.is_still_filled(probe, reply.page):
                where = Whereabouts.FURTHER_ON
            yield probe, item, where


def _reply(tx: Connection, run: int, probe: Probe, answer: Answered) -> Reply:
    url_hash = url_hash_of(answer.url)
    redirected = url_hash != url_hash_of(probe.url)
    crawled = redirected and tx.scalar(_GAVE_ANYTHING, {"url_hash": url_hash, "run": run})
    return Reply(answer.status, Outline(answer.body or b"", answer.content_type), redirected, bool(crawled))


def _sought(store: Store, tx: Connection, probe: Probe) -> Iterator[tuple[int, Sought]]:
    headers = tx.scalar(_HEADERS, {"page": probe.page})

    @cache
    def outline(body: bytes | None) -> Outline | None:
        try:
            return read_outline(store.bodies, body, headers)
        except BodyUnavailable:
            return None

    @cache
    def key_fields(dataset: int, schema: int) -> Sequence[str]:
        return load_schemas(tx, dataset)[schema].key_fields

    for item, dataset, schema, data, body in bulk.among(tx, _LAST_SEEN, probe.items):
        values = codec.decode(data or "{}")
        key = [values.get(name) for name in key_fields(dataset, schema)] if data else []
        yield item, Sought(key, values, outline(body), probe.listed)
