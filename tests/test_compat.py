"""The private parts of Scrapy that we lean on. A failure here says which one a new Scrapy has changed."""

import gc
import pkgutil
import re
from contextlib import closing
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import pytest
import scrapy
from scrapy import cmdline, commands
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.httpproxy import HttpProxyMiddleware
from scrapy.http import Headers, HtmlResponse, Response
from scrapy.loader import ItemLoader
from scrapy.settings import Settings
from twisted.internet import defer

from scrapy_history import _compat
from scrapy_history.rules.values.codec import input_hash
from tests.support.project import Project
from tests.support.site import Site

pytestmark = pytest.mark.core

ASYNCIO = "twisted.internet.asyncioreactor.AsyncioSelectorReactor"
SELECT = "twisted.internet.selectreactor.SelectReactor"

# One module holds the spider and its components. It runs without the add-on, and notes what _compat gives.
SPIDER = """
from collections import defaultdict
from contextvars import ContextVar

import scrapy
from scrapy import signals
from scrapy.commands import ScrapyCommand
from scrapy.exceptions import DropItem, IgnoreRequest
from scrapy.utils.asyncio import run_in_thread

from scrapy_history import _compat

seen = defaultdict(list)
current = ContextVar("current", default=None)


class Watched(scrapy.Spider):
    name = "watched"
    custom_settings = {"WHOSE": "the spider's", "SCRAPER_SLOT_MAX_ACTIVE_SIZE": 1}

    async def start(self):
        # Under asyncio, Scrapy 2.19 applies robots.txt to only two of the requests that wait for it.
        for path in ("forbidden", "kept", "uncached", "refused"):
            meta = {_compat.DONT_CACHE_RESPONSE: True} if path == "uncached" else {}
            yield scrapy.Request(self.settings["SITE"] + path, meta=meta, errback=lambda failure: None)

    def parse(self, response):
        seen["idle in a callback"].append(_compat.is_idle(self.crawler))
        seen["scraper full"].append(_compat.scraper_is_full(self.crawler))
        if response.url.endswith("kept"):
            yield from ({"n": n} for n in range(1, 6))


class Refusing:
    def process_request(self, request):
        seen["robots requests"].append((request.url.rpartition("/")[2], _compat.is_robots_request(request)))

    def process_response(self, request, response):
        seen["scraper full"].append(_compat.scraper_is_full(self.crawler))
        seen["active"].append(_compat.active_downloads(self.crawler))
        if request.url.endswith("refused"):
            raise IgnoreRequest("not wanted")
        return response

    @classmethod
    def from_crawler(cls, crawler):
        cls.crawler = crawler
        return cls()


class First:
    def process_item(self, item):
        seen["context at first"].append(current.get())
        seen[f"steps of {item['n']}"].append("first")
        current.set(item["n"])
        return item


class NoItems:
    def close_spider(self):
        raise OSError("the pipeline can't close")


class Last:
    async def process_item(self, item):
        await run_in_thread(int)  # so that the items overlap
        seen[f"steps of {item['n']}"].append("last")
        seen["context at last"].append((item["n"], current.get()))
        if item["n"] == 4:
            raise DropItem("four")
        if item["n"] == 5:
            raise ValueError("five")
        return item


class Watcher:
    @classmethod
    def from_crawler(cls, crawler):
        self = cls()
        self.crawler = crawler
        crawler.stats.set_value("seen", seen)
        crawler.signals.connect(self.opened, signals.spider_opened)
        crawler.signals.connect(self.closed, signals.spider_closed)
        for signal in (signals.item_scraped, signals.item_dropped, signals.item_error):
            crawler.signals.connect(self.item_ended, signal)
        return self

    def opened(self):
        crawler = self.crawler
        seen["settings"] = [crawler.settings["WHOSE"], crawler.settings["LATE"]]
        seen["middlewares"] = [type(each).__name__ for each in _compat.downloader_middlewares(crawler)]
        seen["pipelines"] = [kind.__name__ for kind in _compat.pipeline_classes(crawler)]
        _compat.insert_item_step(crawler, 1, self.step)
        _compat.on_download_error(crawler, self.download_failed)
        _compat.on_pipeline_close_error(crawler, lambda: seen["close errors"].append(True))
        _compat.before_closing(crawler, self.closing)
        _compat.after_each_signal(crawler, self.signalled)

    def step(self, item):
        seen[f"steps of {item['n']}"].append("inserted")
        return item

    def item_ended(self, item):
        seen["context in a handler"].append((item["n"], current.get()))

    def download_failed(self, request, error):
        is_as_worded = str(error) == _compat.FORBIDDEN_BY_ROBOTS
        path = request.url.rpartition("/")[2]
        seen["download errors"].append((path, _compat.is_robots_refusal(error), is_as_worded))

    async def closing(self, reason):
        is_idle = _compat.is_idle(self.crawler)
        self.crawler.engine.pause()
        response = await self.crawler.engine.download_async(scrapy.Request(self.crawler.settings["SITE"]))
        seen["closing"].append((reason, is_idle, response.status))
        return "chosen"

    def closed(self):
        raise OSError("the handler fails")

    async def signalled(self, signal, failed):
        name = next((name for name, each in vars(signals).items() if each is signal), None)
        seen["signals"].append((name, [each.__name__ for each in failed]))
        if signal in (signals.item_scraped, signals.item_dropped):
            seen["context after the handlers"].append(current.get())


class Addon:
    def update_settings(self, settings):
        settings.set("FROM_ADDON", "an add-on's", "addon")


class Command(ScrapyCommand):
    requires_crawler_process = False

    def short_desc(self):
        return "Crawls as a backfill does"

    def run(self, args, opts):
        process = _compat.crawler_process(self.settings)
        crawler = process.create_crawler("watched")
        process.settings.set("WHOSE", "the process's", "cmdline")

        def change(settings):
            settings.set("LATE", (settings["FROM_ADDON"], crawler.spider.word))

        _compat.after_addons(crawler, change)
        _compat.crawl_as_it_is(process, crawler, {"word": "given"})
        process.start()
"""


def install_commands(project, **sources):
    project.settings["COMMANDS_MODULE"] = "bot.commands"
    for name, source in {"__init__": "", **sources}.items():
        project.write(f"bot/commands/{name}.py", source)


@pytest.fixture(scope="module", params=[ASYNCIO, SELECT], ids=["asyncio", "twisted"])
def watched(request, tmp_path_factory):
    with closing(Site()) as site, closing(Project(tmp_path_factory.mktemp("watched"))) as project:
        site.update(dict.fromkeys(("/", "/kept", "/uncached", "/forbidden", "/refused"), "<p>Hello"))
        site["/robots.txt"] = "User-agent: *\nDisallow: /forbidden\n"
        project.spider(SPIDER, "watched")
        install_commands(project, watch="from bot.spiders import watched\nclass Watch(watched.Command): pass")
        at = "bot.spiders.watched"
        project.settings |= {
            "SITE": site.url(),
            "TWISTED_REACTOR": request.param,
            "ADDONS": {f"{at}.Addon": 0},
            "EXTENSIONS": {f"{at}.Watcher": 0},
            "DOWNLOADER_MIDDLEWARES": {f"{at}.Refusing": 1},
            "ITEM_PIPELINES": {f"{at}.Last": 3, f"{at}.NoItems": 2, f"{at}.First": 1},
            "ROBOTSTXT_OBEY": True,
            "HTTPCACHE_ENABLED": True,
            "JOBDIR": "job",
        }
        result = project.scrapy("watch")
        assert "finish_reason" in result.stats, result.log
        yield SimpleNamespace(seen=result.stats["seen"], stats=result.stats, path=project.path)


@pytest.fixture
def plain(project, site):
    """A project without the add-on, whose spider gets an item from each of ten pages in turn."""
    site["/"] = "<p>Hello"
    project.settings |= {"ADDONS": {}, "SITE": site.url()}
    source = """
        import scrapy

        class Plain(scrapy.Spider):
            name = "plain"

            async def start(self):
                yield scrapy.Request(self.settings["SITE"])

            def parse(self, response, n=1):
                if self.settings.getbool("ITEMS", True):
                    yield {"n": n}
                if n < 10:
                    yield response.follow(f"/?{n}", cb_kwargs={"n": n + 1})
        """
    project.spider(source)
    return project


# Commands and processes


@pytest.fixture
def asking(plain):
    source = """
        from scrapy_history import _compat

        class Addon:
            def update_settings(self, settings):
                print("inspecting:", _compat.in_inspecting_command())
                print("crawling:", _compat.in_crawl_command())
        """
    plain.module("asking", source)
    plain.settings["ADDONS"] = {"bot.asking.Addon": 0}
    install_commands(
        plain,
        peek="from scrapy.commands import fetch\nclass Command(fetch.Command): pass",
        hidden="""
            from scrapy.commands import ScrapyCommand

            class Command(ScrapyCommand):
                def short_desc(self):
                    return "Its frame isn't called run"

                def go(self, args, opts):
                    self.crawler_process.crawl("plain")
                    self.crawler_process.start()

                run = go
            """,
    )
    return plain


@pytest.mark.parametrize(
    ("command", "inspecting"),
    [
        ("crawl plain", False),
        ("runspider bot/spiders/spider.py", False),
        ("fetch URL", True),
        ("fetch -s FORCE_CRAWLER_PROCESS=True URL", True),
        ("parse --spider plain URL", True),
        ("shell -c 1 URL", True),
        ("check plain", True),
        ("peek URL", True),
    ],
)
def test_the_running_command_is_found(asking, site, command, inspecting):
    asking.edit("bot/spiders/spider.py", "n=1):", f"n=1):\n        '''@url {site.url()}'''")
    result = asking.scrapy(*command.replace("URL", site.url()).split())
    assert set(re.findall(r"inspecting: (\w+)", result.stdout)) == {str(inspecting)}, result.log
    assert set(re.findall(r"crawling: (\w+)", result.stdout)) == {str(not inspecting)}
    assert "can't tell" not in result.log


def test_a_command_that_is_not_found_is_warned_of(asking):
    result = asking.scrapy("hidden")
    assert "inspecting: False" in result.stdout
    assert any("can't tell which scrapy command" in warning for warning in result.warnings)


def test_a_script_is_no_command_and_gets_no_warning(caplog):
    assert (_compat.in_inspecting_command(), _compat.in_crawl_command(), caplog.records) == (False, False, [])


def test_each_of_scrapys_commands_that_opens_a_spider_is_known():
    names = [f"scrapy.commands.{module.name}" for module in pkgutil.iter_modules(commands.__path__)]
    opening = {name for name in names if import_module(name).Command.requires_crawler_process}
    assert opening ^ _compat._INSPECTING == _compat._CRAWLING


@pytest.mark.parametrize(
    "values",
    [{}, {"FORCE_CRAWLER_PROCESS": True}, {"TWISTED_REACTOR": SELECT}, {"TWISTED_REACTOR": None}],
    ids=str,
)
@pytest.mark.parametrize("has_reactor", [True, False])
def test_the_crawler_process_is_the_one_that_scrapy_chooses(monkeypatch, values, has_reactor):
    for name in ("CrawlerProcess", "AsyncCrawlerProcess"):

        def stop(settings, name=name):
            raise SystemExit(name)

        monkeypatch.setattr(cmdline, name, stop)
        monkeypatch.setattr(_compat, name, lambda settings, name=name: name)
    settings = Settings(values | {"TWISTED_REACTOR_ENABLED": has_reactor})
    with pytest.raises(SystemExit) as chosen:
        cmdline.execute(["scrapy", "runspider", "spider.py"], settings.copy())
    assert _compat.crawler_process(settings) == chosen.value.code


def test_settings_change_after_addons_and_the_process_leaves_them_alone(watched):
    assert watched.seen["settings"] == ["the spider's", ("an add-on's", "given")]


def test_chosen_unhandled_failures_are_hidden(monkeypatch):
    gc.collect()
    events = []
    monkeypatch.setattr(defer.log, "observer", events.append)
    _compat.hide_unhandled_failures(lambda error: isinstance(error, KeyError))
    for error in (KeyError("hidden"), ValueError("shown")):
        defer.fail(error)
    gc.collect()
    assert [event["log_failure"].type for event in events if "log_failure" in event] == [ValueError]


def test_a_used_jobdir_is_told_from_a_new_one(watched, tmp_path):
    assert _compat.has_seen_requests(str(watched.path / "job"))
    assert not _compat.has_seen_requests(str(tmp_path))


# The engine


def test_a_step_before_closing_can_download_and_choose_the_reason(watched):
    assert watched.seen["idle in a callback"] == [False, False]
    assert watched.seen["closing"] == [("finished", True, 200)]
    assert watched.stats["finish_reason"] == "chosen"


@pytest.mark.parametrize("limit", ["CLOSESPIDER_PAGECOUNT", "CLOSESPIDER_PAGECOUNT_NO_ITEM"])
def test_responses_can_be_taken_off_the_page_count(plain, limit):
    plain.edit(
        "bot/spiders/spider.py", "import scrapy\n", "import scrapy\nfrom scrapy_history import _compat\n"
    )
    start = "async def start(self):"
    plain.edit(
        "bot/spiders/spider.py", start, f"{start}\n        _compat.add_to_page_count(self.crawler, -4)"
    )
    stats = plain.crawl("plain", addon=False, settings={limit: 2, "ITEMS": False}).stats
    assert (stats["finish_reason"], stats["response_received_count"]) == (limit.lower(), 6)


# Signals


def test_a_signal_has_handlers_only_while_they_live_and_only_on_their_crawler():
    ours, other, signal = Crawler(scrapy.Spider), Crawler(scrapy.Spider), object()

    def handler():
        pass

    ours.signals.connect(handler, signal)
    assert (_compat.has_handlers(ours, signal), _compat.has_handlers(other, signal)) == (True, False)
    del handler
    assert not _compat.has_handlers(ours, signal)


def test_signals_are_observed_with_the_handlers_that_raised(watched):
    observed = watched.seen["signals"]
    assert (observed.count(("item_scraped", [])), observed.count(("item_dropped", []))) == (3, 1)
    assert observed[-2:] == [("spider_closed", ["closed"]), ("engine_stopped", [])]


# The downloader


def test_the_downloader_shows_its_middlewares_and_the_downloads_in_them(watched):
    assert watched.seen["middlewares"][0] == "Refusing"
    assert "RetryMiddleware" in watched.seen["middlewares"]
    assert watched.seen["active"][0] > 1
    assert watched.seen["active"][-1] == 1


def test_the_scraper_says_when_it_is_full(watched):
    assert (watched.seen["scraper full"][0], True in watched.seen["scraper full"]) == (False, True)


def test_download_errors_are_reported_and_those_of_robots_txt_are_known(watched):
    assert sorted(watched.seen["download errors"]) == [("forbidden", True, True), ("refused", False, False)]
    assert [path for path, is_robots in watched.seen["robots requests"] if is_robots] == ["robots.txt"]


def test_one_response_can_be_kept_out_of_the_http_cache(watched):
    cached = " ".join(file.read_text() for file in watched.path.glob(".scrapy/httpcache/**/meta"))
    assert ("/kept" in cached, "/uncached" in cached) == (True, False)


def test_a_proxys_credentials_go_to_no_other_proxy_given_their_meta_key():
    middleware = HttpProxyMiddleware()
    first = scrapy.Request("http://127.0.0.1/", meta={"proxy": "http://user:hush@127.0.0.1:1"})
    middleware.process_request(first)
    kept = []
    for names in (["proxy", _compat.AUTH_PROXY], ["proxy"]):
        request = first.replace(meta={name: first.meta[name] for name in names})
        request.meta["proxy"] = "http://127.0.0.1:2"
        middleware.process_request(request)
        kept.append(b"Proxy-Authorization" in request.headers)
    assert kept == [False, True]


def test_all_of_scrapys_private_meta_keys_are_known():
    source = "\n".join(file.read_text() for file in Path(scrapy.__file__).parent.glob("**/*.py"))
    assert set(re.findall(r'meta(?:\[|\.setdefault\()"(_\w+)"', source)) == _compat.PRIVATE_META


# Requests, responses and items


class Product(scrapy.Item):
    name = scrapy.Field()
    price = scrapy.Field()


def test_an_item_class_holds_its_twin_and_no_other_class():
    assert [name for name, value in vars(Product).items() if isinstance(value, type)] == [_compat.ITEM_TWIN]


def test_an_items_values_are_copied():
    item = Product(name="Saw")
    values = _compat.values_of(item)
    item["price"] = 1
    assert (type(values), values) == (dict, {"name": "Saw"})


def test_a_loader_counts_by_what_it_has_collected():
    def loader(*names):
        made = ItemLoader(Product())
        for name in names:
            made.add_value("name", name)
        return {"loader": made}

    assert input_hash(loader("Saw")) == input_hash(loader("Saw")) is not None
    assert len({input_hash(each) for each in (loader(), loader("Saw"), loader("Axe"))}) == 3


def test_a_requests_url_is_set_in_place():
    request = scrapy.Request("http://127.0.0.1/old")
    _compat.set_url(request, "http://127.0.0.1/new page")
    assert request.url == request.copy().url == "http://127.0.0.1/new%20page"


def test_only_an_encoding_that_was_given_is_seen():
    url, body = "http://127.0.0.1/", b'<meta charset="koi8-r">'
    inferred, given = HtmlResponse(url, body=body), HtmlResponse(url, body=body, encoding="cp1252")
    assert inferred.encoding == "koi8-r"
    assert [_compat.given_encoding(each) for each in (inferred, given, Response(url))] == [
        None,
        "cp1252",
        None,
    ]


def test_every_way_to_ask_for_a_header_is_noticed():
    asked, original = set(), Headers({"A": "1", "B": ["2", "3"], "Unasked": "4"})
    response = Response("http://127.0.0.1/")
    response.headers = headers = _compat.WatchedHeaders.of(original, asked)
    assert asked == set()
    assert [headers["a"], headers.getlist("b"), headers.get("c"), "d" in headers] == [
        b"1",
        [b"2", b"3"],
        None,
        False,
    ]
    assert asked == {b"a", b"b", b"c", b"d"}
    assert response.copy().headers == original


# Pipelines and feed exports


def test_a_step_goes_between_the_pipelines_that_take_items(watched):
    assert watched.seen["pipelines"] == ["First", "Last"]
    assert watched.seen["steps of 1"] == ["first", "inserted", "last"]


def test_each_item_has_a_context_of_its_own_from_the_first_pipeline_to_its_signal(watched):
    seen, own = watched.seen, [(n, n) for n in range(1, 6)]
    assert seen["context at first"] == [None] * 5
    assert sorted(seen["context at last"]) == sorted(seen["context in a handler"]) == own
    assert sorted(seen["context after the handlers"]) == [1, 2, 3, 4]


def test_a_pipeline_that_fails_to_close_is_reported(watched):
    assert watched.seen["close errors"] == [True]


FEEDS = """
from scrapy import signals
from scrapy.extensions.feedexport import FileFeedStorage

from scrapy_history import _compat


class Watcher:
    @classmethod
    def from_crawler(cls, crawler):
        self = cls()
        self.crawler, self.feeds = crawler, _compat.FeedExports(crawler)
        crawler.signals.connect(self.stopped, signals.engine_stopped)
        return self

    def stopped(self):
        self.crawler.stats.set_value("failure", self.feeds.failure())


class Refusing(FileFeedStorage):
    def store(self, file):
        raise OSError("the disk is full")


def no_params(params, spider):
    raise KeyError("no parameters")
"""


@pytest.mark.parametrize(
    ("feeds", "settings", "failure"),
    [
        ({}, {}, None),
        ({"all.jl": {}, "%(batch_id)d.jl": {"batch_item_count": 5}}, {}, None),
        ({"%(batch_id)d.jl": {"batch_item_count": 3}}, {}, None),
        ({"all.jl": {}}, {"FEED_STORAGES": {"file": "bot.feeds.Refusing"}}, "a feed wasn't stored"),
        ({"all.jl": {"uri_params": "bot.feeds.no_params"}}, {}, "a feed couldn't be opened"),
        ({"all.jl": {"format": "unknown"}}, {}, "the feeds couldn't be set up"),
        ({"all.jl": {}}, {"OFF": {"scrapy.extensions.feedexport.FeedExporter": None}}, None),
    ],
    ids=["none", "full batches", "a short batch", "not stored", "not opened", "not set up", "switched off"],
)
def test_feed_exports_tell_whether_all_was_stored(plain, feeds, settings, failure):
    plain.module("feeds", FEEDS)
    plain.settings |= settings | {
        "EXTENSIONS": {"bot.feeds.Watcher": 0} | settings.get("OFF", {}),
        "FEEDS": {f"file://{plain.path}/{name}": {"format": "jl"} | each for name, each in feeds.items()},
    }
    result = plain.scrapy("runspider", "bot/spiders/spider.py")
    assert result.stats["failure"] == failure, result.log


def test_every_name_in_compat_is_used_here():
    defined = re.findall(r"^(?:def |class )([a-zA-Z]\w*)", Path(_compat.__file__).read_text(), re.MULTILINE)
    constants = [name for name in vars(_compat) if name.isupper() and not name.startswith("_")]
    assert defined
    assert {*defined, *constants} - set(re.findall(r"_compat\.(\w+)", Path(__file__).read_text())) == set()
