import itertools
import random
import shutil
from contextlib import closing
from dataclasses import replace

import pytest

from scrapy_history.errors import StoreError, UsageError
from scrapy_history.store.bodies import (
    BodyCounts,
    BodyStore,
    BodyUnavailable,
    body_retention,
    open_cold_store,
)
from tests.support.bodies import capture, create, fill, killed_at, marker, outcomes, read_files, stored_bytes


@pytest.fixture(autouse=True)
def only_dummy_credentials(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "testing")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "testing")


@pytest.fixture
def db(store_address):
    with closing(create(store_address)) as db:
        yield db


@pytest.fixture
def directory(tmp_path):
    return tmp_path / "cold"


@pytest.fixture
def local(db, directory):
    return BodyStore(db, open_cold_store(str(directory), {}))


@pytest.fixture(params=["directory", "s3"])
def place(request, directory):
    """A cold store, and a function that gives all of its bytes."""
    if request.param == "directory":
        return open_cold_store(directory.as_uri(), {}), lambda: read_files(directory)
    s3 = request.getfixturevalue("s3")
    s3.client.put_bucket_versioning(Bucket=s3.name, VersioningConfiguration={"Status": "Enabled"})

    def contents():
        return b"".join(
            s3.client.get_object(Bucket=s3.name, Key=one["Key"], VersionId=one["VersionId"])["Body"].read()
            for one in s3.client.list_object_versions(Bucket=s3.name).get("Versions", [])
        )

    return open_cold_store(f"{s3.url}/old/bodies/", s3.settings), contents


@pytest.mark.core
def test_old_bodies_move_and_stay_readable_with_no_setting(db, place):
    cold, contents = place
    store = BodyStore(db, cold)
    captures = fill(store)
    planned = store.move_to_cold(3, dry_run=True)
    assert (planned.bodies, contents()) == (6, b"")
    assert store.move_to_cold(3) == planned
    assert store.move_to_cold(3) == BodyCounts()
    assert set(outcomes(BodyStore(db), captures.values())) == {"ok"}
    assert store.get_many([captures[1, 2].sha256])[captures[1, 2].sha256].reason == "cold"
    store.move_to_cold(4)
    assert (store.usage().stored_bytes, store.usage().cold_bytes) == (0, len(contents()))
    assert set(dict(store.check()).values()) == {"ok"}
    store.prune(4)
    assert (set(outcomes(store, captures.values())), contents()) == ({"pruned"}, b"")


def test_forget_rewrites_packs_even_for_a_body_that_came_back(db, place):
    cold, contents = place
    store = BodyStore(db, cold)
    captures = fill(store)
    store.move_to_cold(4)
    store.put_many([captures[1, 1]])
    assert store.states([captures[1, 1].sha256]) == {captures[1, 1].sha256: "stored"}
    gone = [(0, 1), (1, 1), (2, 2)]
    assert all(marker(*key)[8:40] in contents() for key in gone)
    BodyStore(db).forget(captures[key].sha256 for key in gone)
    left = contents() + stored_bytes(db)
    assert not any(marker(*key)[8:40] in left for key in gone)
    assert outcomes(store, captures.values()) == ["forgotten" if key in gone else "ok" for key in captures]


def test_prune_shrinks_a_pack_that_is_mostly_unwanted(local, directory):
    captures = fill(local, pages=30, days=1)
    local.put_many([replace(captures[7, 1], met_at=2)])
    local.move_to_cold(3)
    before = len(read_files(directory))
    assert local.prune(2).bodies == 29
    assert len(read_files(directory)) < before / 3
    assert outcomes(local, [captures[7, 1]]) == ["ok"]


def test_a_failed_upload_loses_nothing(db, s3):
    cold = open_cold_store(s3.url, s3.settings)
    store, write = BodyStore(db, cold), cold.write
    captures = fill(store)

    def lose_the_bucket(name, data):
        s3.client.delete_bucket(Bucket=s3.name)
        write(name, data)

    cold.write = lambda name, data: write(name, data[:-1])
    with pytest.raises(StoreError, match="other bytes"):
        store.move_to_cold(9)
    store.prune(0)
    assert s3.names() == []
    cold.write = lose_the_bucket
    with pytest.raises(StoreError, match="NoSuchBucket"):
        store.move_to_cold(9)
    assert set(store.states(one.sha256 for one in captures.values()).values()) == {"stored"}
    s3.client.create_bucket(Bucket=s3.name)
    cold.write = write
    assert store.move_to_cold(9).bodies == 9
    assert (len(s3.names()), set(outcomes(store, captures.values()))) == (1, {"ok"})


def test_a_mistyped_bucket_leaves_nothing_to_clean_up(db, s3):
    store = BodyStore(db, open_cold_store(f"{s3.url}-typo", s3.settings))
    captures = fill(store)
    with pytest.raises(StoreError, match="HISTORY_COLD_STORE"):
        store.move_to_cold(9)
    with db.read() as tx:
        assert tx.exec_driver_sql("SELECT * FROM body_packs").all() == []
    assert set(outcomes(store, captures.values())) == {"ok"}


def test_an_unreachable_cold_store_is_named_and_a_moved_one_is_found(db, local, directory, tmp_path):
    captures = fill(local)
    local.move_to_cold(9)
    moved = directory.rename(tmp_path / "moved")
    with pytest.raises(BodyUnavailable, match=f"cold store {directory} failed") as caught:
        local.get(captures[1, 2].sha256)
    assert caught.value.reason == "cold"
    with pytest.raises(StoreError, match="cold store"):
        local.forget([captures[1, 2].sha256])
    store = BodyStore(db, open_cold_store(str(moved), {}))
    store.forget([])
    assert marker(1, 2)[8:40] not in read_files(moved)
    assert sorted(outcomes(store, captures.values())) == ["forgotten"] + ["ok"] * 8


def test_damage_in_a_pack_is_found_and_its_host_base_has_a_spare(local, directory):
    captures = fill(local)
    local.move_to_cold(9)
    (pack,) = directory.iterdir()
    data = pack.read_bytes()
    for key in (0, 1), (1, 2):
        data = data.replace(marker(*key)[8:40], bytes(32), 1)
    pack.write_bytes(data)
    assert outcomes(local, captures.values()) == ["damaged" if key == (1, 2) else "ok" for key in captures]
    local.put_many([captures[1, 2]])
    assert set(outcomes(local, captures.values())) == {"ok"}


def test_a_body_met_during_its_upload_stays(db, directory):
    cold = open_cold_store(str(directory), {})
    store, write = BodyStore(db, cold), cold.write
    met = fill(store)[1, 2]
    cold.write = lambda *args: (write(*args), store.put_many([replace(met, met_at=9)]))
    assert store.move_to_cold(9).bodies == 8
    assert store.get_many([met.sha256]) == {met.sha256: met.data}


@pytest.mark.parametrize(
    "address", ["", "ftp://host/x", "s3://", "s3://key:hunter2@bucket", "s3://k:hunter2/x@b"]
)
def test_a_wrong_address_is_refused_without_repeating_it(address):
    with pytest.raises(UsageError, match="HISTORY_COLD_STORE") as caught:
        open_cold_store(address, {})
    assert "hunter2" not in str(caught.value)


def test_moving_needs_a_cold_store(db):
    with pytest.raises(UsageError, match="HISTORY_COLD_STORE"):
        BodyStore(db).move_to_cold(1)


@pytest.mark.parametrize("operation", ["put_many", "prune", "forget", "move_to_cold"])
def test_a_kill_at_any_step_loses_nothing_and_the_next_try_finishes(store_address, directory, operation):
    keys = [(page, day) for day in (1, 2, 3) for page in range(3)]
    argument, taken, reason = {
        "put_many": ([capture(*key) for key in keys], [], "ok"),
        "prune": (3, keys[:6], "pruned"),
        "forget": ([capture(0, 1).sha256, capture(1, 1).sha256], keys[:2], "forgotten"),
        "move_to_cold": (4, keys, "ok"),
    }[operation]
    final = [reason if key in taken else "ok" for key in keys]
    for step in itertools.count():
        shutil.rmtree(directory, ignore_errors=True)
        with closing(create(store_address)) as db:
            store = BodyStore(db, open_cold_store(str(directory), {}))
            captures = fill(store)
            store.move_to_cold(2)
            killed = killed_at(step, store_address, str(directory), operation, argument)
            found = outcomes(store, captures.values())
            assert all(now in ("ok", last) for now, last in zip(found, final, strict=True))
            getattr(store, operation)(argument)
            assert outcomes(store, captures.values()) == final
            assert store.usage().cold_bytes == len(read_files(directory))
            if operation == "forget":
                left = stored_bytes(db, directory)
                assert not any(marker(*key)[8:40] in left for key in taken)
        if not killed:
            break
    assert step >= 2


def test_any_order_of_operations_keeps_what_it_should(local, monkeypatch):
    monkeypatch.setattr(body_retention, "STEP_BODIES", 4)
    monkeypatch.setattr(body_retention, "PACK_BODIES", 7)
    chance = random.Random(0)
    pool = [capture(page, day) for page in range(5) for day in range(5)]
    met, expected = {}, dict.fromkeys(pool, "missing")
    for now in range(60):
        action = chance.choice(["put", "put", "put", "prune", "forget", "move"])
        if action == "put":
            some = chance.sample(pool, 6)
            local.put_many(replace(one, met_at=now, page=chance.choice([one.page, "/0"])) for one in some)
            met |= dict.fromkeys(some, now)
            expected |= dict.fromkeys(some, "ok")
        elif action == "prune":
            local.prune(now - 6)
            expected |= {one: "pruned" for one in met if met[one] < now - 6 and expected[one] == "ok"}
        elif action == "forget":
            some = chance.sample(pool, 4)
            local.forget(one.sha256 for one in some)
            expected |= {one: "forgotten" for one in some if one in met}
        else:
            local.move_to_cold(now - 2)
        assert outcomes(local, pool) == list(expected.values())
