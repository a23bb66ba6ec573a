import shutil
from contextlib import closing

import pytest

from scrapy_history import History
from scrapy_history.errors import StoreError
from scrapy_history.retention import old_bodies
from scrapy_history.retention.old_bodies import compact_a_share
from scrapy_history.rules.times import to_datetime
from scrapy_history.store import locks
from scrapy_history.store.bodies import compactor
from scrapy_history.store.store import BODIES_FILE
from tests.support.bodies import noise
from tests.support.recording import Past, Recording, Run, Visit, day
from tests.support.released import story, unpack_store
from tests.support.retention import faults, history_on


def page(name, number):
    """Each day adds a paragraph, so a delta on the first day's body repeats those of the days before."""
    return f"<h1>{name}</h1>" + "".join(f"<p>{noise((name, n), 150).hex()}</p>" for n in range(number + 20))


def record(past, days, names="abc"):
    for number in days:
        visits = [Visit(f"/{name}", body=page(name, number)) for name in names]
        Recording(past.store, Run(number, visits), keep_bodies=True).end()


@pytest.fixture
def past(store_address, cleanup):
    return cleanup.enter_context(closing(Past(store_address)))


def test_compact_shrinks_the_store_once_and_verify_names_what_a_damaged_group_harms(past, tmp_path):
    record(past, range(12), "ab")
    history, seen = history_on(past, 12), []
    done = history.compact(progress=lambda *told: seen.append(told))
    assert done.packed >= 18 and done.bytes_after < 0.8 * done.bytes_before
    assert seen[-1] == (2, 2)
    if past.store.folder:
        assert (
            sum(file.stat().st_size for file in past.store.folder.glob("bodies.*"))
            <= done.bytes_after + 2**15
        )
    assert history.compact() == old_bodies.CompactResult(0, 0, done.bytes_after, done.bytes_after)

    history.backup(tmp_path / "backup")
    with History.open(tmp_path / "backup") as backup:
        assert backup.raw("https://shop.example/a", at=to_datetime(day(3.5))) == page("a", 3).encode()

    with past.store.bodies_db.write() as tx:
        tx.exec_driver_sql("UPDATE body_groups SET data = substr(data, 1, 20) WHERE id = 1")
    (fault,) = [check for check in faults(history) if check.result == "failed"]
    assert "of https://shop.example/a, is damaged" in fault.details[0]
    assert not any("example/b" in detail for detail in fault.details)


def test_crawls_share_the_work_on_old_bodies(past, monkeypatch):
    monkeypatch.setattr(old_bodies, "SHARE_WORK", 1)
    monkeypatch.setattr(compactor, "STEP_WORK", 100_000)
    record(past, range(10))
    assert compact_a_share(past.store, day(6)) == 0
    with locks.hold_for_retention(past.store.bodies_db, locks.BODIES_MAINTENANCE):
        assert compact_a_share(past.store, day(14.5)) == 0
    shares = [compact_a_share(past.store, day(14.5)) for _ in range(12)]
    assert len([packed for packed in shares if packed]) == 3
    left = history_on(past, 15).compact().packed
    assert 3 <= left <= 9 and sum(shares) >= 15
    monkeypatch.setattr(old_bodies, "_sweep", None)
    assert compact_a_share(past.store, day(15)) == 0


def test_a_second_compact_waits_its_turn(past):
    past.store.db.timeout = 0.05
    with past.store.locks.hold("retention"), pytest.raises(StoreError, match="compact, backup or copy"):
        history_on(past, 1).compact()


def test_a_store_of_format_1_is_compacted(store_address, tmp_path):
    expected = unpack_store("format-1", store_address, tmp_path / "unpacked")
    with History.open(store_address) as history:
        assert history.compact().packed and faults(history) == []
    assert story(store_address) == expected


def test_a_bodies_file_of_format_1_can_be_put_back_after_the_upgrade(tmp_path):
    store = tmp_path / "store"
    unpack_store("format-1", str(store), tmp_path / "unpacked")
    shutil.copy(store / BODIES_FILE, tmp_path)
    History.open(store).close()
    shutil.copy(tmp_path / BODIES_FILE, store)
    with History.open(store) as history:
        assert history.compact().packed and faults(history) == []


def test_the_command_packs_what_crawls_stored_and_backfill_reads_it(project, shop):
    for number in (1, 2, 3):
        shop["A1"].price = f"{number}.00"
        project.crawl("shop", number)
    said = project.command("compact").stdout
    assert said.startswith("Packed ") and "The bodies took" in said and "Packed 0" not in said
    with History.open(project.store) as history:
        packed = history._store.bodies.usage()
    project.history("backfill", "shop")
    assert project.command("compact").stdout.startswith("There is nothing to compact.")
    with History.open(project.store) as history:
        assert len(list(history.log("A1"))) == 3 and faults(history) == []
        assert history._store.bodies.usage() == packed
