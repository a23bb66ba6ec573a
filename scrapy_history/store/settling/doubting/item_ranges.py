"""Where in a snapshot some pages' observations lie.

They are in the order of their items, so each look-up by page would pass over the whole run. But pages and
items get their ids in the order in which they were first met, and so neighbours give neighbours.
"""

from collections.abc import Iterable

from sqlalchemy import Connection, text

from scrapy_history.rules.terms import KEYLESS
from scrapy_history.store.snapshots import Snapshot

_BLOCK = 32
_ANY_ITEM = KEYLESS, 2**62
_BY_BLOCK = text(
    f"SELECT page / {_BLOCK}, MIN(item), MAX(item) FROM observations WHERE snapshot = :snapshot GROUP BY 1"
)


class ItemRanges:
    def __init__(self) -> None:
        self._blocks: dict[int, dict[int, tuple[int, int]]] = {}

    def of(self, tx: Connection, snapshot: Snapshot, pages: Iterable[int]) -> tuple[int, int]:
        """No item of these pages has an id below the first or above the second."""
        if snapshot.ended_at is None:
            return _ANY_ITEM  # it is still growing
        if snapshot.id not in self._blocks:
            rows = tx.execute(_BY_BLOCK, {"snapshot": snapshot.id}).all()
            self._blocks[snapshot.id] = {block: (first, last) for block, first, last in rows}
        blocks, wanted = self._blocks[snapshot.id], {page // _BLOCK for page in pages}
        ends = [item for block in wanted for item in blocks.get(block, ())]
        return min(ends, default=KEYLESS), max(ends, default=KEYLESS)
