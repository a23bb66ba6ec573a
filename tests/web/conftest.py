import shutil
from contextlib import closing

import pytest

from tests.support.recording import Past
from tests.support.servers import missing
from tests.support.viewer import Visitor

OFFLINE = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]


@pytest.fixture
def past(tmp_path, request):
    """On both databases in a test that uses `store_address` too."""
    both = "store_address" in request.fixturenames
    address = request.getfixturevalue("store_address") if both else tmp_path / "store"
    with closing(Past(address, keep_bodies=True)) as past:
        yield past


@pytest.fixture
def visitor(past):
    return Visitor(past.store)


@pytest.fixture(scope="module")
def chromium():
    program = shutil.which("chromium") or missing("Chromium")
    try:
        from playwright.sync_api import sync_playwright
    except ImportError:
        missing("playwright")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=OFFLINE)
