"""Whatever happens to the store, the feed is whole, the log names the cause, and the next crawl recovers."""

import os
import signal
import sqlite3
import subprocess
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psycopg
import pytest

from scrapy_history.errors import StoreError
from scrapy_history.store.settling.settle import lease
from scrapy_history.store.store import Store
from tests.support.servers import Postgres, missing
from tests.support.story import current, news, verdicts


def crawl_through(project, shop, fault):
    """Day 2 changes A1 and meets the fault halfway. Returns its log, once day 3 is seen to set all right."""
    project.settings |= {"HISTORY_REMOVE_AFTER": 1, "HISTORY_LOCK_TIMEOUT": "0.5s"}
    project.crawl("shop", 1)
    shop["A1"].price = "18.00"
    shop["B6"].title = os.urandom(20_000).hex()
    gate = shop.site.hold("/toys")
    running = project.start("shop", 2)
    gate.wait(running)
    with fault():
        gate.release()
        result = running.wait(errors=True)
    assert (result.exit_code, len(result.items), "Traceback" in result.log) == (0, 12, False), result.log

    project.crawl("shop", 3)
    assert verdicts(project) == ["complete", "partial", "complete"]
    assert [event[:2] for event in news(project)] == [("changed", "A1")]
    assert current(project)["B6"].values["title"] == shop["B6"].title
    assert project.command("verify").exit_code == 0
    return "\n".join(result.errors)


def test_a_lock_held_by_someone_else(project, shop, store_address):
    @contextmanager
    def locked():
        if "://" in store_address:
            with psycopg.connect(store_address) as other:
                other.execute("LOCK TABLE scrapy_history.legs")
                yield
        else:
            with closing(sqlite3.connect(Path(store_address, "history.sqlite"))) as other:
                other.execute("BEGIN IMMEDIATE")
                yield

    assert "another program has held its lock" in crawl_through(project, shop, locked)


def test_postgresql_goes_down_mid_crawl(project, shop, private_postgres):
    @contextmanager
    def down():
        private_postgres.stop(signal.SIGQUIT)
        yield
        private_postgres.start()

    project.store = private_postgres.url().replace("postgres@", "postgres:hush@")
    errors = crawl_through(project, shop, down)
    assert "connection" in errors
    assert not [file for file in project.path.glob(".output/*/std*") if b"hush" in file.read_bytes()]


def test_postgresql_restarts_between_two_writes(project, shop, private_postgres):
    project.store = private_postgres.url()
    project.crawl("shop", 1)
    gate = shop.site.hold("/")
    running = project.start("shop", 2)
    gate.wait(running)
    private_postgres.restart()
    gate.release()

    assert len(running.wait().items) == 12
    assert (verdicts(project), news(project)) == (["complete", "complete"], [])


@pytest.fixture
def small_disk(public_dir):
    mount = ["mount", "-t", "tmpfs", "-o", "size=64m,mode=1777", "tmpfs", public_dir]
    if os.geteuid() or subprocess.run(mount, capture_output=True).returncode:
        missing("the right to mount a small disk")
    yield public_dir
    subprocess.run(["umount", "--lazy", public_dir], check=True)


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_a_full_disk(small_disk, cleanup, project, shop, database):
    @contextmanager
    def full():
        with suppress(OSError), open(small_disk / "filler", "wb", buffering=0) as filler:
            while True:
                filler.write(bytes(4096))
        yield
        (small_disk / "filler").unlink()

    project.store = small_disk / "store"
    if database == "postgresql":
        server = cleanup.enter_context(Postgres())
        space, owner = small_disk / "space", server.directory.stat()
        space.mkdir(0o700)
        os.chown(space, owner.st_uid, owner.st_gid)
        server.execute(f"CREATE TABLESPACE small LOCATION '{space}'")
        server.execute("CREATE DATABASE cramped TABLESPACE small")
        project.store = server.url("cramped")

    errors = crawl_through(project, shop, full)
    assert "disk is full" in errors or "No space left" in errors


def test_a_damaged_body(project, shop, site, store_address):
    project.crawl("shop")
    damage = "UPDATE {}body_frames SET data = {} WHERE id = (SELECT MAX(id) FROM {}body_frames)"
    if "://" in store_address:
        with psycopg.connect(store_address) as db:
            db.execute(damage.format("scrapy_history.", "'rubbish'", "scrapy_history."))
    else:
        with closing(sqlite3.connect(Path(store_address, "bodies.sqlite"))) as db, db:
            db.execute(damage.format("", "zeroblob(9)", ""))
    site.take_requests()

    result = project.crawl("shop")

    assert (len(result.items), site.statuses().count(200)) == (12, 1)
    assert any("is damaged" in warning for warning in result.warnings)
    assert (news(project), project.command("verify").exit_code) == ([], 0)


def test_a_lease_that_a_restart_took_away_allows_no_more_writes(private_postgres):
    with closing(Store(private_postgres.url(), create=True)) as store, lease(store, 1):
        private_postgres.restart()
        with pytest.raises(StoreError), store.db.write() as tx:
            tx.exec_driver_sql("DELETE FROM meta")
        with store.db.read() as tx:
            assert tx.exec_driver_sql("SELECT COUNT(*) FROM meta").scalar() == 1
