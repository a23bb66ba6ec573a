"""Finding a body by its address and time, or by the start of its hash."""

from scrapy_history.rules.http.url_keys import blanked
from scrapy_history.rules.http.urls import redact_url
from scrapy_history.store.interning import url_hash_of
from scrapy_history.store.store import Store


def body_at(store: Store, url: str, at: int) -> bytes | None:
    """The hash of the last body that the address gave by then.

    Several pages may share its number, so its own spelling comes first: format 1's, or today's. The
    first may hold a secret, and is compared here so that no database logs it.
    """
    with store.db.read() as tx:
        address = url_hash_of(url)
        inherited = blanked(url) in tx.column("SELECT url FROM pages WHERE address = ?", address)
        found: bytes | None = tx.value(
            "SELECT b.sha256 FROM pages p JOIN page_bodies h ON h.page = p.id JOIN bodies b ON b.id = h.body "
            "WHERE p.address = ? AND h.since <= ? "
            "ORDER BY p.method = 'GET' DESC, p.url = ? DESC, h.since DESC, p.id LIMIT 1",
            *(address, at, blanked(url) if inherited else redact_url(url)),
        )
    return found


def hashes_starting(store: Store, prefix: str) -> list[bytes]:
    """Two at most: enough to tell that it is ambiguous."""
    low, high = (bytes.fromhex(prefix.ljust(64, digit)) for digit in "0f")
    with store.db.read() as tx:
        return tx.column("SELECT sha256 FROM bodies WHERE sha256 >= ? AND sha256 <= ? LIMIT 2", low, high)
