"""The `meta` table: named values that a store keeps about itself."""

import sqlalchemy as sa
from sqlalchemy import Connection

from scrapy_history.store import bulk
from scrapy_history.store import tables as t

_READ = sa.select(t.meta.c.value).where(t.meta.c.name == sa.bindparam("name"))


def read(tx: Connection, name: str) -> str | None:
    value: str | None = tx.scalar(_READ, {"name": name})
    return value


def write(tx: Connection, name: str, value: str) -> None:
    bulk.insert_row(tx, t.meta, {"name": name, "value": value}, "update")


def delete(tx: Connection, name: str) -> None:
    tx.execute(sa.delete(t.meta).where(t.meta.c.name == name))
