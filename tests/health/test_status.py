"""`status` is a health check: it exits 1 whenever something is wrong, and names the cure."""

from contextlib import closing

import pytest

from scrapy_history import History
from scrapy_history.rules.history.overdue import Crawl, missed_gap
from scrapy_history.rules.times import DAY, HOUR
from scrapy_history.store.store import Store
from scrapy_history.web.app import create_app
from tests.support import storefront
from tests.support.site import Page
from tests.support.storefront import listing, teas
from tests.support.story import current, problems, reasons, verdicts


@pytest.fixture
def tea(project, site):
    storefront.install(project, site)
    storefront.stock(site, 12)
    return site


def test_a_failed_start_page_spoils_the_night(project, tea):
    project.crawl("tea")
    tea["/"] = Page("Nein", 403)
    project.crawl("tea")
    assert (verdicts(project), project.command("status").exit_code) == (["complete", "partial"], 1)
    assert "12 of its 12" in reasons(project)


@pytest.mark.parametrize(("size", "verdict"), [(2, "complete"), (4, "complete"), (5, "partial")])
def test_a_verdict_goes_by_the_items_behind_the_failed_pages(project, site, size, verdict):
    storefront.install(project, site)
    storefront.stock(site, 40)
    site["/"] = listing([], "/klein", "/gross")
    site["/klein"], site["/gross"] = listing(teas(range(size))), listing(teas(range(size, 40)))
    project.crawl("tea")
    site["/klein"] = Page("Nein", 503)
    project.crawl("tea")
    assert verdicts(project)[-1] == verdict


@pytest.mark.parametrize(
    "answer",
    [Page("Nein", 403), Page("Weg", 404), Page(drop=True), '<p class="cf-turnstile">'],
    ids=["403", "404", "dropped", "wall"],
)
def test_a_first_crawl_that_got_nothing_but_errors_is_partial(project, store_address, tea, answer):
    tea["/"] = answer
    result = project.crawl("tea", errors=True)
    assert (result.stats["history/verdict"], verdicts(project)) == ("partial", ["partial"])
    with History.open(project.store) as history:
        client = create_app(history).test_client()
        assert all("1 of its 1 pages failed" in client.get(path).text for path in ("/", "/run?id=1"))
    assert (set(problems(project)), len(project.history("runs", 1, "--pages", "failed"))) == ({"partial"}, 1)


@pytest.mark.parametrize("size", [4, 12])
def test_a_deploy_that_changes_the_keys_on_unchanged_pages_is_held_and_backfill_ends_that(project, tea, size):
    storefront.stock(tea, size)
    project.crawl("tea")
    project.edit("bot/spiders/spider.py", 'rpartition("/")[2]', 'rpartition("/")[2].lower()')
    project.crawl("tea")
    assert (verdicts(project), len(current(project))) == (["complete", "held"], size)
    fix = problems(project)["held"].fix
    assert ("backfill tea" in fix, "reject" in fix) == (True, False)
    assert project.command("backfill", "tea").exit_code == 0
    assert (verdicts(project), set(current(project))) == (["complete"] * 2, {f"t{n}" for n in range(size)})


def test_a_silent_job_is_overdue_until_it_is_retired_or_runs_again(project, tea):
    for day in (1, 2):
        project.crawl("tea", day)
    assert problems(project, 30) == {}
    project.crawl("tea", 3)
    assert problems(project, 5.9) == {}
    assert project.command("status", day=6.1).exit_code == 1
    assert "scrapy history retire 3" in problems(project, 6.1)["overdue"].fix

    assert project.command("retire", 2).exit_code == 0
    assert problems(project, 6.1) == {}
    project.crawl("tea", 7)
    assert (problems(project), set(problems(project, 20))) == ({}, {"overdue"})


def test_each_job_of_a_spider_has_its_own_pace_and_survives_a_new_start_url(project, shop):
    for day in range(1, 9):
        project.crawl("shop", day, args={"category": "tools"})
        if day <= 3:
            project.crawl("shop", day, args={"category": "toys"})
        if day == 3:
            project.edit("bot/spiders/shop.py", "+ category)", '+ category + "?new=1")')
    assert [matter.run for matter in problems(project).values()] == [6]


@pytest.mark.parametrize(("gap", "overdue"), [("1h", True), ("7d", False), ("never", False)])
def test_the_gap_can_be_set(project, tea, gap, overdue):
    for _ in range(1 if overdue else 3):
        project.crawl("tea", settings={"HISTORY_EXPECTED_GAP": gap})
    assert ("overdue" in problems(project, 10)) == overdue


def test_a_crawl_that_hangs_is_overdue(project, tea):
    for _ in range(3):
        project.crawl("tea")
    gate = tea.hold("/")
    gate.wait(project.start("tea"))
    assert (problems(project), set(problems(project, 9))) == ({}, {"overdue"})


def test_trials_by_hand_are_no_schedule_and_a_date_as_an_argument_makes_no_new_job(project, shop):
    for minute in range(3):
        project.crawl("shop", 1 + minute / 1440)
    assert problems(project, 9) == {}
    project.command("retire", 1)
    for day in (2, 3, 3.1, 4, 5):
        project.crawl(
            "shop", day, args={"category": f"tools?day={int(day)}"}, settings={"HISTORY_SCOPE": int(day)}
        )
    assert (problems(project), set(problems(project, 20))) == ({}, {"overdue"})


def test_a_pause_that_recurs_is_part_of_the_schedule():
    starts = [day * DAY + hour * HOUR for day in range(3) for hour in range(9, 18)]
    runs = [Crawl(n, "s", "job", False, 0, at, at, None, False) for n, at in enumerate(starts)]
    assert [missed_gap(runs, starts[-1] + hours * HOUR) for hours in (16, 20)] == [None, HOUR]


def test_a_pending_digest_is_a_problem_until_it_is_sent_or_given_up(project, tea):
    project.settings["HISTORY_ALERT_WEBHOOK"] = tea.url("/hook")
    project.crawl("tea")
    for price, ending in (("1,00 €", []), ("2,00 €", ["--skip", "-s", "HISTORY_ALERT_WEBHOOK="])):
        tea["/hook"], tea["/tee/T1"] = Page("Nein", 400), storefront.product("T1", price)
        project.crawl("tea")
        assert set(problems(project)) == {"digest"}
        tea["/hook"] = "danke"
        assert project.command("alerts", *ending).exit_code == 0
        assert problems(project) == {}


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        (
            {"sku": "key", "stok": "tracked", "price": "tracked"},
            "'stok' is declared, but no item of tea has it. Did you mean 'stock'?",
        ),
        ({"SKU": "key"}, "Did you mean 'sku'?"),
        ({"sku": "key", "price": "tracked", "colour": "tracked"}, "'colour'"),
        ({"sku": "key", "colour": "overwritten", "seen": "ignored"}, None),
    ],
)
def test_a_declared_field_that_no_item_has(project, tea, fields, said):
    project.crawl("tea", settings={"HISTORY_FIELDS": fields})
    found = problems(project)
    assert said in found["field"].message if said else found == {}


def test_a_name_in_history_fields_that_the_item_class_lacks(project, shop):
    project.crawl("shop", settings={"HISTORY_FIELDS": {"titel": "tracked"}})
    assert "Did you mean 'title'?" in problems(project)["field"].message


def test_a_link_that_robots_txt_always_barred_draws_no_nightly_warning(project, site, tea):
    site["/"], site["/robots.txt"] = (
        listing(teas(range(12)), "/korb"),
        "User-agent: *\nDisallow: /korb",
    )
    project.settings["ROBOTSTXT_OBEY"] = True
    project.crawl("tea")
    assert "page failed" not in project.crawl("tea").log
    site["/robots.txt"] += "\nDisallow: /tee/T7"
    assert "2 pages failed" in project.crawl("tea").log


def test_a_run_dated_in_the_future_is_a_problem_until_it_is_rejected(project, tea):
    for day, price in ((1, "1,00 €"), (900, "2,00 €"), (3, "3,00 €")):
        tea["/tee/T1"] = storefront.product("T1", price)
        project.crawl("tea", day)
    assert "scrapy history reject 2" in problems(project)["future"].fix
    project.history("reject", 2)
    assert (problems(project), current(project)["T1"].values["price"]) == ({}, "3,00 €")


def test_the_http_cache_is_named(project, tea):
    project.crawl("tea", settings={"HTTPCACHE_ENABLED": True})
    assert problems(project) == {}
    project.crawl("tea", settings={"HTTPCACHE_ENABLED": True})
    assert "HTTPCACHE_ENABLED" in problems(project)["cached"].fix
    project.crawl("tea")
    assert problems(project) == {}


def test_a_crawl_that_found_the_store_locked_keeps_its_feed_and_is_reported(project, store_address, tea):
    project.crawl("tea")
    with closing(Store(store_address)) as other, other.db.write():
        result = project.crawl("tea", errors=True, settings={"HISTORY_LOCK_TIMEOUT": "0.2s"})
    project.crawl("tea", args={"other": "job"}, settings={"HISTORY_SCOPE": "other"})
    assert (len(result.items), "lock" in problems(project)["missed"].message) == (12, True)
    project.crawl("tea")
    assert problems(project) == {}


@pytest.mark.core
@pytest.mark.parametrize(
    "setting", ["HISTORY_CONFIRM_REMOVALS=maybe", "HISTORY_EXPECTED_GAP=7", "HISTORY_ENABLED=perhaps"]
)
@pytest.mark.parametrize("twisted", [False, True], ids=["asyncio", "twisted"])
def test_a_wrong_setting_gives_its_message_without_a_traceback(project, tea, setting, twisted):
    result = project.crawl(
        "tea", errors=True, argv=["-s", setting], settings={"FORCE_CRAWLER_PROCESS": twisted}
    )
    assert (result.exit_code, tea.requests) == (1, [])
    assert (result.log.count(setting.partition("=")[0] + " is"), "Traceback" in result.log) == (1, False)


def test_the_viewer_shows_the_same_list(project, tea):
    for _ in range(3):
        project.crawl("tea", settings={"HTTPCACHE_ENABLED": True})
    with History.open(project.store) as history:
        page = create_app(history).test_client().get("/").text
        assert [matter.kind for matter in history.status().attention if matter.problem] == [
            "overdue",
            "cached",
        ]
    assert "is overdue" in page
    assert "HTTP cache" in page
