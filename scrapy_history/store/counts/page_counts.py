"""What a run fetched, counted when its manifest is whole."""

import json
from typing import NamedTuple

from sqlalchemy import Connection, select, text, update

from scrapy_history.rules.terms import Flag, Outcome
from scrapy_history.store import tables as t

# Of the fetch `f`, in a run that has no snapshot to judge it by.
GAVE_AN_ERROR = (
    f"(f.outcome NOT IN ({Outcome.ANSWERED.value}, {Outcome.IGNORED.value}) OR f.status >= 400 "
    f"OR (f.flags & {Flag.WALLED | Flag.COMPLAINS}) > 0 AND f.items + f.leads = 0)"
)
_ONLY_CACHED = (
    f"(f.flags & {Flag.CACHED}) > 0 AND f.status <> 304 AND f.items + f.leads > 0 AND NOT EXISTS "
    f"(SELECT 1 FROM fetches e WHERE e.run = f.run AND e.page = f.page AND (e.flags & {Flag.CACHED}) = 0)"
)
_BODIES = text("SELECT COUNT(DISTINCT body) FROM fetches WHERE run = :run")


class PageCounts(NamedTuple):
    """`cached` pages gave items or links, and only Scrapy's HTTP cache answered them.

    Once some of its fetches are `pruned`, the counts can't be made again, and stay what they were.
    """

    pages: int
    errors: int
    cached: int
    bodies: int
    pruned: bool = False


def count_pages(tx: Connection, run: int, only: str = "1 = 1") -> int:
    """`only` is a condition on the fetch `f`."""
    sql = (
        "SELECT COUNT(DISTINCT page) FROM fetches f WHERE run = :run AND (status IS NOT NULL OR outcome > 0)"
    )
    return int(tx.scalar(text(f"{sql} AND {only}"), {"run": run}))


def tally_pages(tx: Connection, run: int) -> PageCounts:
    pages, errors, cached = (count_pages(tx, run, only) for only in ("1 = 1", GAVE_AN_ERROR, _ONLY_CACHED))
    return PageCounts(pages, errors, cached, tx.scalar(_BODIES, {"run": run}))


def kept_pages(tx: Connection, run: int) -> PageCounts | None:
    """None while it is open."""
    r = t.runs.c
    kept = tx.scalar(select(r.page_counts).where(r.id == run, r.ended_at.is_not(None)))
    return None if kept is None else PageCounts(**json.loads(kept))


def pages_of_run(tx: Connection, run: int) -> PageCounts:
    return kept_pages(tx, run) or tally_pages(tx, run)


def keep_pages(tx: Connection, run: int, counts: PageCounts | None = None) -> None:
    kept = json.dumps((counts or tally_pages(tx, run))._asdict())
    tx.execute(update(t.runs).where(t.runs.c.id == run).values(page_counts=kept))


def note_pruning(tx: Connection, run: int) -> None:
    """Before any of its fetches go."""
    keep_pages(tx, run, pages_of_run(tx, run)._replace(pruned=True))
