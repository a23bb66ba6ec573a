"""The viewer in headless Chromium, on a history with markup in every field."""

import threading
from contextlib import closing
from types import SimpleNamespace

import pytest

from scrapy_history.history import History
from scrapy_history.store.interning import Page, digest
from scrapy_history.web.app import create_app, open_server
from tests.support.recording import Past, Recording, Run, Visit, schema
from tests.support.site import Site
from tests.support.viewer import Visitor

SCRIPT_ADDRESS = "javascript:window.ran=1"
ACTIVE = (
    "script, iframe, object, embed, style, main img, main link, [onerror], [onload], [href^=javascript i]"
)


class Unprefixed(Recording):
    def _page(self, path):
        return Page(digest(path), path, "GET")


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """`outside` is the server that the markup would load from."""
    with closing(Site()) as outside:
        markup = f"\"'></title><img src={outside.url()} onerror=ran=1><script>ran=1</script>{{{{7*7}}}}"
        with closing(Past(tmp_path_factory.mktemp("viewer"), markup, keep_bodies=True)) as past:
            for day, price in ((1, 20), (2, 18)):
                item = {"sku": markup, "title": markup, markup: price, "text": f"{markup} {price}"}
                body = f"{markup}\n<link rel=stylesheet href={outside.url()}>\n<b>{price}</b>"
                visits = [Visit(SCRIPT_ADDRESS, [item | {"url": SCRIPT_ADDRESS}], body=body)]
                visits.append(
                    Visit(outside.url(f"/{markup}"), parent=SCRIPT_ADDRESS, status=500, body=markup)
                )
                run = Run(day, visits, markup, schema(sku="key"), reason=markup)
                Unprefixed(past.store, run, markup, keep_bodies=True).end()
                past.settle()
            server = open_server(create_app(History(past.store)), 0)
            threading.Thread(target=server.serve_forever, daemon=True).start()
            url = f"http://127.0.0.1:{server.port}"
            yield SimpleNamespace(url=url, outside=outside, markup=markup, store=past.store)
            server.shutdown()


def press_link(page, words):
    """By keyboard alone."""
    for _ in range(40):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.textContent").startswith(words):
            with page.expect_navigation():
                page.keyboard.press("Enter")
            return
    pytest.fail(f"Tab never reached {words!r}")


def test_from_the_overview_to_a_changes_evidence_by_keyboard(chromium, served):
    with chromium.new_context() as context:
        page, complaints = context.new_page(), []
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(served.url)
        for words in ("Browse items", served.markup[:20], "Evidence for version 2"):
            press_link(page, words)
        assert page.locator(".source del").all_inner_texts() == ["20"]
        assert page.locator(".source ins").all_inner_texts() == ["18"]
        assert served.markup in page.locator(".source").inner_text()
        assert page.get_by_text(SCRIPT_ADDRESS, exact=True).count() == 3  # a value and two addresses
        assert page.locator(ACTIVE).count() == 0
        assert complaints == served.outside.requests == []


def test_nothing_runs_or_loads_even_without_the_policy_and_pages_fit_a_phone(chromium, served):
    kinds = {(path.partition("?")[0], "view=" in path): path for path in Visitor(served.store).walk()}
    assert len(kinds) >= 11
    with chromium.new_context(bypass_csp=True, viewport={"width": 360, "height": 640}) as context:
        page, asked = context.new_page(), []
        page.on("request", lambda request: asked.append(request.url))
        for path in [*kinds.values(), f"/items?q={served.markup}", f"/item?key=x{served.markup}"]:
            page.goto(served.url + path)
            state = "active => [window.ran, document.querySelector(active), document.body.scrollWidth]"
            assert page.evaluate(state, ACTIVE) == [None, None, 360], path
    assert all(url.startswith(served.url + "/") for url in asked)
    assert served.outside.requests == []


def test_it_follows_the_systems_colours(chromium, served):
    with chromium.new_context() as context:
        page, shades = context.new_page(), {}
        page.goto(served.url)
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            shades[scheme] = page.evaluate("+getComputedStyle(document.body).backgroundColor.match(/\\d+/)")
    assert shades["dark"] < 50 and shades["light"] > 200
