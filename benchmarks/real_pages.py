"""Serves daily captures of real pages on loopback and crawls them day by day, checking the bodies.

    python -m benchmarks.real_pages ARCHIVE [--days N]

ARCHIVE is a tar file of <site>/<page>/<UTC time>.html, such as Open Terms Archive's snapshots.
"""

import argparse
import tempfile
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path

from benchmarks.bodies import Days, load
from scrapy_history import History
from scrapy_history.store.store import BODIES_FILE
from tests.support.project import Project
from tests.support.site import Site

SPIDER = """
import scrapy

class Terms(scrapy.Spider):
    name = "terms"

    async def start(self):
        for url in self.settings["URLS"]:
            yield scrapy.Request(url)

    def parse(self, response):
        words = response.xpath("//body//text()[not(ancestor::script or ancestor::style)]").getall()
        yield {"url": response.url, "title": response.css("title::text").get(), "text": " ".join(words)}
"""


def crawl_days(project: Project, days: Days) -> dict[str, object]:
    """Each site gets a server of its own. On a day with no capture, a page stays as it was."""
    project.spider(SPIDER)
    served: dict[bytes, bytes] = {}
    urls: dict[str, str] = {}
    with ExitStack() as stack:
        hosts = {body.host for bodies in days for body in bodies}
        sites = {host: stack.enter_context(closing(Site())) for host in hosts}
        for bodies in days:
            for body in {body.page: body for body in bodies}.values():
                path = "/" + body.page.encode().hex()
                sites[body.host][path], urls[body.page] = body.data, sites[body.host].url(path)
                served[body.sha256] = body.data
            project.crawl("terms", settings={"URLS": list(urls.values()), "METAREFRESH_ENABLED": False})
    with History.open(project.store) as history:
        sizes = history.compact()
        wrong = sum(history.raw(sha256.hex()) != data for sha256, data in served.items())
        kinds = Counter(version.kind for version in history.log())
        verdicts = Counter(run.verdict for run in history.runs())
    raw, on_disk = sum(map(len, served.values())), Path(project.store, BODIES_FILE).stat().st_size
    return {
        "pages": len(urls),
        "runs": dict(verdicts),
        "versions": dict(kinds),
        "bodies": len(served),
        "bodies that read back wrong": wrong,
        "bytes on disk, as the crawls left them": sizes.bytes_before,
        "bytes on disk, after compact": on_disk,
        "raw size / size on disk": round(raw / on_disk, 1),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archive", type=Path)
    parser.add_argument("--days", type=int)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, closing(Project(folder)) as project:
        for name, value in crawl_days(project, load(options.archive)[: options.days]).items():
            print(f"{name}: {value}")
