"""The viewer as `scrapy history serve` starts it."""

import re
from contextlib import contextmanager
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

from parsel import Selector

from tests.support.waiting import wait_until


@contextmanager
def served(project, *words, port=0, **options):
    """Gives a function from an address to its page."""
    running = project.spawn("history", "serve", "--port", port, *words, **options)
    said = (running.directory / "stdout").read_text
    try:
        wait_until(lambda: said().endswith("\n") or not running.alive, "the viewer's address")
        assert running.alive, running.log
        [url] = re.findall(r"http://\S+", said())

        def read(path=""):
            try:
                response = build_opener(ProxyHandler({})).open(url + path)
            except HTTPError as error:
                response = error
            with response:
                return Selector(response.read().decode())

        yield read
    finally:
        if running.alive:
            running.kill()
