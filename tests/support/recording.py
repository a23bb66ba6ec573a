"""Made-up runs, recorded through the store's own writers with no crawl, and what the store makes of them."""

import json
from collections import Counter
from dataclasses import dataclass, field
from hashlib import sha256
from typing import NamedTuple

from sqlalchemy import text

from scrapy_history.rules.history.verdicts import RemovalPolicy
from scrapy_history.rules.terms import WHOLE_DATASET, Outcome, State
from scrapy_history.rules.times import DAY, HOUR, SECOND, to_datetime
from scrapy_history.rules.values.declaration import parse_declaration
from scrapy_history.rules.values.fields import Schema
from scrapy_history.store import runs
from scrapy_history.store.bodies import NewBody
from scrapy_history.store.interning import Page, digest
from scrapy_history.store.recording.recorder import Batch, Fetch, Recorder, Target
from scrapy_history.store.settling.settle import settle, unsettled_datasets
from scrapy_history.store.store import Store

EPOCH = 20_000 * DAY


def day(number):
    return EPOCH + round(number * DAY)


def day_of(micros):
    """To a hundredth, which hides the seconds between a run's pages."""
    return None if micros is None else round((micros - EPOCH) / DAY, 2)


def schema(**roles):
    return Schema({name: parse_declaration(name, role) for name, role in roles.items()})


PRODUCTS = schema(sku="key", price="tracked")


@dataclass
class Visit:
    """A fetch. Its body is its items unless given; `state` is that of all its items."""

    path: str
    items: list = field(default_factory=list)
    parent: str | None = None
    status: int | None = 200
    outcome: Outcome = Outcome.ANSWERED
    flags: int = 0
    state: State = State.SEEN
    body: str | None = None
    input: int | None = 0
    after: int | None = None


@dataclass
class Run:
    day: float
    visits: list
    extractor: str = "v1"
    schema: Schema = PRODUCTS
    policy: RemovalPolicy = field(default_factory=RemovalPolicy)
    scope: str | None = None
    reason: str = runs.FINISHED
    lasts: int = HOUR
    kind: str = "crawl"
    name: str | None = None
    scraper: str | None = None


def products(prices):
    return [{"sku": sku, "price": price} for sku, price in prices.items()]


def listing(prices, path="/", parent=None, **options):
    return [Visit(path, products(prices), parent, **options)]


def details(prices, path="/", parent=None):
    """A listing that links to a page for each item."""
    return [Visit(path, parent=parent), *(Visit(f"/p/{p['sku']}", [p], path) for p in products(prices))]


def imported(number, items, **options):
    visits = [Visit("export.jsonl", items, status=None)]
    return Run(number, visits, "import:jsonl", scope=WHOLE_DATASET, lasts=0, kind="import", **options)


class Recording:
    """A run that is being recorded."""

    def __init__(self, store, run, dataset="shop", keep_bodies=False):
        self.run = run
        self.keep_bodies = keep_bodies
        plan = runs.RunPlan(
            run.kind,
            "shop",
            day(run.day),
            run.extractor,
            run.policy,
            run.scope,
            run.name,
            scraper=run.scraper,
        )
        self.process = runs.begin_process(store, plan)
        self.recorder = Recorder(store, self.process)
        self.target = Target(dataset, run.schema)
        self.written = 0

    def time_of(self, index):
        after = self.run.visits[index].after
        return day(self.run.day) + min(self.run.lasts, (index + 1) * SECOND if after is None else after)

    def write(self, count=None):
        """The next `count` visits, or all that are left."""
        batch, now = Batch(), day(self.run.day)
        links = Counter(visit.parent for visit in self.run.visits)
        for visit in self.run.visits[self.written :][:count]:
            now = self.time_of(self.written)
            self.written += 1
            fetch = self._fetch(visit, now, links[visit.path], batch)
            batch.fetches.append(fetch)
            for item in visit.items:
                batch.observations[self.target].append((fetch, self.run.schema.encode(item), visit.state))
        self.recorder.write(batch, now)

    def end(self):
        self.write()
        runs.end_process(
            self.recorder.store, self.process, day(self.run.day) + self.run.lasts, self.run.reason
        )
        return self.process.run

    def _page(self, path):
        if self.run.kind == "import":
            return Page(digest(path), path)
        return Page(digest(path), f"https://shop.example{path}", "GET")

    def _fetch(self, visit, at, links, batch):
        parents = {v.path: v.parent for v in reversed(self.run.visits)}
        source = visit.path
        while parents.get(source):
            source = parents[source]
        fetch = Fetch(self._page(visit.path), self.recorder.next_visit(), at, source=digest(source))
        fetch.parent = visit.parent and digest(visit.parent)
        fetch.status, fetch.outcome, fetch.flags = visit.status, visit.outcome, visit.flags
        fetch.input, fetch.items, fetch.links = visit.input, len(visit.items), links
        if visit.status is not None:
            body = (visit.body or repr(visit.items)).encode()
            fetch.sha256, fetch.size = sha256(body).digest(), len(body)
            if self.keep_bodies:
                batch.bodies.append(NewBody(fetch.sha256, len(body), body, visit.path, "shop", at))
        return fetch


class Version(NamedTuple):
    kind: str
    price: object
    valid_from: float
    valid_to: float | None


class Past:
    """A store with one dataset, and its history in days and keys."""

    def __init__(self, address, dataset="shop", keep_bodies=False):
        self.store = Store(address, create=True)
        self.name = dataset
        self.keep_bodies = keep_bodies

    def close(self):
        self.store.close()

    def now(self):
        """Just after its latest run."""
        return to_datetime(self.rows("SELECT MAX(started_at) FROM runs")[0][0] + HOUR)

    def begin(self, run):
        return Recording(self.store, run, self.name, self.keep_bodies)

    def record(self, run):
        return self.begin(run).end()

    def settle(self):
        for dataset in unsettled_datasets(self.store):
            settle(self.store, dataset)

    def add(self, *made_up):
        """Records and settles each. Returns the id of the last."""
        for run in made_up:
            number = self.record(run)
            self.settle()
        return number

    def rows(self, sql, **params):
        with self.store.db.read() as tx:
            return [tuple(row) for row in tx.execute(text(sql), params)]

    @property
    def dataset(self):
        return self.rows("SELECT id FROM datasets WHERE name = :name", name=self.name)[0][0]

    def _snapshots(self, column):
        sql = f"SELECT s.{column} FROM snapshots s JOIN runs r ON r.id = s.run WHERE s.superseded = 0"
        return [row[0] for row in self.rows(f"{sql} ORDER BY r.started_at, r.ended_at, r.id")]

    def verdicts(self):
        return self._snapshots("verdict")

    def reasons(self):
        """Of the latest run."""
        return "; ".join(json.loads(self._snapshots("reasons")[-1]))

    def counts(self):
        return json.loads(self._snapshots("tally")[-1])

    def versions(self, key):
        rows = self.rows(
            "SELECT v.kind, r.data, v.valid_from, v.valid_to FROM versions v JOIN items i ON i.id = v.item "
            "JOIN records r ON r.id = v.record WHERE i.key = :key ORDER BY v.number",
            key=key,
        )
        return [
            Version(kind, json.loads(data).get("price"), *map(day_of, span)) for kind, data, *span in rows
        ]

    def windows(self, key):
        sql = (
            "SELECT window_from FROM versions JOIN items i ON i.id = item WHERE i.key = :key ORDER BY number"
        )
        return [day_of(row[0]) for row in self.rows(sql, key=key)]

    def events(self, key):
        sql = "SELECT e.kind FROM events e JOIN items i ON i.id = e.item WHERE i.key = :key ORDER BY e.id"
        return [row[0] for row in self.rows(sql, key=key)]

    def item(self, key, column):
        return day_of(self.rows(f"SELECT {column} FROM items WHERE key = :key", key=key)[0][0])

    def removed(self):
        return {row[0] for row in self.rows("SELECT key FROM items WHERE removed_at IS NOT NULL")}

    def current(self):
        sql = "SELECT key FROM items WHERE version IS NOT NULL AND removed_at IS NULL"
        return {row[0] for row in self.rows(sql)}

    def history(self):
        """All that must not depend on the order of arrival, so free of ids."""
        run = "(SELECT r.started_at FROM snapshots s JOIN runs r ON r.id = s.run WHERE s.id = {})".format
        data = "(SELECT data FROM records WHERE id = {})".format
        queries = {
            "verdicts": f"SELECT {run('n.id')}, verdict, reasons, tally, settled "
            "FROM snapshots n WHERE superseded = 0",
            "items": f"SELECT key, version, first_seen, removed_at, missing_since, last_seen, "
            f"{data('i.record')} "
            "FROM items i WHERE version IS NOT NULL",
            "versions": "SELECT key, number, kind, valid_from, valid_to, window_from, removal_at, "
            f"fetched_at, {run('v.snapshot')}, {data('v.record')}, (SELECT url FROM pages WHERE id = v.page) "
            "FROM versions v JOIN items i ON i.id = v.item",
            "events": f"SELECT key, kind, at, decided_at, {run('e.snapshot')}, {data('e.old_record')}, "
            f"{data('e.new_record')} FROM events e JOIN items i ON i.id = e.item WHERE standing = 0",
        }
        return {name: sorted(self.rows(sql), key=repr) for name, sql in queries.items()}
