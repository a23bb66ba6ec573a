import itertools
import random
from contextlib import closing
from dataclasses import replace

import pytest
import zstandard
from sqlalchemy import text

from scrapy_history.errors import StoreError
from scrapy_history.store.bodies import (
    BodyStore,
    body_writer,
    compactor,
    groups,
    open_cold_store,
    page_survey,
)
from tests.support.bodies import (
    SMALL_GROUP,
    body,
    capture,
    compact,
    create,
    fill,
    killed_at,
    marker,
    noise,
    outcomes,
    read_files,
    run,
    spoil,
    stored_bytes,
)


@pytest.fixture(autouse=True)
def small_groups(monkeypatch):
    monkeypatch.setattr(page_survey, "GROUP_BYTES", SMALL_GROUP)


@pytest.fixture
def store(store_address, tmp_path):
    with closing(create(store_address)) as db:
        yield BodyStore(db, open_cold_store(str(tmp_path / "cold"), {}))


@pytest.fixture
def local(tmp_path):
    with closing(create(str(tmp_path / "store"))) as db:
        yield BodyStore(db, open_cold_store(str(tmp_path / "cold"), {}))


def column(store, sql):
    with store.db.read() as tx:
        return tx.scalars(text(sql)).all()


def framed(store, captures):
    shas = set(column(store, "SELECT sha256 FROM body_hashes JOIN body_frames USING (id)"))
    return {key for key, one in captures.items() if one.sha256 in shas}


def add_days(store, captures, days, pages=2):
    for day in days:
        new = {(page, day): capture(page, day) for page in range(pages)}
        store.put_many(new.values())
        captures |= new


def spoil_first_group(store):
    with store.db.write() as tx:
        id, data = tx.execute(text("SELECT id, data FROM body_groups ORDER BY id LIMIT 1")).one()
        tx.execute(text("UPDATE body_groups SET data = :data WHERE id = :id"), {"data": data[:-60], "id": id})


def all_read(store, captures):
    return set(outcomes(BodyStore(store.db, store._packs.cold), captures.values())) == {"ok"}


def test_all_but_the_latest_bodies_and_their_bases_are_packed(store):
    captures = fill(store, pages=2, days=8)
    before = store.usage()
    assert compact(store, captures).packed == 12
    assert framed(store, captures) == {(0, 1), (0, 8), (1, 1), (1, 8)}
    assert all_read(store, captures)
    assert sorted(store.check()) == sorted((one.sha256, "ok") for one in captures.values())
    assert store.usage().stored_bytes < before.stored_bytes
    again = compact(store, captures)
    assert (again.packed, again.tightened, again.saved_bytes) == (0, 0, 0)

    add_days(store, captures, [9, 10])
    assert compact(store, captures).packed == 4
    assert column(store, "SELECT COUNT(*) FROM body_members GROUP BY group_id") == [4] * 4
    assert all_read(store, captures)


def test_a_keyframe_that_a_page_has_left_is_packed_too(local):
    captures = {
        (0, day): body(noise(day > 4, 3000) + b" " * 999 + marker(0, day), met_at=day) for day in range(1, 8)
    }
    local.put_many([capture(1, 1), *[replace(one, host="other") for one in captures.values()]])
    compact(local, captures)
    assert framed(local, captures) == {(0, 5), (0, 7)}
    assert all_read(local, captures)


def test_a_packed_body_that_comes_back_gets_a_frame_until_it_is_old_again(store):
    captures = fill(store, pages=2, days=5)
    compact(store, captures)
    captures[1, 6] = replace(captures[1, 2], met_at=6)
    store.put_many([captures[1, 6]])
    compact(store, captures)
    assert (1, 6) in framed(store, captures)
    add_days(store, captures, [7])
    compact(store, captures)
    assert (1, 6) not in framed(store, captures)
    assert all_read(store, captures)


def test_a_body_that_another_page_still_has_keeps_its_frame(local):
    captures = fill(local, pages=1, days=5)
    captures[1, 9] = replace(captures[0, 2], page="/1", met_at=9)
    local.put_many([captures[1, 9]])
    compact(local, captures)
    assert framed(local, captures) == {(0, 1), (0, 2), (0, 5), (1, 9)}


def test_images_stay_as_they_are(local):
    captures = {(0, day): body(noise(day, 5000), met_at=day) for day in range(1, 5)}
    local.put_many(captures.values())
    done = compact(local, captures)
    assert (done.packed, done.tightened) == (0, 0)


def test_hashes_that_begin_alike_are_told_apart(local):
    seen = {}
    for number in itertools.count():
        one = body(b"%d" % number)
        if (twin := seen.setdefault(one.sha256[:4], one)) is not one:
            break
    local.put_many([one])
    assert outcomes(local, [twin]) == ["missing"]
    local.put_many([twin])
    local.forget([one.sha256])
    assert outcomes(local, [one, twin]) == ["forgotten", "ok"]


def test_a_group_that_does_not_read_back_replaces_nothing(local, monkeypatch):
    captures = fill(local, pages=1, days=4)
    monkeypatch.setattr(
        groups, "encode_solid", lambda bodies, base: zstandard.compress(b"".join(bodies)[::-1])
    )
    with pytest.raises(StoreError, match="didn't read back"):
        compact(local, captures)
    assert framed(local, captures) == set(captures)


def test_a_damaged_group_harms_only_its_members_and_a_crawl_heals_them(store):
    captures = fill(store, pages=2, days=5)
    compact(store, captures)
    spoil_first_group(store)
    harmed = [captures[0, day] for day in (2, 3, 4)]
    assert {sha for sha, state in store.check() if state != "ok"} == {one.sha256 for one in harmed}
    assert set(store.states(one.sha256 for one in harmed).values()) == {"damaged"}
    add_days(store, captures, [6])
    compact(store, captures)
    store.put_many(harmed[:1])
    assert outcomes(store, [*harmed, captures[0, 5]]) == ["ok", "damaged", "damaged", "ok"]
    store.forget([harmed[1].sha256])
    assert marker(0, 3)[8:40] not in stored_bytes(store.db)
    assert outcomes(store, harmed) == ["ok", "forgotten", "damaged"]


def test_storing_a_groups_base_again_heals_the_group(local):
    captures = fill(local, pages=2, days=4)
    compact(local, captures)
    spoil(local.db, captures[1, 1])
    assert outcomes(local, [captures[1, 4]]) == ["damaged"]
    assert local.states([captures[1, 2].sha256]) == {captures[1, 2].sha256: "damaged"}
    local.put_many([captures[1, 1]])
    assert all_read(local, captures)


@pytest.mark.parametrize("gone", [[(1, 3)], [(0, 1), (1, 1)]], ids=["member", "bases"])
def test_forget_reaches_into_groups_and_what_they_stand_on(store, gone):
    captures = fill(store, pages=2, days=8)
    compact(store, captures)
    before = stored_bytes(store.db)
    store.forget(captures[key].sha256 for key in gone)
    after = stored_bytes(store.db)
    for key in gone:
        assert marker(*key)[8:40] in before and marker(*key)[8:40] not in after
    assert outcomes(store, captures.values()) == ["forgotten" if key in gone else "ok" for key in captures]


def test_prune_and_the_cold_store_take_bodies_out_of_groups(store, tmp_path):
    captures = fill(store, pages=2, days=10)
    compact(store, captures)
    planned = store.prune(4, dry_run=True)
    assert planned.bodies == 6 and store.prune(4) == planned
    assert store.move_to_cold(8).bodies == 8
    assert outcomes(store, captures.values()) == ["pruned"] * 6 + ["ok"] * 14
    assert column(store, "SELECT COUNT(*) FROM body_members") == [4]
    store.forget([captures[1, 5].sha256])
    assert marker(1, 5)[8:40] not in stored_bytes(store.db, tmp_path / "cold")
    assert outcomes(store, [captures[1, day] for day in (4, 5, 6)]) == ["ok", "forgotten", "ok"]
    store.prune(11)
    assert (store.usage().stored_bytes, read_files(tmp_path / "cold")) == (0, b"")


def test_a_base_that_is_packed_while_a_writer_encodes_is_not_used(store, monkeypatch):
    captures = fill(store, pages=1, days=3)
    captures[0, 4] = body(noise("elsewhere", 3000) + b" " * 999, "/other", 4, "other")
    store.put_many([captures[0, 4]])
    encode = body_writer._Plan.encode

    def encode_then_lose_the_base(plan):
        encode(plan)
        monkeypatch.setattr(body_writer._Plan, "encode", encode)
        compact(BodyStore(store.db), captures)
        assert framed(store, captures) == {(0, 4)}

    monkeypatch.setattr(body_writer._Plan, "encode", encode_then_lose_the_base)
    store.put_many([capture(0, 5)])
    assert all_read(store, captures | {(0, 5): capture(0, 5)})


def test_what_a_crawl_meets_or_builds_on_meanwhile_keeps_its_frame(store, monkeypatch):
    captures = fill(store, pages=1, days=3)
    captures[0, 4] = body(noise("elsewhere", 3000) + b" " * 999, "/other", 4, "other")
    store.put_many([captures[0, 4]])
    drop_frames = compactor.Compactor._drop_frames

    def crawl_then_drop(self, step):
        store.put_many([capture(0, 5), replace(captures[0, 2], met_at=5)])
        return drop_frames(self, step)

    monkeypatch.setattr(compactor.Compactor, "_drop_frames", crawl_then_drop)
    compact(store, captures)
    assert framed(store, captures) == {(0, 1), (0, 2), (0, 4)}
    assert all_read(store, captures | {(0, 5): capture(0, 5)})


@pytest.mark.parametrize("operation", ["compact", "forget"])
def test_a_kill_at_any_step_loses_nothing(tmp_path, operation):
    address, gone = str(tmp_path / "store"), capture(0, 1)
    for step in itertools.count():
        with closing(create(address)) as db:
            store = BodyStore(db)
            captures = fill(store, pages=1, days=4)
            compact(store, captures)
            add_days(store, captures, range(5, 9), pages=1)
            argument = captures if operation == "compact" else [gone.sha256]
            killed = killed_at(step, address, str(tmp_path / "cold"), operation, argument)
            assert outcomes(store, captures.values())[1:] == ["ok"] * 7
            run(store, operation, argument)
            assert outcomes(store, captures.values())[1:] == ["ok"] * 7
            if operation == "compact":
                assert framed(store, captures) == {(0, 1), (0, 8)}
            else:
                assert gone.sha256 not in column(
                    store, "SELECT sha256 FROM body_hashes JOIN body_frames USING (id)"
                )
        if not killed:
            break
    assert step >= 4


def test_any_order_of_operations_keeps_what_it_should(local, tmp_path):
    chance, captures, met, gone = random.Random(0), {}, {}, {}
    for day in range(1, 30):
        for page in range(3):
            new = body(noise((page, day // 9), 2000) + capture(page, day).data[2500:], f"/{page}")
            old = captures and chance.random() < 0.2
            one = replace(chance.choice(list(captures.values())) if old else new, page=f"/{page}", met_at=day)
            local.put_many([one])
            captures[page, day], met[one.sha256] = one, day
            gone.pop(one.sha256, None)
        operation = chance.choice(["compact"] * 4 + ["prune", "move_to_cold", "forget"])
        victim, before = chance.choice(list(captures.values())), day - chance.randrange(3, 15)
        run(local, operation, {"compact": captures, "forget": [victim.sha256]}.get(operation, before))
        if operation == "prune":
            gone = {sha256: "pruned" for sha256, at in met.items() if at < before} | gone
        elif operation == "forget":
            gone[victim.sha256] = "forgotten"
            assert victim.data[-40:-8] not in stored_bytes(local.db, tmp_path / "cold")
        assert sorted(local.check()) == sorted((sha256, gone.get(sha256, "ok")) for sha256 in met)
