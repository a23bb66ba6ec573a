"""Crawls with Scrapy's FilesPipeline and ImagesPipeline."""

import io

import pytest

from tests.support.plugins import SPIDER_FILE, Bookshop, live_through_a_parser_fix, logged, need
from tests.support.site import Page
from tests.support.story import news

MEDIA = """
            "file_urls": [response.urljoin(url) for url in response.css("a.file::attr(href)").getall()],
            "image_urls": [response.urljoin(url) for url in response.css("img::attr(src)").getall()],
"""


def picture(shade):
    from PIL import Image

    file = io.BytesIO()
    Image.new("RGB", (8, 8), (shade * 50, 0, 0)).save(file, "PNG")
    return Page(file.getvalue(), headers={"Content-Type": "image/png"})


@pytest.fixture
def shop(project, site):
    need("PIL")
    shop = Bookshop(site, project)
    for n in shop.prices:
        shop.extras[n] = f'<a class="file" href="/sample/{n}.pdf">Sample</a><img src="/cover/{n}.png">'
        site[f"/sample/{n}.pdf"] = Page(f"%PDF-1.4 {n}", headers={"Content-Type": "application/pdf"})
        site[f"/cover/{n}.png"] = picture(n)
    project.edit(SPIDER_FILE, "yield {", "yield {" + MEDIA)
    project.settings |= {
        "ITEM_PIPELINES": {
            "scrapy.pipelines.files.FilesPipeline": 1,
            "scrapy.pipelines.images.ImagesPipeline": 2,
        },
        "FILES_STORE": "files",
        "IMAGES_STORE": "images",
    }
    return shop


def test_the_status_of_files_opens_no_version_and_a_backfill_keeps_their_results(project, shop):
    statuses = []

    def without_statuses(result):
        for item in result.items:
            statuses.extend(file.pop("status") for file in item["files"] + item["images"] if "status" in file)
        return result.sorted_items

    live_through_a_parser_fix(project, shop, revalidates=True, feed=without_statuses)

    assert set(statuses) == {"downloaded", "uptodate"}
    for field, path in (("files", "/sample/2.pdf"), ("images", "/cover/2.png")):
        [[result]] = logged(project, field)[shop.url(2)]
        assert result["url"] == shop.site.url(path)
        assert (project.path / field / result["path"]).exists()


def test_another_file_or_another_picture_is_a_change(project, shop, site):
    project.crawl("books")
    shop.extras[1] += '<a class="file" href="/sample/2.pdf">Errata</a>'
    project.crawl("books")
    site["/cover/3.png"] = picture(4)
    project.crawl("books", settings={"IMAGES_EXPIRES": -1})

    assert news(project) == [("changed", shop.url(1), 2), ("changed", shop.url(3), 3)]
