"""Crawls through scrapy-playwright and a real Chromium."""

import shutil

from tests.support.plugins import Bookshop, live_through_a_parser_fix, need
from tests.support.servers import missing

OFFLINE = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync", "--disable-component-update"),
    *("--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
]


def test_rendered_pages_keep_their_landing_address_and_encoding_through_a_parser_fix(project, site):
    need("scrapy_playwright")
    from scrapy_playwright.page import PageMethod

    chromium = shutil.which("chromium") or missing("Chromium")
    project.settings |= {
        "DOWNLOAD_HANDLERS": {"http": "scrapy_playwright.handler.ScrapyPlaywrightDownloadHandler"},
        "PLAYWRIGHT_LAUNCH_OPTIONS": {"executable_path": chromium, "args": OFFLINE},
        "PLAYWRIGHT_DEFAULT_NAVIGATION_TIMEOUT": 120_000,
        "META": {"playwright": True, "playwright_page_methods": [PageMethod("wait_for_selector", ".price")]},
    }
    shop = Bookshop(site, project)
    # Only a browser sees the prices under the names that the spider looks for.
    script = "<script>for (const e of document.querySelectorAll('[id]')) e.className = e.id</script>"
    shop.extras, shop.attribute = dict.fromkeys(shop.prices, script), "id"

    live_through_a_parser_fix(project, shop, revalidates=False)
