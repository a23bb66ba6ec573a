"""What users stored with a release opens, whole, in every later one.

Run as a module on a release's code, this adds its stores to tests/stores/. Those already there never change.
"""

import json
import shutil
import sqlite3
import subprocess
import tempfile
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

from scrapy_history import History
from scrapy_history.store.migrations import FORMAT
from tests.support.project import Project
from tests.support.released import DUMP, STORES, story, unpack_store
from tests.support.servers import Postgres, program
from tests.support.shop import Shop
from tests.support.site import Page, Site
from tests.support.story import news, verdicts

RELEASED = [1]


def layout(store):
    if "://" in str(store):
        import psycopg

        with psycopg.connect(store) as db:
            sql = (
                "SELECT table_name, column_name, "
                "concat(data_type, is_nullable, column_default, collation_name) "
                "FROM information_schema.columns JOIN pg_tables ON (schemaname, tablename) = "
                "(table_schema, table_name) WHERE table_schema = 'scrapy_history' "
                "UNION SELECT tablename, indexname, indexdef FROM pg_indexes "
                "WHERE schemaname = 'scrapy_history'"
            )
            return set(db.execute(sql))
    found = set()
    for file in Path(store).glob("*.sqlite"):
        with closing(sqlite3.connect(file)) as db:
            found.update(db.execute("SELECT name FROM sqlite_master WHERE type = 'index'"))
            columns = "SELECT t.name, c.name, c.type, c.pk FROM sqlite_master t, pragma_table_info(t.name) c"
            found.update(db.execute(f"{columns} WHERE t.type = 'table'"))
    return found


@pytest.fixture
def unpack(tmp_path, store_address):
    return lambda name: unpack_store(name, store_address, tmp_path / "dump")


@pytest.mark.parametrize("number", RELEASED)
@pytest.mark.core
def test_a_released_store_opens_whole(unpack, store_address, tmp_path, request, number):
    expected = unpack(f"format-{number}")
    new = (
        request.getfixturevalue("postgres").create_database() if "://" in store_address else tmp_path / "new"
    )
    History.open(new, create=True).close()

    assert story(store_address) == expected
    assert layout(store_address) == layout(new), "the tables changed: add that to the migration"
    with History.open(store_address) as history:
        assert {check.result for check in history.verify()} == {"passed"}
        history.rebuild()
        assert {check.result for check in history.verify()} == {"passed"}
    # A quarter of the items stood behind the third night's failed listing, so its absence no longer counts.
    rebuilt = story(store_address)
    assert [run[1] for run in rebuilt["runs"]] == ["complete", "complete", "partial", "complete"]
    assert [v for v in rebuilt["versions"] if v[0] != "A2"] == [
        v for v in expected["versions"] if v[0] != "A2"
    ]
    assert "reappeared" not in {version[1] for version in rebuilt["versions"]}


def test_format_1_keeps_its_misjudged_nights_until_a_rebuild(unpack, project, site, store_address):
    expected = unpack("format-1-bad-nights")
    assert story(store_address) == expected
    assert (verdicts(project), news(project)) == (
        ["complete"] * 5,
        [("reappeared", "A1", 5), ("removed", "A1", 2)],
    )
    with History.open(store_address) as history:
        assert {check.result for check in history.verify()} == {"passed"}
        assert "digest" in {matter.kind for matter in history.status().attention}

    Shop(site).install(project)
    digests = []
    site["/hook"] = lambda request: digests.append(json.loads(request.body)) or "thanks"
    project.crawl("shop", 6, settings={"HISTORY_SCOPE": "shop", "HISTORY_ALERT_WEBHOOK": site.url("/hook")})
    after = story(store_address)
    assert (after["runs"][:5], after["versions"]) == (expected["runs"], expected["versions"])
    assert [digest["run"] for digest in digests] == [5], "only what was pending before the upgrade"

    assert project.command("rebuild").exit_code == 0
    assert verdicts(project) == ["complete"] * 3 + ["partial"] + ["complete"] * 2
    assert [version[1] for version in story(store_address)["versions"]] == ["new"] * 12


UNDECLARED = """
import probe
import scrapy

class Notices(scrapy.Spider):
    name = "notices"

    async def start(self):
        yield scrapy.Request(self.settings["SHOP_URL"] + self.name)

    def parse(self, response):
        yield from response.json()

class Stamped(Notices):
    name = "stamped"

    def parse(self, response):
        for row in response.json():
            yield row | {"url": f"https://shop.example/{row['id']}", "at": probe.now().isoformat()}
"""
SIGNING = """
class Sign:
    async def process_spider_output(self, response, result):
        async for found in result:
            yield found | {"by": "the town"}
"""


def undeclared_night(project, site, day, amended):
    project.spider(UNDECLARED)
    project.module("signing", SIGNING)
    project.settings |= {"SHOP_URL": site.url(), "HISTORY_SCOPE": "*"}
    project.settings["SPIDER_MIDDLEWARES"] = {"bot.signing.Sign": 500}
    rows = [{"id": 10 + 3 * n, "title": f"Notice {n}" + ", amended" * (n < amended)} for n in range(12)]
    site["/notices"] = site["/stamped"] = rows
    return [project.crawl(spider, day) for spider in ("notices", "stamped")]


def test_format_1_keeps_its_guessed_keys_until_a_rebuild(unpack, project, site, store_address):
    def kinds(dataset):
        with History.open(store_address) as history:
            return Counter(version.kind for version in history.log(dataset=dataset))

    unpack("format-1-undeclared")
    before = {"notices": {"new": 13}, "stamped": {"new": 12, "changed": 12}}
    assert {dataset: kinds(dataset) for dataset in before} == before

    crawls = undeclared_night(project, site, 3, amended=1)
    assert {dataset: kinds(dataset) for dataset in before} == before
    assert [crawl.stats["history/deploy"] for crawl in crawls] == [False, False]
    undeclared_night(project, site, 4, amended=2)
    assert (kinds("notices"), kinds("stamped")) == ({"new": 14}, {"new": 12, "changed": 13})

    assert "Its key is now 'id'" in project.command("rebuild").stdout
    assert "Its key" not in project.command("rebuild").stdout
    assert kinds("notices") == kinds("stamped") == {"new": 12, "changed": 2}
    assert project.command("verify").exit_code == 0


def undeclared_nights(project, shop):
    for day in (1, 2):
        undeclared_night(project, shop.site, day, amended=day - 1)


def ordinary_nights(project, shop):
    project.crawl("shop")
    shop["A1"].price, gone = "18.00", shop.pop("A2")
    project.crawl("shop")
    shop.fail("/toys/2")
    project.crawl("shop", errors=True)
    shop.mend()
    shop["A2"] = gone
    project.edit("bot/spiders/shop.py", '".stock::text").get()', '".stock::text").get().upper()')
    project.crawl("shop")


def bad_nights(project, shop):
    project.settings |= {"HISTORY_SCOPE": "shop", "HISTORY_ALERT_WEBHOOK": shop.site.url("/hook")}
    shop.site["/hook"] = "thanks"
    project.crawl("shop")
    product = shop.site["/product/A1"]
    shop.site["/product/A1"] = (
        '<html><body><div class="queue">Sie sind gleich an der Reihe.</div></body></html>'
    )
    project.crawl("shop")
    project.crawl("shop")
    shop.fail("/", 403)
    project.crawl("shop", errors=True)
    shop.mend()
    shop.site["/product/A1"], shop.site["/hook"] = product, Page("No", 500)
    project.crawl("shop")


def add_store(name, nights, url=None):
    if (STORES / f"{name}.zip").exists():
        return
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Project(folder)) as project,
        closing(Site()) as site,
    ):
        files = Path(folder, "files")
        files.mkdir()
        project.store = url or files
        shop = Shop(site)
        shop.install(project)
        nights(project, shop)
        if url:
            dump = [program("pg_dump", "postgresql"), "--no-owner", "--schema=scrapy_history", url]
            lines = subprocess.run(dump, check=True, capture_output=True, text=True).stdout.splitlines(True)
            # Older clients don't know this command.
            (files / DUMP).write_text("".join(line for line in lines if "restrict " not in line[:12]))
        told = story(project.store) if nights in (ordinary_nights, bad_nights) else {}
        (files / "story.json").write_text(json.dumps(told))
        shutil.make_archive(STORES / name, "zip", files)


if __name__ == "__main__":
    with Postgres() as server:
        kinds = {"": ordinary_nights, "-bad-nights": bad_nights, "-undeclared": undeclared_nights}
        for suffix, nights in kinds.items():
            add_store(f"format-{FORMAT}{suffix}", nights)
            add_store(f"format-{FORMAT}{suffix}-postgresql", nights, server.create_database())
