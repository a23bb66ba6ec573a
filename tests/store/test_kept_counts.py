"""Whatever happens to a store, the counts that it keeps are those that counting afresh gives."""

import random
import shutil
from collections import Counter, defaultdict
from contextlib import closing, suppress

import pytest
from sqlalchemy import event, text

from scrapy_history import History
from scrapy_history.errors import NotFoundError, UsageError
from scrapy_history.rules.history.verdicts import RemovalPolicy
from scrapy_history.rules.terms import Kind, State
from scrapy_history.store.counts import neglect_lists
from scrapy_history.store.counts.recounting import miscounts
from scrapy_history.store.settling.settle import settle_so_far
from tests.support.recording import Past, Run, Visit, day, details, imported, listing, products
from tests.support.released import unpack_store
from tests.support.retention import history_on, killed_at, stored_bytes

KINDS = [kind.value for kind in Kind if kind is not Kind.RETRACTED]
NEGLECTS = ("unknown", "unlinked", "uncovered", "imported")
EVENTS = (*["crawl"] * 9, "late", "killed", "import", "accept", "reject", "archive", "forget", "prune")


@pytest.fixture
def past(tmp_path, request):
    both = "store_address" in request.fixturenames
    address = request.getfixturevalue("store_address") if both else tmp_path / "store"
    with closing(Past(address, keep_bodies=True)) as past:
        yield past


def check(history, reports=True):
    """Against what the lists of the public API add up to. Returns the kinds of neglect that it met."""
    assert list(miscounts(history._store.db)) == []
    status, current = history.status(), list(history.current())
    [counts] = status.datasets
    assert (counts.items, counts.missing) == (len(current), sum(bool(i.missing_since) for i in current))
    assert counts.versions == len(list(history.log()))
    listed = defaultdict(list)
    for item in history.neglected_items():
        listed[item.why, item.run].append(item.key)
    told = {(matter.kind, matter.run): matter for matter in status.attention if matter.kind in NEGLECTS}
    assert {name: matter.keys for name, matter in told.items()} == {n: k[:5] for n, k in listed.items()}
    assert all(f": {len(listed[name])} item" in matter.message for name, matter in told.items())
    events = {(c.run, c.kind, c.key) for c in history.changes() if not c.retracted} if reports else set()
    for run in (run.id for run in history.runs() if run.verdict and reports):
        [report], kinds = history.report(run), Counter(kind for own, kind, _ in events if own == run)
        assert [getattr(report, kind) for kind in KINDS] == [kinds[kind] for kind in KINDS]
    return {why for why, _ in listed}


def night(draw, number):
    """One of a few jobs, whose start requests and items overlap."""
    paths = draw.choice([["/a"], ["/a"], ["/a", "/b"], ["/c"], ["/b"]])
    visits = []
    for path in paths:
        keys = [f"{path[1]}{n}" for n in range(8)] + ["both"]
        prices = {key: draw.choice([1, 1, 1, 2]) for key in keys if draw.random() < 0.9}
        visits += details(prices, path)
    for visit in visits:
        if visit.items and visit.items[0]["sku"].endswith("0") and draw.random() < 0.8:
            visit.state = State.DROPPED
    policy = RemovalPolicy(draw.choice([1, 2, 2, 2, 2, None]), min_count_ratio=0.5)
    return Run(number, visits, policy=policy, scope="named" if paths == ["/c"] else None)


def tell(past, seed, steps):
    """Yields the day after each thing that happens."""
    draw, today = random.Random(seed), 1
    past.add(imported(0, products({f"{letter}{n}": 1 for letter in "az" for n in range(7)})))
    for _ in range(steps):
        today += draw.choice([1, 1, 2, 5])
        history = history_on(past, today + 0.5)
        key, run = draw.choice("abcz") + draw.choice("012"), draw.choice(list(history.runs())).id
        what = draw.choice(EVENTS)
        with suppress(UsageError, NotFoundError):
            if what == "killed":
                recording = past.begin(night(draw, today))
                for count in (3, 3):
                    recording.write(count)
                    settle_so_far(past.store, recording.process.run, day(today))
                    yield today
                recording.process.alive.close()
                history.finish(recording.process.run)
            elif what == "import":
                past.add(imported(today, products({f"{letter}{n}": 3 for letter in "abz" for n in range(8)})))
            elif what in ("accept", "reject"):
                getattr(history, what)(run)
            elif what == "archive":
                history.archive(unseen_for="9d")
                yield today
                history.restore(key)
            elif what == "forget":
                history.forget(key)
            elif what == "prune":
                history.prune(snapshots="6d")
            else:
                past.add(night(draw, today - 1.5 * (what == "late")))
        yield today
    history.rebuild()
    yield today


def test_a_long_story(past, store_address):
    met = set()
    for today in tell(past, 3, 26):
        met |= check(history_on(past, today + 0.5), reports=False)
    met |= check(history_on(past, today + 0.5))
    assert met >= {"unknown", "uncovered", "imported"}


def lapsed(past):
    """By day 12 nobody crawls the toys any more."""
    past.add(Run(1, details({f"toy{n}": 1 for n in range(9)}, "/toys")))
    past.add(*(Run(number, listing({"a": number, "b": 1})) for number in (2, 12)))


def test_a_kill_at_any_commit_leaves_them_right(past, tmp_path):
    lapsed(past)
    run = past.record(Run(13, listing({"a": 0, "toy1": 2})))
    past.close()
    for step in range(100):
        copy = shutil.copytree(tmp_path / "store", tmp_path / str(step))
        was_killed = killed_at(step, copy, 14, "finish", run)
        with closing(Past(copy)) as again:
            check(history_on(again, 14), reports=False)
            again.add(Run(15, listing({"a": 1, "toy2": 2})))
            assert list(miscounts(again.store.db)) == []
        if not was_killed:
            break
    assert step > 2


def test_an_item_that_is_archived_while_a_run_settles_is_not_listed(past, monkeypatch):
    lapsed(past)
    history, finish = history_on(past, 13), neglect_lists.Revision.finish
    monkeypatch.setattr(
        neglect_lists.Revision, "finish", lambda self: (history.archive(unseen_for="5d"), finish(self))
    )
    past.add(Run(13, listing({"a": 1, "b": 1})))
    assert check(history) == set()


def test_a_forgotten_key_leaves_the_lists_too(past, store_address):
    lapsed(past)
    history = history_on(past, 13)
    history.forget("toy3")
    assert check(history) == {"uncovered"} and b"toy3" not in stored_bytes(history)


def test_a_backfill(project, shop):
    for sku in set(shop) - {"A1", "A2"}:
        del shop[sku]
    project.crawl("shop")
    shop["A1"].stock = "sold out"
    project.crawl("shop")
    project.edit("bot/spiders/shop.py", 'response.css(".stock::text").get()', '"unknown"')
    project.history("backfill", "shop")
    with History.open(project.store) as history:
        check(history)
        assert history.report(2)[0].distinct_bodies == history.report(2)[0].pages > 2


@pytest.mark.parametrize("name", ["format-1", "format-1-bad-nights"])
def test_an_upgraded_store(store_address, tmp_path, name):
    unpack_store(name, store_address, tmp_path / "dump")
    with History.open(store_address) as history:
        check(history)


@pytest.mark.parametrize(
    "sql",
    [
        "UPDATE datasets SET missing_items = 1",
        "DELETE FROM event_counts WHERE kind = 'changed'",
        "DELETE FROM neglected WHERE key = 'toy8'",
        "UPDATE runs SET page_counts = REPLACE(page_counts, '1', '2')",
    ],
)
def test_verify_finds_a_wrong_count_and_rebuild_mends_it(past, sql):
    lapsed(past)
    history = history_on(past, 13)
    with past.store.db.write() as tx:
        assert tx.execute(text(sql)).rowcount
    assert [each.name for each in history.verify() if each.result != "passed"] == ["kept counts"]
    history.rebuild()
    check(history)


def test_status_and_reports_do_no_more_work_for_more_items(tmp_path):
    def steps(size):
        """Of SQLite's virtual machine, in hundreds."""
        taken = []
        with closing(Past(tmp_path / str(size))) as past:
            past.add(Run(1, [Visit("/toys", products({f"toy{n}": 1 for n in range(size)}))]))
            past.add(*(Run(number, listing({"a": number})) for number in (2, 12, 13)))
            event.listen(
                past.store.db.engine,
                "checkout",
                lambda connection, *_: connection.set_progress_handler(lambda: taken.append(1), 100),
            )
            history = history_on(past, 13.5)
            assert f"{size} items" in history.status().attention[0].message.replace(",", "")
            assert history.report(1)[0].new == size
        return len(taken)

    assert steps(2000) <= steps(20) + 3
