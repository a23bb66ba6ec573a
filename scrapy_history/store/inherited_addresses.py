"""URLs that format 1 stored with something in them that is now redacted.

Keys and records' digests may be made of them, so they keep their spelling: otherwise their items would be
removed, and come back as new. That stores no secret which the store didn't hold.
"""

import json
from collections.abc import Iterable, Iterator

from sqlalchemy import Connection, select

from scrapy_history.rules.http.url_keys import blanked
from scrapy_history.rules.http.urls import normalise_url, origin_of, redact_url
from scrapy_history.store import bulk, meta
from scrapy_history.store import tables as t
from scrapy_history.store.interning import digest, url_hash_of

# The ids of those pages.
_NOTE = "inherited_addresses"
_PAGE = 5000


class Inherited:
    def __init__(self, urls: Iterable[str] = ()) -> None:
        self._known: set[bytes] = set()
        for url in urls:
            self._known.add(digest(url))
            if (normal := normalise_url(url)) != normalise_url(redact_url(url)):
                self._known.add(digest(normal))

    def spelling(self, url: str) -> str | None:
        """Under a new session id it is another URL, but must still give the same key."""
        if not self._known:
            return None
        return next(
            (form for spell in (blanked, normalise_url) if digest(form := spell(url)) in self._known), None
        )


def _affected(tx: Connection) -> Iterator[tuple[int, str]]:
    pages = select(*t.pages.c["id", "url"]).where(t.pages.c.method.is_not(None)).order_by(t.pages.c.id)
    after = 0
    while rows := tx.execute(pages.where(t.pages.c.id > after).limit(_PAGE)).all():
        after = rows[-1].id
        # Whether a user's name is a key may have shown only in the password, which is gone.
        yield from ((page, url) for page, url in rows if redact_url(url) != url or "@" in origin_of(url))


def note_inherited(tx: Connection) -> None:
    """Part of the step to format 2. Pages are looked up by their URL as it is redacted now."""
    pages: list[int] = []
    for rows in bulk.batches(_affected(tx), _PAGE):
        bulk.update(tx, t.pages, ["url_hash"], ["id"], [(url_hash_of(url), page) for page, url in rows])
        pages += (page for page, _ in rows)
    if pages:
        meta.write(tx, _NOTE, json.dumps(pages))


def load_inherited(tx: Connection) -> Inherited:
    """Of every spider, since a renamed one goes on with the same items."""
    pages = json.loads(meta.read(tx, _NOTE) or "[]")
    urls = select(t.pages.c.url).where(
        t.pages.c.method.is_not(None), t.pages.c.url.is_not(None), bulk.is_in(t.pages.c.id)
    )
    return Inherited(row.url for row in bulk.among(tx, urls, pages))
