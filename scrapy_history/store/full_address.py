"""A store's address as it can be shown, and given again from anywhere."""

import os
from pathlib import Path

from sqlalchemy import URL

from scrapy_history.store.addresses import is_url, postgresql_url

# The options of libpq that choose the database, and the part of a URL that says the same.
_PLACE = {"host": "host", "port": "port", "dbname": "database", "user": "username"}


def full_address(address: str) -> str:
    """An absolute path, or a URL without its secrets and with what PGHOST and the like add to it."""
    if not is_url(address):
        return str(Path(address).expanduser().resolve())
    url = postgresql_url(address)
    from psycopg.pq import Conninfo

    query = dict(url.query)
    # A service's file has the last word over the variables, but not over a URL.
    by_service = "service" in query or os.environ.get("PGSERVICE")
    unsaid = ["service"] if by_service else [n for n, part in _PLACE.items() if not getattr(url, part)]
    for option in Conninfo.get_defaults():
        name, given = option.keyword.decode(), os.environ.get((option.envvar or b"").decode())
        if option.dispchar:  # libpq's own mark for what is not to be shown
            query.pop(name, None)
        elif given and name in unsaid:
            query.setdefault(name, given)
    return URL.create(
        "postgresql", url.username, None, url.host, url.port, url.database, query
    ).render_as_string()
