import os
import random
import threading
import time
from contextlib import closing
from dataclasses import replace
from itertools import count

import pytest

from scrapy_history import History
from scrapy_history.errors import NotFoundError
from scrapy_history.retention import compacting
from scrapy_history.store.overrules import rebuild
from scrapy_history.store.store import Store
from tests.store.test_history_properties import random_runs
from tests.support.recording import PRODUCTS, Past, Run, Visit, details, listing, schema
from tests.support.retention import faults, history_on, killed_at, stored_bytes
from tests.support.story import news, versions

MARKER = "zq-marker-7731"
SHELF = dict.fromkeys("abcde", 1)


@pytest.fixture
def past(store_address, cleanup):
    return cleanup.enter_context(closing(Past(store_address, keep_bodies=True)))


def marked(number, price=1, **options):
    return Run(number, details(SHELF | {MARKER: price}), **options)


def holds_marker(history):
    return MARKER.encode() in stored_bytes(history)


def test_a_marker_from_its_page_is_in_no_file_and_no_body(store_address, project, shop, site, tmp_path):
    project.settings["HISTORY_COLD_STORE"] = str(tmp_path / "cold")
    for day in (1, 2, 3):
        shop["A1"].title, shop["A1"].price = f"{MARKER} {day}", f"{day}.00"
        project.crawl("shop", day)
    assert project.history("prune", "--cold", "36h")[0]["count"] == 1
    with History.open(project.store) as history:
        assert holds_marker(history)
        assert project.command("forget", "A1").exit_code == 2
        assert len(list(history.log("A1"))) == 3
        cursor = max(change.cursor for change in history.changes())
        del shop["A1"]
        shop["B1"].price = "5.00"
        gate = site.hold("/product/B5")
        running = project.start("shop", 4)
        gate.wait()
        (done,) = project.history("forget", "A1", "--yes")
        gate.release()
        assert len(running.wait().items) == 11
        assert (done["keys"], done["versions"], done["pages"], done["bodies"]) == (["A1"], 3, 1, 3)
        assert site.url("/tools") in done["remains"][0]
        assert not holds_marker(history)
        assert list((tmp_path / "cold").iterdir()) == []
        assert [change.key for change in history.changes(after=cursor)] == ["B1"]
        shop.add("A1")
        project.crawl("shop", 5)
        assert [(v.kind, v.url) for v in history.log("A1")] == [("new", site.url("/product/A1"))]
        assert faults(history) == []


def test_an_archived_item_goes_too(past, store_address):
    past.add(marked(1), marked(2, price=2))
    with History.open(store_address) as history:
        history.archive(older_than="1s")
        assert MARKER in [item.key for item in history.archived()]
        history.forget(MARKER)
        assert ([item.key for item in history.archived()], holds_marker(history)) == (list(SHELF), False)


def test_a_spider_argument_that_names_it_goes(project, shop):
    shop.add(MARKER)
    project.crawl("shop", args={"category": f"product/{MARKER}"})
    project.crawl("shop", args={"category": "tools"})
    with History.open(project.store) as history:
        history.forget(MARKER)
        with history._store.db.read() as tx:
            stored = tx.exec_driver_sql("SELECT arguments FROM runs ORDER BY id").scalars().all()
    assert stored == ['{"category": null}', '{"category": "tools"}']


def test_its_key_and_address_go_and_other_histories_stay(past):
    past.add(marked(1), marked(2, 2), replace(marked(3, 3), extractor="v2"), Run(4, details(SHELF)))
    history_on(past, 2.5).prune(snapshots="0")
    history = history_on(past, 5)
    others = [version for version in history.log() if version.key != MARKER]
    plan = history.forget(MARKER, dry_run=True)
    assert holds_marker(history)
    assert history.forget(MARKER).bodies == plan.bodies == 3
    assert not holds_marker(history)
    with pytest.raises(NotFoundError):
        history.forget(MARKER)
    rebuild(past.store, past.dataset)
    past.add(Run(6, details(SHELF)))
    assert list(history.log()) == others
    assert faults(history) == []


@pytest.mark.parametrize("rebuilt", [False, True])
@pytest.mark.parametrize(
    "old", [schema(), schema(price="key"), schema(nothing="key")], ids=["url", "shared", "none"]
)
def test_it_goes_under_every_key_that_it_has_had(tmp_path, old, rebuilt):
    with closing(Past(str(tmp_path), keep_bodies=True)) as past:
        past.add(marked(1, schema=old), marked(2, 2, schema=old), marked(3, 3))
        history = history_on(past, 4)
        history.accept(3)
        if rebuilt:
            rebuild(past.store, past.dataset, PRODUCTS)
        history.forget(MARKER)
        assert not holds_marker(history)
        assert set(SHELF) <= past.current()
        assert faults(history) == []


def test_it_says_which_shared_bodies_it_leaves(past):
    gone = [Visit(f"/p/{sku}", [], "/", 404, body="Not found") for sku in ("x", "y")]
    past.add(Run(1, listing(SHELF) + details({"x": 1, "y": 1}, "/more", "/")), Run(2, listing(SHELF) + gone))
    history = history_on(past, 3)
    shared = next(history.log("b")).body_sha256
    done = history.forget("a")
    assert (done.pages, done.bodies) == (0, 0)
    assert shared in " ".join(done.remains)
    assert history.forget("x").bodies == 1
    assert b"Not found" in stored_bytes(history)
    assert past.current() == set("bcdey")
    assert faults(history) == []


@pytest.mark.parametrize("seed", range(int(os.environ.get("HISTORY_EXAMPLES", "4"))))
def test_after_random_runs_it_leaves_other_items_as_they_were(tmp_path, seed):
    rng = random.Random(seed)
    runs = random_runs(rng, ["a0", "b0", "x1"])
    with closing(Past(str(tmp_path), keep_bodies=True)) as past:
        past.add(*runs)
        history_on(past, rng.randint(1, 6)).prune(snapshots="0")
        history, key = history_on(past, 20), rng.choice(past.rows("SELECT key FROM items ORDER BY key"))[0]
        others = [(v.key, v.values, v.valid_from, v.valid_to) for v in history.log() if v.key != key]
        history.forget(key)
        assert [(v.key, v.values, v.valid_from, v.valid_to) for v in history.log()] == others
        assert faults(history) == []
        past.add(*(replace(run, day=run.day + 20) for run in runs))
        rebuild(past.store, past.dataset)
        assert faults(history) == []


def test_what_a_skipped_callback_remembers_goes_too(project, shop):
    project.edit("bot/spiders/shop.py", "import scrapy\n", "import scrapy\nimport scrapy_history\n")
    project.edit(
        "bot/spiders/shop.py", "    def parse_p", "    @scrapy_history.skip_unchanged\n    def parse_p"
    )
    shop["A1"].title = MARKER
    project.crawl("shop")
    with History.open(project.store) as history:
        history.forget("A1")
        assert not holds_marker(history)


def test_a_killed_forget_leaves_a_sound_store_and_is_finished_by_the_next(past, store_address):
    history = history_on(past, 99)
    for step in count():
        past.add(marked(2 * step + 1), marked(2 * step + 2, 2))
        if not killed_at(step, store_address, 99, "forget", MARKER):
            break
        assert faults(history) == []
        if MARKER in past.current() or past.rows("SELECT 1 FROM meta WHERE name = 'forgetting'"):
            history.forget(MARKER)
        assert not holds_marker(history)
    assert step > 3


def test_writers_outwait_a_forget_that_takes_longer_than_their_timeout(past, store_address):
    began = threading.Event()

    def long_work():
        with compacting.long_write(past.store.db):
            began.set()
            time.sleep(0.4)

    worker = threading.Thread(target=long_work)
    with closing(Store(store_address, timeout=0.05)) as impatient:
        worker.start()
        assert began.wait(60)
        with impatient.db.write() as tx:
            assert tx.exec_driver_sql("INSERT INTO meta VALUES ('written', 'yes')").rowcount == 1
    worker.join()


def test_a_backfill_brings_back_no_erased_past_of_an_item_that_was_crawled_again(project, shop):
    for price in ("20.00", "19.00", "18.00", "20.00"):
        shop["A1"].price = price
        project.crawl("shop")
    project.history("forget", "A1", "--yes")
    project.crawl("shop")
    project.history("backfill", "shop", "--force")
    assert versions(project, "A1") == [("new", 5, None)]
    assert news(project) == []
