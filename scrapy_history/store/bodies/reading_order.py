"""Every body once, in batches that decode each group once."""

from collections.abc import Iterator

from sqlalchemy import text

from scrapy_history.store.bodies.body_tables import has_groups
from scrapy_history.store.bodies.chains import within_budget
from scrapy_history.store.bodies.frames import MIB
from scrapy_history.store.database import Database

_BATCH_BYTES = 32 * MIB
_NEXT = "WHERE h.id > :after ORDER BY h.id LIMIT 500"
_WITHOUT_GROUPS = text(f"SELECT h.id, h.sha256, h.size, NULL AS group_id FROM body_hashes h {_NEXT}")
_WITH_GROUPS = text(
    "SELECT h.id, h.sha256, CASE WHEN m.id IS NULL THEN h.size ELSE 0 END AS size, m.group_id "
    f"FROM body_hashes h LEFT JOIN body_members m ON m.id = h.id {_NEXT}"
)
_BESIDE = text(
    "SELECT h.id, h.sha256 FROM body_members m JOIN body_hashes h ON h.id = m.id "
    "WHERE m.group_id = (SELECT group_id FROM body_members WHERE id = :id) AND m.id > :id"
)


def in_reading_order(db: Database) -> Iterator[set[bytes]]:
    """It goes by id, which no compaction or prune beside it changes. A group comes with its first member."""
    after, given = 0, _IdSet()
    while True:
        with db.read() as tx:
            rows = tx.execute(_WITH_GROUPS if has_groups(tx) else _WITHOUT_GROUPS, {"after": after}).all()
        if not (rows := within_budget(rows, _BATCH_BYTES)):
            return
        after = rows[-1].id
        yield {row.sha256 for row in rows if row.group_id is None and given.add(row.id)}
        for row in rows:
            if given.add(row.id):
                with db.read() as tx:
                    beside = tx.execute(_BESIDE, {"id": row.id}).all()
                yield {row.sha256, *(other.sha256 for other in beside if given.add(other.id))}


class _IdSet:
    """A bit for each id."""

    def __init__(self) -> None:
        self._words: dict[int, int] = {}

    def add(self, id: int) -> bool:
        """Whether it is new."""
        place, bit = divmod(id, 1024)
        word = self._words.get(place, 0)
        self._words[place] = word | 1 << bit
        return not word >> bit & 1
