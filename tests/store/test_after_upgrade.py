"""An upgrade that is cut off, that meets a job of the earlier release, or that other roles depend on."""

import sqlite3
import uuid
from contextlib import closing

import pytest

from scrapy_history import History
from scrapy_history.errors import StoreError
from scrapy_history.store.database import Database
from scrapy_history.store.locks import Locks
from scrapy_history.store.runs import process_lock
from scrapy_history.store.search import upkeep
from scrapy_history.store.store import Store
from tests.support import sql
from tests.support.released import unpack_store
from tests.support.viewer import Visitor


def found(address, word):
    with closing(Store(address)) as store:
        return Visitor(store).get("/search", q=word).keys


def test_whoever_opens_it_next_fills_the_index(tmp_path, monkeypatch):
    unpack_store("format-1", str(tmp_path), None)

    def interrupt(db):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(upkeep, "catch_up", interrupt)
        Store(tmp_path)
    assert "A2" in found(tmp_path, "product")


def test_what_a_running_job_of_the_earlier_release_settles_is_counted_afterwards(tmp_path):
    unpack_store("format-1", str(tmp_path), None)
    rows = tmp_path / "history.sqlite"

    def as_the_earlier_release(script):
        with closing(sqlite3.connect(rows)) as db:
            db.executescript(script)

    as_the_earlier_release("UPDATE legs SET ended_at = NULL WHERE id = 1")
    with closing(Database.sqlite(rows, 5)) as db, Locks(db).hold(process_lock(1)):
        for _ in range(2):
            with History.open(tmp_path) as history:
                before = history.status().datasets[0].items
        as_the_earlier_release(
            "UPDATE items SET archived_at = 1 WHERE key = 'A2'; "
            "UPDATE legs SET ended_at = alive_at WHERE id = 1"
        )
    with History.open(tmp_path) as history:
        assert history.status().datasets[0].items == len(list(history.current())) == before - 1
        assert not [check for check in history.verify() if check.result == "failed"]


def test_a_reader_is_told_who_may_upgrade_and_keeps_its_rights(postgres_url, tmp_path):
    unpack_store("format-1", postgres_url, tmp_path)
    role = f"reader_{uuid.uuid4().hex}"
    sql.ask(
        postgres_url,
        f"CREATE ROLE {role} LOGIN; GRANT USAGE ON SCHEMA scrapy_history TO {role}; "
        f"GRANT SELECT ON ALL TABLES IN SCHEMA scrapy_history TO {role}",
    )
    reader = postgres_url.replace("postgres@", f"{role}@")
    with pytest.raises(StoreError, match=r"older format.* once as postgres"):
        Store(reader)
    Store(postgres_url).close()
    assert "A2" in found(reader, "product")
    with History.open(reader) as history:
        assert history.status().datasets[0].items
