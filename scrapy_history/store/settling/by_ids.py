"""Reading the rows of many items or pages."""

from collections.abc import Iterable
from typing import Any

from sqlalchemy import Connection

from scrapy_history.store import bulk


class ByIds:
    """A query in which `{ids}` follows the column of ids.

    Binding an id costs about as much as reading its row, so consecutive ids are asked for as a range.
    """

    def __init__(self, sql: str) -> None:
        self._for_list = bulk.text(sql.format(ids="IN :keys"))
        self._for_range = bulk.text(sql.format(ids="BETWEEN :first AND :last"))

    def rows(self, tx: Connection, ids: Iterable[int], **params: object) -> list[Any]:
        wanted = sorted(set(ids))
        if wanted and wanted[-1] - wanted[0] < len(wanted):
            return list(tx.execute(self._for_range, params | {"first": wanted[0], "last": wanted[-1]}).all())
        return bulk.among(tx, self._for_list, wanted, **params)

    def execute(self, tx: Connection, ids: Iterable[int], **params: object) -> None:
        """For a statement that gives no rows."""
        for some in bulk.batches(sorted(set(ids))):
            is_range = some[-1] - some[0] < len(some)
            which = {"first": some[0], "last": some[-1]} if is_range else {"keys": some}
            tx.execute(self._for_range if is_range else self._for_list, params | which)

    def values(self, tx: Connection, ids: Iterable[int], **params: object) -> dict[int, Any]:
        """For a query that selects an id and a value."""
        return dict(self.rows(tx, ids, **params))
