"""The extractor version follows the code that shapes items, and nothing else."""

import importlib
import itertools
import re
import subprocess
import sys
import zipfile
from contextlib import contextmanager

import pytest
import scrapy
from scrapy.settings import Settings

from scrapy_history.errors import UsageError
from scrapy_history.project.code_versions import extractor_of, scraper_version
from scrapy_history.project.declarations import check_item_classes

SPIDER = """
import scrapy
from .. import settings
from ..items import Product

class Shop(scrapy.Spider):
    name = "shop"

    def parse(self, response):
        from acme.tools import late
        import acme_neighbour
        yield Product(price=response.css('b::text').get())
"""
FILES = {
    "acme/__init__.py": "",
    "acme/settings.py": "DELAY = 1",
    "acme/items.py": "import scrapy, acme.cleaning\nclass Product(scrapy.Item):\n price = scrapy.Field()",
    "acme/cleaning.py": "RATE = 1",
    "acme/tools/late.py": "RATE = 1",
    "acme/pipelines.py": "class Clean: pass\nclass Other: pass",
    "acme/spiders/__init__.py": "",
    "acme/spiders/shop.py": SPIDER,
    "acme/spiders/other.py": "RATE = 1",
    "acme_neighbour.py": "RATE = 1",
}
SETTINGS = Settings(
    {"ITEM_PIPELINES": {"acme.pipelines.Clean": 1, "scrapy.pipelines.files.FilesPipeline": 2}}
)


def write(root, files):
    if root.suffix == ".egg":
        root.parent.mkdir()
        with zipfile.ZipFile(root, "w") as egg:
            egg.mkdir("acme/tools")
            for name, text in files.items():
                egg.writestr(name, text)
        return
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.delenv("SCRAPY_SETTINGS_MODULE", raising=False)
    numbers = itertools.count()

    @contextmanager
    def load(changes=None, place="project", module="acme.spiders.shop"):
        root = tmp_path / str(next(numbers)) / place
        write(root, FILES | (changes or {}))
        try:
            # As `scrapy runspider` does, the path is taken off again after the import.
            with monkeypatch.context() as patch:
                patch.syspath_prepend(root)
                spider_class = importlib.import_module(module).Shop
            yield spider_class
        finally:
            for name in [name for name in sys.modules if name.startswith("acme")]:
                del sys.modules[name]

    return load


@pytest.fixture
def version(load):
    def version(changes=None, settings=SETTINGS, **where):
        with load(changes, **where) as spider_class:
            return extractor_of(spider_class, settings).version

    return version


def test_comments_docstrings_layout_settings_and_other_spiders_do_not_count(version):
    restyled = SPIDER.replace("'", '"').replace("Product(price", "Product(  # why\n price")
    changes = {
        "acme/spiders/shop.py": restyled.replace("    name =", '    """A shop."""\n\n    name ='),
        "acme/__init__.py": '"""Acme."""',
        "acme/settings.py": "DELAY = 2",
        "acme/spiders/other.py": "RATE = 2",
    }
    assert re.fullmatch("[0-9a-f]{12}", version())
    assert version(changes) == version()


@pytest.mark.parametrize("place", ["project", "7.egg", "site-packages"])
@pytest.mark.parametrize("name", ["spiders/shop", "items", "cleaning", "tools/late", "pipelines", "__init__"])
def test_code_that_the_spider_uses_counts(version, name, place):
    path = f"acme/{name}.py"
    assert version({path: FILES[path] + "\nRATE = 2"}, place=place) != version(place=place)


def test_an_egg_has_its_checkouts_version(version):
    assert version(place="7.egg") == version()


def test_a_neighbour_counts_unless_it_is_an_installed_library(version):
    change = {"acme_neighbour.py": "RATE = 2"}
    assert version(change) != version()
    assert version(change, place="site-packages") == version(place="site-packages")


def test_only_the_projects_enabled_pipelines_count(version):
    def with_pipelines(**numbers):
        pipelines = {f"acme.pipelines.{name}": number for name, number in numbers.items()}
        return version(settings=Settings({"ITEM_PIPELINES": pipelines}))

    assert version() == with_pipelines(Clean=5, Other=None) != with_pipelines(Clean=5, Other=6)
    assert with_pipelines(Clean=5, Other=6) != with_pipelines(Clean=6, Other=5)


@pytest.mark.parametrize(
    ("setting", "method", "counts"),
    [
        ("SPIDER_MIDDLEWARES", "process_spider_output", True),
        ("DOWNLOADER_MIDDLEWARES", "process_response", True),
        ("DOWNLOADER_MIDDLEWARES", "process_request", False),
    ],
)
def test_middlewares_count_if_they_get_responses(version, setting, method, counts):
    settings = Settings({setting: {"acme.middle.Ware": 700}})
    source = f"class Ware:\n def {method}(self, request, response): return {{}}".format
    old, new = (
        version({"acme/middle.py": source(body)}, settings) for body in ("response", "response.copy()")
    )
    assert (old != new) == counts


def test_a_lone_file(version):
    lone = "import scrapy, acme_neighbour\nclass Shop(scrapy.Spider):\n name = 'shop'"
    first = version({"acme_a.py": lone}, Settings(), module="acme_a")
    assert first == version({"acme_b.py": lone}, Settings(), module="acme_b")
    assert first != version({"acme_a.py": lone, "acme_neighbour.py": "RATE = 2"}, Settings(), module="acme_a")


def test_a_spider_without_source():
    def version(parse):
        spider_class = type("Shop", (scrapy.Spider,), {"__module__": "notebook", "parse": parse})
        return extractor_of(spider_class, Settings()).version

    assert version(lambda self, response: 1) == version(lambda self, response: 1)
    assert version(lambda self, response: 1) != version(lambda self, response: 2)


@pytest.mark.parametrize("path", ["acme/cleaning.py", "acme/tools/late.py"])
def test_a_wrong_declaration_is_found_in_any_module_that_the_spider_uses(load, path):
    wrong = (
        "import scrapy\nfrom scrapy_history.declare import *\nclass Bad(scrapy.Item):\n a = tracked('prize')"
    )
    with load({path: wrong}) as spider_class, pytest.raises(UsageError, match=r"\.Bad: .*'prize'"):
        check_item_classes(spider_class, SETTINGS)
    with load({"acme/spiders/other.py": wrong}) as spider_class:
        check_item_classes(spider_class, SETTINGS)


def test_the_scraper_version_is_the_eggs(load):
    with load(place="r12.egg") as spider_class:
        assert scraper_version(spider_class()) == "r12"
        assert scraper_version(spider_class(_version="1.2")) == "1.2"


def test_the_scraper_version_is_the_commit(load, tmp_path):
    def git(*arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
        return subprocess.check_output(["git", *identity, *arguments], cwd=tmp_path, text=True).strip()

    with load() as spider_class:
        git("init", "-q")
        assert scraper_version(spider_class()) is None
        git("commit", "-q", "--allow-empty", "-m", "Start")
        assert scraper_version(spider_class()) == git("rev-parse", "HEAD")
    with load(place="site-packages") as spider_class:
        assert scraper_version(spider_class()) is None
