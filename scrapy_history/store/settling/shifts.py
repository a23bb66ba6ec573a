"""Telling a listing that got shorter from one whose last page is blocked.

Either way the page yields nothing. But only in the first case is what it had now on the page before it.
"""

from collections import Counter
from collections.abc import Collection

from sqlalchemy import Connection

from scrapy_history.rules.history.absences import IS_LISTING_SQL, SEVERAL
from scrapy_history.store.snapshots import Snapshot

_PARENT = "(SELECT MIN(p.parent) FROM fetches p WHERE p.run = ? AND p.page = {})"
_ITEMS = (
    "SELECT o.page, EXISTS (SELECT 1 FROM observations n WHERE n.snapshot = ? AND n.item = o.item "
    f"AND n.page = {_PARENT.format('o.page')}) FROM observations o "
    "WHERE o.snapshot = ? AND o.item > 0 AND o.page IN ?"
)
_LINKS = (
    "SELECT c.parent, EXISTS (SELECT 1 FROM fetches n WHERE n.run = ? AND n.page = c.page "
    f"AND n.parent = {_PARENT.format('c.parent')}) FROM fetches c "
    "WHERE c.run = ? AND c.items > 0 AND c.parent IN ?"
)
_FOLLOWED_BY_A_LISTING = f"SELECT parent FROM fetches WHERE run = ? AND {IS_LISTING_SQL} AND parent IN ?"


def shifted_pages(tx: Connection, then: Snapshot, now: Snapshot, pages: Collection[int]) -> set[int]:
    """The last pages of lists, among `pages`, whose items and item pages have moved to their parent.

    One or two may be gone instead, if no more than have moved.
    """
    last = set(pages) - {page for (page,) in tx.among(_FOLLOWED_BY_A_LISTING, then.manifest, pages)}
    found = tx.among(_ITEMS, now.id, then.manifest, then.id, last)
    found += tx.among(_LINKS, now.manifest, then.manifest, then.manifest, last)
    moved = Counter(page for page, on_parent in found if on_parent)
    gone = Counter(page for page, on_parent in found if not on_parent)
    return {page for page in moved if gone[page] <= min(moved[page], SEVERAL - 1)}
