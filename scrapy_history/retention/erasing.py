"""Erasing an item's rows in one transaction, which also notes the work that is left for afterwards."""

import json
import re
from collections.abc import Collection, Iterable
from typing import Any

import sqlalchemy as sa
from sqlalchemy import Column, Connection

from scrapy_history.retention.traces import Traces
from scrapy_history.rules.terms import KEYLESS, Flag
from scrapy_history.rules.times import EARLIEST
from scrapy_history.store import bulk, meta
from scrapy_history.store import tables as t
from scrapy_history.store.counts.neglect_lists import look_again
from scrapy_history.store.counts.recounting import erasing_items
from scrapy_history.store.database import Database
from scrapy_history.store.search import upkeep
from scrapy_history.store.settling.deriving.deriver import Deriver
from scrapy_history.store.settling.deriving.history_diff import ItemState, next_cursor
from scrapy_history.store.settling.settle_context import SettleContext

_INTENT = "forgetting"
_URL_COLUMNS = ("method", "url", "url_hash", "host")


def unfinished_forget(tx: Connection) -> list[bytes] | None:
    """The bodies that are still to be erased; None if no forget is under way."""
    intent = meta.read(tx, _INTENT)
    return None if intent is None else [bytes.fromhex(sha256) for sha256 in json.loads(intent)]


def finish_forget(tx: Connection) -> None:
    meta.delete(tx, _INTENT)


def body_hashes(tx: Connection, bodies: Collection[int]) -> list[bytes]:
    query = sa.select(t.bodies.c.sha256).where(bulk.is_in(t.bodies.c.id))
    return sorted(row.sha256 for row in bulk.among(tx, query, bodies))


def urls(tx: Connection, pages: Collection[int]) -> list[str]:
    query = sa.select(t.pages.c.url).where(bulk.is_in(t.pages.c.id))
    return sorted({row.url for row in bulk.among(tx, query, pages) if row.url})


def keys(tx: Connection, items: Collection[int]) -> list[str]:
    query = sa.select(t.items.c.key).where(bulk.is_in(t.items.c.id))
    return sorted(row.key for row in bulk.among(tx, query, items))


def count_versions(tx: Connection, items: Collection[int]) -> int:
    return len(bulk.among(tx, sa.select(t.versions.c.number).where(bulk.is_in(t.versions.c.item)), items))


def erase(db: Database, tx: Connection, traces: Traces) -> None:
    """The caller holds the lease."""
    pending = {*(unfinished_forget(tx) or ()), *body_hashes(tx, traces.bodies)}
    meta.write(tx, _INTENT, json.dumps(sorted(sha256.hex() for sha256 in pending)))
    meta.write(tx, "next_cursor", str(next_cursor(tx)))
    upkeep.take_out(tx, traces.dataset, traces.items | traces.mixed)
    _erase_arguments(tx, keys(tx, traces.items) + urls(tx, traces.own_pages))
    _erase_pages(tx, traces.own_pages, traces.named_pages)
    # Only a cache, so those of listings go too: they hold its values, or the request for its page.
    pages = traces.own_pages | traces.shared_pages | traces.listings
    _delete(tx, t.callback_outputs.c.page, pages)
    seen = t.observations.c
    for item in (*traces.items, *traces.mixed, KEYLESS):
        for snapshots in bulk.batches(traces.snapshots):
            _delete(tx, seen.record, traces.records, seen.item == item, bulk.is_in(seen.snapshot, snapshots))
    for item in traces.items:
        _delete(tx, t.findings.c.snapshot, traces.snapshots, t.findings.c.item == item)
    _delete(tx, t.probes.c.item, traces.items)
    _delete(tx, t.expected_items.c.item, traces.items, t.expected_items.c.dataset == traces.dataset)
    _delete(tx, t.versions.c.item, traces.items | traces.mixed)
    with erasing_items(tx, traces.dataset, traces.items | traces.mixed, keys(tx, traces.items)):
        _delete(tx, t.events.c.item, traces.items | traces.mixed)
        _delete(tx, t.items.c.id, traces.items)
        _update(tx, t.items.c.id, traces.mixed, dict.fromkeys(ItemState._fields))
    _delete(tx, t.records.c.id, traces.records)
    if traces.mixed:
        Deriver(SettleContext(db, tx, traces.dataset), EARLIEST).derive(tx, traces.mixed).write(tx)
        look_again(tx, traces.dataset, traces.mixed)


def _erase_pages(tx: Connection, pages: set[int], keeping_url: set[int]) -> None:
    """The rows stay, as paths may lead through them. A crawl that meets one gives it its URL again."""
    # All else that a page's row holds, whatever columns it has come to have.
    defaults: dict[str, Any] = {
        column.key: sa.literal_column(getattr(column.server_default, "arg", "NULL"))
        for column in t.pages.c
        if column.key not in ("id", "identity", "spider", *_URL_COLUMNS)
    }
    _update(tx, t.pages.c.id, pages, defaults)
    _update(tx, t.pages.c.id, pages - keeping_url, dict.fromkeys(_URL_COLUMNS))
    _delete(tx, t.page_bodies.c.page, pages)
    forgotten = dict.fromkeys(("redirects", "detail", "headers", "landing"))
    forgotten["flags"] = t.fetches.c.flags.op("|")(Flag.FORGOTTEN)
    _update(tx, t.fetches.c.page, pages, forgotten)
    _update(tx, t.fetches.c.final, pages, forgotten)


def _erase_arguments(tx: Connection, names: list[str]) -> None:
    """A run for one item has its key or URL in an argument."""
    named = re.compile("|".join(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])" for name in names))
    runs = t.runs.c
    for run, text in tx.execute(sa.select(runs.id, runs.arguments).where(runs.arguments.is_not(None))).all():
        given = json.loads(text)
        kept = {name: None if named.search(value or "") else value for name, value in given.items()}
        if kept != given:
            _update(tx, runs.id, [run], {"arguments": json.dumps(kept)})


def _delete(tx: Connection, column: Column[Any], ids: Iterable[int], *only: sa.ColumnElement[bool]) -> None:
    """The rows whose `column` is among `ids`."""
    for batch in bulk.batches(ids):
        tx.execute(sa.delete(column.table).where(*only, bulk.is_in(column, batch)))


def _update(tx: Connection, column: Column[Any], ids: Iterable[int], values: dict[str, Any]) -> None:
    """The rows whose `column` is among `ids`."""
    for batch in bulk.batches(ids):
        tx.execute(sa.update(column.table).where(bulk.is_in(column, batch)).values(values))
