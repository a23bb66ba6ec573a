"""Poolers and roles."""

import shutil
import subprocess
import uuid
from contextlib import closing

import psycopg
import pytest

from scrapy_history import History
from scrapy_history.errors import StoreError
from scrapy_history.store.store import Store
from tests.store.test_released_stores import DUMP, STORES
from tests.support import sql
from tests.support.servers import PgBouncer, program
from tests.support.story import news, verdicts

IN_PUBLIC = "SELECT relname FROM pg_class WHERE relnamespace = 'public'::regnamespace ORDER BY 1"


@pytest.mark.parametrize("settings", [{}, {"ignore_startup_parameters": "options"}])
def test_pgbouncer_in_session_mode(project, shop, postgres, postgres_url, cleanup, settings):
    project.store = cleanup.enter_context(PgBouncer(postgres, **settings)).url(postgres_url)
    project.crawl("shop", 1)
    shop["A1"].price = "18.00"
    gate = shop.site.hold("/toys")
    running = project.start("shop", 9)
    gate.wait(running)
    with History.open(project.store) as history:
        assert sorted(run.state for run in history.runs()) == ["running", "settled"]
        gate.release()
        running.wait()
        assert project.command("prune", "--snapshots", "2d", "--bodies", "2d", "--yes").exit_code == 0
        history.forget("B6")
        assert {check.result for check in history.verify()} == {"passed"}
    assert (verdicts(project)[-1], [event[:2] for event in news(project)]) == (
        "complete",
        [("changed", "A1")],
    )
    assert sql.ask(postgres_url, "SELECT COUNT(*) FROM shop_product__current") == [(11,)]
    assert sql.ask(postgres_url, IN_PUBLIC) == []


@pytest.mark.parametrize("round_robin", [0, 1])
@pytest.mark.core
def test_transaction_mode_is_refused_and_leaves_nothing_behind(postgres, postgres_url, round_robin):
    with PgBouncer(postgres, pool_mode="transaction", server_round_robin=round_robin) as pooler:
        for _ in range(3):
            with pytest.raises(StoreError, match="pool_mode = session"):
                Store(pooler.url(postgres_url), create=True)
        with closing(psycopg.connect(pooler.url(postgres_url))) as neighbour:
            assert "scrapy_history" not in neighbour.execute("SHOW search_path").fetchone()[0]


def test_a_store_that_the_release_put_in_public_is_moved(postgres_url, tmp_path, caplog):
    shutil.unpack_archive(STORES / "format-1-postgresql.zip", tmp_path)
    restore = [program("psql", "postgresql"), "-q", "-f", tmp_path / DUMP, postgres_url]
    subprocess.run(restore, check=True, stdout=subprocess.DEVNULL)
    sql.ask(
        postgres_url,
        "DROP SCHEMA public; ALTER SCHEMA scrapy_history RENAME TO public; CREATE SCHEMA scrapy_history; "
        "CREATE TABLE public.probes (mine int); "
        "CREATE VIEW public.mine AS SELECT * FROM public.shop_product__current",
    )
    [(count,)] = sql.ask(postgres_url, "SELECT COUNT(*) FROM public.mine")

    with History.open(postgres_url) as history:
        assert len(list(history.current())) == count > 0
        assert {check.result for check in history.verify()} == {"passed"}
    assert "were in the schema public" in caplog.text
    assert sql.ask(postgres_url, IN_PUBLIC) == [("mine",), ("probes",)]
    assert sql.ask(postgres_url, "SELECT COUNT(*) FROM public.mine") == [(count,)]


def test_a_role_is_told_what_it_lacks_before_the_crawl(project, shop, site, postgres_url):
    role, database = f"watch_{uuid.uuid4().hex}", postgres_url.rpartition("/")[2]
    Store(postgres_url, create=True).close()
    sql.ask(
        postgres_url,
        f"CREATE ROLE {role} LOGIN; REVOKE TEMPORARY ON DATABASE {database} FROM PUBLIC; "
        f"GRANT ALL ON SCHEMA scrapy_history TO {role}; "
        f"GRANT SELECT ON ALL TABLES IN SCHEMA scrapy_history TO {role}",
    )
    project.store = postgres_url.replace("postgres@", f"{role}@")
    assert project.history("runs") == []

    for lacking in ("TEMPORARY", "INSERT"):
        result = project.crawl("shop", errors=True)
        remedy = result.errors[0].partition("Run: ")[2].rstrip(".")
        assert (result.exit_code, site.requests, lacking in remedy) == (1, [], True)
        sql.ask(postgres_url, remedy)
    project.crawl("shop")
    assert verdicts(project) == ["complete"]

    sql.ask(postgres_url, f"ALTER ROLE {role} SET default_transaction_read_only = on")
    with closing(Store(project.store)) as store, pytest.raises(StoreError, match="read_only"):
        store.insist_on_writing()
