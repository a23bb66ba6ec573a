"""A real `serve` in Chromium, after real crawls of two shops, a bad night, a backfill and a cold store."""

import csv

from tests.support.shop import SPIDER as SHOP_SPIDER
from tests.support.shop import Shop
from tests.support.viewer import serve

SPIDER = "bot/spiders/shop.py"
RIGHT, WRONG = '".price::text"', '".list_price::text"'


def live_a_week(project, shop, rival, cold):
    project.settings |= {"HISTORY_COLD_STORE": str(cold), "RIVAL_URL": rival.site.url("/")}
    project.spider(SHOP_SPIDER.replace('"shop"', '"rival"').replace("SHOP_URL", "RIVAL_URL"), "rival")
    shop["A1"].title, rival["A1"].price = "Café crème", "17.00"
    project.edit(SPIDER, RIGHT, WRONG)
    project.crawl("shop", 1)
    shop.fail("/toys")
    shop.fail("/tools/2")
    project.crawl("shop", 2, settings={"RETRY_ENABLED": False})
    shop.mend()
    shop["A1"].price = "15.00"
    project.crawl("rival", 2.9)
    project.crawl("shop", 3)
    project.edit(SPIDER, WRONG, RIGHT)
    project.history("backfill", "shop")
    project.history("prune", "--cold", "12h", "--yes")
    assert list(cold.rglob("*.pack"))


def test_from_yesterdays_drop_to_its_proof_and_across_the_shops(
    chromium, project, store_address, shop, make_site, tmp_path
):
    live_a_week(project, shop, Shop(make_site()), tmp_path / "cold")
    _, url = serve(project)
    with chromium.new_context() as context:
        page, visited, failed = context.new_page(), [], []
        page.on("response", lambda response: response.status < 400 or failed.append(response.url))

        def click(words, within="main"):
            page.locator(within).get_by_role("link", name=words).first.click()
            visited.append(page.url)

        def texts(selector):
            return [" ".join(text.split()) for text in page.locator(selector).all_inner_texts()]

        page.goto(url)
        assert page.locator("main a").first.get_attribute("href") == "/changes"
        click("changed")
        assert texts(".figures > div")[0] == "Drops 1"
        page.get_by_label("Rule").fill("price fell by 20%")
        page.get_by_role("button", name="Show").click()
        assert texts("tbody th a") == ["Café crème"] and texts(".movement") == ["down 5.00 (25%)"]
        with page.expect_download() as download:
            click("Download")
        (row,) = csv.DictReader(download.value.path().read_text().splitlines())
        assert (row["key"], row["old"], row["new"], row["percent"]) == ("A1", "20.00", "15.00", "-25.0")

        click("Evidence")
        assert texts("#places mark")[0] == "15.00" and texts(".columns .badge") == ["verified"] * 2
        click("run 4")
        assert "Café crème" in texts("#changes tbody th a")

        page.get_by_label("Search all items").fill("CAFE")
        page.keyboard.press("Enter")
        click("Café crème")
        assert (texts(".correction del")[0], texts(".correction ins")[0]) == ("99.00", "20.00")
        click("Evidence for version 1")  # its page is in the cold store
        assert texts("#places mark")[0] == "20.00" and texts(".columns .badge") == ["verified"]

        click("Compare", "header")
        assert texts("tbody tr:first-child td") == ["17.00", "lowest 15.00 Café crème"]
        click("A1")
        assert texts(".legend li") == ["rival.Product", "shop.Product"] and page.locator(".dot").count() == 3

        click("Runs", "header")
        click("Run 2")
        assert texts("h1 + .badge") == ["partial"] and "removed" not in texts("#changes .badge")
        click("Items", "header")
        click("shop.Product")
        click("price")
        assert texts("tbody th a")[0] in ("A1", "Café crème") and len(texts("tbody tr")) == 12
        click("Hosts", "header")

        page.set_viewport_size({"width": 360, "height": 640})
        for address in (url, *visited):
            page.goto(address)
            assert page.evaluate("document.body.scrollWidth") == 360, address
        assert failed == []
