"""`verify` passes a sound store, names each kind of damage, and never takes work in progress for damage."""

import json
from contextlib import closing, suppress

import pytest
from sqlalchemy import text

from scrapy_history import History
from scrapy_history.cli.main import main
from scrapy_history.errors import StoreError
from scrapy_history.health.verify import verify
from scrapy_history.retention.pruning import Ages, prune
from scrapy_history.rules.times import LATEST
from scrapy_history.store.bodies import open_cold_store
from scrapy_history.store.overrules import rebuild
from scrapy_history.store.settling.settle import lease
from scrapy_history.store.store import Store
from tests.support.recording import Past, Run, details, schema
from tests.support.s3 import refuse

SETTLED = "settling again changes nothing"


def filled(address):
    past = Past(address, keep_bodies=True)
    past.add(*(Run(number, details({"a": number, "b": 1})) for number in (1, 2, 3)))
    return closing(past)


@pytest.fixture
def past(tmp_path):
    with filled(tmp_path / "store") as past:
        yield past


def not_passed(store):
    return {check.name: check for check in verify(store) if check.result != "passed"}


def results(store):
    return {name: check.result for name, check in not_passed(store).items()}


def damage(db, sql, **params):
    with db.write() as tx:
        assert tx.execute(text(sql), params).rowcount


def test_a_sound_store_passes_and_a_damaged_one_exits_1(store_address, capsys):
    with filled(store_address) as past:
        assert main(["verify", "--store", store_address, "--json"]) == 0
        assert {row["result"] for row in json.loads(capsys.readouterr().out)} == {"passed"}
        damage(past.store.db, "UPDATE versions SET valid_to = NULL")
        assert main(["verify", "--store", store_address]) == 1
        assert "'a' in shop has a wrong number of open versions" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("sql", "check"),
    [
        ("UPDATE versions SET valid_to = valid_from + 5 WHERE number = 3", "one open version"),
        ("UPDATE items SET version = NULL, as_of = NULL", "one open version"),
        ("UPDATE versions SET valid_to = valid_to - 1", "versions join up"),
        ("DELETE FROM versions WHERE number = 2", "versions join up"),
        ("DELETE FROM versions WHERE number = 1", "versions join up"),
        ("UPDATE versions SET valid_to = valid_from WHERE number = 1", "versions last"),
        ("UPDATE versions SET record = 1", SETTLED),
        ("DELETE FROM events WHERE kind = 'changed'", SETTLED),
        ("UPDATE events SET decided_at = decided_at + 1", SETTLED),
    ],
)
def test_damaged_history_fails_and_a_rebuild_mends_it(past, sql, check):
    history = past.history()
    damage(past.store.db, sql)
    assert results(past.store).get(check) == "failed"
    rebuild(past.store, past.dataset)
    assert (results(past.store), past.history()) == ({}, history)


@pytest.mark.parametrize(
    ("sql", "check"),
    [
        ("UPDATE records SET data = REPLACE(data, '2', '7')", "records"),
        ("UPDATE records SET data = '{'", "records"),
        ("UPDATE records SET normal = '{}'", "records"),
        ("UPDATE items SET key = 'c' WHERE key = 'a'", "records"),
        ("DELETE FROM records WHERE id = 1", "references"),
        ("DELETE FROM fetches WHERE run = 2", "references"),
        ("DELETE FROM legs WHERE id = 1", "references"),
    ],
)
def test_damaged_facts_fail(past, sql, check):
    damage(past.store.db, sql)
    assert results(past.store).get(check) == "failed"


def test_an_untracked_value_under_a_guessed_key_is_checked_too(store_address):
    with closing(Past(store_address, keep_bodies=True)) as past:
        past.add(Run(1, details({"abc": 1}), schema=schema(price="tracked")))
        assert results(past.store) == {}
        damage(past.store.db, "UPDATE records SET data = REPLACE(data, 'abc', 'abd')")
        assert results(past.store) == {"records": "failed"}


def test_a_damaged_database_file_fails(past):
    root = past.rows("SELECT rootpage FROM sqlite_master WHERE name = 'events_item'")[0][0]
    past.close()
    with (past.store.folder / "history.sqlite").open("r+b") as file:
        file.seek((root - 1) * 4096)
        file.write(b"\xff" * 4096)
    assert results(past.store)["database"] == "failed"


def test_lost_and_damaged_bodies_are_named_by_their_pages(past):
    damage(past.store.bodies_db, "UPDATE body_frames SET data = :data", data=b"junk")
    with History.open(past.store.folder) as history:
        (check,) = [check for check in history.verify() if check.result == "failed"]
    assert any("https://shop.example/p/a" in detail for detail in check.details)
    damage(past.store.bodies_db, "DELETE FROM body_hashes")
    assert "https://shop.example/" in not_passed(past.store)["cited bodies are kept"].details[0]


def test_pruned_bodies_pass(past):
    assert past.store.bodies.prune(LATEST).bodies
    assert results(past.store) == {}


def test_a_cold_store_out_of_reach_is_unchecked(past, tmp_path):
    with closing(Store(past.store.folder, cold=open_cold_store(str(tmp_path / "cold"), {}))) as store:
        assert store.bodies.move_to_cold(LATEST).bodies
        assert results(store) == {}
    (tmp_path / "cold").rename(tmp_path / "unmounted")
    assert results(past.store) == {"bodies match their hashes": "unchecked"}


@pytest.mark.parametrize("kind", ["directory", "s3"])
def test_a_pack_that_is_gone_cut_short_or_replaced_fails(past, tmp_path, request, kind):
    s3 = request.getfixturevalue("s3") if kind == "s3" else None
    cold = open_cold_store(s3.url, s3.settings) if s3 else open_cold_store(str(tmp_path / "cold"), {})
    with closing(Store(past.store.folder, cold=cold)) as store:
        store.bodies.move_to_cold(LATEST)
        with store.bodies_db.read() as tx:
            name, size = tx.exec_driver_sql("SELECT name, size FROM body_packs").first()
        data = cold.read(name, 0, size)
        for spoilt, words in [
            (None, "is missing from"),
            (b"", "has 0 bytes"),
            (data[:-1], f"has {size - 1} bytes"),
            (bytes(size), "is some other file"),
            (data[:22] + bytes(size - 22), "is damaged"),
        ]:
            cold.delete(name)
            if spoilt is not None:
                cold.write(name, spoilt)
            (check,) = not_passed(store).values()
            assert (check.result, words in check.details[0]) == ("failed", True), check
        cold.delete(name)
        cold.write(name, data)
        assert results(store) == {}


@pytest.mark.parametrize("cause", ["Glacier", "403"])
def test_bodies_that_cannot_be_read_are_unchecked_and_keep_the_snapshots(past, s3, cause):
    cold = open_cold_store(s3.url, s3.settings)
    with closing(Store(past.store.folder, cold=cold)) as store:
        store.bodies.move_to_cold(LATEST)
        (name,) = s3.names()
        if cause == "Glacier":
            source = f"{s3.name}/{name}"
            s3.client.copy_object(Bucket=s3.name, Key=name, CopySource=source, StorageClass="GLACIER")
        else:
            refuse(cold, "HeadObject", code="403")
            refuse(cold, "GetObject")
        assert results(store) == {"bodies match their hashes": "unchecked"}

        datasets = [(past.dataset, "shop")]
        (planned,) = prune(store, Ages(snapshots=0), datasets, LATEST, dry_run=True)
        assert "`verify` runs first" in planned.sentence(dry_run=True)
        with pytest.raises(StoreError, match=f"Nothing was pruned.*{cause}"):
            prune(store, Ages(snapshots=0), datasets, LATEST)
        with suppress(StoreError):  # A role that may not look at the pack can't delete it either.
            store.bodies.prune(LATEST)
        assert prune(store, Ages(snapshots=0), datasets, LATEST)[0].count == planned.count > 0


def test_the_bodies_of_a_deleted_bucket_can_be_given_up(past, s3):
    with closing(Store(past.store.folder, cold=open_cold_store(s3.url, s3.settings))) as store:
        moved = store.bodies.move_to_cold(LATEST).bodies
        for name in s3.names():
            s3.client.delete_object(Bucket=s3.name, Key=name)
        s3.client.delete_bucket(Bucket=s3.name)
        assert results(store) == {"bodies match their hashes": "failed"}
        assert (store.bodies.prune(LATEST).bodies, results(store)) == (moved, {})


def test_work_in_progress_is_unchecked(past):
    with lease(past.store, past.dataset):
        assert results(past.store) == {SETTLED: "unchecked"}
    recording = past.begin(Run(4, details({"a": 9})))
    recording.write()
    assert not_passed(past.store)[SETTLED].details == ("shop: run 4 hasn't ended",)
    recording.end()
    assert results(past.store) == {SETTLED: "unchecked"}
    past.settle()
    assert results(past.store) == {}
