import re
import subprocess
from datetime import UTC, datetime, timedelta
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest

from example_project import demo
from example_project.shop import Catalogue, Shop
from scrapy_history import History
from tests.support.project import day_of, environment


def fetch(url, headers=None):
    try:
        response = urlopen(Request(url, headers=headers or {}))
    except HTTPError as error:
        response = error
    with response:
        return response.status, response.headers, response.read().decode()


def test_the_catalogue_is_the_same_whichever_day_is_asked_first():
    ahead = Catalogue(200)
    ahead.offers(30)
    assert ahead.offers(9) == Catalogue(200).offers(9)
    assert ahead.change_days(9) == Catalogue(200).change_days(9)


def test_change_days_are_the_days_on_which_an_offer_differs():
    catalogue = Catalogue(200)
    days = [{}] + [catalogue.offers(day) for day in range(1, 31)]
    for sku, changed in catalogue.change_days(30).items():
        assert changed == [day for day in range(1, 31) if days[day].get(sku) != days[day - 1].get(sku)]


@pytest.mark.parametrize(
    ("validator", "condition"), [("ETag", "If-None-Match"), ("Last-Modified", "If-Modified-Since")]
)
def test_the_shops_validators_are_honest(validator, condition):
    with Shop() as shop:
        before = {sku: fetch(f"{shop.url}/product/{sku}") for sku in shop.catalogue.offers(1)}
        shop.show(2)
        for sku, (_, headers, body) in before.items():
            url = f"{shop.url}/product/{sku}"
            assert (fetch(url, {condition: headers[validator]})[0] == 304) == (fetch(url)[2] == body)
        assert shop.statuses[304] > 40


def test_the_sitemap_dates_each_products_last_change():
    with Shop() as shop:
        shop.show(5)
        entries = re.findall(r"/(P\d+)</loc><lastmod>(.*?)<", fetch(f"{shop.url}/sitemap/1.xml")[2])
    truth = {sku: shop.catalogue.change_days(5)[sku][-1] for sku in shop.catalogue.offers(5)}
    assert {sku: day_of(lastmod) for sku, lastmod in entries} == truth


@pytest.mark.core
@pytest.mark.parametrize("spider", ["products", "sitemap"])
def test_the_spiders_find_what_the_shop_sells(project, example_shop, spider):
    for day in (1, 4):
        example_shop.show(day)
        found = {item["sku"]: (item["price"], item["stock"]) for item in project.crawl(spider, day).items}
        assert found == {sku: (o.price, o.stock) for sku, o in example_shop.catalogue.offers(day).items()}


def test_the_demo_shows_what_it_says(tmp_path, capfd):
    began, folder = datetime.now(UTC), tmp_path / "the demo"
    demo.run(folder)
    shown = capfd.readouterr().out
    assert "reappeared" in shown
    assert "partial" in shown
    assert "Removals in run 3: 0" in shown
    assert re.search(r" [1-9]\d* corrections, 0 price changes", shown)
    summary, comparison = shown.split("$ scrapy history summary")[1].split("$ scrapy history compare")
    assert re.search(r"Linen shirt.*XL.*€39.90.*€27.90", summary, re.DOTALL)
    assert re.search(r"Linen shirt +XL +€27.90 \* +37,50 €\n", comparison)

    with History.open(folder / ".scrapy" / "history" / "pricewatch") as history:
        assert began < max(run.ended_at for run in history.runs()) < datetime.now(UTC)
        assert history.status().attention == []
        lately = [change for change in history.changes() if change.at > began - timedelta(hours=1)]
    assert {c.dataset for c in lately if c.kind == "changed"} == {"products.Product", "north", "south"}
    pasted = shown.splitlines()[-1].replace(" && ", " && exec ") + " --port 0"
    with subprocess.Popen(pasted, shell=True, cwd="/", env=environment(), stdout=subprocess.PIPE) as viewer:
        said = viewer.stdout.readline()
        viewer.terminate()
    assert said.startswith(b"The viewer is at http://127.0.0.1:")
