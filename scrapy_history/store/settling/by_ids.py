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

    def values(self, tx: Connection, ids: Iterable[int], **params: object) -> dict[int, Any]:
        """For a query that selects an id and a value."""
        return dict(self.rows(tx, ids, **params))
