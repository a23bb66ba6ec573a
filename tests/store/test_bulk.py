"""Bulk writes keep every value as given, and a failed one leaves nothing."""

from contextlib import closing

import pytest
import sqlalchemy as sa

from scrapy_history.errors import StoreError
from scrapy_history.store import bulk
from scrapy_history.store.store import Store
from scrapy_history.store.tables import Bytes, Number

TABLE = sa.Table(
    "samples",
    sa.MetaData(),
    sa.Column("id", Number, primary_key=True, autoincrement=False),
    *(sa.Column(name, Bytes) for name in ("never", "always", "but_first", "but_last", "only_last")),
)


def test_blanks_and_bytes_come_back_and_a_failed_write_leaves_no_rows(store_address):
    rows = [
        (n, None, b"\0" * (n % 3), b"a" if n else None, b"b" if n < 249 else None, b"" if n == 249 else None)
        for n in range(250)
    ]
    with closing(Store(store_address, create=True)) as store:

        def stored():
            with store.db.read() as tx:
                return [tuple(row) for row in tx.execute(TABLE.select().order_by("id"))]

        with store.db.write() as tx:
            TABLE.create(tx)
        with pytest.raises(StoreError, match=r"(?i)unique"), store.db.write() as tx:
            bulk.insert(tx, TABLE, TABLE.c, [*rows, rows[0]])
        assert stored() == []

        with store.db.write() as tx:
            bulk.insert(tx, TABLE, TABLE.c, rows)
        assert stored() == rows

        with store.db.write() as tx:
            bulk.update(tx, TABLE, ["always", "but_first"], ["id"], [(None, None, n) for n in range(250)])
        assert stored() == [(n, None, None, None, *rest) for n, _, _, _, *rest in rows]
