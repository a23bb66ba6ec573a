"""Bookmarks of a release's viewer. The list has two of each shape that its pages linked to, and its forms."""

from contextlib import closing

from scrapy_history.store.store import Store
from tests.support.released import STORES, unpack_store
from tests.support.viewer import Visitor


def test_every_address_of_the_last_release_answers_on_its_store(tmp_path):
    unpack_store("format-1-bad-nights", str(tmp_path), None)
    addresses = (STORES / "format-1-bad-nights-addresses.txt").read_text().split()
    with closing(Store(tmp_path)) as store:
        visitor = Visitor(store)
        assert {address: visitor.client.get(address).status_code for address in addresses} == dict.fromkeys(
            addresses, 200
        )
