"""Choosing the pages that a run asks the site about before it ends, and keeping their answers as facts."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from hashlib import sha256

from scrapy_history.rules import codec
from scrapy_history.rules.drops import MOST_PROBES
from scrapy_history.rules.outlines import Outline
from scrapy_history.rules.probing import Reply, Sought, shows, whereabouts
from scrapy_history.rules.terms import Doubt, Verdict, Whereabouts
from scrapy_history.rules.urls import host_of
from scrapy_history.rules.verdicts import RENUMBERED_SHARE
from scrapy_history.store.bodies import BodyUnavailable, NewBody
from scrapy_history.store.database import Tx
from scrapy_history.store.datasets import load_schemas
from scrapy_history.store.interning import address_number, body_ids, digest
from scrapy_history.store.pages import note_bodies
from scrapy_history.store.runs import find_job
from scrapy_history.store.settling.answers import Answers
from scrapy_history.store.settling.baselines import Yardsticks
from scrapy_history.store.settling.claims import count_covered
from scrapy_history.store.settling.examining import examine
from scrapy_history.store.settling.ledger import Ledger
from scrapy_history.store.settling.looks import read_outline
from scrapy_history.store.settling.missing import Lost
from scrapy_history.store.settling.settle import lease
from scrapy_history.store.settling.trial import Trial
from scrapy_history.store.snapshots import Snapshot, datasets_of
from scrapy_history.store.store import Store


@dataclass(eq=False)
class Probe:
    """A page, and the missing items that it last held. `needed` says that a removal waits for its answer.

    The address of a `fleeting` one, such as a list's page behind a cursor, may just have expired.
    """

    page: int
    url: str = ""
    items: list[int] = field(default_factory=list)
    listed: bool = False
    fleeting: bool = False
    needed: bool = False


@dataclass(frozen=True)
class Answered:
    """`url` is where its redirects ended. With no `status`, it got no answer."""

    at: int
    url: str
    status: int | None = None
    body: bytes | None = None
    content_type: str | None = None


def choose_probes(store: Store, run: int, now: int) -> list[Probe]:
    """Judges the open run as if it ended now, and writes none of the verdict."""
    with store.db.write() as tx:
        job = find_job(tx, run)
    probes: dict[int, Probe] = {}
    for dataset in datasets_of(store, run):
        with store.db.read() as tx:
            ledger = Ledger(store.db, tx, dataset)
        snapshot = next(s for s in ledger.snapshots if s.run == run)
        snapshot.job, snapshot.ended_at, snapshot.problems_json = job, now, None
        if _may_need_probes(ledger, snapshot):
            with lease(store, dataset):
                examine(ledger, store.bodies, snapshot)
                _add_probes(ledger, snapshot, probes)
    with store.db.read() as tx:
        # Workers share a run, and one may have asked for what another has fetched since.
        spent = tx.value(
            "SELECT COUNT(DISTINCT page) FROM probes p WHERE run = ? "
            "AND NOT EXISTS (SELECT 1 FROM fetches f WHERE f.run = p.run AND f.page = p.page)",
            run,
        )
    # Another sample in each run, so that a few odd pages don't decide night after night.
    sample = sorted((p for p in probes.values() if not p.needed), key=lambda p: digest(f"{run} {p.url}"))
    return [*(p for p in probes.values() if p.needed), *sample[: max(0, MOST_PROBES - spent)]]


def _may_need_probes(ledger: Ledger, snapshot: Snapshot) -> bool:
    """One count spares most runs a second trial."""
    policy, yardsticks = snapshot.policy, Yardsticks(ledger, snapshot)
    if policy.remove_after is None:
        return False
    with ledger.db.read() as tx:
        unobserved = count_covered(tx, snapshot, unobserved=True)
    if not unobserved or policy.confirm_removals or any(s.tally.unlinked for s in yardsticks.lately()):
        return bool(unobserved)
    return unobserved >= int(min(1 - policy.min_count_ratio, RENUMBERED_SHARE) * yardsticks.baseline().count)


def _add_probes(ledger: Ledger, snapshot: Snapshot, probes: dict[int, Probe]) -> None:
    asked: dict[int, list[int]] = defaultdict(list)
    trails: dict[int, Snapshot] = {}
    decisive: set[int] = set()

    def ask(lost: Lost, page: int, needed: bool) -> None:
        asked[page].append(lost.item)
        trails.setdefault(page, lost.trail or snapshot)
        decisive.update([page] * needed)

    judgement = Trial(ledger, snapshot, lambda findings: None, ask).run()
    if judgement.verdict is not Verdict.COMPLETE:
        decisive.clear()
    answers, first = Answers(), ledger.snapshots[0]
    with ledger.db.read() as tx:
        for page in asked if judgement.low else decisive:
            probe, trail = probes.setdefault(page, Probe(page)), trails[page]
            then = answers.of(tx, trail, page)
            probe.url, probe.listed = answers.address(tx, page).url, then is not None and then.items > 1
            probe.items += asked[page]
            probe.needed |= page in decisive and bool(snapshot.policy.confirm_removals)
            if probe.listed and trail is not first:
                sql = "SELECT 1 FROM page_bodies WHERE page = ? AND since < ? LIMIT 1"
                probe.fleeting = not tx.value(sql, page, trail.started_at)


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
            (run, item, p.page, answers[p].at, answers[p].status, ids.get(hashes.get(p, b"")), where.value)
            for p, item, where in found
        ]
        tx.insert("probes", "run, item, page, at, status, body, answer", rows, "DO NOTHING")


def _read_answers(
    store: Store, tx: Tx, run: int, answers: Mapping[Probe, Answered]
) -> Iterator[tuple[Probe, int, Whereabouts]]:
    replies = {probe: _reply(tx, run, probe, answer) for probe, answer in answers.items()}
    listings = [reply for probe, reply in replies.items() if probe.listed]
    list_ends = tx.column(
        "SELECT DISTINCT f.status FROM doubts d JOIN fetches f ON f.run = d.run AND f.page = d.page "
        "AND f.visit = d.visit WHERE d.run = ? AND d.kind = ?",
        *(run, Doubt.END.value),
    )
    for probe, reply in replies.items():
        for item, sought in _sought(store, tx, probe):
            # A list's items move from page to page.
            if any(shows(each, sought) for each in (listings if probe.listed else [reply])):
                yield probe, item, Whereabouts.THERE
            else:
                where = whereabouts(reply, sought, list_ends)
                expired = probe.fleeting and where is Whereabouts.GONE
                yield probe, item, Whereabouts.NOT_SHOWN if expired else where


def _reply(tx: Tx, run: int, probe: Probe, answer: Answered) -> Reply:
    address = address_number(answer.url)
    redirected = address != address_number(probe.url)
    crawled = redirected and tx.value(
        "SELECT 1 FROM pages p CROSS JOIN fetches f WHERE p.address = ? AND f.run = ? AND f.page = p.id "
        "AND f.items + f.leads > 0 LIMIT 1",
        *(address, run),
    )
    return Reply(answer.status, Outline(answer.body or b"", answer.content_type), redirected, bool(crawled))


def _sought(store: Store, tx: Tx, probe: Probe) -> Iterator[tuple[int, Sought]]:
    headers = tx.value(
        "SELECT t.text FROM pages p JOIN texts t ON t.id = p.headers WHERE p.id = ?", probe.page
    )

    @cache
    def outline(body: bytes | None) -> Outline | None:
        try:
            return read_outline(store.bodies, body, headers)
        except BodyUnavailable:
            return None

    @cache
    def key_fields(dataset: int, schema: int) -> Sequence[str]:
        return load_schemas(tx, dataset)[schema].key_fields

    for item, dataset, schema, data, body in tx.among(
        "SELECT i.id, i.dataset, r.schema, r.data, b.sha256 FROM items i "
        "LEFT JOIN records r ON r.id = i.record LEFT JOIN bodies b ON b.id = i.body WHERE i.id IN ?",
        probe.items,
    ):
        values = codec.decode(data or "{}")
        key = [values.get(name) for name in key_fields(dataset, schema)] if data else []
        yield item, Sought(key, values, outline(body), probe.listed)
