"""The hosts' figures agree with what the server sent, and with the words beside them."""

import json
from collections import Counter
from contextlib import closing
from dataclasses import asdict

from sqlalchemy import NullPool, create_engine, text

from scrapy_history import History
from scrapy_history.rules.http.validator_trust import ValidatorTrust
from scrapy_history.rules.schedule.known_page import HostTrust
from scrapy_history.store.connections import SCHEMA
from scrapy_history.store.host_rows import add_traffic, add_trust
from scrapy_history.store.queries.traffic import savings
from scrapy_history.store.store import ROWS_FILE, Store
from tests.support.recording import Past
from tests.support.released import unpack_store
from tests.support.scheduling import RESTFUL
from tests.support.site import Page
from tests.support.viewer import Visitor

LIAR = HostTrust(validators=ValidatorTrust(lies=1.0, last_lie_at=1))


def row_of(project):
    with closing(Store(project.store)) as store:
        page = Visitor(store).get("/hosts")
    return dict(zip([*page.texts("thead th"), "remark"], page.texts("tbody th, tbody td"), strict=False))


def test_the_row_and_its_small_print_count_the_304s_of_a_held_run_too(project, site, shop):
    project.crawl("shop")
    project.edit("bot/spiders/shop.py", '::text").get(),', '::attr(gone)").get(),')
    assert project.crawl("shop").stats["history/verdict"] == "held"
    row = row_of(project)
    assert (row["304s"], row["304 rate"]) == (str(site.statuses().count(304)), "100%")
    assert row["remark"].startswith("17 of 17 conditional requests got a 304, but none counts")
    assert row["remark"] in project.command("hosts").stdout

    project.edit("bot/spiders/shop.py", "::attr(gone)", "::text")
    project.crawl("shop")
    row = row_of(project)
    assert (row["304s"], site.statuses().count(304)) == ("34", 34)
    assert (row["Validators"], row["Audited"]) == ("working", "not yet") and "remark" not in row
    [host] = project.history("hosts")
    assert (host["not_modified"], host["reason"]) == (34, "34 of 34 conditional requests got a 304.")


def test_a_lying_hosts_304s_are_shown_but_save_nothing(project, site, shop):
    for path, render in list(site.items()):
        etag = path.startswith("/product/") and f'"{path}"'
        site[path] = lambda request, render=render, etag=etag: Page(render(request), etag=etag)
    project.crawl("shop")
    for product in shop.values():
        product.price = "18.00"
    project.crawl("shop", 5)
    sent, row = site.statuses().count(304), row_of(project)
    assert (row["304s"], row["Saved"], row["Validators"]) == (str(sent), "–", "lying")
    with History.open(project.store) as history:
        saved = history.status().savings
    assert (saved.not_modified, saved.bytes_saved, saved.not_believed) == (0, 0, sent)
    assert sent > 0


def test_pages_that_were_not_due_are_summed(project, shop, store_address):
    crawls = [project.crawl("shop", settings=RESTFUL).stats for _ in range(2)]
    with closing(Store(store_address)) as store:
        saved = savings(store)
    names = ("history/not_due_bytes", "history/bytes_saved")
    assert (saved.requests_saved, saved.bytes_saved) == (12, sum(crawls[1][name] for name in names))


def test_hosts_are_ordered_filtered_summed_and_paged(store_address):
    traffic = {
        f"h{n}.shop.example": Counter(requests=n, not_modified=1, bytes_saved=10) for n in range(1, 151)
    }
    with closing(Past(store_address)) as past:
        with past.store.db.write() as tx:
            add_traffic(tx, traffic | {"shop.example": Counter(), "a_b.example": Counter(requests=1)})
            add_trust(tx, {"h7.shop.example": LIAR})
        visitor = Visitor(past.store)
        first = visitor.get("/hosts", q="Shop.example")
        assert first.texts("tbody th")[:3] == ["shop.example", "h7.shop.example", "h150.shop.example"]
        assert first.texts(".figures dd")[:3] == ["151", "11,325", "150 1 not believed"]
        assert len({*first.texts("tbody th"), *first.follow("Next").texts("tbody th")}) == 151
        assert visitor.get("/hosts", q="_").texts("tbody th") == ["a_b.example"]
        for part in ("%", "!", "\0", "x" * 60_000):
            assert "No host matches" in visitor.get("/hosts", q=part).text
        assert "no more hosts" in visitor.get("/hosts", after=10**17).text
        assert savings(past.store).bytes_saved == 1490


def test_an_upgrade_finds_the_lying_hosts_and_the_pages_that_were_not_due(store_address, tmp_path):
    unpack_store("format-1", store_address, tmp_path)
    old = store_address if "://" in store_address else f"sqlite:///{store_address}/{ROWS_FILE}"
    schema = f"{SCHEMA}." * ("://" in store_address)
    engine = create_engine(old.replace("postgresql:", "postgresql+psycopg:"), poolclass=NullPool)
    with engine.begin() as tx:
        stats = json.dumps({"not_due": 3, "not_due_bytes": 700})
        tx.execute(text(f"UPDATE {schema}legs SET stats = :stats WHERE id = 1"), {"stats": stats})
        tx.execute(text(f"UPDATE {schema}hosts SET trust = :trust"), {"trust": json.dumps(asdict(LIAR))})
    with closing(Store(store_address)) as store:
        saved = savings(store)
    assert (saved.requests_saved, saved.bytes_saved, saved.not_modified) == (3, 700, 0)
    assert saved.not_believed > 0
