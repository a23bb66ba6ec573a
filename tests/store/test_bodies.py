import random
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from scrapy_history.errors import NotFoundError, StoreError
from scrapy_history.store import locks
from scrapy_history.store.bodies import BodyCounts, BodyStore, body_retention, body_writer
from tests.support.bodies import (
    body,
    capture,
    connect,
    create,
    fill,
    marker,
    noise,
    outcomes,
    processes,
    spoil,
    stored_bytes,
)


@pytest.fixture
def db(store_address):
    db = create(store_address)
    yield db
    db.close()


@pytest.fixture
def store(db):
    return BodyStore(db)


def test_bodies_read_back_byte_for_byte(db, store):
    bodies = [body(data) for data in (b"", b"a", b"\0" * 9, b"\x37\xa4\x30\xec" + b"zstd dictionary?" * 50)]
    bodies += [body(bodies[-1].data + b"!"), *(capture(page, day) for page in range(3) for day in range(3))]
    store.put_many(bodies + bodies)
    assert set(outcomes(BodyStore(db), bodies)) == {"ok"}
    assert dict(store.check()) == {one.sha256: "ok" for one in bodies}
    assert (store.usage().bodies, store.usage().raw_bytes) == (len(bodies), sum(one.size for one in bodies))


def test_an_absent_body_says_why(store):
    large, unknown = capture(0, 1), capture(0, 2)
    store.put_many([replace(large, data=None)])
    assert store.states([large.sha256, unknown.sha256]) == {
        large.sha256: "too large",
        unknown.sha256: "missing",
    }
    with pytest.raises(NotFoundError, match=f"{large.sha256.hex()} was over HISTORY_MAX_BODY_SIZE"):
        store.get(large.sha256)
    store.put_many([large])
    store.put_many([replace(large, data=None)])
    assert outcomes(store, [large, unknown]) == ["ok", "missing"]


def test_only_what_is_new_takes_space(store):
    fill(store, pages=10, days=10)
    assert store.usage().stored_bytes < 3000 + 10 * 1100 + 90 * 100


def test_a_small_edit_to_a_large_body_is_small(store):
    data = noise("large", 4 << 20)
    bodies = [body(data), body(data[:99] + b"edit" + data[99:])]
    store.put_many(bodies)
    assert store.usage().stored_bytes < len(data) + 2000
    assert outcomes(store, bodies) == ["ok", "ok"]


def test_a_rewritten_page_gets_a_new_keyframe(store):
    for day in range(20):
        store.put_many([body(noise(day > 2, 5000) + marker(0, day))])
    assert store.usage().stored_bytes < 2 * 5100 + 18 * 100


def test_robots_txt_does_not_stay_the_base_of_its_host(store):
    store.put_many([body(b"User-agent: *\nDisallow: /basket\n" * 9, "/robots.txt")])
    fill(store, pages=10, days=1)
    assert store.usage().stored_bytes < 3200 + 10 * 1100


@pytest.mark.parametrize("first", ["body_frames", "body_spares"])
def test_the_two_copies_of_a_host_base_mend_each_other(db, store, first):
    captures = fill(store)
    for table in sorted(["body_frames", "body_spares"], key=first.__ne__):
        spoil(db, captures[0, 1], table)
        assert outcomes(store, [captures[2, 3]]) == ["ok"]


def test_damage_that_one_reader_noticed_is_healed_by_any_writer(db, store):
    captures = fill(store)
    assert set(outcomes(store, captures.values())) == {"ok"}
    spoil(db, captures[1, 1])
    assert outcomes(store, [captures[1, 2]]) == ["damaged"]
    harmed = {captures[1, day].sha256 for day in (1, 2, 3)}
    states = store.states(one.sha256 for one in captures.values())
    assert {sha256 for sha256, state in states.items() if state == "damaged"} == harmed
    BodyStore(db).put_many([captures[1, 3]])
    assert outcomes(store, [captures[1, day] for day in (1, 2, 3)]) == ["damaged", "damaged", "ok"]


def test_storing_a_lost_base_again_heals_all_that_stands_on_it(db, store):
    captures = fill(store)
    spoil(db, captures[0, 1], "body_frames", "body_spares")
    assert set(dict(store.check()).values()) == {"damaged"}
    store.put_many([captures[0, 1]])
    assert set(dict(store.check()).values()) == {"ok"}
    assert set(store.states(one.sha256 for one in captures.values()).values()) == {"stored"}


def test_nothing_is_built_on_damage_that_nobody_noticed(db, store):
    captures = fill(store)
    spoil(db, captures[0, 1], "body_frames", "body_spares")
    later = [capture(1, 4), capture(9, 4)]
    store.put_many(later)
    assert outcomes(BodyStore(db), later) == ["ok", "ok"]


def test_prune_keeps_hashes_and_what_was_met_since(store):
    captures = fill(store)
    store.put_many([replace(captures[2, 1], met_at=9)])
    store.put_many([captures[2, 1]])
    planned = store.prune(3, dry_run=True)
    assert (planned.bodies, planned.raw_bytes) == (5, 5 * captures[0, 1].size)
    assert store.prune(3) == planned
    assert outcomes(store, captures.values()) == ["pruned"] * 2 + ["ok"] + ["pruned"] * 3 + ["ok"] * 3
    assert store.prune(3) == BodyCounts()
    store.put_many(captures.values())
    assert set(outcomes(store, captures.values())) == {"ok"}
    store.prune(10)
    assert (store.usage().stored_bytes, store.usage().spare_bytes) == (0, 0)


def test_prune_gives_the_space_back(db, store):
    def size():
        with db.read() as tx:
            sql = "SELECT pg_total_relation_size('body_frames')"
            return tx.exec_driver_sql(sql).scalar() if db.postgres else Path(db.shown).stat().st_size

    store.put_many(body(noise(page, 50_000), str(page)) for page in range(100))
    assert size() > 4_000_000
    store.prune(2)
    assert size() < 400_000


@pytest.mark.parametrize(
    "gone",
    [[(0, 1)], [(1, 1)], [(1, 2)], [(0, 1), (0, 2), (0, 3), (1, 1)]],
    ids=["host base", "keyframe", "delta", "several"],
)
def test_forget_leaves_no_trace_and_harms_nothing_else(db, store, gone, monkeypatch):
    monkeypatch.setattr(body_retention, "STEP_BODIES", 2)
    captures = fill(store, pages=6)
    shas = [captures[key].sha256 for key in gone]
    assert store.forget(shas, dry_run=True).bodies == len(gone)
    before = stored_bytes(db)
    counts = store.forget(shas)
    after = stored_bytes(db)
    assert (counts.bodies, bool(counts.remains)) == (len(gone), db.postgres)
    for key in gone:
        assert marker(*key)[8:40] in before and marker(*key)[8:40] not in after
    assert outcomes(store, captures.values()) == ["forgotten" if key in gone else "ok" for key in captures]
    assert store.usage().stored_bytes < 3000 + 7 * 1100 + 12 * 100
    assert store.usage().spare_bytes > 0


def test_forget_reaches_a_pruned_base_and_a_damaged_dependant(db, store):
    captures = fill(store)
    store.prune(2)
    spoil(db, captures[1, 2])
    store.forget([captures[1, 1].sha256])
    assert marker(1, 1)[8:40] not in stored_bytes(db)
    assert outcomes(store, [captures[1, day] for day in (1, 2, 3)]) == ["forgotten", "damaged", "ok"]


def test_forget_says_so_when_a_reader_pins_the_old_pages(store, store_address):
    captures = fill(store)
    hasty = connect(store_address, timeout=0.1)
    with store.db.read() as tx:
        tx.exec_driver_sql("SELECT * FROM body_frames").all()
        with pytest.raises(StoreError, match="nother program"):
            BodyStore(hasty).forget([captures[1, 2].sha256])
    BodyStore(hasty).forget([])
    hasty.close()
    assert marker(1, 2)[8:40] not in stored_bytes(store.db)


@pytest.mark.parametrize("deleter", ["prune", "forget"])
def test_a_base_deleted_while_a_writer_encodes_is_not_used(db, store, monkeypatch, deleter):
    old, new = capture(0, 1), capture(0, 2)
    store.put_many([old])
    encode = body_writer._Plan.encode

    def encode_then_lose_the_base(plan):
        encode(plan)
        monkeypatch.undo()
        getattr(BodyStore(db), deleter)(2 if deleter == "prune" else [old.sha256])

    monkeypatch.setattr(body_writer._Plan, "encode", encode_then_lose_the_base)
    store.put_many([new])
    assert outcomes(BodyStore(db), [new]) == ["ok"]


def test_a_writer_outwaits_a_long_rewrite_and_a_second_deleter_does_not(db, store_address, monkeypatch):
    hasty = connect(store_address, timeout=0.05)
    with (
        locks.hold_for_retention(db, locks.BODIES_MAINTENANCE),
        pytest.raises(StoreError, match="Another prune"),
    ):
        BodyStore(hasty).prune(1)
    waiting = threading.Event()
    monkeypatch.setattr(locks.time, "sleep", lambda _: waiting.set())
    with ThreadPoolExecutor() as pool:
        with locks.hold_for_retention(db, locks.BODIES_REWRITE), db.write():
            put = pool.submit(BodyStore(hasty).put_many, [capture(0, 1)])
            assert waiting.wait(60)
        put.result()
    hasty.close()
    assert outcomes(BodyStore(db), [capture(0, 1)]) == ["ok"]


def crawl_days(address, seed):
    store = BodyStore(connect(address))
    for day in range(10, 25):
        bodies = [capture(page, day) for page in random.Random(seed * day).sample(range(8), 8)]
        store.put_many(bodies)
        assert set(outcomes(store, bodies)) == {"ok"}


def test_writers_in_several_processes_beside_a_deleter(store, store_address):
    captures = fill(store, pages=8, days=4)
    with processes().Pool(3) as pool:
        crawls = pool.starmap_async(crawl_days, [(store_address, seed) for seed in (1, 2, 3)])
        for page in range(8):
            store.forget([captures[page, 1].sha256])
            store.prune(page)
        crawls.get(120)
    assert sorted(dict(store.check()).values()) == ["forgotten"] * 8 + ["ok"] * 120 + ["pruned"] * 24
