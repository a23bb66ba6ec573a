"""What an item was before one of its events, read only as far back as someone asks."""

from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

from sqlalchemy import text

from scrapy_history.rules.times import LATEST
from scrapy_history.rules.values import codec
from scrapy_history.rules.values.differences import Leaf, Side, leaves, side_of
from scrapy_history.store.queries.lookups import Schemas
from scrapy_history.store.store import Store

_FIRST_READ = 6
_LARGEST_READ = 200
_EARLIER = text(
    "SELECT v.number, v.valid_from, n.spider, r.schema, r.data, r.normal, r.origin FROM versions v "
    "JOIN records r ON r.id = v.record LEFT JOIN snapshots s ON s.id = v.snapshot "
    "LEFT JOIN runs n ON n.id = s.run AND n.kind = 'crawl' "
    "WHERE v.item = :item AND v.number < :below AND v.valid_from < :before ORDER BY v.number DESC LIMIT :size"
)


class ComparedRecord(NamedTuple):
    schema: int
    side: Side


class PastVersion(NamedTuple):
    """`spider` is that of the crawl that opened it, if a crawl did."""

    at: int
    spider: str | None
    record: ComparedRecord


def compared(schema: int, data: str, normal: str, origin: str | None) -> ComparedRecord:
    return ComparedRecord(schema, side_of(codec.decode(data), normal, origin))


class ItemPast:
    """It reads versions and not events, so a value that was corrected since counts as corrected."""

    def __init__(self, store: Store, schemas: Schemas, item: int, before: int) -> None:
        self._store = store
        self._schemas = schemas
        self._params = {"item": item, "before": before, "below": LATEST, "size": _FIRST_READ}
        self._rows: list[tuple[int, str | None, int, str, str, str | None]] = []
        self._ended = False

    def versions(self) -> Iterator[PastVersion]:
        """The latest first."""
        for index in count():
            if index == len(self._rows) and not self._read_more():
                return
            at, spider, schema, data, normal, origin = self._rows[index]
            yield PastVersion(at, spider, compared(schema, data, normal, origin))

    def values(self, name: str) -> Iterator[Leaf]:
        """The latest first, leaving out the versions in which it was empty."""
        for version in self.versions():
            if leaf := leaves(self._schemas[version.record.schema], version.record.side).get(name):
                yield leaf

    def _read_more(self) -> bool:
        if self._ended:
            return False
        with self._store.db.read() as tx:
            rows = tx.execute(_EARLIER, self._params).all()
        self._ended = len(rows) < self._params["size"]
        if rows:
            self._params |= {"below": rows[-1].number, "size": min(4 * len(rows), _LARGEST_READ)}
            self._rows += [tuple(row)[1:] for row in rows]
        return bool(rows)
