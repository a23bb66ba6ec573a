"""A server that stops answering is given up on, a busy one is waited for, and a lost lock is noticed."""

import os
import threading
from contextlib import closing, suppress

import pytest

from scrapy_history import History
from scrapy_history.errors import StoreError
from scrapy_history.retention.pruning import exclusively, settled
from scrapy_history.store import bulk, locks, tables, watchdog
from scrapy_history.store.runs import close_crashed_runs
from scrapy_history.store.store import Store
from tests.support import sql
from tests.support.recording import Past, Run, details
from tests.support.servers import Postgres
from tests.support.story import news, verdicts
from tests.support.waiting import wait_until

END_THE_LOCKS_SESSIONS = (
    "SELECT pg_terminate_backend(pid, 60000) FROM pg_locks WHERE locktype = 'advisory' "
    "AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
)


@pytest.fixture(scope="module")
def postgres():
    """These tests freeze it."""
    with Postgres() as server:
        yield server


@pytest.fixture
def store(postgres_url, cleanup):
    Store(postgres_url, create=True).close()
    return cleanup.enter_context(closing(Store(postgres_url, timeout=0.1)))


@pytest.fixture
def hasty(monkeypatch):
    monkeypatch.setattr(watchdog, "SHORTEST", 0.5)


def answers(store):
    try:
        with store.db.read() as tx:
            return tx.exec_driver_sql("SELECT 1").scalar()
    except StoreError:
        return False


@pytest.mark.core
def test_a_crawl_outlives_a_frozen_server_and_the_next_one_settles_it(project, shop, postgres, postgres_url):
    project.store = postgres_url
    project.settings["HISTORY_LOCK_TIMEOUT"] = "1s"
    gate = shop.site.hold("/toys")
    running = project.start("shop")
    gate.wait(running)
    with postgres.frozen():
        gate.release()
        result = running.wait(errors=True)
        with pytest.raises(StoreError, match="didn't answer"):
            Store(postgres_url, timeout=1)

    assert (result.exit_code, len(result.items), "Traceback" in result.log) == (0, 12, False), result.log
    assert "the server didn't answer for 2 s" in result.errors[0]
    project.crawl("shop")
    assert verdicts(project)[-1] == "complete"
    assert "removed" not in [event[0] for event in news(project)]


@pytest.mark.parametrize("call", ["copy", "commit", "release"])
@pytest.mark.core
def test_every_call_has_a_deadline_that_is_paid_once(hasty, store, postgres, cleanup, monkeypatch, call):
    class Rows:
        def __len__(self):
            return 300

        def __iter__(self):
            cleanup.enter_context(postgres.frozen())
            yield from ((str(n), os.urandom(50_000).hex()) for n in range(len(self)))

    if call == "release":
        with store.locks.hold("any"):
            cleanup.enter_context(postgres.frozen())
    else:
        with pytest.raises(StoreError, match="didn't answer"), store.db.write() as tx:
            if call == "copy":
                bulk.insert(tx, tables.meta, ["name", "value"], Rows())
            cleanup.enter_context(postgres.frozen())

    attempts, connect = [], watchdog.Connection.connect

    def note_attempt(**options):
        attempts.append(threading.current_thread())
        return connect(**options)

    monkeypatch.setattr(watchdog.Connection, "connect", note_attempt)
    for _ in range(2):
        with pytest.raises(StoreError, match="didn't answer"):
            store.bodies.usage()
        store.close()
    assert threading.current_thread() not in attempts


def test_a_program_that_stays_open_finds_the_server_again(hasty, store, postgres):
    with postgres.frozen():
        assert not answers(store)
    wait_until(lambda: answers(store), "the store to answer")


def test_one_session_that_is_stuck_is_given_up_on(hasty, store, postgres):
    with pytest.raises(StoreError, match="didn't answer"), store.db.read() as tx:  # noqa: SIM117
        with postgres.frozen([tx.exec_driver_sql("SELECT pg_backend_pid()").scalar()]):
            tx.exec_driver_sql("SELECT 1").scalar()
    wait_until(lambda: answers(store), "the store to answer")


def test_a_session_that_stalled_between_its_answer_and_its_wait_is_not_at_work(postgres_url):
    """That moment is too short to freeze a session in at will, so the server's view is stood in for."""
    sessions = "(1, 'idle in transaction'), (2, 'idle'), (3, 'active'), (4, 'disabled'), (5, NULL)"
    with watchdog.Connection.connect(postgres_url) as connection:
        connection.execute(
            "CREATE TEMP VIEW pg_stat_activity (pid, state, wait_event_type, wait_event) "
            f"AS SELECT *, NULL, NULL FROM (VALUES {sessions}) s"
        )
        assert watchdog._Monitor(lambda: connection, 60).at_work([1, 2, 3, 4, 5]) == {3, 4, 5}


def test_a_long_statement_is_waited_for_even_with_no_connection_to_spare(store, postgres, postgres_url):
    with store.db.write() as tx:
        asking = "SELECT 1 FROM pg_stat_activity WHERE query LIKE '%SyncRep%' AND pid <> pg_backend_pid()"
        wait_until(lambda: sql.ask(postgres_url, asking), "the watchdog to connect")
        postgres.execute(f"ALTER DATABASE {postgres_url.rpartition('/')[2]} ALLOW_CONNECTIONS false")
        assert tx.exec_driver_sql("SELECT 7 FROM pg_sleep(3)").scalar() == 7


def test_the_servers_time_limits_end_no_job(postgres, postgres_url):
    for limit in ("idle_session", "idle_in_transaction_session", "statement"):
        postgres.execute(f"ALTER DATABASE {postgres_url.rpartition('/')[2]} SET {limit}_timeout = 400")
    with closing(Past(postgres_url)) as past:
        recording = past.begin(Run(1, details({"a": 1})))
        with past.store.db.write() as idle, past.store.db.read() as busy:
            holders = "SELECT pid FROM pg_locks WHERE locktype = 'advisory' ORDER BY pid"
            before = idle.exec_driver_sql(holders).all()
            busy.exec_driver_sql("SELECT pg_sleep(1)")
            assert idle.exec_driver_sql(holders).all() == before
        assert close_crashed_runs(past.store) == []
        recording.end()
        past.settle()
        assert past.verdicts() == ["complete"]


def test_a_live_job_whose_session_was_ended_shows_itself_again(postgres_url):
    with closing(Past(postgres_url)) as past, History.open(postgres_url) as history:
        recording = past.begin(Run(1, details({"a": 1})))
        assert sql.ask(postgres_url, END_THE_LOCKS_SESSIONS) == [(True,)]
        wait_until(lambda: [run.state for run in history.runs()] == ["running"], "its sign of life")
        recording.end()


@pytest.mark.parametrize(
    "hold",
    [
        exclusively,
        lambda store: settled(store, 1),
        lambda store: locks.hold_for_retention(store.bodies_db, locks.BODIES_MAINTENANCE),
        lambda store: store.locks.hold("import-shop"),
    ],
    ids=["retention", "dataset", "bodies", "import"],
)
def test_no_write_commits_once_a_lock_is_lost(postgres_url, hold):
    with closing(Past(postgres_url)) as past:
        past.add(Run(1, details({"a": 1})))
        with suppress(StoreError), hold(past.store):
            sql.ask(postgres_url, END_THE_LOCKS_SESSIONS)
            for db in (past.store.db, past.store.bodies_db):
                inner = past.store.locks.hold("a later one")
                with pytest.raises(StoreError, match="lost its lock"), inner, db.write() as tx:
                    tx.exec_driver_sql("DELETE FROM items")
        assert past.rows("SELECT COUNT(*) FROM items") == [(1,)]
