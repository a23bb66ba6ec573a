"""Noting on each page's row how its latest request went."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from sqlalchemy import Connection, text

from scrapy_history.rules.history.absences import GONE
from scrapy_history.rules.schedule.fetch_reasons import Why
from scrapy_history.rules.schedule.known_page import Ending
from scrapy_history.rules.terms import Flag, Outcome
from scrapy_history.store import bulk
from scrapy_history.store import tables as t

if TYPE_CHECKING:
    from scrapy_history.store.recording.recorder import Fetch

_NOT_WHOLE = Flag.CHALLENGE | Flag.TRUNCATED | Flag.CACHED
_COLUMNS = (
    *("last_run", "last_source", "last_ending", "last_final", "last_redirects", "last_links"),
    *("fetch_reason", "last_listed", "weight", "pin"),
)
_SCOPE = text("SELECT scope FROM runs WHERE id = :run")


@dataclass(slots=True)
class Note:
    """Why a page was fetched, and what its request told the schedule."""

    why: Why
    lastmod: int | None = None
    weight: float | None = None
    pin: int | None = None


def ending(outcome: int, status: int | None, flags: int) -> Ending:
    if outcome != Outcome.ANSWERED or flags & _NOT_WHOLE:
        return Ending.FAILED
    return Ending.WHOLE if status == 200 else Ending.GONE if status in GONE else Ending.FAILED


def keep_notes(tx: Connection, run: int, fetches: Sequence["Fetch"], pages: Mapping[bytes, int]) -> None:
    scope = tx.scalar(_SCOPE, {"run": run})
    rows = {}
    for f in fetches:
        if f.page.method is None or f.flags & Flag.UNTRACKED:
            continue
        page, note = pages[f.page.identity], f.note
        rows[page] = (
            *(run, scope or pages[f.source or f.page.identity], int(ending(f.outcome, f.status, f.flags))),
            *(pages[f.final.identity] if f.final else None, f.redirects, f.link_hashes),
            *((int(note.why), note.lastmod, note.weight, note.pin) if note else (None,) * 4),
            page,
        )
    bulk.update(tx, t.pages, _COLUMNS, ["id"], list(rows.values()))
