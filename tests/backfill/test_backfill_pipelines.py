"""Which pipelines a backfill runs: none that may write, and all that shaped the items."""

import sqlite3
import textwrap
from contextlib import closing

import pytest

from tests.backfill.test_backfill import RIGHT, SPIDER, WRONG, backfill
from tests.support.story import current

pytestmark = pytest.mark.core

PIPELINES = """
from scrapy.exceptions import DropItem


class Clean:
    def process_item(self, item):
        if item["sku"] == "B6":
            raise DropItem("unwanted")
        item["title"] = item["title"].upper()
        return item


class Save:
    def process_item(self, item):
        with open("saved", "a") as file:
            file.write(item["sku"])
        return item


class Both:
    def process_item(self, item):
        item["stock"] += "!"
        open("saved", "a").close()
        return item
"""


def test_pipelines_that_clean_run_and_those_that_write_do_not(project, shop):
    project.module("pipelines", PIPELINES)
    project.settings["ITEM_PIPELINES"] = {"bot.pipelines.Clean": 1, "bot.pipelines.Save": 2}
    project.edit(SPIDER, RIGHT, WRONG)
    project.crawl("shop")
    project.edit(SPIDER, WRONG, RIGHT)
    (saved := project.path / "saved").unlink()
    result = project.command("backfill", "shop")
    assert "Clean runs" in result.stderr and "Save is left out" in result.stderr
    assert current(project)["A1"].values.items() >= {"title": "PRODUCT A1", "price": "20.00"}.items()
    assert "B6" not in current(project) and not saved.exists()

    project.settings["ITEM_PIPELINES"]["bot.pipelines.Both"] = 3
    result = project.command("backfill", "shop")
    assert (result.exit_code, saved.exists()) == (2, False)
    assert "--pipelines Clean,Both with it, or --pipelines Clean without" in result.stderr
    backfill(project, "--pipelines", "Clean,Both")
    assert (current(project)["A1"].values["stock"], saved.read_text()) == ("in stock!", "")


def crawl_wrongly(project, *sources):
    """Each source is the inside of a pipeline class: P0, P1 and so on. The parser is then fixed."""
    classes = [f"class P{n}:\n{textwrap.indent(textwrap.dedent(s), '    ')}" for n, s in enumerate(sources)]
    imports = "import datetime, functools, json, logging, os, re, sqlite3, subprocess, threading, pathlib"
    project.module("pipelines", "\n".join([imports, *classes]))
    project.settings["ITEM_PIPELINES"] = {f"bot.pipelines.P{n}": n + 1 for n in range(len(sources))}
    project.edit(SPIDER, RIGHT, WRONG)
    project.crawl("shop")
    project.edit(SPIDER, WRONG, RIGHT)


def on_item(*lines, opening="pass"):
    body = "\n    ".join([*lines, "return item"])
    return f"def open_spider(self):\n    {opening}\ndef process_item(self, item):\n    {body}"


WRITERS = [
    on_item("pathlib.Path('out/path').write_text(item['sku'])"),
    on_item("self.file.write('x')", opening="self.file = open('out/held', 'w')"),
    on_item("print(item['sku'], file=open('out/print', 'a'))"),
    on_item("os.makedirs('out/folder', exist_ok=True)"),
    on_item("subprocess.run(['touch', 'out/child'])"),
    on_item("threading.Thread(target=open, args=('out/thread', 'w')).start()"),
    on_item("sqlite3.connect('out/db').execute('CREATE TABLE IF NOT EXISTS t (a)')"),
    on_item("list(map(functools.partial(os.open, flags=os.O_CREAT), ['out/mapped']))"),
    on_item(
        "self.log.error('x')",
        opening="self.log = logging.Logger(''); self.log.handlers = [logging.FileHandler('out/l', delay=1)]",
    ),
    on_item("try: open('out/first', 'w')", "finally: open('out/finally', 'w')"),
    "def close_spider(self):\n    open('out/closing', 'w')\n",
]


def test_no_way_of_writing_gets_through(project, shop):
    (out := project.path / "out").mkdir()
    crawl_wrongly(project, *WRITERS)
    assert len(list(out.iterdir())) == len(WRITERS) + 1
    out.rename(project.path / "before")
    out.mkdir()
    result = project.command("backfill", "shop")
    assert (result.exit_code, result.stderr.count("is left out")) == (0, len(WRITERS))
    assert (list(out.iterdir()), current(project)["A1"].values["price"]) == ([], "20.00")


def test_a_dry_run_leaves_the_spiders_own_connection_alone(project, shop):
    opened = "import sqlite3\nShopSpider.db = sqlite3.connect('own.db', isolation_level=None)\n"
    project.write(SPIDER, (project.path / SPIDER).read_text() + opened)
    saving = """
        @classmethod
        def from_crawler(cls, crawler):
            cls.crawler = crawler
            return cls()

        def process_item(self, item):
            self.crawler.spider.db.execute("INSERT INTO seen VALUES (?)", [item["sku"]])
            return item
    """
    with closing(sqlite3.connect(project.path / "own.db", isolation_level=None)) as db:
        db.execute("CREATE TABLE seen (sku)")
        crawl_wrongly(project, saving)
        assert backfill(project, "--dry-run")[0]["items_altered"] == 12
        assert db.execute("SELECT COUNT(*) FROM seen").fetchone() == (12,)


def test_what_only_computes_runs_however_roundabout(project, shop):
    converting = """
        class Rates:
            def convert(self, item):
                import fractions
                item["price"] = int(fractions.Fraction(item["price"]) * 2)
                item["stock"] = str(datetime.datetime.strptime("1 May 2024", "%d %B %Y").date())
                item["viewers"] = datetime.datetime.now().isoformat()

        async def process_item(self, item):
            self.Rates().convert(item)
            return item
    """
    tidying = on_item(
        "logging.info('tidying')",
        "logging.warning('tidied', stack_info=True)",
        "item['title'] = re.sub('Product ', '', item['title'])",
        "from scrapy import Selector",
        "item['title'] = Selector(text=f'<b>{item[\"title\"]}</b>').css('::text').get()",
    )
    crawl_wrongly(project, converting, tidying)
    result = project.command("backfill", "shop", "-s", "LOG_LEVEL=INFO")
    assert result.exit_code == 0, result.stderr
    assert current(project)["A1"].values.items() >= {"title": "A1", "price": 40}.items()


@pytest.mark.parametrize(
    ("does", "edit", "why"),
    [
        ("item['title'] = 'new'", None, "crawls saw it alter items"),
        ("if item['sku'] == 'B6': return item.copy().__class__(sku='B6', price='1')", None, "saw it alter"),
        (
            "pass",
            ("bot/pipelines.py", "pass\n        open", "item['price'] += '0'\n        open"),
            "no crawl has watched",
        ),
        (
            "pass",
            (
                "bot/items.py",
                "viewers = history.ignored()",
                "viewers = history.ignored()\n    ean = scrapy.Field()",
            ),
            "'ean'",
        ),
    ],
    ids=["it alters", "it replaces one item", "its code is new", "a field is new"],
)
def test_in_doubt_it_asks(project, shop, does, edit, why):
    crawl_wrongly(project, on_item(does, "open('saved', 'w')"))
    (project.path / "saved").unlink()
    if edit:
        project.edit(*edit)
    if "ean" in why:
        project.edit(SPIDER, "sku=sku,", "sku=sku, ean='4001',")
    result = project.command("backfill", "shop")
    assert (result.exit_code, why in result.stderr) == (2, True), result.stderr
    assert (current(project)["A1"].values["price"], (project.path / "saved").exists()) == ("99.00", False)


@pytest.mark.parametrize(
    ("does", "why"),
    [
        ("item['stock'] = pathlib.Path('today.txt').read_text()", "the file today.txt"),
        ("item['stock'] = str(datetime.date.today())", "the clock"),
        ("item['price'] = item['price'].lstrip('£'); open('saved', 'w')", "where 'price' has text"),
    ],
)
def test_it_asks_about_what_would_falsify_the_past(project, shop, does, why):
    project.write("today.txt", "plenty")
    shop["A1"].price = "£20.00"
    crawl_wrongly(project, on_item(does))
    result = project.command("backfill", "shop")
    assert (result.exit_code, why in result.stderr) == (2, True), result.stderr


def test_importing_a_pipeline_empties_no_file(project, shop):
    crawl_wrongly(project, "file = open('saved', 'w', buffering=1)\n" + on_item("self.file.write('line\\n')"))
    result = project.command("backfill", "shop", "--dry-run")
    assert (result.exit_code, "open_spider()" in result.stderr) == (2, True)
    assert (project.path / "saved").read_text() == "line\n" * 12


def test_downloader_middlewares_fill_in_meta_and_write_nothing(project, shop, monkeypatch):
    middlewares = """
        import os

        class Region:
            def process_request(self, request):
                request.meta["region"] = "north"

        class Proxy:
            def process_request(self, request):
                os.environ["ONLY_ON_THE_SERVER"]

        class Diary:
            def process_request(self, request):
                open("diary", "a").close()
    """
    project.module("middlewares", middlewares)
    project.settings["DOWNLOADER_MIDDLEWARES"] = {"bot.middlewares.Diary": 1, "bot.middlewares.Region": 543}
    project.edit(SPIDER, 'response.css(".stock::text").get()', 'response.meta.get("region")')
    project.settings["DOWNLOADER_MIDDLEWARES"]["bot.middlewares.Proxy"] = 2
    with monkeypatch.context() as patch:
        patch.setenv("ONLY_ON_THE_SERVER", "1")
        crawl_wrongly(project)
    (project.path / "diary").unlink()
    said = project.command("backfill", "shop").stderr
    assert "Diary gets no requests" in said and "Proxy gets no requests" in said
    assert current(project)["A1"].values.items() >= {"stock": "north", "price": "20.00"}.items()
    assert not (project.path / "diary").exists()
