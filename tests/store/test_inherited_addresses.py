"""Items that a release keyed by addresses with secrets in them keep their keys.

Run as a module on that release's code, this makes its stores.
"""

from scrapy_history import History
from tests.store.test_released_stores import add_store
from tests.support.released import story, unpack_store
from tests.support.servers import Postgres

NAME = "format-1-secrets"
TOKEN = "0f3a9c7e51b2d846aa"
SPIDER = """
import scrapy

class Answer:
    def process_request(self, request):
        return scrapy.http.TextResponse(request.url, body=b"the same")

class Pages(scrapy.Spider):
    name = "pages"
    custom_settings = {"DOWNLOADER_MIDDLEWARES": {Answer: 999}}

    async def start(self):
        for url in self.settings["URLS"]:
            yield scrapy.Request(url)

    def parse(self, response):
        yield {"text": response.text, "url": None}
"""


def urls(day):
    paths = [
        f"/a?token={TOKEN}",
        "/b?next=%2F%3Fapi_key%3Dold",
        "/c;jsessionid=old",
        f"/d?token={TOKEN}&PHPSESSID=day{day}",
        f"/e?key={TOKEN}&api_key=day{day}",
        "/f",
    ]
    return ["http://old:@shop.invalid/g", *(f"http://shop.invalid{path}" for path in paths)]


def night(project, day, *more):
    project.spider(SPIDER)
    settings = {"URLS": [*urls(day), *more], "HISTORY_SCOPE": "*", "HISTORY_REMOVE_AFTER": 1}
    return project.crawl("pages", day, settings=settings)


def test_an_upgrade_changes_no_key_and_a_new_secret_stays_out(project, store_address, tmp_path):
    before = unpack_store(NAME, store_address, tmp_path / "dump")
    assert f"http://shop.invalid/a?token={TOKEN}" in [item[0] for item in before["current"]]
    night(project, 3)
    after = story(store_address)
    assert (after["versions"], after["changes"]) == (before["versions"], before["changes"])
    assert after["runs"][-1] == [3, "complete", len(urls(3))]

    new = f"http://shop.invalid/h?token=hush{TOKEN}"
    night(project, 4, new)
    with History.open(store_address) as history:
        assert {history.raw(url) for url in (*urls(4), new)} == {b"the same"}
        (version,) = history.log(new)
        assert "hush" not in version.key + version.url
        history.rebuild()
        assert [version.kind for version in history.log()] == ["new"] * (len(urls(4)) + 1)
        assert {check.result for check in history.verify()} == {"passed"}


def test_a_spider_that_is_renamed_after_an_upgrade_keeps_its_keys(project, tmp_path):
    before = unpack_store(NAME, project.store, tmp_path / "dump")
    project.spider(SPIDER.replace('name = "pages"', 'name = "renamed"'))
    project.crawl("renamed", 3, settings={"URLS": urls(3), "HISTORY_DATASET": "pages"})
    after = story(project.store)
    assert (after["changes"], after["runs"][-1][2]) == (before["changes"], len(urls(3)))


def released_nights(project, shop):
    for day in (1, 2):
        night(project, day)


if __name__ == "__main__":
    with Postgres() as server:
        add_store(NAME, released_nights)
        add_store(f"{NAME}-postgresql", released_nights, server.create_database())
