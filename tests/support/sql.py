"""An analyst's own connection to a store, with none of our code behind it."""

import json
import sqlite3
from contextlib import closing
from datetime import UTC, date, datetime
from decimal import Decimal

import psycopg


def connect(address):
    if "://" not in address:
        return sqlite3.connect(f"{address}/history.sqlite", isolation_level=None)
    options = "-c search_path=scrapy_history -c timezone=UTC"
    return psycopg.connect(address, options=options, autocommit=True)


def ask(address, sql):
    """The rows, spelled as SQLite spells them."""
    with closing(connect(address)) as connection:
        cursor = connection.execute(sql)
        return [tuple(map(spell, row)) for row in cursor] if cursor.description else None


def spell(value):
    if isinstance(value, datetime):
        return str(value.astimezone(UTC).replace(tzinfo=None))
    if isinstance(value, dict | list):
        return json.dumps(value, separators=(",", ":"))
    if isinstance(value, date):
        return value.isoformat()
    return float(value) if isinstance(value, Decimal) else value
