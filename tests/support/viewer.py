"""Reading the viewer's pages through Flask's client, and serving them."""

import json

from parsel import Selector

from scrapy_history.history import History
from scrapy_history.web.app import create_app
from tests.support.waiting import wait_until

FILES = ("/body/", "/changes.csv")


def serve(project):
    """The running `scrapy history serve`, and its address."""
    running = project.spawn("history", "serve", "--port", "0", "--json")
    output = running.directory / "stdout"
    wait_until(lambda: not running.alive or (output.exists() and output.read_text().endswith("\n")), "serve")
    assert running.alive, running.log
    return running, json.loads(output.read_text())[0]["url"]


class Shown:
    def __init__(self, visitor, response):
        self.visitor = visitor
        self.response = response
        self.css = Selector(response.text).css

    def texts(self, selector):
        return [" ".join(found.xpath("string()").get().split()) for found in self.css(selector)]

    @property
    def text(self):
        return self.texts("main")[0]

    @property
    def keys(self):
        return self.texts("tbody th a")

    def follow(self, words):
        """The first link in the content whose text starts with them."""
        links = zip(self.texts("main a"), self.css("main a::attr(href)").getall(), strict=True)
        found = [href for text, href in links if text.startswith(words)]
        assert found, f"no link {words!r} in: {self.text}"
        return self.visitor.get(found[0].partition("#")[0])


class Visitor:
    def __init__(self, store, clock=None, **options):
        self.history = History(store, clock)
        self.client = create_app(self.history, **options).test_client()

    def get(self, path, expect=200, **query):
        response = self.client.get(path, query_string=query or None)
        assert response.status_code == expect, (path, query, response.text[-1500:])
        return Shown(self, response)

    def walk(self, most=400):
        """Every page that links lead to from the overview."""
        queue, pages = ["/"], {}
        while queue:
            if (path := queue.pop()) not in pages:
                assert len(pages) < most
                pages[path] = self.get(path)
                links = pages[path].css("a::attr(href)").getall()
                queue += [a.partition("#")[0] for a in links if a[0] == "/" and not a.startswith(FILES)]
        return pages
