"""A real drop ends by itself, and broken pagination never does."""

import json
import signal

import pytest

from scrapy_history import History
from tests.support import storefront
from tests.support.site import Page, redirect
from tests.support.storefront import WALLS, listing, product, teas
from tests.support.story import news, problems, reasons, verdicts

KEPT, LOST = teas(range(10)), teas(range(10, 40))


@pytest.fixture
def tea(project, site):
    """After one crawl, the second of its two listings is no longer linked."""
    storefront.install(project, site)
    storefront.stock(site, 40)
    site["/"], site["/2"] = listing(KEPT, "/2"), listing(LOST)
    project.crawl("tea", 1)
    site["/"] = listing(KEPT)
    site.take_requests()
    return site


def probes(site):
    return [r for r in site.take_requests() if r.path.rpartition("/")[2] in LOST]


def removed(project):
    return {key for kind, key, _ in news(project) if kind == "removed"}


@pytest.mark.core
@pytest.mark.parametrize(
    "answer",
    [Page("Weg", 404), Page("Weg", 410), redirect("/"), redirect("/sortiment", 301)],
    ids=["404", "410", "home", "moved"],
)
def test_a_drop_whose_pages_are_gone_is_complete(project, tea, answer):
    tea.update({"/sortiment": listing(KEPT)} | {f"/tee/{sku}": answer for sku in LOST})
    result = project.crawl("tea")
    assert (len(result.items), len(probes(tea))) == (10, 20)
    assert result.stats["history/probes"] == 20 + (answer.status == 302)
    assert "pages are gone" in reasons(project)
    project.crawl("tea")
    assert (verdicts(project), removed(project), probes(tea)) == (["complete"] * 3, set(LOST), [])


def test_pages_that_the_run_itself_found_gone_are_not_asked_for(project, tea):
    tea.update({"/": listing(KEPT, "/2")} | {f"/tee/{sku}": Page("Weg", 404) for sku in LOST})
    assert "history/probes" not in project.crawl("tea").stats
    assert verdicts(project) == ["complete"] * 2


def test_broken_pagination_stays_partial_and_its_evidence_is_kept(project, store_address, tea):
    for day in (2, 3, 10, 60):
        assert len(project.crawl("tea", day).items) == 10
        assert len(probes(tea)) == 20
    assert project.command("rebuild").exit_code == 0
    assert (verdicts(project), news(project)) == (["complete"] + ["partial"] * 4, [])
    assert "on the site but no longer linked" in problems(project)["low"].message
    assert "pagination" in problems(project)["low"].fix

    page = project.history("runs", 5, "--pages", "probes")[0]
    assert (page["status"], page["detail"]) == (200, "still on the site")
    with History.open(project.store) as history:
        assert history.raw(page["body_sha256"]).decode() == product(page["key"])
        history.forget(page["key"])
        assert {check.result for check in history.verify()} == {"passed"}


@pytest.mark.parametrize(
    "answer", [Page("Nein", 503), Page(drop=True), WALLS["captcha"]], ids=["503", "dropped", "captcha"]
)
def test_probes_that_get_no_answer_prove_nothing_however_long(project, tea, answer):
    tea.update({f"/tee/{sku}": answer for sku in LOST})
    for day in (2, 5, 9, 20):
        project.crawl("tea", day)
    assert (verdicts(project)[-1], news(project), "no answer" in reasons(project)) == ("partial", [], True)


MIDDLEWARE = """
class Signing:
    def process_request(self, request):
        request.headers["X-Signed"] = "yes"
"""


def test_an_exception_that_stops_the_probes_is_named(project, tea):
    project.module(
        "middlewares", MIDDLEWARE.replace('"yes"', 'str(request.url.endswith("/") or request.meta["depth"])')
    )
    result = project.crawl("tea", settings={"DOWNLOADER_MIDDLEWARES": {"bot.middlewares.Signing": 500}})
    assert (result.log.count("and got KeyError"), verdicts(project)[-1]) == (1, "partial")


def test_probes_pass_the_projects_middlewares_and_robots_txt_and_use_up_no_limit(project, site):
    storefront.install(project, site, TOKEN=True, ROBOTSTXT_OBEY=True)
    storefront.stock(site, 25)
    project.module("middlewares", MIDDLEWARE)
    project.settings["DOWNLOADER_MIDDLEWARES"] = {"bot.middlewares.Signing": 500}
    project.crawl("tea")
    site["/"], site["/robots.txt"] = listing(KEPT), "User-agent: *\nDisallow: /tee/T20"
    site.take_requests()
    result = project.crawl("tea", settings={"CLOSESPIDER_PAGECOUNT": 14})

    token = next(request for request in site.requests if request.path == "/").headers["Authorization"]
    asked = probes(site)
    assert {request.path for request in asked} == {f"/tee/T{n}" for n in range(10, 25) if n != 20}
    assert {(r.headers["X-Signed"], r.headers["Authorization"]) for r in asked} == {("yes", token)}
    assert (len(result.items), result.stats["finish_reason"]) == (10, "finished")


@pytest.mark.core
def test_ctrl_c_while_it_asks_still_settles_the_run(project, tea):
    gates = [tea.hold(f"/tee/{sku}") for sku in LOST]
    running = project.start("tea")
    running.wait_for_log("asking the site")
    running.signal(signal.SIGINT)
    running.wait_for_log("Received SIGINT")
    for gate in gates:
        gate.release()
    assert len(running.wait().items) == 10
    assert (verdicts(project), len(probes(tea)) < 20) == (["complete", "partial"], True)


def test_workers_that_share_a_run_ask_for_twenty_pages_between_them(project, site):
    storefront.install(project, site, HISTORY_SCOPE="*")
    storefront.stock(site, 40)
    project.crawl("tea")
    site.update({"/": listing(KEPT)} | {f"/tee/{sku}": Page("Weg", 404) for sku in LOST})
    site.take_requests()
    for _ in range(2):
        project.crawl("tea", 2, settings={"HISTORY_RUN_ID": "night"})
    assert project.history("finish", "night")[0]["verdict"] == "complete"
    assert len(probes(site)) == 20


def test_with_confirm_removals_off_nothing_is_asked_and_a_drop_waits(project, tea):
    project.settings["HISTORY_CONFIRM_REMOVALS"] = False
    for day in (2, 3, 4, 6):
        project.crawl("tea", day)
    assert (verdicts(project), probes(tea)) == (["complete", *["partial"] * 3, "complete"], [])


def test_confirm_removals_keeps_an_item_until_its_page_is_gone(project, tea):
    project.settings["HISTORY_CONFIRM_REMOVALS"] = True
    tea.update({"/": listing(KEPT, "/2"), "/2": listing(LOST[3:]), "/tee/T10": Page("Weg", 404)})
    tea["/tee/T11"] = storefront.no_longer_available()
    for _ in range(4):
        project.crawl("tea")
    assert (set(verdicts(project)), removed(project)) == ({"complete"}, {"T10", "T11"})
    assert [(row["key"], row["why"]) for row in project.history("status", "--items")] == [("T12", "unlinked")]
    [status] = project.history("status")
    assert [matter["keys"] for matter in status["attention"] if matter["kind"] == "unlinked"] == [["T12"]]

    del tea["/tee/T12"]
    for _ in range(2):
        project.crawl("tea")
    assert removed(project) == {"T10", "T11", "T12"}


def test_confirm_removals_asks_before_every_removal_of_a_real_drop(project, tea):
    project.settings |= {"HISTORY_CONFIRM_REMOVALS": True, "HISTORY_REMOVE_AFTER": 1}
    tea.update({f"/tee/{sku}": Page("Weg", 404) for sku in LOST[1:]})
    project.crawl("tea")
    assert (len(probes(tea)), removed(project)) == (30, set(LOST[1:]))


def test_low_runs_on_a_site_that_rolls_over_store_no_more_and_more(project, site):
    storefront.install(project, site)
    for night in range(7):
        skus = teas(range(10 * night, 10 * night + 10))
        site.update({"/": listing(skus)} | {f"/tee/{sku}": product(sku) for sku in skus})
        project.crawl("tea")
    assert [project.history("runs", run)[0]["missing"] for run in (3, 5, 7)] == [20] * 3
    assert (news(project), 'HISTORY_REMOVE_AFTER = "never"' in problems(project)["low"].fix) == ([], True)


def test_accept_lets_go_of_what_confirm_removals_keeps(project, tea):
    project.settings["HISTORY_CONFIRM_REMOVALS"] = True
    tea.update({"/": listing(KEPT, "/2"), "/2": listing(LOST[2:]), "/tee/T10": Page("Nein", 403)})
    for _ in range(2):
        project.crawl("tea")
    assert [row["key"] for row in project.history("status", "--items")] == ["T10", "T11"]
    project.history("accept", 3)
    project.crawl("tea")
    assert removed(project) == {"T10", "T11"}


def test_probes_that_are_redirected_as_every_page_now_is_prove_nothing(project, tea):
    def once(body):
        answers = [body]
        return lambda request: answers.pop() if answers else redirect("/")

    tea.update({f"/tee/{sku}": once(product(sku)) if sku in KEPT else redirect("/") for sku in KEPT + LOST})
    project.crawl("tea")
    assert (verdicts(project)[-1], "no answer" in reasons(project)) == ("partial", True)


LIST = """
import scrapy

class Api(scrapy.Spider):
    name = "api"

    async def start(self):
        yield self.ask(1)

    def ask(self, page):
        if self.settings["POST"]:
            return scrapy.FormRequest(self.settings["URL"], formdata={"page": str(page)})
        return scrapy.Request(f"{self.settings['URL']}?api_key=hunter2&page={page}")

    def parse(self, response):
        yield from response.json()["rows"]
        if page := response.json().get("next"):
            yield self.ask(page)
"""


@pytest.mark.parametrize("broken", [True, False], ids=["broken pagination", "real drop"])
@pytest.mark.parametrize("kind", ["newest first", "post", "expiring cursors", "clamped", "renumbered"])
def test_a_list_that_goes_on_is_told_from_one_that_got_shorter(project, site, kind, broken):
    def answer(request):
        number, _, night = (request.query | request.form)["page"].partition("-")
        if night not in ("", str(project.day)) or (kind != "post" and request.query["api_key"] != "hunter2"):
            return Page("No", 400)
        number = min(int(number), len(skus) // 10) if kind == "clamped" else int(number)
        number = 1 if kind == "renumbered" and name != "next" else number
        cursor = f"{number + 1}-{project.day}" if kind == "expiring cursors" else number + 1
        shown = [{"sku": sku, "price": 1} for sku in skus[10 * number - 10 : 10 * number]]
        return {"rows": shown, name: cursor if skus[10 * number :] else None}

    skus, name, site["/"] = teas(range(40)), "next", answer
    project.spider(LIST)
    project.settings |= {"URL": site.url(), "POST": kind == "post", "HISTORY_FIELDS": {"sku": "key"}}
    project.crawl("api", 1)
    skus, name = (skus, "nextPage") if broken else (skus[:20], name)
    for day in range(2, 14, 2):
        if broken and kind == "newest first":
            skus = teas(range(100 * day, 100 * day + 20)) + skus
        project.crawl("api", day)
    assert removed(project) == (set() if broken else set(teas(range(20, 40))))
    assert not broken or "no longer linked" in reasons(project)


NUMBERED = """
import scrapy

class Api(scrapy.Spider):
    name = "api"

    async def start(self):
        for kind in "AB":
            for page in range(1, 2 if self.settings["FOLLOW"] else 5):
                yield self.ask(kind, page)

    def ask(self, kind, page):
        return scrapy.Request(f"{self.settings['URL']}?page={page}&kind={kind}", cb_kwargs={"kind": kind})

    def parse(self, response, kind):
        yield from response.json()["rows"]
        if self.settings["FOLLOW"] and (page := response.json()["next"]):
            yield self.ask(kind, page)
"""


@pytest.mark.parametrize("follow", [True, False], ids=["follows next", "counts pages"])
@pytest.mark.parametrize("left", [40, 20, 11], ids=["page ignored", "two pages left", "a page and one left"])
def test_a_site_that_ignores_the_page_number_is_told_from_one_that_repeats_past_its_end(
    project, site, follow, left
):
    def answer(request):
        asked = int(request.query["page"])
        skus = [request.query["kind"] + sku for sku in teas(range(count))]
        number = 1 if ignored or not skus[10 * asked - 10 :] else asked
        shown = [{"sku": sku, "price": 1} for sku in skus[10 * number - 10 : 10 * number]]
        return {"asked": asked, "rows": shown, "next": number + 1 if skus[10 * number :] else None}

    count, ignored, site["/"] = 40, False, answer
    project.spider(NUMBERED)
    project.settings |= {"URL": site.url(), "FOLLOW": follow, "HISTORY_FIELDS": {"sku": "key"}}
    project.crawl("api", 1)
    count, ignored = left, left == 40
    for day in (2, 4, 6, 8):
        project.crawl("api", day)
    assert removed(project) == {kind + sku for kind in "AB" for sku in teas(range(left, 40))}
    assert verdicts(project)[-1] == ("partial" if ignored else "complete")


ONE_FILE = """
import scrapy

class Api(scrapy.Spider):
    name = "api"

    async def start(self):
        yield scrapy.Request(self.settings["URL"])

    def parse(self, response):
        yield from response.json()
"""


def rows(count):
    return [{"sku": sku, "price": 1} for sku in teas(range(count))]


@pytest.fixture
def api(project, site):
    project.spider(ONE_FILE)
    project.settings |= {"URL": site.url(), "HISTORY_FIELDS": {"sku": "key"}}
    site["/"] = rows(20)
    project.crawl("api", 1)
    return site


def test_where_nothing_can_be_asked_a_drop_is_real_on_the_date_that_it_gave(project, api):
    api["/"] = rows(8)
    for day in (2, 3, 4):
        assert any("until 2025-03-05 06:00" in warning for warning in project.crawl("api", day).warnings)
    for day in (5.01, 6):
        project.crawl("api", day)
    assert (verdicts(project)[3:], len(removed(project))) == (["partial", "complete", "complete"], 12)


def test_a_run_with_no_items_never_passes_by_lasting(project, api):
    api["/"] = []
    for day in (2, 5, 9, 20):
        project.crawl("api", day)
    assert (verdicts(project)[1:], news(project)) == (["partial"] * 4, [])


def test_rebuild_goes_by_todays_wait(project, tmp_path):
    files = [tmp_path / f"2025-01-{day:02}.json" for day in range(1, 9)]
    for file in files:
        file.write_text(json.dumps(rows(20 if file == files[0] else 8)))
    project.settings |= {"HISTORY_FIELDS": {"sku": "key"}, "HISTORY_ACCEPT_LOW_AFTER": "never"}
    project.command("import", *files, "--dataset", "teas")
    assert removed(project) == set()
    del project.settings["HISTORY_ACCEPT_LOW_AFTER"]
    project.history("rebuild")
    assert len(removed(project)) == 12
    with History.open(project.store) as history:
        history.rebuild(accept_low_after="1y")
    assert verdicts(project)[1:] == ["partial"] * 7
