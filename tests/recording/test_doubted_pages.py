"""An answer that isn't the page gives no value and no absence, and a real change still gets through."""

import json

import pytest

from tests.support import storefront
from tests.support.site import Page, redirect
from tests.support.storefront import SOLD_OUT, WALLS, cut, framed, listing, product, teas
from tests.support.story import current, news, problems, verdicts

STAND_INS = {
    **WALLS,
    "cut": cut(product("T1"), '"price">14'),
    "widget in the frame": framed("Moment", '<div class="cf-turnstile"></div>'),
    "login": redirect("/anmelden"),
    "queue on another host": redirect("http://queue.invalid/"),
}


@pytest.fixture
def tea(project, site):
    storefront.install(project, site, CREDULOUS=True)
    project.edit(
        "bot/spiders/spider.py", '    name = "tea"', '    name = "tea"\n    allowed_domains = ["127.0.0.1"]'
    )
    storefront.stock(site, 20)
    site["/anmelden"] = framed("Anmelden", '<form><input name="pin" type="password"></form>')
    project.crawl("tea", 1)
    return site


def a_week(project, **options):
    for day in (2, 3, 6, 9):
        project.crawl("tea", day, **options)


@pytest.mark.parametrize("name", STAND_INS)
def test_a_stand_in_gives_no_version_no_removal_and_no_alert(project, tea, name):
    digests = []
    tea["/hook"] = lambda request: digests.append(json.loads(request.body)) or "thanks"
    tea["/tee/T1"] = STAND_INS[name]
    for day in (2, 3, 4 if "host" in name else 30):
        project.crawl("tea", day, settings={"HISTORY_ALERT_WEBHOOK": tea.url("/hook")})
    assert (news(project), digests, current(project)["T1"].missing_since) == ([], [], None)

    tea["/tee/T1"] = product("T1", "99,00 €")
    project.crawl("tea", 31)
    assert news(project) == [("changed", "T1", 31)]


def test_doubts_hold_on_both_databases_through_a_backfill_a_prune_and_a_rebuild(project, store_address, tea):
    tea["/tee/T1"] = WALLS["captcha"]
    a_week(project)
    assert project.command("backfill", "tea", "--force").exit_code == 0
    assert project.command("prune", "--bodies", "1d", "--yes", day=400).exit_code == 0
    assert project.command("rebuild").exit_code == 0
    assert (news(project), project.command("verify").exit_code) == ([], 0)
    (page,) = project.history("runs", 5, "--pages", "failed")
    assert (page["url"], "unlike" in page["detail"]) == (tea.url("/tee/T1"), True)


def test_walls_at_every_product_do_not_vouch_for_each_other(project, tea):
    tea.update({f"/tee/{sku}": WALLS["captcha"] for sku in teas(range(20))})
    a_week(project)
    assert (verdicts(project)[1:], news(project)) == (["partial"] * 4, [])


@pytest.mark.parametrize("linked", [False, True])
def test_many_redirects_to_one_login_remove_nothing(project, tea, linked):
    """The dupefilter lets only the first request for it through."""
    tea.update({f"/tee/{sku}": redirect("/anmelden") for sku in teas(range(5))})
    if linked:
        tea["/"] = listing(teas(range(20)), "/anmelden")
        tea["/anmelden"] = tea["/anmelden"].replace("</form>", '</form><a class="list" href="/">Zurück</a>')
    a_week(project)
    assert verdicts(project)[1:] == ["partial"] * 4
    assert [event for event in news(project) if event[1] != "anmelden"] == []


def test_a_product_that_redirects_to_where_the_spider_finds_no_key_is_removed(project, site):
    storefront.install(project, site, CREDULOUS=True)
    project.edit("bot/spiders/spider.py", '"sku": response', '"sku": price and response')
    storefront.stock(site, 20)
    project.crawl("tea", 1)
    site["/tee/T1"], site["/sorten"] = redirect("/sorten", 301), listing(teas(range(2, 9)))
    a_week(project)
    assert news(project) == [("removed", "T1", 2)]


STOCK = """
import scrapy

class Stock(scrapy.Spider):
    name = "stock"

    async def start(self):
        for n in range(5):
            yield scrapy.Request(f"{self.settings['URL']}stock/{n}", cb_kwargs={"sku": f"T{n}"})

    def parse(self, response, sku):
        yield {"sku": sku, "in_stock": '"available": true' in response.text}
"""


@pytest.mark.parametrize(
    "wall", [{"error": "slow down"}, WALLS["error object"], WALLS["script wall"]], ids=str
)
def test_a_stand_in_is_known_where_the_page_never_spelled_out_the_items_values(project, site, wall):
    project.spider(STOCK)
    project.settings |= {"URL": site.url(), "HISTORY_FIELDS": {"sku": "key"}}
    site.update({f"/stock/{n}": {"available": True, "depot": "Nord"} for n in range(5)})
    for answer in (site["/stock/0"], wall, wall, {"available": False, "depot": "Nord"}):
        site["/stock/1"] = answer
        project.crawl("stock")
    assert news(project) == [("changed", "T1", 4)]


DETAILS = """
import scrapy

class Api(scrapy.Spider):
    name = "api"

    async def start(self):
        for n in range(30):
            yield scrapy.Request(f"{self.settings['URL']}tee/{n}")

    def parse(self, response):
        if tea := response.json().get("tea"):
            yield tea
"""


@pytest.mark.parametrize("blank", [{}, {"tea": None}], ids=str)
def test_an_apis_blank_answers_for_several_items_are_believed_late(project, site, blank):
    project.spider(DETAILS)
    project.settings |= {"URL": site.url(), "HISTORY_FIELDS": {"sku": "key"}}
    whole = {f"/tee/{n}": {"tea": {"sku": f"T{n}", "price": "7.50"}} for n in range(30)}
    for day, blanks in ((1, 0), (2, 4), (3, 4), (4, 0), (5, 4), (6, 4), (8, 4), (9, 4)):
        site.update(whole | {f"/tee/{n}": blank for n in range(blanks)})
        project.crawl("api", day)
    assert news(project) == [("removed", sku, 8) for sku in teas(range(4))]


SALE = """
import scrapy

class Sale(scrapy.Spider):
    name = "sale"

    async def start(self):
        for path in ("tee", "kannen"):
            yield scrapy.Request(self.settings["URL"] + path)

    def parse(self, response):
        for tile in response.css("li.reduziert[data-sku]"):
            yield {"sku": tile.attrib["data-sku"], "name": tile.css("::text").get()}
"""


def offers(numbers):
    tiles = "".join(f'<li class="kachel reduziert" data-sku="T{n}">Tee T{n}</li>' for n in numbers)
    return framed("Angebote", f"<ul>{tiles}</ul>")


@pytest.fixture
def sale(project, site):
    project.spider(SALE)
    project.settings |= {"URL": site.url(), "HISTORY_FIELDS": {"sku": "key"}}
    site.update({"/tee": offers(range(4, 24)), "/kannen": offers(range(4))})
    project.crawl("sale", 1)
    return site


def test_a_sale_that_has_ended_on_a_whole_page_gets_through_late(project, sale):
    ended = sale["/kannen"].replace(" reduziert", "")
    for day, word in ((2, "Montag"), (3, "Dienstag"), (6, "Freitag"), (7, "Samstag")):
        sale["/kannen"] = ended.replace("</ul></main>", f"</ul>{word}</main>")
        project.crawl("sale", day)
    assert verdicts(project) == ["complete", "partial", "partial", "complete", "complete"]
    assert news(project) == [("removed", sku, 6) for sku in teas(range(4))]


@pytest.mark.parametrize("cause", ["class", "attribute", "deploy"])
def test_a_whole_page_that_a_selector_may_no_longer_read_waits_for_accept(project, sale, cause):
    old, new = {"class": ("reduziert", "billig"), "attribute": ("data-sku", "data-id")}.get(
        cause, ("Steuer", "Zoll")
    )
    sale["/kannen"] = sale["/kannen"].replace(old, new)
    if cause == "deploy":
        project.edit("bot/spiders/spider.py", '[data-sku]"):', '[data-sku]") * ("tee" in response.url):')
    for day in (2, 3, 6, 60):
        project.crawl("sale", day)
    assert (verdicts(project)[1:], news(project)) == (["partial"] * 4, [])

    assert project.command("accept", 5).exit_code == 0
    project.crawl("sale")
    assert news(project) == [("removed", sku, 60) for sku in teas(range(4))]


def test_a_wall_on_a_pages_first_visit_is_known_by_its_hosts_other_pages(project, tea):
    tea["/"], tea["/tee/T20"] = listing(teas(range(21))), WALLS["captcha"]
    project.crawl("tea")
    assert "T20" not in current(project)


def test_a_wall_is_known_though_each_night_has_its_token_and_the_last_one_failed(project, site):
    storefront.install(project, site, CREDULOUS=True, TOKEN=True)
    storefront.stock(site, 20)
    project.crawl("tea")
    site["/"] = Page("Nein", 503)
    project.crawl("tea")
    site["/"], site["/tee/T1"] = listing(teas(range(20))), WALLS["blank"]
    project.crawl("tea")
    assert (verdicts(project), news(project)) == (["complete", "partial", "complete"], [])


def test_one_block_inside_the_frame_at_many_addresses_spoils_the_night(project, tea):
    tea.update({f"/tee/{sku}": framed("Einen Moment", "<p>Bitte warten.</p>") for sku in teas(range(5))})
    for _ in range(2):
        project.crawl("tea")
    assert (verdicts(project)[1:], news(project), set(problems(project))) == (
        ["partial"] * 2,
        [],
        {"partial"},
    )


@pytest.mark.parametrize(
    ("answer", "kind"),
    [
        (product("T1", offer=SOLD_OUT), "changed"),
        (product("T1", price="", offer=SOLD_OUT), "removed"),
        (storefront.no_longer_available(), "removed"),
        (framed("Schade", '<form><input type="email"><p class="g-recaptcha"></p></form>'), "removed"),
        (redirect("/catalog-index", 301), "removed"),
        (redirect("/"), "removed"),
        ('<meta http-equiv="refresh" content="0;url=/">', "removed"),
    ],
    ids=[
        "sold out",
        "without its price",
        "no longer available",
        "notify me",
        "to a catalogue",
        "home",
        "home by a refresh",
    ],
)
def test_a_real_change_of_a_product_gets_through(project, tea, answer, kind):
    tea["/tee/T1"], tea["/catalog-index"] = answer, listing(teas(range(2, 9)))
    a_week(project, settings={"CREDULOUS": False})
    assert [event[:2] for event in news(project)] == [(kind, "T1")]


def test_many_products_that_are_no_longer_available_are_removed_late(project, tea):
    tea.update({f"/tee/{sku}": storefront.no_longer_available() for sku in teas(range(3))})
    a_week(project, settings={"CREDULOUS": False})
    assert news(project) == [("removed", sku, 6) for sku in teas(range(3))]


@pytest.mark.parametrize("inside", ['<div id="app"></div>', '<div class="g-recaptcha"></div>'])
def test_what_hollows_out_every_page_of_a_host_is_a_wall_though_each_keeps_its_title(project, tea, inside):
    tea.update(
        {f"/tee/{s}": framed(f"Tee {s}", inside).replace(f"<h1>Tee {s}</h1>", "") for s in teas(range(20))}
    )
    a_week(project)
    assert (verdicts(project)[1:], news(project)) == (["partial"] * 4, [])


def test_a_bare_page_that_stands_alone_for_weeks_has_lost_its_product(project, tea):
    tea["/tee/T1"] = "<html><body><p>Diesen Tee gibt es nicht mehr.</p></body></html>"
    for day in (2, 3, 40, 50, 51):
        project.crawl("tea", day, settings={"CREDULOUS": False})
    assert news(project) == [("removed", "T1", 50)]


def test_a_category_that_has_emptied_spoils_only_its_first_days(project, site):
    storefront.install(project, site)
    storefront.stock(site, 20)
    site["/"], site["/angebote"] = listing(teas(range(17)), "/angebote"), listing(teas(range(17, 20)))
    project.crawl("tea", 1)
    site["/angebote"] = framed("Sorten", '<p class="leer">Zurzeit keine Angebote.</p>')
    a_week(project)
    assert verdicts(project) == ["complete", "partial", "partial", "complete", "complete"]
    assert news(project) == [("removed", sku, 6) for sku in teas(range(17, 20))]


def test_a_listing_that_a_broken_selector_reads_as_empty_is_never_believed(project, site):
    storefront.install(project, site)
    storefront.stock(site, 20)
    site["/"], site["/angebote"] = listing(teas(range(17)), "/angebote"), listing(teas(range(17, 20)))
    project.crawl("tea", 1)
    site["/angebote"] = site["/angebote"].replace('class="tea"', 'class="sorte"')
    a_week(project)
    assert (verdicts(project)[1:], news(project)) == (["partial"] * 4, [])


READER = """
import csv, json, scrapy

class Reader(scrapy.Spider):
    name = "reader"

    async def start(self):
        yield scrapy.Request(self.settings["URL"])

    def parse(self, response):
        lines = response.text.splitlines()
        if lines[0] == "sku,price":
            yield from csv.DictReader(lines)
        elif len(lines) > 1:
            yield from (json.loads(line) for line in lines if line.endswith("}"))
        elif lines[0].startswith("<"):
            yield {"sku": "dish", "price": response.css("h1::text").get()}
        else:
            data = response.json().get("data") or {}
            yield from data.get("all", [{"sku": "one", "price": data.get("price", "none")}])
"""
ROWS = [{"sku": sku, "price": "157.00"} for sku in teas(range(20))]
CSV = "sku,price\n" + "".join(f"{row['sku']},157.00\n" for row in ROWS)
LINES = "".join(json.dumps(row) + "\n" for row in ROWS)
PRICELESS = [row | {"price": None} for row in ROWS[:8]] + ROWS[8:]


@pytest.fixture
def read(project, site):
    project.spider(READER)
    project.settings |= {"URL": site.url(), "HISTORY_FIELDS": {"sku": "key"}}

    def read(*answers):
        for site["/"] in answers:
            project.crawl("reader")

    return read


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        (CSV, cut(CSV, "T18,15")),
        (CSV.strip(), cut(CSV, "T18,15")),
        (LINES, cut(LINES, '"T18", "pr')),
        ({"code": 0, "data": {"price": "157.00"}}, {"code": 40029, "msg": "请求过于频繁", "data": None}),
        ({"data": {"price": "157.00"}}, {}),
        ({"data": {"all": ROWS}}, {"data": {"all": PRICELESS}, "errors": [{"message": "timeout"}]}),
    ],
    ids=["csv", "csv with no last newline", "json lines", "envelope", "empty object", "partial data"],
)
def test_cut_text_and_errors_inside_json_change_nothing(project, read, good, bad):
    read(good, bad, bad, good)
    assert (verdicts(project), news(project)) == (["complete", "partial", "partial", "complete"], [])


def test_a_page_whose_whole_text_is_rewritten_gets_its_version_at_once(project, read):
    read(framed("Linsensuppe", "<p>Mit <em>Kümmel</em></p>"), framed("Gulasch", "<p>Vom Rind</p>"))
    assert news(project) == [("changed", "dish", 2)]


def redesigned(sku, price, name="price"):
    offer = f'<i class="{name}">{price}</i><a class="buy"></a>'
    return f"<html><body><article><h3>Tee {sku}</h3>{offer}</article></body></html>"


def test_a_redesign_that_the_spider_still_reads_gets_through_at_once(project, tea):
    tea.update(
        {f"/tee/{sku}": redesigned(sku, "99,00 €" if sku == "T1" else "149,00 €") for sku in teas(range(20))}
    )
    project.crawl("tea")
    assert (verdicts(project), news(project)) == (["complete"] * 2, [("changed", "T1", 2)])


def test_a_redesign_that_breaks_the_spider_is_recovered_by_the_cure_that_status_names(project, tea):
    prices = dict.fromkeys(teas(range(20)), "149,00 €") | {"T1": "99,00 €"}
    tea.update({f"/tee/{sku}": redesigned(sku, price, "preis") for sku, price in prices.items()})
    project.crawl("tea")
    (problem,) = problems(project).values()
    assert (news(project), "scrapy history backfill tea" in problem.fix) == ([], True)

    project.edit("bot/spiders/spider.py", ".price::text", ".price::text, .preis::text")
    assert project.command("backfill", "tea").exit_code == 0
    assert (verdicts(project), news(project)) == (["complete"] * 2, [("changed", "T1", 2)])


def test_accept_takes_a_doubted_page_for_the_real_one_but_never_a_cut_one(project, tea):
    tea["/tee/T1"], tea["/tee/T2"] = "<html><body><p>Weg.</p></body></html>", cut(product("T2"), '"price">14')
    a_week(project, settings={"CREDULOUS": False})
    assert project.command("accept", 2).exit_code == 0
    assert news(project) == [("removed", "T1", 2)]
