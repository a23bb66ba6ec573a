from types import SimpleNamespace

from scrapy.settings import Settings
from scrapy.statscollectors import StatsCollector

from scrapy_history.downloadermiddlewares.conditional import MOST_HOSTS, HostStats
from tests.support.scheduling import RESTFUL, ask, events, products, savings, why
from tests.support.site import Page


def freeze_etags(site, shop):
    """Each product has its own, so nothing is suspicious."""
    for sku in shop:
        render = site[f"/product/{sku}"]
        site[f"/product/{sku}"] = lambda request, render=render, etag=f'"{sku}"': Page(
            render(request), etag=etag
        )


def test_an_audit_catches_a_liar_whose_pages_are_then_refetched_until_it_mends(project, site, shop):
    # Without listings to audit, the sample falls on products.
    for path in [path for path in site if not path.startswith("/product/")]:
        site[path] = lambda request, render=site[path]: Page(render(request), etag=False)
    honest = dict(site)
    freeze_etags(site, shop)
    project.crawl("shop")
    for product in shop.values():
        product.price = "18.00"
    project.crawl("shop")
    [host] = ask(project, "hosts")
    assert (events(project, "changed"), host.validators, host.audited_at) == ([], "working", None)
    stats = project.crawl("shop", 5).stats
    # How many more are fetched in full depends on how soon the first audit's answer comes.
    assert stats["history/audits"] in (1, 2)
    believed = stats["history/not_modified"]
    assert believed <= 10
    [host] = ask(project, "hosts")
    assert (host.validators, host.signal) == ("lying", "fingerprints")
    site.take_requests()
    project.crawl("shop", settings=RESTFUL)
    assert not any(request.conditional for request in site.requests)
    assert len(refetched := products(site)) == believed
    assert all(why(project, site, f"/product/{sku}").cause == "liar" for sku in refetched)
    assert len(events(project, "changed")) == 12
    site.update(honest)
    for day in (50, 51):
        for product in shop.values():
            product.price = f"{day}.00"
        project.crawl("shop", day)
    assert ask(project, "hosts")[0].validators != "lying"
    assert project.crawl("shop").stats["history/not_modified"] == 12


def test_one_date_for_a_whole_site_keeps_its_304s_until_it_hides_a_change(project, site, shop):
    dated = {"Last-Modified": "Sat, 01 Feb 2025 00:00:00 GMT"}
    for path in list(site):
        site[path] = lambda request, render=site[path]: Page(render(request), etag=False, headers=dated)
    assert [project.crawl("shop").stats["history/not_modified"] for _ in range(3)] == [0, 0, 15]
    [host] = ask(project, "hosts")
    assert (host.validators, host.audits, "the same validator" in host.suspicion) == ("working", 19, True)
    for product in shop.values():
        product.price = "18.00"
    project.crawl("shop")
    assert ask(project, "hosts")[0].validators == "lying"


def test_workers_keep_to_the_audits_that_the_first_chose(project, site, shop):
    project.crawl("shop")
    shared = {"HISTORY_RUN_ID": "night", "HISTORY_SCOPE": "*"}
    audits = [project.crawl("shop", 5, settings=shared).stats["history/audits"] for _ in range(2)]
    assert audits == [2, 2]
    assert len({request.path for request in site.requests[17:] if not request.conditional}) == 2


def test_useless_validators_are_still_sent(project, site, shop):
    for path in list(site):
        site[path] = lambda request, render=site[path]: Page(render(request), conditional=False)
    for day in (1, 2, 3):
        site.take_requests()
        crawl = project.crawl("shop", day)
    assert all(request.conditional for request in site.requests)
    assert crawl.stats[f"history/hosts/{site.host}/not_modified_rate"] == 0
    shown = project.command("hosts").stdout
    assert "useless" in shown
    assert "fingerprints do the work" in shown


def test_a_broad_crawls_stats_are_bounded():
    stats = StatsCollector(SimpleNamespace(settings=Settings()))
    hosts = HostStats(stats)
    for number in range(1000):
        hosts.count(f"host{number}", number % 2 == 0)
    assert len(stats.get_stats()) == 3 * (MOST_HOSTS + 1)
    assert stats.get_value("history/hosts/(others)/not_modified_rate") == 0.5


def test_with_scheduling_off_nothing_is_skipped_and_status_says_what_would_be(
    project, site, shop, store_address
):
    for day in (1, 2, 3):
        shop["A1"].price = f"{day}.00"
        crawl = project.crawl("shop", day)
        assert len(products(site)) == 12
    assert crawl.stats[f"history/hosts/{site.host}/not_modified_rate"] == round(16 / 17, 3)
    [saving] = savings(project)
    assert (saving.policy, saving.requests_saved, saving.pages) == ("off", 0, 12)
    assert 4 < saving.would_save_requests < 12
    assert saving.freshness_scheduled < saving.freshness_now < 1
    assert "would save" in project.command("status").stdout
    [host] = ask(project, "hosts")
    assert (host.validators, host.feed, host.signal) == ("working", "none", "validators")
